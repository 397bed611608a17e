"""`__array_ufunc__`: a ufunc is the command that has its name or alias, or a formula in others."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ....registry.catalog import builtin, ops
from ....registry.dtypes import FLOATS, INTEGERS
from ....registry.errors import ArgumentError, DTypeError, UnknownCommandError
from ....registry.specs import TensorSpec, promote
from ..refusals import refusal
from . import indexing
from .formulas import FLOAT_FORMULAS
from .functions import unsupported
from .operands import (
    Tensor,
    as_operand,
    as_symbol,
    converted,
    is_traced,
    reshaped,
    spec,
    type_name,
    with_sizes,
    working_type,
)


def _power(base: Any, exponent: Any) -> Any:
    """As in NumPy, a few constant exponents have exact shortcuts."""
    if is_traced(base) and not is_traced(exponent) and not np.ndim(exponent):
        if exponent == 2:
            return base * base
        if exponent == 1:
            return base.copy()
        if base.spec.dtype in FLOATS and exponent in (0.5, -1):
            return ops.ewsqrt(base) if exponent == 0.5 else 1 / base
        if base.spec.dtype in INTEGERS and exponent < 0:
            raise refusal("integers have no negative integer powers; use a float", DTypeError)
    return ops.pow(base, exponent)


def _unless_nan(choose: str) -> Callable[[Any, Any], Any]:
    def function(a: Tensor, b: Tensor) -> Any:
        return ops.where(b != b, a, ops.where(a != a, b, getattr(ops, choose)(a, b)))

    return function


_FORMULAS: dict[str, Callable[..., Any]] = {
    "conjugate": lambda x: x.copy(),
    "divmod": lambda a, b: (ops.floor_divide(a, b), ops.remainder(a, b)),
    "fmax": _unless_nan("maximum"),
    "fmin": _unless_nan("minimum"),
    "isfinite": lambda x: ~(ops.isnan(x) | ops.isinf(x)),
    "matvec": lambda a, v: ops.gemm(a, v[..., None])[..., 0].copy(),
    "positive": lambda x: x.copy(),
    "power": _power,
    "rint": lambda x: ops.round(x),
    "square": lambda x: x * x,
    "trunc": lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)),
    "vecdot": lambda a, b: np.linalg.vecdot(a, b),
    "vecmat": lambda v, a: ops.gemm(v[..., None, :], a)[..., 0, :].copy(),
}

_ON_BOOL = {
    "absolute": "data_transfer",
    "add": "logical_or",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "ceil": "data_transfer",
    "floor": "data_transfer",
    "fmax": "logical_or",
    "fmin": "logical_and",
    "invert": "logical_not",
    "maximum": "logical_or",
    "minimum": "logical_and",
    "multiply": "logical_and",
    "trunc": "data_transfer",
}

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.sum,
    "fmax": np.nanmax,
    "fmin": np.nanmin,
    "logaddexp": lambda x, axis, keepdims=False: ops.logsumexp(x, axes=axis, keepdims=keepdims),
    "logical_and": np.all,
    "logical_or": np.any,
    "maximum": np.max,
    "minimum": np.min,
    "multiply": np.prod,
}
_ACCUMULATIONS: dict[str, Callable[..., Any]] = {"add": np.cumsum, "multiply": np.cumprod}
_SCATTERS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], **keywords: Any) -> Any:
    """The symbol for a ufunc's call, or for one of its methods."""
    name = ufunc.__name__
    homes = np, sys.modules.get("scipy.special")
    if not any(getattr(home, name, None) is ufunc for home in homes):
        raise unsupported(f"the ufunc {name}")
    if method == "__call__":
        return call_ufunc(ufunc, *inputs, **keywords)
    operands = [as_operand(operand) for operand in inputs[:: 2 if method == "at" else 1]]
    if method == "outer":
        beside = next(filter(is_traced, operands))
        a, b = [as_symbol(operand, beside) for operand in operands]
        return call_ufunc(ufunc, reshaped(a, a.shape + (1,) * b.ndim), b, **keywords)
    if method == "at" and name in _SCATTERS:
        return _scatter(name, operands[0], inputs[1], operands[1])
    table = {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}.get(method, {})
    given = {"axis": 0} | {k: v for k, v in keywords.items() if k != "dtype" or v is not None}
    if name not in table or (name == "logaddexp" and given.keys() - {"axis", "keepdims"}):
        raise unsupported(f"{name}.{method}")
    return table[name](operands[0], **given)


def call_ufunc(ufunc: np.ufunc, *inputs: Any, dtype: Any = None, **others: Any) -> Any:
    """`ufunc(*inputs)`, in the types that NumPy would choose."""
    name = ufunc.__name__
    if others and not (others.keys() == {"where"} and others["where"] is True):
        hint = "; choose with np.where" if "where" in others else ""
        raise refusal(f"{name} is not traced with {', '.join(others)}={hint}", ArgumentError)
    operands = [as_operand(operand) for operand in with_sizes(inputs)]
    specs = [spec(operand) for operand in operands]
    has_tensor = not all(operand.weak for operand in specs)
    kinds = tuple((operand.dtype, operand.weak and has_tensor) for operand in specs)
    loop, result_type = _resolve(ufunc, kinds, None if dtype is None else type_name(dtype))
    beside = next(filter(is_traced, operands))
    if name in FLOAT_FORMULAS:
        if loop[0] not in FLOATS:
            raise refusal(f"{name} is traced for floats, not for {loop[0]}", DTypeError)
        typed = [_typed(x, loop[0], beside) for x in operands]
        result = FLOAT_FORMULAS[name](*[converted(x, working_type(loop[0])) for x in typed])
        return converted(result, result_type)
    function = _function_for(name, loop[0])
    # Commands promote as NumPy does where a float tensor takes part.
    promotes = dtype is None and any(s.dtype in FLOATS and not s.weak for s in specs)
    if not promotes or name == "power":
        operands = [
            x if isinstance(x, int | float) or (s.weak and has_tensor) else converted(x, wanted)
            for x, s, wanted in zip(operands, specs, loop, strict=True)
        ]
    result = function(*operands)
    return result if ufunc.nout > 1 or promotes else converted(result, result_type)


def _typed(operand: Any, dtype: str, beside: Any) -> Any:
    return converted(as_symbol(operand, beside), dtype)


def _function_for(name: str, dtype: str) -> Callable[..., Any]:
    if dtype == "bool" and name in _ON_BOOL:
        return builtin(_ON_BOOL[name])
    if name in _FORMULAS:
        return _FORMULAS[name]
    try:
        return builtin(name)
    except UnknownCommandError:
        raise unsupported(f"{name} of {dtype}" if name in _ON_BOOL else name) from None


@cache
def _resolve(
    ufunc: np.ufunc, kinds: tuple[tuple[str, bool], ...], dtype: str | None
) -> tuple[tuple[str, ...], str]:
    """The types of the inputs and of the result in the loop that NumPy would run."""
    if any(name == "bfloat16" for name, _ in kinds) or dtype == "bfloat16":
        # NumPy promotes this type by other rules than nnc, so float32 stands in for it.
        wide = dtype or promote(TensorSpec((), name, weak=weak) for name, weak in kinds)
        stand_in = "float32" if wide == "bfloat16" else wide
        loop, result = _resolve(ufunc, ((stand_in, False),) * ufunc.nin, None)
        return (wide if loop[0] == stand_in else loop[0],) * ufunc.nin, (
            wide if result == stand_in else result
        )
    given = [(float if name in FLOATS else int) if weak else np.dtype(name) for name, weak in kinds]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    try:
        found = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=signature)
    except TypeError as error:
        raise refusal(str(error), DTypeError) from None
    return tuple(map(type_name, found[: ufunc.nin])), type_name(found[-1])


def _scatter(name: str, target: Any, key: Any, updates: Any) -> None:
    if not is_traced(target):
        raise refusal(
            f"{name}.at cannot write a symbol into a NumPy array; "
            "make the target with np.zeros(shape, like=symbol)"
        )
    scatter = builtin(f"scatter_{_SCATTERS[name]}")
    updates = _typed(updates, target.spec.dtype, target) if spec(updates).weak else updates
    key = indexing.parse(target, key)
    target[...] = indexing.scattered(scatter, target, key, as_symbol(updates, target))
