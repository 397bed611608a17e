"""Reverse mode: gradients, from each command's backward plan."""

from collections.abc import Sequence

from ...registry.dtypes import HALVES
from ...registry.masks import MAX_SLOTS
from ..builder import Builder
from ..nodes import ABSENT, Value
from .discarding import LiveMasks, Term
from .paths import Path, Same

# Summing a few terms at a time frees them early, and changes no bit. The 16-bit floats would round
# after each sum, so their terms wait for one.
_TERMS_PER_SUM = 4


def gradients(
    graph: Builder, targets: Sequence[Value], seeds: Sequence[Value], sources: Sequence[Value]
) -> list[Value]:
    """The gradient of each source, or `ABSENT` for zeros. Each seed has its target's spec."""
    # An inner term of an idiom is reached only by the form that overflows. The others need not be.
    inner = [value for value in sources if value in graph.inner_terms]
    outer = [value for value in sources if value not in graph.inner_terms]
    found: dict[Value, Value] = {}
    for group in filter(None, (outer, inner)):
        walk = _Backpropagation(Path(graph, group, targets))
        walk.run(targets, seeds)
        found |= {value: walk.masks.zeroed(walk.total(value)).value for value in group}
    return [found[value] for value in sources]


class _Backpropagation:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.masks = LiveMasks(path)
        self.terms: dict[Value, list[Term]] = {}
        """The terms of each gradient that have been found so far."""

    def run(self, targets: Sequence[Value], seeds: Sequence[Value]) -> None:
        for target, seed in zip(targets, seeds, strict=True):
            self._accumulate(target, Term(seed))
        for step in reversed(self.path.steps):
            if self.terms.keys().isdisjoint(step.outputs):
                continue
            wanted = self.path.varying_slots(step)
            totals = list(map(self.total, step.outputs))
            found = totals if isinstance(step, Same) else self.masks.pull_back(step, totals, wanted)
            for slot, term in zip(wanted, found, strict=True):
                self._accumulate(step.inputs[slot], term)

    def total(self, value: Value) -> Term:
        """The sum of a gradient's terms so far."""
        terms = self.terms.get(value) or [Term(ABSENT)]
        if len(terms) > 1:
            terms[:] = [self.masks.added(terms, value)]
        return terms[0]

    def _accumulate(self, value: Value, term: Term) -> None:
        terms = self.terms.setdefault(value, [])
        terms.append(term)
        if len(terms) >= _TERMS_PER_SUM and (
            len(terms) == MAX_SLOTS or self.path.graph.specs[value].dtype not in HALVES
        ):
            self.total(value)
