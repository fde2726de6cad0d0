"""From text to GPT-2's tokens, and from each token to its bytes."""

from pathlib import Path
from typing import Any

from course import paths
from course.tools import hub, install
from course.verdict import Invalid


def tokenizer_in(folder: Path) -> Any:
    """As the `tokenizers` library has it."""
    loader = hub.quiet_transformers().AutoTokenizer
    try:
        tokenizer = loader.from_pretrained(folder, local_files_only=True).backend_tokenizer
        if tokenizer.get_vocab_size(with_added_tokens=False) < 256:
            raise ValueError("it has no token for each byte")
    except Exception as error:  # the libraries raise nothing narrower
        where = paths.shown(folder)
        raise Invalid(f"--model: the tokenizer in {where} is missing or damaged: {error}") from None
    tokenizer.no_padding()  # the file may keep these two from a training run
    tokenizer.no_truncation()
    return tokenizer


def kept_beside(export: Path) -> Path:
    """Importing `transformers` takes seconds, which a prompt need not wait for."""
    return export.with_suffix(".tokenizer.json")


def tokenizer_of(export: Path) -> Any:
    install.ensure(["transformers"])
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(kept_beside(export)))


def pieces_of(tokenizer: Any, vocabulary: int) -> list[bytes]:
    """A token may be a part of a character, so the library's decoding to text would lose it.

    Its vocabulary spells a printable byte as itself, and the others as the characters from 256 on.
    """
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = (byte for byte in range(256) if byte not in printable)
    spelled = {chr(byte): bytes([byte]) for byte in printable}
    spelled |= {chr(code): bytes([byte]) for code, byte in enumerate(others, 256)}
    words = (tokenizer.id_to_token(token) or "" for token in range(vocabulary))
    return [b"".join(spelled.get(each, each.encode()) for each in word) for word in words]
