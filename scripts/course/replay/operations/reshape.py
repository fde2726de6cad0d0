"""RESHAPE, which is a view: the same elements in memory order, under other dims and strides."""

from torch import Tensor

from course.replay.graph import Operation, ReplayError, replays


@replays("RESHAPE", outputs=("YDESC",))
def reshape(operation: Operation) -> dict[str, Tensor]:
    source, view = operation.inputs["XDESC"], operation.outputs["YDESC"]
    offsets = [operation.value_of(each.offsets) for each in (source, view) if each.offsets]
    if not all(each.equal(offsets[0]) for each in offsets):
        raise ReplayError(f"the view {view.name} has other offsets than tensor {source.name}")
    x = operation.tensor("XDESC")
    memory = x.new_empty_strided(source.dims, source.strides).copy_(x)
    try:
        return {"YDESC": memory.as_strided(view.dims, view.strides)}
    except RuntimeError:
        raise ReplayError(f"the view {view.name} reaches past tensor {source.name}") from None
