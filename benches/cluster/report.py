"""Prints figures beside their targets, and remembers which were missed."""

from collections.abc import Sequence


class Report:
    def __init__(self) -> None:
        self._part = ""
        self._missed: list[str] = []

    def begin(self, part: str, conditions: str) -> None:
        self._part = part
        print(f"\n{part}: {conditions}")

    def figure(self, name: str, value: str) -> None:
        print(f"  {name:<48}{value}")

    def judge(self, name: str, value: str, target: str, met: bool) -> None:
        self.figure(name, f"{value:<32}  target: {target}, {'met' if met else 'MISSED'}")
        if not met:
            self._missed.append(f"{self._part}, {name}: {value}, against a target of {target}")

    def none(self, name: str, count: int) -> None:
        self.judge(name, str(count), "none", count == 0)

    def conclude(self) -> int:
        """Gives the exit status."""
        print("", *([f"MISSED: {miss}" for miss in self._missed] or ["No target was missed."]), sep="\n")
        return 1 if self._missed else 0


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def latencies(seconds: Sequence[float]) -> str:
    if not seconds:
        return "nothing was acknowledged"
    shares = [("median", 0.5), ("p99", 0.99), ("worst", 1)]
    return ", ".join(f"{name} {1000 * percentile(seconds, share):.1f} ms" for name, share in shares)
