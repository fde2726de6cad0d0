"""Whether a graph's results are right. docs/tolerances/any-graph.md explains the method."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch

from course.graphs import descriptors, likeness
from course.graphs.form import Graph, Tensor, listed
from course.judging.memory import spec_of
from course.judging.noise import EXACT_MODES, FP32, NOISE, Noise, typical
from course.judging.runner import Config
from course.replay import graph as replay
from course.replay import storage
from course.replay.graph import TensorSpec
from course.verdict import ToolLimit

Values = dict[int, torch.Tensor]  # by UID

FP16, BF16 = 2.0**-11, 2.0**-8
EPSILON = 2.0**-23
USUAL_ROUNDS, MOST_ROUNDS = 5, 13  # see Judge._replays_of_round


@dataclass(frozen=True)
class Miss:
    tensor: Tensor
    count: int
    first: tuple[int, ...]
    found: float
    expected: float

    def __str__(self) -> str:
        return (
            f"{self.count} of {math.prod(self.tensor.dims)} elements of tensor {self.tensor.label} "
            f"are wrong or unwritten; the first, at [{listed(self.first)}], is {self.found!r} and "
            f"should be {self.expected!r}"
        )


@dataclass(frozen=True)
class Comparison:
    misses: list[Miss]
    tolerances: Values  # infinite where only NaN is wrong, and NaN where nothing is

    @property
    def may_be_chance(self) -> bool:
        """Few draws of noise can all miss an element, but not many elements, nor make a NaN."""
        return all(
            math.isfinite(each.found) and each.count <= 1 + math.prod(each.tensor.dims) // 100
            for each in self.misses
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


def has_derived_bound(graph: Graph, config: Config) -> bool:
    """A lone dot product has one: docs/tolerances/README.md."""
    operation, *others = graph.operations
    types = {each.type for each in graph.tensors}
    usual = types <= {"CUDNN_DATA_FLOAT", "CUDNN_DATA_HALF", "CUDNN_DATA_BFLOAT16"}
    is_product = operation.kind == "MATMUL" or operation.kind in likeness.CONVOLUTIONS
    blends = (operation.fields.get("alpha", 1), operation.fields.get("beta", 0)) != (1, 0)
    return is_product and usual and not (others or blends) and _sums_in_fp32(graph, config)


def stored_masks(graph: Graph) -> list[Tensor]:
    """No replay can foretell a random mask, so the judge takes the one that the kernel stored."""
    masks = [each["Y"] for each in graph.of_kind("RNG")]
    if any(each.virtual for each in masks):
        raise ToolLimit("its random mask is virtual, so no reference can know it")
    return masks


class Judge:
    """For one graph on one set of inputs. `masks` are those that its RNG operations drew.

    A program's own inputs are `uneven`: unlike seeded ones, their rows differ widely in size.
    """

    def __init__(
        self,
        graph: Graph,
        read: Callable[[TensorSpec], torch.Tensor],
        masks: Values,
        uneven: bool = False,
    ) -> None:
        self._graph, self._read, self._masks = graph, functools.cache(read), masks
        self._uneven = uneven
        self._descriptor = descriptors.of(graph)[-1]
        self._scalars = {each.uid: each.value or 0 for each in graph.scalars}
        self.exact = self._replayed(rounding=False)
        self._spreads: dict[float, tuple[int, Values]] = {}  # by roundoff, with the rounds so far

    def _replayed(
        self,
        rounding: bool,
        on_result: Callable[[TensorSpec, torch.Tensor], torch.Tensor] = lambda _, values: values,
        on_input: Callable[[TensorSpec, torch.Tensor], torch.Tensor] = lambda _, values: values,
    ) -> Values:
        def read(spec: TensorSpec) -> torch.Tensor:
            if spec.by_value:
                return torch.full(spec.dims, self._scalars[spec.uid], dtype=torch.float64)
            return on_input(spec, self._read(spec))

        results: Values = {}
        try:
            replay.evaluate(
                self._descriptor,
                read,
                lambda spec, values: results.update({spec.uid: values}),
                rounding,
                lambda spec, values: self._masks.get(spec.uid, on_result(spec, values)),
            )
        except replay.ReplayError as error:
            raise ToolLimit(str(error)) from None
        return results

    def _replays_of_round(self, number: int, roundoff: float) -> Iterator[Values]:
        """Round 0 has none, round 1 only rounds, and each later one has a pair with noise."""
        if number == 1:
            yield self._replayed(rounding=True)
        if number < 2:
            return
        # The noise of two operations may cancel, so one pair disturbs only those that sum. Of a
        # pair, which has opposite signs, one crosses any step that lies within reach.
        only_sums = number == USUAL_ROUNDS - 1
        for sign in (1, -1):
            noise = Noise(self._graph, number - 2, sign * roundoff, only_sums, self._uneven)
            yield self._replayed(True, noise.on_result, noise.on_input)

    def _widening_spreads(self, roundoff: float) -> Iterator[tuple[int, Values]]:
        """How far each result has moved in that many rounds. A later call carries on from there."""
        least = {uid: NOISE * roundoff * values.abs() for uid, values in self.exact.items()}
        rounds, spreads = self._spreads.setdefault(roundoff, (1, least))
        while True:
            yield rounds, spreads
            for results in self._replays_of_round(rounds, roundoff):
                for uid, values in results.items():
                    moved = (values - self.exact[uid]).where(values != self.exact[uid], 0)
                    spreads[uid] = spreads[uid].maximum(moved.abs())
            rounds += 1
            self._spreads[roundoff] = rounds, spreads

    def _tolerance(self, uid: int, spread: torch.Tensor) -> torch.Tensor:
        """Beside a pole, rounding can give any number, though no NaN."""
        tolerance = spread + typical(spread)
        size = self.exact[uid].abs()
        is_unstable = (tolerance > 2 * typical(tolerance)) & (tolerance > size / 2)
        return tolerance.masked_fill(is_unstable, math.inf)

    def _derived_bound(self, config: Config) -> Values:
        result = self._graph.outputs[0]
        magnitudes, lengths = self._absolute
        size, stored = self.exact[result.uid].abs(), torch.finfo(storage.TYPES[result.type])
        error = EPSILON * (2 * lengths.sqrt() * magnitudes + lengths / 2 * size)
        error += 2.0**-9 * magnitudes * config.tf32
        return {result.uid: error + stored.eps / 2 * (size + error + stored.tiny)}

    @functools.cached_property
    def _absolute(self) -> list[torch.Tensor]:
        """Σ|x||w| and the number of products, for each output of a lone dot product."""
        uid = self._graph.outputs[0].uid
        magnitudes = self._replayed(False, on_input=lambda _, values: values.abs())
        lengths = self._replayed(False, on_input=lambda _, values: torch.ones_like(values))
        return [magnitudes[uid], lengths[uid]]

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

    def _compared(
        self, results: Mapping[int, torch.Tensor], spreads: Values, derived: bool
    ) -> Comparison:
        misses, tolerances = [], {}
        for tensor in self._graph.results:
            exact, spread = self.exact[tensor.uid], spreads[tensor.uid]
            tolerance = spread if derived else self._tolerance(tensor.uid, spread)
            counts = self._matters(tensor, exact.abs() + spread)
            tolerances[tensor.uid] = tolerance.where(counts, math.nan)
            if (wrong := counts & ~((results[tensor.uid] - exact).abs() <= tolerance)).any():
                first = tuple(map(int, torch.unravel_index(wrong.byte().argmax(), wrong.shape)))
                pair = results[tensor.uid][first].item(), exact[first].item()
                misses.append(Miss(tensor, int(wrong.sum()), first, *pair))
        return Comparison(misses, tolerances)

    def compare(self, results: Mapping[int, torch.Tensor], config: Config) -> Comparison:
        """A tolerance only grows from round to round, so the first that admits all is the last."""
        if has_derived_bound(self._graph, config):
            return self._compared(results, self._derived_bound(config), derived=True)
        widening = self._widening_spreads(roundoff_of(self._graph, config))
        while True:
            rounds, spreads = next(widening)
            comparison = self._compared(results, spreads, derived=False)
            in_doubt = self._uneven and comparison.may_be_chance
            if not comparison.misses or rounds >= (MOST_ROUNDS if in_doubt else USUAL_ROUNDS):
                return comparison
