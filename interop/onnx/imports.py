"""How each standard operator becomes a call of the command whose record names it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...graph.symbols import Symbol
from ...registry.dtypes import INTEGERS
from ...registry.errors import FormatError
from ...registry.shapes import may_equal
from ...runtime.tensors import Array
from .values import quoted


class Named(NamedTuple):
    """What a name of the file stands for."""

    dtype: str
    operand: Any
    """What a command takes for it. None if it follows from a shape or axes not yet given."""
    values: Array | None = None
    """Its values, if they are known without running anything."""
    input_name: str | None = None
    """The graph input that it is."""


class Importer(Protocol):
    """What the translations below need of the reader."""

    def constant(self, values: Array) -> Named:
        """A tensor with these values."""

    def call(self, operator: str, inputs: Sequence[Named], **params: Any) -> Named:
        """The result of the command that has this operator, in the type of its last input."""

    def integers(self, named: Named, role: str) -> tuple[int, ...] | None:
        """The values of a shape or of axes; None if they wait for a call."""


def _constant(reader: Importer, **attributes: Any) -> Named:
    if len(attributes) != 1:
        raise FormatError(f"it has {len(attributes)} values, but must have one")
    ((name, value),) = attributes.items()
    dtype = None if name == "value" else "int64" if name.startswith("value_int") else "float32"
    return reader.constant(np.asarray(value, dtype))


def _divide(reader: Importer, a: Named, b: Named) -> Named:
    if a.dtype in INTEGERS:
        raise FormatError("integer Div truncates, and nnc's division of integers gives float64")
    return reader.call("Div", [a, b])


def _size(reader: Importer, x: Named) -> Named:
    return reader.call("Size", [x])._replace(dtype="int64")


def _expand(reader: Importer, x: Named, shape: Named) -> Named:
    sizes = reader.integers(shape, "shape")
    return Named(x.dtype, None) if sizes is None else reader.call("Expand", [x], shape=sizes)


def _reduce_sum(
    reader: Importer,
    x: Named,
    axes: Named | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Named:
    listed = () if axes is None else reader.integers(axes, "axes")
    if listed is None:
        return Named(x.dtype, None)
    chosen = listed if listed or noop_with_empty_axes else None
    return reader.call("ReduceSum", [x], axes=chosen, keepdims=bool(keepdims), dtype=x.dtype)


def _scatter(
    reader: Importer, data: Named, indices: Named, updates: Named, *, reduction: str = "none"
) -> Named:
    if reduction not in ("none", "add", "mul"):
        raise FormatError(f"nnc has the reductions none, add and mul, but not {quoted(reduction)}")
    if isinstance(indices.operand, Symbol):
        shape = indices.operand.shape
        if shape[-1:] != (1,):
            raise FormatError(
                f"indices of shape {shape} may run over several axes, "
                "and nnc scatters along axis 0 alone: their last dimension must be 1"
            )
        if isinstance(data.operand, Symbol) and isinstance(updates.operand, Symbol):
            rows = shape[:-1] + data.operand.shape[1:]
            if not may_equal(updates.operand.shape, rows):
                raise FormatError(f"updates has shape {updates.operand.shape}, but needs {rows}")
    if indices.values is not None:
        indices = reader.constant(indices.values[..., 0])
    else:  # summing over an axis of size 1 drops it
        indices = reader.call(
            "ReduceSum", [indices], axes=(-1,), keepdims=False, dtype=indices.dtype
        )
    operator = "ScatterND" if reduction == "none" else f"ScatterND:{reduction}"
    return reader.call(operator, [data, indices, updates])


def _same_as(operator: str) -> Callable[..., Named]:
    return lambda reader, *inputs: reader.call(operator, inputs)


TRANSLATIONS: dict[str, Callable[..., Named]] = {
    **{name: _same_as(name) for name in ("Sum", "Sub", "Neg", "Mul", "Exp", "Log", "Sqrt")},
    "Add": _same_as("Sum"),
    "Div": _divide,
    "Reciprocal": lambda reader, x: reader.call("Div", [Named(x.dtype, 1), x]),
    "Expand": _expand,
    "Size": _size,
    "Identity": lambda reader, x: x,
    "Constant": _constant,
    "ReduceSum": _reduce_sum,
    "ScatterND": _scatter,
}
"""`(reader, *inputs, **attributes) -> output`, for a node that agrees with its schema."""

ATTRIBUTES = {
    "Constant": {"value", "value_float", "value_floats", "value_int", "value_ints"},
    "ReduceSum": {"keepdims", "noop_with_empty_axes"},
    "ScatterND": {"reduction"},
}
"""Those that the translations know. One that a later opset adds is refused, not ignored."""
