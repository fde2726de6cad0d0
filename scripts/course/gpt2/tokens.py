"""From text to GPT-2's tokens, and from each token to its bytes."""

from pathlib import Path
from typing import Any

from course.tools import install
from course.verdict import Invalid


def tokenizer_of(folder: Path) -> Any:
    install.ensure(["gpt2"])
    from tokenizers import Tokenizer

    file = folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the library raises nothing narrower
        raise Invalid(f"--model: {file} is missing or damaged: {error}") from None
    tokenizer.no_padding()  # the file may keep these two from a training run
    tokenizer.no_truncation()
    return tokenizer


def pieces_of(folder: Path, vocabulary: int) -> list[bytes]:
    """A token may be a part of a character, so the library's decoding to text would lose it.

    Its vocabulary spells a printable byte as itself, and the others as the characters from 256 on.
    """
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = (byte for byte in range(256) if byte not in printable)
    spelled = {chr(byte): bytes([byte]) for byte in printable}
    spelled |= {chr(code): bytes([byte]) for code, byte in enumerate(others, 256)}
    tokenizer = tokenizer_of(folder)
    words = (tokenizer.id_to_token(token) or "" for token in range(vocabulary))
    return [b"".join(spelled.get(each, each.encode()) for each in word) for word in words]
