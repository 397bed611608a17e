"""Makes the Dask arrays of a graph's values, with one task for each block and level of sums."""

# Dask's array functions have no annotations.
# mypy: allow-untyped-calls

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np
from dask import array as da
from dask.base import tokenize
from dask.delayed import delayed

from ...graph.builder import Builder
from ...graph.nodes import Value
from ...graph.program import Program
from ...graph.symbols import Symbol
from ...registry.catalog import builtin, ops
from ...registry.dtypes import FLOATS
from ...runtime.tensors import NUMPY_DTYPES
from .chunks import Chunking, Chunks
from .parts import Layout, Part, Piece, grid_chunks
from .tasks import Task, UnknownAxis, first_rows, identity, pick, two_rows

Grid = tuple[Chunks, ...]


class Blocks:
    """One call. `tensors` has a Dask array or an array in memory for each input of `graph`."""

    def __init__(
        self, graph: Builder, tensors: Mapping[Value, Any], outputs: Mapping[str, Symbol]
    ) -> None:
        self._graph, self._tensors = graph, {**graph.constants, **tensors}
        self._outputs = {name: symbol.value for name, symbol in outputs.items()}
        needed, nodes = set(self._outputs.values()), []
        for node in reversed(graph.nodes):
            if not needed.isdisjoint(filter(None, node.outputs)):
                nodes.append(node)
                needed.update(node.inputs)
        lazy = {value: x for value, x in tensors.items() if isinstance(x, da.Array)}
        self._chunking = Chunking(graph, nodes[::-1], lazy)
        self._sums = self._chunking.sums & needed

    def results(self) -> dict[str, Any]:
        """A Dask array for each output."""
        self._make([*sorted(self._sums), *self._outputs.values()])
        return {name: self._array(value) for name, value in self._outputs.items()}

    def _make(self, values: Iterable[Value]) -> None:
        """Give each value a tensor. Those of one level and grid share their tasks."""
        groups: dict[tuple[int, Grid], list[Value]] = {}
        for value in dict.fromkeys(values):
            if value not in self._tensors:
                node: Any = self._graph.producers[value]
                labels = self._chunking.labels.get(node, {})
                grid = tuple(grid_chunks(chunks)[0] for chunks in labels.values())
                groups.setdefault((self._chunking.levels.get(value, -1), grid), []).append(value)
        for (level, grid), results in sorted(groups.items(), key=lambda group: group[0][0]):
            part = Part(self._chunking, results)
            self._make(value for value, _ in part.taken)
            if level >= 0:
                self._map_blocks(part, grid)
            else:
                arrays = Program(part.computation).run(*[self._tensors[v] for v, _ in part.taken])
                self._tensors.update(zip(results, arrays, strict=True))

    def _array(self, value: Value, chunks: Any = -1) -> Any:
        tensor = self._tensors[value]
        return tensor if isinstance(tensor, da.Array) else da.from_array(np.asarray(tensor), chunks)

    def _map_blocks(self, part: Part, grid: Grid) -> None:
        arrays = [self._cut(piece, grid) for piece in part.taken]
        layouts = [layout for _, layout in part.taken]
        unknown = self._unknown_axes(part, arrays)
        for each in unknown:
            arrays.append(_first_rows(arrays[each.operand], each.axis))
            layouts.append(layouts[each.operand])
        cut_axes = [[(axis, *cut) for axis, cut in enumerate(each) if cut] for each in layouts]
        task = Task(Program(part.computation), cut_axes[: len(part.taken)], unknown)
        indices = [_indices(*pair, len(grid)) for pair in zip(layouts, arrays, strict=True)]
        rank = len(grid) + max(layout.count(None) for layout in part.layouts.values())
        axes = tuple(sorted({*range(rank), *chain(*indices)}))
        if lacking := tuple(sorted({*axes} - {*chain(*indices)})):
            # Dask's fusion loses blocks when an axis of `new_axes` is broadcast later.
            arrays.append(da.from_array(np.zeros((1,) * len(lacking), bool)))
            indices.append(lacking)
        blocks = da.blockwise(
            task,
            axes,
            *[item for pair in zip(arrays, indices, strict=True) for item in pair],
            name=f"nnc-{tokenize(identity(part.computation), indices, *arrays)}",
            meta=np.empty((0,) * len(axes), object),
            align_arrays=False,
        )
        for value, layout in part.layouts.items():
            spec = part.computation.specs[part.computation.outputs[str(value)]]
            self._tensors[value] = self._result(blocks, value, layout, grid, spec.dtype)

    def _cut(self, piece: Piece, grid: Grid) -> Any:
        """The array, in the chunks that the blocks take."""
        value, layout = piece
        chunks = [_chunks_of(cut, grid) if cut else -1 for cut in layout]
        array = self._array(value, tuple(chunks))
        changes = {
            axis: wanted
            for axis, (wanted, have) in enumerate(zip(chunks, array.chunks, strict=True))
            if not math.isnan(sum(have)) and have != (wanted if wanted != -1 else (sum(have),))
        }
        return array.rechunk(changes) if changes else array

    def _unknown_axes(self, part: Part, arrays: Sequence[Any]) -> list[UnknownAxis]:
        """The cut axes of unknown size that meet another size, and so may turn out to broadcast."""
        sizes: dict[int, set[Any]] = {}
        found = []
        for operand, (value, layout) in enumerate(part.taken):
            for axis, size in enumerate(self._graph.specs[value].shape):
                if cut := layout[axis]:
                    sizes.setdefault(cut.grid_axis, set()).add(size)
                    if isinstance(size, str):
                        is_cut = arrays[operand].numblocks[axis] > 1
                        found.append(UnknownAxis(operand, axis, cut.grid_axis, is_cut))
        return [each for each in found if len(sizes[each.grid_axis]) > 1]

    def _result(self, blocks: Any, value: Value, layout: Layout, grid: Grid, dtype: str) -> Any:
        spec = self._graph.specs[value]
        spare_axes = count(len(grid))
        kept = [cut.grid_axis if cut else next(spare_axes) for cut in layout]
        summed = [axis for axis in range(len(grid)) if axis not in kept]
        chunks = [
            _chunks_of(cut, grid) if cut else (math.nan if isinstance(size, str) else size,)
            for cut, size in zip(layout, spec.shape, strict=True)
        ]
        array = da.blockwise(
            partial(pick, str(value), len(summed)),
            (*summed, *kept),
            blocks,
            tuple(range(blocks.ndim)),
            name=f"nnc-result-{tokenize(blocks, value)}",
            meta=np.empty((0,) * len(summed + kept), NUMPY_DTYPES[dtype]),
            adjust_chunks=dict.fromkeys(summed, 1) | dict(zip(kept, chunks, strict=True)),
            align_arrays=False,
        )
        if not summed:
            return array
        wide = NUMPY_DTYPES["float64" if dtype in FLOATS else dtype]
        total = da.reduction(array, _add_up, _add_up, tuple(range(len(summed))), dtype=wide)
        node: Any = self._graph.producers[value]
        if node.command is builtin("reduce_mean"):
            terms = math.prod(self._graph.specs[node.inputs[0]].shape)
            total = ops.ewdiv(total, terms // max(math.prod(spec.shape), 1))
        return total if total.dtype == spec.dtype else ops.cast(total, dtype=spec.dtype)


def _indices(layout: Layout, array: Any, grid_rank: int) -> tuple[int, ...]:
    """The axis of the array of tasks for each of an operand's. Whole ones come after the grid's."""
    whole = count(grid_rank)
    pairs = zip(layout, array.numblocks, strict=True)
    return tuple(cut.grid_axis if cut and length > 1 else next(whole) for cut, length in pairs)


def _chunks_of(cut: Any, grid: Grid) -> Chunks:
    return tuple(math.nan if size is None else size * cut.factor for size in grid[cut.grid_axis])


def _add_up(shares: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Any:
    return ops.reduce_sum(shares, axes=axis, keepdims=keepdims, dtype=dtype)


def _first_rows(array: Any, axis: int) -> Any:
    """At most two rows along an axis of unknown size: enough to tell whether it has just one."""
    if array.numblocks[axis] == 1:
        return array
    heads = array.map_blocks(partial(two_rows, axis), meta=array._meta)
    distributed = sys.modules.get("distributed")
    if distributed and distributed.futures_of(array):
        rows = delayed(partial(two_rows, axis), pure=True)(heads)
    else:  # A task that depended on every block would keep them all in memory, so it reads its own.
        name = f"nnc-first-rows-{heads.name}"
        rows = delayed(partial(first_rows, heads, axis), name=name)(dask_key_name=f"{name}-read")
    known = {each: c for each, c in enumerate(array.chunks) if not math.isnan(sum(c))}
    return da.from_delayed(rows, array.shape, meta=array._meta).rechunk(known)
