"""Finds the steps that lead from some values to others, and that derivatives pass through."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from ...registry.command import Command
from ...registry.dtypes import FLOATS
from ...registry.flags import Flags
from ...registry.masks import run
from ..builder import Builder
from ..inlining import expand
from ..nodes import Node, Operation, Value


class Same(NamedTuple):
    """A value whose derivatives are taken from another that equals it."""

    inputs: tuple[Value]
    outputs: tuple[Value]


Step = Node | Same


class Path:
    """The steps from `sources` to `targets`, in order.

    A node that has a body and no backward command gives way to the nodes of its body. The search
    goes back no further than the first use of a source, so the rest of the graph costs nothing.
    """

    def __init__(self, graph: Builder, sources: Collection[Value], targets: Iterable[Value]):
        self.graph = graph
        self.sources = frozenset(sources)
        self.varying = set(sources)
        """The float values that vary with the sources."""
        self.needed: set[Value] = set()
        """The float values that the targets vary with, as far back as the search went."""
        self.steps: list[Step] = []
        self._seeds_read: dict[Operation, int] = {}
        end = len(graph.specs)
        self._extend(targets, min((graph.first_uses.get(v, end) for v in sources), default=end))

    def varying_slots(self, step: Step) -> list[int]:
        """The input slots through which a step varies."""
        slots = (0,) if isinstance(step, Same) else step.operation.read_slots
        return [slot for slot in slots if step.inputs[slot] in self.varying]

    def seeds_read(self, node: Node) -> int:
        """The outputs whose gradients the backward command reads. None: its gradients are zero."""
        operation = node.operation
        if operation not in self._seeds_read:
            slots = len(node.inputs), len(node.outputs)
            self._seeds_read[operation] = _seeds_read(node.command, node.command.backward, *slots)
        return self._seeds_read[operation]

    def _extend(self, targets: Iterable[Value], first: Value) -> None:
        for step in self._steps_before(targets, first):
            if not self.varying_slots(step):
                continue
            if isinstance(step, Same) or not _goes_through_body(step):
                self._add(step)
                continue
            first_of_body = len(self.graph.specs)
            equals = zip(expand(self.graph, step), step.outputs, strict=True)
            pairs = [(inner, outer) for inner, outer in equals if outer in self.needed]
            self._extend([inner for inner, _ in pairs], first_of_body)
            for inner, outer in pairs:
                if inner in self.varying:
                    self._add(Same((inner,), (outer,)))

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self.varying.update(value for value in step.outputs if value in self.needed)

    def _steps_before(self, targets: Iterable[Value], first: Value) -> list[Step]:
        """The steps that make the targets, and made them from values no earlier than `first`."""
        graph, pending = self.graph, list(targets)
        steps: dict[Value, Step] = {}
        while pending:
            value = pending.pop()
            if value in self.needed or not value or graph.specs[value].dtype not in FLOATS:
                continue
            self.needed.add(value)
            node = graph.producers[value]
            if node is None or value < first or max(node.outputs) in steps:
                continue
            idiom = graph.idioms.get(value)
            if idiom and not self.sources.isdisjoint(idiom.inner_terms):
                steps[value] = Same((idiom.original,), (value,))
                pending.append(idiom.original)
            elif self.seeds_read(node):
                steps[max(node.outputs)] = node
                pending += [node.inputs[slot] for slot in node.operation.read_slots]
        return [steps[value] for value in sorted(steps)]


def is_stretch(node: Node) -> bool:
    """Whether each output of a node is its input 0, broadcast, summed or cast."""
    command = node.command
    return command.is_backward and command.elementwise and Flags.PASSTHROUGH in command.flags


def _goes_through_body(node: Node) -> bool:
    return bool(node.command.body) and node.command.backward is None and not is_stretch(node)


@lru_cache(maxsize=1024)
def _seeds_read(command: Command, backward: Command | None, inputs: int, outputs: int) -> int:
    if backward is None:
        return run(outputs)
    arity = max(command.inputs.arity_for(inputs), command.outputs.arity_for(outputs))
    slots = run(backward.inputs.count(arity))
    gradients = backward.validator.givable(arity)
    return backward.reads.needed(slots, slots, gradients, arity) & run(outputs)
