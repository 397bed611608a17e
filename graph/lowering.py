"""Turns groups into runners: a few sweeps for a fused group, or the node's own kernel."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..registry.dtypes import FLOATS
from ..registry.specs import TensorSpec
from ..runtime.cpu import steps as blocks
from ..runtime.cpu.levels import CPU
from ..runtime.cpu.reducing import Combining, reduction_runner
from ..runtime.cpu.steps import Output, Steps
from ..runtime.cpu.tiles import TilePass
from ..runtime.runners import Runner
from ..runtime.tensors import Array
from .fusion import Group
from .kinds import Part
from .nodes import ABSENT, Value
from .specialising import Specialised, Task


class Job(NamedTuple):
    """A runner, and the values in its slots."""

    kind: str
    group: Group
    runner: Runner
    inputs: list[Value | Array | TensorSpec]
    """A slot that is not read holds a spec, and a Python number has become an array."""
    outputs: list[Value]
    reusable: Callable[[int], int]
    """For an output slot, the mask of the input slots whose tensor it may overwrite."""


def lower(program: Specialised, group: Group) -> Iterator[Job]:
    """The jobs that write what a group stores."""
    if group.extent is None:
        yield _kernel_job(program, group)
    else:
        yield from _Fused(program, group).jobs()


def _kernel_job(program: Specialised, group: Group) -> Job:
    kind, values, outputs, _, _ = group.members[0][0]
    inputs: list[Any] = [spec or ABSENT for spec in kind.call.inputs]
    for slot in kind.read_slots:
        value = inputs[slot] = values[slot]
        if value and program.specs[value].weak:
            inputs[slot] = kind.number(slot, program.constants[value])

    def reusable(output: int) -> int:
        return kind.kernel.reusable_inputs(kind.call, output)

    return Job("kernel", group, kind.runner, inputs, list(outputs), reusable)


class _Fused:
    """One program for a group. Each of its sweeps keeps only the steps that it needs."""

    def __init__(self, program: Specialised, group: Group) -> None:
        self.program, self.group = program, group
        self.steps = Steps(CPU)
        self.slots: dict[Value, int] = {}
        self.computed: dict[Value, blocks.Value] = {}
        self.sums: dict[tuple[int, Combining, bool], dict[Value, Output]] = {}
        self._numbers: dict[tuple[Value, str], blocks.Value] = {}
        self._lacking = 0
        computed, follow = self.computed, self.steps.follow
        member: Any
        for member in reversed(group.members):
            task, part = member
            recipe, input_slots, output_slots, summed, input_lacks, _, _ = part
            inputs, outputs = task[1], task[2]
            values = [
                computed[inputs[slot]]
                if inputs[slot] in computed and not input_lacks
                else self._operand(task, slot, input_lacks)
                for slot in input_slots
            ]
            follow(recipe, values)
            for slot, number in zip(output_slots, recipe.outputs):  # noqa: B905
                if summed is None:
                    computed[outputs[slot]] = values[number]
                else:
                    self._add_sum(outputs[slot], values[number], part)

    def _operand(self, task: Task, slot: int, lacks: int) -> blocks.Value:
        value = task.inputs[slot]
        spec = self.program.specs[value]
        if spec.weak:
            key = value, str(task.kind.dtypes[slot])
            if key not in self._numbers:
                number = task.kind.number(slot, self.program.constants[value])
                self._numbers[key] = self.steps.constant(number, key[1])
            return self._numbers[key]
        port = self.slots.setdefault(value, len(self.slots))
        if lacks and not slot:
            self._lacking |= 1 << port
            return self.steps.input(port, spec.dtype, lacks)
        return self.computed.setdefault(value, self.steps.input(port, spec.dtype))

    def _add_sum(self, value: Value, terms: blocks.Value, part: Part) -> None:
        dtype = self.program.specs[value].dtype
        outputs = self.sums.setdefault((part.summed or 0, part.combining, dtype in FLOATS), {})
        outputs[value] = Output(len(outputs), terms, dtype, part.output_lacks)

    def jobs(self) -> Iterator[Job]:
        group, steps, specs = self.group, self.steps, self.program.specs
        extent = group.extent or ()
        inputs: list[Any] = list(self.slots)
        if full := [value for value in reversed(group.stored) if value in self.computed]:
            listing = steps.finish(
                [Output(slot, self.computed[v], specs[v].dtype) for slot, v in enumerate(full)]
            )
            if self._lacking:  # the pass counts axes as its output of the highest rank does
                leading = max(len(specs[value].shape) for value in full) - len(extent)
                listing.inputs[:] = [p._replace(lacks=p.lacks << leading) for p in listing.inputs]
            yield Job("fused", group, TilePass(listing), inputs, full, lambda _: ~self._lacking)
        if full and self.sums:
            steps.reload({self.computed[v]: slot for slot, v in enumerate(full, len(inputs))})
            inputs = inputs + full
        for (summed, combining, _), outputs in self.sums.items():
            runner = reduction_runner(steps, list(outputs.values()), extent, summed, combining)
            yield Job("sum", group, runner, inputs, list(outputs), lambda _: 0)
