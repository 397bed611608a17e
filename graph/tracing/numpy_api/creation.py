"""NumPy's functions that make arrays, describe them, or work element by element."""

import math
import operator
from typing import Any

import numpy as np

from ....registry.catalog import ops
from ....registry.dtypes import FLOATS, INTEGERS
from ....registry.errors import ArgumentError, ShapeError
from ....runtime.tensors import NUMPY_DTYPES
from ..refusals import refusal
from .functions import implements, unsupported
from .operands import (
    Tensor,
    Tensors,
    as_operand,
    as_symbol,
    axes_of,
    common_type,
    converted,
    float_type,
    is_traced,
    known,
    product,
    shape_of,
    spec,
    stored,
    stretched,
    traced_in,
    type_name,
)


@implements(np.shape)
def shape(a: Tensor) -> Any:
    return a.shape


@implements(np.ndim)
def ndim(a: Tensor) -> Any:
    return a.ndim


@implements(np.size)
def size(a: Tensor, axis: Any = None) -> Any:
    return product(a.shape[each] for each in axes_of(axis, a.ndim))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    def stand_in(symbol: Any) -> Any:
        dtype = NUMPY_DTYPES[symbol.spec.dtype]
        return dtype.type(0).item() if symbol.spec.weak else dtype

    return np.result_type(
        *[stand_in(as_operand(x)) if is_traced(x) else x for x in arrays_and_dtypes]
    )


implements(np.iscomplexobj)(lambda x: False)
implements(np.isrealobj)(lambda x: True)


@implements(np.real, view=True)
def real(val: Tensor) -> Any:
    return val


@implements(np.copy)
def copy(a: Tensor, order: Any = "K") -> Any:
    return a


@implements(np.astype)
def astype(x: Tensor, dtype: Any) -> Any:
    return converted(x, dtype)


@implements(np.array)
def array(object: Tensor, dtype: Any = None) -> Any:
    return converted(object, dtype)


@implements(np.asarray, np.asanyarray, view=True)
def asarray(a: Tensor, dtype: Any = None) -> Any:
    return converted(a, dtype)


@implements(np.full_like)
def full_like(
    a: Tensor, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    dtype = a.spec.dtype if dtype is None else type_name(dtype)
    shape = a.shape if shape is None else shape_of(shape)
    if dtype == "bool" and type(fill_value) is int:
        fill_value = int(fill_value != 0)
    if type(fill_value) is int or (type(fill_value) is float and dtype in FLOATS):
        return ops.fill(a, value=fill_value, shape=shape, dtype=dtype)
    return stretched(stored(fill_value, dtype, a), shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Tensor, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Tensor, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.full)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: Tensor,
) -> Any:
    dtype = spec(as_operand(fill_value)).dtype if dtype is None else dtype
    return full_like(like, fill_value, dtype, shape=shape)


@implements(np.zeros, np.empty)
def zeros(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Tensor
) -> Any:
    return full(shape, 0, float if dtype is None else dtype, like=like)


@implements(np.ones)
def ones(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Tensor
) -> Any:
    return full(shape, 1, float if dtype is None else dtype, like=like)


def _constant(function: Any) -> Any:
    def implementation(*args: Any, like: Tensor, **kwargs: Any) -> Any:
        return as_symbol(function(*args, **kwargs), like)

    return implementation


for _function in (np.arange, np.eye, np.identity):
    implements(_function)(_constant(_function))


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    num = operator.index(num)
    ends = as_operand(start), as_operand(stop)
    dtype, beside = common_type(*ends, 1.0), next(traced_in(ends))
    start, stop = np.broadcast_arrays(*[converted(as_symbol(x, beside), dtype) for x in ends])
    counts = np.arange(num).astype(start.dtype).reshape((-1,) + (1,) * start.ndim)
    points = counts * ((stop - start) / max(num - bool(endpoint), 1)) + start
    return ops.concat(points[:-1], stop[None]) if endpoint and num > 1 else points


@implements(np.where)
def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise unsupported("numpy.where of a condition alone, whose shape depends on values,")
    return ops.where(converted(condition, bool), as_operand(x), as_operand(y))


@implements(np.select)
def select(condlist: Tensors, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise refusal("numpy.select needs a choice for each condition", ShapeError)
    choices = [as_operand(choice) for choice in (*choicelist, default)]
    result = converted(as_symbol(choices[-1], condlist[0]), common_type(*choices))
    for condition, choice in zip(condlist[::-1], choices[-2::-1], strict=True):
        result = where(condition, choice, result)
    return result


@implements(np.clip)
def clip(
    a: Tensor,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise refusal("numpy.clip takes a_min and a_max, or min and max", ArgumentError)
    low, high = (min, max) if a_min is None and a_max is None else (a_min, a_max)
    if a.spec.dtype in INTEGERS:  # a Python int past the type's range limits nothing
        low = None if type(low) is int and low < np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high > np.iinfo(a.dtype).max else high
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@implements(np.round, np.around)
def round(a: Tensor, decimals: Any = 0, out: Any = None) -> Any:
    decimals = operator.index(decimals)
    if a.spec.dtype in INTEGERS:
        return a if decimals >= 0 else converted(round(converted(a, float), decimals), a.dtype)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return ops.round(a / scale) * scale
    return ops.round(a * scale) / scale if decimals else np.rint(a)


@implements(np.nan_to_num)
def nan_to_num(x: Tensor, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.spec.dtype not in FLOATS:
        return x
    largest = float(np.nextafter(NUMPY_DTYPES[x.spec.dtype].type(math.inf), np.zeros((), x.dtype)))
    y = where(x == math.inf, largest if posinf is None else posinf, x)
    y = where(x == -math.inf, -largest if neginf is None else neginf, y)
    return converted(where(ops.isnan(x), nan, y), x.dtype)


@implements(np.isposinf)
def isposinf(x: Tensor) -> Any:
    return x == math.inf


@implements(np.isneginf)
def isneginf(x: Tensor) -> Any:
    return x == -math.inf


@implements(np.isclose)
def isclose(a: Tensor, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = as_operand(b)
    b = b * 1.0 if spec(b).weak else converted(b, float_type(b))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Tensor, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.sinc)
def sinc(x: Tensor) -> Any:
    angle = math.pi * x
    square = angle * angle
    # Near 0 the quotient's derivatives cancel, and those of the series do not.
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return ops.where(abs(angle) < 0.1, series, ops.sin(angle) / angle)


@implements(np.polyval)
def polyval(p: Tensor, x: Tensor) -> Any:
    result = zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


@implements(np.interp)
def interp(x: Tensor, xp: Tensor, fp: Tensor, left: Any = None, right: Any = None) -> Any:
    if xp.ndim != 1 or xp.shape != fp.shape or not known(xp.shape[0], "numpy.interp"):
        raise refusal("numpy.interp needs xp and fp of one length, and not empty", ShapeError)
    x, xp, fp = [converted(each, float) for each in (x, xp, fp)]
    first = ops.maximum(_rank_among(xp[:-1], x, "right") - 1, 0)
    last = ops.minimum(first + 1, len(xp) - 1)
    inside = (fp[last] - fp[first]) / (xp[last] - xp[first]) * (x - xp[first]) + fp[first]
    result = where(x < xp[0], fp[0] if left is None else left, where(x == xp[-1], fp[-1], inside))
    return where(x > xp[-1], fp[-1] if right is None else right, result)


@implements(np.searchsorted)
def _rank_among(a: Tensor, v: Tensor, side: str = "left") -> Any:
    """A binary search of all values at once, one bit of the answer at a time."""
    if a.ndim != 1 or side not in ("left", "right"):
        raise refusal("numpy.searchsorted takes a 1-D array, and left or right", ArgumentError)
    count = known(a.shape[0], "numpy.searchsorted")
    found = zeros_like(v, "int64")
    for bit in reversed(range(count.bit_length())):
        trial = ops.minimum(found + (1 << bit), count)
        entry = a[trial - 1]
        # NaN sorts last.
        is_before = (entry <= v) | (v != v) if side == "right" else ~(entry >= v) & (entry == entry)
        found = ops.where(is_before, trial, found)
    return found
