"""Decides which tensors each job frees, and which of those its outputs take over."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .fusion import LARGE
from .lowering import Job
from .nodes import Value
from .specialising import Specialised


class Placed(NamedTuple):
    """A job, and what it does to memory."""

    job: Job
    reused: dict[Value, Value]
    """For an output that overwrites an input, that input."""
    freed: list[Value]


def place(program: Specialised, jobs: Sequence[Job]) -> list[Placed]:
    """Only what a job made is ever freed or overwritten: never an input or a constant."""
    last_use: dict[Value, int] = {}
    for index, job in enumerate(jobs):
        for operand in job.inputs:
            if type(operand) is int and operand in last_use:
                last_use[operand] = index
        last_use.update((value, index) for value in job.outputs if value)
    for value in program.outputs.values():
        del last_use[value]
    freed: list[list[Value]] = [[] for _ in jobs]
    for value, index in last_use.items():
        freed[index].append(value)
    return [
        Placed(job, dict(_reuse(program, job, dying)) if dying else {}, dying)
        for job, dying in zip(jobs, freed, strict=True)
    ]


def _reuse(program: Specialised, job: Job, dying: list[Value]) -> Iterator[tuple[Value, Value]]:
    slots: dict[Value, list[int]] = {value: [] for value in dying}
    for slot, operand in enumerate(job.inputs):
        if type(operand) is int and operand in slots:
            slots[operand].append(slot)
    spare: dict[object, list[Value]] = {}
    for value in dying:
        spec = program.specs[value]
        # A sweep copies each block that it will overwrite, which a small tensor is not worth.
        if slots[value] and (job.kind == "kernel" or math.prod(spec.shape) >= LARGE):
            spare.setdefault((spec.shape, spec.dtype), []).append(value)
    for output, value in enumerate(job.outputs if spare else ()):
        spec = program.specs[value]
        if spec and (candidates := spare.get((spec.shape, spec.dtype))):
            allowed = job.reusable(output)
            for index in range(len(candidates) - 1, -1, -1) if allowed else ():
                if all(allowed >> slot & 1 for slot in slots[candidates[index]]):
                    yield value, candidates.pop(index)
                    break
