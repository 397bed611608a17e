"""Conversions between any two types, each with one rounding."""

from ..registry.dtypes import HALVES, INTEGERS, ITEMSIZE
from .expression import Builder, Value
from .formula import Formula, formula
from .primitives import CONVERT, Scalar, convert, from_bits, to_bits, where

_EXACT_WIDENINGS = {("float16", "float32"), ("bfloat16", "float32"), ("float32", "float64")}


def cast(x: Scalar, dtype: str) -> Scalar:
    """x in another type. A float saturates as an integer, where NaN gives 0."""
    if x.dtype == dtype:
        return x
    if (source := widened_from(x.builder, x.value)) is not None:
        return cast(Scalar(x.builder, source), dtype)
    if x.dtype in HALVES and dtype != "float32":
        return _from_working_type(convert(x, "float32"), dtype)
    return _from_working_type(x, dtype)


def _from_working_type(x: Scalar, dtype: str) -> Scalar:
    if dtype in HALVES:
        if ITEMSIZE[x.dtype] > 2 and x.dtype != "float32":
            x = _float32_to_odd(_float64_to_odd(x) if "int64" in x.dtype else convert(x, "float64"))
        return convert(convert(x, "float32"), dtype)
    if x.is_float and dtype in INTEGERS:
        result: Scalar = _SATURATING[dtype](x)
        return result
    return convert(x, dtype)


def widened_from(builder: Builder, value: Value) -> Value | None:
    """The narrower float, or the bool, that a value is an exact copy of."""
    maker = builder.makers.get(value)
    if maker is None or maker.operation is not CONVERT:
        return None
    source = maker.operands[0]
    types = builder.dtypes[source], builder.dtypes[value]
    return source if types in _EXACT_WIDENINGS or types[0] == "bool" else None


def narrowest(x: Scalar) -> Scalar:
    """The narrowest float that x was widened from, or else x."""
    source = widened_from(x.builder, x.value)
    if source is None or x.builder.dtypes[source] == "bool":
        return x
    return narrowest(Scalar(x.builder, source))


@formula(dtypes=["float64"])
def _float32_to_odd(x: Scalar) -> Scalar:
    """An inexact result gets an odd last bit, so a second rounding is as good as a single one."""
    nearest = convert(x, "float32")
    kept = convert(nearest, "float64")
    toward_zero = to_bits(nearest) - convert(abs(kept) > abs(x), "uint32")
    return from_bits(toward_zero | convert(kept != x, "uint32"))


@formula(dtypes=["int64", "uint64"])
def _float64_to_odd(x: Scalar) -> Scalar:
    """The same for an integer with more digits than float64 has. Its low 11 bits become one."""
    fits = (x < 2**53) & (x > -(2**53)) if x.dtype == "int64" else x < 2**53
    sticky = (x | (x & 2047) + 2047) >> 11 << 11
    return convert(where(fits, x, sticky), "float64")


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    bits = 8 * ITEMSIZE[dtype]
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _saturating(dtype: str) -> Formula:
    least, greatest = integer_range(dtype)

    def saturate(x: Scalar) -> Scalar:
        below, above = x <= least, x >= greatest + 1
        whole = convert(where((x > least) & (x < greatest + 1), x, 0), dtype)
        return where(above, greatest, where(below, least, whole))

    return Formula(saturate, name=f"saturate_to_{dtype}")


_SATURATING = {dtype: _saturating(dtype) for dtype in INTEGERS}
