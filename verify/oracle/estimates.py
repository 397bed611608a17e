"""Wider floats that carry a bound on their own error, and so prove when they are enough."""

from functools import cached_property
from typing import Any

import numpy as np

from ...runtime.tensors import Array
from .operands import COMPARISONS, SIGN_CHANGES, SMOOTH, Operand

LIBRARY_ULP = 4
"""What NumPy's exp, log and the like may be off by in the wide type. They are under 1 or near."""

_FIRST_ORDER = 2.0**-20
"""Errors are propagated to first order. Past this size, they count as unknown."""


def wide_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """The type of the estimates. Where long double is double, float64 is all left to mpmath."""
    return np.longdouble if dtype.itemsize == 8 else np.float64


class Estimate(Operand):
    """Values, and a bound on their relative error: infinite or NaN where none is known.

    The bound leaves out an overflow or underflow of the last operation, which the narrower
    type shares. It is a scalar for as long as it can be.
    """

    def __init__(self, value: Array, error: Any = 0.0) -> None:
        self.value = value
        self.error = error
        self.is_exact = np.ndim(error) == 0 and error == 0

    def of(self, value: Any) -> "Estimate":
        return Estimate(np.asarray(value, self.value.dtype))

    @cached_property
    def carried(self) -> Any:
        """The bound when these values go into another operation."""
        if self.is_exact:
            return 0.0
        info, size = np.finfo(self.value.dtype), abs(self.value)
        known = (size >= info.smallest_normal) & (size <= info.max) & (self.error < _FIRST_ORDER)
        return np.where(known | (self.error == 0), self.error, np.inf)

    def apply(self, name: str, *operands: "Estimate") -> "Estimate":
        value = getattr(np, name)(*(operand.value for operand in operands))
        first, last = operands[0], operands[-1]
        exact = first.is_exact and last.is_exact
        eps = float(np.finfo(self.value.dtype).eps)
        if name in SIGN_CHANGES:
            return Estimate(value, first.error)
        if name == "where":
            chosen = np.where(first.value, operands[1].error, last.error)
            return Estimate(value, np.where(first.carried < 1, chosen, np.inf))
        if name in SMOOTH:
            inherited = 0.0 if exact else _magnified(name, first, value)
            return Estimate(value, inherited + LIBRARY_ULP * eps)
        if name in ("multiply", "divide") or (exact and name not in COMPARISONS):
            return Estimate(value, first.carried + last.carried + eps)
        slack = 0.0 if exact else sum(abs(x.value) * x.carried for x in operands if not x.is_exact)
        if name in COMPARISONS:
            decided = (slack == 0) | (abs(first.value - last.value) > 2 * slack)
            return Estimate(value.astype(self.value.dtype), np.where(decided, 0.0, np.inf))
        return Estimate(value, slack / abs(value) + eps)


def _magnified(name: str, argument: Estimate, result: Array) -> Any:
    error = abs(SMOOTH[name](argument.value, result)) * argument.carried
    return np.where(error < _FIRST_ORDER, 2 * error, np.inf)
