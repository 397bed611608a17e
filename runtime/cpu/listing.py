"""Assembles an expression into what a pass runs on each block: compiled loops on registers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...registry.dtypes import HALVES, INTEGERS, ITEMSIZE
from ...scalar.casts import cast, widened_from
from ...scalar.expression import Builder, Expression, Instruction, Operation, Value
from ...scalar.primitives import CONVERT, MULTIPLY, SUBTRACT, Scalar
from ..tensors import NUMPY_DTYPES, Array
from .levels import Target
from .loops import Loop


class Source(NamedTuple):
    """The label of an expression's input: the array in an input slot."""

    slot: int
    missing_axes: int = 0
    """The axes of the iteration that the array does not have."""


class Output(NamedTuple):
    """A value to write to an output slot, or the terms to reduce into it."""

    slot: int
    value: Scalar
    dtype: str
    missing_axes: int = 0


class Port(NamedTuple):
    """An array that a pass reads or writes. passes.pxd describes the fields."""

    slot: int
    itemsize: int
    missing_axes: int
    source_register: int
    constant: Array | None


class Step(NamedTuple):
    """One call of a loop, on values or, in a listing, on registers."""

    loop: Loop
    inputs: Sequence[int]
    outputs: Sequence[int]


class Listing(NamedTuple):
    """The steps for one block. Port i owns register i, and the other registers are temporary."""

    target: Target
    expression: Expression
    inputs: list[Port]
    outputs: list[Port]
    steps: list[Step]
    registers: int
    widest_item: int


def source(builder: Builder, slot: int, dtype: str, missing_axes: int = 0) -> Scalar:
    """An element of the array in an input slot."""
    return Scalar(builder, builder.input(Source(slot, missing_axes), dtype))


def assemble(
    target: Target,
    outputs: Sequence[Output],
    in_registers: bool = False,
    stored: Mapping[Value, Source] | None = None,
) -> Listing:
    """The listing that computes some outputs of one builder.

    With `in_registers`, no step writes to an output's own memory. Values in `stored` are read from
    input slots, and not computed again.
    """
    builder = outputs[0].value.builder
    expression = builder.finish((output.value.value for output in outputs), stored)
    steps, results = _steps(target, builder, expression)
    dtypes = expression.dtypes
    ports = {
        value: Port(slot, ITEMSIZE[dtypes[value]], missing_axes, 0, None)
        for value, (slot, missing_axes) in expression.inputs.items()
    }
    for value, number in expression.constants.items():
        constant = np.array(number, NUMPY_DTYPES[dtypes[value]])
        ports[value] = Port(0, constant.itemsize, 0, 0, constant)
    registers = {value: number for number, value in enumerate(ports)}
    if not in_registers:
        for number, value in enumerate(results, len(ports)):
            registers.setdefault(value, number)
    steps, count = _allocate(steps, registers, len(ports) + len(outputs), results)
    return Listing(
        target,
        expression,
        list(ports.values()),
        [
            Port(output.slot, ITEMSIZE[output.dtype], output.missing_axes, registers[value], None)
            for output, value in zip(outputs, results, strict=True)
        ],
        steps,
        count,
        max(ITEMSIZE[dtypes[value]] for value in registers),
    )


@cache
def conversion(target: Target, source_type: str, dtype: str) -> tuple[Loop, ...]:
    """The loops that convert a value of one type to another, with one rounding."""
    value = cast(source(Builder(), 0, source_type), dtype)
    return tuple(step.loop for step in assemble(target, [Output(0, value, dtype)]).steps)


def _allocate(
    steps: Sequence[Step], registers: dict[Value, int], ports: int, results: Sequence[Value]
) -> tuple[list[Step], int]:
    """Give each value a register. Returns the steps on registers, and how many there are."""
    last_use: dict[Value, int] = {}
    for position, (_, inputs, outputs) in enumerate(steps):
        for value in (*inputs, *outputs):
            last_use[value] = position
    last_use.update(dict.fromkeys(results, len(steps)))
    register_of = registers.__getitem__
    free: list[int] = []
    count, allocated = ports, []
    for position, (loop, inputs, outputs) in enumerate(steps):
        for value in outputs:
            if value not in registers:
                if not free:
                    free.append(count)
                    count += 1
                registers[value] = free.pop()
        operands, made = tuple(map(register_of, inputs)), tuple(map(register_of, outputs))
        allocated.append(Step(loop, operands, made))
        # Registers are freed only now, so that no loop writes to one that it reads.
        for value in (*inputs, *outputs):
            if last_use[value] == position and registers[value] >= ports:
                free.append(registers[value])
                last_use[value] = -1  # a step may read it twice
    return allocated, count


def _steps(
    target: Target, builder: Builder, expression: Expression
) -> tuple[list[Step], list[Value]]:
    """A step for each instruction that needs one, and the values that hold the outputs."""
    chooser = _LoopChooser(target, builder, expression)
    same_bits: dict[Value, Value] = {}
    made: set[Value] = set()
    steps = []
    for instruction in expression.instructions:
        _, operands, results = instruction
        if _changes_only_sign(instruction, expression.dtypes):
            same_bits[results[0]] = same_bits.get(operands[0], operands[0])
        elif results[0] not in made:
            step = chooser.step(instruction)
            if same_bits:
                step = step._replace(inputs=[same_bits.get(value, value) for value in step.inputs])
            steps.append(step)
            made.update(step.outputs)
    outputs = [same_bits.get(value, value) for value in expression.outputs]
    # A widening is left out if all the loops that read it do their own.
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            kept.append(step)
            needed.update(step.inputs)
    return kept[::-1], outputs


def _changes_only_sign(instruction: Instruction, dtypes: Sequence[str]) -> bool:
    if instruction.operation is not CONVERT:
        return False
    before, after = dtypes[instruction.operands[0]], dtypes[instruction.results[0]]
    return before in INTEGERS and after in INTEGERS and ITEMSIZE[before] == ITEMSIZE[after]


def _may_absorb(builder: Builder, value: Value, converted: Value) -> bool:
    """Whether a loop that makes `converted` directly has the bits of converting `value`."""
    if builder.dtypes[converted] in HALVES:
        return True
    # A formula's float32 loop is another algorithm than its float64 one.
    maker = builder.makers.get(value)
    is_basic = maker is not None and maker.operation in (SUBTRACT, MULTIPLY)
    return is_basic and builder.dtypes[converted] == "float32"


class _LoopChooser:
    """Prefers a loop that also does the conversions around an instruction, in the same sweep."""

    def __init__(self, target: Target, builder: Builder, expression: Expression) -> None:
        self.target, self.dtypes = target, expression.dtypes
        conversions = [each for each in expression.instructions if each.operation is CONVERT]
        readers = expression.instructions if conversions else []
        reads = Counter(value for each in readers for value in each.operands)
        reads.update(expression.outputs)
        self.narrower: dict[Value, Value] = {}
        """For a value that is a widened copy, the value that it copies."""
        self.rounded: dict[Value, Value] = {}
        """For a value that is only rounded to a narrower float, the value that it becomes."""
        for _, operands, results in conversions:
            if widened_from(builder, results[0]) is not None:
                self.narrower[results[0]] = operands[0]
            elif reads[operands[0]] == 1 and _may_absorb(builder, operands[0], results[0]):
                self.rounded[operands[0]] = results[0]

    def step(self, instruction: Instruction) -> Step:
        operation, operands, results = instruction
        narrow = tuple([self.narrower.get(value, value) for value in operands])
        rounded = tuple([self.rounded.get(value, value) for value in results])
        if operation is not CONVERT and (narrow, rounded) != (operands, results):
            for inputs, outputs in (narrow, rounded), (narrow, results), (operands, rounded):
                if loop := self._loop(operation, inputs, outputs):
                    return Step(loop, inputs, outputs)
        loop = self._loop(operation, operands, results)
        assert loop, f"the build made no loop of {operation.name} for these types"
        return Step(loop, operands, results)

    def _loop(
        self, operation: Operation, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> Loop | None:
        dtype_of = self.dtypes.__getitem__
        return _find_loop(
            self.target, operation, tuple(map(dtype_of, inputs)), tuple(map(dtype_of, outputs))
        )


@cache
def _find_loop(target: Target, operation: Operation, *sides: tuple[str, ...]) -> Loop | None:
    types = " -> ".join(map(" ".join, sides))
    loops = target.load(f"{operation.package}.generated_loops").LOOPS
    loop: Loop | None = loops.get(f"{operation.name}: {types}")
    return loop
