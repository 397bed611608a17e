"""Gives a `NULL_IS_ONES` kernel None for a tensor of ones, which then need not be made."""

from functools import cache

import attrs
import numpy as np

from ...registry.catalog import get_command
from ...registry.errors import Error
from ...registry.flags import Flags
from ...registry.inference import common_shape
from ..nodes import ABSENT, Computation
from ..operations import Sized, Sweep


def drop_ones(computation: Computation) -> Computation:
    """Ones are a constant 1, the result of an `OUTPUT_ONES` command, or a broadcast of either."""
    operations = {node.operation for node in computation.nodes}
    if not any(type(op) is Sized and Flags.NULL_IS_ONES in op.command.flags for op in operations):
        return computation
    ones = {
        value
        for value, constant in computation.constants.items()
        if isinstance(constant, np.ndarray) and constant.size == 1 and constant.item() == 1
    }
    given_none = cache(_given_none)
    nodes = []
    for node in computation.nodes:
        operation, inputs, outputs = node
        if Flags.OUTPUT_ONES in operation.command.flags and isinstance(operation, Sized):
            ones.update(filter(None, outputs))
        if isinstance(operation, Sweep):
            ones.update(
                outputs[slot] for slot, source in operation.copies if inputs[source] in ones
            )
        elif type(operation) is Sized and inputs and inputs[0] in ones:
            shorter = given_none(operation)
            node = shorter.node((ABSENT, *inputs[1:]), outputs) if shorter else node
        nodes.append(node)
    return attrs.evolve(computation, nodes=tuple(nodes))


def _given_none(operation: Sized) -> Sized | None:
    """The operation with None in slot 0, if that means the same as ones there."""
    call = operation.call
    if Flags.NULL_IS_ONES not in call.command.flags:
        return None
    try:
        other = get_command(call.command).resolve(
            [None, *call.inputs[1:]], call.output_mask, call.params
        )
        same_shape = common_shape(other.inputs) == common_shape(call.inputs)
    except Error:
        return None
    ones = call.inputs.required(0)
    same_types = other.input_dtypes()[1:] == call.input_dtypes()[1:] and (
        ones.weak or all(spec.dtype == ones.dtype for spec in call.outputs if spec)
    )
    if same_shape and same_types and other.outputs == call.outputs:
        return Sized.of(other, operation.reads)
    return None
