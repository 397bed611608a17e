"""The scalars that formulas compute with, and the operations that every emitter must know.

Each primitive is exact or correctly rounded, so a formula has the same bits wherever it runs.
Integers wrap. A 16-bit float is only stored: it is converted to float32 before any arithmetic.
"""

from typing import NamedTuple, NoReturn

from ..registry.dtypes import FLOATS, ITEMSIZE
from .expression import Builder, Value


class Primitive(NamedTuple):
    """An operation with one result. `cost` is its time, where an addition is 1."""

    name: str
    cost: int = 1
    package: str = str(__package__)


ADD, SUBTRACT, MULTIPLY, NEGATE = map(Primitive, ("add", "subtract", "multiply", "negate"))
DIVIDE = Primitive("divide", 8)
"""Of integers, it truncates, and the divisor must be neither 0 nor -1."""
FMA, ABS, COPYSIGN = map(Primitive, ("fma", "abs", "copysign"))
SQRT, FMOD = Primitive("sqrt", 14), Primitive("fmod", 200)
RINT, FLOOR = map(Primitive, ("rint", "floor"))
EQUAL, NOT_EQUAL, LESS, LESS_EQUAL = map(Primitive, ("equal", "not_equal", "less", "less_equal"))
AND, OR, XOR, NOT = map(Primitive, ("and", "or", "xor", "not"))
SHIFT_LEFT, SHIFT_RIGHT = map(Primitive, ("shift_left", "shift_right"))
SELECT = Primitive("select")
CONVERT = Primitive("convert")
"""As a cast in C. A float must fit the integer type, and a 16-bit float goes to or from float32."""
BITCAST = Primitive("bitcast", 0)


class Scalar:
    """One element of a tensor, while a formula is traced. It has Python's operators."""

    __slots__ = ("builder", "given", "value")
    __nnc_scalar__ = True
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, builder: Builder, value: Value, given: "Scalar | None" = None) -> None:
        self.builder = builder
        self.value = value
        self.given = self if given is None else given
        """A command's operand in its own type, from before it was cast to the working type."""

    @property
    def dtype(self) -> str:
        """The name of its type."""
        return self.builder.dtypes[self.value]

    @property
    def is_float(self) -> bool:
        """Whether its type is a float."""
        return self.dtype in FLOATS

    def like(self, other: "Operand") -> "Scalar":
        """A Python number as a constant of this scalar's type. A scalar must have that type."""
        if not isinstance(other, Scalar):
            number = float(other) if self.is_float else int(other)
            return Scalar(self.builder, self.builder.constant(number, self.dtype))
        if other.dtype != self.dtype:
            raise TypeError(f"a formula mixes {self.dtype} with {other.dtype}: cast one of them")
        return other

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula has no branches: use where()")

    def __add__(self, other: "Operand") -> "Scalar":
        return apply(OR if self.dtype == "bool" else ADD, self, other)

    def __radd__(self, other: float) -> "Scalar":
        return self.like(other) + self

    def __sub__(self, other: "Operand") -> "Scalar":
        return apply(SUBTRACT, self, other)

    def __rsub__(self, other: float) -> "Scalar":
        return apply(SUBTRACT, other, self)

    def __mul__(self, other: "Operand") -> "Scalar":
        return apply(AND if self.dtype == "bool" else MULTIPLY, self, other)

    def __rmul__(self, other: float) -> "Scalar":
        return self.like(other) * self

    def __truediv__(self, other: "Operand") -> "Scalar":
        return apply(DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> "Scalar":
        return apply(DIVIDE, other, self)

    def __neg__(self) -> "Scalar":
        number = self.builder.constants.get(self.value)
        if isinstance(number, float):
            return self.like(-number)
        return apply(NEGATE, self)

    def __abs__(self) -> "Scalar":
        return apply(ABS, self) if self.is_float else where(self < 0, -self, self)

    def __eq__(self, other: "Operand") -> "Scalar":  # type: ignore[override]
        return apply(EQUAL, self, other, dtype="bool")

    def __ne__(self, other: "Operand") -> "Scalar":  # type: ignore[override]
        return apply(NOT_EQUAL, self, other, dtype="bool")

    def __lt__(self, other: "Operand") -> "Scalar":
        return apply(LESS, self, other, dtype="bool")

    def __le__(self, other: "Operand") -> "Scalar":
        return apply(LESS_EQUAL, self, other, dtype="bool")

    def __gt__(self, other: "Operand") -> "Scalar":
        return apply(LESS, other, self, dtype="bool")

    def __ge__(self, other: "Operand") -> "Scalar":
        return apply(LESS_EQUAL, other, self, dtype="bool")

    def __and__(self, other: "Operand") -> "Scalar":
        return apply(AND, self, other)

    def __or__(self, other: "Operand") -> "Scalar":
        return apply(OR, self, other)

    def __xor__(self, other: "Operand") -> "Scalar":
        return apply(XOR, self, other)

    def __invert__(self) -> "Scalar":
        return apply(NOT, self)

    def __lshift__(self, count: int) -> "Scalar":
        return apply(SHIFT_LEFT, self, count)

    def __rshift__(self, count: int) -> "Scalar":
        return apply(SHIFT_RIGHT, self, count)


class Parameter(Scalar):
    """A command's float parameter: one float64 for all the elements."""

    __slots__ = ()


Operand = Scalar | float


def alike(*operands: Operand) -> list[Scalar]:
    """Operands of one type, with each Python number as a constant of it."""
    model = next(operand for operand in operands if isinstance(operand, Scalar))
    return [model.like(operand) for operand in operands]


def apply(primitive: Primitive, *operands: Operand, dtype: str | None = None) -> Scalar:
    """A primitive on operands of one type. The result has that type, unless `dtype` is given."""
    scalars = alike(*operands)
    return _result(primitive, scalars, dtype or scalars[0].dtype)


def _result(primitive: Primitive, operands: list[Scalar], dtype: str) -> Scalar:
    builder = operands[0].builder
    (value,) = builder.apply(primitive, tuple(operand.value for operand in operands), (dtype,))
    return Scalar(builder, value)


def where(condition: Scalar, chosen: Operand, other: Operand) -> Scalar:
    """`chosen` where the condition holds, else `other`. One of the two must be a scalar."""
    choices = alike(chosen, other)
    return _result(SELECT, [condition, *choices], choices[0].dtype)


def fma(a: Operand, b: Operand, c: Operand) -> Scalar:
    """a * b + c, rounded once."""
    return apply(FMA, a, b, c)


def sqrt(x: Scalar) -> Scalar:
    """The square root."""
    return apply(SQRT, x)


def fmod(a: Scalar, b: Scalar) -> Scalar:
    """The exact remainder of a / b, with the sign of a. It does not vectorise."""
    return apply(FMOD, a, b)


def rint(x: Scalar) -> Scalar:
    """The nearest whole number, with ties to even."""
    return apply(RINT, x)


def floor(x: Scalar) -> Scalar:
    """The greatest whole number that is not above x."""
    return apply(FLOOR, x)


def copysign(size: Operand, sign: Operand) -> Scalar:
    """The first operand with the sign of the second."""
    return apply(COPYSIGN, size, sign)


def convert(x: Scalar, dtype: str) -> Scalar:
    """One conversion, as `CONVERT` describes it. `casts.cast` takes any pair of types."""
    return x if x.dtype == dtype else _result(CONVERT, [x], dtype)


def to_bits(x: Scalar) -> Scalar:
    """A float's bits, as an unsigned integer."""
    return _result(BITCAST, [x], f"uint{8 * ITEMSIZE[x.dtype]}")


def from_bits(bits: Scalar) -> Scalar:
    """The float32 or float64 with these bits."""
    return _result(BITCAST, [bits], f"float{8 * ITEMSIZE[bits.dtype]}")


def assume(condition: Scalar) -> bool:
    """Whether the fast form is being traced, which may then count on the condition.

    Elements that fail it are computed again by the full-range form. For all others, the two forms
    must give the same bits.
    """
    if condition.builder.form == "fast":
        condition.builder.assumptions.append(condition.value)
    return condition.builder.form == "fast"
