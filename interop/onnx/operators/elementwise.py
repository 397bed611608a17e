"""Arithmetic, functions, logic and activations."""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

from collections.abc import Callable
from typing import Any

import numpy as np

from ....graph.symbols import Symbol
from ....registry.catalog import ops
from ....registry.dtypes import FLOATS
from ....registry.errors import FormatError
from ..values import dtype_of
from .table import Operator, Table, as_type, require_stretch

SAME_AS = {
    "Abs": "abs",
    "Add": "ewsum",
    "And": "logical_and",
    "Ceil": "ceil",
    "Cos": "cos",
    "Equal": "equal",
    "Exp": "ewexp",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "ewlog",
    "Mul": "ewprod",
    "Neg": "ewneg",
    "Not": "logical_not",
    "Or": "logical_or",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Softplus": "softplus",
    "Sqrt": "ewsqrt",
    "Sub": "ewsub",
    "Sum": "ewsum",
    "Tanh": "tanh",
    "Where": "where",
    "Xor": "logical_xor",
}
"""Operators that are one command, slot for slot."""


def _calling(command: str) -> Callable[..., Any]:
    return lambda *inputs: getattr(ops, command)(*inputs)


def _folding(command: str) -> Callable[..., Any]:
    def fold(y: Symbol, *others: Symbol) -> Symbol:
        for x in others:
            y = getattr(ops, command)(y, x)
        return y

    return fold


TABLE = Table(
    {name: Operator(_calling(command)) for name, command in SAME_AS.items()},
    Elu=Operator(lambda x, alpha: ops.where(ops.less(x, 0), alpha * ops.expm1(x), x)),
    Erf=Operator(lambda x: as_type(ops.erf(x), x.dtype)),
    Gelu=Operator(lambda x, approximate: ops.gelu(x, approximate=approximate)),
    HardSigmoid=Operator(lambda x, alpha, beta: ops.clamp(alpha * x + beta, min=0, max=1)),
    HardSwish=Operator(lambda x: x * ops.clamp(x / 6 + 0.5, min=0, max=1)),
    Identity=Operator(lambda x: x),
    LeakyRelu=Operator(lambda x, alpha: ops.leaky_relu(x, negative_slope=alpha)),
    Max=Operator(_folding("maximum")),
    Mean=Operator(lambda *inputs: ops.ewsum(*inputs) / len(inputs)),
    Min=Operator(_folding("minimum")),
    Reciprocal=Operator(lambda x: ops.ewdiv(1, x)),
)


# `saturate` and `round_mode` concern only the 8-bit floats, which nnc lacks.
@TABLE.add("Cast")
def cast(x: Symbol, to: int, saturate: int = 1, round_mode: str = "") -> Symbol:
    return as_type(x, dtype_of(to))


@TABLE.add("CastLike")
def cast_like(x: Symbol, like: Symbol, saturate: int = 1, round_mode: str = "") -> Symbol:
    return as_type(x, like.dtype)


@TABLE.add("Clip")
def clip(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    # A maximum would halve the gradient at a bound, where PyTorch passes all of it.
    for name, bound, beyond in (("min", min, ops.less), ("max", max, ops.greater)):
        if isinstance(bound, Symbol):
            require_stretch(name, bound, (1,) * x.ndim)
        if bound is not None:
            x = ops.where(beyond(x, bound), bound, x)
    return x


@TABLE.add("Div")
def divide(a: Symbol, b: Symbol) -> Symbol:
    """The quotient, which ONNX truncates for integers."""
    return ops.ewdiv(a, b) if a.dtype in FLOATS else ops.floor_divide(a - _fmod(a, b), b)


@TABLE.add("Dropout", known="training_mode")
def dropout(
    x: Symbol, ratio: Any = None, *, training_mode: bool = False, seed: int = 0, opset: int
) -> tuple[Symbol, Symbol]:
    if training_mode:
        raise FormatError("nnc runs it as in inference, and its training_mode is true")
    return x, ops.fill(x, value=1, dtype="bool" if opset >= 10 else x.dtype)


@TABLE.add("IsInf")
def is_infinite(x: Symbol, detect_negative: int, detect_positive: int) -> Symbol:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    return ops.equal(x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@TABLE.add("Mod")
def modulo(a: Symbol, b: Symbol, fmod: int) -> Symbol:
    return _fmod(a, b) if fmod else ops.remainder(a, b)


def _fmod(a: Symbol, b: Symbol) -> Symbol:
    """The remainder with the sign of `a`."""
    if a.dtype in FLOATS:
        size = ops.remainder(ops.abs(a), ops.abs(b))
        return ops.where(ops.less(a, 0), -size, size)
    rest = ops.remainder(a, b)
    signs_differ = ops.logical_xor(ops.less(a, 0), ops.less(b, 0))
    return ops.where(ops.logical_and(signs_differ, ops.not_equal(rest, 0)), rest - b, rest)


@TABLE.add("Pow")
def power(x: Symbol, exponent: Symbol) -> Symbol:
    return as_type(ops.pow(x, exponent), x.dtype)


@TABLE.add("PRelu")
def parametric_relu(x: Symbol, slope: Symbol) -> Symbol:
    require_stretch("slope", slope, x.shape)
    return ops.where(ops.less(x, 0), slope * x, x)
