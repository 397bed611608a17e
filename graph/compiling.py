"""From a program and the shapes of its inputs to something that runs."""

import math
from collections.abc import Mapping
from typing import Any

from ..registry.dtypes import ITEMSIZE
from ..registry.specs import TensorSpec
from ..runtime.prepared import Prepared, Result
from ..runtime.tensors import NUMPY_DTYPES
from .fusion import fuse
from .lowering import Job, lower
from .machine import Executable, Instruction
from .memory import Placed, place
from .nodes import ABSENT, Computation, Value
from .plans import ProgramPlan, Stage
from .specialising import Specialised


class Compilation:
    """The passes in their order. `sized` has the spec of each input and constant, without names."""

    def __init__(self, definition: Computation, sized: Mapping[Value, TensorSpec]) -> None:
        self.definition = definition
        self.program = program = Specialised(definition, sized)
        self.placed = place(program, [job for g in fuse(program) for job in lower(program, g)])

    def executable(self) -> Executable:
        """The instructions, on registers of which the first hold the inputs."""
        registers = _Registers(self.definition)
        instructions = [self._instruction(placed, registers) for placed in self.placed]
        outputs = {name: registers.of(value) for name, value in self.program.outputs.items()}
        return Executable(registers.initial, instructions, outputs)

    def _instruction(self, placed: Placed, registers: "_Registers") -> Instruction:
        job, reused, freed = placed
        results: list[Result | int | None] = []
        for value in job.outputs:
            spec = self.program.specs[value]
            if value in reused:
                results.append(registers.of(reused[value]))
            else:
                results.append(spec and Result(spec.shape, NUMPY_DTYPES[spec.dtype]))
        prepared = Prepared(
            job.runner,
            [registers.of(operand) for operand in job.inputs],
            [slot for slot, operand in enumerate(job.inputs) if type(operand) is int and operand],
            (),
            results,
            separate=_already_apart,
            may_reuse=_already_allowed,
        )
        return Instruction(
            prepared,
            [registers.of(value) for value in job.outputs],
            [registers.of(value) for value in freed],
            bool(reused),
            job.group.members[0][0].kind.call.command if job.kind == "kernel" else None,
        )

    def plan(self) -> ProgramPlan:
        """The same, for reading."""
        stages, live = [], 0
        for job, reused, freed in self.placed:
            allocated = sum(self._bytes(value) for value in job.outputs if value not in reused)
            live += allocated
            nodes, needed = self._work_of(job)
            reads = dict.fromkeys(v for v in job.inputs if type(v) is int and v in needed)
            writes = tuple(filter(None, job.outputs))
            stages.append(
                Stage(job.kind, nodes, job.group.extent, tuple(reads), writes, allocated, live)
            )
            live -= sum(map(self._bytes, freed)) - sum(map(self._bytes, reused.values()))
        return ProgramPlan(
            tuple(stages),
            {value: spec for value, spec in self.program.specs.items() if spec},
            self.program.outputs,
            live,
            max(stage.live_bytes for stage in stages),
        )

    def _work_of(self, job: Job) -> tuple[tuple[int, ...], set[Value]]:
        """The nodes that a job computes, and the values that they use."""
        given = {operand for operand in job.inputs if type(operand) is int}
        needed, positions = set(job.outputs), set()
        for task, part in job.group.members:
            made = [task.outputs[slot] for slot in part.output_slots] if part else task.outputs
            if any(value in needed and value not in given for value in made):
                positions.add(task.position)
                needed.update([task.inputs[slot] for slot in part.input_slots] if part else given)
        return tuple(sorted(positions - {len(self.definition.nodes)})), needed - {ABSENT}

    def _bytes(self, value: Value) -> int:
        spec = self.program.specs[value]
        return int(math.prod(spec.shape)) * ITEMSIZE[spec.dtype] if spec else 0


class _Registers:
    def __init__(self, definition: Computation) -> None:
        self._constants = definition.constants
        self._numbers = {value: number for number, value in enumerate(definition.inputs.values())}
        self.initial: list[Any] = [None] * len(self._numbers)
        self._numbers[ABSENT] = -1

    def of(self, operand: Any) -> int:
        """The register of a value, or a new one that always holds an array or a spec."""
        if type(operand) is not int:
            self.initial.append(operand)
            return len(self.initial) - 1
        if operand not in self._numbers:
            self._numbers[operand] = len(self.initial)
            self.initial.append(self._constants.get(operand))
        return self._numbers[operand]


def _already_apart(_inputs: Any, _outputs: Any) -> None:
    """A reused tensor is the call's own, so it overlaps nothing but itself."""


def _already_allowed(_output: int, _input: int) -> bool:
    return True
