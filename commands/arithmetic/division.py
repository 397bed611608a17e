"""Division that rounds down, and its remainder, with NumPy's results."""

from ...registry.catalog import ops
from ...scalar.floats import format_of, is_finite
from ...scalar.formula import WORKING_NUMBERS, formula
from ...scalar.primitives import Scalar, assume, copysign, floor, fma, fmod, where
from ..elementwise import GRADIENT_BOUND, derivative, elementwise, number_from_inputs
from ..ew.factors import divisor_gradient
from .rounding import piecewise_constant


def _truncated_remainder(a: Scalar, b: Scalar) -> Scalar:
    """C's fmod, which a quotient that the type holds exactly gives without a loop."""
    whole = floor(abs(a) / abs(b))
    if not assume((whole < 2.0 ** format_of(a).fraction_bits) & is_finite(b)):
        return fmod(a, b)
    rest = fma(-whole, abs(b), abs(a))
    return copysign(where(rest < 0, rest + abs(b), rest), a)  # the quotient was rounded up to whole


def _divide_floats(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    rest = _truncated_remainder(a, b)
    borrows = (rest != 0) & ((rest < 0) != (b < 0))
    nearly_whole = (a - rest) / b
    nearly_whole = where(borrows, nearly_whole - 1, nearly_whole)
    whole = floor(nearly_whole)
    whole = where(nearly_whole - whole > 0.5, whole + 1, whole)
    quotient = where(b == 0, a / b, where(nearly_whole == 0, copysign(0, a / b), whole))
    return quotient, where(rest == 0, copysign(0, b), where(borrows, rest + b, rest))


def _divide_integers(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    if a.dtype.startswith("u"):
        divisor = where(b == 0, 1, b)
        return where(b == 0, 0, a / divisor), a - a / divisor * divisor
    # The processor traps on a divisor of 0, and on the least value over -1.
    divisor = where((b == 0) | (b == -1), 1, b)
    rest = a - a / divisor * divisor
    borrows = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = where(borrows, a / divisor - 1, a / divisor)
    return where(b == divisor, quotient, a * b), where(borrows, rest + b, rest)


def _divide(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return _divide_floats(a, b) if a.is_float else _divide_integers(a, b)


@piecewise_constant
@elementwise(tensor_auto=number_from_inputs, exact=lambda xp, a, b: xp.floor_divide(a, b), ulp=2)
@formula(dtypes=WORKING_NUMBERS)
def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    """y = a / b, rounded down to a whole number. An integer over 0 gives 0."""
    return _divide(a, b)[0]


@elementwise(
    aliases="mod", tensor_auto=number_from_inputs, exact=lambda xp, a, b: xp.remainder(a, b)
)
@formula(dtypes=WORKING_NUMBERS)
def remainder(a: Scalar, b: Scalar) -> Scalar:
    """y = a - floor_divide(a, b) * b, with the sign of b. An integer modulo 0 gives 0."""
    return _divide(a, b)[1]


@formula
def _divisor_gradient(g: Scalar, a: Scalar, b: Scalar) -> Scalar:
    whole = _divide_floats(a, b)[0]
    large = 2.0 ** (format_of(a).fraction_bits + 3)
    if assume(abs(whole) < large):
        return -g * whole
    # Rounding down changes so large a quotient by less than a rounding, and it may have overflowed.
    is_large = is_finite(a) & (abs(whole) >= large)
    return where(is_large, divisor_gradient(g, a, b, b.like(1)), -g * whole)


derivative(
    remainder,
    {"a": lambda g: g, "b": [_divisor_gradient, lambda g, a, b: -g * ops.floor_divide(a, b)]},
    doc="da = g, and db = -g * floor_divide(a, b).",
    exact=[lambda xp, g: g, lambda xp, g, a, b: -g * xp.floor_divide(a, b)],
    ulp=GRADIENT_BOUND,
)
