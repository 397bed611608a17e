"""Figures that are not races on the same work, each with a goal of its own."""

from collections.abc import Iterator

from benchmarks.costs import calls, graphs, machine
from benchmarks.costs.cost import Cost


def run() -> Iterator[Cost]:
    """Measure them all."""
    for part in (graphs, calls, machine):
        yield from part.run()
