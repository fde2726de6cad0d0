"""Models in the Hugging Face hub's form, opened by `transformers`."""

from pathlib import Path
from typing import Any

from course import paths
from course.tools import install
from course.verdict import Invalid


def quiet_transformers() -> Any:
    install.ensure(["transformers"])
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def model_in(folder: Path, kind: str, needed: str = "") -> Any:
    """In fp32. A missing weight would be made up: refused if `needed` is in its name."""
    loader = getattr(quiet_transformers(), kind)
    try:
        model, report = loader.from_pretrained(
            folder,
            dtype="float32",
            local_files_only=True,
            output_loading_info=True,
            key_mapping={r"^_orig_mod\.": ""},  # as torch.compile names them
        )
    except Exception as error:  # each format of weights has errors of its own
        raise Invalid(
            f"--model: cannot load the weights in {paths.shown(folder)}: {error}"
        ) from None
    if missing := sorted(name for name in report["missing_keys"] if needed in name):
        raise Invalid(f"--model: the weights in {paths.shown(folder)} lack {missing[0]}")
    return model.requires_grad_(False)
