"""What the replay is not asked: what it could not judge, or not within 8 GB and a minute."""

import math

from course.graphs.form import Graph, Operation, Tensor
from course.graphs.likeness import CONVOLUTIONS
from course.verdict import Invalid, ToolLimit


def _padded(sizes: tuple[int, ...], before: list[int], after: list[int]) -> int:
    return math.prod(sizes[:2]) * math.prod(map(sum, zip(sizes[2:], before, after, strict=True)))


def _cost(operation: Operation) -> tuple[int, int]:
    """The elements of what the replay makes on its way, and the FLOP."""
    if operation.kind in CONVOLUTIONS:
        x, w, y = (operation[key].dims for key in CONVOLUTIONS[operation.kind][1:])
        padded = _padded(x, operation["pad_lower"], operation["pad_upper"])
        return padded, 2 * math.prod(y) * math.prod(w[1:])
    if operation.kind == "MATMUL":
        return 0, 2 * math.prod(operation["matC"].dims) * operation["matA"].dims[-1]
    if operation.kind == "MOE_GROUPED_MATMUL":
        rows, depth = operation["output"].dims[1], operation["token"].dims[2]
        return rows * depth, 2 * math.prod(operation["output"].dims) * depth
    if operation.kind == "SDPA_FWD":
        q, length = operation["Q"].dims, operation["K"].dims[2]
        return q[2] * length, 4 * math.prod(q) * length  # it takes a head at a time
    if operation.kind.startswith("RESAMPLE"):
        keys = ("X", "Y") if operation.kind == "RESAMPLE_FWD" else ("dX", "dY")
        x, y = (operation[key].dims for key in keys)
        window, before, after = (
            [numerator for numerator, _ in operation[key]]
            for key in ("windowDim", "prePad", "postPad")
        )
        return max(_padded(x, before, after), math.prod(y) * math.prod(window)), 0
    return 0, 0


def require_plain(graph: Graph) -> None:
    if graph.of_kind("RNG"):  # the replay's mask is not the kernel's, so the two cannot be compared
        raise ToolLimit("the replay does not know the numbers of cuDNN's RNG operation")
    if any(each.offsets or each.reordering != Tensor.reordering for each in graph.tensors):
        raise ToolLimit("--tensors does not know ragged or reordered tensors")


def _excess(graph: Graph, elements_log2: int, flops_log2: int) -> str:
    if any(min(each.dims) < 1 or min(each.strides) < 0 for each in graph.tensors):
        return "the graph has a size below 1, or a negative stride"
    try:
        passing, flops = zip(*map(_cost, graph.operations), strict=True)
    except (LookupError, ValueError, TypeError):
        return "an operation's fields do not fit its tensors"
    stored = sum(max(each.span, math.prod(each.dims)) for each in graph.inputs + graph.outputs)
    if max(stored, *passing, *(math.prod(each.dims) for each in graph.tensors)) > 2**elements_log2:
        return f"the graph is past the limit of 2^{elements_log2} elements, padding included"
    if sum(flops) > 2**flops_log2:
        return f"the work is past the limit of 2^{flops_log2} FLOP"
    return ""


def require_affordable(graph: Graph) -> None:
    """For --tensors. The replay holds about ten copies in float64."""
    if excess := _excess(graph, elements_log2=26, flops_log2=39):
        raise Invalid(f"--tensors: {excess}")


def require_judgeable(graph: Graph) -> None:
    """Without a derived bound, the judge may replay a graph eight times or more."""
    if any(each.reordering != Tensor.reordering for each in graph.tensors):
        raise ToolLimit("the judge does not know reordered tensors")
    if excess := _excess(graph, elements_log2=24, flops_log2=36):
        raise ToolLimit(excess)


def require_boundable(graph: Graph) -> None:
    """A derived bound takes three replays."""
    if excess := _excess(graph, elements_log2=26, flops_log2=38):
        raise ToolLimit(excess)
