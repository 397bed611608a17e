"""Joins the passes that work along the same rows, such as those of a softmax, into one node.

A reduction over trailing axes starts a group. A pass can join it if its leading axes count the
same rows, and each row of it needs only the same row of what the group makes.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

import attrs

from ...registry.masks import bits
from ...registry.specs import TensorSpec
from ..devices import Device
from ..nodes import Computation, Node, Value
from ..operations import Fused, Rows, Sizes, Sweep, View, sizes_of
from .fuse import LARGE
from .prune import needed_nodes

_MOST_MEMBERS = 48
"""Each thread keeps a few rows of all that the members make for each other."""
_MOST_OPEN_GROUPS = 4
_LONGEST_WAIT = 16
"""How many nodes may overtake an open group, which keeps its inputs alive meanwhile."""


def fuse_rows(computation: Computation, device: Device) -> Computation:
    """Fuse the rows of a scheduled computation, which stays scheduled."""
    if not any(_rows_reduced_by(node) for node in computation.nodes):
        return computation
    grouping = _Grouping(computation.specs, device)
    for node in computation.nodes:
        grouping.place(node)
    return attrs.evolve(computation, nodes=grouping.finish(computation.outputs.values()))


def _rows_reduced_by(node: Node) -> int:
    """How many rows of several terms a node reduces, or 0 if it does anything else."""
    operation = node.operation
    if type(operation) is not Fused or not operation.reduction:
        return 0
    extent = operation.extent
    reduced = [axis for axis in bits(operation.reduction.axes) if extent[axis] > 1]
    return math.prod(extent[: reduced[0]]) if reduced else 0


class _Grouping:
    """A group stays open while later nodes do not need it, and those run before it."""

    def __init__(self, specs: Mapping[Value, TensorSpec], device: Device) -> None:
        self._specs, self._device = specs, device
        self._placed: list[Node | _Group] = []
        self._open: list[_Group] = []
        """From the oldest. None of them needs another."""

    def place(self, node: Node) -> None:
        for group in [g for g in self._open if len(self._placed) > g.opened_at + _LONGEST_WAIT]:
            self._close(group)
        needed = [group for group in self._open if group.is_needed_by(node)]
        for group in needed:
            if group is needed[-1] and (group.join(node) or group.defer(node)):
                return
            self._close(group)
        if not any(group.shares_an_input(node) and group.join(node) for group in self._open):
            self._start(node)

    def _start(self, node: Node) -> None:
        rows = _rows_reduced_by(node)
        group = _Group(rows, len(self._placed), self._specs, self._device) if rows else None
        if group is None or not group.join(node):
            self._placed.append(node)
            return
        self._open.append(group)
        if len(self._open) > _MOST_OPEN_GROUPS:
            self._close(self._open[0])

    def _close(self, group: "_Group") -> None:
        """Place a group, which first takes in recent nodes whose results only it has used."""
        self._open.remove(group)
        used = set().union(*(other.used for other in self._open))
        end = len(self._placed)
        for position in reversed(range(max(end - 2 * _LONGEST_WAIT, 0), end)):
            part = self._placed[position]
            if isinstance(part, _Group):
                used |= part.used
            elif used.isdisjoint(part.outputs) and group.prepend(part):
                del self._placed[position]
            else:
                used.update(part.inputs)
        self._placed += [group, *group.deferred]

    def finish(self, outputs: Iterable[Value]) -> tuple[Node, ...]:
        """A group stores only what is needed after it, so the last one is finished first."""
        for group in list(self._open):
            self._close(group)
        needed = set(outputs)
        nodes: list[Node] = []
        for part in reversed(self._placed):
            for node in reversed(part.nodes(needed) if isinstance(part, _Group) else [part]):
                nodes.append(node)
                needed.update(node.inputs)
        return tuple(reversed(nodes))


class _Group:
    def __init__(
        self, rows: int, opened_at: int, specs: Mapping[Value, TensorSpec], device: Device
    ) -> None:
        self.rows = rows
        self.opened_at = opened_at
        self.members: list[Node] = []
        """Fused nodes, and reshapes of their results."""
        self.deferred: list[Node] = []
        """Nodes that need the group and will follow it, so that later ones may still join."""
        self._specs, self._device = specs, device
        self._made: set[Value] = set()
        self._made_later: set[Value] = set()
        self._read: set[Value] = set()
        self._read_across: set[Value] = set()
        """The values of which some member reads more than the row that it is at."""

    @property
    def used(self) -> set[Value]:
        """All that the members and the deferred nodes read."""
        return self._read.union(*(node.inputs for node in self.deferred))

    def is_needed_by(self, node: Node) -> bool:
        return any(value in self._made or value in self._made_later for value in node.inputs)

    def shares_an_input(self, node: Node) -> bool:
        return any(value in self._read and value not in self._read_across for value in node.inputs)

    def join(self, node: Node) -> bool:
        """Add a node at the end, if it fits."""
        across = self._fit(node)
        if across is None or across & self._made or not self._made_later.isdisjoint(node.inputs):
            return False
        if isinstance(node.operation, View) and node.inputs[0] not in self._made:
            return False
        self._add(len(self.members), node, across)
        return True

    def prepend(self, node: Node) -> bool:
        """Add a node at the start, if it fits and makes something for the group."""
        if self._read.isdisjoint(node.outputs) or not self._read_across.isdisjoint(node.outputs):
            return False
        across = self._fit(node)
        if across is None:
            return False
        self._add(0, node, across)
        return True

    def defer(self, node: Node) -> bool:
        """Put off a view or a reduction across rows, such as the gradient of a norm's scale."""
        operation = node.operation
        is_reduction = isinstance(operation, Fused) and bool(operation.reduction)
        if len(self.deferred) == _MOST_MEMBERS or not (is_reduction or type(operation) is View):
            return False
        if _rows_reduced_by(node) > 1:
            return False  # it may start a group of its own
        self.deferred.append(node)
        self._made_later.update(node.outputs)
        return True

    def _add(self, position: int, node: Node, across: set[Value]) -> None:
        self.members.insert(position, node)
        self._made.update(node.outputs)
        self._read.update(node.inputs)
        self._read_across |= across

    def _fit(self, node: Node) -> set[Value] | None:
        """The inputs that a node would read across rows, or None if it cannot be a member."""
        operation = node.operation
        if len(self.members) == _MOST_MEMBERS:
            return None
        if isinstance(operation, View):
            return set() if operation.is_reshape else None
        if type(operation) is not Fused:
            return None
        extent = operation.extent
        leading = _leading_axes(extent, self.rows)
        if leading is None or not self._device.runs_by_rows(operation, self.rows):
            return None
        if operation.reduction and any(
            bool(operation.reduction.axes >> axis & 1) != (axis >= leading)
            for axis, size in enumerate(extent)
            if size > 1
        ):
            return None
        return {
            value
            for value, missing_axes in _reads(node)
            if _aligned(sizes_of(self._specs[value]), len(extent), missing_axes)[:leading]
            != extent[:leading]
        }

    def _gains_alone(self) -> bool:
        """Whether a large pass reads a statistic of each row, which it would otherwise spread."""
        sizes = [math.prod(sizes_of(self._specs[value])) for value in self._read - self._made]
        return max(sizes, default=0) >= LARGE and any(1 < size <= self.rows for size in sizes)

    def nodes(self, needed: set[Value]) -> list[Node]:
        """The group as one node, between the reshapes of its inputs and those `needed` later."""
        before: list[Node] = []
        members: list[Node] = []
        made: set[Value] = set()
        for node in self.members:
            if isinstance(node.operation, View) and node.inputs[0] not in made:
                before.append(node)
            else:
                members.append(node)
                made.update(node.outputs)
        extents = [node.operation.extent for node in members if isinstance(node.operation, Fused)]
        if sum(math.prod(extent) > self.rows for extent in extents) < 2 and not self._gains_alone():
            return self.members  # no row would be read twice
        views = [node for node in members if isinstance(node.operation, View)]
        after, stored = needed_nodes(views, needed & made)
        stored -= {node.outputs[0] for node in views}
        read = dict.fromkeys(value for node in members for value in node.inputs)
        inputs = [value for value in read if value not in made]
        outputs = [value for node in members for value in node.outputs if value in stored]
        widest, across = max(extents, key=math.prod), frozenset(self._read_across)
        return [
            *before,
            Rows.node(members, inputs, outputs, widest, None, self.rows, across),
            *after,
        ]


def _leading_axes(extent: Sizes, rows: int) -> int | None:
    """How many axes it takes to count the rows. None if no axes do, or the rows are empty."""
    counted = 1
    for axis, size in enumerate((*extent, 0)):
        if counted == rows:
            return axis if math.prod(extent) else None
        counted *= size
    return None


def _reads(node: Node) -> Iterator[tuple[Value, int]]:
    """Each input of a fused node, with the axes that it misses, for each way that it is read."""
    assert isinstance(node.operation, Fused)
    inputs = set(node.inputs)
    for operation, operands, _ in node.operation.members:
        assert isinstance(operation, Sweep)
        for slot in operation.read_slots:
            if operands[slot] in inputs:
                yield operands[slot], 0 if slot else operation.missing_axes


def _aligned(shape: Sizes, rank: int, missing_axes: int) -> Sizes:
    """An operand's size along each axis of an extent."""
    sizes = list(shape)
    backwards = [
        sizes.pop() if sizes and not missing_axes >> axis & 1 else 1
        for axis in reversed(range(rank))
    ]
    return tuple(reversed(backwards))
