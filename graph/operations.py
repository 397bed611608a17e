"""What the nodes of a graph do once passes have worked on it.

From `specialize` on, a node holds only the values that it reads. Its other slots are `ABSENT`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import attrs

from ..registry.calls import Call
from ..registry.catalog import get_command
from ..registry.masks import bits
from ..registry.specs import TensorSpec
from .nodes import ABSENT, Node, Operation, Value

Sizes = tuple[int, ...]


def sizes_of(spec: TensorSpec) -> Sizes:
    """The shape of a spec that has no names."""
    return spec.shape  # type: ignore[return-value]


@lru_cache(maxsize=1024)
def extent_of(shape: Sizes) -> Sizes:
    """A shape without its leading ones, which change neither its elements nor their order."""
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]


@attrs.frozen(eq=False)
class Sized(Operation):
    """A command on operands whose sizes are known. Unless lowered further, its kernel runs it."""

    call: Call
    output_slots: tuple[int, ...]
    """The positions in `output_mask`."""

    @classmethod
    def of(cls, call: Call, reads: int, output_mask: int | None = None, **fields: Any) -> Self:
        """The operation of a checked call that reads the inputs in the mask `reads`."""
        writes = call.output_mask if output_mask is None else output_mask
        read_slots, output_slots = tuple(bits(reads)), tuple(bits(writes))
        return cls(
            get_command(call.command),
            call.params,
            writes,
            reads,
            read_slots,
            call,
            output_slots,
            **fields,
        )

    def node(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Node:
        """A node that does this, without the values that it neither reads nor makes."""
        if len(inputs) != len(self.read_slots):
            inputs = _only(inputs, self.read_slots)
        if len(outputs) != len(self.output_slots):
            outputs = _only(outputs, self.output_slots)
        return Node(self, tuple(inputs), tuple(outputs))


def _only(values: Sequence[Value], slots: Sequence[int]) -> list[Value]:
    kept = [ABSENT] * len(values)
    for slot in slots:
        kept[slot] = values[slot]
    return kept


@attrs.frozen(eq=False)
class View(Sized):
    """Gives a view of input 0. Its kernel runs only for a layout that has no such view."""

    is_reshape: bool
    """Whether the elements and their order stay as they are."""


def is_reshape(operation: Operation) -> bool:
    """Whether an operation is a view that keeps all the elements, in their order."""
    return isinstance(operation, View) and operation.is_reshape


@attrs.frozen(eq=False)
class Tailored(Sized):
    """A kernel that is prepared for this one node."""

    constants: int
    """A mask of the input slots that hold constants."""
    epilogue: Node | None
    """A fused node whose first input is the kernel's result.

    The tailored node has its other inputs after the slots, and its outputs.
    """


@attrs.frozen(eq=False)
class Conversion(Operation):
    """Turns a call's Python number into a 0-d array. `command` is the first that takes it."""

    dtype: str
    label: Callable[[], str]
    """Names the slot in an error."""


class Reduction(NamedTuple):
    """How a sweep combines its values. Sweeps with equal reductions can share one pass."""

    axes: int
    """A mask of the axes of the extent."""
    method: Any
    """The device's name for the combining operation and the type that it works in."""


@attrs.frozen(eq=False)
class Sweep(Sized):
    """Some outputs of a node, which are computed element by element and perhaps then reduced.

    Each device has a subclass, which holds the work in the form that the device compiles.
    """

    extent: Sizes
    reduction: Reduction | None
    missing_axes: int
    """The axes of the extent that input 0 does not have, as the gradient of a sum does not."""
    copies: tuple[tuple[int, int], ...]
    """Each output slot that only repeats an input, perhaps broadcast, with that input's slot."""
    widens: bool
    """Whether all that it does is to convert one input to a wider type."""
    is_one_step: bool
    """Whether it is only one subtraction or multiplication of each element."""

    def narrowed(self, output_slots: tuple[int, ...]) -> "Sweep":
        """The sweep that gives just these outputs, and reads only what they need."""
        raise NotImplementedError


@attrs.frozen(eq=False)
class Fused(Operation):
    """Sweeps over one extent that run as one pass. `command` is that of the last member.

    The node's inputs are what the members read from memory, which leaves out 0-d constants. Its
    outputs are all reduced in the same way, or none is.
    """

    members: tuple[Node, ...]
    extent: Sizes
    reduction: Reduction | None

    @classmethod
    def node(
        cls, members: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value], *rest: Any
    ) -> Node:
        """The node that runs `members`. `rest` are the fields that follow them."""
        reads, writes = (1 << len(inputs)) - 1, (1 << len(outputs)) - 1
        slots = tuple(range(len(inputs)))
        operation = cls(members[-1].command, {}, writes, reads, slots, tuple(members), *rest)
        return Node(operation, tuple(inputs), tuple(outputs))


@attrs.frozen(eq=False)
class Rows(Fused):
    """Fused nodes, and reshapes between them, that run on a few rows at a time.

    The leading axes of each member's extent count the same rows. `extent` is the largest one.
    """

    rows: int
    read_across: frozenset[Value]
    """The inputs of which some member reads more than the row that it is at."""
