"""Before the lesson runs: exports the weights if need be, and converts the reader's picture."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path

from course import paths
from course.imagenet.picture import cropped
from course.running.preparing import hub_answers
from course.tools import install
from course.verdict import CourseError

REPOSITORY = "timm/resnet50.a1_in1k"
CHECKPOINT = "model.safetensors"
EXPORT = paths.ROOT / "models" / "resnet50"


def _export(checkpoint: Path, folder: Path) -> None:
    from course.imagenet.export import export  # imports PyTorch, which a bad flag need not wait for

    export(checkpoint, folder)


def _fetch_default() -> None:
    """Without a network the lesson goes on, with random weights."""
    with paths.locked(paths.BUILD / "resnet50-export"):
        if (EXPORT / "weights.bin").exists():
            return
        if not hub_answers():
            print("cannot fetch the weights: the hub is out of reach", file=sys.stderr)
            return
        print(f"fetching {REPOSITORY} (102 MB) for {paths.shown(EXPORT)}", file=sys.stderr)
        try:
            install.ensure(["hub", "checkpoints"])
            from huggingface_hub import hf_hub_download

            checkpoint = Path(hf_hub_download(REPOSITORY, CHECKPOINT))
        except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
            print(f"cannot fetch the weights: {error}", file=sys.stderr)
            return
        _export(checkpoint, EXPORT)


def _exported(folder: Path) -> Path:
    """A folder with no checkpoint is left for the lesson to read or refuse."""
    checkpoint = folder / CHECKPOINT
    if not checkpoint.is_file():
        return folder
    try:
        digest = hashlib.sha256(checkpoint.read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise CourseError(f"--model: {error}") from None
    target = paths.BUILD / "exports" / digest
    if not (target / "weights.bin").exists():
        _export(checkpoint, target)
    return target


def _converted(args: list[str], flag: str, convert: Callable[[Path], Path]) -> list[str]:
    result = list(args)
    for i, word in enumerate(args):
        name, _, value = word.partition("=")
        if name.lower() == flag and value:
            result[i] = f"{flag}={paths.shown(convert(paths.ROOT / Path(value).expanduser()))}"
        elif i > 0 and args[i - 1].lower() == flag and not word.startswith("--"):
            result[i] = paths.shown(convert(paths.ROOT / Path(word).expanduser()))
    return result


def prepare(args: list[str]) -> list[str]:
    flags = {word.partition("=")[0].lower() for word in args}
    if flags & {"--help", "-h"}:
        return args
    args = _converted(_converted(args, "--image", cropped), "--model", _exported)
    if not flags & {"--model", "--random"}:
        _fetch_default()
    return args
