"""The one scalar form: typed values, and a flat list of the instructions that make them.

Tracing a formula gives an expression in primitives. A fused pass is an expression too, whose
instructions may also call whole formulas.
"""

import struct
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Value = int


class Operation(Hashable, Protocol):
    """A primitive or a formula."""

    @property
    def name(self) -> str:
        """The name of its loops."""

    @property
    def package(self) -> str:
        """The package that the build puts those loops in."""


class Instruction(NamedTuple):
    """One operation on earlier values."""

    operation: Operation
    operands: tuple[Value, ...]
    results: tuple[Value, ...]


class Expression(NamedTuple):
    """All that it takes to compute some outputs, and nothing else."""

    dtypes: Sequence[str]
    """The type of each value."""
    inputs: dict[Value, Any]
    """Each input, with the label that says where it comes from."""
    constants: dict[Value, Any]
    """Python numbers, or 0-d arrays of the value's type."""
    instructions: list[Instruction]
    outputs: tuple[Value, ...]


class Builder:
    """An expression under construction. Equal values are made once.

    Args:
        form: "fast" or "full range" while a formula is traced, whose calls of other formulas are
            then inlined. Otherwise they stay calls.
        forms_terms: Whether narrower floats were widened to float64, to be summed in it.
        slots: The output slots that a command's formula is being traced for.
    """

    def __init__(
        self, form: str | None = None, forms_terms: bool = False, slots: Sequence[int] = ()
    ) -> None:
        self.slots = slots
        self.form = form
        self.forms_terms = forms_terms
        self.dtypes: list[str] = []
        self.assumptions: list[Value] = []
        """What the fast form takes to be true."""
        self.makers: dict[Value, Instruction] = {}
        self.constants: dict[Value, Any] = {}
        self._inputs: dict[Value, Any] = {}
        self._known: dict[object, tuple[Value, ...]] = {}

    def input(self, label: Hashable, dtype: str) -> Value:
        """A value that comes from outside."""
        (value,) = self._values(("input", label, dtype), (dtype,))
        self._inputs[value] = label
        return value

    def constant(self, number: Any, dtype: str) -> Value:
        """A Python number, or a 0-d array of this type."""
        (value,) = self._values(("constant", _bits(number), dtype), (dtype,))
        self.constants[value] = number
        return value

    def apply(
        self, operation: Operation, operands: tuple[Value, ...], dtypes: tuple[str, ...]
    ) -> tuple[Value, ...]:
        """The results of an operation, which have these types."""
        key = operation, operands, dtypes
        results = self._known.get(key)
        if results is None:
            results = self._values(key, dtypes)
            instruction = Instruction(operation, operands, results)
            for value in results:
                self.makers[value] = instruction
        return results

    def include(self, expression: Expression, operands: Iterable[Value]) -> list[Value]:
        """Repeat an expression with these values for its inputs, and return its outputs."""
        dtypes = expression.dtypes
        here = dict(zip(expression.inputs, operands, strict=True))
        for value, number in expression.constants.items():
            here[value] = self.constant(number, dtypes[value])
        value_of, dtype_of = here.__getitem__, dtypes.__getitem__
        for operation, taken, made in expression.instructions:
            results = self.apply(operation, tuple(map(value_of, taken)), tuple(map(dtype_of, made)))
            here.update(zip(made, results, strict=True))
        return list(map(value_of, expression.outputs))

    def finish(
        self, outputs: Iterable[Value], stored: Mapping[Value, Hashable] | None = None
    ) -> Expression:
        """What the outputs need. Values in `stored` become inputs with those labels."""
        outputs, stored = tuple(outputs), stored or {}
        needed, pending = set(outputs), list(outputs)
        instructions = {}
        while pending:
            value = pending.pop()
            maker = self.makers.get(value)
            if maker and not (value in stored and len(maker.results) == 1):
                instructions[maker.results[0]] = maker
                pending += [operand for operand in maker.operands if operand not in needed]
                needed.update(maker.operands)
        made = {value for maker in instructions.values() for value in maker.results}
        inputs, constants = {}, {}
        for value in sorted(needed - made):
            if value in self.constants:
                constants[value] = self.constants[value]
            else:
                inputs[value] = self._inputs[value] if value in self._inputs else stored[value]
        in_order = [instructions[first] for first in sorted(instructions)]
        return Expression(self.dtypes, inputs, constants, in_order, outputs)

    def _values(self, key: object, dtypes: tuple[str, ...]) -> tuple[Value, ...]:
        values = self._known.get(key)
        if values is None:
            first = len(self.dtypes)
            values = self._known[key] = tuple(range(first, first + len(dtypes)))
            self.dtypes += dtypes
        return values


def _bits(number: Any) -> Hashable:
    """A key under which -0.0 is not 0.0, NaN is itself, and a subnormal is never flushed."""
    if hasattr(number, "tobytes"):
        return "array", number.tobytes()
    return struct.pack("d", number) if isinstance(number, float) else number
