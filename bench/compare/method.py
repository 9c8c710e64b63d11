"""How figures are taken and judged.

Machines drift, so contenders take short rounds in turn, and each is judged by its better quartile.
Every figure is one of which less is better.
"""

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from rig import Absent, Rig

Figure = TypeVar("Figure")
Rounds = dict[str, list[float]]


def take_turns(
    rig: Rig, title: str, contenders: Mapping[str, Callable[[Rig], Figure]], rounds: int
) -> dict[str, list[Figure]]:
    """Prints the title. A contender that is absent is named, and has no entry."""
    figures: dict[str, list[Figure]] = {name: [] for name in contenders}
    print(f"{title}:", flush=True)
    for number in range(rounds):
        if sys.stderr.isatty():
            print(f"  round {number + 1} of {rounds}", end="\r", file=sys.stderr)
        for name in list(figures):
            try:
                figures[name].append(contenders[name](rig))
            except Absent as why:
                print(f"  {name} is left out: {why}")
                del figures[name]
    return figures


def quartiles(figures: list[float]) -> list[float]:
    return statistics.quantiles(figures, method="inclusive")


def better_quartile(figures: list[float]) -> float:
    return quartiles(figures)[0]


def verdict(value: float, at_most: float | None = None, at_least: float | None = None) -> str:
    if at_most is not None:
        return f"target {at_most:g} or less: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        return f"target {at_least:g} or more: {'met' if value >= at_least else 'MISSED'}"
    return ""


def time_text(ns: float) -> str:
    for unit, scale in (("ms", 1e6), ("us", 1e3)):
        if ns >= 0.9995 * scale:
            return f"{ns / scale:.3g} {unit}"
    return f"{ns:.3g} ns"


def rate_text(ns: float) -> str:
    for unit, scale in ((" M", 1e6), (" k", 1e3)):
        if 1e9 / ns >= 0.9995 * scale:
            return f"{1e9 / ns / scale:.3g}{unit}/s"
    return f"{1e9 / ns:.3g}/s"


def line(what: str, sides: str, value: float, singles: list[float], judgement: str) -> str:
    """The spread is the middle half of what single rounds give."""
    low, _, high = quartiles(singles)
    result = f"{value:.3g} ({low:.3g} to {high:.3g})"
    return f"  {what:<30} {sides:<50} {result:<24} {judgement}".rstrip()


@dataclass(frozen=True)
class Pair:
    """`theirs` also covers names that go on after a comma; the best of those settings counts."""

    what: str
    ours: str
    theirs: str
    target: float | None = None

    def compare(self, ours: float, theirs: float) -> float:
        raise NotImplementedError

    def show(self, ns: float) -> str:
        return time_text(ns)

    def judge(self, value: float) -> str:
        return verdict(value, at_most=self.target)

    def describe(self, rounds: Rounds) -> str:
        names = [name for name in rounds if f"{name},".startswith(f"{self.theirs},")]
        if self.ours not in rounds or not names:
            return f"  {self.what:<30} not measured"
        best = min(names, key=lambda name: better_quartile(rounds[name]))
        ours, theirs = better_quartile(rounds[self.ours]), better_quartile(rounds[best])
        value = self.compare(ours, theirs)
        singles = [self.compare(a, b) for a, b in zip(rounds[self.ours], rounds[best])]
        sides = f"{self.show(ours)} / {self.show(theirs)} ({best})"
        return line(self.what, sides, value, singles, self.judge(value))


class TimeRatio(Pair):
    def compare(self, ours: float, theirs: float) -> float:
        return ours / theirs


class Excess(Pair):
    def compare(self, ours: float, theirs: float) -> float:
        return ours - theirs


@dataclass(frozen=True)
class RateRatio(Pair):
    size: int = 0  # of a transfer, for a bandwidth

    def compare(self, ours: float, theirs: float) -> float:
        return theirs / ours

    def show(self, ns: float) -> str:
        return f"{self.size / ns:.3g} GB/s" if self.size else rate_text(ns)

    def judge(self, value: float) -> str:
        return verdict(value, at_least=self.target)


@dataclass(frozen=True)
class Limit:
    """A figure with nothing to be divided by, so its median counts."""

    what: str
    ours: str
    target: float | None = None

    def describe(self, rounds: Rounds) -> str:
        value = statistics.median(rounds[self.ours])
        return line(self.what, "", value, rounds[self.ours], verdict(value, at_most=self.target))


@dataclass(frozen=True)
class Group:
    title: str
    contenders: dict[str, Callable[[Rig], float]]
    results: list[Pair | Limit]
    share_of_rounds: float = 1

    def report(self, rig: Rig, rounds: int) -> None:
        count = max(2, round(rounds * self.share_of_rounds))
        figures = take_turns(rig, self.title, self.contenders, count)
        for result in self.results:
            print(result.describe(figures), flush=True)
