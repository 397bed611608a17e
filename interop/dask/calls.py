"""Checks a call that has Dask arrays among its operands, on their shapes and types."""

# Dask's array functions have no annotations.
# mypy: allow-untyped-calls

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from dask import array as da
from dask.array.utils import meta_from_array

from ...graph.binding import as_array, as_number, check_names
from ...graph.graph import Graph
from ...graph.inlining import expand
from ...graph.nodes import ABSENT, Node
from ...graph.program import Program
from ...graph.symbols import Symbol
from ...graph.tracing.trees import flatten, unflatten
from ...registry.catalog import BUILTIN
from ...registry.command import Command
from ...registry.errors import DTypeError, Error, ShapeError
from ...registry.specs import Shape
from ...runtime.labelled import without_labels
from ...runtime.tensors import as_input
from .axes import signature_of
from .blocks import Blocks
from .chunks import UNKNOWN_SIZES


def apply(
    command: Command, inputs: Sequence[Any], outputs: int | None, params: Mapping[str, Any]
) -> list[Any]:
    """The hook for a call of one command."""
    graph, arrays = Graph(stabilize=False), {}
    operands = list(inputs)
    names = command.inputs.names(command.inputs.arity_for(len(inputs)))
    for slot, (name, operand) in enumerate(zip(names, inputs, strict=False)):
        if _is_lazy(operand):
            arrays[name] = operand
            operands[slot] = graph.input(name, _shape_of(name, operand), operand.dtype)
    with _unknown_sizes_explained(arrays.values()):
        made = graph.add_node(command, operands, outputs, params)
    return _lazy(graph, arrays, [Symbol(graph, value) if value else None for value in made])


def run_program(program: Program, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A lazy array for each output. What follows from no Dask array is computed at once."""
    definition, graph = program.definition, Graph(stabilize=False)
    check_names(definition, inputs)
    tensors: dict[str, Any] = {}
    operands: dict[str, Any] = {}
    for name, operand in inputs.items():
        declared = definition.specs[definition.inputs[name]]
        if _is_lazy(operand):
            shape = _shape_of(name, operand, declared.shape)
        elif declared.weak:
            operands[name] = as_number(name, operand, declared.dtype)
            continue
        else:
            operand = as_array(name, operand, declared.dtype)
            shape = list(operand.shape)
        tensors[name] = operand
        operands[name] = graph.input(name, shape, operand.dtype, declared.format)
    with _unknown_sizes_explained(inputs.values()):
        symbols = graph.include(definition, operands)
    return dict(zip(symbols, _lazy(graph, tensors, [*symbols.values()]), strict=True))


def run_traced(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """The hook for a transformed function. It is traced with a symbol for each Dask array."""
    graph, arrays = Graph(), {}
    leaves, structure = flatten((args, kwargs))
    for position, leaf in enumerate(map(without_labels, leaves)):
        if _is_lazy(leaf):
            name = f"argument {position}"
            arrays[name], leaves[position] = (
                leaf,
                graph.input(name, _shape_of(name, leaf), leaf.dtype),
            )
    args, kwargs = unflatten(structure, leaves)
    with _unknown_sizes_explained(arrays.values()):
        leaves, structure = flatten(function(*args, **kwargs))
    return unflatten(structure, _lazy(graph, arrays, leaves))


def _lazy(graph: Graph, tensors: Mapping[str, Any], leaves: Sequence[Any]) -> list[Any]:
    """The leaves, with a Dask array for each symbol. `tensors` has the graph's inputs."""
    symbols = {str(i): leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Symbol)}
    with _unknown_sizes_explained(tensors.values()):
        while any(_expands(node, graph) for node in graph.nodes):
            graph, symbols = _expanded_once(graph, symbols)
    by_value = {graph.inputs[name]: tensor for name, tensor in tensors.items()}
    results = Blocks(graph, by_value, symbols).results()
    return [results.get(str(position), leaf) for position, leaf in enumerate(leaves)]


def _expands(node: Node, graph: Graph) -> bool:
    """Whether a node's body must stand for it."""
    if node.command.registry is BUILTIN:
        return bool(node.command.body) and not signature_of(node, graph)
    return node.command.runs_by_body  # traced later, it could see other variables than now


def _expanded_once(old: Graph, symbols: Mapping[str, Symbol]) -> tuple[Graph, dict[str, Symbol]]:
    computation, graph = old.computation(symbols), Graph(stabilize=False)
    values = {ABSENT: ABSENT}
    for name, value in computation.inputs.items():
        values[value] = graph.inputs[name] = graph.new_value(old.specs[value])
    for value, constant in computation.constants.items():
        is_array = isinstance(constant, np.ndarray)
        values[value] = graph.keep(constant) if is_array else graph.value_of(constant)  # type: ignore[arg-type]
    for node in computation.nodes:
        inputs = [values[value] for value in node.inputs]
        made = graph.append(node.command, inputs, node.operation.output_mask, node.params)
        results = expand(graph, graph.nodes.pop()) if _expands(node, old) else made
        values.update(zip(node.outputs, results, strict=True))
    outputs = computation.outputs.items()
    return graph, {name: Symbol(graph, values[value]) for name, value in outputs}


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
