"""Builds the programs that passes run on each block: loops joined by registers."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...registry.dtypes import ITEMSIZE
from .levels import Target
from .loops import Loop

HALVES = ("float16", "bfloat16")
_EXACT_WIDENING = ("float32", "float64")

Value = int
"""A block of values in a `Steps`."""
_Step = tuple[Loop, tuple[Value, ...], range]


class Port(NamedTuple):
    """An array that a pass reads or writes. passes.pxd describes the fields."""

    slot: int
    itemsize: int
    lacks: int
    drain: int
    constant: NDArray[Any] | None


class Output(NamedTuple):
    """A value to write to an output slot, whose array may lack some axes of the iteration."""

    slot: int
    value: Value
    dtype: str
    lacks: int = 0


class Listing(NamedTuple):
    """A finished program. Each step is a loop, its number of inputs, and its registers."""

    target: Target
    inputs: list[Port]
    outputs: list[Port]
    steps: list[tuple[Loop, int, list[int]]]
    registers: int
    widest_item: int


class Recipe(NamedTuple):
    """Steps to repeat elsewhere. Its values are numbered: inputs, constants, then the results."""

    inputs: tuple[tuple[int, str, int], ...]
    """The slot, the type and the lacking axes of each input that the outputs depend on."""
    constants: tuple[tuple[NDArray[Any], str], ...]
    steps: tuple[tuple[Loop, tuple[int, ...], str, int], ...]
    outputs: tuple[int, ...]


def arithmetic_type(dtype: str) -> str:
    """The type whose loops compute results of type `dtype`."""
    if dtype in HALVES:
        return "float32"
    return f"u{dtype}" if dtype.startswith("int") else dtype


@cache
def conversion(target: Target, source: str, dtype: str) -> tuple[tuple[Loop, str], ...]:
    """The loops that convert `source` to `dtype` with one rounding, and each one's result type."""
    loops = target.load("nnc.runtime.cpu.cast_loops").LOOPS
    if source.removeprefix("u") == dtype.removeprefix("u"):
        return ()
    if source in HALVES:
        return (loops["float32", source], "float32"), *conversion(target, "float32", dtype)
    if dtype not in HALVES:
        return ((loops[arithmetic_type(dtype), source], dtype),)
    narrow = loops[dtype, "float32"], dtype
    if source == "float32" or ITEMSIZE[source] <= 2:
        return *conversion(target, source, "float32"), narrow
    odd = loops["odd float32", "float64"], "float32"
    return *conversion(target, source, "float64"), odd, narrow


class Steps:
    """A program under construction. Equal steps are made once, and unused ones are dropped."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.dtypes: list[str] = []
        self._ports: dict[Value, Port] = {}
        self._steps: list[_Step] = []
        self._made: dict[object, Value] = {}
        self._widened_from: dict[Value, Value] = {}

    def input(self, slot: int, dtype: str, lacks: int = 0) -> Value:
        """The array in an input slot."""
        return self._port((slot, lacks), dtype, Port(slot, ITEMSIZE[dtype], lacks, 0, None))

    def constant(self, number: Any, dtype: str) -> Value:
        """A single value, which `dtype` holds exactly."""
        array = np.array(number, dtype)
        return self._port((dtype, array.tobytes()), dtype, Port(0, ITEMSIZE[dtype], 0, 0, array))

    def apply(self, loop: Loop, inputs: tuple[Value, ...], dtype: str, results: int = 1) -> Value:
        """Run a loop. Its results are the returned value and those that follow it."""
        key = loop, inputs, dtype
        first = self._made.get(key)
        if first is None:
            first = self._made[key] = len(self.dtypes)
            self.dtypes += [dtype] * results
            self._steps.append((loop, inputs, range(first, first + results)))
        return first

    def recipe(self, outputs: Sequence[Value]) -> Recipe:
        """What it takes to compute these values."""
        live, last_read = self._live(outputs)
        ports = {value: port for value, port in self._ports.items() if value in last_read}
        inputs = [value for value, port in ports.items() if port.constant is None]
        constants = {v: port.constant for v, port in ports.items() if port.constant is not None}
        order = [*inputs, *constants, *(value for step in live for value in step[2])]
        number = {value: position for position, value in enumerate(order)}
        return Recipe(
            tuple((ports[v].slot, self.dtypes[v], ports[v].lacks) for v in inputs),
            tuple((array, self.dtypes[value]) for value, array in constants.items()),
            tuple(
                (loop, tuple(number[v] for v in operands), self.dtypes[made[0]], len(made))
                for loop, operands, made in live
            ),
            tuple(number[value] for value in outputs),
        )

    def follow(self, recipe: Recipe, values: list[Value]) -> None:
        """Repeat a recipe on the inputs in `values`, and append all its other values there."""
        for array, dtype in recipe.constants:
            values.append(self.constant(array, dtype))
        for loop, operands, dtype, results in recipe.steps:
            first = self.apply(loop, tuple([values[v] for v in operands]), dtype, results)
            values += range(first, first + results)

    def reload(self, slots: Mapping[Value, int]) -> None:
        """From now on read these values from input slots, rather than compute them again."""
        kept = []
        for step in self._steps:
            value = step[2][0]
            if value in slots and len(step[2]) == 1:
                self._ports[value] = Port(slots[value], ITEMSIZE[self.dtypes[value]], 0, 0, None)
            else:
                kept.append(step)
        self._steps = kept

    def cast(self, value: Value, dtype: str) -> Value:
        """`value` in another type."""
        source = self.dtypes[value]
        if source == dtype:
            return value
        narrower = self._widened_from.get(value)
        if narrower is not None:
            return self.cast(narrower, dtype)
        if dtype in HALVES and (rounded := self._in_halves(value, dtype)) is not None:
            return rounded
        for loop, reached in conversion(self.target, source, dtype):
            before, value = value, self.apply(loop, (value,), reached)
            if self.dtypes[before] in HALVES or (self.dtypes[before], reached) == _EXACT_WIDENING:
                self._widened_from[value] = before
        return value

    def _in_halves(self, value: Value, dtype: str) -> Value | None:
        """`value` rounded, by one loop on the 16-bit values that its step's inputs came from."""
        position = bisect_right(self._steps, value, key=lambda step: step[2].start) - 1
        if position < 0:
            return None
        loop, inputs, results = self._steps[position]
        narrow = tuple([self._widened_from.get(operand, operand) for operand in inputs])
        if value in results and [self.dtypes[v] for v in narrow] == [dtype, dtype]:
            return self.apply(loop.in_halves[dtype], narrow, dtype) if loop.in_halves else None
        return None

    def narrowest(self, value: Value) -> Value:
        """The narrowest float that a value was widened from, or else the value."""
        while value in self._widened_from:
            value = self._widened_from[value]
        return value

    def slot_count(self) -> int:
        """How many input slots a call must have."""
        return 1 + max((p.slot for p in self._ports.values() if p.constant is None), default=-1)

    def finish(self, outputs: Sequence[Output], in_registers: bool = False) -> Listing:
        """Allocate registers. With `in_registers`, no step writes to an output's own memory."""
        live, last_read = self._live([output.value for output in outputs])
        used = [value for value in self._ports if value in last_read]
        register = {value: number for number, value in enumerate(used)}
        if not in_registers:
            for number, output in enumerate(outputs, len(used)):
                register.setdefault(output.value, number)
        ports = count = len(used) + len(outputs)
        free: list[int] = []
        steps = []
        for step in live:
            loop, inputs, results = step
            numbers = [register[value] for value in inputs]
            for value in results:
                if value not in register:
                    if not free:
                        free.append(count)
                        count += 1
                    register[value] = free.pop()
                numbers.append(register[value])
            steps.append((loop, len(inputs), numbers))
            # Only now, so that no loop writes to a register that it reads.
            for value in (*inputs, *results):
                if last_read.get(value, step) is step and register[value] >= ports:
                    free.append(register[value])
                    last_read[value] = None

        return Listing(
            self.target,
            [self._ports[value] for value in used],
            [Port(o.slot, ITEMSIZE[o.dtype], o.lacks, register[o.value], None) for o in outputs],
            steps,
            count,
            max(ITEMSIZE[dtype] for dtype in set(map(self.dtypes.__getitem__, register))),
        )

    def _live(self, outputs: Sequence[Value]) -> tuple[list[_Step], dict[Value, _Step | None]]:
        """The steps that the outputs need, and the last to read each value; None for outputs."""
        last_read: dict[Value, _Step | None] = dict.fromkeys(outputs)
        unread = last_read.keys().isdisjoint
        live = []
        for step in reversed(self._steps):
            if not unread(step[2]):
                live.append(step)
                for value in step[1]:
                    if value not in last_read:
                        last_read[value] = step
        live.reverse()
        return live, last_read

    def _port(self, key: object, dtype: str, port: Port) -> Value:
        value = self._made.get(key)
        if value is None:
            value = self._made[key] = len(self.dtypes)
            self.dtypes.append(dtype)
            self._ports[value] = port
        return value
