"""Reverse-mode differentiation, from each command's backward plan."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..registry.catalog import builtin
from ..registry.command import Command
from ..registry.dtypes import FLOATS
from ..registry.errors import Error, GradientError, ShapeError
from ..registry.masks import MAX_SLOTS, bits, mask_of
from ..registry.planner import plan_backward
from ..registry.shapes import may_stretch
from ..runtime.cpu.steps import HALVES
from ..runtime.scalars import NumberConverter
from .builder import Builder
from .nodes import ABSENT, Node, Value

# Summing a few terms at a time frees them early, and changes no bit. The 16-bit floats would round
# after each sum, so their terms wait for one.
_TERMS_PER_SUM = 4


class _Backward(NamedTuple):
    command: Command
    outputs: int
    passed: tuple[bool, ...]
    """For each input slot, whether the plan passes it."""
    wanted: list[int]


def gradients(graph: Builder, y: Value, wrt: Sequence[Value], seed: Value) -> list[Value]:
    """Append the backward nodes, and return the gradient of each value in `wrt`."""
    for label, value in [("y", y), *((f"wrt[{i}]", value) for i, value in enumerate(wrt))]:
        spec = graph.specs[value]
        if spec.dtype not in FLOATS or spec.weak:
            kind = "a Python number" if spec.weak else spec.dtype
            raise GradientError(f"{label} is {kind}; gradients are for float tensors")
    if seed and not may_stretch(graph.specs[seed].shape, graph.specs[y].shape):
        raise ShapeError(
            f"seed has shape {graph.specs[seed].shape}, "
            f"which does not broadcast to {graph.specs[y].shape}, the shape of y"
        )
    varying, nodes = _dependents(graph, wrt)
    sweep = _Sweep(graph, varying)
    if not seed or graph.specs[seed].weak:
        seed = sweep.filled(graph.constants.get(seed, 1), y)
    sweep.terms[y] = [seed if graph.specs[seed] == graph.specs[y] else sweep.stretched(seed, y)]
    reached = sweep.terms.keys()
    for node in reversed(nodes):
        if not reached.isdisjoint(node[2]):
            sweep.differentiate(node)
    return [sweep.total(value) for value in wrt]


def _dependents(graph: Builder, sources: Sequence[Value]) -> tuple[set[Value], list[Node]]:
    """The float values that vary with the sources' values, and the nodes that make them."""
    varying, nodes, specs = set(sources), [], graph.specs
    for node in graph.nodes:
        operation, inputs, outputs = node
        for slot in operation.read_slots:
            if inputs[slot] in varying:
                nodes.append(node)
                for value in outputs:
                    if value and specs[value].dtype in FLOATS:
                        varying.add(value)
                break
    return varying, nodes


class _Sweep:
    def __init__(self, graph: Builder, varying: set[Value]) -> None:
        self.graph = graph
        self.varying = varying
        self.terms: dict[Value, list[Value]] = {}
        """The terms of each gradient that have been found so far."""
        self._sum = builtin("ewsum")
        self._spread = builtin("ewsum_backward")
        self._plans: dict[object, _Backward] = {}

    def stretched(self, value: Value, like: Value) -> Value:
        """`value` in the shape and float type of `like`, whose values are not read."""
        return self.graph.append(self._spread, (value, like, ABSENT), 1)[0]

    def filled(self, number: Any, like: Value) -> Value:
        dtype = self.graph.specs[like].dtype
        convert = NumberConverter(dtype if dtype in FLOATS else "float64", lambda: "seed")
        return self.stretched(self.graph.capture(convert(number)), like)

    def total(self, value: Value) -> Value:
        """The sum of a gradient's terms, or zeros if it has none."""
        terms = self.terms.get(value)
        if terms is None:
            return self.filled(0, value)
        if len(terms) > 1:
            terms[:] = self.graph.append(self._sum, terms)
        return terms[0]

    def differentiate(self, node: Node) -> None:
        operation, inputs, outputs = node
        varying, graph = self.varying, self.graph
        key = operation, *[value in varying if value else None for value in inputs]
        plan = self._plans.get(key) or self._plans.setdefault(key, self._plan(node))
        command, output_mask, passed, wanted = plan
        slots = [value and self.total(value) for value in outputs]
        slots += inputs + outputs
        slots = [value if keep else ABSENT for value, keep in zip(slots, passed)]  # noqa: B905
        try:
            found = graph.append(command, slots, output_mask, operation.params)
        except Error as error:
            raise command.blame(error) from None
        for slot in wanted:
            value = inputs[slot]
            terms = self.terms.setdefault(value, [])
            terms.append(found[slot])
            if len(terms) >= _TERMS_PER_SUM and (
                len(terms) == MAX_SLOTS or graph.specs[value].dtype not in HALVES
            ):
                self.total(value)

    def _plan(self, node: Node) -> _Backward:
        operation, inputs, outputs = node
        command = operation.command
        if command.is_backward:
            raise GradientError(f"{command.name} has no backward command: no second derivatives")
        wanted = mask_of(value in self.varying for value in inputs) & operation.reads
        arity = max(command.inputs.arity_for(len(inputs)), command.outputs.arity_for(len(outputs)))
        plan = plan_backward(
            command,
            wanted,
            arity=arity if command.variadic else None,
            inputs=mask_of(map(bool, inputs)),
            outputs=mask_of(map(bool, outputs)),
        )
        present = set(bits(plan.inputs))
        passed = tuple(slot in present for slot in range(len(inputs) + 2 * len(outputs)))
        return _Backward(plan.command, plan.outputs, passed, bits(wanted))
