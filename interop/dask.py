"""Element-wise commands and programs on Dask arrays: one call of a program for each block."""

# Dask's array functions have no annotations.
# mypy: allow-untyped-calls

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import attrs
import numpy as np
from dask import array as da
from dask.array.utils import meta_from_array
from dask.base import tokenize

from ..graph.binding import as_array, check_names
from ..graph.graph import Graph
from ..graph.nodes import ABSENT, Computation, Node, Value
from ..graph.passes.specialize import specialize
from ..graph.program import Program
from ..graph.symbols import Symbol
from ..registry.command import Command
from ..registry.errors import ArgumentError, DTypeError, Error, ShapeError
from ..registry.shapes import broadcast_shapes, pad_shape
from ..registry.specs import Shape, TensorSpec
from ..runtime.tensors import NUMPY_DTYPES, as_input

_UNKNOWN_SIZE = 2
"""Stands in while shapes are checked, for a size that Dask does not know yet. It is not 1."""


def apply(
    command: Command, inputs: Sequence[Any], outputs: int | None, params: Mapping[str, Any]
) -> list[Any]:
    """The hook for a call with a Dask array among its inputs: a program of one node."""
    graph, arrays = Graph(), {}
    operands = list(inputs)
    names = command.inputs.names(command.inputs.arity_for(len(inputs)))
    for slot, (name, operand) in enumerate(zip(names, inputs, strict=False)):
        if _is_lazy(operand):
            spec = _spec_of(name, operand)
            arrays[name], operands[slot] = operand, graph.input(name, spec.shape, spec.dtype)
    with _unknown_sizes_explained(arrays.values()):
        made = graph.add_node(command, operands, outputs, params)
    symbols = {str(slot): Symbol(graph, value) for slot, value in enumerate(made) if value}
    results = run_program(graph.compile(**symbols), arrays) if symbols else {}
    return [results.get(str(slot)) for slot in range(len(made))]


def run_program(program: Program, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A lazy array for each output. What follows from no Dask array is computed at once."""
    whole, tensors = _bound(program.definition, inputs)
    varying = {value for value, tensor in tensors.items() if _is_lazy(tensor)}
    blockwise: list[Node] = []
    at_once: list[Node] = []
    for node in whole.nodes:
        if varying.isdisjoint(node.inputs):
            at_once.append(node)
        else:
            blockwise.append(node)
            varying.update(filter(None, node.outputs))

    # All that an element-wise output needs broadcasts to it, so its shape sets the blocks.
    by_shape: dict[Shape, dict[str, Value]] = {}
    for name, value in whole.outputs.items():
        if value in varying:
            by_shape.setdefault(whole.specs[value].shape, {})[name] = value
    parts = [_part(whole, blockwise, outputs) for outputs in by_shape.values()]
    for part in parts:
        _check_elementwise(part)

    needed = {*whole.outputs.values(), *(v for part in parts for v in part.inputs.values())}
    needed -= varying
    if lacking := {f"y{value}": value for value in needed - tensors.keys()}:
        ready = _part(whole, at_once, lacking)
        computed = _run(Program(ready), *(tensors[value] for value in ready.inputs.values()))
        tensors.update({lacking[name]: array for name, array in computed.items()})
    tensors.update({value: da.from_array(tensors[value], chunks=-1) for value in needed})
    results = {name: tensors.get(value) for name, value in whole.outputs.items()}
    for part in parts:
        results.update(_map_blocks(part, [tensors[value] for value in part.inputs.values()]))
    return results


def _is_lazy(operand: Any) -> bool:
    return hasattr(type(operand), "__dask_graph__")


def _spec_of(name: str, array: Any) -> TensorSpec:
    try:
        if not isinstance(array, da.Array):
            raise DTypeError(f"expected a Dask array, not {type(array).__name__}")
        as_input(meta_from_array(array))  # refuses blocks that nnc cannot take
        return TensorSpec([_UNKNOWN_SIZE if math.isnan(n) else n for n in array.shape], array.dtype)
    except Error as error:
        raise type(error)(f"input {name}: {error}") from None


@contextmanager
def _unknown_sizes_explained(tensors: Iterable[Any]) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        if not any(_is_lazy(tensor) and math.isnan(tensor.size) for tensor in tensors):
            raise
        hint = f"{_UNKNOWN_SIZE} stands for a size that Dask lacks: call compute_chunk_sizes()"
        raise ShapeError(f"{error} ({hint})") from None


def _bound(
    definition: Computation, inputs: Mapping[str, Any]
) -> tuple[Computation, dict[Value, Any]]:
    """Check a call. Returns the definition with sizes for names, and the tensors at hand."""
    check_names(definition, inputs)
    tensors = {v: c for v, c in definition.constants.items() if isinstance(c, np.ndarray)}
    given: dict[str, Any] = {}
    for name, tensor in inputs.items():
        value = definition.inputs[name]
        if _is_lazy(tensor):
            tensors[value], given[name] = tensor, _spec_of(name, tensor)
        else:
            tensors[value] = given[name] = as_array(name, tensor, definition.specs[value].dtype)
    with _unknown_sizes_explained(inputs.values()):
        specs = specialize(definition, given).specs
    return attrs.evolve(definition, specs=specs), tensors


def _part(whole: Computation, nodes: Sequence[Node], outputs: Mapping[str, Value]) -> Computation:
    """What `outputs` need of `nodes`. Any other tensor that has axes is an input of it."""
    needed, kept = set(outputs.values()), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(filter(None, node.inputs))
    made = {value for node in kept for value in node.outputs} - {ABSENT}
    constants = {
        value: whole.specs[value] if isinstance(constant, TensorSpec) else constant
        for value, constant in whole.constants.items()
        if value in needed and not getattr(constant, "ndim", 0)
    }
    inputs = {f"x{value}": value for value in sorted(needed - made - constants.keys())}
    specs = {value: whole.specs[value] for value in needed | made}
    return Computation(specs, inputs, constants, tuple(reversed(kept)), outputs)


def _check_elementwise(part: Computation) -> None:
    used = {*part.outputs.values(), *(value for node in part.nodes for value in node.inputs)}
    for node in part.nodes:
        advice = "so it cannot run block by block; call .compute() on the Dask arrays first"
        if not node.command.elementwise:
            raise node.command.blame(ArgumentError(f"it is not element-wise, {advice}"))
        full: Any = ()
        for value in filter(None, node.inputs):
            full = broadcast_shapes(full, part.specs[value].shape)
        for value in filter(None, used.intersection(node.outputs)):
            shape = part.specs[value].shape
            if pad_shape(shape, len(full)) != full:
                message = f"it sums a gradient of shape {full} down to {shape}, {advice}"
                raise node.command.blame(ShapeError(message))


def _map_blocks(part: Computation, arrays: Sequence[Any]) -> dict[str, Any]:
    spanned = {
        axis for array in arrays for axis, size in _by_axis(array.shape).items() if size != 1
    }
    sizes = _by_axis(part.specs[next(iter(part.outputs.values()))].shape)
    widest = max(array.ndim for array in arrays)
    axes = _axes(max(len(sizes), widest))
    operands: list[Any] = []
    for array in arrays:
        # Dask broadcasts an axis only if it is one chunk, and slicing can leave empty ones.
        split = [i for i, size in enumerate(array.shape) if size == 1 < array.numblocks[i]]
        operands += array.rechunk(dict.fromkeys(split, -1)) if split else array, _axes(array.ndim)
    try:
        blocks = da.blockwise(
            partial(_run, Program(_for_any_block(part, spanned))),
            axes,
            *operands,
            name=f"nnc-{tokenize(_identity(part), *arrays)}",
            meta=np.empty((0,) * len(axes), object),
            # Only a spec in a slot that is not read gives a size that no array has.
            new_axes={axis: size for axis, size in sizes.items() if axis >= widest},
            adjust_chunks={axis: size for axis, size in sizes.items() if axis not in spanned},
        )
    except ValueError as error:
        raise ShapeError(f"Dask cannot align the arrays' chunks: {error}") from None
    results = {}
    for name, value in part.outputs.items():
        meta = np.empty((0,) * len(sizes), NUMPY_DTYPES[part.specs[value].dtype])
        results[name] = da.blockwise(partial(_pick, name), tuple(sizes), blocks, axes, meta=meta)
    return results


def _for_any_block(part: Computation, spanned: set[int]) -> Computation:
    """The definition with a name for the size of each axis in `spanned`."""
    renamed = {}
    for spec in set(part.specs.values()):
        sizes = _by_axis(spec.shape).items()
        shape = [f"block{axis}" if axis in spanned and n != 1 else n for axis, n in sizes]
        renamed[spec] = attrs.evolve(spec, shape=shape)
    constants = {
        value: renamed[constant] if isinstance(constant, TensorSpec) else constant
        for value, constant in part.constants.items()
    }
    specs = {value: renamed[spec] for value, spec in part.specs.items()}
    return attrs.evolve(part, specs=specs, constants=constants)


def _by_axis(shape: Shape) -> dict[int, Any]:
    return dict(zip(_axes(len(shape)), shape, strict=True))


def _axes(rank: int) -> tuple[int, ...]:
    """Axes count from the end here, as they do in broadcasting."""
    return tuple(reversed(range(rank)))


def _run(program: Program, *arrays: Any) -> dict[str, Any]:
    return program(**dict(zip(program.definition.inputs, arrays, strict=True)))


def _pick(output: str, results: Any) -> Any:
    # A gradient may drop leading axes of size 1, and Dask nests one list for each.
    while isinstance(results, list):
        (results,) = results
    return results[output]


def _identity(part: Computation) -> object:
    """What Dask names the tasks by. Commands of two registries may share a name, but not an id."""
    nodes = [
        (id(node.command), node.command.name, node.params, node.inputs, node.outputs)
        for node in part.nodes
    ]
    return repr((nodes, part.inputs, part.outputs, part.specs)), part.constants
