"""Runs the sides of a comparison in turn, and reports their median rates."""

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Run(Generic[T]):
    rate: float
    answers: list[T]


@dataclass(frozen=True)
class Side(Generic[T]):
    name: str
    # Each starts the side, warms it up, measures it once and stops it.
    settings: Mapping[str, Callable[[], Run[T]]]

    def run(self, setting: str) -> Run[T]:
        run = self.settings[setting]()
        print(f"  {self.name}, {setting}: {run.rate:.1f}", file=sys.stderr)
        return run


@dataclass(frozen=True)
class Standing(Generic[T]):
    side: Side[T]
    setting: str
    runs: list[Run[T]]

    @property
    def rate(self) -> float:
        return statistics.median(run.rate for run in self.runs)

    @property
    def answers(self) -> list[T]:
        return self.runs[-1].answers


def compare(sides: Sequence[Side[T]], rounds: int, unit: str) -> list[Standing[T]]:
    """The first round tries each side's settings, and later rounds repeat its best. Ratios are the first side's."""
    standings = [_best_setting(side) for side in sides]
    for _ in range(rounds - 1):
        for standing in standings:
            standing.runs.append(standing.side.run(standing.setting))

    ours = standings[0]
    for standing in standings:
        name = f"{standing.side.name} ({standing.setting})"
        each = ", ".join(f"{run.rate:.0f}" for run in standing.runs)
        ratio = "" if standing is ours else f"   {ours.side.name} is {ours.rate / standing.rate:.2f}x"
        print(f"  {name:<48}{standing.rate:8.1f} {unit}   (rounds: {each}){ratio}")
    return standings


def _best_setting(side: Side[T]) -> Standing[T]:
    return max((Standing(side, name, [side.run(name)]) for name in side.settings), key=lambda standing: standing.rate)
