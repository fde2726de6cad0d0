"""Fused attention, forward and backward, in the forms that the library's stages give it."""

import dataclasses
import math

from course.conform.families.attention_scores import BHSD, Layer, transposed
from course.conform.sketch import FP8, FP32, INT32, Sketch
from course.graphs.form import Tensor


def _statistics(layer: Layer) -> Tensor:
    sketch = layer.sketch
    dtype = sketch.weighted({FP32: 24, layer.dtype: 1})
    order = sketch.weighted({BHSD: 6, layer.order: 1})
    return sketch.stored(dtype, (layer.batch, layer.heads, layer.queries, 1), order)


def _one_operation(layer: Layer) -> None:
    operands = {name.upper(): layer.operand(name) for name in "qkvo"}
    statistics = _statistics(layer) if layer.sketch.chance(0.5) else None
    scale = layer.constant(1 / math.sqrt(layer.dim))
    layer.sketch.add("SDPA_FWD", **operands, scale=scale, stats=statistics)


def _paged(layer: Layer, name: str, page: int) -> Tensor:
    assert layer.lengths
    batch, heads, keys, dim = layer.dims_of(name)
    pool = layer.sketch.stored(
        layer.dtype, (batch * keys // page + 1, heads, page, dim), layer.order
    )
    tokens = layer.sketch.edge(layer.dtype, layer.dims_of(name), BHSD)
    tokens = transposed(tokens) if name == "k" else tokens
    table = layer.small(INT32, batch, 1, keys // page)
    fields = {"container": pool, "sequence": layer.lengths[1], "pageTable": table, "Y": tokens}
    layer.sketch.add("PAGED_CACHE_LOAD", **fields)
    return tokens


def _softmax(layer: Layer, scores: Tensor, dtype: str, sinks: Tensor | None = None) -> Tensor:
    sketch = layer.sketch
    top = sketch.reduction("MAX", scores, layer.edge(columns=1))
    if sinks:
        top = layer.apply("MAX", top, sinks)
    weights = layer.apply("EXP", layer.apply("SUB", scores, top))
    total = sketch.reduction("ADD", weights, layer.edge(columns=1))
    if sinks:
        total = layer.apply("ADD", total, layer.apply("EXP", layer.apply("SUB", sinks, top)))
    statistics = layer.apply("ADD", top, layer.apply("LOG", total))
    if sketch.chance(0.5):
        sketch.keep(statistics, _statistics(layer))
    return layer.apply("DIV", weights, total, dtype)


def _modified(layer: Layer, scores: Tensor) -> Tensor:
    sketch = layer.sketch
    if sketch.chance(0.08):
        cap = layer.constant(1.5)
        scores = layer.apply("MUL", layer.apply("TANH_FWD", layer.apply("DIV", scores, cap)), cap)
    if sketch.chance(0.35):
        scores = layer.biased(scores, sketch.weighted({"ADD": 8, "MUL": 1, "SUB": 1}))
    if sketch.chance(0.08):
        scores = layer.with_alibi(scores)
    scores = layer.band_masks(layer.padding_mask(scores))
    return layer.own_mask(scores) if sketch.chance(0.03 if layer.causal else 0.3) else scores


def _in_fp8(layer: Layer) -> None:
    sketch, layer.dtype, layer.window = layer.sketch, FP8, 0

    def scaled(x: Tensor, times: int, dtype: str = FP32) -> Tensor:
        for _ in range(times):
            x = layer.apply("MUL", x, layer.small(FP32), dtype)
        return x

    scores = scaled(layer.scaled_scores(layer.operand("q"), transposed(layer.operand("k"))), 2)
    p = _softmax(layer, layer.band_masks(scores), FP32)
    sketch.reduction("AMAX", p, layer.small(FP32))
    sums = layer.edge(columns=layer.value_dim)
    real = scaled(layer.matmul(scaled(p, 1, FP8), layer.operand("v"), sums, "m", "k"), 2)
    sketch.keep(scaled(real, 1), layer.operand("o"))
    sketch.reduction("AMAX", real, layer.small(FP32))


def forward(sketch: Sketch) -> None:
    layer = Layer(sketch)
    form = sketch.weighted({"one": 3, "fp8": 1, "whole": 9, "padded": 3, "packed": 2, "paged": 2})
    if form in ("one", "fp8"):
        return _one_operation(layer) if form == "one" else _in_fp8(layer)
    if form != "whole":
        layer.pad(packs=form == "packed")
    if form == "paged":
        page = sketch.pick((1, 8, 16, 32, 64))
        layer.keys += -layer.keys % page
        k, v = _paged(layer, "k", page), _paged(layer, "v", page)
    else:
        k, v = transposed(layer.key_or_value("k")), layer.key_or_value("v")

    scores = _modified(layer, layer.scaled_scores(layer.operand("q"), k))
    sinks = layer.small(FP32, 1, layer.heads) if sketch.chance(0.08) else None
    if sketch.chance(0.08):
        p = layer.dropped(_softmax(layer, scores, FP32, sinks), layer.dropout_mask(), layer.dtype)
    else:
        p = _softmax(layer, scores, layer.dtype, sinks)
    layer.matmul(p, v, layer.operand("o"), "m", "k")
    return None


def _sum_over_queries(layer: Layer, weights: Tensor, x: Tensor, name: str) -> None:
    sketch, gradient = layer.sketch, layer.operand(name)
    turned = transposed(layer.edge(layer.dtype))
    sketch.add("RESHAPE", X=weights, Y=turned)
    if layer.heads == layer.kv_heads:
        layer.matmul(turned, x, gradient, "k", "m")
        return
    shares = sketch.edge(layer.dtype, (layer.batch, layer.heads, *gradient.dims[2:]), BHSD)
    sketch.reduction("ADD", layer.matmul(turned, x, shares, "k", "m"), gradient)


def _sum_over_keys(layer: Layer, score_gradients: Tensor, k: Tensor) -> None:
    sketch, dq = layer.sketch, layer.operand("q")
    view = dataclasses.replace(k, uid=layer.edge().uid, type=FP32, virtual=True)
    sketch.add("RESHAPE", X=transposed(k), Y=view)
    if not layer.offsets and sketch.chance(0.35):
        layer.matmul(score_gradients, view, dq, "m", "k")
        return
    accumulator = layer.matmul(score_gradients, view, layer.small(FP32, *dq.dims), "m", "k")
    sketch.pointwise("IDENTITY", dq, X=accumulator)


def backward(sketch: Sketch) -> None:
    layer = Layer(sketch)
    if sketch.chance(0.3):
        layer.pad(packs=sketch.chance(0.5))
    q, k, v, o, d_o = (layer.operand(name) for name in "qkvoo")
    mask = layer.dropout_mask() if sketch.chance(0.1) else None

    sums = sketch.reduction("ADD", layer.apply("MUL", d_o, o), layer.edge(columns=1))
    keep = layer.constant(0.75 if mask else 1)
    row_sums = sketch.pointwise("MUL", layer.small(FP32, *sums.dims), X=sums, B=keep)

    scores = layer.scaled_scores(q, transposed(k))
    if sketch.chance(0.3):
        scores = layer.biased(scores)
    scores = layer.band_masks(layer.apply("SUB", layer.padding_mask(scores), _statistics(layer)))
    if not layer.causal and sketch.chance(0.15):
        scores = layer.own_mask(scores)
    p = layer.apply("EXP", scores)
    _sum_over_queries(layer, layer.dropped(p, mask) if mask else p, d_o, "v")

    d_s = layer.matmul(d_o, transposed(v), layer.edge(), "m", "n")
    d_s = layer.apply("SUB", layer.apply("MUL", d_s, mask) if mask else d_s, row_sums)
    d_s = layer.apply("MUL", d_s, p)
    if mask:
        d_s = layer.apply("MUL", d_s, layer.constant(1 / 0.75))
    d_s = layer.apply("MUL", d_s, layer.constant(1 / math.sqrt(layer.dim)))
    _sum_over_queries(layer, d_s, q, "k")
    _sum_over_keys(layer, d_s, k)
