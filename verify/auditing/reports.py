"""Measuring an implementation's error against the oracle."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from ...registry.command import Command
from ...registry.errors import ArgumentError
from ...runtime.tensors import Array
from ..domains import domains, within
from ..formats import differing
from ..oracle.answers import Answer, exact_answers, reference_of
from . import samples as sampling
from .external import run_program
from .peers import PEERS, run_peer
from .probe import run_kernels
from .protocol import ROW_MULTIPLE, Pass, Subject
from .samples import Batch
from .tally import Tally

Target = Callable[[Subject, Batch], Iterable[Pass]]
Watcher = Callable[["Report", Batch, list[Array]], None]
"""Called after each batch with the report so far, the operands, and each result's errors."""


@attrs.define
class Report:
    """What an audit found. The three counts of differences are of rows."""

    subject: Subject
    target: str
    total: int
    """The rows that the whole audit runs."""
    outputs: dict[str, Tally]
    rows: int = 0
    shape_differences: int = 0
    repeat_differences: int = 0
    changed_inputs: int = 0

    @property
    def passed(self) -> bool:
        """Whether all errors are within their bounds, all passes agree and no input changed."""
        unsteady = self.shape_differences or self.repeat_differences or self.changed_inputs
        return not unsteady and all(tally.passed for tally in self.outputs.values())

    def as_dict(self) -> dict[str, Any]:
        """The report as plain data."""
        figures = "passed bound worst_ulp typical_ulp judged past_bound fitting lost lost_share"
        return {
            "command": self.subject.command.name,
            "dtype": self.subject.format.dtype.name,
            "target": self.target,
            "passed": self.passed,
            **attrs.asdict(self, filter=attrs.filters.include(int)),
            "outputs": {
                name: {
                    **{figure: getattr(tally, figure) for figure in figures.split()},
                    "wrong_zeros": tally.wrong_zeros,
                    "worst": [finding._asdict() for finding in tally.worst],
                }
                for name, tally in self.outputs.items()
            },
        }


def audit(
    command: str | Command,
    *,
    dtype: str = "float32",
    target: str = "nnc",
    probe: Sequence[str] | None = None,
    backend: str | None = None,
    params: Mapping[str, Any] | None = None,
    samples: int = sampling.BATCH,
    seed: int = 0,
    exhaustive: bool = False,
    max_ulp: float | None = None,
    timeout: float = 60,
    watchers: Sequence[Watcher] = (),
) -> Report:
    """Measure the error of an element-wise command's outputs and gradients.

    Args:
        command: The forward command. Its backward command is taken to mean the same.
        dtype: One of the four float types.
        target: "nnc", "numpy", "torch" or "jax".
        probe: In place of a target, a program that speaks the probe protocol, and its arguments.
        backend: Which of nnc's backends to run.
        params: The command's parameters.
        samples: The rows to run, rounded up to a multiple of 64.
        seed: Picks the rows.
        exhaustive: Run every input of a one-input command. Only a probe runs backward then.
        max_ulp: The bound for every result, in place of the declared ones.
        timeout: The seconds that a probe may take for one batch of 65,536 rows.
        watchers: Functions that are called after each batch.
    """
    subject = Subject.of(command, dtype, params)
    if samples < 1 or seed < 0 or not timeout > 0 or not (max_ulp is None or max_ulp >= 0):
        raise ArgumentError("samples and timeout must be positive; seed and max_ulp, 0 or more")
    unjudged = subject.plan is not None and subject.plan.command.reference is None
    if (exhaustive or unjudged) and probe is None:
        subject = attrs.evolve(subject, plan=None)
    reference_of(subject.command, subject.params)
    run = _target(target, probe, backend, timeout)
    if exhaustive:
        total, batches = sampling.exhaustive_count(subject), sampling.exhaustive(subject)
    else:
        total = math.ceil(samples / ROW_MULTIPLE) * ROW_MULTIPLE
        batches = sampling.sampled(subject, total, seed)
    report = Report(subject, "probe" if probe else target, total, _tallies(subject, max_ulp))
    for batch in batches:
        errors = _add_batch(report, batch, list(run(subject, batch)))
        for watcher in watchers:
            watcher(report, batch, errors)
    return report


def answers_for(subject: Subject, batch: Batch, results: Sequence[Array]) -> list[Answer]:
    """The exact value of each result. Backward is judged on the outputs that forward gave it."""
    answers = exact_answers(subject.command, batch[: subject.input_count], **subject.params)
    if subject.plan:
        slots = subject.backward_slots(batch, results[: subject.output_count], subject.plan.reads)
        answers += subject.gradients(exact_answers(subject.plan.command, slots, **subject.params))
    if len(given := [answer for answer in answers if answer]) != len(subject.results):
        raise ArgumentError(
            f"{subject.command.name}: the references must give {', '.join(subject.results)}"
        )
    return given


def _target(name: str, probe: Sequence[str] | None, backend: str | None, timeout: float) -> Target:
    if (name != "nnc") + (probe is not None) + (backend is not None) > 1:
        raise ArgumentError("give one of a target, a probe and a backend")
    if isinstance(probe, str):
        raise ArgumentError("a probe is a list: the program, then its arguments")
    if probe is not None:
        return partial(run_program, argv=probe, timeout=timeout)
    if name == "nnc":
        return partial(run_kernels, backend=backend)
    if name not in PEERS:
        raise ArgumentError(f"no target is named {name!r}; there are: nnc, {', '.join(PEERS)}")
    return partial(run_peer, library=name)


def _tallies(subject: Subject, max_ulp: float | None) -> dict[str, Tally]:
    tallies = {}
    for column, name in enumerate(subject.results):
        backward = subject.plan if column >= subject.output_count else None
        owner = backward.command if backward else subject.command
        declared = owner.ulp_bound(name, subject.format.dtype.name, subject.arity)
        tallies[name] = Tally(name, declared if max_ulp is None else max_ulp)
    return tallies


@np.errstate(all="ignore")
def _add_batch(report: Report, batch: Batch, passes: list[Pass]) -> list[Array]:
    """Judge the first pass. Any other must have the same bits, or the audit fails for that."""
    subject, first = report.subject, passes[0]
    by_shape = {run.shape: run for run in passes if run.repeat == 0}
    report.rows += len(batch[0])
    report.shape_differences += _differences((first, run) for run in by_shape.values())
    report.repeat_differences += _differences((by_shape[run.shape], run) for run in passes)
    changed = ~np.all([run.unchanged for run in passes], axis=0)
    report.changed_inputs += int(np.count_nonzero(changed))

    inside = np.ones(len(batch[0]), bool)
    for column, limits in domains(subject.command, subject.arity).items():
        inside &= within(batch[column], limits)
    operands = dict(zip(subject.operands, batch, strict=True))
    answers = answers_for(subject, batch, first.results)
    all_errors = []
    for tally, results, answer in zip(report.outputs.values(), first.results, answers, strict=True):
        # Outside the domain, all that is asked is NaN where the function has no value.
        judged = inside | np.isnan(answer.units)
        errors = answer.ulp_error(results)
        errors[~judged] = 0
        tally.add(operands, results, errors, answer, judged)
        all_errors.append(errors)
    return all_errors


def _differences(pairs: Iterable[tuple[Pass, Pass]]) -> int:
    found = [
        differing(*columns)
        for one, other in pairs
        if one is not other
        for columns in zip(one.results, other.results, strict=True)
    ]
    return int(np.count_nonzero(np.any(found, axis=0)))
