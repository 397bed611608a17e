"""What Dask runs for a block. A task keeps the kernels that it was made with, in any process."""

import io
import pickle
import uuid
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import attrs
import cloudpickle  # type: ignore[import-untyped, unused-ignore]
import numpy as np
from dask.base import tokenize

from ...graph.constants import exact_key
from ...graph.nodes import Computation
from ...graph.program import Program
from ...registry.backends import Backend
from ...registry.catalog import BUILTIN, Registry, builtin, registry_for
from ...registry.command import Command
from ...registry.errors import ShapeError
from ...registry.places import Place
from ...registry.specs import TensorSpec
from ...registry.validators import FunctionValidator, RuleValidator
from ...runtime.tensors import Array
from .chunks import UNKNOWN_SIZES

_marks: WeakKeyDictionary[Command, str] = WeakKeyDictionary()
"""A random mark for each pinned command. Unlike an `id`, none is ever used again."""


class UnknownAxis(NamedTuple):
    """An axis of an operand that may turn out to have one row, and to broadcast."""

    operand: int
    axis: int
    grid_axis: int
    is_cut: bool


class Task:
    """Runs a program on one block of each operand, and returns its results by name.

    Args:
        program: Its commands are pinned.
        cut_axes: For each operand, the `(axis, grid axis, factor)` of each axis that is cut.
        unknown: After the operands, a call has the first rows of each of these.
    """

    def __init__(
        self,
        program: Program,
        cut_axes: Sequence[Sequence[tuple[int, int, int]]],
        unknown: Sequence[UnknownAxis],
    ) -> None:
        self.program, self.cut_axes, self.unknown = program, cut_axes, unknown

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        _Pickler(file).dump((self.program, self.cut_axes, self.unknown))
        return _unpickled, (file.getvalue(),)

    def __call__(self, *blocks: Any) -> dict[str, Array]:
        operands, heads = list(blocks[: len(self.cut_axes)]), blocks[len(self.cut_axes) :]
        pairs = list(zip(self.unknown, heads, strict=False))
        single_rows = {each: head for each, head in pairs if head.shape[each.axis] == 1}
        lengths = self._lengths(operands, {(each.operand, each.axis) for each in single_rows})
        for each, row in sorted(single_rows.items(), key=lambda item: not item[0].is_cut):
            shape = list(row.shape)
            # If every array has one row, it belongs to the block in which the first has it.
            own = operands[each.operand].shape[each.axis]
            shape[each.axis] = lengths.setdefault(each.grid_axis, own)
            operands[each.operand] = np.broadcast_to(row, shape)
        if any(not each.is_cut and each not in single_rows for each in self.unknown):
            raise ShapeError(
                f"one chunk meets several, and has other than one row. {UNKNOWN_SIZES}"
            )
        return self.program(**dict(zip(self.program.definition.inputs, operands, strict=True)))

    def _lengths(self, operands: Sequence[Any], exempt: set[tuple[int, int]]) -> dict[int, int]:
        """This block's length along each axis of the grid, on which the operands must agree."""
        lengths: dict[int, int] = {}
        for operand, cuts in enumerate(self.cut_axes):
            for axis, grid_axis, factor in cuts:
                length = operands[operand].shape[axis] // factor
                if (operand, axis) not in exempt and lengths.setdefault(
                    grid_axis, length
                ) != length:
                    raise ShapeError(
                        f"blocks of {lengths[grid_axis]} and {length} rows meet. {UNKNOWN_SIZES}"
                    )
        return lengths


def pick(name: str, new_axes: int, results: Any) -> Array:
    """One result of a task, with axes of size 1 in front."""
    while isinstance(results, list):  # Dask nests one list for each axis that the result lacks
        (results,) = results
    result: Array = results[name]
    return result.reshape((1,) * new_axes + result.shape)


def two_rows(axis: int, block: Array) -> Array:
    """A copy of the first two rows along an axis, or of as many as there are."""
    return block[(slice(None),) * axis + (slice(2),)].copy()


def first_rows(array: Any, axis: int) -> Array:
    """The first blocks of a Dask array along an axis, until they have two rows."""
    before, parts = (slice(None),) * axis, []
    for index in range(array.numblocks[axis]):
        parts.append(array.blocks[(*before, index)].compute())
        if sum(part.shape[axis] for part in parts) > 1:
            break
    return np.concatenate(parts, axis)


def pinned(command: Command) -> Command:
    """A copy of the record with the backends that it has now, which no registration changes."""
    return _with_backends(command, tuple(command.backends_by_name.values()))


@lru_cache(maxsize=1024)
def _with_backends(command: Command, backends: tuple[Backend, ...]) -> Command:
    copy = attrs.evolve(command)
    copy.backends_by_name.update({backend.name: backend for backend in backends})
    _marks[copy] = uuid.uuid4().hex
    return copy


def _own_backends(command: Command) -> tuple[Backend, ...]:
    """Those that came with nnc."""
    backends = command.backends_by_name.values()
    return tuple(each for each in backends if registry_for(each.origin.module) is BUILTIN)


def _is_as_shipped(command: Command) -> bool:
    return command.registry is BUILTIN and len(_own_backends(command)) == len(command.backends)


def _as_shipped(name: str) -> Command:
    return _with_backends(builtin(name), _own_backends(builtin(name)))


def identity(computation: Computation) -> object:
    """What tasks are named by. It is equal only for equal work."""
    nodes = [
        (node.command.name, node.operation.output_mask, node.inputs, node.outputs)
        for node in computation.nodes
    ]
    operations = dict.fromkeys(node.operation for node in computation.nodes)
    numbers = {operation: number for number, operation in enumerate(operations)}
    specs = sorted((value, str(spec), spec.weak) for value, spec in computation.specs.items())
    constants = [
        (value, _token(constant)) for value, constant in sorted(computation.constants.items())
    ]
    return (
        repr((nodes, [numbers[node.operation] for node in computation.nodes], specs)),
        repr((computation.inputs, computation.outputs)),
        [(_kernel_token(each.command), _token(tuple(each.params.values()))) for each in operations],
        constants,
    )


def _token(value: Any) -> Any:
    """Dask tells floats apart by their text, which a flush-to-zero mode can change."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.name, value.tobytes()
    if isinstance(value, tuple):
        return tuple(map(_token, value))
    if isinstance(value, float):
        return exact_key(value)
    return (type(value).__name__, str(value)) if isinstance(value, str | TensorSpec) else value


def _kernel_token(command: Command) -> str:
    if command not in _marks or _is_as_shipped(command):
        return command.name
    # The mark stands for the functions themselves, and the token for what they close over now.
    return _marks[command] + tokenize(
        [backend.source for backend in command.backends], command.body
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc, unused-ignore]
    """Sends users' commands whole. By name, a worker could find none, or a later one."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Command):
            if _is_as_shipped(obj):
                return _as_shipped if obj in _marks else builtin, (obj.name,)
            state = {field.name: getattr(obj, field.name) for field in attrs.fields(Command)}
            for field in attrs.fields(Command):
                if field.name.startswith("_"):  # a cache
                    state[field.name] = field.default.factory()
            return object.__new__, (Command,), state
        if isinstance(obj, Registry):
            return (_builtin_registry if obj is BUILTIN else Registry), ()
        if isinstance(obj, RuleValidator):
            return RuleValidator, (obj.inputs, obj.outputs, obj.rule)
        if isinstance(obj, FunctionValidator):
            return FunctionValidator, (obj.inputs, obj.outputs, obj.function)
        if isinstance(obj, Place):
            return Place, (obj.file, obj.line, obj.module, None)
        return super().reducer_override(obj)


def _builtin_registry() -> Registry:
    return BUILTIN


@lru_cache(maxsize=16)
def _unpickled(contents: bytes) -> Task:
    """A worker gets the task again for each block, and keeps its plans by keeping it."""
    return Task(*pickle.loads(contents))
