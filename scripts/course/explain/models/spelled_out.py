"""Finds layers that a model spells out in smaller operations: activations, norms and attention."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from course.explain.models import problems
from course.explain.models.node import MASK, MEAN, SOFTMAX, Flow, Node
from course.explain.readers.attention_words import Attention
from course.graphs.form import Tensor, packed, type_named

# A group of operations is known by what it makes of these numbers, however it is written.
PROBE = np.array([-7, -3.1, -2.2, -0.7, 0.4, 1.3, 2.6, 7.5, 9])
MOST_OPERATIONS = 10
ANY_DROPOUT = 0.1

_erf = np.vectorize(math.erf)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    **{"neg": np.negative, "exp": np.exp, "sqrt": np.sqrt, "reciprocal": np.reciprocal},
    **{"tanh": np.tanh, "erf": _erf, "sigmoid": _sigmoid, MEAN: np.mean},
    "rsqrt": lambda x: x**-0.5,
}
ACTIVATIONS = {
    "gelu": PROBE * (1 + _erf(PROBE / math.sqrt(2))) / 2,
    "gelu_tanh": PROBE * (1 + np.tanh(math.sqrt(2 / math.pi) * (PROBE + 0.044715 * PROBE**3))) / 2,
    "silu": PROBE * _sigmoid(PROBE),
    "silu=1.702": PROBE * _sigmoid(1.702 * PROBE),
}
NORMS = {
    "layernorm": (PROBE - PROBE.mean()) / PROBE.std(),
    "rmsnorm": PROBE / np.sqrt(np.mean(PROBE**2)),
}


def _nearest(values: Any, known: dict[str, Any]) -> str | None:
    errors = {name: np.abs(values - each).max() for name, each in known.items()}
    name = min(errors, key=errors.__getitem__)
    return name if errors[name] < 0.005 else None  # constants may be in fp16


def _closed_groups(flow: Flow, first: Node) -> Iterator[tuple[list[Node], Any]]:
    """Those that compute from first's input alone, and of which others read only the last."""
    source = first.tensors[0].value
    values, group = {source: PROBE}, list[Node]()
    waiting = sorted(flow.place[each] for each in flow.readers[source][:MOST_OPERATIONS])
    while waiting and len(group) < MOST_OPERATIONS:
        node = flow.nodes[heapq.heappop(waiting)]
        is_ready = all(each.value in values for each in node.tensors)
        if node in group or node.function not in FUNCTIONS or not is_ready:
            continue
        operands = (values[x.value] if x.number is None else x.number for x in node.inputs)
        with np.errstate(all="ignore"):
            values[node.result.value] = FUNCTIONS[node.function](*operands)
        group.append(node)
        for reader in flow.readers[node.result.value]:
            heapq.heappush(waiting, flow.place[reader])
        readers = {reader for each in group[:-1] for reader in flow.readers[each.result.value]}
        if len(group) > 1 and readers <= set(group):
            yield list(group), values[node.result.value]


def _with_affine(flow: Flow, group: list[Node]) -> list[Node]:
    """A norm's own scale and bias."""
    for function in ("mul", "add"):
        following = flow.only_reader(group[-1])
        if not following or following.function != function:
            continue
        if min(each.size for each in following.inputs) == following.result.dims[-1]:
            group = [*group, following]
    return group


def _activation_or_norm(flow: Flow, first: Node) -> tuple[list[Node], Node] | None:
    if first.function not in FUNCTIONS or len({each.value for each in first.tensors}) != 1:
        return None
    x = first.tensors[0]
    for group, values in _closed_groups(flow, first):
        if name := _nearest(values, ACTIVATIONS):
            return group, replace(group[-1], operation=name, inputs=[x], function=name)
        if name := _nearest(values, NORMS):
            group = _with_affine(flow, group)
            words = [*problems.row_norm(name, x.dims, x.dims[-1]), "--dtype", group[-1].dtype]
            norm = replace(group[-1], operation=name, inputs=[x], function="", name=first.name)
            return group, replace(norm, words=[*words, "--inference"])
    return None


def _is_matmul(node: Node) -> bool:
    return node.words[:1] == ["matmul"]


def _back_to_scores(flow: Flow, node: Node) -> list[Node]:
    """From the matmul of Q and K up to `node`, through a scale and masks; or else nothing."""
    for operand in node.tensors:
        writer = flow.writer.get(operand.value)
        if not writer or flow.only_reader(writer) is not node or operand.size != node.result.size:
            continue
        if _is_matmul(writer):
            return [writer]
        passes_on = writer.function in ("mul", "div", "add", MASK)
        if passes_on and (path := _back_to_scores(flow, writer)):
            return [*path, writer]
    return []


def _on_to_values(flow: Flow, node: Node) -> list[Node]:
    """From after `node` to the matmul with V, through dropout or a mask of NaN."""
    for reader in flow.readers[node.result.value]:
        if _is_matmul(reader) and reader.inputs[0].value == node.result.value:
            return [reader]
        passes_on = node.function == SOFTMAX and reader.function in ("mul", MASK)
        if passes_on and (path := _on_to_values(flow, reader)):
            return [reader, *path]
    return []


def _bias_of(path: list[Node], queries: int, keys: int) -> tuple[int, ...]:
    """The one that would do the work of all the masks along that path."""
    own = {each.result.value for each in path}
    masks = [x for each in path[1:] for x in each.tensors if x.value not in own and x.size > 1]
    if not masks:
        return ()
    batch, heads = (max((1, 1, 1, *each.dims)[axis] for each in masks) for axis in (-4, -3))
    return batch, heads, queries, keys


def _attention(flow: Flow, softmax: Node) -> tuple[list[Node], Node] | None:
    if softmax.function != SOFTMAX or len(softmax.result.dims) not in (3, 4):
        return None
    before, after = _back_to_scores(flow, softmax), _on_to_values(flow, softmax)
    if not (before and after):
        return None
    scores, weighted = before[0], after[-1]
    *heads, queries, keys = (1, *softmax.result.dims)[-4:]
    dim, value_dim = scores.inputs[0].dims[-1], weighted.result.dims[-1]
    shapes = (*heads, queries, dim), (*heads, keys, dim), (*heads, keys, value_dim)
    q, k, v = (Tensor(0, type_named(weighted.dtype), dims, packed(dims)) for dims in shapes)
    bias, drops = _bias_of(before, queries, keys), after[0].function == "mul"
    whole = replace(
        weighted,
        operation="attention",
        words=Attention(q, k, v, bias=bias, dropout=ANY_DROPOUT * drops).words,
        notes=[f"its dropout is planned as {ANY_DROPOUT}, whatever its rate"] * drops,
        inputs=[*scores.inputs, weighted.inputs[1]],
        flops=scores.flops + weighted.flops,
    )
    return [*before, softmax, *after], whole


def gathered(nodes: list[Node]) -> list[Node]:
    """Each such layer as one node, in the place of its last operation."""
    flow = Flow(nodes)
    instead: dict[Node, Node | None] = {}
    for node in nodes:
        if node in instead or node.is_gradient:
            continue
        found = _attention(flow, node) or _activation_or_norm(flow, node)
        if found and not any(each in instead for each in found[0]):
            instead |= dict.fromkeys(found[0]) | {found[0][-1]: found[1]}
    return [kept for node in nodes if (kept := instead.get(node, node))]
