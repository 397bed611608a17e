"""Sums, products, quotients and the square root."""

import math
import operator
from functools import reduce
from typing import Any

from ...registry.flags import Flags
from ...registry.rules import needs
from ...scalar.formula import Formula, formula
from ...scalar.primitives import Scalar, sqrt, where
from ..elementwise import (
    CORRECTLY_ROUNDED,
    derivative,
    elementwise,
    float_function,
    number_from_inputs,
)
from .factors import divisor_gradient, other_factors

_FOLDED_AT_ONCE = 8
_FACTORS_THAT_FLOAT64_HOLDS = 8
"""A product of so many float32 values can neither overflow float64 nor underflow to zero in it."""


@formula(arities=range(3, _FOLDED_AT_ONCE + 1))
def _sum(*x: Scalar) -> Scalar:
    return reduce(operator.add, x)


@formula(arities=range(3, _FOLDED_AT_ONCE + 1), widens=True)
def _product(*x: Scalar) -> Scalar:
    return reduce(operator.mul, x)


def _fold(of_two: Any, of_more: Formula, total: Scalar, *rest: Scalar) -> Scalar:
    """From left to right, with several floats in each sweep."""
    step = _FOLDED_AT_ONCE - 1 if total.is_float else 1
    for start in range(0, len(rest), step):
        some = rest[start : start + step]
        total = (of_more if len(some) > 1 else of_two)(total, *some)
    return total


def _gives_both(g: Scalar) -> bool:
    """Whether one loop for two gradients saves a sweep. Terms of sums have loops that widen."""
    return len(g.builder.slots) == 2 and not g.builder.forms_terms


def _fold_bound(_output: str, _dtype: str, arity: int) -> float:
    # Left to right, a longer fold can cancel or overflow on the way: it has no bound in ULP.
    return CORRECTLY_ROUNDED if arity <= 2 else math.inf


@elementwise(
    aliases="add", onnx="Sum", exact=lambda xp, *x: reduce(operator.add, x or [0]), ulp=_fold_bound
)
def ewsum(*x: Scalar) -> Scalar | int:
    """y = x0 + x1 + ..., from left to right."""
    return _fold(operator.add, _sum, *x) if x else 0


derivative(
    ewsum,
    lambda g, x_spec: [g] * len(x_spec),
    formula=lambda g, *x_and_y: [g] * (len(x_and_y) - 1),
    doc="Each dx = g.",
    masks=needs("g", leading="dx*"),
    flags=Flags.INPLACE | Flags.PASSTHROUGH,
    reference=lambda xp, slots: [slots[0]] * (len(slots) - 2),
)


@elementwise(
    aliases="multiply",
    onnx="Mul",
    exact=lambda xp, *x: reduce(operator.mul, x or [1]),
    ulp=_fold_bound,
)
def ewprod(*x: Scalar) -> Scalar | int:
    """y = x0 * x1 * ..., from left to right."""
    return _fold(operator.mul, _product, *x) if x else 1


@formula
def _both_product_gradients(g: Scalar, a: Scalar, b: Scalar) -> list[Scalar]:
    return [g * b, g * a]


def _product_gradients(g: Scalar, *x_and_y: Scalar) -> Any:
    x = x_and_y[:-1]
    if len(x) == 2 and _gives_both(g):
        return _both_product_gradients(g, *x)
    if len(x) > (_FACTORS_THAT_FLOAT64_HOLDS if g.builder.forms_terms else 2):
        return other_factors(g, x)
    return [_fold(operator.mul, _product, g, *x[:k], *x[k + 1 :]) for k in range(len(x))]


derivative(
    ewprod,
    lambda g, x: [ewprod(g, *x[:k], *x[k + 1 :]) for k in range(len(x))],
    formula=_product_gradients,
    doc="Each dx = g times the other factors.",
    masks=needs("g x* y", gives="dx*"),
    flags=Flags.NULL_IS_ONES,
    reference=lambda xp, s: [
        reduce(operator.mul, [*s[:k], *s[k + 1 : -1]]) for k in range(1, len(s) - 1)
    ],
    ulp=lambda output, dtype, arity: arity,
)


@float_function(
    aliases="divide true_divide",
    masks=needs("b", gives="y"),
    flags=Flags.INPLACE | Flags.NULL_IS_ONES,
    onnx="Div",
    exact=lambda xp, a, b: a / b,
)
def ewdiv(a: Scalar, b: Scalar) -> Scalar:
    """y = a / b."""
    return a / b


@formula(widens=True)
def _divisor_gradient(g: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return divisor_gradient(g, a, b, b)


@formula(widens=True)
def _divisor_gradient_from_quotient(g: Scalar, b: Scalar, y: Scalar) -> Scalar:
    return divisor_gradient(g, y, b, b.like(1))


@formula
def _both_quotient_gradients(g: Scalar, a: Scalar, b: Scalar) -> list[Scalar]:
    return [g / b, _divisor_gradient(g, a, b)]


def _quotient_gradients(g: Scalar, a: Scalar | None, b: Scalar, y: Scalar | None) -> Any:
    if a is None:
        return [g / b, None if y is None else _divisor_gradient_from_quotient(g, b, y)]
    if _gives_both(g):
        return _both_quotient_gradients(g, a, b)
    return [g / b, _divisor_gradient(g, a, b)]


def _quotient_bound(output: str, dtype: str, _arity: int) -> float:
    if output == "da":
        return CORRECTLY_ROUNDED
    return 4 if dtype == "float64" else 1


def _exact_quotient_gradients(_xp: object, slots: list[Any]) -> list[Any]:
    g, a, b, y = slots
    if a is not None:
        return [g / b, -g * a / (b * b)]
    return [g / b, None if y is None else -g * y / b]


derivative(
    ewdiv,
    {
        "a": lambda g, b: g / b,
        "b": [_divisor_gradient, _divisor_gradient_from_quotient, lambda g, b, y: -(g / b) * y],
    },
    formula=_quotient_gradients,
    doc="da = g / b, and db = -g * a / b**2 (-g * y / b without the values of a).",
    masks=needs("g b y", gives="da db") | needs("g b", without="y", gives="da"),
    flags=Flags.NULL_IS_ONES,
    reference=_exact_quotient_gradients,
    ulp=_quotient_bound,
)


@elementwise(
    aliases="subtract", tensor_auto=number_from_inputs, onnx="Sub", exact=lambda xp, a, b: a - b
)
def ewsub(a: Scalar, b: Scalar) -> Scalar:
    """y = a - b."""
    return a - b


derivative(
    ewsub,
    {"a": lambda g: g, "b": lambda g: -g},
    doc="da = g, and db = -g.",
    exact=[lambda xp, g: g, lambda xp, g: -g],
)


@elementwise(aliases="negative", tensor_auto=number_from_inputs, onnx="Neg", exact=lambda xp, x: -x)
def ewneg(x: Scalar) -> Scalar:
    """y = -x."""
    return -x


derivative(ewneg, lambda g: -g, doc="dx = -g.", exact=[lambda xp, g: -g])


@float_function(
    aliases="sqrt", onnx="Sqrt", exact=lambda xp, x: xp.sqrt(x), domain={"x": (0, math.inf)}
)
def ewsqrt(x: Scalar) -> Scalar:
    """y = sqrt(x)."""
    return sqrt(x)


@formula
def _sqrt_gradient(g: Scalar, y: Scalar) -> Scalar:
    # Where 2 y could overflow, halving g loses nothing that the quotient keeps.
    factor = where(abs(y) > 1e30, y.like(0.5), 1)
    return g * factor / (y * (factor + factor))


derivative(
    ewsqrt,
    [_sqrt_gradient, lambda g, y: g / (2 * y)],
    doc="dx = g / (2 * y).",
    exact=[lambda xp, g, y: g / (2 * y)],
)
