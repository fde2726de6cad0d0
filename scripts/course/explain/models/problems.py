"""A model's layers as the words of typed problems, with their FLOP."""

import math
from collections.abc import Sequence

from course.graphs.form import Dims, listed, packed

RNN_STEPS_THAT_FAIL = 65536


def sizes(flag: str, numbers: Sequence[int]) -> list[str]:
    return [f"--{flag}", listed(numbers)]


def convolution_flops(w: Sequence[int], strided: Sequence[int]) -> int:
    """`strided` is the output, or a transposed convolution's input."""
    return 2 * math.prod(strided) * math.prod(w[1:])


def matmul(a: Dims, b: Dims, b_is_transposed: bool = False) -> tuple[list[str], int]:
    """Against one matrix, all the leading axes of A are rows."""
    a, b = (1, *a) if len(a) == 1 else a, (*b, 1) if len(b) == 1 else b
    if math.prod(b[:-2]) == 1:
        a, b = (math.prod(a[:-1]), a[-1]), b[-2:]
    words = ["matmul", *sizes("a", a), *sizes("b", b)]
    if b_is_transposed and min(b[-2:]) > 1:
        words += sizes("b-strides", (*packed(b)[:-2], 1, b[-2]))
    matrices = max(math.prod(a[:-2]), math.prod(b[:-2]))
    return words, 2 * matrices * math.prod(a[-2:]) * b[-1]


def attention_flops(q: Dims, v: Dims) -> int:
    """Of the forward pass, with no mask."""
    return 2 * math.prod(q[:3]) * v[2] * (q[3] + v[3])


def row_norm(kind: str, x: Dims, columns: int) -> list[str]:
    return [kind, *sizes("x", (math.prod(x) // columns, columns))]


def rnn_obstacle(kind: str, steps: int) -> str:
    text = (
        f"cuDNN has the {kind} only in its legacy API, as cudnnRNNForward, which no graph replaces"
    )
    if steps >= RNN_STEPS_THAT_FAIL:
        text += (
            f". It is reported to fail from {RNN_STEPS_THAT_FAIL:,} steps on, and this has "
            f"{steps:,}: split the sequence and carry the state over, or turn cuDNN off for it"
        )
    return text
