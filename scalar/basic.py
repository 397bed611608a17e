"""The primitives that a kernel may use outside any formula. Each gets loops of its own."""

from ..registry.dtypes import HALVES, INTEGERS
from .formula import WORKING_NUMBERS, Formula
from .primitives import convert, sqrt, where

_ALL = (*WORKING_NUMBERS, "bool")

Formula(lambda a, b: a + b, WORKING_NUMBERS, name="add")
Formula(lambda a, b: a - b, WORKING_NUMBERS, name="subtract")
Formula(lambda a, b: a * b, WORKING_NUMBERS, widens=True, name="multiply")
Formula(lambda a, b: a / b, widens=True, name="divide")
Formula(lambda x: -x, WORKING_NUMBERS, name="negate")
Formula(lambda x: sqrt(x), name="sqrt")
Formula(lambda a, b: a == b, _ALL, name="equal")
Formula(lambda a, b: a != b, _ALL, name="not_equal")
Formula(lambda a, b: a < b, _ALL, name="less")
Formula(lambda a, b: a <= b, _ALL, name="less_equal")
Formula(lambda a, b: a & b, ["bool"], name="and")
Formula(lambda a, b: a | b, ["bool"], name="or")
Formula(lambda x: ~x, ["bool"], name="not")
Formula(lambda c, a, b: where(c, a, b), [("bool", each, each) for each in _ALL], name="select")


def _conversion(dtype: str, sources: tuple[str, ...]) -> None:
    others = [source for source in sources if source != dtype]
    Formula(lambda x: convert(x, dtype), others, name="convert")


for _dtype in HALVES:
    _conversion(_dtype, ("float32",))
for _dtype in INTEGERS:
    _conversion(_dtype, (*INTEGERS, "bool"))
_conversion("float32", (*HALVES, *_ALL))
_conversion("float64", _ALL)
_conversion("bool", _ALL)
