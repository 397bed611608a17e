"""Multiplies by one node's Jacobian, from either side, with the node's backward command."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ...registry.catalog import builtin
from ...registry.command import Command
from ...registry.errors import GradientError
from ...registry.inference import SlotSpecs, common_shape
from ...registry.masks import bits, mask_of
from ...registry.planner import Plan, plan_backward
from ...registry.specs import TensorSpec, promote
from ...runtime.scalars import NumberConverter
from ..builder import Builder
from ..nodes import ABSENT, Node, Value
from .paths import Path, is_stretch


class _BackwardCall(NamedTuple):
    command: Command
    slots: Sequence[Value]
    outputs: int
    params: Mapping[str, object]
    seeds: int
    """How many of the slots are gradients of the forward outputs."""


def filled(graph: Builder, number: float, like: Value) -> Value:
    """A new value with a number in every element, in the shape and float type of `like`."""
    convert = NumberConverter(graph.specs[like].dtype, lambda: "seed")
    return graph.stretch(graph.snapshot(convert(number)), like)


def conformed(graph: Builder, value: Value, like: Value) -> Value:
    """`value` in the shape and float type of `like`: itself, if it has them."""
    return value if graph.specs[value] == graph.specs[like] else graph.stretch(value, like)


def added(graph: Builder, terms: Sequence[Value]) -> Value:
    """The sum of one or more values."""
    return graph.append(builtin("ewsum"), terms)[0] if len(terms) > 1 else terms[0]


class Jacobians:
    """The products for the nodes of one path. `ABSENT` stands for a gradient of zeros."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.graph = path.graph
        self._plans: dict[Hashable, Plan] = {}

    def plan(self, node: Node, wanted: Sequence[int]) -> Plan:
        """How to call the node's backward command for the gradients of these input slots."""
        present = tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs))
        key = node.command, tuple(wanted), *present
        if key not in self._plans:
            self._plans[key] = _plan(*key)
        return self._plans[key]

    def pull_back(self, node: Node, seeds: Sequence[Value], wanted: Sequence[int]) -> list[Value]:
        """The gradient of each wanted input slot, from that of each output."""
        if node.command.is_backward:
            return [self._transposed(node, seeds, slot) for slot in wanted]
        call = self._backward_call(node, seeds, wanted)
        gradients = self._append(call)
        return [gradients[slot] for slot in wanted]

    def push_elementwise(self, node: Node, slot: int, tangent: Value, output: int) -> Value:
        """What the tangent of one input of an element-wise node adds to that of one output."""
        result = node.outputs[output]
        seeds = [result if index == output else ABSENT for index in range(len(node.outputs))]
        call = self._backward_call(node, seeds, [slot])
        return conformed(self.graph, self._diagonal(call, output, slot, tangent), result)

    def widened(self, value: Value, like: Value) -> Value:
        """`value`, broadcast to the shape of `like`, in a type that holds the values of both."""
        have, spec = self.graph.specs[value], self.graph.specs[like]
        if promote([have, spec]) != spec.dtype:
            like = self.graph.placeholder(TensorSpec(spec.shape, promote([have, spec])))
        return conformed(self.graph, value, like)

    def _backward_call(
        self, node: Node, seeds: Sequence[Value], wanted: Sequence[int]
    ) -> _BackwardCall:
        plan = self.plan(node, wanted)
        given = [*seeds, *node.inputs, *node.outputs]
        slots = [ABSENT] * len(given)
        for slot in bits(plan.inputs):
            slots[slot] = given[slot]
        seeds_read = self.path.seeds_read(node)
        for slot, output in enumerate(node.outputs):
            if seeds[slot] and not seeds_read >> slot & 1:
                name = node.command.outputs.names(plan.arity)[slot]
                raise GradientError(f"{node.command.name}: output {name} has no gradient")
            if output and not seeds[slot] and not _may_leave_out(plan, slot):
                slots[slot] = filled(self.graph, 0, output)
        return _BackwardCall(plan.command, slots, plan.outputs, node.params, len(seeds))

    def _append(self, call: _BackwardCall) -> tuple[Value, ...]:
        return self.graph.append(call.command, call.slots, call.outputs, call.params)

    def _transposed(self, node: Node, seeds: Sequence[Value], slot: int) -> Value:
        """The gradient of a backward node's `g`. It is linear in that, even if it has no body."""
        graph, command, g = self.graph, node.command, node.inputs[slot]
        reached = [(output, seed) for output, seed in enumerate(seeds) if seed]
        if is_stretch(node):
            # The other slots, whose values are not read, fix the shape that the sum runs over.
            slots = [g, *filter(None, node.inputs[1:]), ABSENT]
            sums = builtin("ewsum_backward")
            return added(graph, [graph.append(sums, [seed, *slots], 1)[0] for _, seed in reached])
        count = seed_count(node)
        if slot >= count or not command.elementwise:
            raise no_body(command)
        call = _BackwardCall(command, node.inputs, node.operation.output_mask, node.params, count)
        terms = [self._diagonal(call, slot, output, seed) for output, seed in reached]
        return added(graph, [conformed(graph, term, g) for term in terms])

    def _diagonal(self, call: _BackwardCall, seed: int, gradient: int, vector: Value) -> Value:
        """`vector` times one partial derivative of an element-wise command, with nothing summed.

        That Jacobian is diagonal, so the backward command multiplies by it from either side.
        """
        graph, slots, operand = self.graph, list(call.slots), call.seeds + gradient
        specs = [graph.specs[value] for value in slots]
        shape = common_shape(SlotSpecs.of(specs, "input", call.command.inputs, len(slots)))
        full = slots[seed]
        if shape != specs[seed].shape:
            full = graph.placeholder(TensorSpec(shape, specs[seed].dtype))
        for slot in range(call.seeds):
            slots[slot] = slots[slot] and (slot == seed or filled(graph, 0, slots[slot]))
        slots[seed] = self.widened(vector, full)
        slots[operand] = slots[operand] and self.widened(slots[operand], full)
        return self._append(call._replace(slots=slots))[gradient]


def seed_count(node: Node) -> int:
    """How many of a backward node's first slots are gradients of the forward outputs."""
    return (len(node.inputs) - len(node.outputs)) // 2


def no_body(command: Command) -> GradientError:
    """The refusal to differentiate a hand-written backward command."""
    return GradientError(
        f"{command.name} is a kernel with no body, so it cannot be differentiated; declare it with "
        "nnc.register_derivative, or give it a body=, for second derivatives and forward mode"
    )


def _plan(
    command: Command,
    wanted: tuple[int, ...],
    inputs: tuple[bool, ...],
    outputs: tuple[bool, ...],
) -> Plan:
    arity = max(command.inputs.arity_for(len(inputs)), command.outputs.arity_for(len(outputs)))
    return plan_backward(
        command,
        sum(1 << slot for slot in wanted),
        arity=arity if command.variadic else None,
        inputs=mask_of(inputs),
        outputs=mask_of(outputs),
    )


def _may_leave_out(plan: Plan, seed: int) -> bool:
    """Whether a gradient of zeros may be absent. Hand-written kernels are promised the zeros."""
    command = plan.command
    optional = command.inputs.optional(plan.arity) >> seed & 1
    return bool(command.body and optional) and command.bitmask(
        plan.inputs & ~(1 << seed), plan.outputs, plan.arity if command.variadic else None
    )
