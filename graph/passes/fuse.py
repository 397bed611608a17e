"""Gathers the sweeps over each extent into `Fused` nodes.

A node's *level* is how many passes over memory must end before it can start. Sweeps of one extent
and level can run together. Nodes are placed from the last to the first, so that each one's readers
are known. A sweep joins its first reader if it can, and so is never stored for that reader alone.
Otherwise it runs as late as its readers allow, except that work on the largest extent waits only
for the last such work. So the largest tensors meet in few groups, and smaller work goes around
them.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

import attrs

from ...registry.specs import TensorSpec
from ..nodes import Computation, Node, Value
from ..operations import Conversion, Fused, Reduction, Sizes, Sweep, View, sizes_of
from .prune import needed_nodes

LARGE = 1 << 14
"""From this many elements, a tensor's memory is worth some time."""
_MOST_LARGE_TEMPORARIES = 8
"""What a group reads must all be alive at once, so a group that reads this many takes no more."""


def fuse(computation: Computation) -> Computation:
    """Fuse a pruned computation.

    A fused node stands where its last member stood, which may be after one of its readers.
    `schedule` mends that.
    """
    levels = _levels(computation.nodes)
    grouping = _Grouping(computation, levels)
    for node, level in zip(reversed(computation.nodes), reversed(levels), strict=True):
        grouping.place(node, level)
    scalars = {value for value in computation.constants if not computation.specs[value].shape}
    groups = (
        part for group in reversed(grouping.groups) for part in group.parts(computation.specs)
    )
    nodes = [node for group in groups for node in group.nodes(scalars)]
    return attrs.evolve(computation, nodes=tuple(nodes))


def _levels(nodes: Sequence[Node]) -> list[int]:
    ready: dict[Value, int] = {}
    """The first level at which a value can be read from memory."""
    in_registers: dict[Value, Sizes] = {}
    """The extent of the sweeps that can use a value one level sooner, as it is made."""
    levels = []
    for operation, inputs, outputs in nodes:
        sweep = operation if isinstance(operation, Sweep) else None
        extent = sweep.extent if sweep and not sweep.missing_axes else None
        # A view or a conversion of an input is as early as the input.
        level = -1 if isinstance(operation, (View, Conversion)) else 0
        for value in inputs:
            if value in ready:
                sooner = extent is not None and in_registers.get(value) == extent
                level = max(level, ready[value] - sooner)
        for value in outputs:
            if value:
                ready[value] = level + 1
                if sweep and not sweep.reduction:
                    in_registers[value] = sweep.extent
        levels.append(level)
    return levels


@attrs.define(eq=False)
class _Group:
    """Sweeps that share their work. With no extent, it is one node that does not fuse."""

    extent: Sizes | None
    level: int
    members: list[Node] = attrs.Factory(list)
    """From the last to the first."""
    stored: list[Value] = attrs.Factory(list)
    """The values that it makes and that something outside it needs."""
    large_temporaries: int = 0

    @property
    def is_full(self) -> bool:
        return self.large_temporaries >= _MOST_LARGE_TEMPORARIES

    def parts(self, specs: Mapping[Value, TensorSpec]) -> list["_Group"]:
        """Large sweeps that share no full-size value gain nothing from each other.

        Apart, each can follow the kernel that feeds it, and fewer tensors are alive at once.
        """
        size = math.prod(self.extent or ())
        if size < LARGE or len(self.stored) == 1:
            return [self]
        leaders = {value: value for node in self.members for value in (*node.inputs, *node.outputs)}

        def leader(value: Value) -> Value:
            while leaders[value] != value:
                leaders[value] = leaders[leaders[value]]
                value = leaders[value]
            return value

        for node in self.members:
            shared = [v for v in node.inputs if v and math.prod(sizes_of(specs[v])) == size]
            for value in (*shared, *filter(None, node.outputs)):
                leaders[leader(value)] = leader(max(node.outputs))
        parts: dict[Value, _Group] = defaultdict(lambda: _Group(self.extent, self.level))
        for node in self.members:
            parts[leader(max(node.outputs))].members.append(node)
        for value in self.stored:
            parts[leader(value)].stored.append(value)
        return list(reversed(parts.values()))

    def nodes(self, scalars: Set[Value]) -> Iterator[Node]:
        """A pass for the full-size results, and one for each way of reducing the others.

        A reducing pass reads what the first pass stored, and computes the rest again.
        """
        members = self.members[::-1]
        if self.extent is None:
            yield from members
            return
        reductions = {
            value: operation.reduction
            for operation, _, outputs in members
            if isinstance(operation, Sweep) and operation.reduction
            for value in outputs
        }
        results: dict[Reduction | None, list[Value]] = {None: []}
        for value in reversed(self.stored):
            results.setdefault(reductions.get(value), []).append(value)
        full_size = frozenset(results[None])
        for reduction, outputs in results.items():
            if outputs:
                at_hand = full_size if reduction else frozenset()
                needed = needed_nodes(members, outputs, at_hand)[0] if reductions else members
                inputs = [value for value in _read_by(needed) if value not in scalars]
                yield Fused.node(needed, inputs, outputs, self.extent, reduction)


def _read_by(nodes: Sequence[Node]) -> list[Value]:
    """The values that some nodes read and do not make, in the order of their first use."""
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys([value for node in nodes for value in node.inputs])
    return [value for value in read if value and value not in made]


class _Grouping:
    def __init__(self, computation: Computation, levels: Sequence[int]) -> None:
        self.groups: list[_Group] = []
        """In the falling order of their last members."""
        self._specs = computation.specs
        after_all = _Group(None, 2 * len(levels) + 1)
        self._first_reader = dict.fromkeys(computation.outputs.values(), after_all)
        self._escaping = set(self._first_reader)
        """Values that several groups read, or that are read other than element by element."""
        self._open: dict[tuple[Sizes, int], _Group] = {}
        last_levels: dict[Sizes, int] = {}
        for node, level in zip(computation.nodes, levels, strict=True):
            if isinstance(node.operation, Sweep):
                extent = node.operation.extent
                last_levels[extent] = max(level, last_levels.get(extent, level))
        largest = max(map(math.prod, last_levels), default=0)
        self._last_level = {e: level for e, level in last_levels.items() if math.prod(e) == largest}
        """For the largest extents, the level of the last sweep."""

    def place(self, node: Node, level: int) -> None:
        operation, inputs, outputs = node
        first_reader = self._first_reader
        results = [value for value in outputs if value in first_reader]
        if isinstance(operation, Sweep):
            group = self._group_for(operation, results)
            # An operand that misses some axes is not read element by element.
            reader = _Group(None, group.level) if operation.missing_axes else group
        else:
            group = reader = self._new_group(None, level)
        group.members.append(node)
        for value in results:
            if first_reader[value] is not group or value in self._escaping:
                self._store(value, group)
        for value in inputs:
            if value and first_reader.setdefault(value, reader) is not group:
                self._read_again(value, reader)

    def _group_for(self, sweep: Sweep, results: Sequence[Value]) -> _Group:
        extent = sweep.extent
        first = self._first_reader[results[0]]
        if len(results) == 1 and first.extent == extent and not (first.is_full or sweep.reduction):
            return first
        readers = [self._first_reader[value] for value in results]
        level = min(reader.level for reader in readers)
        if sweep.reduction or any(r.extent != extent for r in readers if r.level == level):
            level = min(level - 1, self._last_level.get(extent, level))
        group = self._open.get((extent, level))
        if group is None or group.is_full:
            group = self._open[extent, level] = self._new_group(extent, level)
        return group

    def _new_group(self, extent: Sizes | None, level: int) -> _Group:
        self.groups.append(_Group(extent, level))
        return self.groups[-1]

    def _store(self, value: Value, group: _Group) -> None:
        group.stored.append(value)
        reader = self._first_reader[value]
        if reader.level != group.level and math.prod(sizes_of(self._specs[value])) >= LARGE:
            reader.large_temporaries += 1

    def _read_again(self, value: Value, reader: _Group) -> None:
        """Note a read that keeps `value` from living in one group's registers alone."""
        self._escaping.add(value)
        other = self._first_reader[value]
        if other.level == reader.level and other.extent != reader.extent:
            self._first_reader[value] = _Group(None, reader.level)
        elif other.level >= reader.level:
            self._first_reader[value] = reader
