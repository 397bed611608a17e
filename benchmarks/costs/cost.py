"""A figure that has a goal of its own."""

from typing import NamedTuple

from benchmarks.cases import Call
from benchmarks.timing import race_calls


class Cost(NamedTuple):
    """nnc's figure, and another that it is held against."""

    what: str
    ours: float
    beside: str
    theirs: float
    goal: str
    """For the ratio of the two."""
    unit: str


def timed(what: str, ours: float, beside: str, theirs: float, goal: str) -> Cost:
    """Of two times in seconds."""
    return Cost(what, ours * 1e6, beside, theirs * 1e6, goal, "µs")


def duel(what: str, ours: Call, beside: str, theirs: Call, goal: str) -> Cost:
    """Of two short calls, less the time of an empty one."""
    seconds = race_calls({"ours": ours, "theirs": theirs, "empty": lambda: None}, rounds=10)
    empty = seconds["empty"]
    return timed(what, seconds["ours"] - empty, beside, seconds["theirs"] - empty, goal)
