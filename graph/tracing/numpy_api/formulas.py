"""Ufuncs that have no command of their own. Operands are symbols of one float type.

Each is within a few ULP over the whole range. A `where` gives the side that it discards no
gradient, so that side may be infinite or NaN.
"""

import math
from typing import Any

import numpy as np

from ....registry.catalog import ops
from .gamma import log_gamma
from .operands import Tensor

_LN2 = math.log(2)
_LARGE = 2.0**28
"""From here on, x*x + 1 and x*x - 1 round to x*x."""


def _is_negative(x: Tensor) -> Any:
    """True for -0 too."""
    return (x < 0) | (1 / x < 0)


def _negated_if(condition: Tensor, x: Tensor) -> Any:
    """Unlike `abs` and `sign`, this keeps an odd function's gradient at 0."""
    return ops.where(condition, -x, x)


def _logarithm(x: Tensor, base: int) -> Any:
    """Dividing by the nearest power of the base first makes the result exact at such powers."""
    limit = int(-math.log(np.finfo(x.spec.dtype).smallest_normal, base))
    whole = ops.round(ops.ewlog(ops.stop_gradient(x)) / math.log(base))
    whole = ops.stop_gradient(ops.clamp(whole, min=-limit, max=limit))
    return whole + ops.ewlog(x / ops.pow(base, whole)) / math.log(base)


def _cbrt(x: Tensor) -> Any:
    size = _negated_if(x < 0, x)
    root = ops.pow(size, 1 / 3)
    # 1/3 is rounded, which a Newton step makes up for.
    better = root - (root - size / (root * root)) / 3
    return ops.where((x == 0) | ops.isinf(x), x, _negated_if(x < 0, better))


def _sinh(x: Tensor) -> Any:
    """From half the argument, so that nothing overflows before the result does."""
    up, down = ops.expm1(0.5 * x), ops.expm1(-0.5 * x)
    return ops.where(abs(x) < 2.0**-30, x, 0.5 * (up - down) * (2 + up + down))


def _cosh(x: Tensor) -> Any:
    difference = ops.expm1(0.5 * x) - ops.expm1(-0.5 * x)
    return 1 + 0.5 * difference * difference


def _arcsinh(x: Tensor) -> Any:
    size = _negated_if(x < 0, x)
    square = size * size
    moderate = ops.log1p(size + square / (1 + ops.ewsqrt(1 + square)))
    return _negated_if(x < 0, ops.where(size < _LARGE, moderate, ops.ewlog(size) + _LN2))


def _arccosh(x: Tensor) -> Any:
    moderate = ops.log1p(x - 1 + ops.ewsqrt(x - 1) * ops.ewsqrt(x + 1))
    return ops.where(x < _LARGE, moderate, ops.ewlog(x) + _LN2)


def _arctanh(x: Tensor) -> Any:
    return 0.5 * (ops.log1p(x) - ops.log1p(-x))


def _arctan_to_one(x: Tensor) -> Any:
    """For |x| <= 1. Around 1/2 or 1 the argument is under 1/4, where the series is short."""
    size = _negated_if(x < 0, x)
    is_small, is_large = size < 0.25, size > 0.75
    centre = ops.where(is_small, 0, ops.where(is_large, 1, ops.fill(x, value=0.5)))
    angle = ops.where(is_large, math.pi / 4, ops.fill(x, value=math.atan(0.5)))
    rest = (size - centre) / (1 + size * centre)
    square, series = rest * rest, 0.0
    for term in range(14 if x.dtype == "float64" else 7, 0, -1):
        series = square * (1 / (2 * term + 1) - series)
    reduced = rest * (1 - series)
    return _negated_if(x < 0, ops.where(is_small, reduced, angle + reduced))


def _arctan2(y: Tensor, x: Tensor) -> Any:
    is_left, is_below = _is_negative(x), _is_negative(y)
    run, rise = _negated_if(is_left, x), _negated_if(is_below, y)
    is_steep = rise > run
    small, large = ops.where(is_steep, run, rise), ops.where(is_steep, rise, run)
    slope = ops.where(ops.isinf(small) & ops.isinf(large), 1, small / large)
    angle = _arctan_to_one(ops.where((small == 0) & (large == 0), 0, slope))
    angle = ops.where(is_steep, math.pi / 2 - angle, angle)
    return _negated_if(is_below, ops.where(is_left, math.pi - angle, angle))


def _other_side(x: Tensor) -> Any:
    return ops.ewsqrt((1 - x) * (1 + x))


def _hypot(a: Tensor, b: Tensor) -> Any:
    norm = ops.reduce_norm2(np.stack(np.broadcast_arrays(a, b)), axes=0)
    return ops.where(ops.isinf(a) | ops.isinf(b), math.inf, norm)


def _logaddexp2(a: Tensor, b: Tensor) -> Any:
    gap = ops.where((a == b) & ops.isinf(a), 0, a - b)
    smaller = ops.pow(2, _negated_if(a > b, gap))
    return ops.where(a > b, a, b) + ops.log1p(smaller) / _LN2


def _times_logarithm(x: Tensor, y: Tensor, logarithm: Tensor) -> Any:
    """0 where x is, unless y is NaN. A finite logarithm stays, as the gradient by x."""
    return ops.where((x == 0) & ~np.isfinite(logarithm) & ~ops.isnan(y), 0, x * logarithm)


def _logit(p: Tensor) -> Any:
    central = 2 * _arctanh(2 * p - 1)
    return ops.where(abs(p - 0.5) < 0.25, central, ops.ewlog(p / (1 - p)))


def _ndtr(x: Tensor) -> Any:
    """gelu(x) is x times this, and keeps its digits in the left tail."""
    return ops.where(x < -0.5, ops.gelu(x) / x, 0.5 + 0.5 * ops.erf(x * math.sqrt(0.5)))


def _huber(delta: Tensor, r: Tensor) -> Any:
    loss = ops.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return ops.where(delta < 0, math.inf, loss)


FLOAT_FORMULAS: dict[str, Any] = {
    "arccos": lambda x: _arctan2(_other_side(x), x),
    "arccosh": _arccosh,
    "arcsin": lambda x: _arctan2(x, _other_side(x)),
    "arcsinh": _arcsinh,
    "arctan": lambda x: _arctan2(x, ops.fill(x, value=1)),
    "arctan2": _arctan2,
    "arctanh": _arctanh,
    "cbrt": _cbrt,
    "copysign": lambda a, b: _negated_if(_is_negative(a) ^ _is_negative(b), a),
    "cosh": _cosh,
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "exp2": lambda x: ops.pow(2, x),
    "fabs": abs,
    "float_power": lambda a, b: ops.pow(a, b),
    "fmod": lambda a, b: _negated_if(_is_negative(a), _negated_if(_is_negative(a), a) % abs(b)),
    "heaviside": lambda x, at_zero: ops.where(x == 0, at_zero, ops.maximum(ops.sign(x), 0)),
    "hypot": _hypot,
    "log10": lambda x: _logarithm(x, 10),
    "log2": lambda x: _logarithm(x, 2),
    "logaddexp2": _logaddexp2,
    "rad2deg": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "reciprocal": lambda x: 1 / x,
    "sinh": _sinh,
    "tan": lambda x: ops.sin(x) / ops.cos(x),
    # These are scipy.special's.
    "entr": lambda x: ops.where(x < 0, -math.inf, _times_logarithm(x, x, -ops.ewlog(x))),
    "expit": lambda x: ops.sigmoid(x),
    "gammaln": log_gamma,
    "huber": _huber,
    "log_expit": lambda x: -ops.softplus(-x),
    "logit": _logit,
    "ndtr": _ndtr,
    "xlog1py": lambda x, y: _times_logarithm(x, y, ops.log1p(y)),
    "xlogy": lambda x, y: _times_logarithm(x, y, ops.ewlog(y)),
}
