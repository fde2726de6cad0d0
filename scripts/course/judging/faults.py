"""The library's table of faults, and what its guard makes of a graph, as its server tells them."""

from dataclasses import dataclass

Interval = tuple[int, int]  # from the first up to, and without, the last; 0 if there is no end


@dataclass(frozen=True)
class Fault:
    """common/cudnn/guard/faults.h explains the fields."""

    name: str
    pattern: str
    engines: str  # all, compiled or precompiled
    indices: list[int]
    effect: str
    instead: str
    shown_by: str
    source: str
    harm: str  # wrong result, kernel fault or crash
    missing_note: str
    capabilities: Interval
    releases: list[Interval]
    refusal: str

    @property
    def spares_no_engine(self) -> bool:
        return self.engines == "all" and not self.indices


@dataclass(frozen=True)
class Reading:
    faults: list[str]  # the names of those whose pattern it has, on whatever card and release
    multiplies_fp32: bool
    has_matmul: bool
    always_varies: bool


@dataclass(frozen=True)
class Policy:
    deterministic: bool
    tf32: bool
    known_faults: bool
    workspace: int
    modes: list[str]
