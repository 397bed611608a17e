"""The inputs of a reference whose values are not read."""

from ..registry.command import Command
from ..registry.specs import TensorSpec


def unread(command: Command, slot: int, arity: int, spec: TensorSpec | None) -> TensorSpec | None:
    """What a reference gets for an input whose values are not read.

    An element-wise one needs no shapes, but a body must know which optional inputs are there.
    """
    tells = command.body and command.inputs.optional(arity) >> slot & 1
    return spec if tells or not command.elementwise else None
