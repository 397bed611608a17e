"""NumPy's reductions, statistics and differences."""

import builtins
import math
import operator
from typing import Any

import numpy as np

from ....registry.catalog import ops
from ....registry.dtypes import FLOATS
from ....registry.errors import ArgumentError, ShapeError
from ..refusals import refusal
from .functions import implements, unsupported
from .operands import (
    Tensor,
    along,
    as_count,
    as_operand,
    as_symbol,
    axes_of,
    axis_of,
    common_type,
    converted,
    float_type,
    is_traced,
    known,
    permuted,
    product,
    reshaped,
    stored,
    stretched,
    type_name,
    working_type,
)


def _over(a: Tensor, axis: Any, keepdims: Any) -> dict[str, Any]:
    """The parameters of a reduction command."""
    return {"axes": None if axis is None else axes_of(axis, a.ndim), "keepdims": bool(keepdims)}


def _only(a: Tensor, where: Any, otherwise: Any) -> Any:
    """`a`, with `otherwise` for the elements that `where=` leaves out."""
    if where is True:
        return a
    mask = stretched(converted(as_symbol(where, a), bool), a.shape)
    return ops.where(mask, a, converted(as_symbol(otherwise, a), a.dtype))


def _count(a: Tensor, axis: Any, keepdims: Any, where: Any, dtype: str) -> Any:
    if where is True:
        return as_count(product(a.shape[i] for i in axes_of(axis, a.ndim)), a, dtype)
    return converted(
        count_nonzero(stretched(as_symbol(where, a), a.shape), axis, keepdims=keepdims), dtype
    )


def _fold(command: str, combine: Any, identity: int) -> Any:
    def implementation(
        a: Tensor,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        name = None if dtype is None else type_name(dtype)
        a = _only(converted(a, name), where, identity)
        result = getattr(ops, command)(a, dtype=name, **_over(a, axis, keepdims))
        return result if initial is None else combine(result, stored(initial, result.spec.dtype, a))

    return implementation


sum = implements(np.sum)(_fold("reduce_sum", np.add, 0))
prod = implements(np.prod)(_fold("reduce_prod", np.multiply, 1))


def _extreme(command: str, combine: Any) -> Any:
    def implementation(
        a: Tensor,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        reduce, params = getattr(ops, command), _over(a, axis, keepdims)
        if initial is not None:
            initial = stored(initial, a.spec.dtype, a)
            return combine(reduce(_only(a, where, initial), allow_empty=True, **params), initial)
        if where is not True:
            raise refusal("a maximum or minimum with where= needs initial= too", ArgumentError)
        return reduce(a, **params)

    return implementation


max = implements(np.max, np.amax)(_extreme("reduce_max", np.maximum))
min = implements(np.min, np.amin)(_extreme("reduce_min", np.minimum))


def _position(command: str) -> Any:
    def implementation(a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
        axis = None if axis is None else operator.index(axis)
        return getattr(ops, command)(a, axis=axis, keepdims=bool(keepdims))

    return implementation


implements(np.argmax)(_position("argmax"))
implements(np.argmin)(_position("argmin"))


def _truth(command: str, identity: bool) -> Any:
    def implementation(
        a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        a = _only(converted(a, bool), where, identity)
        return getattr(ops, command)(a, allow_empty=True, **_over(a, axis, keepdims))

    return implementation


implements(np.any)(_truth("reduce_max", False))
implements(np.all)(_truth("reduce_min", True))


@implements(np.count_nonzero)
def count_nonzero(a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum(converted(a, bool), axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def _result_type(a: Tensor, dtype: Any) -> str:
    if dtype is not None and type_name(dtype) not in FLOATS:
        raise unsupported("a mean or variance in an integer dtype=")
    return float_type(a) if dtype is None else type_name(dtype)


@implements(np.mean)
def mean(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    name = _result_type(a, dtype)
    if where is True:
        return ops.reduce_mean(a, dtype=name, **_over(a, axis, keepdims))
    total = sum(a, axis, "float64", keepdims=keepdims, where=where)
    return converted(total / _count(a, axis, keepdims, where, "float64"), name)


def _spread(finish: Any) -> Any:
    def implementation(
        a: Tensor,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        correction: Any = 0,
    ) -> Any:
        name = _result_type(a, dtype)
        a = converted(a, working_type(name))
        deviation = _only(a - mean(a, axis, keepdims=True, where=where), where, 0)
        freedom = _count(a, axis, keepdims, where, a.spec.dtype) - (ddof + correction)
        freedom = ops.maximum(freedom, 0) if is_traced(freedom) else builtins.max(freedom, 0)
        return converted(finish(deviation, freedom, _over(a, axis, keepdims)), name)

    return implementation


def _variance(deviation: Tensor, freedom: Any, over: dict[str, Any]) -> Any:
    return ops.reduce_sum(deviation * deviation, **over) / freedom


def _standard_deviation(deviation: Tensor, freedom: Any, over: dict[str, Any]) -> Any:
    """A norm does not overflow, and has a gradient where all elements are equal."""
    root = ops.ewsqrt(converted(as_symbol(freedom, deviation), deviation.dtype))
    return ops.reduce_norm2(deviation, **over) / root


implements(np.var)(_spread(_variance))
implements(np.std)(_spread(_standard_deviation))


def _skipping_nan(reduce: Any) -> Any:
    def implementation(a: Tensor, *args: Any, where: Any = True, **keywords: Any) -> Any:
        return reduce(a, *args, where=(a == a) & where, **keywords)

    return implementation


for _function, _plain in [
    (np.nansum, np.sum),
    (np.nanprod, np.prod),
    (np.nanmean, np.mean),
    (np.nanvar, np.var),
    (np.nanstd, np.std),
]:
    implements(_function)(_skipping_nan(_plain))


def _extreme_skipping_nan(reduce: Any, identity: float) -> Any:
    def implementation(a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
        if a.spec.dtype not in FLOATS:
            return reduce(a, axis, keepdims=keepdims)
        result = reduce(ops.where(a == a, a, identity), axis, keepdims=keepdims)
        return ops.where(np.any(a == a, axis, keepdims=keepdims), result, math.nan)

    return implementation


implements(np.nanmax)(_extreme_skipping_nan(max, -math.inf))
implements(np.nanmin)(_extreme_skipping_nan(min, math.inf))


@implements(np.average)
def average(
    a: Tensor,
    axis: Any = None,
    weights: Tensor = None,
    returned: bool = False,
    *,
    keepdims: Any = False,
) -> Any:
    if weights is None and not returned:
        return mean(a, axis, keepdims=keepdims)
    weights = np.ones_like(a) if weights is None else weights
    if weights.shape != a.shape:
        axes = axes_of(axis, a.ndim)
        if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
            raise refusal("the weights need the shape of the array, or of its axis=", ShapeError)
        weights = permuted(weights, sorted(range(len(axes)), key=axes.__getitem__))
        weights = reshaped(weights, [n if i in axes else 1 for i, n in enumerate(a.shape)])
    dtype = common_type(converted(a, float_type(a)), weights)
    total = sum(weights, axis, dtype, keepdims=keepdims)
    result = sum(converted(a, dtype) * weights, axis, keepdims=keepdims) / total
    return (result, stretched(total, result.shape)) if returned else result


@implements(np.cov)
def cov(
    m: Tensor, y: Tensor = None, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Any:
    if builtins.any(x is not None and x.ndim > 2 for x in (m, y)):
        raise refusal("numpy.cov takes one or two dimensions", ShapeError)
    tables = [x if rowvar or x.ndim < 2 else x.T for x in (m, y) if x is not None]
    rows = converted(np.vstack(tables), float)
    rows = rows - mean(rows, 1, keepdims=True)
    freedom = as_count(rows.shape[1], rows) - (int(not bias) if ddof is None else ddof)
    result = rows @ rows.T / freedom
    return result[0, 0] if result.shape == (1, 1) else result


@implements(np.corrcoef)
def corrcoef(x: Tensor, y: Tensor = None, rowvar: bool = True) -> Any:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviation = ops.ewsqrt(np.diagonal(covariance))
    return np.clip(covariance / deviation[:, None] / deviation, -1, 1)


@implements(np.bincount)
def bincount(x: Any, weights: Tensor = None, minlength: Any = 0) -> Any:
    """Traced bins cannot decide the length, so they must all be under `minlength`."""
    x, length = as_operand(x), operator.index(minlength)
    if not is_traced(x):
        length = len(np.bincount(x, minlength=length))
    elif not length:
        raise refusal("numpy.bincount of traced bins needs minlength=", ArgumentError)
    if np.ndim(x) != 1 or (weights is not None and weights.shape != x.shape):
        raise refusal("numpy.bincount takes a vector, and a weight for each element", ShapeError)
    terms = np.ones_like(x, np.int64) if weights is None else converted(weights, float)
    bins = np.where(x < 0, length, x.astype(np.int64, casting="safe"))  # out of range too
    add = ops.scatter_add if weights is None else ops.index_add
    return add(np.zeros_like(terms, shape=length), bins, terms)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Tensor, *args: Any, **kwargs: Any) -> Any:
    axis = axis_of(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    outer = rows.shape[:-1]
    results = [func1d(row, *args, **kwargs) for row in rows.reshape(product(outer), -1)]
    results = [converted(as_symbol(x, arr), as_symbol(results[0], arr).dtype) for x in results]
    joined = np.stack(results).reshape(outer + results[0].shape)
    return np.moveaxis(joined, range(len(outer), joined.ndim), range(axis, axis + results[0].ndim))


@implements(np.cumsum)
def cumsum(a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    name = None if dtype is None else type_name(dtype)
    axis = None if axis is None else operator.index(axis)
    return ops.cumsum(converted(a, name), axis=axis, dtype=name)


@implements(np.cumprod)
def cumprod(a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """In order, as NumPy does it, so that the same partial products overflow."""
    a, axis = (a.ravel(), 0) if axis is None else (a, axis_of(axis, a.ndim))
    a = converted(a, prod(a, dtype=dtype).dtype)
    products = [along(a, axis, 0, 1)]
    for index in range(1, known(a.shape[axis], "numpy.cumprod")):
        products.append(products[-1] * along(a, axis, index, index + 1))
    return ops.concat(*products, axis=axis)


@implements(np.diff)
def diff(
    a: Tensor, n: Any = 1, axis: Any = -1, prepend: Tensor = None, append: Tensor = None
) -> Any:
    axis, n = axis_of(axis, a.ndim), operator.index(n)
    if n < 0:
        raise refusal(f"numpy.diff takes an order from 0 up, not {n}", ArgumentError)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [x if x.ndim else stretched(x, edge) for x in (prepend, a, append) if x is not None]
        a = ops.concat(*parts, axis=axis)
    for _ in range(n):
        later, earlier = along(a, axis, 1, None), along(a, axis, None, -1)
        a = later != earlier if a.dtype == "bool" else later - earlier
    return a


@implements(np.gradient)
def gradient(f: Tensor, *varargs: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, f.ndim)
    spacings = (varargs or (1.0,)) * (len(axes) if len(varargs) < 2 else 1)
    if len(spacings) != len(axes) or builtins.any(map(np.ndim, spacings)):
        raise unsupported("numpy.gradient with other than one number as each axis's spacing")
    f, slopes = converted(f, float_type(f)), []
    for each, spacing in zip(axes, spacings, strict=True):
        if f.shape[each] in (0, 1):
            raise refusal("numpy.gradient needs two points or more on each axis", ShapeError)
        first, last = [diff(along(f, each, *ends), 1, each) for ends in [(0, 2), (-2, None)]]
        inner = (along(f, each, 2, None) - along(f, each, None, -2)) / 2
        slopes.append(converted(ops.concat(first, inner, last, axis=each) / spacing, f.dtype))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(y: Tensor, x: Tensor = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    given, axis = axis, axis_of(axis, y.ndim)
    if x is not None:
        dx = diff(x)[(..., *[None] * (y.ndim - axis - 1))] if x.ndim == 1 else diff(x, 1, given)
    return sum(dx * (along(y, axis, 1, None) + along(y, axis, None, -1)) / 2.0, axis)


@implements(np.linalg.vector_norm)
def vector_norm(x: Tensor, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x, over = converted(x, float_type(x)), _over(x, axis, keepdims)
    if isinstance(ord, str):
        raise refusal(f"a vector has no norm {ord!r}", ArgumentError)
    if ord == 2:
        return ops.reduce_norm2(x, **over)
    if ord in (math.inf, -math.inf):
        return (ops.reduce_max if ord > 0 else ops.reduce_min)(abs(x), **over)
    if ord == 0:
        return converted(ops.reduce_sum(x != 0, **over), x.dtype)
    return converted(ops.reduce_sum(abs(x) ** ord, **over) ** (1 / ord), x.dtype)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Tensor, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, axes = converted(x, float_type(x)), axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise refusal("numpy.linalg.norm is over one axis or two", ShapeError)
    if ord is None or len(axes) == 1 or ord == "fro":
        is_plain = ord is None or len(axes) == 2
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if is_plain else ord)
    matrices = np.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        terms = ops.svd(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        terms = sum(abs(matrices), -2 if abs(ord) == 1 else -1)
    else:
        raise refusal(f"a matrix has no norm {ord!r}", ArgumentError)
    result = (sum if ord == "nuc" else max if ord > 0 else min)(terms, -1)
    return np.expand_dims(result, axes) if keepdims else result
