"""The primitives that a kernel may use outside any formula. Each gets loops of its own."""

from collections.abc import Sequence

from ..registry.dtypes import HALVES, INTEGERS
from .expression import Instruction
from .formula import FORMULAS, WORKING_NUMBERS, Formula, Signature
from .primitives import Scalar, convert, sqrt, where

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


def _mixed(name: str, result: str, *operands: tuple[str, str]) -> None:
    """Loops that work in float64, and convert float32 operands or results in the same sweep."""

    def function(a: Scalar, b: Scalar) -> Scalar:
        a, b = convert(a, "float64"), convert(b, "float64")
        return convert(a * b if name == "multiply" else a - b, result)

    Formula(function, operands, name=name)


_NARROW_FIRST, _NARROW_SECOND = ("float32", "float64"), ("float64", "float32")
_mixed("subtract", "float64", _NARROW_FIRST)
_mixed("subtract", "float32", ("float64", "float64"))
_mixed("multiply", "float64", _NARROW_FIRST, _NARROW_SECOND)
_mixed("multiply", "float32", _NARROW_FIRST, ("float64", "float64"))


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


def formula_of(instruction: Instruction, dtypes: Sequence[str]) -> tuple[Formula, Signature]:
    """The formula whose loop runs an instruction of a pass, and its signature there."""
    operation, operands, results = instruction
    types = tuple(dtypes[value] for value in operands)
    if isinstance(operation, Formula):
        params = len(operation.params)
        return operation, Signature(types[: len(types) - params], params)
    signature = Signature(types, 0)
    return next(
        (formula, signature)
        for formula in FORMULAS
        if (formula.name, formula.package) == (operation.name, operation.package)
        and signature in formula.signatures()
        and formula.result_types(signature) == (dtypes[results[0]],)
    )
