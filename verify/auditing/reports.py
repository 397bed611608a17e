"""Measuring an implementation's error against the oracle."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from ...registry.command import Command
from ...registry.errors import ArgumentError
from ...runtime.tensors import Array
from ..domains import domains, within
from ..formats import differing
from ..oracle.estimates import Estimate
from ..oracle.evaluating import estimates, reference_of
from . import samples as sampling
from .external import run_program
from .peers import PEERS, run_peer
from .probe import run_kernels
from .protocol import ROW_MULTIPLE, Pass, Subject
from .samples import Batch
from .screening import Rows, Screen, gathered
from .tally import Tally

Target = Callable[[Subject, Batch], Iterable[Pass]]
Watcher = Callable[["Report", Batch, list[Array]], None]
"""Called after each batch with the report so far, the operands, and each result's errors.

An exhaustive float32 audit shows only the rows that the oracle judged, with each batch's worst.
"""


@attrs.define
class Report:
    """What an audit found. The three counts of differences are of rows."""

    subject: Subject
    target: str
    total: int
    """The rows that the whole audit runs."""
    outputs: dict[str, Tally]
    skipped: str | None = None
    """Which backward command was left out, and why."""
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
            "skipped": self.skipped,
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
    target: str | Target = "nnc",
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
        target: "nnc", "numpy", "torch" or "jax"; or a function that runs a batch.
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
    skipped = None if probe else _reason_to_skip_backward(subject, exhaustive)
    if skipped:
        subject = attrs.evolve(subject, plan=None)
    reference_of(subject.command, subject.params)
    run = _target(target, probe, backend, timeout)
    if exhaustive:
        total, batches = sampling.exhaustive_count(subject), sampling.exhaustive(subject)
    else:
        total = math.ceil(samples / ROW_MULTIPLE) * ROW_MULTIPLE
        batches = sampling.sampled(subject, total, seed)
    name = "probe" if probe else target if isinstance(target, str) else "custom"
    report = Report(subject, name, total, _tallies(subject, max_ulp), skipped)
    screened = exhaustive and total > sampling.BATCH and not probe
    for rows in (_screened if screened else _in_full)(report, run, batches):
        errors = _judge(report, rows)
        for watcher in watchers:
            watcher(report, rows.operands, errors)
    return report


def estimates_for(subject: Subject, batch: Batch, results: Sequence[Array]) -> list[Estimate]:
    """The exact value of each result. Backward is judged on the outputs that forward gave it."""

    @np.errstate(all="ignore")
    def of(command: Command, slots: Sequence[Array | None]) -> list[Estimate | None]:
        reference = reference_of(command, subject.params)
        return estimates(reference, slots, subject.format, len(batch[0]))

    found = of(subject.command, batch[: subject.input_count])
    if subject.plan:
        slots = subject.read_slots(batch, results[: subject.output_count])
        found += subject.gradients(of(subject.plan.command, slots))
    if len(given := [estimate for estimate in found if estimate]) != len(subject.results):
        raise ArgumentError(
            f"{subject.command.name}: the references must give {', '.join(subject.results)}"
        )
    return given


def _reason_to_skip_backward(subject: Subject, exhaustive: bool) -> str | None:
    if subject.plan is None:
        return None
    backward = subject.plan.command
    if backward.reference is None:
        return f"{backward.name} was not audited: it declares no reference"
    if not backward.elementwise:
        return f"{backward.name} was not audited: it is not declared element-wise"
    return f"{backward.name} was not audited: the run was exhaustive" if exhaustive else None


def _target(
    name: str | Target, probe: Sequence[str] | None, backend: str | None, timeout: float
) -> Target:
    if (name != "nnc") + (probe is not None) + (backend is not None) > 1:
        raise ArgumentError("give one of a target, a probe and a backend")
    if isinstance(probe, str):
        raise ArgumentError("a probe is a list: the program, then its arguments")
    if probe is not None:
        return partial(run_program, argv=probe, timeout=timeout)
    if callable(name):
        return name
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


def _in_full(report: Report, run: Target, batches: Iterable[Batch]) -> Iterator[Rows]:
    """The first pass is judged. Any other must have the same bits, or the audit fails for that."""
    for batch in batches:
        passes = list(run(report.subject, batch))
        first, by_shape = passes[0], {x.shape: x for x in passes if x.repeat == 0}
        report.shape_differences += _differences((first, x) for x in by_shape.values())
        report.repeat_differences += _differences((by_shape[x.shape], x) for x in passes)
        _count(report, np.all([x.unchanged for x in passes], axis=0))
        yield Rows(batch, first.results, np.ones(len(batch[0]), int))


def _screened(report: Report, run: Target, batches: Iterable[Batch]) -> Iterator[Rows]:
    """Only the first pass is run."""
    screen = Screen(report.subject, report.outputs.values())

    def pick(batch: Batch) -> Rows:
        first = next(iter(run(report.subject, batch)))
        _count(report, first.unchanged)
        return screen.pick(batch[0], first.results)

    return gathered(map(pick, batches))


def _count(report: Report, unchanged: Array) -> None:
    report.rows += unchanged.size
    report.changed_inputs += unchanged.size - int(np.count_nonzero(unchanged))


@np.errstate(all="ignore")
def _judge(report: Report, rows: Rows) -> list[Array]:
    subject, (batch, results, weights) = report.subject, rows
    inside = np.ones(len(weights), bool)
    for column, limits in domains(subject.command, subject.arity).items():
        inside &= within(batch[column], limits)
    operands = dict(zip(subject.operands, batch, strict=True))
    columns = report.outputs.values(), results, estimates_for(subject, batch, results)
    # Outside the domain, all that is asked is NaN where the function has no value.
    return [
        tally.add(operands, found, estimate, weights * (inside | estimate.undefined))
        for tally, found, estimate in zip(*columns, strict=True)
    ]


def _differences(pairs: Iterable[tuple[Pass, Pass]]) -> int:
    found = [
        differing(*columns)
        for one, other in pairs
        if one is not other
        for columns in zip(one.results, other.results, strict=True)
    ]
    return int(np.count_nonzero(np.any(found, axis=0)))
