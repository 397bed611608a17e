"""The graph that users build."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from ..registry.command import Command
from ..registry.errors import ArgumentError, Error, GraphError
from ..registry.specs import TensorSpec
from ..runtime.tensors import as_input
from . import autodiff
from .nodes import ABSENT, Value
from .program import Program
from .pruning import extract
from .symbols import Symbol
from .tape import Tape


class Graph:
    """A computation under construction. Build one from one thread at a time."""

    def __init__(self) -> None:
        self.tape = Tape()
        self._inputs: dict[str, Value] = {}

    def __repr__(self) -> str:
        return f"<Graph({', '.join(self._inputs)}) of {len(self.tape.nodes)} nodes>"

    def input(self, name: str, shape: Any, dtype: Any, format: str | None = None) -> Symbol:
        """Declare an input. A dimension may be a name, which has one size in each call."""
        _check_name(name, "input")
        if name in self._inputs:
            raise GraphError(f"the graph already has an input named {name!r}")
        try:
            spec = TensorSpec(shape, dtype, format)
        except Error as error:
            raise type(error)(f"input {name}: {error}") from None
        value = self._inputs[name] = self.tape.new_value(spec)
        return Symbol(self, value)

    def constant(self, tensor: Any) -> Symbol:
        """A symbol for the values that a tensor has now. A Python number stays weak."""
        operand = as_input(tensor)
        if operand is None or isinstance(operand, TensorSpec):
            raise ArgumentError(f"a constant needs values, and {operand} has none")
        if isinstance(operand, np.ndarray):
            return Symbol(self, self.tape.snapshot(operand))
        return Symbol(self, self.tape.number(operand))

    def add_node(
        self,
        command: Command,
        operands: Sequence[Any],
        outputs: int | None,
        params: Mapping[str, Any],
    ) -> tuple[Value, ...]:
        """What `nnc.execute` does with symbols. Returns a value for each output slot."""
        try:
            inputs = [
                operand.value
                if type(operand) is Symbol and operand.graph is self
                else self._operand(command, operands, slot)
                for slot, operand in enumerate(operands)
            ]
            return self.tape.add(command, inputs, outputs, params)
        except Error as error:
            raise command.blame(error) from None

    @overload
    def gradients(self, y: Symbol, wrt: Symbol, seed: Any = None) -> Symbol: ...
    @overload
    def gradients(self, y: Symbol, wrt: Iterable[Symbol], seed: Any = None) -> list[Symbol]: ...
    def gradients(self, y: Symbol, wrt: Any, seed: Any = None) -> Symbol | list[Symbol]:
        """Add the nodes that compute the gradient of `sum(seed * y)` for each symbol in `wrt`.

        Args:
            y: A float symbol.
            wrt: Float symbols, or one alone. Each gradient has its symbol's shape and dtype, and
                is zero if `y` does not depend on the symbol.
            seed: A symbol or a tensor that broadcasts to `y`. By default, ones.
        """
        if not isinstance(wrt, Iterable):
            return self.gradients(y, [wrt], seed)[0]
        target = self._own(y, "y")
        sources = [self._own(symbol, f"wrt[{index}]") for index, symbol in enumerate(wrt)]
        weights = self._value(seed, "seed")
        before = len(self.tape.nodes)
        try:
            found = autodiff.gradients(self.tape, target, sources, weights)
        except Error:
            del self.tape.nodes[before:]
            raise
        return [Symbol(self, value) for value in found]

    def compile(self, /, **outputs: Symbol) -> Program:
        """The program that computes the named symbols. The graph can go on growing."""
        if not outputs:
            raise GraphError("name at least one output, as in compile(y=y)")
        for name in outputs:
            _check_name(name, "output")
            if name in self._inputs:
                raise GraphError(f"{name!r} names an input, so it cannot name an output")
        values = {name: self._own(symbol, f"output {name}") for name, symbol in outputs.items()}
        return Program(extract(self.tape, self._inputs, values))

    def _own(self, symbol: Any, label: str) -> Value:
        if not isinstance(symbol, Symbol):
            raise ArgumentError(f"{label} must be a symbol, not {type(symbol).__name__}")
        if symbol.graph is not self:
            raise GraphError(f"{label} is a symbol of another graph")
        return symbol.value

    def _operand(self, command: Command, operands: Sequence[Any], slot: int) -> Value:
        operand = operands[slot]
        if type(operand) is float or type(operand) is int:
            return self.tape.number(operand)
        if operand is None:
            return ABSENT
        arity = command.inputs.arity_for(len(operands))
        is_index = bool(command.index_mask(arity) >> slot & 1)
        try:
            return self._value(operand, "it", is_index)
        except Error as error:
            raise type(error)(f"input {command.inputs.names(arity)[slot]}: {error}") from None

    def _value(self, operand: Any, label: str, is_index: bool = False) -> Value:
        if isinstance(operand, Symbol):
            return self._own(operand, label)
        operand = as_input(operand, is_index)
        if isinstance(operand, np.ndarray):
            return self.tape.array(operand)
        if isinstance(operand, TensorSpec):
            return self.tape.placeholder(operand)
        return ABSENT if operand is None else self.tape.number(operand)


def _check_name(name: Any, side: str) -> None:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"an {side}'s name must be a string that is not empty, not {name!r}")
