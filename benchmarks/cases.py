"""What each row of the benchmark is made of."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks.agreement import Tolerance

Call = Callable[[], Any]


class Contest(NamedTuple):
    """One cell: calls that compute the same thing."""

    mode: str
    """What tells it from the other cells of its case."""
    ours: Call
    peers: Callable[[], dict[str, Call]]
    """Makes the peers' calls, which a process that times only nnc does not need."""
    tolerance: Tolerance


class Case(NamedTuple):
    """Cells that share their arrays. It pickles, so that another process can make the same."""

    name: str
    size: str
    """The cases of one size cost about the same, and get a share of the time together."""
    contests: Callable[[], Iterator[Contest]]
    cells: int = 1
