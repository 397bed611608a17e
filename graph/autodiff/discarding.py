"""Gives the elements that a selection discards a gradient of exactly zero.

Zero times an infinite derivative is NaN. So a bool mask of the live elements travels back beside
such a gradient, and sets the others to zero before they are summed or returned. A gradient that
merely equals zero is live.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...registry.catalog import builtin
from ...registry.masks import bits
from ...registry.specs import TensorSpec
from ..nodes import ABSENT, Node, Value
from .jacobians import Jacobians, added, conformed, filled
from .paths import Path, Same, Step, is_stretch

# Every float type holds these, so zero times such a number, or over it, is zero.
_LEAST_HARMLESS, _GREATEST_HARMLESS = 2.0**-24, 65504.0


class Term(NamedTuple):
    """A part of a gradient."""

    value: Value
    live: Value = ABSENT
    """Bools of the same shape, false where the element is discarded. `ABSENT`: none is."""
    zeroed: bool = True
    """Whether the discarded elements are zeros already. Otherwise they may hold anything."""


class LiveMasks:
    """Sums and Jacobian products that carry the masks along. With no selection, there are none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.graph = path.graph
        self.jacobians = Jacobians(path)
        self.at_risk: set[Value] = set()
        """The values whose gradients go on to meet a derivative that may not be finite."""
        if any(isinstance(step, Node) and step.command.selects for step in path.steps):
            for step in path.steps:
                if self._is_at_risk(step):
                    self.at_risk.update(filter(None, step.outputs))

    def added(self, terms: Sequence[Term], value: Value) -> Term:
        """The sum of some terms of a value's gradient."""
        masks = list(dict.fromkeys(term.live for term in terms))
        live = masks[0]
        if len(masks) > 1:
            terms = list(map(self.zeroed, terms))
            live = self._any_of(masks) if value in self.at_risk else ABSENT
        summed = added(self.graph, [term.value for term in terms])
        return Term(summed, live, all(term.zeroed for term in terms))

    def pull_back(self, node: Node, seeds: list[Term], wanted: list[int]) -> list[Term]:
        """The gradient of each wanted input slot, from that of each output."""
        if self.at_risk and _routes(node):
            return self._through_routing(node, seeds, wanted)
        if self.at_risk and _is_pointwise(node):
            return self._through_pointwise(node, seeds, wanted)
        vectors = [self.zeroed(seed).value for seed in seeds]
        return list(map(Term, self.jacobians.pull_back(node, vectors, wanted)))

    def zeroed(self, term: Term) -> Term:
        """The term with zeros for its discarded elements."""
        if term.zeroed:
            return term
        return Term(self._call("where", term.live, term.value, self.graph.number(0)), term.live)

    def _through_routing(self, node: Node, seeds: list[Term], wanted: list[int]) -> list[Term]:
        """An input element is live if the backward command takes a live element's 1 to it."""
        seeds = list(map(self.zeroed, seeds))
        found = self.jacobians.pull_back(node, [seed.value for seed in seeds], wanted)
        masked = [slot for slot in wanted if node.inputs[slot] in self.at_risk]
        masks = {}
        if masked and (node.command.selects or any(seed.live for seed in seeds)):
            ones = [seed.value and self._as_weights(seed.live, seed.value) for seed in seeds]
            if not node.command.elementwise:  # in float16, one share of many would round to 0
                ones = list(self._past_float16(ones))
                inputs, outputs = self._past_float16(node.inputs), self._past_float16(node.outputs)
                node = node._replace(inputs=inputs, outputs=outputs)
            weights = self.jacobians.pull_back(node, ones, masked)
            masks = dict(zip(masked, map(self._nonzero, weights), strict=True))
        return [Term(g, masks.get(slot, ABSENT)) for slot, g in zip(wanted, found, strict=True)]

    def _through_pointwise(self, node: Node, seeds: list[Term], wanted: list[int]) -> list[Term]:
        """The mask passes unchanged, but must be applied before a broadcast input's sum."""
        graph, result = self.graph, max(node.outputs)
        shape = graph.specs[result].shape
        summed = [slot for slot in wanted if graph.specs[node.inputs[slot]].shape != shape]
        risky = self._may_be_infinite(node, wanted)
        if len(node.outputs) > 1 or (summed and not risky):
            seeds = list(map(self.zeroed, seeds))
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
        terms = {slot: Term(found[slot], live, zeroed) for slot in wanted}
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

    def _summed_down(self, term: Term, result: Value, operand: Value) -> Term:
        value = conformed(self.graph, self.zeroed(term).value, operand)
        if not term.live or operand not in self.at_risk:
            return Term(value)
        counts = self.graph.stretch(self._as_weights(term.live, result), operand)
        return Term(value, self._nonzero(counts))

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

    def _past_float16(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(
            self._call("cast", value, dtype="float32")
            if value and self.graph.specs[value].dtype == "float16"
            else value
            for value in values
        )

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
