"""Comparisons, logic on bools, choosing between two tensors, and casts."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ...registry.catalog import ops
from ...registry.dtypes import DTYPES, FLOATS, dtype_name
from ...registry.inference import SlotSpecs, common_shape
from ...registry.parameters import Param
from ...registry.specs import TensorSpec, promote
from ...scalar import casts, primitives
from ...scalar.formula import formula
from ...scalar.primitives import Scalar
from ..elementwise import derivative, elementwise
from ..examples import any_shape


def _bool_from_inputs(inputs: SlotSpecs, _: SlotSpecs) -> list[TensorSpec]:
    return [TensorSpec(common_shape(inputs), "bool")]


predicate = partial(elementwise, tensor_auto=_bool_from_inputs, ulp=None)


def _compare(holds: Callable[[Any, Any], Any], a: Scalar, b: Scalar) -> Any:
    """As in NumPy, a signed integer and a uint64 compare exactly, though no type holds both."""
    given = a.given, b.given
    signed = [x for x in given if x.dtype.startswith("int")]
    if not (signed and any(x.dtype == "uint64" for x in given)):
        return holds(a, b)
    if_negative = holds(-1, 0) if signed[0] is a.given else holds(0, -1)
    as_unsigned = holds(*(casts.cast(x, "uint64") for x in given))
    return primitives.where(signed[0] < 0, if_negative, as_unsigned)


@predicate(onnx="Equal", exact=lambda xp, a, b: a == b)
def equal(a: Scalar, b: Scalar) -> Any:
    """y = (a == b)."""
    return _compare(operator.eq, a, b)


@predicate(exact=lambda xp, a, b: a != b)
def not_equal(a: Scalar, b: Scalar) -> Any:
    """y = (a != b)."""
    return _compare(operator.ne, a, b)


@predicate(onnx="Less", exact=lambda xp, a, b: a < b)
def less(a: Scalar, b: Scalar) -> Any:
    """y = (a < b)."""
    return _compare(operator.lt, a, b)


@predicate(onnx="LessOrEqual", exact=lambda xp, a, b: a <= b)
def less_equal(a: Scalar, b: Scalar) -> Any:
    """y = (a <= b)."""
    return _compare(operator.le, a, b)


@predicate(onnx="Greater", exact=lambda xp, a, b: a > b)
def greater(a: Scalar, b: Scalar) -> Any:
    """y = (a > b)."""
    return _compare(operator.gt, a, b)


@predicate(onnx="GreaterOrEqual", exact=lambda xp, a, b: a >= b)
def greater_equal(a: Scalar, b: Scalar) -> Any:
    """y = (a >= b)."""
    return _compare(operator.ge, a, b)


@predicate(onnx="IsNaN", exact=lambda xp, x: xp.isnan(x))
def isnan(x: Scalar) -> Scalar:
    """y = whether x is NaN."""
    return x != x


@formula
def _is_infinite(x: Scalar) -> Scalar:
    return abs(x) == math.inf


@predicate(onnx="IsInf", exact=lambda xp, x: xp.isinf(x))
def isinf(x: Scalar) -> Any:
    """y = whether x is an infinity."""
    return _is_infinite(x) if x.is_float else False


def _truth(x: Scalar) -> Scalar:
    return casts.cast(x.given, "bool")


@predicate(onnx="And", exact=lambda xp, a, b: xp.logical_and(a, b))
def logical_and(a: Scalar, b: Scalar) -> Scalar:
    """y = whether neither a nor b is zero."""
    return _truth(a) & _truth(b)


@predicate(onnx="Or", exact=lambda xp, a, b: xp.logical_or(a, b))
def logical_or(a: Scalar, b: Scalar) -> Scalar:
    """y = whether a or b is not zero."""
    return _truth(a) | _truth(b)


@predicate(onnx="Xor", exact=lambda xp, a, b: xp.logical_xor(a, b))
def logical_xor(a: Scalar, b: Scalar) -> Scalar:
    """y = whether just one of a and b is zero."""
    return _truth(a) != _truth(b)


@predicate(onnx="Not", exact=lambda xp, x: xp.logical_not(x))
def logical_not(x: Scalar) -> Scalar:
    """y = whether x is zero."""
    return ~_truth(x)


def _chosen_spec(inputs: SlotSpecs, _: SlotSpecs) -> list[TensorSpec]:
    return [TensorSpec(common_shape(inputs), promote(inputs[1:]))]


@elementwise(
    tensor_auto=_chosen_spec,
    no_gradient="condition",
    selects=True,
    onnx="Where",
    exact=lambda xp, condition, a, b: xp.where(condition != 0, a, b),
)
def where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """y = a where the condition is not zero, and b elsewhere."""
    return primitives.where(_truth(condition), a, b)


derivative(
    where,
    {
        "a": lambda g, condition: ops.where(condition, g, 0),
        "b": lambda g, condition: ops.where(condition, 0, g),
    },
    doc="Each of da and db = g where that input was chosen, and 0 elsewhere.",
    exact=[
        lambda xp: None,
        lambda xp, g, condition: xp.where(condition != 0, g, 0),
        lambda xp, g, condition: xp.where(condition != 0, 0, g),
    ],
)


@elementwise(
    aliases="astype datatype_conversion",
    params={"dtype": Param(dtype_name)},
    tensor_auto=lambda inputs, _, dtype: [TensorSpec(inputs.required(0).shape, dtype)],
    example=lambda random: (
        [TensorSpec(any_shape(random), random.choice(DTYPES))],
        {"dtype": random.choice(DTYPES)},
    ),
    moves=True,
    exact=lambda xp, x, dtype: xp.astype(x, dtype),
)
def cast(x: Scalar, *, dtype: str) -> Scalar:
    """y = x as a `dtype`, rounded once. A float saturates as an integer, where NaN gives 0."""
    return casts.cast(x.given, dtype)


derivative(
    cast,
    lambda g, dtype: g if dtype in FLOATS else 0.0,
    doc="dx = g, in the type of x. Through a cast to integers or bools it is zero.",
    exact=[lambda xp, g, dtype: g if dtype in FLOATS else 0.0],
)
