"""Gathers the element-wise work on each extent into groups, and puts the groups in order."""

import math

from ..runtime.cpu.reducing import Sizes
from .kinds import Part
from .nodes import Value
from .specialising import Specialised, Task

LARGE = 1 << 14
"""From this many elements, a tensor's memory is worth some time."""
_MOST_LARGE_TEMPORARIES = 8
"""What a group reads must all be alive at once, so a group that reads this many takes no more."""


class Group:
    """Parts of nodes that run as one program over an extent, or one node that does not fuse."""

    __slots__ = ("due", "extent", "level", "members", "position", "reads", "stored", "temporaries")

    def __init__(self, extent: Sizes | None, level: int, position: int) -> None:
        self.extent = extent
        self.level = level
        self.position = position
        """That of its last node."""
        self.due = position
        self.members: list[tuple[Task, Part | None]] = []
        """The last one first."""
        self.reads: set[Value] = set()
        self.stored: list[Value] = []
        """The values that it makes and that something outside it needs."""
        self.temporaries = 0


def fuse(program: Specialised) -> list[Group]:
    """The groups that the outputs need, in an order in which they can run."""
    grouping = _Grouping(program)
    needed = grouping.first_reader
    for task in reversed(program.tasks):
        outputs = task[2]
        if len(outputs) == 1:
            if outputs[0] in needed:
                grouping.place(task, (0,))
        elif wanted := [slot for slot, value in enumerate(outputs) if value in needed]:
            grouping.place(task, tuple(wanted))
    return _in_order(grouping.groups)


class _Grouping:
    """Places tasks from the last to the first, so that each one's readers are known.

    A part joins its first reader if it can, and so is never stored for that reader alone. Otherwise
    it runs as late as its readers allow, except that work on the largest extent waits only for the
    last such work. So the largest tensors meet in few groups, and smaller work goes around them.
    """

    def __init__(self, program: Specialised) -> None:
        self.groups: list[Group] = []
        end = Group(None, 2 * len(program.tasks), 0)
        self.first_reader = dict.fromkeys(program.outputs.values(), end)
        self._escaping = set(self.first_reader)
        """Values that several groups read, or that are read other than element by element."""
        self._open: dict[tuple[Sizes | None, int], Group] = {}
        levels = {(task[0].extent, task[3]) for task in program.tasks}
        swept = sorted((math.prod(e), level, e) for e, level in levels if e is not None)
        self._last_level: dict[Sizes | None, int] = {
            extent: level for size, level, extent in swept if size == swept[-1][0]
        }

    def place(self, task: Task, wanted: tuple[int, ...]) -> None:
        kind, inputs, outputs, level, position = task
        if kind.extent is None:
            group = self._new_group(None, level, position)
            group.members.append((task, None))
            for slot in wanted:
                self._store(outputs[slot], group, kind.results[slot].shape)
            for slot in kind.read_slots:
                if inputs[slot]:
                    self._read_again(inputs[slot], group, group)
            return
        first_reader = self.first_reader
        for part in kind.parts(wanted):
            group = first_reader[outputs[part.output_slots[0]]]
            if (
                len(part.output_slots) > 1
                or group.extent is not kind.extent
                or group.temporaries >= _MOST_LARGE_TEMPORARIES
                or part.summed is not None
            ):
                group = self._choose(task, part)
            group.members.append((task, part))
            for slot in part.output_slots:
                value = outputs[slot]
                if first_reader[value] is not group or value in self._escaping:
                    self._store(value, group, kind.results[slot].shape)
            reader = Group(None, group.level, 0) if part.input_lacks else group
            for slot in part.input_slots:
                value = inputs[slot]
                if first_reader.setdefault(value, reader) is group:
                    group.reads.add(value)
                else:
                    self._read_again(value, group, reader)

    def _choose(self, task: Task, part: Part) -> Group:
        extent = task.kind.extent
        readers = [self.first_reader[task.outputs[slot]] for slot in part.output_slots]
        level = min(reader.level for reader in readers)
        if part.summed is not None or any(
            r.extent is not extent for r in readers if r.level == level
        ):
            level = min(level - 1, self._last_level.get(extent, level))
        group = self._open.get((extent, level))
        if group is None or group.temporaries >= _MOST_LARGE_TEMPORARIES:
            group = self._new_group(extent, level, task.position)
            self._open[extent, level] = group
        return group

    def _new_group(self, extent: Sizes | None, level: int, position: int) -> Group:
        self.groups.append(Group(extent, level, position))
        return self.groups[-1]

    def _store(self, value: Value, group: Group, shape: Sizes) -> None:
        group.stored.append(value)
        reader = self.first_reader[value]
        if reader is not group and reader.level != group.level and math.prod(shape) >= LARGE:
            reader.temporaries += 1

    def _read_again(self, value: Value, group: Group, reader: Group) -> None:
        """Note a read that keeps `value` from living in one group's registers alone."""
        group.reads.add(value)
        self._escaping.add(value)
        other = self.first_reader.setdefault(value, reader)
        if other.level == reader.level and other.extent is not reader.extent:
            self.first_reader[value] = Group(None, reader.level, 0)
        elif other.level >= reader.level:
            self.first_reader[value] = reader


def _in_order(groups: list[Group]) -> list[Group]:
    """As near to the order of the nodes as the groups' needs allow, which frees memory early."""
    maker = {value: group for group in groups for value in group.stored}
    # Within a level, a group can only need one whose last node comes before its own.
    by_level = sorted(groups, key=lambda group: (group.level, group.position))
    for group in reversed(by_level):
        for value in group.reads & maker.keys():
            maker[value].due = min(maker[value].due, group.due)
    return sorted(by_level, key=lambda group: group.due)
