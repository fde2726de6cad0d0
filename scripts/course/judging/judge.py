"""Whether a graph's results are right. docs/tolerances/any-graph.md explains the method."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from course.graphs import descriptors, likeness
from course.graphs.form import Graph, Operation, Tensor, listed
from course.judging.memory import spec_of
from course.judging.runner import Config
from course.replay import graph as replay
from course.replay import storage
from course.replay.graph import TensorSpec
from course.verdict import ToolLimit

Values = dict[int, torch.Tensor]  # by UID

NOISE = 8  # in units of the roundoff
FP32, FP16, BF16 = 2.0**-17, 2.0**-11, 2.0**-8  # fp32's allows for a long sum
EPSILON = 2.0**-23
# Pointwise modes that no engine approximates.
EXACT_MODES = ("", "ADD", "SUB", "MUL", "MAX", "MIN", "NEG", "ABS", "IDENTITY", "RELU_FWD")
PERIODIC = ("SIN", "COS", "TAN")


@dataclass(frozen=True)
class Miss:
    tensor: Tensor
    count: int
    first: tuple[int, ...]
    found: float
    expected: float

    def __str__(self) -> str:
        return (
            f"{self.count} of {math.prod(self.tensor.dims)} elements of {self.tensor.label} are "
            f"wrong or unwritten; the first, at [{listed(self.first)}], is {self.found!r} and "
            f"should be {self.expected!r}"
        )


def _sums_in_fp32(graph: Graph, config: Config) -> bool:
    """Not so an engine that transforms its operands, or adds up in a 16-bit output."""
    splits = "NONDETERMINISTIC" in config.notes or "REDUCED_PRECISION" in config.notes
    narrow = any(storage.bits_of(each.type) < 32 for each in graph.outputs)
    return not ("WINOGRAD" in config.notes or "FFT" in config.notes or (splits and narrow))


def roundoff_of(graph: Graph, config: Config) -> float:
    """The coarsest rounding that the engine may apply to any value on the way."""
    types = {each.type.removeprefix("CUDNN_DATA_") for each in graph.tensors}
    approximates = any(each.mode not in EXACT_MODES for each in graph.operations)
    if types & {"BFLOAT16", "FP8_E4M3", "FP8_E5M2"}:
        return BF16
    if "HALF" in types or config.tf32 or approximates:
        return FP16 if _sums_in_fp32(graph, config) else BF16
    return FP32 if _sums_in_fp32(graph, config) else FP16


def _typical(values: torch.Tensor) -> torch.Tensor:
    """The root mean square, without zeros, and without the few values that a pole makes huge."""
    sizes = values.abs().nan_to_num(0, 0)
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return sizes.sum()
    return (
        sizes.clamp(max=sizes.kthvalue(math.ceil(0.95 * len(sizes))).values).square().mean().sqrt()
    )


class Judge:
    """For one graph on one set of inputs. `masks` are those that its RNG operations drew."""

    def __init__(self, graph: Graph, read: Callable[[TensorSpec], torch.Tensor], masks: Values):
        self._graph, self._read, self._masks = graph, functools.cache(read), masks
        self._descriptor = descriptors.of(graph)[-1]
        self._scalars = {each.uid: each.value or 0 for each in graph.scalars}
        self._angles = {each["X"].uid for each in graph.operations if each.mode in PERIODIC}
        self.exact = self._replayed(rounding=False)
        self._spreads = functools.cache(self._spread)

    def _replayed(
        self,
        rounding: bool,
        disturb: Callable[[TensorSpec, torch.Tensor], torch.Tensor] = lambda _, values: values,
        given: Callable[[torch.Tensor], torch.Tensor] = lambda values: values,
    ) -> Values:
        def read(spec: TensorSpec) -> torch.Tensor:
            if spec.by_value:
                return torch.full(spec.dims, self._scalars[spec.uid], dtype=torch.float64)
            return given(self._read(spec))

        results: Values = {}
        try:
            replay.evaluate(
                self._descriptor,
                read,
                lambda spec, values: results.update({spec.uid: values}),
                rounding,
                lambda spec, values: self._masks.get(spec.uid, disturb(spec, values)),
            )
        except replay.ReplayError as error:
            raise ToolLimit(str(error)) from None
        return results

    def _noisy(self, seed: int, size: float, operations: Sequence[Operation]) -> Values:
        generator = torch.Generator().manual_seed(seed)
        disturbed = {each.uid for operation in operations for each in operation.outputs}

        def disturb(spec: TensorSpec, values: torch.Tensor) -> torch.Tensor:
            draws = torch.rand(values.shape, generator=generator) - 0.5
            if spec.uid not in disturbed or torch.equal(values, values.round()):
                return values  # indices, masks and counts do not round
            magnitudes = values.abs().nan_to_num(0, 0)
            noise = abs(size) * (magnitudes + _typical(values))
            if spec.uid in self._angles and noise.max() > 1:
                raise ToolLimit("on seeded inputs, rounding alone decides one of its angles")
            if spec.virtual and "FP8" in spec.type:  # a kernel may round it at another scale
                narrow = torch.finfo(storage.TYPES[spec.type])
                noise += narrow.eps * (magnitudes + narrow.tiny)
            return values + math.copysign(1, size) * noise * (draws + draws.sign() / 2)

        return self._replayed(True, disturb)

    def _spread(self, roundoff: float) -> Values:
        """How far each result moves when every operation's is off by several roundings."""
        noise = NOISE * roundoff
        spreads = {uid: noise * values.abs() for uid, values in self.exact.items()}
        # The noise of two operations may cancel, so one pair disturbs only those that sum. Of a
        # pair, which has opposite signs, one crosses any step that lies within reach.
        operations = self._graph.operations
        sums = [each for each in operations if not each.mode]
        replays = [
            self._noisy(seed, sign * noise, chosen)
            for seed, chosen in enumerate((operations, operations, sums))
            for sign in (1, -1)
        ]
        for results in (*replays, self._replayed(rounding=True)):
            for uid, values in results.items():
                moved = (values - self.exact[uid]).where(values != self.exact[uid], 0)
                spreads[uid] = spreads[uid].maximum(moved.abs())
        return {uid: spread + _typical(spread) for uid, spread in spreads.items()}

    def _derived_bound(self, config: Config) -> Values | None:
        """Of a lone dot product: docs/tolerances/README.md."""
        (operation, *others), (result, *_) = self._graph.operations, self._graph.outputs
        types = {each.type for each in self._graph.tensors}
        usual = types <= {"CUDNN_DATA_FLOAT", "CUDNN_DATA_HALF", "CUDNN_DATA_BFLOAT16"}
        is_product = operation.kind == "MATMUL" or operation.kind in likeness.CONVOLUTIONS
        if others or not (is_product and usual and _sums_in_fp32(self._graph, config)):
            return None
        magnitudes, lengths = self._absolute
        size, stored = self.exact[result.uid].abs(), torch.finfo(storage.TYPES[result.type])
        error = EPSILON * (2 * lengths.sqrt() * magnitudes + lengths / 2 * size)
        error += 2.0**-9 * magnitudes * config.tf32
        return {result.uid: error + stored.eps / 2 * (size + error + stored.tiny)}

    @functools.cached_property
    def _absolute(self) -> list[torch.Tensor]:
        """Σ|x||w| and the number of products, for each output of a lone dot product."""
        uid = self._graph.outputs[0].uid
        return [self._replayed(False, given=each)[uid] for each in (torch.abs, torch.ones_like)]

    @property
    def has_finite_results(self) -> bool:
        """Only those are judged."""
        return any(self.exact[each.uid].isfinite().any() for each in self._graph.results)

    def _matters(self, tensor: Tensor, reach: torch.Tensor) -> torch.Tensor:
        """Not what may overflow its type, nor attention's statistics for padding."""
        stored = storage.TYPES[tensor.type]
        matters = reach <= (torch.finfo(stored).max if stored.is_floating_point else math.inf)
        matmuls = self._graph.of_kind("MATMUL")
        if len(matmuls) > 1 and tensor.dims[-1] == 1 and "mOverride" in matmuls[0].fields:
            lengths = self._read(spec_of(matmuls[0]["mOverride"]))
            matters &= torch.arange(tensor.dims[-2]).unsqueeze(1) < lengths
        return matters & reach.isfinite()

    def misses(self, results: Mapping[int, torch.Tensor], config: Config) -> list[Miss]:
        tolerances = self._derived_bound(config) or self._spreads(roundoff_of(self._graph, config))
        found = []
        for tensor in self._graph.results:
            exact, tolerance = self.exact[tensor.uid], tolerances[tensor.uid]
            error = (results[tensor.uid] - exact).abs()
            counts = self._matters(tensor, exact.abs() + tolerance)
            # Beside a pole, rounding can give any number, though no NaN.
            is_unstable = (tolerance > 2 * _typical(tolerance)) & (tolerance > exact.abs() / 2)
            tolerance = tolerance.masked_fill(is_unstable, math.inf)
            if (wrong := counts & ~(error <= tolerance)).any():
                first = tuple(wrong.nonzero()[0].tolist())
                pair = results[tensor.uid][first].item(), exact[first].item()
                found.append(Miss(tensor, int(wrong.sum()), first, *pair))
        return found
