"""One problem that a reader found in a text or a model."""

import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from course.graphs.form import Graph
from course.verdict import CourseError, Invalid

# What reading a damaged text can raise.
DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)


class CutOff(Invalid):
    """The text ends before the problem does."""


@dataclass
class History:
    """What a log shows of a graph."""

    runs: Counter[int] = field(default_factory=Counter)  # by engine
    refusals: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@dataclass
class Finding:
    """It has a graph, or the words of a typed problem, or else an obstacle."""

    source: str
    graph: Graph | None = None
    words: list[str] = field(default_factory=list)
    obstacle: CourseError | None = None
    notes: list[str] = field(default_factory=list)
    history: History | None = None
    name: str = ""  # of the module, or of the legacy call
    count: int = 1  # how often that ran
    share: float | None = None  # of a model's FLOP, if it is a model's layer
    is_suggestion: bool = False  # of a fusion; nothing asks for it, so it decides no verdict

    @property
    def identity(self) -> object:
        return self.name, self.graph or tuple(self.words) or str(self.obstacle)


@dataclass(frozen=True)
class Unplanned:
    """Operations of a model that are no layer, and fuse to none."""

    operation: str
    reason: str
    count: int
    first_module: str


def attempts(source: str, read: Callable[[], list[Finding]]) -> list[Finding]:
    """One bad problem in a text leaves the others to be answered."""
    try:
        return read()
    except CourseError as error:
        return [Finding(source, obstacle=error)]
    except DAMAGE as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        return [Finding(source, obstacle=Invalid(f"{source} is damaged: {what[:200]}"))]


def attempt(source: str, read: Callable[[], Finding]) -> Finding:
    return attempts(source, lambda: [read()])[0]
