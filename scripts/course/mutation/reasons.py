"""Why a mutant may survive: it is no mistake, or none that shows without a GPU."""

import re

# By a pattern for "lesson: mutant".
REASONS = {
    "TENSOR_STRIDES of a virtual tensor": (
        "A virtual tensor has no memory, so its strides can change the engine but not the result."
    ),
    "^(00|13|18|19|20|25|26|34|35|36|37|38|39)-.*DATA_FLOAT of a virtual tensor": (
        "In these graphs fp16 at the first edge is one more rounding, and stays inside a bound "
        "that must allow for those that a real engine makes."
    ),
    "^(17|19|27|28|29|33|35|36)-.*DATA_INT32 of a virtual tensor": (
        "The first such tensor holds the queries' positions, which here give the same mask in "
        "8 bits."
    ),
    "^(38|39)-.*DATA_HALF of a virtual tensor": (
        "The first such tensor is a prologue's product. One rounding of it to bf16 stays inside a "
        "bound that must allow for four to fp16, all in the same direction."
    ),
    "^34-.*DATA_BFLOAT16 of a virtual tensor": (
        "It is the hardswish before the projection, whose small values fp16 holds more exactly."
    ),
    "GENSTATS_MATH_PREC": (
        "cuDNN plans any type here, and NVIDIA's frontend sets int8, so the replay sums in "
        "full precision whatever it says."
    ),
    "^27-.*LOGICAL_AND": (
        "In the first graph, the causal mask already hides every key past a sequence's end, and "
        "no row past its end is stored."
    ),
    "^(06|34|38)-.*CONV_MODE": "The first filter is 1×1, so flipping it changes nothing.",
    "^11-.*GELU_APPROX_TANH": (
        "The two formulas differ by less than the error of the GPU's tanh. The lesson's table "
        "shows which of them a result fits."
    ),
    "^37-.*GELU_FWD": (
        "The two formulas differ by less than a convolution's bound. In the blocks, the lesson "
        "tells them apart by their fit."
    ),
    "^(35|36)-.*GELU_APPROX_TANH": (
        "The two formulas differ by less than the rounding to bf16 that GELU's input is charged."
    ),
    "^35-.*DATA_INT32$": (
        "The first such tensor is the count of queries in a batch of one: a 1, in 8 bits too."
    ),
    "^15-.*REDUCE_TENSOR_MAX": (
        "Softmax is the same whatever is subtracted, until exp overflows. Lesson 09 tries that."
    ),
    "^22-.*IS_DYNAMIC_SHAPE_ENABLED": (
        "It decides whether a compiled kernel is reused, which changes times and no result."
    ),
}


def reason_for(lesson: str, mutant: str) -> str | None:
    name = f"{lesson}: {mutant}"
    return next((why for pattern, why in REASONS.items() if re.search(pattern, name)), None)
