"""What the implementations of NumPy's functions share: operands, axes and types."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import numpy as np

from ....registry.catalog import ops
from ....registry.dimensions import Dimension, Symbolic
from ....registry.dtypes import FLOATS, INTEGERS, dtype_name
from ....registry.errors import DTypeError, ShapeError
from ....registry.specs import WEAK_INT, TensorSpec, promote, spec_of
from ....runtime.tensors import as_input
from ..numbers import TracedNumber
from ..refusals import refusal

Tensor = Annotated[Any, "tensor"]
"""A symbol. An implementation gets one for a parameter of this type, whatever the caller gave."""

Tensors = Annotated[Any, "tensors"]
"""A list of symbols, likewise."""

_HALVES = ("float16", "bfloat16")


def is_traced(value: Any) -> bool:
    """Whether this is a symbol or a traced number."""
    return hasattr(type(value), "__nnc_symbol__")


def traced_in(values: Iterable[Any]) -> Iterator[Any]:
    """The symbols and traced numbers among these values and their nested lists."""
    for value in values:
        if is_traced(value):
            yield value
        elif isinstance(value, list | tuple):
            yield from traced_in(value)


def as_operand(value: Any) -> Any:
    """A symbol, an array or a Python number."""
    if type(value) is TracedNumber:
        return value.symbol
    if is_traced(value):
        return value
    if isinstance(value, list | tuple) and any(True for _ in traced_in(value)):
        first = as_operand(next(traced_in(value)))
        return np.stack([as_symbol(item, first) for item in value])
    if value is None or isinstance(value, TensorSpec):
        raise refusal(f"expected an array or a number, not {value}", DTypeError)
    return as_input(value)


def as_symbol(value: Any, beside: Any) -> Any:
    """What `np.asarray` would give, as a symbol in the graph of `beside`."""
    value = as_operand(value)
    if not is_traced(value):
        beside = as_operand(beside)
        return type(beside)(beside.graph, beside.graph.value_of(np.asarray(value)))
    return ops.cast(value, dtype=value.spec.dtype) if value.spec.weak else value


def spec(operand: Any) -> TensorSpec:
    """The spec of what `as_operand` returns."""
    return operand.spec if is_traced(operand) else spec_of(operand)


def type_name(dtype: Any) -> str:
    """The name of a type, in any spelling that NumPy takes."""
    try:
        return dtype_name(dtype if dtype == "bfloat16" else np.dtype(dtype))
    except TypeError as error:
        raise refusal(str(error), DTypeError) from None


def common_type(*operands: Any) -> str:
    """`np.result_type`."""
    return promote(spec(operand) for operand in operands)


def converted(x: Any, dtype: Any) -> Any:
    """A symbol or an array in that type; as it is if `dtype` is None."""
    if dtype is None or (spec(x).dtype == type_name(dtype) and not spec(x).weak):
        return x
    return ops.cast(x, dtype=type_name(dtype))


def stored(value: Any, dtype: str, beside: Any) -> Any:
    """A symbol in that type. As in NumPy, a Python int must fit it, where an array would wrap."""
    value = as_operand(value)
    if dtype in INTEGERS and spec(value) == WEAK_INT:
        return ops.ewsum(ops.fill(as_operand(beside), value=0, shape=(), dtype=dtype), value)
    return converted(as_symbol(value, beside), dtype)


def float_type(x: Any) -> str:
    """The type in which NumPy takes the mean of `x`."""
    return spec(x).dtype if spec(x).dtype in FLOATS else "float64"


def working_type(dtype: str) -> str:
    """The 16-bit floats go through several steps in float32, and round once."""
    return "float32" if dtype in _HALVES else dtype


def axis_of(axis: Any, rank: int) -> int:
    """An axis, counted from 0."""
    index = operator.index(axis)
    if not -rank <= index < rank:
        raise refusal(f"axis {index} is out of range for {rank} dimensions", ShapeError)
    return index % rank


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis or several, counted from 0. None stands for all."""
    if axes is None:
        return tuple(range(rank))
    found = tuple(axis_of(axis, rank) for axis in (axes if np.iterable(axes) else [axes]))
    if len(set(found)) < len(found):
        raise refusal(f"the axes {axes} repeat one", ShapeError)
    return found


def integer_of(size: Any) -> Any:
    """An integer, or a dimension's name."""
    return size if isinstance(size, str) else operator.index(size)


def shape_of(shape: Any) -> tuple[Any, ...]:
    """A size or several, as a tuple."""
    is_single = isinstance(shape, str) or not np.iterable(shape)
    return tuple(map(integer_of, [shape] if is_single else shape))


def known(size: Dimension, purpose: str) -> int:
    """A size that must not be a name."""
    if isinstance(size, str):
        raise refusal(f"{purpose} needs a size in place of the dimension {size!r}", ShapeError)
    return size


def product(sizes: Iterable[Any]) -> Any:
    """The product of sizes and names."""
    return math.prod(sizes)


def as_count(size: Dimension, beside: Any, dtype: str = "int64") -> Any:
    """A size as an operand: a Python number, or a symbol if it is a name."""
    if isinstance(size, int):
        return size
    return ops.fill(beside, value=size, shape=(), dtype=dtype)


def with_sizes(operands: Sequence[Any]) -> Sequence[Any]:
    """Operands in which each named size is a symbol, of the type that a Python int would take."""
    if Symbolic not in map(type, operands):
        return operands
    others = [as_operand(x) for x in operands if x is not None and type(x) is not Symbolic]
    beside, dtype = next(filter(is_traced, others)), common_type(*others, 1)
    return [as_count(x, beside, dtype) if type(x) is Symbolic else x for x in operands]


def positions(size: Dimension, beside: Any) -> Any:
    """`np.arange(size)`, for a name too."""
    if isinstance(size, int):
        return np.arange(size)
    ones = ops.fill(beside, value=1, shape=(size,), dtype="int64")
    return ops.cumsum(ones, axis=0, exclusive=True)


def stretched(x: Any, shape: tuple[Dimension, ...]) -> Any:
    """`x` broadcast to just this shape."""
    if x.shape == shape:
        return x
    result = ops.broadcast_to(x, shape=shape)
    sizes = zip(result.shape, shape, strict=False)
    if result.ndim != len(shape) or any(isinstance(a, int) and a != b for a, b in sizes):
        raise refusal(f"shape {x.shape} does not broadcast to {shape}", ShapeError)
    return result


def reshaped(x: Any, shape: Iterable[Any]) -> Any:
    """`reshape`, with no node if the shape is the same."""
    shape = tuple(shape)
    return x if x.shape == shape else ops.reshape(x, shape=shape)


def permuted(x: Any, axes: Iterable[int]) -> Any:
    """`transpose`, with no node if the order is the same."""
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else ops.transpose(x, axes=axes)


def along(x: Any, axis: int, start: Any, stop: Any, step: int | None = None) -> Any:
    """A slice of one axis."""
    return x[(slice(None),) * axis + (slice(start, stop, step),)]
