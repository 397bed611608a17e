"""The `xp` of a reference that runs on ordinary arrays: NumPy, and what nnc adds to it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...registry.dtypes import FLOATS
from ...runtime.tensors import Array
from ..formats import float_format
from . import error_function


def maximum(a: Any, b: Any) -> Any:
    """As NumPy's, but +0 is above -0 either way round."""
    greater = np.maximum(a, b)
    if greater.dtype.kind in "biu" or greater.all():
        return greater
    return np.where((a == 0) & (b == 0), np.add(a, b), greater)


def minimum(a: Any, b: Any) -> Any:
    """As NumPy's, but -0 is below +0 either way round."""
    less = np.minimum(a, b)
    if less.dtype.kind in "biu" or less.all():
        return less
    return np.where((a == 0) & (b == 0), -np.subtract(-(a * 1.0), b, dtype=less.dtype), less)


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`minimum(maximum(x, min), max)`. A limit of None is left out."""
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def astype(x: Any, dtype: Any) -> Array:
    """nnc's cast: it rounds once, and from a float to an integer it saturates, with 0 for NaN."""
    values, target = np.asarray(x), np.dtype(dtype)
    with np.errstate(all="ignore"):
        if target.name in FLOATS:
            wide = np.float64 if values.dtype.name in FLOATS else np.longdouble
            return float_format(target).nearest(values.astype(wide)).astype(float).astype(target)
        if target.kind == "b" or values.dtype.name not in FLOATS:
            return values.astype(target)
        limits, values = np.iinfo(target), values.astype(np.float64)
        inside = np.where(values == values, values, 0).astype(target)
        inside = np.where(values <= limits.min, target.type(limits.min), inside)
        return np.where(values >= limits.max, target.type(limits.max), inside)


def _in_own_type(function: Callable[[Array], Array], x: Any) -> Array:
    values = np.asarray(x)
    wide = values.astype(np.longdouble if values.dtype == np.longdouble else np.float64, copy=False)
    with np.errstate(all="ignore"):
        result = function(wide.reshape(-1)).reshape(wide.shape)
    return result.astype(values.dtype, copy=False) if values.dtype.kind not in "biu" else result


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "maximum": maximum,
    "minimum": minimum,
    "clip": clip,
    "astype": astype,
    "erf": partial(_in_own_type, error_function.erf),
    "erfc": partial(_in_own_type, error_function.erfc),
}


def function(name: str) -> Any:
    """The function of that name on arrays."""
    return FUNCTIONS.get(name) or getattr(np, name)


class Plain:
    """The namespace. A function of Python numbers gives one, so `xp.sqrt(2)` promotes nothing."""

    def __getattr__(self, name: str) -> Any:
        found = function(name)
        return partial(_keep_weak, found) if name in _OF_CONSTANTS else found


_OF_CONSTANTS = ("sqrt", "exp", "log", "divide")


def _keep_weak(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Any:
    result = ufunc(*args, **kwargs)
    return result.item() if all(type(x) in (int, float) for x in args) else result


PLAIN = Plain()
