"""The growing list of a graph's values and nodes. Each node is checked as it is added."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..registry.cache import BoundedCache
from ..registry.catalog import BUILTIN, builtin
from ..registry.command import Command
from ..registry.errors import ArgumentError, Error, GraphError, LimitError
from ..registry.masks import bits, mask_of
from ..registry.parameters import bind_params
from ..registry.specs import WEAK_FLOAT, WEAK_INT, TensorSpec, spec_of
from ..runtime.scalars import NumberConverter
from ..runtime.tensors import Array, as_input
from .constants import array_key, exact_key, frozen_copy, same_bits
from .nodes import ABSENT, MAX_NODES, Computation, Constant, Node, Operation, Value
from .passes.deduplicate import deduplicate
from .passes.prune import prune
from .symbols import Symbol


class _Checked(NamedTuple):
    """What the command's record decided about a call on operands with certain specs."""

    operation: Operation
    slots: int
    """How many input slots it has, absent ones included."""
    results: tuple[TensorSpec | None, ...]
    whole_numbers: tuple[tuple[int, NumberConverter], ...]
    """The slots that hold a Python int, each with the converter that refuses one too large."""


_SLOTS_PER_ENTRY = 16
_builtin_calls = BoundedCache[Hashable, _Checked](4096)
"""Shared by all graphs, since `grad` makes a new one at each call. A user's body may change."""


class Idiom(NamedTuple):
    """What a value that replaces an idiom was written as."""

    original: Value
    inner_terms: frozenset[Value]
    """The values that only the original depends on."""


class Builder:
    """Values and nodes in the order of their making. Use one from one thread at a time."""

    def __init__(self, stabilize: bool = True) -> None:
        self.stabilize = stabilize
        """Whether idioms that overflow are replaced."""
        self.first_replaceable: Value = ABSENT
        """No idiom reaches back past this value."""
        self.number_type: str | None = None
        """In a definition, the type of whatever is computed from Python numbers alone."""
        self.ended = False
        """Whether the function that it traced has returned, so that its symbols are void."""
        self.idioms: dict[Value, Idiom] = {}
        self.inner_terms: set[Value] = set()
        """Those of all the idioms."""
        self.specs: list[Any] = [None]
        """Each value's `TensorSpec`, and None for `ABSENT`."""
        self.producers: list[Node | None] = [None]
        """The node that makes each value, if any does."""
        self.first_uses: dict[Value, Value] = {}
        """For each value that a node takes, the first value that could depend on it."""
        self.inputs: dict[str, Value] = {}
        self.constants: dict[Value, Constant] = {}
        self.placeholders: set[Value] = set()
        """The constants that are only specs, for slots whose values are not read."""
        self.nodes: list[Node] = []
        self._shared_specs: dict[TensorSpec, TensorSpec] = {}
        self._shared_constants: dict[Hashable, Value] = {}
        self._operations: dict[Hashable, Operation] = {}
        self._checked: dict[Hashable, _Checked] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checked": {}}  # its converters do not pickle

    def input(
        self, name: str, shape: Any, dtype: Any, format: str | None = None, *, weak: bool = False
    ) -> Symbol:
        """Declare an input. A dimension may be a name, which has one size in each call.

        A `weak` input is a Python float or int, which takes the type of the tensors beside it.
        """
        check_name(name, "input")
        if name in self.inputs:
            raise GraphError(f"the graph already has an input named {name!r}")
        try:
            spec = TensorSpec(shape, dtype, format, weak=weak)
        except Error as error:
            raise type(error)(f"input {name}: {error}") from None
        if weak and spec not in (WEAK_FLOAT, WEAK_INT):
            raise ArgumentError(f"input {name}: a weak input is a 0-d float64 or int64, not {spec}")
        value = self.inputs[name] = self.new_value(spec)
        return Symbol(self, value)

    def constant(self, tensor: Any) -> Symbol:
        """A symbol for the values that a tensor has now. A Python number stays weak."""
        operand = as_input(tensor)
        if operand is None or isinstance(operand, TensorSpec):
            raise ArgumentError(f"a constant needs values, and {operand} has none")
        if isinstance(operand, np.ndarray):
            return Symbol(self, self.keep(frozen_copy(operand)))
        return Symbol(self, self.number(operand))

    def alias(self, symbol: Symbol) -> Symbol:
        """The same tensor as a new symbol. A gradient with respect to it sees only its own uses."""
        value = self.own(symbol, "the symbol")
        return Symbol(self, self.stretch(value, value))

    def new_value(self, spec: TensorSpec) -> Value:
        """A value that no node makes."""
        self.specs.append(self._shared_specs.setdefault(spec, spec))
        self.producers.append(None)
        return len(self.specs) - 1

    def keep(self, array: Array) -> Value:
        """A new constant, without a copy: the array must be read-only and in C order."""
        value = self.new_value(spec_of(array))
        self.constants[value] = array
        return value

    def capture(self, array: Array) -> Value:
        """The value for a caller's array that a command is given."""
        return self.snapshot(array)

    def snapshot(self, array: Array) -> Value:
        """A constant with the values that an array has now. Equal arrays share one."""
        copy = frozen_copy(array)
        key = array_key(copy)
        value = self._shared_constants.get(key, ABSENT)
        earlier = self.constants.get(value)
        if not (isinstance(earlier, np.ndarray) and same_bits(earlier, copy)):
            value = self._shared_constants[key] = self.keep(copy)
        return value

    def number(self, number: int | float) -> Value:
        """A weak constant."""
        return self._shared(number, WEAK_FLOAT if isinstance(number, float) else WEAK_INT)

    def placeholder(self, spec: TensorSpec) -> Value:
        """A spec that stands in a slot that is not read."""
        value = self._shared(spec, spec)
        self.placeholders.add(value)
        return value

    def _shared(self, constant: Constant, spec: TensorSpec) -> Value:
        key = exact_key(constant)
        value = self._shared_constants.get(key)
        if value is None:
            value = self._shared_constants[key] = self.new_value(spec)
            self.constants[value] = constant
        return value

    def own(self, symbol: Any, label: str) -> Value:
        """The value of one of this graph's symbols. `label` names anything else in the error."""
        if not isinstance(symbol, Symbol):
            raise ArgumentError(f"{label} must be a symbol, not {type(symbol).__name__}")
        if symbol.graph is not self:
            raise GraphError(f"{label} is a symbol of another graph")
        return symbol.value

    def value_of(self, operand: Any, label: str = "it", is_index: bool = False) -> Value:
        """The value for a symbol, a tensor, a number, a spec or None."""
        if isinstance(operand, Symbol):
            return self.own(operand, label)
        operand = as_input(operand, is_index)
        if isinstance(operand, np.ndarray):
            return self.capture(operand)
        if isinstance(operand, TensorSpec):
            return self.placeholder(operand)
        return ABSENT if operand is None else self.number(operand)

    def operand_of(self, value: Value) -> Symbol | TensorSpec | None:
        """A value as a command's body receives it."""
        if not value or value in self.placeholders:
            spec: TensorSpec | None = self.specs[value]
            return spec
        return Symbol(self, value)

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
            return self._add_call(command, inputs, outputs, params)
        except Error as error:
            raise command.blame(error) from None

    def _add_call(
        self,
        command: Command,
        inputs: Sequence[Value],
        outputs: int | None,
        params: Mapping[str, Any],
    ) -> tuple[Value, ...]:
        """Add the nodes for a call. `Graph` may choose others than the call's own."""
        return self.append(command, inputs, outputs, params)

    def _operand(self, command: Command, operands: Sequence[Any], slot: int) -> Value:
        operand = operands[slot]
        if type(operand) is float or type(operand) is int:
            return self.number(operand)
        if operand is None:
            return ABSENT
        arity = command.inputs.arity_for(len(operands))
        try:
            return self.value_of(operand, is_index=bool(command.index_mask(arity) >> slot & 1))
        except Error as error:
            raise type(error)(f"input {command.inputs.names(arity)[slot]}: {error}") from None

    def append(
        self,
        command: Command,
        inputs: Sequence[Value],
        outputs: int | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> tuple[Value, ...]:
        """Check and append exactly this node, and return a value for each of its output slots."""
        operation, slots, results, whole_numbers = self._check(command, inputs, outputs, params)
        if len(inputs) != slots:
            arity = command.inputs.arity_for(slots)
            inputs = [value or ABSENT for value in command.inputs.spread(inputs, arity)]
        for slot, convert in whole_numbers:
            if isinstance(number := self.constants.get(inputs[slot]), int):
                convert(number)
        if len(self.nodes) >= MAX_NODES:
            raise command.blame(LimitError(f"the graph is at its limit of {MAX_NODES:,} nodes"))
        first = len(self.specs)
        made = tuple(range(first, first + len(results)))
        if not all(results):
            made = tuple([ABSENT if spec is None else v for v, spec in enumerate(results, first)])
        node = Node(operation, tuple(inputs), made)
        self.nodes.append(node)
        self.specs += results
        self.producers += [node] * len(results)
        for value in inputs:
            self.first_uses.setdefault(value, first)
        return made

    def _check(
        self,
        command: Command,
        inputs: Sequence[Value],
        outputs: int | None,
        params: Mapping[str, Any] | None,
    ) -> _Checked:
        specs = list(map(self.specs.__getitem__, inputs))
        setting = _setting(bind_params(command.params, params)) if params else None
        without_values: tuple[bool, ...] = ()
        if not self.placeholders.isdisjoint(inputs):
            without_values = tuple(value in self.placeholders for value in inputs)
        # Within a graph, equal specs are one object, and an identity is far quicker to hash.
        own_key = command, outputs, setting, without_values, *map(id, specs)
        if checked := self._checked.get(own_key):
            return checked
        key = command, outputs, setting, without_values, *specs
        checked = _builtin_calls.get(key)
        if checked is None:
            checked = _resolve(command, specs, without_values, outputs, params or {})
            if command.registry is BUILTIN:
                _builtin_calls.keep(key, checked, 1 + len(specs) // _SLOTS_PER_ENTRY)
        operation, slots, results, whole_numbers = checked
        # Equal operations are one object in a graph, so that repeated nodes can be found.
        same = command, _setting(operation.params), operation.output_mask, operation.reads
        operation = self._operations.setdefault(same, operation)
        results = tuple(spec and self._shared_specs.setdefault(spec, spec) for spec in results)
        checked = self._checked[own_key] = _Checked(operation, slots, results, whole_numbers)
        return checked

    def stretch(self, value: Value, like: Value) -> Value:
        """`value` in the shape and float type of `like`, whose values are not read.

        It is broadcast along the axes that it lacks, and summed along those that `like` lacks.
        That is the gradient of a sum, so the node is `ewsum_backward`, even in a forward graph.
        `broadcast_to` neither sums nor casts, and needs the shape as a parameter, whereas two
        named dimensions may only show in a call which of them is 1.
        """
        return self.append(builtin("ewsum_backward"), (value, like, ABSENT), 0b1)[0]

    def computation(self, outputs: Mapping[str, Symbol]) -> Computation:
        """All that the named symbols need. The builder can go on growing."""
        values = {name: self.own(symbol, f"output {name}") for name, symbol in outputs.items()}
        specs = dict(enumerate(self.specs))
        whole = Computation(specs, self.inputs, self.constants, tuple(self.nodes), values)
        return prune(deduplicate(whole))


def check_name(name: Any, side: str) -> None:
    """Refuse what cannot name an input or an output."""
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"an {side}'s name must be a string that is not empty, not {name!r}")


def _resolve(
    command: Command,
    specs: Sequence[TensorSpec | None],
    without_values: Sequence[bool],
    outputs: int | None,
    params: Mapping[str, Any],
) -> _Checked:
    call = command.resolve(specs, outputs, params)
    reads = call.reads(mask_of(map(bool, command.inputs.spread(without_values, call.arity))))
    operation = Operation(command, dict(call.params), call.output_mask, reads, tuple(bits(reads)))
    whole = [slot for slot in operation.read_slots if call.inputs[slot] == WEAK_INT]
    whole = [] if whole and call.is_predicate else whole
    dtypes = call.input_dtypes() if whole else []
    converters = (NumberConverter(dtypes[slot], partial(call.inputs.label, slot)) for slot in whole)
    whole_numbers = tuple(zip(whole, converters, strict=True))
    return _Checked(operation, len(call.inputs), call.outputs, whole_numbers)


def _setting(params: Mapping[str, Any]) -> Hashable:
    return exact_key(tuple(params.values()))
