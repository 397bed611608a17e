"""Reverse mode: gradients, from each command's backward plan.

An element that a selection discards has a gradient of zero, but zero times an infinite derivative
is NaN. So a bool mask of the live elements travels back beside such a gradient, and sets the others
to zero before they are summed or returned. A gradient that merely equals zero is live.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...registry.catalog import builtin
from ...registry.dtypes import HALVES
from ...registry.masks import MAX_SLOTS, bits
from ...registry.specs import TensorSpec
from ..builder import Builder
from ..nodes import ABSENT, Node, Value
from .jacobians import Jacobians, added, conformed, filled
from .paths import Path, Same, Step, is_stretch

# Summing a few terms at a time frees them early, and changes no bit. The 16-bit floats would round
# after each sum, so their terms wait for one.
_TERMS_PER_SUM = 4

# Every float type holds these, so zero times such a number, or over it, is zero.
_LEAST_HARMLESS, _GREATEST_HARMLESS = 2.0**-24, 65504.0


class _Term(NamedTuple):
    """A part of a gradient."""

    value: Value
    live: Value = ABSENT
    """Bools of the same shape, false where the element is discarded. `ABSENT`: none is."""
    zeroed: bool = True
    """Whether the discarded elements are zeros already. Otherwise they may hold anything."""


def gradients(
    graph: Builder, targets: Sequence[Value], seeds: Sequence[Value], sources: Sequence[Value]
) -> list[Value]:
    """The gradient of each source, or `ABSENT` for zeros. Each seed has its target's spec."""
    # An inner term of an idiom is reached only by the form that overflows. The others need not be.
    inner = [value for value in sources if value in graph.inner_terms]
    outer = [value for value in sources if value not in graph.inner_terms]
    found: dict[Value, Value] = {}
    for group in filter(None, (outer, inner)):
        sweep = _Sweep(Path(graph, group, targets))
        sweep.run(targets, seeds)
        found |= {value: sweep.zeroed_total(value).value for value in group}
    return [found[value] for value in sources]


class _Sweep:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.graph = path.graph
        self.jacobians = Jacobians(path)
        self.terms: dict[Value, list[_Term]] = {}
        """The terms of each gradient that have been found so far."""
        self.at_risk: set[Value] = set()
        """The values whose gradients go on to meet a derivative that may not be finite."""
        if any(isinstance(step, Node) and step.command.selects for step in path.steps):
            for step in path.steps:
                if self._is_at_risk(step):
                    self.at_risk.update(filter(None, step.outputs))

    def run(self, targets: Sequence[Value], seeds: Sequence[Value]) -> None:
        for target, seed in zip(targets, seeds, strict=True):
            self._accumulate(target, _Term(seed))
        for step in reversed(self.path.steps):
            if self.terms.keys().isdisjoint(step.outputs):
                continue
            wanted = self.path.varying_slots(step)
            for slot, term in zip(wanted, self._differentiate(step, wanted), strict=True):
                self._accumulate(step.inputs[slot], term)

    def total(self, value: Value) -> _Term:
        """The sum of a gradient's terms so far."""
        terms = self.terms.get(value, [_Term(ABSENT)])
        if len(terms) > 1:
            masks = list(dict.fromkeys(term.live for term in terms))
            live = masks[0]
            if len(masks) > 1:
                terms[:] = map(self._zeroed, terms)
                live = self._any_of(masks) if value in self.at_risk else ABSENT
            summed = added(self.graph, [term.value for term in terms])
            terms[:] = [_Term(summed, live, all(term.zeroed for term in terms))]
        return terms[0]

    def zeroed_total(self, value: Value) -> _Term:
        """The same, with zeros for the discarded elements."""
        return self._zeroed(self.total(value))

    def _accumulate(self, value: Value, term: _Term) -> None:
        terms = self.terms.setdefault(value, [])
        terms.append(term)
        if len(terms) >= _TERMS_PER_SUM and (
            len(terms) == MAX_SLOTS or self.graph.specs[value].dtype not in HALVES
        ):
            self.total(value)

    def _differentiate(self, step: Step, wanted: list[int]) -> list[_Term]:
        if isinstance(step, Same):
            return [self.total(step.outputs[0])]
        if self.at_risk and _routes(step):
            return self._through_routing(step, wanted)
        if self.at_risk and _is_pointwise(step):
            return self._through_pointwise(step, wanted)
        seeds = [self.zeroed_total(value).value for value in step.outputs]
        return list(map(_Term, self.jacobians.pull_back(step, seeds, wanted)))

    def _through_routing(self, node: Node, wanted: list[int]) -> list[_Term]:
        """An input element is live if the backward command takes a live element's 1 to it."""
        seeds = [self.zeroed_total(value) for value in node.outputs]
        found = self.jacobians.pull_back(node, [seed.value for seed in seeds], wanted)
        masked = [slot for slot in wanted if node.inputs[slot] in self.at_risk]
        masks = {}
        if masked and (node.command.selects or any(seed.live for seed in seeds)):
            ones = [seed.value and self._as_weights(seed.live, seed.value) for seed in seeds]
            weights = self.jacobians.pull_back(node, ones, masked)
            masks = dict(zip(masked, map(self._nonzero, weights), strict=True))
        return [_Term(g, masks.get(slot, ABSENT)) for slot, g in zip(wanted, found, strict=True)]

    def _through_pointwise(self, node: Node, wanted: list[int]) -> list[_Term]:
        """The mask passes unchanged, but must be applied before a broadcast input's sum."""
        graph, result = self.graph, max(node.outputs)
        shape = graph.specs[result].shape
        summed = [slot for slot in wanted if graph.specs[node.inputs[slot]].shape != shape]
        risky = self._may_be_infinite(node, wanted)
        zero_first = len(node.outputs) > 1 or (summed and not risky)
        seeds = [(self.zeroed_total if zero_first else self.total)(v) for v in node.outputs]
        live = self._any_of([seed.live for seed in seeds if seed.value])
        zeroed = not live or (not risky and all(seed.zeroed for seed in seeds))
        vectors = [seed.value for seed in seeds]
        apart = [] if zeroed else summed
        together = sorted(set(wanted) - set(apart))
        found: dict[int, Value] = {}
        for slots, source in (together, node), (apart, self._unsummed(node, apart)):
            if slots:
                found.update(
                    zip(slots, self.jacobians.pull_back(source, vectors, slots), strict=True)
                )
        terms = {slot: _Term(found[slot], live, zeroed) for slot in wanted}
        for slot in summed:
            terms[slot] = self._summed_down(terms[slot], result, node.inputs[slot])
        return list(terms.values())

    def _unsummed(self, node: Node, slots: list[int]) -> Node:
        """The node with these inputs broadcast, so that their gradients are the sums' terms."""
        graph, inputs, like = self.graph, list(node.inputs), max(node.outputs)
        if slots and node.command.formula:  # its own sums form their terms in float64 too
            like = graph.placeholder(TensorSpec(graph.specs[like].shape, "float64"))
        for slot in slots:
            inputs[slot] = self.jacobians.widened(inputs[slot], like)
        return node._replace(inputs=tuple(inputs))

    def _summed_down(self, term: _Term, result: Value, operand: Value) -> _Term:
        value = conformed(self.graph, self._zeroed(term).value, operand)
        if not term.live or operand not in self.at_risk:
            return _Term(value)
        counts = self.graph.stretch(self._as_weights(term.live, result), operand)
        return _Term(value, self._nonzero(counts))

    def _is_at_risk(self, step: Step) -> bool:
        wanted = self.path.varying_slots(step)
        inherited = any(step.inputs[slot] in self.at_risk for slot in wanted)
        if isinstance(step, Same) or _routes(step):
            return inherited
        return _is_pointwise(step) and (inherited or self._may_be_infinite(step, wanted))

    def _may_be_infinite(self, node: Node, wanted: list[int]) -> bool:
        """Whether an element-wise node's derivative reads more than ordinary numbers."""
        count, operands = len(node.outputs), node.inputs + node.outputs
        read = set(bits(self.jacobians.plan(node, wanted).reads >> count))
        if node.command is builtin("ewprod") and len(wanted) == 1:
            read -= set(wanted)  # its backward command takes every factor, but uses the others
        numbers = (self.graph.constants.get(operands[slot]) for slot in read)
        return not all(
            isinstance(number, int | float) and _LEAST_HARMLESS <= abs(number) <= _GREATEST_HARMLESS
            for number in numbers
        )

    def _zeroed(self, term: _Term) -> _Term:
        if term.zeroed:
            return term
        return _Term(self._call("where", term.live, term.value, self.graph.number(0)), term.live)

    def _any_of(self, masks: Sequence[Value]) -> Value:
        if not all(masks):
            return ABSENT
        live, *others = masks
        for other in others:
            live = self._call("logical_or", live, other)
        return live

    def _as_weights(self, live: Value, like: Value) -> Value:
        if not live:
            return filled(self.graph, 1, like)
        return self._call("cast", live, dtype=self.graph.specs[like].dtype)

    def _nonzero(self, weights: Value) -> Value:
        return self._call("not_equal", weights, self.graph.number(0))

    def _call(self, name: str, *inputs: Value, **params: str) -> Value:
        return self.graph.append(builtin(name), inputs, None, params)[0]


def _routes(node: Node) -> bool:
    """Whether a node only moves, adds up or discards elements."""
    return node.command.selects or node.command.moves or is_stretch(node)


def _is_pointwise(node: Node) -> bool:
    """Whether each output element has a position of its own. A backward node may sum."""
    return node.command.elementwise and not node.command.is_backward
