"""The library's table of faults, and what its guard makes of a graph, as its server tells them."""

from collections.abc import Collection
from dataclasses import dataclass

Interval = tuple[int, int]  # from the first up to, and without, the last; 0 if there is no end


def _holds(interval: Interval, number: int) -> bool:
    first, end = interval
    return first <= number and (not end or number < end)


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

    def strikes(self, engine: int, compiles: bool, capability: int, release: int) -> bool:
        """Given a graph that has its pattern."""
        return (
            self.engines in ("all", "compiled" if compiles else "precompiled")
            and (not self.indices or engine in self.indices)
            and _holds(self.capabilities, capability)
            and (not self.releases or any(_holds(each, release) for each in self.releases))
        )


@dataclass(frozen=True)
class Reading:
    faults: list[str]  # the names of those whose pattern it has, on whatever card and release
    multiplies_fp32: bool
    has_matmul: bool
    always_varies: bool

    def rounds_to_tf32(self, notes: Collection[str], compiles: bool, capability: int) -> bool:
        """For an engine that the library did not rank; PlanGuard::roundsToTf32 has the reasons."""
        if self.multiplies_fp32 and self.has_matmul and not compiles:
            return capability >= 80
        return self.multiplies_fp32 and ("TENSOR_CORE" in notes or "DOWN_CONVERT_INPUTS" in notes)


@dataclass(frozen=True)
class Policy:
    deterministic: bool
    tf32: bool
    known_faults: bool
    workspace: int
    modes: list[str]
