"""Gives every value of a program its sizes, and sees through copies and tensors of ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..registry.catalog import builtin
from ..registry.specs import TensorSpec
from .kinds import Kind
from .nodes import ABSENT, Computation, Operation, Value


class Task(NamedTuple):
    """A node with known sizes, whose inputs are the values that it really reads."""

    kind: Kind
    inputs: list[Value]
    outputs: tuple[Value, ...]
    level: int
    """How many sweeps, at the least, must end before this one can start."""
    position: int


class Specialised:
    """A program for one set of input shapes.

    Args:
        definition: The program.
        sized: The spec of each input and constant, without names.
    """

    def __init__(self, definition: Computation, sized: Mapping[Value, TensorSpec]) -> None:
        self.constants = definition.constants
        self._shared: dict[Any, Any] = {}
        self.specs: dict[Value, Any] = {ABSENT: None}
        self.specs.update({v: self._shared.setdefault(spec, spec) for v, spec in sized.items()})
        self.tasks: list[Task] = []
        self.outputs: dict[str, Value] = {}
        """A value of its own for each output, which a task makes."""
        self._kinds: dict[object, Kind] = {}
        self._equal: dict[Value, Value] = {}
        """For a copy, the value that it copies."""
        self._source: dict[Value, Value] = {}
        """The same, and for a broadcast copy too, which a formula need not see."""
        self._ones: set[Value] = set()
        self._made_at: dict[Value, tuple[int, object]] = {}
        """The level at which a value is made, and the extent of the sweeps that need not wait."""
        for position, (operation, inputs, outputs) in enumerate(definition.nodes):
            kind = self._add(operation, inputs, outputs, position)
            if kind.copies:
                self._note_copies(kind, inputs, outputs)
            if kind.all_ones:
                self._ones.update(outputs)
        self._keep_outputs_apart(definition)

    def _add(
        self,
        operation: Operation,
        inputs: tuple[Value, ...],
        outputs: tuple[Value, ...],
        position: int,
    ) -> Kind:
        specs, made_at = self.specs, self._made_at
        key = operation, *[id(specs[value]) for value in inputs]
        kind = self._kinds.get(key)
        if kind is None:
            kind = self._kinds[key] = Kind(operation, [specs[v] for v in inputs], self._shared)
        running, extent = kind, kind.extent
        known = self._equal if extent is None else self._source
        operands = [known[value] if value in known else value for value in inputs]  # noqa: SIM401
        if extent is None and inputs and self._is_ones(inputs[0]) and kind.given_none:
            running, operands[0] = kind.given_none, ABSENT
        level = 0
        for slot in kind.read_slots:
            if (made := made_at.get(operands[slot])) is not None:
                waits = made[1] is not extent or extent is None or kind.lacking_input
                if made[0] + waits > level:
                    level = made[0] + waits
        for value, spec, usable in zip(outputs, kind.results, kind.output_extents):  # noqa: B905
            if value:
                specs[value] = spec
                made_at[value] = level, usable
        self.tasks.append(tuple.__new__(Task, (running, operands, outputs, level, position)))
        return kind

    def _note_copies(
        self, kind: Kind, inputs: tuple[Value, ...], outputs: tuple[Value, ...]
    ) -> None:
        for output, source, stretched in kind.copies:
            copy, original = outputs[output], inputs[source]
            self._source[copy] = self._source.get(original, original)
            if not stretched:
                self._equal[copy] = self._equal.get(original, original)

    def _is_ones(self, value: Value) -> bool:
        value = self._source.get(value, value)
        constant: Any = self.constants.get(value)
        if isinstance(constant, np.ndarray):
            return constant.size == 1 and bool(constant.item() == 1)
        return constant == 1 or (value in self._ones and value != ABSENT)

    def _keep_outputs_apart(self, definition: Computation) -> None:
        """Copy an output that would otherwise be an input, a constant or another output."""
        copy = Operation(builtin("ewsum"), {}, 1, 1, (0,))
        taken = set()
        for fresh, (name, value) in enumerate(definition.outputs.items(), max(self.specs) + 1):
            value = self._equal.get(value, value)
            if value in taken or value not in self._made_at:
                self._add(copy, (value,), (fresh,), len(definition.nodes))
                value = fresh
            taken.add(value)
            self.outputs[name] = value
