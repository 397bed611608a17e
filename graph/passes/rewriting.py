"""What the passes that add or replace values share."""

from collections.abc import Iterator

import attrs

from ...registry.specs import TensorSpec, spec_of
from ...runtime.tensors import Array
from ..nodes import ABSENT, Computation, Node, Value


class Rewrite:
    """A new computation, made while walking an old one. A pass appends what it keeps to `nodes`."""

    def __init__(self, old: Computation) -> None:
        self.specs = dict(old.specs)
        self.constants = dict(old.constants)
        self.nodes: list[Node] = []
        self.replacements: dict[Value, Value] = {}
        """For an old value, the one that later nodes and the outputs take in its place."""
        self._old = old
        self._origins = dict(old.origins)
        self._last_value = max(old.specs, default=ABSENT)

    def walk(self) -> Iterator[Node]:
        """The old nodes, with the replacements so far in their inputs."""
        replacements = self.replacements
        replaced = replacements.keys()
        for node in self._old.nodes:
            if replaced.isdisjoint(node.inputs):
                yield node
            else:
                inputs = tuple(map(replacements.get, node.inputs, node.inputs))
                yield Node(node.operation, inputs, node.outputs)

    def new_value(self, spec: TensorSpec, origin: Value = ABSENT) -> Value:
        """A value for a new node, which does part of the work of the node that made `origin`."""
        self._last_value += 1
        self.specs[self._last_value] = spec
        if origin:
            self._origins[self._last_value] = self._origins.get(origin, origin)
        return self._last_value

    def new_constant(self, array: Array) -> Value:
        """A value that always holds `array`."""
        value = self.new_value(spec_of(array))
        self.constants[value] = array
        return value

    def finish(self, outputs: dict[str, Value] | None = None) -> Computation:
        """The new computation. By default, its outputs are the old ones or their replacements."""
        if outputs is None:
            outputs = {name: self.replacements.get(v, v) for name, v in self._old.outputs.items()}
        return attrs.evolve(
            self._old,
            specs=self.specs,
            constants=self.constants,
            nodes=tuple(self.nodes),
            outputs=outputs,
            origins=self._origins,
        )
