"""The settings that Transformer Engine logs before it chooses a backend for attention."""

import re
from collections.abc import Iterator
from functools import partial

from course.explain.finding import CutOff, Finding, attempts
from course.explain.readers.attention_words import Attention
from course.graphs.form import Tensor, packed, unknown

SOURCE = "Transformer Engine's config"
TYPES = {"torch.float16": "HALF", "torch.bfloat16": "BFLOAT16", "torch.float32": "FLOAT"}
# Only with these values is it attention that can be typed.
USUAL = {"fp8": "False", "softmax_type": "vanilla", "inference_params": "None"}
MASKS = ("no_mask", "causal", "causal_bottom_right")


def _settings(text: str) -> dict[str, str]:
    """It is a dict as Python prints it, with classes and tensors among its values."""
    pairs = re.findall(r"'(\w+)': ('[^']*'|\([^)]*\)|[^,{}]+)", text)
    return {key: value.strip("' \n") for key, value in pairs}


def _operand(given: dict[str, str], heads: str, length: str, dim: str) -> Tensor:
    dims = tuple(int(given[key]) for key in ("batch_size", heads, length, dim))
    return Tensor(0, f"CUDNN_DATA_{TYPES[given['qkv_dtype']]}", dims, packed(dims))


def _bias(given: dict[str, str], q: Tensor, k: Tensor) -> tuple[int, ...]:
    kind, shape = given["core_attention_bias_type"], given["core_attention_bias_shape"]
    if kind == "no_bias":
        return ()
    if kind != "post_scale_bias":
        raise unknown(f"Transformer Engine's bias {kind}")
    sizes = q.dims[0] if shape[0] == "b" else 1, q.dims[1] if shape[1] == "h" else 1
    return (*sizes, q.dims[2], k.dims[2])


def _read(text: str) -> list[Finding]:
    given = _settings(text)
    if "is_training" not in given:
        raise CutOff(f"{SOURCE} is cut off")
    for key, usual in USUAL.items():
        if given.get(key, usual) != usual:
            raise unknown(f"Transformer Engine's {key} of {given[key]}")
    is_packed = given["qkv_layout"].startswith("t")
    mask = given["attn_mask_type"].removeprefix("padding").lstrip("_") or "no_mask"
    left, right = map(int, re.findall(r"-?\d+", given["window_size"]) or (-1, -1))
    if mask not in MASKS or right > 0 or given["qkv_dtype"] not in TYPES:
        raise unknown(f"Transformer Engine's {mask} in {given['qkv_dtype']}, with this window")

    q = _operand(given, "num_heads", "max_seqlen_q", "head_dim_qk")
    k = _operand(given, "num_gqa_groups", "max_seqlen_kv", "head_dim_qk")
    v = _operand(given, "num_gqa_groups", "max_seqlen_kv", "head_dim_v")
    words = Attention(
        q,
        k,
        v,
        causal=mask != "no_mask",
        bottom_right=mask.endswith("bottom_right"),
        window=left + 1,
        bias=_bias(given, q, k),
        dropout=float(given["attention_dropout"]),
    ).words
    words += ["--layout", "thd" if is_packed else "bshd"]
    notes = []
    if not is_packed and not given["qkv_layout"].startswith("bshd_bshd"):
        notes.append(f"its layout is {given['qkv_layout'][:40]}, and this is planned as bshd")
    if not is_packed and given["attn_mask_type"].startswith("padding"):
        notes.append("this is planned without its padding mask")
    backward = ["--backward", *["--deterministic"] * (given.get("deterministic") == "True")]
    passes = [[], backward] if given["is_training"] == "True" else [[]]
    return [Finding(SOURCE, words=words + each, notes=notes) for each in passes]


def findings(text: str) -> Iterator[Finding]:
    """In training it takes cuDNN only if the backward pass is taken too, so that is a problem."""
    for line in dict.fromkeys(re.findall(r"Running with config=(\{'transformer_engine.*)", text)):
        yield from attempts(SOURCE, partial(_read, line[:20_000]))
