"""Arrays in another arithmetic, which a reference can use as it would use NumPy's."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...registry.errors import ArgumentError
from ...runtime.tensors import Array

SMOOTH: dict[str, Callable[[Array, Array], Array]] = {
    "exp": lambda x, y: x,
    "expm1": lambda x, y: x * (y + 1) / y,
    "log": lambda x, y: 1 / y,
    "log1p": lambda x, y: x / ((1 + x) * y),
    "sqrt": lambda x, y: y / (2 * y),
    "sin": lambda x, y: x / y,
    "cos": lambda x, y: x / y,
    "sinh": lambda x, y: 1 + abs(x),
    "cosh": lambda x, y: x,
    "tanh": lambda x, y: y / y,
}
"""For each function y = f(x), a bound on the factor by which it magnifies a relative error."""

ARITHMETIC = ("add", "subtract", "multiply", "divide")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
SIGN_CHANGES = ("negative", "positive", "absolute")


def _power(base: "Operand", exponent: Any) -> Any:
    if not isinstance(exponent, int | float) or exponent % 1:
        raise ArgumentError("the oracle has whole powers only; write sqrt(x) or exp(p * log(x))")
    result = base.of(1)
    for _ in range(abs(int(exponent))):
        result = result * base
    return result if exponent >= 0 else 1 / result


_DERIVED: dict[str, Callable[..., Any]] = {
    "power": _power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "maximum": lambda a, b: np.where((a >= b) | (a != a), a, b),
    "minimum": lambda a, b: np.where((a <= b) | (a != a), a, b),
    "sign": lambda x: np.where(x == x, np.where(x < 0, -1, x > 0), x),
    "bitwise_and": lambda a, b: np.where(a, b, 0),
    "bitwise_or": lambda a, b: np.where(a, 1, b),
    "invert": lambda a: a == 0,
    "zeros_like": lambda x: x.of(0),
    "ones_like": lambda x: x.of(1),
}
_PRIMITIVE = frozenset({*ARITHMETIC, *COMPARISONS, *SIGN_CHANGES, *SMOOTH, "where"})


class Operand(NDArrayOperatorsMixin):
    """Routes operators and NumPy functions to `apply`. A comparison gives zeros and ones."""

    def of(self, value: Any) -> Self:
        """A constant in this arithmetic."""
        raise NotImplementedError

    def apply(self, name: str, *operands: Self) -> Self:
        """The result of the NumPy function of that name."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise ArgumentError("a reference works on whole arrays: branch with xp.where, not if")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `a += b` comes with out=a. A new value serves as well, as Python rebinds the name.
        name = ufunc.__name__
        return self._call(name if method == "__call__" else f"{name}.{method}", inputs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._call(func.__name__, args)

    def lift(self, value: Any) -> Self:
        """`value` in this arithmetic, if it is not yet."""
        return value if isinstance(value, type(self)) else self.of(value)

    def _call(self, name: str, inputs: Sequence[Any]) -> Any:
        if name in _DERIVED:
            return _DERIVED[name](self.lift(inputs[0]), *inputs[1:])
        if name not in _PRIMITIVE:
            known = ", ".join(sorted({*_PRIMITIVE, *_DERIVED}))
            raise ArgumentError(f"the oracle has no {name}; a reference may use: {known}")
        return self.apply(name, *map(self.lift, inputs))
