"""The data of a graph: numbered values, and a flat list of the nodes that make them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from ..registry.command import Command
from ..registry.specs import TensorSpec
from ..runtime.tensors import Array

MAX_NODES = 1_000_000

Value = int
"""A tensor of a graph: an input, a constant, or an output of a node."""

ABSENT: Value = 0
"""What an absent slot holds. Every other value is truthy."""

Constant = Array | int | float | TensorSpec
"""A read-only array; a Python number, which is weak; or a spec, for a slot that is not read."""


@attrs.frozen(eq=False)
class Operation:
    """What a node does. Nodes of one graph that do the same share one."""

    command: Command
    params: Mapping[str, Any]
    """A checked value for every parameter of the command."""
    output_mask: int
    reads: int
    """The input slots whose values are read. The others give only a shape and a dtype."""
    read_slots: tuple[int, ...]
    """The same, as positions."""


class Node(NamedTuple):
    """One call of a command, with a value or `ABSENT` for each of its slots.

    `nnc.execute(node.command, inputs, node.operation.output_mask, **node.params)` repeats it.
    """

    operation: Operation
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def command(self) -> Command:
        """The command that the node calls."""
        return self.operation.command

    @property
    def params(self) -> Mapping[str, Any]:
        """The value of each of the command's parameters."""
        return self.operation.params


@attrs.frozen(eq=False, repr=False)
class Computation:
    """All that a program computes. Its values need not be numbered without gaps."""

    specs: Mapping[Value, TensorSpec]
    inputs: Mapping[str, Value]
    """Every input of the graph, in the order of declaration, even one that no output needs."""
    constants: Mapping[Value, Constant]
    nodes: tuple[Node, ...]
    """Each after those that make its inputs."""
    outputs: Mapping[str, Value]
    """A value may have several names, and may be an input or a constant."""
    origins: Mapping[Value, Value] = attrs.field(factory=dict, kw_only=True)
    """For a value that a pass added, the value of the user's graph whose node it is part of."""
    overwrites: Mapping[Value, Value] = attrs.field(factory=dict, kw_only=True)
    """For a value that takes the memory of one of its node's inputs, that input."""

    @property
    def needed_inputs(self) -> tuple[str, ...]:
        """The inputs that some output needs, for their values or their shape."""
        used = {value for node in self.nodes for value in node.inputs}.union(self.outputs.values())
        return tuple(name for name, value in self.inputs.items() if value in used)
