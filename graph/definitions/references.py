"""A body as an exact reference: its traced nodes, each through its own command's reference."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...registry.dtypes import FLOATS, INTEGERS
from ...registry.flags import Flags
from ...registry.shapes import pad_shape
from ...registry.specs import TensorSpec
from ...runtime.dispatch import execute
from ..derivatives import BodyReference
from ..graph import Graph
from ..inlining import call_body, expand
from ..nodes import ABSENT, Node, Value
from .bodies import declare_inputs


def reference_of_body(
    reference: BodyReference, xp: Any, slots: Sequence[Any], params: Mapping[str, Any]
) -> list[Any]:
    """The outputs in the arithmetic of `xp`, with None for any that the slots cannot give.

    The slots of an element-wise command may be of any library, and have been broadcast together.
    Those of any other are NumPy arrays. A slot that is not read is None or a spec.
    """
    graph = Graph()
    specs = [_spec(slot, reference.elementwise) for slot in slots]
    reads = sum(1 << i for i, slot in enumerate(slots) if not isinstance(slot, TensorSpec))
    inputs = declare_inputs(graph, specs, reads)
    count = reference.outputs.count(reference.inputs.arity_for(len(slots)))
    results = call_body(graph, reference.body, inputs, [None] * count, params)
    evaluation = _Evaluation(graph, xp, reference.elementwise)
    evaluation.known.update(zip(inputs, slots, strict=True))
    return evaluation.values_of(results, list(graph.nodes))


def _spec(slot: Any, elementwise: bool) -> TensorSpec | None:
    if slot is None:
        return None
    dtype = str(getattr(slot, "dtype", "float64")).removeprefix("torch.")
    shape = () if elementwise else getattr(slot, "shape", ())
    return TensorSpec(shape, dtype if dtype in (*INTEGERS, "bool") else "float64")


class _Evaluation:
    def __init__(self, graph: Graph, xp: Any, elementwise: bool) -> None:
        self.graph = graph
        self.xp = xp
        self.elementwise = elementwise
        self.known: dict[Value, Any] = {ABSENT: None}

    def values_of(self, results: Sequence[Value], nodes: Sequence[Node]) -> list[Any]:
        """The results, from those of the nodes whose values they need."""
        needed, live = set(results) - {ABSENT}, []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                live.append(node)
                needed.update(filter(None, (node.inputs[i] for i in node.operation.read_slots)))
        for node in reversed(live):
            made = zip(node.outputs, self._outputs(node), strict=True)
            self.known.update((value, result) for value, result in made if value)
        return list(map(self._value, results))

    def _value(self, value: Value) -> Any:
        if value in self.known:
            return self.known[value]
        constant = np.asarray(self.graph.constants[value])
        if constant.dtype.name in FLOATS:
            constant = constant.astype(np.float64)
        return constant.item() if self.elementwise or self.graph.specs[value].weak else constant

    def _outputs(self, node: Node) -> Sequence[Any]:
        graph, command = self.graph, node.command
        slots = [None if command.elementwise else graph.specs[value] for value in node.inputs]
        for slot in node.operation.read_slots:
            value = node.inputs[slot]
            slots[slot] = self._value(value)
            if value and slots[slot] is None:
                return [None] * len(node.outputs)
            if value and not command.elementwise:
                slots[slot] = np.asarray(slots[slot])
        if Flags.NULL_IS_ONES in command.flags and not node.inputs[0]:
            slots[0] = 1
        if command.body and (not command.reference or isinstance(command.reference, BodyReference)):
            first = len(graph.nodes)
            return self.values_of(expand(graph, node), graph.nodes[first:])
        if command.reference:
            results = command.reference(self.xp, slots, **node.params)
            return results if self.elementwise else self._as_arrays(node, results)
        if not all(isinstance(x, np.ndarray | int | float | TensorSpec | None) for x in slots):
            return [None] * len(node.outputs)
        # All that a kernel with no reference can offer is its own result in float64.
        given = zip(slots, node.inputs, strict=True)
        slots = [graph.specs[value] if slot is None else slot for slot, value in given]
        return execute(command, slots, node.operation.output_mask, **node.params)

    def _as_arrays(self, node: Node, results: Sequence[Any]) -> list[Any]:
        """An element-wise reference neither broadcasts its results nor sums its gradients."""
        specs = self.graph.specs
        arrays = []
        for value, result in zip(node.outputs, results, strict=True):
            if value and result is not None and node.command.elementwise:
                shapes = [specs[slot].shape for slot in (*node.inputs, value) if slot]
                full = np.broadcast_to(result, np.broadcast_shapes(*shapes))
                padded = pad_shape(specs[value].shape, full.ndim)
                axes = tuple(axis for axis, size in enumerate(padded) if size != full.shape[axis])
                result = (full.sum(axes) if axes else full).reshape(specs[value].shape)
            arrays.append(result)
        return arrays
