"""Turns Python numbers into 0-d arrays of the types in which their nodes take them."""

from collections.abc import Callable, Hashable
from functools import cache, partial

from ...registry.catalog import builtin
from ...registry.command import Command
from ...registry.errors import Error
from ...registry.specs import TensorSpec
from ...runtime.scalars import NumberConverter
from ..nodes import Computation, Node, Value
from ..operations import Conversion, Sized
from .rewriting import Rewrite


def convert_numbers(computation: Computation) -> Computation:
    """A constant number becomes a constant array, and a weak input gets a `Conversion` node."""
    weak = {value for value, spec in computation.specs.items() if spec.weak}
    if not weak:
        return computation
    numbers = _Numbers(computation)
    rewrite = numbers.rewrite
    for node in rewrite.walk():
        rewrite.nodes.append(node if weak.isdisjoint(node.inputs) else numbers.converted(node))
    outputs = {
        name: numbers.output(name, value) if value in weak else value
        for name, value in computation.outputs.items()
    }
    return rewrite.finish(outputs)


class _Numbers:
    def __init__(self, computation: Computation) -> None:
        self.rewrite = Rewrite(computation)
        self._arrays: dict[tuple[Value, str], Value] = {}
        self._constants: dict[Hashable, Value] = {}
        self._dtypes = cache(lambda operation: operation.call.input_dtypes())

    def converted(self, node: Node) -> Node:
        operation, specs = node.operation, self.rewrite.specs
        assert isinstance(operation, Sized)
        inputs, dtypes = list(node.inputs), self._dtypes(operation)
        for slot, value in enumerate(inputs):
            if value and specs[value].weak:
                key = value, dtypes[slot]
                if key not in self._arrays:
                    label = partial(operation.call.inputs.label, slot)
                    self._arrays[key] = self._array(*key, node.command, label)
                inputs[slot] = self._arrays[key]
        return Node(operation, tuple(inputs), node.outputs)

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
        try:
            array = NumberConverter(dtype, label)(rewrite.constants[value])
        except Error as error:
            raise command.blame(error) from None
        array.flags.writeable = False
        # Each inlined body brings its own constants, and nodes are equal only if theirs are one.
        key = dtype, array.tobytes()
        if key not in self._constants:
            self._constants[key] = rewrite.new_constant(array)
        return self._constants[key]
