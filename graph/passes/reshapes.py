"""Moves reshapes out from between sweeps, so that those have one extent and can fuse.

A sweep can run in any shape of the same size, if its smaller operands broadcast to that shape too.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import attrs

from ...registry.catalog import builtin
from ...registry.specs import TensorSpec
from ..nodes import Computation, Node, Value
from ..operations import Sizes, Sweep, View, extent_of, is_reshape, sizes_of
from .prune import needed_nodes
from .rewriting import Rewrite


def move_reshapes(computation: Computation, outputs_given: bool) -> Computation:
    """Choose a shape for each sweep, and reshape each operand where it is needed."""
    if not any(map(_is_reshape, computation.nodes)):
        return computation
    nodes = needed_nodes(computation.nodes, computation.outputs.values())[0]
    roots: dict[Value, Value] = {}
    for node in filter(_is_reshape, nodes):
        roots[node.outputs[0]] = roots.get(node.inputs[0], node.inputs[0])
    pinned = set(computation.outputs.values() if outputs_given else ())
    shapes = _choose_shapes(nodes, roots, pinned, computation.specs)

    reshaper = _Reshaper(computation, roots)
    for position, node in enumerate(nodes):
        if position in shapes:
            reshaper.add_in_shape(node, shapes[position])
        elif not _is_reshape(node):
            reshaper.add(node)
    outputs = {name: reshaper.as_declared(value) for name, value in computation.outputs.items()}
    return reshaper.rewrite.finish(outputs)


def _is_reshape(node: Node) -> bool:
    return is_reshape(node.operation)


def _choose_shapes(
    nodes: Sequence[Node],
    roots: Mapping[Value, Value],
    pinned: set[Value],
    specs: Mapping[Value, TensorSpec],
) -> dict[int, Sizes]:
    """The new shape of each sweep that gets one, by its position.

    A sweep first takes the shape in which an operand was made. Then, from the last sweep to the
    first, it takes the shape in which the sweeps that read its result run, if they agree.
    """
    operands = {
        position: _full_size_inputs(node, specs)
        for position, node in enumerate(nodes)
        if isinstance(node.operation, Sweep)
    }
    movable = {i for i in operands if _can_move(nodes[i]) and pinned.isdisjoint(nodes[i].outputs)}
    shapes: dict[int, Sizes] = {}
    made_in: dict[Value, Sizes] = {}
    for position, node in enumerate(nodes):
        if position in movable:
            sources = (roots.get(value, value) for value in operands[position])
            shape = next((made_in[source] for source in sources if source in made_in), None)
            if shape is not None and _fits(node, shape, specs):
                shapes[position] = shape
        for value in node.outputs:
            if value and value not in roots:
                made_in[value] = shapes.get(position, sizes_of(specs[value]))

    wanted_in: dict[Value, set[Sizes]] = defaultdict(set)
    for position, full_size in reversed(operands.items()):
        if position in movable:
            node = nodes[position]
            wanted = wanted_in[max(node.outputs)]
            if len(wanted) == 1 and _fits(node, min(wanted), specs):
                shapes[position] = min(wanted)
        for value in full_size:
            shape = shapes.get(position, sizes_of(specs[value]))
            wanted_in[roots.get(value, value)].add(shape)
    return {
        position: shape
        for position, shape in shapes.items()
        if extent_of(shape) != extent_of(sizes_of(specs[max(nodes[position].outputs)]))
    }


def _can_move(node: Node) -> bool:
    sweep = node.operation
    return (
        isinstance(sweep, Sweep)
        and len(sweep.output_slots) == 1
        and not (sweep.reduction or sweep.missing_axes)
    )


def _full_size_inputs(node: Node, specs: Mapping[Value, TensorSpec]) -> list[Value]:
    assert isinstance(node.operation, Sweep)
    extent = node.operation.extent
    return [v for v in node.inputs if v and extent and extent_of(sizes_of(specs[v])) == extent]


def _fits(node: Node, shape: Sizes, specs: Mapping[Value, TensorSpec]) -> bool:
    """Whether each smaller operand is the last axes of both the sweep's extent and `shape`."""
    assert isinstance(node.operation, Sweep)
    extent = node.operation.extent
    for value in filter(None, node.inputs):
        last = extent_of(sizes_of(specs[value]))
        if last and last != extent and not last == extent[-len(last) :] == shape[-len(last) :]:
            return False
    return True


class _Reshaper:
    def __init__(self, computation: Computation, roots: Mapping[Value, Value]) -> None:
        self.rewrite = Rewrite(computation)
        self._roots = roots
        self._moved: dict[Value, Value] = {}
        """For the result of a sweep that has a new shape, the result in that shape."""
        self._reshaped: dict[tuple[Value, Sizes], Value] = {}
        self._reshape = cache(_reshape)

    def add(self, node: Node) -> None:
        """Add a node that keeps its shape."""
        operation, inputs, outputs = node
        if not (self._roots.keys().isdisjoint(inputs) and self._moved.keys().isdisjoint(inputs)):
            node = Node(operation, tuple(map(self.as_declared, inputs)), outputs)
        self.rewrite.nodes.append(node)

    def add_in_shape(self, node: Node, shape: Sizes) -> None:
        rewrite, result = self.rewrite, max(node.outputs)
        assert isinstance(node.operation, Sweep)
        full_size = set(_full_size_inputs(node, rewrite.specs))
        inputs = [
            value
            and (self._in_shape(value, shape) if value in full_size else self.as_declared(value))
            for value in node.inputs
        ]
        spec = TensorSpec(shape, rewrite.specs[result].dtype)
        moved = self._moved[result] = rewrite.new_value(spec, result)
        sweep = attrs.evolve(node.operation, extent=extent_of(shape))
        rewrite.nodes.append(sweep.node(inputs, [value and moved for value in node.outputs]))

    def as_declared(self, value: Value) -> Value:
        """A value in the shape that it has always had."""
        if value not in self._roots and value not in self._moved:
            return value
        return self._in_shape(value, sizes_of(self.rewrite.specs[value]))

    def _in_shape(self, value: Value, shape: Sizes) -> Value:
        rewrite, root = self.rewrite, self._roots.get(value, value)
        source = self._moved.get(root, root)
        spec = rewrite.specs[source]
        if spec.shape == shape:
            return source
        if (source, shape) not in self._reshaped:
            view = self._reshape(spec, shape)
            made = rewrite.new_value(view.call.outputs.required(0), value)
            rewrite.nodes.append(view.node([source], [made]))
            self._reshaped[source, shape] = made
        return self._reshaped[source, shape]


def _reshape(spec: TensorSpec, shape: Sizes) -> View:
    return View.of(builtin("reshape").resolve([spec], 1, {"shape": shape}), 1, is_reshape=True)
