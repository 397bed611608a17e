"""Turns Python numbers into 0-d arrays of the types in which their nodes take them."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import Any

import attrs

from ...registry.catalog import builtin
from ...registry.command import Command
from ...registry.errors import Error
from ...registry.specs import TensorSpec
from ...runtime.scalars import NumberConverter, range_class, widened
from ..nodes import Computation, Node, Value
from ..operations import Conversion, Sized
from .rewriting import Rewrite


def convert_numbers(computation: Computation, samples: Mapping[Value, Any]) -> Computation:
    """A constant number becomes a constant array, and a weak input gets a `Conversion` node.

    A node takes a number in a wider type if it would otherwise turn into inf or 0. A weak input is
    taken to be as large as its entry in `samples`, or else to fit.
    """
    weak = {value for value, spec in computation.specs.items() if spec.weak}
    if not weak:
        return computation
    numbers = _Numbers(computation, samples)
    rewrite = numbers.rewrite
    for node in rewrite.walk():
        rewrite.nodes.append(node if weak.isdisjoint(node.inputs) else numbers.converted(node))
    outputs = {
        name: numbers.output(name, value) if value in weak else value
        for name, value in computation.outputs.items()
    }
    return rewrite.finish(outputs)


def _may_wrap(number: Any) -> bool:
    return isinstance(number, int) and not 0 <= number < 128


class _Numbers:
    def __init__(self, computation: Computation, samples: Mapping[Value, Any]) -> None:
        numbers = {**computation.constants, **samples}
        self._extreme = {
            value: number
            for value, number in numbers.items()
            if computation.specs[value].weak and (range_class(number) or _may_wrap(number))
        }
        """The numbers that some type cannot hold."""
        self._wider: dict[Hashable, Sized] = {}
        self.rewrite = Rewrite(computation)
        self._arrays: dict[tuple[Value, str], Value] = {}
        self._constants: dict[Hashable, Value] = {}
        self._dtypes = cache(lambda operation: operation.call.input_dtypes())

    def converted(self, node: Node) -> Node:
        operation, specs = self._wide_enough(node), self.rewrite.specs
        inputs, dtypes = list(node.inputs), self._dtypes(operation)
        for slot, value in enumerate(inputs):
            if value and specs[value].weak:
                key = value, dtypes[slot]
                if key not in self._arrays:
                    label = partial(operation.call.inputs.label, slot)
                    self._arrays[key] = self._array(*key, node.command, label)
                inputs[slot] = self._arrays[key]
        return Node(operation, tuple(inputs), node.outputs)

    def _wide_enough(self, node: Node) -> Sized:
        operation, extreme = node.operation, self._extreme
        assert isinstance(operation, Sized)
        if extreme.keys().isdisjoint(node.inputs):
            return operation
        slots = tuple((slot, value) for slot, value in enumerate(node.inputs) if value in extreme)
        if (operation, slots) not in self._wider:
            try:
                call = widened(operation.call, {slot: extreme[value] for slot, value in slots})
            except Error as error:
                raise node.command.blame(error) from None
            self._wider[operation, slots] = attrs.evolve(operation, call=call)
        return self._wider[operation, slots]

    def output(self, name: str, value: Value) -> Value:
        dtype = self.rewrite.specs[value].dtype
        return self._array(value, dtype, builtin("ewsum"), lambda: f"output {name}")

    def _array(self, value: Value, dtype: str, command: Command, label: Callable[[], str]) -> Value:
        rewrite = self.rewrite
        if value not in rewrite.constants:
            made = rewrite.new_value(TensorSpec((), dtype))
            conversion = Conversion(command, {}, 1, 1, (0,), dtype, label)
            rewrite.nodes.append(Node(conversion, (value,), (made,)))
            return made
        number: Any = rewrite.constants[value]
        try:
            array = NumberConverter(dtype, label)(number)
        except Error as error:
            raise command.blame(error) from None
        array.flags.writeable = False
        # Each inlined body brings its own constants, and nodes are equal only if theirs are one.
        key = dtype, array.tobytes()
        if key not in self._constants:
            self._constants[key] = rewrite.new_constant(array)
        return self._constants[key]
