"""A Whisper-tiny in the hub's form, opened by `transformers`."""

import json
from pathlib import Path
from typing import Any

from course import paths
from course.tools import hub
from course.verdict import Invalid

# Settings that change the encoder's arithmetic, each with the only value that the lesson computes.
# They are also the defaults of `transformers`.
FIXED = {
    "d_model": 384,
    "encoder_layers": 4,
    "encoder_attention_heads": 6,
    "encoder_ffn_dim": 1536,
    "num_mel_bins": 80,
    "max_source_positions": 1500,
    "activation_function": "gelu",
}


def require_tiny(folder: Path) -> None:
    """Quick: it imports nothing."""
    file = folder / "config.json"
    try:
        config = dict(json.loads(paths.read_text(file)))
    except (OSError, ValueError, TypeError) as error:
        raise Invalid(f"--model: cannot read {paths.shown(file)}: {error}") from None
    if config.get("model_type") != "whisper":
        raise Invalid(f"--model: the model_type in {paths.shown(file)} is not 'whisper'")
    for name, value in FIXED.items():
        if config.get(name, value) != value:
            raise Invalid(
                f"--model: {paths.shown(folder)} has {name} = {config[name]!r}, and the lesson "
                f"computes only Whisper-tiny, which has {value!r}"
            )


def blank_encoder() -> Any:
    config = hub.quiet_transformers().WhisperConfig(**FIXED, attn_implementation="sdpa")
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    return WhisperEncoder(config).eval().requires_grad_(False)


def model_in(folder: Path, needed: str = "") -> Any:
    return hub.model_in(folder, "WhisperForConditionalGeneration", needed)


def processor_in(folder: Path) -> Any:
    """The feature extractor and the tokenizer."""
    loader = hub.quiet_transformers().WhisperProcessor
    try:
        return loader.from_pretrained(folder, local_files_only=True)
    except Exception as error:  # likewise
        raise Invalid(
            f"--audio needs a feature extractor and a tokenizer in {paths.shown(folder)}: {error}"
        ) from None
