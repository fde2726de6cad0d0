"""The frontend's attention node stands for a whole graph, so it becomes a typed problem."""

from dataclasses import replace

from course.explain.readers.attention_words import Attention
from course.explain.readers.frontend_nodes import number_in
from course.graphs.cudnn_json import Json, refuse_unknown
from course.graphs.form import Tensor, data_type
from course.verdict import ToolLimit

PORTS = {
    *("Q", "K", "V", "O", "Stats", "Attn_scale", "Bias", "Seed", "Offset"),
    *("dO", "dQ", "dK", "dV"),
}
SETTINGS = {
    *("tag", "name", "attn_scale_value", "generate_stats", "is_inference", "dropout_probability"),
    *("causal_mask", "causal_mask_bottom_right", "diagonal_alignment", "left_bound", "right_bound"),
    *("sliding_window_length", "is_deterministic_algorithm", "implementation", "mma_core_mode"),
}


def _by_rows(operand: Tensor, head_dim: int) -> Tensor:
    """Building a graph transposes K where it stands, and in the backward pass V too."""
    dims, strides = operand.dims, operand.strides
    if dims[2] != head_dim or (dims[3] == head_dim and strides[3] == 1):
        return operand
    return replace(operand, dims=(*dims[:2], *dims[:1:-1]), strides=(*strides[:2], *strides[:1:-1]))


def _words(node: Json, operands: dict[str, Tensor]) -> list[str]:
    refuse_unknown({key: node[key] for key in node if node[key] is not False}, SETTINGS, "SDPA")
    refuse_unknown(operands, PORTS, "SDPA")
    q, k, v, o = (operands[port] for port in "QKVO")
    if node.get("right_bound") or operands.get("Bias", q).type != q.type:
        raise ToolLimit(
            "this tool knows no bound right of the diagonal, nor a bias of its own type"
        )
    bottom_right = bool(node.get("causal_mask_bottom_right"))
    words = Attention(
        q,
        _by_rows(k, q.dims[3]),
        _by_rows(v, o.dims[3]),
        o,
        causal=bool(node.get("causal_mask")) or bottom_right or node.get("right_bound") == 0,
        bottom_right=bottom_right or node.get("diagonal_alignment") == "BOTTOM_RIGHT",
        window=int(node.get("left_bound") or node.get("sliding_window_length") or 0),
        bias=operands["Bias"].dims if "Bias" in operands else (),
        dropout=number_in(node.get("dropout_probability") or 0),
        backward=node["tag"] == "SDPA_BWD",
    ).words
    words += ["--out-dtype", data_type(o.type).word] * (o.type != q.type)
    return words + ["--deterministic"] * bool(node.get("is_deterministic_algorithm"))


def words_for(node: Json, operands: dict[str, Tensor]) -> list[str]:
    try:
        return _words(node, operands)
    except ToolLimit as limit:
        raise ToolLimit(f"{limit}. The same program's level-3 log has the whole graph") from None
