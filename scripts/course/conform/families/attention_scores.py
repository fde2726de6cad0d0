"""An attention layer's sizes and options, and what both of its passes do to the scores."""

import dataclasses
import math
from typing import Any

from course.conform.sketch import BF16, BOOL, FP16, FP32, INT32, INT64, Sketch, expanded, row_major
from course.graphs.form import Dims, Tensor

BHSD, BSHD = row_major(4), (3, 1, 2, 0)
COMPARISONS = ("CMP_GT", "CMP_GE", "CMP_LT", "CMP_LE", "CMP_NEQ")


def transposed(tensor: Tensor) -> Tensor:
    dims, strides = ((b, h, d, s) for b, h, s, d in (tensor.dims, tensor.strides))
    return dataclasses.replace(tensor, dims=dims, strides=strides)


class Layer:
    def __init__(self, sketch: Sketch) -> None:
        self.sketch = sketch
        self.dtype = sketch.pick((FP16, BF16))
        self.batch, self.kv_heads = sketch.between(1, 3), sketch.between(1, 2)
        self.heads = self.kv_heads * sketch.weighted({1: 5, 2: 2, 3: 1})
        self.keys, self.queries = self._length(1), self._length(4)
        self.dim = sketch.weighted(
            {64: 8, 128: 4, 32: 4, 16: 2, 8: 1, 40: 1, 72: 1, 192: 1, 256: 1}
        )
        self.value_dim = sketch.pick((32, 64, 128)) if sketch.chance(0.12) else self.dim
        self.causal = sketch.weighted({"": 5, "top left": 4, "bottom right": 2})
        self.window = sketch.between(1, 100) if sketch.chance(0.3 if self.causal else 0.05) else 0
        if self.window and not self.causal and sketch.chance(0.3):
            self.keys = 1088
        if (self.window or self.causal == "bottom right") and self.queries > self.keys:
            self.queries, self.keys = self.keys, self.queries
        self.order = sketch.pick((BHSD, BSHD))
        self.lengths: tuple[Tensor, Tensor] | None = None
        self.offsets: dict[str, Tensor] = {}

    def _length(self, ones: int) -> int:
        """Often on or beside the end of a tile."""
        weights = {1: ones, 64: 6, 128: 8, 192: 4, 256: 2, 63: 1, 65: 1, 129: 1, 320: 1}
        return (
            self.sketch.weighted(weights)
            if self.sketch.chance(0.65)
            else self.sketch.between(2, 200)
        )

    def small(self, dtype: str, *dims: int) -> Tensor:
        return self.sketch.stored(dtype, (*dims, *(1,) * (4 - len(dims))), BHSD, plain=True)

    def pad(self, packs: bool) -> None:
        self.lengths = self.small(INT32, self.batch), self.small(INT32, self.batch)
        if packs:
            self.order = BSHD
            self.offsets = {name: self.small(INT32, self.batch + 1) for name in "qkvo"}

    def dims_of(self, name: str) -> Dims:
        """`name` is q, k, v or o."""
        rows = (self.heads, self.queries) if name in "qo" else (self.kv_heads, self.keys)
        return (self.batch, *rows, self.dim if name in "qk" else self.value_dim)

    def operand(self, name: str) -> Tensor:
        sketch, dims = self.sketch, self.dims_of(name)
        if self.offsets:
            token = dims[1] * dims[3]
            strides = (dims[2] * token, dims[3], token, 1)
            plain = self.small(self.dtype, *dims)
            return dataclasses.replace(plain, strides=strides, offsets=self.offsets[name])
        order = sketch.weighted({self.order: 60, (3, 1, 0, 2): 3, (3, 2, 0, 1): 2, (2, 3, 1, 0): 1})
        is_odd = name != "q" and sketch.chance(0.01)
        return sketch.stored(sketch.real_type() if is_odd else self.dtype, dims, order)

    def key_or_value(self, name: str) -> Tensor:
        """One that is only read, so that sequences or heads may share it."""
        dims = self.dims_of(name)
        if self.offsets or self.sketch.chance(0.96):
            return self.operand(name)
        shared = (*self.sketch.broadcast(dims[:2]), *dims[2:])
        return expanded(self.sketch.stored(self.dtype, shared, self.order), dims)

    def edge(self, dtype: str = FP32, columns: int = 0) -> Tensor:
        dims = (self.batch, self.heads, self.queries, columns or self.keys)
        return self.sketch.edge(dtype, dims, BHSD)

    def constant(self, value: float, dtype: str = FP32) -> Tensor:
        return self.sketch.scalar(value, 4, dtype)

    def apply(self, mode: str, x: Tensor, b: Tensor | None = None, dtype: str = FP32) -> Tensor:
        precision = dtype if dtype in (INT32, BOOL) else FP32
        return self.sketch.pointwise(mode, self.edge(dtype, x.dims[3]), precision, X=x, B=b)

    def matmul(self, a: Tensor, b: Tensor, c: Tensor, queries_are: str, keys_are: str) -> Tensor:
        """The two letters say which of M, N and K a sequence's lengths end."""
        ends: dict[str, Any] = {}
        if self.lengths:
            ends = {
                f"{queries_are}Override": self.lengths[0],
                f"{keys_are}Override": self.lengths[1],
            }
        self.sketch.add("MATMUL", mathPrec=FP32, matA=a, matB=b, matC=c, **ends)
        return c

    def scaled_scores(self, q: Tensor, k_transposed: Tensor) -> Tensor:
        products = self.matmul(q, k_transposed, self.edge(), "m", "n")
        return self.apply("MUL", products, self.constant(1 / math.sqrt(self.dim)))

    def index(self, scores: Tensor, axis: int) -> Tensor:
        return self.sketch.pointwise("GEN_INDEX", self.edge(INT32), X=scores, axis=axis)

    def biased(self, scores: Tensor, mode: str = "ADD") -> Tensor:
        sketch = self.sketch
        dims = sketch.broadcast(scores.dims)
        if sketch.chance(0.7):
            dims = (*dims[:2], *scores.dims[2:])
        bias = sketch.stored(sketch.weighted({self.dtype: 8, FP32: 1}), dims, BHSD)
        return self.apply(mode, scores, expanded(bias, scores.dims) if sketch.chance(0.1) else bias)

    def with_alibi(self, scores: Tensor) -> Tensor:
        distance = self.apply("SUB", self.index(scores, 3), self.index(scores, 2), INT32)
        slopes = self.apply("MUL", distance, self.small(FP32, 1, self.heads))
        return self.apply("ADD", scores, slopes)

    def keep_where(self, scores: Tensor, mode: str, x: Tensor, b: Tensor) -> Tensor:
        return self.select(scores, self.apply(mode, x, b, BOOL))

    def select(self, scores: Tensor, keep: Tensor) -> Tensor:
        hidden = self.constant(-math.inf)
        return self.sketch.pointwise("BINARY_SELECT", self.edge(), X=scores, B=hidden, T=keep)

    def padding_mask(self, scores: Tensor) -> Tensor:
        if not self.lengths:
            return scores
        real = [
            self.apply("CMP_LT", self.index(scores, 2 + i), self.lengths[i], BOOL) for i in (0, 1)
        ]
        return self.keep_where(scores, "LOGICAL_AND", *real)

    def _shifted(self, index: Tensor, sign: int) -> Tensor:
        """By the keys less the queries, or the other way round."""
        queries, keys = self.lengths or (self.constant(n, INT32) for n in (self.queries, self.keys))
        first, second = ("ADD", "SUB")[::sign]
        return self.apply(second, self.apply(first, index, keys, INT32), queries, INT32)

    def band_masks(self, scores: Tensor) -> Tensor:
        """As common/cudnn/attention_masks.h makes them."""
        shifted = self.causal == "bottom right"
        if self.causal:
            diagonal = self._shifted(self.index(scores, 2), 1) if shifted else self.index(scores, 2)
            scores = self.keep_where(scores, "CMP_GE", diagonal, self.index(scores, 3))
        if not self.window:
            return scores
        query, key = self.index(scores, 2), self.index(scores, 3)
        if shifted and self.lengths:
            reach = self._shifted(
                self.apply("ADD", key, self.constant(self.window, INT32), INT32), -1
            )
        else:
            width = self.window - shifted * (self.keys - self.queries)
            reach = self.apply("ADD", key, self.constant(width))
        return self.keep_where(scores, "CMP_GT", reach, query)

    def own_mask(self, scores: Tensor) -> Tensor:
        """One that a reader might make up."""
        sketch = self.sketch
        query, key = self.index(scores, 2), self.index(scores, 3)
        form = sketch.weighted({"diagonal": 3, "shifted": 2, "prefix": 3, "limit": 1})
        limits = self.small(INT32, *sketch.broadcast((self.batch, self.heads, self.queries, 1)))
        if form == "prefix":
            either = self.apply("CMP_GE", query, key, BOOL), self.apply("CMP_LT", key, limits, BOOL)
            return self.keep_where(scores, "LOGICAL_OR", *either)
        if form == "limit":
            return self.keep_where(scores, sketch.pick(COMPARISONS), key, limits)
        x, b = (query, key) if sketch.chance(0.6) else (key, query)
        if form == "shifted":
            x = self.apply(sketch.pick(("ADD", "SUB")), x, self.constant(3, INT32), INT32)
        return self.keep_where(scores, sketch.pick(COMPARISONS), x, b)

    def dropout_mask(self) -> Tensor:
        """It is stored, since the reference must read it."""
        mask = self.small(FP32, *self.edge().dims)
        self.sketch.add(
            "RNG",
            distribution="CUDNN_RNG_DISTRIBUTION_BERNOULLI",
            bernoulli_dist_probability=0.75,
            seedTensor=self.small(INT64),
            offset=self.small(INT64),
            Y=mask,
        )
        return mask

    def dropped(self, p: Tensor, mask: Tensor, dtype: str = FP32) -> Tensor:
        return self.apply("MUL", self.apply("MUL", p, mask), self.constant(1 / 0.75), dtype)
