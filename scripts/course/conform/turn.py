"""One graph's turn: the library's plan, cuDNN's own first choice, and the other engines."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from course.conform import families
from course.judging.runner import Config, Failed, Refused, Runner
from course.judging.trial import Outcome, Trial
from course.verdict import ToolLimit

WITHOUT_TABLE = "--allow-known-faults"


@dataclass(frozen=True)
class Attempt:
    config: Config | None  # none, if no plan was built
    outcome: Outcome


@dataclass(frozen=True)
class Turn:
    name: str
    digest: str
    with_table: Attempt
    without_table: Attempt
    others: list[Attempt]

    @property
    def attempts(self) -> list[Attempt]:
        return [self.with_table, self.without_table, *self.others]

    @property
    def escapes(self) -> list[Attempt]:
        """What went wrong on a plan that the library's first choice, or its tuner, may be."""
        if self.with_table.outcome.word == "refused":
            return []
        allowed = [each for each in self.attempts if each.config and not each.config.fault]
        return [each for each in dict.fromkeys([self.with_table, *allowed]) if each.outcome.is_bad]


def _attempt(act: Callable[..., Attempt], *arguments: object) -> Attempt:
    try:
        return act(*arguments)
    except (Refused, ToolLimit) as refusal:  # an older cuDNN may lack the operation
        return Attempt(None, Outcome("refused", str(refusal)))
    except Failed as failure:
        return Attempt(None, Outcome("failed", f"planning: {failure}"))


class _Taker:
    def __init__(self, runner: Runner, name: str, withholds: bool) -> None:
        self._runner, self._seed = runner, zlib.crc32(name.encode())
        self.graph, self._policy = families.drawn(name)
        self._trial = Trial(self.graph, self._seed)
        self._tried: dict[Config, Attempt] = {}
        self._harmful = {
            each.name for each in runner.faults() if withholds and each.harm != "wrong result"
        }
        self._ranked: list[Config] = []

    def _ran(self, config: Config) -> Attempt:
        self._tried[config] = Attempt(config, self._trial.of_newest_plan(self._runner, config))
        return self._tried[config]

    def _first_of(self, configs: Sequence[Config]) -> Attempt:
        """Of those that build. Compiling is what takes the time, so no plan is built twice."""
        refusal = Refused("cuDNN ranks no engine")
        for config in configs:
            if config in self._tried:
                return self._tried[config]
            if config.fault in self._harmful:
                return Attempt(config, Outcome("withheld", "it is known to fault or crash"))
            try:
                self._runner.build(config, [*self._policy, WITHOUT_TABLE])
            except Refused as error:
                refusal = error
            except Failed as failure:
                return Attempt(config, Outcome("failed", f"planning: {failure}"))
            else:
                return self._ran(config)
        raise refusal

    def with_table(self) -> Attempt:
        self._runner.load(self.graph)
        return self._ran(self._runner.first_plan(self._policy))

    def without_table(self) -> Attempt:
        self._runner.load(self.graph)
        self._ranked = self._runner.ranked([*self._policy, WITHOUT_TABLE])
        return self._first_of(self._ranked)

    def of_each_engine(self, compiled_too: bool) -> list[Attempt]:
        """With knobs drawn from the ranked ones, since a tuner may pick any."""
        configs = [each for each in self._ranked if compiled_too or not each.compiles]
        attempts = []
        for engine in dict.fromkeys(each.engine for each in configs):
            own = [each for each in configs if each.engine == engine]
            attempts.append(_attempt(self._first_of, [own[self._seed % len(own)]]))
        return [each for each in attempts if each.config]


def take_turn(runner: Runner, name: str, every_engine: bool, withholds: bool = True) -> Turn:
    """A precompiled engine costs next to nothing, so each of those is always tried."""
    taker = _Taker(runner, name, withholds)
    firsts = _attempt(taker.with_table), _attempt(taker.without_table)
    others = [each for each in taker.of_each_engine(every_engine) if each not in firsts]
    return Turn(name, families.digest_of(taker.graph), *firsts, others)
