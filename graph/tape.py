"""The growing list of a graph's values and nodes. Each node is checked as it is added."""

import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..registry.command import Command
from ..registry.dtypes import dtype_name
from ..registry.errors import LimitError
from ..registry.masks import bits, mask_of
from ..registry.parameters import bind_params
from ..registry.specs import WEAK_FLOAT, WEAK_INT, TensorSpec, spec_of
from ..runtime.scalars import NumberConverter
from ..runtime.tensors import NUMPY_DTYPES, Array
from .nodes import ABSENT, MAX_NODES, Constant, Node, Operation, Value


class _Checked(NamedTuple):
    """What the general path decided for a command on operands with certain specs."""

    operation: Operation
    arity: int
    needs_spreading: bool
    results: tuple[TensorSpec | None, ...]
    whole_numbers: tuple[tuple[int, NumberConverter], ...]


class Tape:
    """Values and nodes in the order of their making.

    Equal specs are one object here, so that a node's kind is looked up by their identities.
    """

    def __init__(self) -> None:
        self.specs: list[Any] = [None]
        """Each value's `TensorSpec`, and None for `ABSENT`."""
        self.constants: dict[Value, Any] = {}
        """Each is a `Constant`."""
        self.nodes: list[Node] = []
        self._shared_specs: dict[TensorSpec, TensorSpec] = {}
        self._shared_constants: dict[object, Value] = {}
        self._operations: dict[object, Operation] = {}
        self._checked: dict[object, _Checked] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checked": {}}  # a copy's specs have other identities

    def new_value(self, spec: TensorSpec) -> Value:
        """A value that no node makes."""
        self.specs.append(self._shared_specs.setdefault(spec, spec))
        return len(self.specs) - 1

    def number(self, number: int | float) -> Value:
        """A weak constant."""
        # In hexadecimal, -0.0 is not 0.0, NaN is itself, and 1.0 is not 1.
        key = number.hex() if isinstance(number, float) else number
        return self._shared_constants.get(key) or self._share(
            key, number, WEAK_FLOAT if isinstance(number, float) else WEAK_INT
        )

    def placeholder(self, spec: TensorSpec) -> Value:
        """A spec that stands in a slot that is not read."""
        own = TensorSpec(spec.shape, spec.dtype, spec.format, weak=spec.weak)
        # As an object of its own, it makes another kind of node than a tensor of that spec does.
        return self._shared_constants.get(spec) or self._share(spec, own, own)

    def snapshot(self, array: Array) -> Value:
        """A new constant with the values that `array` has now."""
        return self._keep(_frozen_copy(array))

    def array(self, array: Array) -> Value:
        """A snapshot, which equal arrays share."""
        copy = _frozen_copy(array)
        memory = copy.reshape(-1).view(np.uint8)
        key = copy.shape, copy.dtype, zlib.crc32(memory.data)
        value = self._shared_constants.get(key)
        earlier: Any = value and self.constants[value]
        if not value or not np.array_equal(earlier.reshape(-1).view(np.uint8), memory):
            value = self._shared_constants[key] = self._keep(copy)
        return value

    def _keep(self, array: Array) -> Value:
        value = self.new_value(spec_of(array))
        self.constants[value] = array
        return value

    def _share(self, key: object, constant: Constant, spec: TensorSpec) -> Value:
        value = self._shared_constants[key] = len(self.specs)
        self.specs.append(spec)
        self.constants[value] = constant
        return value

    def add(
        self,
        command: Command,
        inputs: Sequence[Value],
        outputs: int | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> tuple[Value, ...]:
        """Check and append a node, and return a value for each of its output slots."""
        specs = self.specs
        setting = _setting(command, params) if params else None
        key = command, outputs, setting, *[id(specs[value]) for value in inputs]
        checked = self._checked.get(key)
        if checked is None:
            checked = self._checked[key] = self._check(command, inputs, outputs, params or {})
        operation, arity, needs_spreading, results, whole_numbers = checked
        if needs_spreading:
            inputs = [value or ABSENT for value in command.inputs.spread(inputs, arity)]
        for slot, convert in whole_numbers:
            convert(self.constants[inputs[slot]])  # refuses one that does not fit
        if len(self.nodes) >= MAX_NODES:
            raise LimitError(f"the graph is at its limit of {MAX_NODES:,} nodes")
        first = len(specs)
        specs += results
        if len(results) == 1 and results[0] is not None:
            made: tuple[Value, ...] = (first,)
        else:
            made = tuple([ABSENT if s is None else v for v, s in enumerate(results, first)])
        self.nodes.append(tuple.__new__(Node, (operation, tuple(inputs), made)))
        return made

    def _check(
        self,
        command: Command,
        inputs: Sequence[Value],
        outputs: int | None,
        params: Mapping[str, Any],
    ) -> _Checked:
        call = command.resolve([self.specs[value] for value in inputs], outputs, params)
        by_slot = [
            self.constants.get(v or ABSENT) for v in command.inputs.spread(inputs, call.arity)
        ]
        reads = call.reads(mask_of(isinstance(constant, TensorSpec) for constant in by_slot))
        operation = self._operations.setdefault(
            (command, _setting(command, call.params), call.output_mask, reads),
            Operation(command, dict(call.params), call.output_mask, reads, tuple(bits(reads))),
        )
        dtypes = call.input_dtypes()
        return _Checked(
            operation,
            call.arity,
            len(inputs) != len(by_slot),
            tuple([spec and self._shared_specs.setdefault(spec, spec) for spec in call.outputs]),
            tuple(
                (slot, NumberConverter(dtypes[slot], partial(call.inputs.label, slot)))
                for slot, constant in enumerate(by_slot)
                if isinstance(constant, int)
            ),
        )


def _setting(command: Command, params: Mapping[str, Any]) -> object:
    """The parameters as a key. Their text tells apart equal values, such as 0.0 and -0.0."""
    values = tuple(bind_params(command.params, params).values())
    return values, repr(values)


def _frozen_copy(array: Array) -> Array:
    copy = np.array(array, NUMPY_DTYPES[dtype_name(array.dtype)], order="C")
    copy.flags.writeable = False
    return copy
