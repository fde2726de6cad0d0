"""Before the run: exports the weights, and turns a recording into features. After it: the words."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

from course import paths
from course.running.preparing import hub_answers, taken
from course.tools import install
from course.verdict import CourseError, Invalid
from course.whisper import hub_folder

REPOSITORY = "openai/whisper-tiny"
FILES = ["*.json", "merges.txt", "model.safetensors"]
EXPORT = paths.ROOT / "models" / "whisper-tiny" / "encoder.bin"
FEATURES = paths.BUILD / "whisper-features.bin"


def _path(args: list[str], flag: str) -> tuple[Path | None, list[str]]:
    values, rest = taken(args, flag)
    if len(values) > 1 or not all(each.strip() for each in values):
        raise Invalid(f"{flag} takes one path")
    return (paths.ROOT / Path(values[0].strip()).expanduser() if values else None), rest


def _fetched() -> Path:
    """The model's folder in the hub client's cache."""
    is_online = hub_answers()
    try:
        if is_online:
            install.ensure(["hub", "transformers"])
        from huggingface_hub import snapshot_download

        return Path(
            snapshot_download(REPOSITORY, allow_patterns=FILES, local_files_only=not is_online)
        )
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
        reason = error if is_online else "the hub is out of reach"
        raise CourseError(f"cannot fetch {REPOSITORY}: {reason}") from None


def _export(folder: Path, target: Path) -> None:
    from course.whisper.export import export  # imports PyTorch, which a bad flag need not wait for

    export(folder, target)


def _default_export() -> Path | None:
    """Without a network the lesson goes on, with seeded weights."""
    with paths.locked(paths.BUILD / "whisper-export"):
        if not EXPORT.exists():
            print(f"fetching {REPOSITORY} (155 MB) for {paths.shown(EXPORT)}", file=sys.stderr)
            try:
                _export(_fetched(), EXPORT)
            except CourseError as error:
                print(error, file=sys.stderr)
                return None
    return EXPORT


def _export_of(folder: Path) -> Path:
    hub_folder.require_tiny(folder)
    states = {file.name: file.stat() for file in sorted(folder.iterdir()) if file.is_file()}
    identity = [(name, each.st_size, each.st_mtime_ns) for name, each in states.items()]
    digest = hashlib.sha256(repr((folder.resolve(), identity)).encode()).hexdigest()[:16]
    target = paths.BUILD / "exports" / f"{digest}.whisper"
    with paths.locked(target):
        if not target.exists():
            _export(folder, target)
    return target


def _folder_with_decoder(model: Path | None) -> Path:
    if model is None:
        try:
            return _fetched()
        except CourseError as error:
            raise Invalid(f"--audio needs the decoder: {error}; give --model a folder") from None
    if not model.is_dir():
        raise Invalid("--audio needs the decoder, so --model must be a folder in the hub's form")
    hub_folder.require_tiny(model)
    return model


def _write_features(audio: Path, model: Path | None) -> None:
    from course.whisper.recording import samples_of

    samples, folder = samples_of(audio), _folder_with_decoder(model)
    from course.whisper import halves, speech  # these import PyTorch

    halves.write(FEATURES, "whisper-features", speech.Recognizer(folder).features(samples).mT)


def prepare(args: list[str]) -> list[str]:
    flags = {word.partition("=")[0].lower() for word in args}
    if flags & {"--help", "-h"}:
        return args
    audio, args = _path(args, "--audio")
    model, args = _path(args, "--model")
    if audio:
        if clashing := flags & {"--random", "--seconds", "--features"}:
            raise Invalid(f"--audio does not go with {min(clashing)}")
        _write_features(audio, model)
        args.append(f"--features={paths.shown(FEATURES)}")
    if model and model.is_dir():
        model = _export_of(model)
    elif not model and "--random" not in flags:
        model = _default_export()
    return [*args, f"--model={paths.shown(model)}"] if model else args


def conclude(args: list[str], dump_folder: Path, say: Callable[[str], None]) -> None:
    audio, model = _path(args, "--audio")[0], _path(args, "--model")[0]
    if not audio:
        return
    from course.running import dump
    from course.whisper import recording, speech

    opened = dump.load(dump_folder)
    results = {output.label: output.result for case in opened.cases for output in case.outputs}
    recognizer = speech.Recognizer(_folder_with_decoder(model))
    ours = recognizer.words(opened.tensor(str(results["final norm"])).float())
    theirs = recognizer.words(recognizer.encoded(recognizer.features(recording.samples_of(audio))))
    say(f"words: {json.dumps(ours, ensure_ascii=False)}")
    if ours != theirs:
        raise CourseError(f"transformers alone hears {json.dumps(theirs, ensure_ascii=False)}")
    say("check that transformers alone hears the same words: ok")
