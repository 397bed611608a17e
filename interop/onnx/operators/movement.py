"""Operators that make tensors, or move their elements."""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....graph.graph import Graph
from ....graph.symbols import Symbol
from ....registry.catalog import ops
from ....registry.dimensions import MAX_DIMENSION, maximum, minimum
from ....registry.dtypes import FLOATS
from ....registry.errors import FormatError, ShapeError
from ....runtime.tensors import Array
from .table import Operator, Table, as_type, distinct_axes, from_front, require_sizes

TABLE = Table(
    Concat=Operator(lambda *inputs, axis: ops.concat(*inputs, axis=axis)),
    Expand=Operator(lambda x, shape: ops.broadcast_to(x, shape=shape), known=("shape",)),
    Transpose=Operator(lambda x, perm=None: ops.transpose(x, axes=perm)),
)


def positions(graph: Graph, count: Any) -> Symbol:
    """0, 1, ... up to `count`, which may be a name. It takes no memory until the program runs."""
    ones = ops.broadcast_to(graph.constant(np.int64(1)), shape=(count,))
    return ops.cumsum(ones, axis=0, exclusive=True)


@TABLE.add("Constant")
def constant(
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    given = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    given += [(value_int, "i8"), (value_ints, "i8")]
    arrays = [np.asarray(values, dtype) for values, dtype in given if values is not None]
    if len(arrays) != 1:
        raise FormatError(f"it has {len(arrays)} values, but must have one")
    return arrays[0]


@TABLE.add("ConstantOfShape", known="input")
def constant_of_shape(*, input: Sequence[Any], value: Array | None = None, graph: Graph) -> Symbol:
    element = np.zeros((), "float32") if value is None else value
    if element.size != 1:
        raise FormatError(f"its value has {element.size} elements, but must have one")
    return ops.broadcast_to(graph.constant(element.reshape(())), shape=input)


@TABLE.add("Flatten")
def flatten(x: Symbol, axis: int) -> Symbol:
    cut = x.ndim if axis == x.ndim else from_front(axis, x.ndim)
    return ops.reshape(x, shape=(math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@TABLE.add("Pad", known="pads constant_value axes")
def pad(
    x: Symbol,
    *,
    pads: Sequence[Any],
    mode: str,
    constant_value: float = 0,
    value: float | None = None,
    axes: Sequence[int] | None = None,
) -> Symbol:
    require_sizes(constant_value, *axes or ())
    if len(pads) != 2 * (x.ndim if axes is None else len(axes)):
        raise ShapeError(f"it has {len(pads)} pads, but needs two for each axis")
    filler = constant_value if value is None else value
    if mode != "constant":
        return ops.pad(x, pads=pads, axes=axes, mode=mode)
    grown = [maximum(width, 0) for width in pads]
    y = ops.pad(x, pads=grown, axes=axes, value=filler)
    # ONNX lets one side crop into the padding of the other.
    return y if grown == list(pads) else ops.pad(y, [minimum(n, 0) for n in pads], axes=axes)


@TABLE.add("Range", known="start limit delta")
def arange(
    *, start: Any, limit: Any, delta: Any, stash_type: int = 1, graph: Graph, dtype: str
) -> Symbol:
    require_sizes(start, delta)
    if not delta or (dtype in FLOATS and not math.isfinite((limit - start) / delta)):
        raise ShapeError(f"steps of {delta} never lead from {start} to {limit}")
    if dtype in FLOATS:
        count = math.ceil((limit - start) / delta)
    else:
        count = (limit - start + delta - 1) // delta if delta > 0 else -((limit - start) // -delta)
    return as_type(positions(graph, maximum(count, 0)) * delta + start, dtype)


@TABLE.add("Reshape", known="shape")
def reshape(x: Symbol, shape: Sequence[Any], allowzero: int = 0) -> Symbol:
    if not allowzero:
        shape = [x.shape[from_front(i, x.ndim)] if n == 0 else n for i, n in enumerate(shape)]
    return ops.reshape(x, shape=shape)


@TABLE.add("Shape", reads_values=False)
def shape_of(x: Symbol, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], object)


@TABLE.add("Size", reads_values=False)
def size_of(x: Symbol) -> Any:
    sizes = [size for size in x.shape if isinstance(size, int)]
    return np.array(math.prod(sizes), object) if len(sizes) == x.ndim else ops.size(x)


@TABLE.add("Slice", known="starts ends axes steps")
def slice_of(
    x: Symbol,
    *,
    starts: Sequence[Any],
    ends: Sequence[Any],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> Symbol:
    axes = distinct_axes(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else steps
    require_sizes(*steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError("its starts, ends, axes and steps differ in length")
    # Going backwards from before the first element, Python takes nothing and ONNX takes that one.
    starts = [
        maximum(start, -x.shape[axis]) if step < 0 and start != -1 else start
        for start, axis, step in zip(starts, axes, steps, strict=True)
    ]
    ends = [None if end == MAX_DIMENSION and n > 0 else end for end, n in zip(ends, steps)]  # noqa: B905
    return ops.slice(x, starts=starts, ends=ends, axes=axes, steps=steps)


@TABLE.add("Split", known="split")
def split_into(
    x: Symbol,
    *,
    axis: int,
    split: Sequence[Any] | None = None,
    num_outputs: int | None = None,
    output_count: int,
) -> list[Symbol]:
    size: Any = x.shape[from_front(axis, x.ndim)]
    require_sizes(size, *split or ())
    if split is None:
        part = -(-size // output_count)
        last = part if num_outputs is None else size - part * (output_count - 1)
        split = [part] * (output_count - 1) + [last]
    counts_agree = len(split) == output_count and num_outputs in (None, output_count)
    if not counts_agree or sum(split) != size or min(split) < 0:
        raise ShapeError(f"an axis of {size} does not split into {output_count} parts of {split}")
    ends = np.cumsum(split).tolist()
    return [
        ops.slice(x, starts=[end - length], ends=[end], axes=[axis])
        for end, length in zip(ends, split, strict=True)
    ]


@TABLE.add("Squeeze", known="axes")
def squeeze(x: Symbol, axes: Sequence[int] | None = None) -> Symbol:
    if axes is None:
        require_sizes(*x.shape)
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = distinct_axes(axes, x.ndim)
    require_sizes(*[x.shape[axis] for axis in dropped])
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"the axes {tuple(axes)} of {x.shape} are not all of size 1")
    return ops.reshape(x, shape=[n for axis, n in enumerate(x.shape) if axis not in dropped])


@TABLE.add("Tile", known="repeats")
def tile(x: Symbol, repeats: Sequence[Any]) -> Symbol:
    if len(repeats) != x.ndim:
        raise ShapeError(f"it has {len(repeats)} repeats for a tensor of rank {x.ndim}")
    for axis, count in enumerate(repeats):
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            once = ops.reshape(x, shape=(*before, 1, size, *after))
            copies = ops.broadcast_to(once, shape=(*before, count, size, *after))
            x = ops.reshape(copies, shape=(*before, count * size, *after))
    return x


@TABLE.add("Trilu")
def triangle(x: Symbol, k: Any = None, *, upper: int, graph: Graph) -> Symbol:
    if x.ndim < 2 or (k is not None and math.prod(k.shape) != 1):
        raise ShapeError("it needs a tensor of rank 2 or more, and one number for k")
    rows, columns = x.shape[-2:]
    diagonal = positions(graph, columns) - ops.reshape(positions(graph, rows), shape=(rows, 1))
    first = 0 if k is None else ops.reshape(k, shape=())
    kept = ops.greater_equal(diagonal, first) if upper else ops.less_equal(diagonal, first)
    return ops.where(kept, x, np.zeros((), x.dtype))


@TABLE.add("Unsqueeze", known="axes")
def unsqueeze(x: Symbol, axes: Sequence[int]) -> Symbol:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return ops.reshape(x, shape=shape)
