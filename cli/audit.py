"""`nnc audit`."""

import math
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from .. import api
from .failures import FAILED, unwound_by_termination
from .options import command_argument, param_option
from .output import echo_json, echo_lines, json_option, table
from .probe import backend_option, dtype_option

if TYPE_CHECKING:
    from ..verify.auditing.reports import Report, Watcher
    from ..verify.auditing.tally import Finding, Tally


def _split(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    import shlex

    try:
        return None if text is None else shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("audit", context_settings={"show_default": True})
@command_argument
@click.option("--target", type=click.Choice(["nnc", "numpy", "torch", "jax"]), default="nnc")
@click.option(
    "--probe",
    metavar="'CMD ARGS'",
    callback=_split,
    help="A program that speaks the probe protocol. It runs without a shell.",
)
@click.option(
    "--timeout", default=60.0, metavar="SECONDS", help="A probe's time for up to 65,536 rows."
)
@dtype_option
@backend_option
@param_option
@click.option("--samples", default=65_536, help="The rows to run.")
@click.option("--seed", default=0)
@click.option("--exhaustive", is_flag=True, help="Run every input of a one-input command.")
@click.option("--max-ulp", type=float, help="The bound, in place of the declared ones.")
@click.option("--plot", metavar="FILE.png", help="Map the error over the operands' exponents.")
@json_option
def command(
    name: str, params: tuple[str, ...], plot: str | None, as_json: bool, **options: Any
) -> None:
    """Measure an implementation's error against exact answers.

    The exit status is 1 if a result is past its bound, if shapes or repeats differ, or if an input
    changes. With no bound, results that are lost or far off still count.
    """
    from ..runtime.atomic import atomic_write
    from ..verify.auditing.reports import audit
    from .slots import read_params

    record = api.get_command(name)
    if plot is not None and not plot.lower().endswith(".png"):
        raise click.BadParameter("the name must end in .png", param_hint="--plot")
    # A probe has a process group of its own, so no signal meant for this one reaches it.
    with unwound_by_termination(), ExitStack() as stack:
        watchers = [_progress(stack)] if options["exhaustive"] or sys.stderr.isatty() else []
        if plot:
            from ..verify.auditing.plot import ErrorMap

            # A path that cannot be written is refused before the long part.
            errors, file = ErrorMap(), stack.enter_context(atomic_write(plot))
            watchers.append(errors)
        bound = read_params(record, params)
        report = audit(record, params=bound, watchers=watchers, **options)
        if plot:
            errors.save(report, file)
    if as_json:
        echo_json(report.as_dict())
    else:
        echo_lines(_lines(report))
    click.get_current_context().exit(0 if report.passed else FAILED)


def _progress(stack: ExitStack) -> "Watcher":
    """A bar on standard error, from the first batch on, if there is more than one."""
    bar = None

    def advance(report: "Report", _batch: Any, _errors: Any) -> None:
        nonlocal bar
        if bar is None and report.rows < report.total:
            bar = stack.enter_context(
                click.progressbar(length=report.total, label="auditing", file=sys.stderr)
            )
        if bar is not None:
            bar.update(report.rows - bar.pos)

    return advance


def _lines(report: "Report") -> list[str]:
    subject, tallies = report.subject, report.outputs.values()
    heading = ("result", "worst ULP", "typical", "bound", "past it", "lost", "wrong-signed zeros")
    lines = [
        f"{subject.command.stem}, {subject.format.dtype}, {report.target}: {report.rows:,} rows",
        *table([heading, *map(_row, tallies)]),
        f"rows that differ between shapes: {report.shape_differences:,}; "
        f"between repeats: {report.repeat_differences:,}; "
        f"with a changed input: {report.changed_inputs:,}",
    ]
    for tally in tallies:
        shown = tally.worst[: 1 if tally.passed else None]
        lines += [_finding(tally.name, finding, subject.format.dtype) for finding in shown]
    if unbounded := [tally.name for tally in tallies if not tally.bounded]:
        lines.append(
            f"no bound is stated for {', '.join(unbounded)}: a result is past it only if it is off "
            "by over a quarter, and 1% may be, at extreme values; give ulp= or --max-ulp"
        )
    if report.skipped:
        lines.append(report.skipped)
    return [*lines, "passed" if report.passed else "FAILED"]


def _row(tally: "Tally") -> list[str]:
    bound = f"{tally.bound:g}" if tally.bounded else "none"
    is_strict = bound != "none" and float(bound) == math.nextafter(tally.bound or 0, math.inf)
    return [
        tally.name,
        f"{tally.worst_ulp:.4g}",
        f"{tally.typical_ulp:.2g}",
        f"under {bound}" if is_strict else bound,
        _share(tally.past_bound, tally.judged),
        _share(tally.lost, tally.fitting),
        f"{tally.wrong_zeros:,}",
    ]


def _share(count: int, total: int) -> str:
    return f"{count:,} ({100 * count / total:.3g}%)" if count else "0"


def _finding(name: str, finding: "Finding", dtype: Any) -> str:
    operands = ", ".join(f"{slot} = {dtype.type(x)!s}" for slot, x in finding.operands.items())
    result, correct = (str(dtype.type(x)) for x in (finding.result, finding.correct))
    verdict = "correctly rounded" if result == correct else f"not {correct}"
    return f"{name} is {finding.ulp:.4g} ULP off at {operands}: {result}, {verdict}"
