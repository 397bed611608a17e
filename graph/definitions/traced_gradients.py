"""The gradients of a definition that has no derivative rules, from differentiating its body."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...registry.catalog import builtin
from ...registry.dtypes import FLOATS
from ...registry.errors import DTypeError, ShapeError, TensorError
from ...registry.shapes import broadcast_shapes, may_stretch
from ...registry.specs import TensorSpec, promote, spec_of
from ..autodiff.jacobians import conformed, filled
from ..autodiff.reverse import gradients
from ..builder import Builder
from ..inlining import call_body
from ..nodes import ABSENT, Node, Value
from ..symbols import Symbol
from .definition import TracedGradients


def traced_gradients(
    body: TracedGradients,
    inputs: Sequence[Any],
    outputs: Sequence[TensorSpec | None],
    params: Mapping[str, Any],
) -> list[Symbol | None]:
    """Each gradient that the inputs with values suffice for. The others are None."""
    graph = next(operand.graph for operand in inputs if isinstance(operand, Symbol))
    trace = GradientTrace(graph, body, inputs, outputs, params)
    count = (len(inputs) - len(outputs)) // 2
    results = zip(trace.results, inputs[count + len(outputs) :], strict=True)
    given = {result: y.value for result, y in results if result and isinstance(y, Symbol)}
    found = trace.gradients(trace.without_values, given)
    if any(spec and not gradient for spec, gradient in zip(outputs, found, strict=True)):
        raise TensorError(
            "for these types and shapes, the gradient reads more than the backward command "
            "declares; pass every forward input with its values, or give define a derivative="
        )
    if body.elementwise:
        found = [
            g and conformed(graph, g, graph.placeholder(spec)) if spec else g
            for g, spec in zip(found, outputs, strict=True)
        ]
    return [Symbol(graph, value) if value else None for value in found]


class GradientTrace:
    """A definition's body on the forward inputs of a backward call, ready to be differentiated.

    An input that has no values gets a stand-in. Each gradient's nodes are then added again with
    placeholders for the stand-ins, which shows whether it needs their values.
    """

    def __init__(
        self,
        graph: Builder,
        body: TracedGradients,
        inputs: Sequence[Any],
        outputs: Sequence[TensorSpec | None],
        params: Mapping[str, Any],
    ) -> None:
        self.graph = graph
        count = (len(inputs) - len(outputs)) // 2
        seeds = [graph.value_of(seed) for seed in inputs[:count]]
        like_g = graph.specs[max(seeds)]
        slots = body.definition.inputs
        arity = slots.arity_for(len(outputs))
        self.without_values: set[Value] = set()
        self.operands: list[Value] = []
        for slot, (name, given) in enumerate(zip(slots.names(arity), outputs, strict=True)):
            operand = inputs[count + slot]
            if operand is None and not slots.optional(arity) >> slot & 1:
                operand = given or like_g
            if given and not (operand is None or spec_of(operand).dtype in FLOATS):
                raise DTypeError(f"input {name} is {operand.dtype}; gradients are for floats")
            self.operands.append(ABSENT if operand is None else self._operand(operand, like_g))
        self._sources = [v for v in self.operands if v and graph.specs[v].dtype in FLOATS]
        if self.operands and not self._sources:
            raise DTypeError("no forward input is a float; gradients are for floats")
        self._first_node = len(graph.nodes)
        self.results = call_body(graph, body.definition, self.operands, [None] * count, params)
        pairs = zip(self.results, seeds, strict=True)
        seeded = [(y, g) for y, g in pairs if y and g and graph.specs[y].dtype in FLOATS]
        self._targets = [y for y, _ in seeded]
        self._seeds = [self._seed(g, y, body.elementwise) for y, g in seeded]
        self._apart: list[Value] = []

    def _operand(self, operand: Any, like_g: TensorSpec) -> Value:
        """A value of its own for each slot, even if two slots hold one symbol."""
        graph, spec = self.graph, spec_of(operand)
        if spec.weak and (spec.dtype in FLOATS or not isinstance(operand, Symbol)):
            spec = TensorSpec((), promote([like_g, spec]))
        if not isinstance(operand, Symbol):
            value = graph.new_value(spec)
            self.without_values.add(value)
            return value
        if spec.dtype not in FLOATS:
            return operand.value
        return graph.stretch(operand.value, graph.placeholder(spec))

    def _seed(self, g: Value, y: Value, elementwise: bool) -> Value:
        have, shape = self.graph.specs[g].shape, self.graph.specs[y].shape
        if not (may_stretch(have, shape) or (elementwise and broadcast_shapes(have, shape))):
            raise ShapeError(f"a gradient has shape {have}, but its output has {shape}")
        return conformed(self.graph, g, y)

    def gradients(self, lacking: set[Value], given: Mapping[Value, Value]) -> list[Value]:
        """Each operand's gradient, or `ABSENT` if it needs the values of some in `lacking`.

        `given` has values that equal results of the body, which may serve in place of those.
        """
        if not lacking:
            found = self._differentiate(self._sources)
        else:
            # One at a time, since a backward node reads all that any of its gradients needs.
            if not self._apart:
                self._apart = [self._differentiate([source])[0] for source in self._sources]
                self._nodes = self.graph.nodes[self._first_node :]
            found = self._without(lacking, {})
            if given and not all(found):
                found = [a or b for a, b in zip(found, self._without(lacking, given), strict=True)]
        by_source = dict(zip(self._sources, found, strict=True))
        return [by_source.get(value, ABSENT) for value in self.operands]

    def _differentiate(self, sources: Sequence[Value]) -> list[Value]:
        found = gradients(self.graph, self._targets, self._seeds, sources)
        return [g or filled(self.graph, 0, x) for g, x in zip(found, sources, strict=True)]

    def _without(self, lacking: set[Value], given: Mapping[Value, Value]) -> list[Value]:
        graph = self.graph
        values = {value: graph.placeholder(graph.specs[value]) for value in lacking}
        for node in self._nodes:
            inputs = tuple(values.get(value, value) for value in node.inputs)
            if inputs != node.inputs:
                made = self._again(node._replace(inputs=inputs))
                values.update(zip(node.outputs, made, strict=True))
            values.update((value, given[value]) for value in node.outputs if value in given)
        found = [values.get(value, value) for value in self._apart]
        return [ABSENT if value in graph.placeholders else value for value in found]

    def _again(self, node: Node) -> Sequence[Value]:
        """A node's outputs on other inputs, or placeholders if it reads a placeholder."""
        graph, inputs, mask = self.graph, list(node.inputs), node.operation.output_mask
        lacking = [slot for slot in node.operation.read_slots if inputs[slot] in graph.placeholders]
        if not lacking:
            return graph.append(node.command, inputs, mask, node.params)
        made = [value and graph.placeholder(graph.specs[value]) for value in node.outputs]
        if node.command is builtin("ewprod_backward") and len(lacking) == 1 and lacking[0]:
            # It takes every factor, but a factor's own gradient is the same for any value of it.
            (slot,) = lacking
            if graph.specs[inputs[slot]].dtype in FLOATS:
                inputs[slot] = filled(graph, 1, inputs[slot])
                made[slot - 1] = graph.append(node.command, inputs, mask)[slot - 1]
        return made
