"""The logarithm of the gamma function, which most likelihoods need, as a formula in commands."""

import math
from typing import Any

from ....registry.catalog import ops
from .operands import Tensor

_EULER = 0.5772156649015329
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 10.5


def _zeta_past_one(k: int) -> float:
    """The sum of n**-k from n = 2, with Euler and Maclaurin's terms for its tail."""
    end = 256
    tail = end / (k - 1) + 0.5 + k / (12 * end) - k * (k + 1) * (k + 2) / (720 * end**3)
    return math.fsum([*(1 / n**k for n in range(2, end)), tail / end**k])


def _polynomial(coefficients: Any, x: Tensor) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _of_positive(x: Tensor) -> Any:
    """Taylor's series at 2 and the recurrence keep the digits near the zeros at 1 and 2."""
    taylor = [1 - _EULER, *((-1) ** k * _zeta_past_one(k) / k for k in range(2, 28))]
    whole = ops.round(ops.stop_gradient(x))
    z = x - whole
    factors = ops.where(whole > 2, z + 2, 1)
    for n in range(3, int(_STIRLING_FROM)):
        factors = ops.where(whole > n, factors * (z + n), factors)
    below_two = ops.where(whole < 1, ops.ewlog(x), 0) + ops.log1p(z)
    small = z * _polynomial(taylor, z) + ops.where(whole < 2, -below_two, ops.ewlog(factors))
    inverse = 1 / x
    rest = 0.5 * math.log(2 * math.pi) - 0.5 + inverse * _polynomial(_STIRLING, inverse * inverse)
    return ops.where(x < _STIRLING_FROM, small, (x - 0.5) * (ops.ewlog(x) - 1) + rest)


def log_gamma(x: Tensor) -> Any:
    """log(abs(gamma(x))). Negative arguments are reflected, and cancel near their zeros."""
    x = ops.cast(x, dtype="float64")
    size = ops.where(x < 0, -x, x)
    direct = _of_positive(size)
    sine = abs(ops.sin(math.pi * (size - ops.round(ops.stop_gradient(size)))))
    reflected = math.log(math.pi) - ops.ewlog(sine) - ops.ewlog(size) - direct
    reflected = ops.where(size < 2.0**-60, direct, ops.where(sine == 0, math.inf, reflected))
    return ops.where(ops.isinf(x), x, ops.where(x < 0, reflected, direct))
