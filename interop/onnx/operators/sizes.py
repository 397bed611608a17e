"""Arithmetic on shapes, done while a model is read.

Exporters compute a shape with nodes: Shape, then Gather, Concat and the like. On short int64 lists
these run here, on NumPy arrays of objects, so that an element may be a named dimension.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ....registry.dimensions import maximum, minimum
from ....registry.specs import MAX_RANK
from ....runtime.tensors import Array

MOST_SIZES = 2 * MAX_RANK
"""The longest list that describes a tensor: Pad has two numbers for each axis."""


class _UndecidedError(ValueError):
    """The answer depends on the size that a name takes."""


def _is_size(a: Any) -> bool:
    return bool(maximum(a, 0) == a)


def _equal(a: Any, b: Any) -> bool:
    if a == b or not (isinstance(a, str) or isinstance(b, str)):
        return bool(a == b)
    if (a == -1 and _is_size(b)) or (b == -1 and _is_size(a)):
        return False
    raise _UndecidedError


def _quotient(a: Any, b: Any) -> Any:
    # ONNX truncates, and Python rounds down.
    if not (_is_size(a) and _is_size(b)) and a % b != 0:
        raise _UndecidedError
    return a // b


def _remainder(a: Any, b: Any) -> Any:
    return a - b * _quotient(a, b)


def _each(function: Callable[[Any, Any], Any]) -> Callable[[Array, Array], Any]:
    return lambda a, b: np.frompyfunc(function, 2, 1)(a, b)


def _slice(x: Array, starts: Array, ends: Array, axes: Any = (0,), steps: Any = (1,)) -> Array:
    (start,), (end,), (axis,), (step,) = starts, ends, axes, steps
    if axis not in (0, -1) or (step < 0 and start < -len(x)):
        raise _UndecidedError
    return x[start:end:step]


def _cast(x: Array, to: int, **_: Any) -> Array:
    if to != TensorProto.INT64 or any(type(element) is bool for element in x.flat):
        raise _UndecidedError
    return x


def _filled(shape: Array, value: Array) -> Array:
    (count,) = shape
    if value.dtype != np.int64 or not 0 <= count <= MOST_SIZES:
        raise _UndecidedError
    return np.full(count, value.item(), object)


_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": _each(operator.add),
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": _filled,
    "Div": _each(_quotient),
    "Equal": _each(_equal),
    "Gather": lambda x, indices, axis=0: np.take(x, indices.astype(np.int64), axis),
    "Identity": lambda x: x,
    "Max": _each(maximum),
    "Min": _each(minimum),
    "Mod": lambda a, b, fmod: _each(_remainder if fmod else operator.mod)(a, b),
    "Mul": _each(operator.mul),
    "Reshape": lambda x, shape, allowzero=0: x.reshape(shape.tolist()),
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, axes if axes is None else tuple(axes)),
    "Sub": _each(operator.sub),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}


def is_sizes(values: Array | None) -> bool:
    """Whether these may be a shape, a part of one, or a comparison of shapes."""
    if values is None or values.ndim > 1 or values.size > MOST_SIZES:
        return False
    return values.dtype.kind in "Ob" or values.dtype == np.int64


def fold(name: str, inputs: Sequence[Array | None], attributes: Mapping[str, Any]) -> Array | None:
    """A node's result, or None to leave it to its translation, which also reports its faults."""
    if name not in _FOLDS or not all(map(is_sizes, inputs)):
        return None
    try:
        objects = [np.asarray(values, object) for values in inputs]
        result = np.asarray(_FOLDS[name](*objects, **attributes), object)
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None
    fits = all(isinstance(size, str) or -(2**63) <= size < 2**63 for size in result.flat)
    return result if fits and is_sizes(result) else None
