"""One timed cell."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from benchmarks.operands import check_agreement
from benchmarks.timing import race


class Measurement(NamedTuple):
    """What was run, and each library's median seconds."""

    facts: dict[str, str]
    seconds: dict[str, float]

    @property
    def rival(self) -> str:
        """The fastest library but nnc."""
        return min(self.seconds.keys() - {"nnc"}, key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        """The rival's time over nnc's."""
        return self.seconds[self.rival] / self.seconds["nnc"]

    def __str__(self) -> str:
        ours, theirs = self.seconds["nnc"] * 1e6, self.seconds[self.rival] * 1e6
        cell = ", ".join(self.facts.values())
        return f"| {cell} | {ours:,.2f} | {self.rival} {theirs:,.2f} | {self.speedup:.2f} |"


HEADER = "| cell | nnc, µs | fastest peer, µs | speedup |\n| --- | --- | --- | --- |"


def measure(
    facts: dict[str, str], calls: Mapping[str, Callable[[], Any]], dtype: str, rough: bool = False
) -> Measurement:
    """Check that every library agrees with nnc, then time them."""
    expected = copy.deepcopy(calls["nnc"]())  # the calls may share their output arrays
    for name in calls.keys() - {"nnc"}:
        check_agreement(f"{name} in {facts}", calls[name](), expected, dtype, rough)
    del expected
    return Measurement(facts, race(calls))


def geometric_mean(measurements: Iterable[Measurement]) -> float:
    """Of the speedups."""
    logs = [math.log(measurement.speedup) for measurement in measurements]
    return math.exp(sum(logs) / len(logs))
