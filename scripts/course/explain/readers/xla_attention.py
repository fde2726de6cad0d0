"""The `custom-call` by which XLA gives attention to cuDNN, as JAX's lowering writes it."""

import re

from course.explain.finding import CutOff, Finding
from course.explain.readers.attention_words import Attention
from course.explain.readers.xla_text import SOURCE, Shape, field, operand_shapes, setting
from course.graphs.form import unknown

TARGET = re.compile(r"fmha(?P<bias>ScaleBias)?Softmax(?:Dropout)?(?P<backward>Backward)?")
MASKS = {"NO_MASK": False, "CAUSAL": True}


def _axes(line: str) -> list[int]:
    """B, H, S and D among Q's axes. The last product of either pass has K's or V's batch axes."""
    batch = re.findall(r'rhs_batch_dimensions\\?"\s*:\s*\[\W*(\d)\W+(\d)', line)
    if not batch:
        raise CutOff(f"{SOURCE} is cut off: it lacks rhs_batch_dimensions")
    return {"1": [0, 1, 2, 3], "2": [0, 2, 1, 3]}[batch[-1][1]]


def read(line: str, text: str, target: str) -> Finding:
    if not (form := TARGET.fullmatch(target)):
        raise unknown(f"XLA's call {target}")
    mask = setting(line, "mask_type", "NO_MASK")
    if mask not in MASKS:
        raise unknown(f"XLA's mask {mask}")
    if setting(line, "is_paged_attention", "false") != "false":
        raise unknown("XLA's paged attention")
    shapes: list[Shape] = [each for each in operand_shapes(line, text) if each]
    if len(shapes) < 3:
        field(line, r"operand_layout_constraints=\{(.*\}\})")  # says that it is cut off
    q, k, v = (each.tensor(_axes(line)) for each in shapes[:3])
    bias = shapes[5 if form["backward"] else 3].dims if form["bias"] else ()
    attention = Attention(
        q,
        k,
        v,
        causal=MASKS[mask],
        window=int(setting(line, "sliding_window_length", "0")),
        bias=bias,
        dropout=float(setting(line, "dropout_rate", "0")),
        backward=bool(form["backward"]),
    )
    return Finding(SOURCE, words=attention.words)
