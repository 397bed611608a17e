"""From a finished trace to what a call runs: an executable, and the places of its operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..symbols import Symbol
from .calling import CompiledTrace
from .numbers import TracedNumber, needed_for, numbers_of
from .sharing import shared_executable
from .trace import Trace
from .trees import flatten


def compile_trace(trace: Trace, results: Any, arguments: Sequence[Any] = ()) -> CompiledTrace:
    """How to compute a tree of results.

    Args:
        trace: The graph that the results are in.
        results: Its leaves are as `Trace.symbol_for` gives them.
        arguments: For each leaf that a call gives, the symbol or the traced number that stood for
            it, or the leaf itself if it is static.
    """
    leaves, structure = flatten(results)
    symbols = {str(i): leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Symbol)}
    executable, scalars = shared_executable(trace.computation(symbols))
    registers = _Registers(trace, scalars)
    steps = registers.steps_for([x for x in (*arguments, *leaves) if isinstance(x, TracedNumber)])
    targets = [registers.place_of(argument) for argument in arguments]
    for argument, target in zip(arguments, targets, strict=True):
        if isinstance(argument, Symbol):
            registers.values[target] = None  # the result must not keep this call's arrays alive
    outputs = iter(range(len(symbols)))
    sources = [~next(outputs) if isinstance(x, Symbol) else registers.place_of(x) for x in leaves]
    return CompiledTrace(executable, registers.values, targets, steps, structure, sources)


class _Registers:
    """The executable's inputs, then the Python numbers and plain values that a call needs."""

    def __init__(self, trace: Trace, scalars: list[Any]) -> None:
        self.values = [trace.arrays.get(name) for name in trace.inputs] + scalars
        self._numbers = numbers_of(trace)
        self._of_inputs = {value: place for place, value in enumerate(trace.inputs.values())}
        self._of_numbers: dict[int, int] = {}

    def place_of(self, value: Any) -> int:
        if isinstance(value, Symbol):
            return self._of_inputs[value.value]
        if isinstance(value, TracedNumber):
            return self._of_numbers[value.position]
        self.values.append(value)
        return len(self.values) - 1

    def steps_for(self, wanted: list[TracedNumber]) -> list[tuple[Any, tuple[int, ...], int]]:
        """The steps that compute these numbers, and all that the graph takes or depends on."""
        taken = {number.position: number for number in self._numbers.inputs.values()}
        pinned = {number.position: number for number, _ in self._numbers.pinned}
        steps: list[tuple[Any, tuple[int, ...], int]] = []
        for number in needed_for([*wanted, *taken.values(), *pinned.values()]):
            is_weak_input = number.position in taken and number.symbol.spec.weak
            place = self.place_of(number.symbol if is_weak_input else None)
            self._of_numbers[number.position] = place
            if number.function is not None:
                steps.append((number.function, tuple(map(self.place_of, number.operands)), place))
            if number.position in pinned:
                steps.append((None, (self.place_of(number.example),), place))
            if number.position in taken and not is_weak_input:
                steps.append((np.asarray, (place,), self.place_of(number.symbol)))
        return steps
