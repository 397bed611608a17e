"""Runs a `Rows` node on the CPU, with its members' own passes as the phases of a row pass."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...registry.dtypes import ITEMSIZE
from ...registry.masks import mask_of
from ...registry.specs import TensorSpec
from ...runtime.cpu.copying import copier
from ...runtime.cpu.levels import CPU
from ...runtime.cpu.reducing import takes_one_pass
from ...runtime.cpu.rows import Buffer, Phase, RowPass
from ...runtime.runners import Runner
from ...runtime.tensors import NUMPY_DTYPES, Array
from ..nodes import Computation, Node, Value
from ..operations import Fused, Rows, View, sizes_of
from ..passes.prune import needed_nodes

_LONGEST_ROW = 1 << 16
"""A few such rows still fit the L2 cache."""
_LONGEST_OF_FEW_ROWS = 1 << 13
_FEW_ROWS = 8
"""Threads share out whole rows, so a few long ones are faster as separate passes."""


def runs_by_rows(operation: Fused, rows: int) -> bool:
    """Whether a pass, cut into this many rows, can be a phase."""
    width = math.prod(operation.extent) // rows
    if width > (_LONGEST_OF_FEW_ROWS if rows < _FEW_ROWS else _LONGEST_ROW):
        return False
    if not operation.reduction:
        return True
    axes, (combining, _) = operation.reduction
    # The partial products of floats are wider than any tensor's elements.
    return combining != "product" and takes_one_pass(operation.extent, axes, combining)


def row_runner(
    node: Node, computation: Computation, runner_for: Callable[[Node, Computation], Runner]
) -> Runner:
    """What one member makes for another goes into a buffer, and from there to any output."""
    operation, specs = node.operation, computation.specs
    assert isinstance(operation, Rows)
    places: dict[Value, Buffer | int] = {value: slot for slot, value in enumerate(node.inputs)}
    output_slots = {value: slot for slot, value in enumerate(node.outputs)}
    # A reshape that only later nodes read needs no buffer.
    members, _ = needed_nodes(operation.members, node.outputs)
    read = {value for member in members for value in member.inputs}
    buffers: dict[Value, int] = {}
    row_bytes: list[int] = []
    phases = []
    for member in members:
        if isinstance(member.operation, View):
            (value,) = member.outputs
            buffers[value] = buffers[member.inputs[0]]
            places[value] = Buffer(buffers[value], _model(specs[value]))
            continue
        buffered = [value for value in member.outputs if value in read]
        for value in buffered:
            buffers[value] = len(row_bytes)
            places[value] = Buffer(buffers[value], _model(specs[value]))
            size = math.prod(sizes_of(specs[value])) * ITEMSIZE[specs[value].dtype]
            row_bytes.append(size // operation.rows)
        inputs = [places[value] for value in member.inputs]
        outputs = [places[v] if v in read else output_slots[v] for v in member.outputs]
        runner = runner_for(member, computation)
        phases.append(Phase(runner, _shape(member, computation), inputs, outputs, _sums(member)))
        for value in (value for value in buffered if value in output_slots):
            copy = copier(specs[value].dtype, specs[value].dtype, CPU)
            shape = sizes_of(specs[value])
            phases.append(Phase(copy, shape, [places[value]], [output_slots[value]]))
    return RowPass(operation.rows, phases, row_bytes)


def _sums(member: Node) -> bool:
    """Whether a member adds up floats."""
    assert isinstance(member.operation, Fused)
    reduction = member.operation.reduction
    return reduction is not None and reduction.method == ("sum", True)


def _shape(member: Node, computation: Computation) -> tuple[int, ...]:
    """An element-wise pass counts axes as its output of the highest rank does."""
    assert isinstance(member.operation, Fused)
    if member.operation.reduction:
        return member.operation.extent
    return max((sizes_of(computation.specs[value]) for value in member.outputs), key=len)


@lru_cache(maxsize=256)
def _model(spec: TensorSpec) -> Array:
    """An array with the shape and strides of a dense tensor. It has no memory, and is not read."""
    shape = sizes_of(spec)
    strides = [math.prod(shape[axis + 1 :]) * ITEMSIZE[spec.dtype] for axis in range(len(shape))]
    return as_strided(np.empty(1, NUMPY_DTYPES[spec.dtype]), shape, strides)


def reusable_by_rows(node: Node) -> Callable[[int], int]:
    """An element-wise member may overwrite an input whose row no later member reads."""
    operation = node.operation
    assert isinstance(operation, Rows)
    members = operation.members
    last_reader = {value: i for i, member in enumerate(members) for value in member.inputs}
    writer = {value: i for i, member in enumerate(members) for value in member.outputs}

    def reusable(output: int) -> int:
        position = writer[node.outputs[output]]
        member = members[position].operation
        if isinstance(member, Fused) and member.reduction:
            return 0
        return mask_of(
            value not in operation.read_across and last_reader[value] <= position
            for value in node.inputs
        )

    return reusable
