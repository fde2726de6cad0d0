"""The part of `make explain`'s command line that lesson 25's program does not take."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from course.explain import cards
from course.graphs.form import Dims
from course.running import profiles
from course.tools import driver
from course.verdict import Invalid

OWN_FLAGS = ("emit", "picture", "tensors", "graph", "cudnn")
# Those of the lesson that apply to any graph.
POLICY_FLAGS = (
    "deterministic",
    "no-tf32",
    "tf32",
    "allow-known-faults",
    "max-workspace",
    "heuristics",
    "budget",
    "search-budget",
)
NOT_TYPED_FLAGS = (*OWN_FLAGS, *POLICY_FLAGS, "gpu", "json")
FLOAT_TYPES = {"half": "fp16", "float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
HELP = """make explain also takes these; docs/explain.md has examples:
  FILE ...                     in place of an operation: a log, an error text or an ONNX model;
                               - is standard input
  --sizes batch=1,length=128   the sizes that an ONNX model leaves open
  --cudnn 9.10,9.19,9.29       one table of graphs by releases; each is a download
  --gpu t4,a100                one table of graphs by cards; all for every profile
  --emit FILE.cu               write the graph as a program of literal backend calls
  --picture FILE.svg           draw the graph; FILE.dot needs no Graphviz
  --tensors DIR                run the graph on the .npy files there
  --graph 2                    only this one of the graphs that were found"""


def _is_file(word: str) -> bool:
    """No operation's name has a slash, or a dot but after torch or nn."""
    bare = re.sub(r"^(torch\.)?(nn\.)?", "", word, flags=re.IGNORECASE)
    return word == "-" or "/" in bare or "." in bare or os.path.isfile(word)  # noqa: PTH113


def _expanded(name: str) -> Path:
    return Path(name).expanduser() if name.startswith("~/") else Path(name)


def _cards(text: str) -> list[str]:
    if text.lower() == "all":
        return [each.name for each in profiles.every()]
    if "/" in text or os.path.isfile(text):  # noqa: PTH113 (Path's raises for a long name)
        return [text] if not re.search(r"\.json\s*,", text) else re.split(r"\s*,\s*", text)
    names = re.findall(r"(?:rtx )?[^\s,;]+", text.lower())
    return list(dict.fromkeys(map(cards.profile_name, names))) or [text]


@dataclass
class Options:
    first: list[str] = field(default_factory=list)  # an operation, or files
    flags: dict[str, list[str]] = field(default_factory=dict)
    for_program: list[str] = field(default_factory=list)  # what follows --

    @staticmethod
    def parse(args: Sequence[str]) -> "Options":
        """As in the lessons, a value runs up to the next flag."""
        options = Options()
        value = options.first
        for word in args:
            if value is not options.for_program and word == "--":
                value = options.for_program
            elif value is not options.for_program and word.startswith("--"):
                name, equals, rest = word[2:].partition("=")
                value = options.flags[name.lower().replace("_", "-")] = [rest] if equals else []
            else:
                value.append(word)
        if options.flags.get("json") and all(map(_is_file, options.flags["json"])):
            options.first += options.flags["json"]  # it takes no value, so these are files
            options.flags["json"] = []
        return options

    def text(self, name: str) -> str:
        value = " ".join(self.flags.get(name, [])).strip()
        if name in self.flags and not value:
            raise Invalid(f"--{name} needs a value")
        return value

    def path(self, name: str) -> Path | None:
        return _expanded(self.text(name)) if name in self.flags else None

    @property
    def files(self) -> list[str]:
        if not self.first or not _is_file(self.first[0]):
            return []
        return [str(_expanded(each)) for each in self.first]

    @property
    def cards(self) -> list[str]:
        """One empty name stands for this machine's GPU, or else the default profile."""
        return _cards(self.text("gpu")) if any(self.flags.get("gpu", [])) else [""]

    @property
    def runs_kernels(self) -> bool:
        return self.cards == [""] and "cudnn" not in self.flags and driver.gpu_name() is not None

    @property
    def is_for_lesson_alone(self) -> bool:
        return not (self.files or self.flags.keys() & OWN_FLAGS or len(self.cards) > 1)

    @property
    def symbolic_sizes(self) -> dict[str, int]:
        sizes = {}
        for pair in filter(None, re.split(r"(?<=\d)[\s,;]+", self.text("sizes"))):
            name, _, number = (each.strip() for each in pair.rpartition("="))
            if not (name and re.fullmatch(r"0*[1-9]\d{0,11}", number)):
                raise Invalid(f"--sizes takes name=number, with commas between, not {pair[:60]!r}")
            sizes[name] = int(number)
        return sizes

    @property
    def float_type(self) -> str:
        word = self.text("dtype").lower().removeprefix("torch.")
        word = FLOAT_TYPES.get(word, word)
        if word not in ("", *FLOAT_TYPES.values()):
            raise Invalid(f"--dtype of a model is fp16, bf16 or fp32, not {word[:30]!r}")
        return word

    @property
    def supplied(self) -> dict[str, Dims]:
        """Sizes that a pasted text lacks."""
        sizes = {}
        for name in self.flags.keys() & {"x", "w"}:
            text = re.sub(r"(?i)torch\.size", "", self.text(name))
            sizes[name] = tuple(map(int, re.findall(r"\d{1,13}", text)))
            if len(sizes[name]) < 3 or re.search(r"[^\d\s,;xX×*()\[\]]", text):
                raise Invalid(f"--{name} takes three to five whole numbers, not {text[:60]!r}")
        return sizes

    def words_of(self, names: Sequence[str]) -> list[str]:
        return [f"--{name}={' '.join(self.flags[name])}" for name in names if name in self.flags]

    @property
    def typed_words(self) -> list[str]:
        return self.first + self.words_of(
            [name for name in self.flags if name not in NOT_TYPED_FLAGS]
        )

    def refuse_typed_flags(self, but: Sequence[str] = ()) -> None:
        """A flag that was silently ignored would make the answer one to another question."""
        if others := self.flags.keys() - {*NOT_TYPED_FLAGS, *but}:
            raise Invalid(f"--{min(others)[:60]} goes only with a typed problem")
