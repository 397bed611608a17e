"""Checks a call that has Dask arrays among its operands, on their shapes and types."""

# Dask's array functions have no annotations.
# mypy: allow-untyped-calls

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dask import array as da
from dask.array.utils import meta_from_array

from ...graph.binding import as_array, as_number, check_names
from ...graph.graph import Graph
from ...graph.inlining import expand
from ...graph.nodes import Value
from ...graph.program import Program
from ...graph.symbols import Symbol
from ...registry.catalog import BUILTIN
from ...registry.command import Command
from ...registry.errors import DTypeError, Error, ShapeError
from ...registry.specs import Shape
from ...runtime.tensors import as_input
from .axes import signature_of
from .blocks import Blocks
from .chunks import UNKNOWN_SIZES


class _Expanding(Graph):
    """A graph in which a body stands for each command that says nothing else about its axes."""

    def append(self, command: Command, *arguments: Any, **keywords: Any) -> tuple[Value, ...]:
        made = super().append(command, *arguments, **keywords)
        node = self.nodes[-1]
        if command.registry is BUILTIN:
            expands = bool(command.body) and not signature_of(node, self)
        else:  # Traced later, a user's body could see other commands and variables than now.
            expands = command.runs_by_body
        return tuple(expand(self, node)) if expands else made


def apply(
    command: Command, inputs: Sequence[Any], outputs: int | None, params: Mapping[str, Any]
) -> list[Any]:
    """The hook for a call of one command."""
    graph, tensors = _Expanding(), {}
    operands = list(inputs)
    names = command.inputs.names(command.inputs.arity_for(len(inputs)))
    for slot, (name, operand) in enumerate(zip(names, inputs, strict=False)):
        if _is_lazy(operand):
            operands[slot] = graph.input(name, _shape_of(name, operand), operand.dtype)
            tensors[operands[slot].value] = operand
    with _unknown_sizes_explained(tensors.values()):
        made = graph.add_node(command, operands, outputs, params)
    symbols = {str(slot): Symbol(graph, value) for slot, value in enumerate(made) if value}
    results = Blocks(graph, tensors, symbols).results()
    return [results.get(str(slot)) for slot in range(len(made))]


def run_program(program: Program, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A lazy array for each output. What follows from no Dask array is computed at once."""
    definition, graph = program.definition, _Expanding(stabilize=False)
    check_names(definition, inputs)
    tensors, operands = {}, {}
    for name, operand in inputs.items():
        declared = definition.specs[definition.inputs[name]]
        if _is_lazy(operand):
            shape = _shape_of(name, operand, declared.shape)
        elif declared.weak:
            operands[name] = as_number(name, operand, declared.dtype)
            continue
        else:
            operand = as_array(name, operand, declared.dtype)
            shape = operand.shape
        operands[name] = graph.input(name, shape, operand.dtype, declared.format)
        tensors[operands[name].value] = operand
    with _unknown_sizes_explained(inputs.values()):
        symbols = graph.include(definition, operands)
    return Blocks(graph, tensors, symbols).results()


def _is_lazy(operand: Any) -> bool:
    return hasattr(type(operand), "__dask_graph__")


def _shape_of(name: str, array: Any, declared: Shape = ()) -> list[Any]:
    """The shape, with a name for each size that Dask does not know yet."""
    try:
        if not isinstance(array, da.Array):
            raise DTypeError(f"expected a Dask array, not {type(array).__name__}")
        as_input(meta_from_array(array))  # refuses blocks that nnc cannot take
    except Error as error:
        raise type(error)(f"input {name}: {error}") from None
    names = {axis: size for axis, size in enumerate(declared) if isinstance(size, str)}
    return [
        names.get(axis, f"{name}.shape[{axis}]") if math.isnan(size) else size
        for axis, size in enumerate(array.shape)
    ]


@contextmanager
def _unknown_sizes_explained(tensors: Iterable[Any]) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        if not any(_is_lazy(tensor) and math.isnan(tensor.size) for tensor in tensors):
            raise
        raise ShapeError(f"{error} ({UNKNOWN_SIZES})") from None
