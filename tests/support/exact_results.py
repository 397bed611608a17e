"""What commands should give, worked out without nnc."""

import math
from fractions import Fraction
from functools import reduce

import ml_dtypes
import numpy as np

import nnc

UFUNCS = {
    "ewsum": np.add,
    "ewprod": np.multiply,
    "ewsub": np.subtract,
    "ewdiv": np.divide,
    "ewneg": np.negative,
    "ewsqrt": np.sqrt,
}


def rounded(values, dtype):
    """float64 values rounded once. ml_dtypes' own cast goes through float32."""
    info, values = ml_dtypes.finfo(dtype), np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        spacing = np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant
        return np.asarray(np.ldexp(np.rint(np.ldexp(values, -spacing)), spacing)).astype(dtype)


def fractions(array):
    return np.array([Fraction(x) for x in array.astype(np.float64).ravel().tolist()], object)


def worst_ulp(actual, exact):
    """The largest error against Fractions. Infinity for a value that fits is infinitely wrong."""
    info = ml_dtypes.finfo(actual.dtype)
    largest, worst = Fraction(float(info.max)), 0
    for result, value in zip(actual.astype(np.float64).ravel().tolist(), exact, strict=True):
        if math.isinf(result) and abs(value) > largest and (result > 0) == (value > 0):
            continue
        if not math.isfinite(result) or (value and (math.copysign(1, result) > 0) != (value > 0)):
            return math.inf
        exponent = value.numerator.bit_length() - value.denominator.bit_length()
        exponent -= abs(value) < Fraction(2) ** exponent
        spacing = Fraction(2) ** (max(exponent if value else -9999, info.minexp) - info.nmant)
        worst = max(worst, abs(Fraction(result) - value) / spacing)
    return worst


def promoted(operands):
    """`np.result_type` with weak numbers; where NumPy has none for bfloat16, as for float32."""
    strong = [np.dtype(x.dtype.name) for x in operands if hasattr(x, "dtype")] or [np.dtype(int)]
    names = {dtype.name for dtype in strong}
    if "bfloat16" in names:
        alone = names <= {"bfloat16", "int8", "uint8"}
        others = names - {"bfloat16"}
        return "bfloat16" if alone else np.result_type("float32", *others).name
    name = np.result_type(*strong).name
    return "float64" if name in nnc.INTEGERS and float in map(type, operands) else name


def forward(name, operands):
    """A correctly rounded command, or a fold from left to right."""
    dtype = promoted(operands)
    if name in ("ewdiv", "ewsqrt") and dtype in nnc.INTEGERS:
        dtype = "float64"
    working = "float32" if dtype in ("float16", "bfloat16") else dtype
    ufunc = UFUNCS[name]
    with np.errstate(all="ignore"):
        arrays = [
            (rounded(x, dtype) if type(x) is float else np.asarray(x).astype(dtype)).astype(working)
            for x in operands
        ]
        return np.asarray(ufunc(*arrays) if ufunc.nin == 1 else reduce(ufunc, arrays)).astype(dtype)


def summed_to(terms, shape):
    """`terms` summed over the axes along which `shape` broadcasts to them."""
    padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, size in enumerate(terms.shape) if padded[axis] != size)
    # NumPy starts a sum at +0, which would lose the sign of a sum of -0.
    start = -0.0 if terms.size and terms.dtype.kind == "f" else 0
    return np.asarray(terms.sum(axes, terms.dtype, initial=start)).reshape(shape)
