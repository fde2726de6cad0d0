"""Before the lesson runs: fetches and exports the weights, and turns each prompt into tokens."""

import hashlib
import os
import sys
from pathlib import Path

from course import paths
from course.gpt2.tokens import kept_beside, tokenizer_of
from course.running.preparing import taken
from course.tools import install
from course.verdict import Invalid

REPOSITORY = "openai-community/gpt2"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
FETCHED = paths.ROOT / "models" / "gpt2"
DEFAULT_PROMPT = "The capital of France is"
MOST_TOKENS = 4096  # as in gpt2.cu; more might not fit on a command line


def _fetched() -> Path | None:
    """Without a network the lesson goes on, with seeded weights."""
    with paths.locked(paths.BUILD / "gpt2-fetch"):
        if all((FETCHED / name).exists() for name in FILES):
            return FETCHED
        print(f"fetching {REPOSITORY} (550 MB) into {paths.shown(FETCHED)}", file=sys.stderr)
        try:
            install.ensure(["hub"])
            from huggingface_hub import hf_hub_download

            for name in FILES:
                hf_hub_download(REPOSITORY, name, local_dir=FETCHED)
        except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
            print(f"cannot fetch the weights: {error}", file=sys.stderr)
            return None
    return FETCHED


def _exported(folder: Path) -> Path:
    if not (folder / "config.json").is_file():
        raise Invalid(f"--model: {paths.shown(folder)} has no config.json")
    states = {file.name: file.stat() for file in sorted(folder.iterdir()) if file.is_file()}
    identity = folder.resolve(), [(name, x.st_size, x.st_mtime_ns) for name, x in states.items()]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    target = paths.BUILD / "exports" / f"{digest}.gpt2"
    with paths.locked(target):
        if not (target.exists() and kept_beside(target).exists()):
            from course.gpt2.export import export  # imports PyTorch, which a bad flag need not

            export(folder, target)
    return target


def _token_lists(prompts: list[str], export: Path | None) -> str:
    """Seeded weights, and lesson 36's, take a text's bytes as its tokens."""
    texts = [os.fsencode(each).decode(errors="replace").replace("\r\n", "\n") for each in prompts]
    if export:
        tokenizer = tokenizer_of(export)
        lists = [tokenizer.encode(text).ids for text in texts]
    else:
        lists = [list(text.encode()) for text in texts]
    if (count := sum(map(len, lists))) > MOST_TOKENS:
        raise Invalid(f"--prompt: {count} tokens are past the limit of {MOST_TOKENS}")
    return ";".join(",".join(map(str, tokens)) for tokens in lists)


def prepare(args: list[str]) -> list[str]:
    flags = {word.partition("=")[0].lower() for word in args}
    if flags & {"--help", "-h"}:
        return args
    prompts, args = taken(args, "--prompt")
    models, args = taken(args, "--model")
    if "" in prompts:
        raise Invalid("--prompt is empty, and the model needs a token to go on from")
    if prompts and "--tokens" in flags:
        raise Invalid("--prompt does not go with --tokens")
    if any(not each.strip() for each in models):
        raise Invalid("--model needs a value")

    model = paths.ROOT / Path(models[-1].strip()).expanduser() if models else None
    if not model and not flags & {"--random", "--bench"}:
        model = _fetched()
    export = _exported(model) if model and model.is_dir() else None
    if model:
        args.append(f"--model={paths.shown(export or model)}")
    if prompts or (model and "--tokens" not in flags):
        args.append(f"--tokens={_token_lists(prompts or [DEFAULT_PROMPT], export)}")
    return args
