"""What the judge adds to a replay, to see how far rounding can move a result."""

import math

import torch

from course.graphs.form import Graph, Operation
from course.replay import storage
from course.replay.graph import TensorSpec
from course.verdict import ToolLimit

NOISE = 8  # in units of the roundoff
FP32 = 2.0**-17  # a roundoff that allows for a long sum
FP16_UNDERFLOW = 2.0**-25  # half of its smallest step
# Pointwise modes that no engine approximates.
EXACT_MODES = ("", "ADD", "SUB", "MUL", "MAX", "MIN", "NEG", "ABS", "IDENTITY", "RELU_FWD")
PERIODIC = ("SIN", "COS", "TAN")
MOST_SAMPLES = 2**18


def typical(values: torch.Tensor) -> torch.Tensor:
    """The root mean square, without zeros, and without the few values that a pole makes huge."""
    sizes = values.abs().nan_to_num(0, 0)
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return sizes.sum()
    if len(sizes) > MOST_SAMPLES:
        draws = torch.Generator().manual_seed(0)
        sizes = sizes[torch.randint(len(sizes), [MOST_SAMPLES], generator=draws)]
    ceiling = sizes.kthvalue(math.ceil(0.95 * len(sizes))).values
    return sizes.clamp(max=ceiling).square().mean().sqrt()


def _passes_on(operation: Operation) -> bool:
    """Its only error is the rounding of its result."""
    is_extreme = operation.fields.get("reductionOp", "").endswith(("MAX", "MIN"))
    is_exact = bool(operation.mode) and operation.mode in (*EXACT_MODES, "BINARY_SELECT")
    return is_extreme or is_exact or operation.kind == "RESHAPE"


class Noise:
    """For one replay. The sign of `roundoff` is that of the draws; the judge explains `uneven`."""

    def __init__(
        self, graph: Graph, seed: int, roundoff: float, only_sums: bool, uneven: bool
    ) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._roundoff, self._sign = abs(roundoff), math.copysign(1, roundoff)
        self._uneven = uneven
        sums = [each for each in graph.operations if not each.mode]
        disturbed = sums if only_sums else graph.operations
        self._disturbed = {each.uid for op in disturbed for each in op.outputs}
        self._passed_on = {x.uid for op in disturbed if _passes_on(op) for x in op.outputs}
        self._summed = {each.uid for op in sums for each in op.tensors.values()}
        self._angles = {each["X"].uid for each in graph.operations if each.mode in PERIODIC}
        self._factors = {each.uid for each in graph.factors}
        self._in_fp16 = any(each.type == "CUDNN_DATA_HALF" for each in graph.factors)

    def _draws(self, like: torch.Tensor) -> torch.Tensor:
        """Between a half and one, of either sign."""
        draws = torch.rand(like.shape, generator=self._generator) - 0.5
        return self._sign * (draws + draws.sign() / 2)

    def _size(self, spec: TensorSpec, magnitudes: torch.Tensor) -> torch.Tensor:
        """A mask of -10000 must not swamp the scores, so what only passes it on gets less."""
        if not (self._uneven and spec.uid in self._passed_on):
            return self._roundoff * (magnitudes + typical(magnitudes))
        stays_fp32 = spec.type == "CUDNN_DATA_FLOAT" and spec.uid not in self._factors
        return (FP32 if stays_fp32 else self._roundoff) * magnitudes

    def on_result(self, spec: TensorSpec, values: torch.Tensor) -> torch.Tensor:
        draws = self._draws(values)
        if spec.uid not in self._disturbed or torch.equal(values, values.round()):
            return values  # indices, masks and counts do not round
        magnitudes = values.abs().nan_to_num(0, 0)
        noise = NOISE * self._size(spec, magnitudes)
        if spec.uid in self._angles and noise.max() > 1:
            raise ToolLimit("on these inputs, rounding alone decides one of its angles")
        if spec.virtual and "FP8" in spec.type:  # a kernel may round it at another scale
            narrow = torch.finfo(storage.TYPES[spec.type])
            noise += narrow.eps * (magnitudes + narrow.tiny)
        if self._uneven and self._in_fp16 and spec.uid in self._factors:
            # The kernel casts it to fp16, whose range a gradient may leave at either end.
            noise += NOISE * FP16_UNDERFLOW * (values != 0)
            noise[magnitudes > torch.finfo(torch.half).max] = math.inf
        return values + noise * draws

    def on_input(self, spec: TensorSpec, values: torch.Tensor) -> torch.Tensor:
        """A sum errs by its own terms, which may be far above the typical result, or cancel."""
        if not self._uneven or spec.uid not in self._summed or spec.type in storage.WHOLE:
            return values
        roundoff = self._roundoff if spec.uid in self._factors else FP32
        return values * (1 + 2 * roundoff * self._draws(values))
