"""Small changes to a refused graph that no typed problem states."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from course.graphs import likeness
from course.graphs.form import Graph, Operation, Tensor, channels_last, strides_of

Change = Callable[[Graph], Graph]


def _stored_in_half(graph: Graph) -> Graph:
    """Statistics and scales stay as they are: only tensors like the first one change."""
    first = next(iter(graph.operations[0].tensors.values()))
    if first.type not in ("CUDNN_DATA_FLOAT", "CUDNN_DATA_BFLOAT16"):
        return graph
    keys = ("X", "W", "Y", "dX", "dW", "dY", "DX", "DY", "matA", "matB", "matC", "Q", "K", "V", "O")
    statistics = math.prod(first.dims[:3]) if graph.of_kind("REDUCTION") else 0  # one for each row
    operands = {
        each.uid
        for operation in graph.operations
        for key, each in operation.tensors.items()
        if key in keys and not each.virtual and each.span > statistics
    }

    def change(tensor: Tensor) -> Tensor:
        sixteen_bits = tensor.type == "CUDNN_DATA_BFLOAT16"
        if tensor.type == first.type and (sixteen_bits or tensor.uid in operands):
            return replace(tensor, type="CUDNN_DATA_HALF")
        return tensor

    return graph.with_tensors(change)


def _channels_last(graph: Graph) -> Graph:
    if graph.of_kind("MATMUL") or graph.of_kind("SDPA"):
        return graph

    def change(tensor: Tensor) -> Tensor:
        return replace(tensor, strides=channels_last(tensor.dims)) if tensor.dims[3:] else tensor

    return graph.with_tensors(change)


def _lines_as_images(graph: Graph) -> Graph:
    """Fused engines want two spatial dimensions, and channels last."""
    convolutions = graph.of_kind("CONVOLUTION")
    if not convolutions or any(len(each.dims) != 3 for each in graph.tensors):
        return graph

    def lifted(tensor: Tensor) -> Tensor:
        (n, c, w), (batch, channel, step) = tensor.dims, tensor.strides
        return replace(tensor, dims=(n, c, 1, w), strides=(batch, channel, w * step, step))

    def with_height(operation: Operation) -> Operation:
        if operation not in convolutions:
            return operation
        first = {"pad_lower": 0, "pad_upper": 0, "stride": 1, "dilation": 1}
        fields = {key: (value, *operation[key]) for key, value in first.items()}
        return Operation(operation.kind, operation.fields | fields | {"nbDims": 2})

    return Graph(tuple(map(with_height, graph.operations))).with_tensors(lifted)


def _aligned(graph: Graph) -> Graph:
    return graph.with_tensors(
        lambda each: each if each.by_value else replace(each, alignment=max(each.alignment, 16))
    )


def _heads_padded(graph: Graph) -> Graph:
    operands = likeness.of(graph).words[0] == "attention" and likeness.attention_operands(graph)
    if not operands:
        return graph
    q, _, value_dim = operands

    def change(tensor: Tensor) -> Tensor:
        wide = [-(-n // 8) * 8 if n in (q.dims[3], value_dim) else n for n in tensor.dims[2:]]
        dims = (*tensor.dims[:2], *wide)
        order = sorted(range(len(dims)), key=tensor.strides.__getitem__)
        return (
            tensor
            if dims == tensor.dims
            else replace(tensor, dims=dims, strides=strides_of(dims, order))
        )

    return graph.with_tensors(change)


def _unfused(graph: Graph) -> Graph:
    main = [each for each in graph.operations if each.kind not in ("POINTWISE", "RESHAPE")]
    if len(main) != 1:
        return graph
    dtype = next(each.type for each in main[0].tensors.values())
    return Graph((main[0],)).with_tensors(
        lambda each: replace(each, virtual=False, type=dtype) if each.virtual else each
    )


CHANGES: dict[str, Change] = {
    "the 1-D convolution as 2-D, with a height of 1": _lines_as_images,
    "NHWC": _channels_last,
    "fp16": _stored_in_half,
    "addresses aligned to 16 bytes": _aligned,
    "head dimension padded to a multiple of 8": _heads_padded,
    "unfused": _unfused,
}


def forms_that_plan(graph: Graph, plans: Callable[[Graph], bool]) -> Iterator[tuple[str, Graph]]:
    """Each change alone, and then together those that did not help alone."""
    together, names = graph, []
    for name, change in CHANGES.items():
        form = change(graph)
        if form == graph:
            continue
        if plans(form):
            yield name, form
        else:
            together = change(together)
            names.append(name)
    if len(names) > 1 and plans(together):
        yield " + ".join(names), together
