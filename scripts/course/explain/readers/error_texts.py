"""Finds the entries of the troubleshooting page for a text, by the phrases in the page's tables."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from course import paths

PAGE = "docs/troubleshooting.md"
SECOND_TABLE = "| If that is all"


@dataclass(frozen=True)
class Entry:
    phrase: str
    title: str
    link: str
    is_vague: bool  # such a phrase follows many causes
    switches: tuple[str, ...]  # what gets each framework going again


def _switches(page: str) -> dict[str, tuple[str, ...]]:
    """By the anchor of their section."""
    found = {}
    for section in page.split("\n## ")[1:]:
        anchor = re.sub(r"[^\w -]", "", section.partition("\n")[0].lower()).replace(" ", "-")
        items = re.findall(r"^- \*\*(.*):\*\* (.*)$", section, re.MULTILINE)
        found[f"#{anchor}"] = tuple(f"{who}: {what.replace('`', '')}" for who, what in items)
    return found


@functools.cache
def entries() -> list[Entry]:
    page = paths.read_text(paths.ROOT / PAGE)
    switches, vague_from = _switches(page), page.index(SECOND_TABLE)
    return [
        Entry(phrase, row[2], PAGE + row[3], row.start() > vague_from, switches[row[3]])
        for row in re.finditer(r"^\| (.*) \| \[(.*)\]\((#.*)\) \|$", page, re.MULTILINE)
        for phrase in re.findall(r"`([^`]+)`", row[1])
    ]


def found_in(text: str) -> list[Entry]:
    """A status counts for its category too, unless the page has an entry for that very status."""
    text = " ".join(text.lower().split())
    found = []
    for entry in sorted(entries(), key=lambda each: -len(each.phrase)):
        if entry.phrase.lower() in text:
            found.append(entry)
            text = text.replace(entry.phrase.lower(), " ")
    return found


def most_telling(found: Iterable[Entry]) -> list[Entry]:
    """Each section once, and a vague phrase only if no other was found."""
    by_link: dict[str, Entry] = {}
    for entry in sorted(found, key=lambda each: each.is_vague):
        by_link.setdefault(entry.link, entry)
    return [each for each in by_link.values() if not each.is_vague] or list(by_link.values())
