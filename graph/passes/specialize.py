"""Gives every value its sizes, by checking each node again on the specs of one call."""

from collections.abc import Hashable, Mapping
from typing import Any

import attrs

from ...registry.dimensions import Symbolic, names_in, substitute, with_sizes
from ...registry.errors import Error, ShapeError
from ...registry.specs import TensorSpec
from ..binding import bind
from ..nodes import ABSENT, Computation, Node, Value
from ..operations import Sized


def specialize(computation: Computation, given: Mapping[str, Any]) -> Computation:
    """The computation for inputs like `given`, a tensor or a spec by name, in `Sized` nodes."""
    inputs, sizes = bind(computation, given)
    specializer = _Specializer(computation, sizes)
    for value, spec in inputs.items():
        specializer.record(value, spec)
    nodes = tuple(map(specializer.sized, computation.nodes))
    for value in computation.constants:
        specializer.spec(value)
    specs = {value: spec for value, spec in specializer.specs.items() if spec}
    for value in computation.inputs.values():
        specs.setdefault(value, computation.specs[value])  # an input that the call left out
    return attrs.evolve(computation, specs=specs, nodes=nodes)


class _Specializer:
    def __init__(self, computation: Computation, sizes: dict[Symbolic, int]) -> None:
        self.specs: dict[Value, TensorSpec | None] = {ABSENT: None}
        self._declared = computation.specs
        self._sizes = sizes
        # Equal specs are one object, so that a key compares by identity.
        self._shared_specs: dict[TensorSpec, TensorSpec] = {}
        self._operations: dict[Hashable, tuple[Sized, list[TensorSpec | None]]] = {}

    def record(self, value: Value, spec: TensorSpec) -> TensorSpec:
        shared = self.specs[value] = self._shared_specs.setdefault(spec, spec)
        return shared

    def spec(self, value: Value) -> TensorSpec | None:
        """A constant gets its spec when it is first used, since a placeholder may hold names."""
        if value in self.specs:
            return self.specs[value]
        declared = self._declared[value]
        shape = with_sizes(declared.shape, self._sizes)
        same = shape == declared.shape
        return self.record(value, declared if same else attrs.evolve(declared, shape=shape))

    def sized(self, node: Node) -> Node:
        (declared, operands, outputs), specs = node, self.specs
        inputs = [specs.get(value) or self.spec(value) for value in operands]
        key = declared, *map(id, inputs)
        known = self._operations.get(key)
        if known is None:
            known = self._operations[key] = self._check(node, inputs)
        operation, results = known
        specs.update(zip(outputs, results, strict=True))
        return operation.node(operands, outputs)

    def _check(
        self, node: Node, inputs: list[TensorSpec | None]
    ) -> tuple[Sized, list[TensorSpec | None]]:
        operation, params = node.operation, node.params
        has_names = any(names_in(tuple(params.values())))
        try:
            if has_names:
                params = {name: with_sizes(param, self._sizes) for name, param in params.items()}
            call = node.command.resolve(inputs, operation.output_mask, params)
            for value, spec in zip(node.outputs, call.outputs, strict=True):
                if spec:
                    self._learn(self._declared[value], spec, has_names)
        except Error as error:
            raise node.command.blame(error) from None
        reads = call.reads(call.input_mask & ~operation.reads)
        results = [spec and self._shared_specs.setdefault(spec, spec) for spec in call.outputs]
        return Sized.of(call, reads), results

    def _learn(self, declared: TensorSpec, actual: TensorSpec, must_agree: bool) -> None:
        """A result gives a size to a name that tensor-auto made up.

        A size that an expression gave must come out as declared: -1 in a shape would not.
        """
        for dimension, size in zip(declared.shape, actual.shape, strict=False):
            if isinstance(dimension, Symbolic) and isinstance(size, int):
                expected = substitute(dimension, self._sizes) if must_agree else size
                if isinstance(expected, int) and expected != size:
                    raise ShapeError(f"the result's dimension {dimension} would be {expected}")
                self._sizes.setdefault(dimension, size)
