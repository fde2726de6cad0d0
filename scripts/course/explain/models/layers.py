"""From a model's operations to its distinct layers, and to the list of what is not planned."""

import collections
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from course.explain.finding import Finding, Unplanned
from course.explain.models import fusing, spelled_out
from course.explain.models.node import MEAN, OUTPUT, SOFTMAX, Node
from course.verdict import Invalid, ToolLimit

MOST_LAYERS = 1000
LEAST_FOLDED = 3
SIZE_FLAGS = ("--x", "--a", "--b", "--q", "--kv", "--v", "--bias")


@dataclass
class Layer:
    words: tuple[str, ...]
    obstacle: str
    names: dict[str, None] = field(default_factory=dict)
    count: int = 0
    flops: int = 0
    notes: dict[str, None] = field(default_factory=dict)

    def absorb(self, other: "Layer") -> None:
        self.names |= other.names
        self.notes |= other.notes
        self.count += other.count
        self.flops += other.flops

    @property
    def sizes(self) -> list[int]:
        pairs = zip(self.words, self.words[1:], strict=False)
        return [int(n) for flag, value in pairs if flag in SIZE_FLAGS for n in value.split(",")]

    @property
    def form(self) -> tuple[str, ...]:
        """All but its sizes and strides."""
        pairs = zip(("", *self.words), self.words, strict=False)
        kept = (word for flag, word in pairs if flag not in SIZE_FLAGS and "-strides" not in flag)
        return tuple(word for word in kept if "-strides" not in word)

    @property
    def name(self) -> str:
        """layers.*.fc1, for those of several numbered modules."""
        patterns = collections.defaultdict(list)
        for name in self.names:
            patterns[re.sub(r"(?<![^./])\d+(?![^./ ])", "*", name)].append(name)
        (pattern, names), *others = patterns.items()
        more = f" and {len(others)} more" * bool(others)
        return (pattern if len(names) > 1 else names[0]) + more


def _merged(layers: Iterable[Layer], by_name: bool) -> list[Layer]:
    found: dict[object, Layer] = {}
    for each in layers:
        key = each.words, each.obstacle, by_name and tuple(each.names)
        found.setdefault(key, Layer(each.words, each.obstacle)).absorb(each)
    return list(found.values())


def _growth(earlier: Layer, later: Layer) -> frozenset[int]:
    """The places of the one length that has grown, if nothing else differs."""
    if earlier.form != later.form or len(earlier.sizes) != len(later.sizes):
        return frozenset()
    pairs = dict(enumerate(zip(earlier.sizes, later.sizes, strict=True)))
    changed = {place: pair for place, pair in pairs.items() if pair[0] != pair[1]}
    is_one_length = len(set(changed.values())) == 1 and all(a < b for a, b in changed.values())
    return frozenset(changed if is_one_length else ())


def _runs(layers: list[Layer]) -> list[list[Layer]]:
    """Of each module, the calls that follow each other as one length grows, as in decoding."""
    runs: list[list[Layer]] = []
    by_module = collections.defaultdict[object, list[list[Layer]]](list)
    for layer in layers:
        candidates = by_module[tuple(layer.names), layer.form]
        for run in candidates[-MOST_LAYERS:]:
            growth = _growth(run[-1], layer)
            if growth and (len(run) == 1 or growth == _growth(run[0], run[1])):
                run.append(layer)
                break
        else:
            runs.append([layer])
            candidates.append(runs[-1])
    return runs


def _folded(layers: list[Layer]) -> Iterator[Layer]:
    for run in _runs(layers):
        if len(run) < LEAST_FOLDED:
            yield from run
            continue
        *shorter, longest = run
        place = min(_growth(run[0], run[1]))
        note = (
            f"a length grows from {run[0].sizes[place]} to {longest.sizes[place]}; this is the last"
        )
        for each in shorter:
            longest.absorb(each)
        longest.notes[note] = None
        yield longest


def _layer_of(node: Node) -> Layer:
    words = node.words + ["--then", ",".join(node.steps)] * bool(node.steps)
    name = (node.name or (node.words or [node.operation])[0]) + " (gradient)" * node.is_gradient
    notes = dict.fromkeys(node.notes)
    return Layer(tuple(words), node.obstacle, {name: None}, 1, node.flops, notes)


def _reason(node: Node) -> str:
    if node.is_gradient:
        return "this tool knows no other gradients than those of products and attention"
    if node.function in (SOFTMAX, MEAN):
        return "reductions take graphs of their own, as in lesson 09"
    if node.function:
        return "pointwise, with no layer to fuse it to"
    return "this tool knows no layer of cuDNN's for it"


def _unplanned(nodes: Iterable[Node]) -> list[Unplanned]:
    groups = collections.defaultdict(list)
    for node in nodes:
        groups[node.operation, _reason(node)].append(node.name)
    return [
        Unplanned(operation, reason, len(names), next(filter(None, names), ""))
        for (operation, reason), names in groups.items()
    ]


def of(nodes: list[Node], source: str) -> tuple[list[Finding], list[Unplanned]]:
    nodes = fusing.fused(spelled_out.gathered(nodes))
    calls = (_layer_of(each) for each in nodes if each.words or each.obstacle)
    layers = _merged(_folded(_merged(calls, by_name=True)), by_name=False)
    if len(layers) > MOST_LAYERS:
        raise Invalid(f"{source} is past the limit of {MOST_LAYERS} distinct layers")
    flops = max(sum(each.flops for each in layers), 1)
    findings = [
        Finding(
            source,
            words=list(each.words),
            obstacle=ToolLimit(each.obstacle) if each.obstacle else None,
            notes=list(each.notes),
            name=each.name,
            count=each.count,
            share=each.flops / flops,
        )
        for each in layers
    ]
    others = (each for each in nodes if not (each.words or each.obstacle))
    return findings, _unplanned(each for each in others if each.operation != OUTPUT)
