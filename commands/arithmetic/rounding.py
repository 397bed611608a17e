"""Signs, and rounding to whole numbers."""

import builtins
from typing import Any

from ...registry.catalog import ops
from ...registry.command import Command
from ...scalar import primitives
from ...scalar.formula import WORKING_FLOATS, WORKING_NUMBERS, compiled, formula
from ...scalar.primitives import Scalar, where
from ..elementwise import derivative, elementwise, number_from_inputs


def piecewise_constant(forward: Command) -> Command:
    """Give a command a backward one whose gradients are all zero."""
    names = forward.inputs.names()
    rules = dict.fromkeys(names, lambda: 0.0)
    derivative(forward, rules, doc="Each gradient is zero.", exact=[lambda xp: 0.0] * len(names))
    return forward


@formula(dtypes=(*WORKING_FLOATS, "int8", "int16", "int32", "int64"))
def _absolute(x: Scalar) -> Scalar:
    return builtins.abs(x)


@elementwise(aliases="absolute fabs", onnx="Abs", exact=lambda xp, x: xp.abs(x))
def abs(x: Scalar) -> Any:
    """y = |x|. The least value of a signed integer type stays as it is."""
    return _absolute(x) if x.dtype in _absolute.dtypes else x


@piecewise_constant
@elementwise(tensor_auto=number_from_inputs, onnx="Sign", exact=lambda xp, x: xp.sign(x))
@formula(dtypes=WORKING_NUMBERS)
def sign(x: Scalar) -> Scalar:
    """y = 1, -1 or 0, by the sign of x. NaN stays."""
    return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))


@compiled
def _abs_gradient(g: Scalar, x: Scalar) -> Any:
    return ops.where(x == 0, 0, g * sign(x))


derivative(
    abs,
    _abs_gradient,
    doc="dx = g * sign(x), which is 0 at 0.",
    exact=[lambda xp, g, x: xp.where(x == 0, 0, g * xp.sign(x))],
)


@formula
def _round_down(x: Scalar) -> Scalar:
    return primitives.floor(x)


@formula
def _round_up(x: Scalar) -> Scalar:
    return -primitives.floor(-x)


@formula
def _round_to_even(x: Scalar) -> Scalar:
    return primitives.rint(x)


@piecewise_constant
@elementwise(onnx="Floor", exact=lambda xp, x: xp.floor(x))
def floor(x: Scalar) -> Any:
    """y = the greatest whole number that is not above x."""
    return _round_down(x) if x.is_float else x


@piecewise_constant
@elementwise(onnx="Ceil", exact=lambda xp, x: xp.ceil(x))
def ceil(x: Scalar) -> Any:
    """y = the least whole number that is not below x."""
    return _round_up(x) if x.is_float else x


@piecewise_constant
@elementwise(aliases="rint", onnx="Round", exact=lambda xp, x: xp.round(x))
def round(x: Scalar) -> Any:
    """y = the whole number nearest to x, with ties to even."""
    return _round_to_even(x) if x.is_float else x
