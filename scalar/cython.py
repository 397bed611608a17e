"""Emits an expression as a Cython function of one element."""

import math
from collections import Counter
from collections.abc import Sequence

from ..registry.dtypes import FLOATS, HALVES, INTEGERS
from .expression import Expression, Instruction, Value

C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "bint",
    **{dtype: f"{dtype}_t" for dtype in INTEGERS},
    **dict.fromkeys(HALVES, "uint16_t"),
}

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negate": "-{}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "not {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "select": "{1} if {0} else {2}",
}
_LIBRARY = {"abs": "fabs"} | {n: n for n in ("fma", "sqrt", "fmod", "rint", "floor", "copysign")}
_BITCASTS = {
    "uint32": "bits_of_float",
    "uint64": "bits_of_double",
    "float32": "float_of_bits",
    "float64": "double_of_bits",
}
HALF_CONVERSIONS = {
    ("float16", "float32"): "float_of_half",
    ("bfloat16", "float32"): "float_of_bfloat",
    ("float32", "float16"): "half_of_float",
    ("float32", "bfloat16"): "bfloat_of_float",
}
_LONGEST_NESTED = 40


def stored_type(dtype: str) -> str:
    """The C type of an array's elements."""
    return "uint8_t" if dtype == "bool" else C_TYPES[dtype]


def element_function(
    name: str,
    arguments: Sequence[tuple[str, str]],
    expression: Expression,
    test: Expression | None = None,
) -> list[str]:
    """The lines of a function that takes these names and types, then a pointer for each output.

    It returns the value of `test`, which must come from the same builder, if there is one.
    """
    dtypes = expression.dtypes
    whole = _merged(expression, test) if test else expression
    declared = [f"{C_TYPES[dtype]} {argument}" for argument, dtype in arguments]
    declared += [f"{stored_type(dtypes[v])}* out{i}" for i, v in enumerate(expression.outputs)]
    lines, texts = _statements(whole)
    lines += [f"out{i}[0] = {texts[value]}" for i, value in enumerate(expression.outputs)]
    lines += [f"return {texts[test.outputs[0]]}"] if test else []
    header = f"cdef inline {'bint' if test else 'void'} {name}({', '.join(declared)})"
    return [f"{header} noexcept nogil:", *(f"    {line}" for line in lines)]


def _merged(first: Expression, second: Expression) -> Expression:
    instructions = {each.results: each for each in (*first.instructions, *second.instructions)}
    return Expression(
        first.dtypes,
        first.inputs | second.inputs,
        first.constants | second.constants,
        [instructions[results] for results in sorted(instructions)],
        first.outputs + second.outputs,
    )


def _statements(expression: Expression) -> tuple[list[str], dict[Value, str]]:
    """The declarations of the variables, and the text of each value.

    A short value that is used once stands where it is used. The choices of a select never do, since
    a branch around their arithmetic would stop the loop from vectorising.
    """
    dtypes = expression.dtypes
    texts: dict[Value, str] = dict(expression.inputs)
    texts |= {value: _literal(x, dtypes[value]) for value, x in expression.constants.items()}
    uses = Counter(expression.outputs)
    for operation, operands, _ in expression.instructions:
        uses.update(operands * 2 if operation.name == "select" else operands)
    lines: list[str] = []
    for instruction in expression.instructions:
        (result,) = instruction.results
        text = _operation(instruction, [texts[v] for v in instruction.operands], dtypes)
        if uses[result] > 1 or len(text) > _LONGEST_NESTED:
            lines.append(f"cdef {C_TYPES[dtypes[result]]} v{len(lines)} = {text}")
            text = f"v{len(lines) - 1}"
        texts[result] = text
    return lines, texts


def _operation(instruction: Instruction, operands: list[str], dtypes: Sequence[str]) -> str:
    name = instruction.operation.name
    source, dtype = dtypes[instruction.operands[0]], dtypes[instruction.results[0]]
    function = HALF_CONVERSIONS.get((source, dtype)) if name == "convert" else None
    if name in _LIBRARY:
        function = _LIBRARY[name] + ("f" if dtype == "float32" else "")
    elif name == "bitcast":
        function = _BITCASTS[dtype]
    if function:
        return f"{function}({', '.join(operands)})"
    operands = [_grouped(operand) for operand in operands]
    if name == "convert":
        return f"{operands[0]} != 0" if dtype == "bool" else f"<{C_TYPES[dtype]}>{operands[0]}"
    text = _OPERATORS[name].format(*operands)
    if dtype in FLOATS or dtype == "bool" or name == "select":
        return text
    # C widens small integers for arithmetic, and the cast wraps them again.
    return f"<{C_TYPES[dtype]}>({text.replace(' / ', ' // ')})"


def _grouped(text: str) -> str:
    """`text` in brackets, unless it is a name, a literal, a cast or a call."""
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == " " and not depth:
            return f"({text})"
    return f"({text})" if text.startswith("-") else text


def _literal(number: float, dtype: str) -> str:
    if dtype == "bool":
        return str(bool(number))
    if dtype in FLOATS:
        special = "NAN" if math.isnan(number) else "-INFINITY" if number < 0 else "INFINITY"
        if not math.isfinite(number):
            return f"<{C_TYPES[dtype]}>{special}"
        return f"<float>{number!r}" if dtype == "float32" else repr(number)
    if abs(number) < 1 << 15:
        return f"<{C_TYPES[dtype]}>{number}"
    return f"<{C_TYPES[dtype]}>{int(number) % 2**64:#x}ULL"
