"""Gives each layer the chain that an engine would fuse to it."""

from dataclasses import replace

from course.explain.models.node import FOLDED_NORM, MASK, MEAN, SOFTMAX, Flow, Node, Operand

MOST_STEPS = 8  # as in common/explain/problem_flags.h
TAKE_NO_CHAIN = ("attention", "dgrad", "wgrad", "maxpool", "avgpool")
BY_ROWS = ("matmul", "layernorm", "rmsnorm")
WITH_A_TENSOR = {"add": "residual", "mul": "multiply"}
WITH_ONE_FOR_EACH_CHANNEL = {"add": "bias", "mul": "channel_scale"}


def _runs_along_channels(operand: Operand, layer: Node, following: Node) -> bool:
    dims, is_by_rows = layer.result.dims, layer.words[0] in BY_ROWS
    is_transposed = not is_by_rows and following.result.dims != dims
    from_the_end = 1 if is_by_rows or is_transposed else len(dims) - 1
    channels = dims[-1] if is_by_rows else dims[1]
    return operand.size == channels == (*[1] * from_the_end, *operand.dims)[-from_the_end]


def _steps_for(flow: Flow, layer: Node, last: Node, following: Node) -> list[str] | None:
    """What `following` adds to the layer's chain, which so far ends with `last`."""
    function = following.function
    if function == FOLDED_NORM:  # into the weights, which leaves a bias
        is_bare = layer.words[0].startswith("conv") and last is layer
        return ["bias"] * (not layer.steps) if is_bare else None
    if function in ("", SOFTMAX, MEAN, MASK) or following.result.size != last.result.size:
        return None
    others = [each for each in following.inputs if each.value != last.result.value]
    if len(following.inputs) == 1:
        return [function]
    if len(others) != 1:
        return None
    (other,) = others
    if other.size == 1:
        divides = function == "div" and following.inputs[1] is other
        return ["scale"] if function == "mul" or divides else None
    writer = flow.writer.get(other.value)
    if writer and flow.place[writer] > flow.place[layer]:  # it is not there yet
        return None
    is_whole = other.size == last.result.size
    is_residual = writer and is_whole  # even if that is a single row
    if _runs_along_channels(other, layer, following) and not is_residual:
        step = WITH_ONE_FOR_EACH_CHANNEL.get(function)
    else:
        step = WITH_A_TENSOR.get(function) if is_whole else None
    return [step] if step else None


def fused(nodes: list[Node]) -> list[Node]:
    """Without the nodes that have become steps."""
    flow, absorbed, kept = Flow(nodes), set[Node](), []
    for node in nodes:
        if node in absorbed:
            continue
        last, steps = node, list(node.steps)
        takes_chain = node.words and node.words[0] not in TAKE_NO_CHAIN and not node.is_gradient
        while takes_chain and len(steps) < MOST_STEPS and (following := flow.only_reader(last)):
            further = None if following in absorbed else _steps_for(flow, node, last, following)
            if further is None:
                break
            absorbed.add(following)
            last, steps = following, steps + further
        kept.append(replace(node, steps=steps))
    return kept
