"""Print the tables of docs/accuracy.md. Each row appears as soon as it is measured."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import attrs
import click
import numpy as np

import nnc
from nnc.verify import audit
from nnc.verify.auditing.peers import run_peer
from nnc.verify.auditing.probe import run_kernels
from nnc.verify.auditing.protocol import Pass, Subject
from nnc.verify.auditing.reports import Report, estimates_for
from nnc.verify.auditing.samples import Batch, whole_range
from nnc.verify.auditing.tally import Tally

LIBRARIES = {"nnc": "nnc", "numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}
MODULES = {
    "torch": ("torch.nn.functional", "torch"),
    "jax": ("jax.nn", "jax.numpy", "jax.scipy.special"),
}
"""Where a library's own function of a command's name or alias is looked for."""
EXTRA_SETTINGS = {"gelu": [{"approximate": "tanh"}]}
NEEDED_SETTINGS = {"clamp": [{"min": -0.75, "max": 6.0}]}
ORDINARY = (2.0**-10, 10.0)


class Function(NamedTuple):
    command: nnc.Command
    params: dict[str, Any]

    @property
    def label(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.params.items())
        return f"`{self.command.stem}`" + (f" ({settings})" if settings else "")

    def audit(self, **options: Any) -> Report:
        return audit(self.command, params=self.params, **options)


def functions(names: Sequence[str]) -> Iterator[Function]:
    """The named commands, or else every element-wise function of one float."""
    for command in map(nnc.get_command, names) if names else nnc.list_commands():
        unary = command.elementwise and not command.is_backward and command.inputs.count(2) == 1
        copies = command.family == "movement" or "dtype" in command.params
        if names or (unary and not copies and "float32" in command.dtypes):
            settings = NEEDED_SETTINGS.get(command.stem, [{}])
            for params in (*settings, *EXTRA_SETTINGS.get(command.stem, ())):
                yield Function(command, params)


def echo_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(f"| {' | '.join(heading)} |\n|{' --- |' * len(heading)}")
    for row in rows:
        click.echo(f"| {' | '.join(row)} |")
    click.echo()


def figure(ulp: float) -> str:
    return "∞" if ulp == np.inf else f"{ulp:.3g}"


def cell(tally: Tally) -> str:
    return figure(tally.worst_ulp) + (f", {100 * tally.lost_share:.2g}% lost" if tally.lost else "")


def own_function(library: str, command: nnc.Command) -> Callable[..., Any]:
    """The library's function for a command, taking the command's parameters."""
    found = (
        getattr(import_module(module), name, None)
        for name in (command.stem, *command.aliases)
        for module in MODULES[library]
    )
    function: Any = next(filter(callable, found))
    if (library, command.stem) == ("jax", "gelu"):
        return lambda x, approximate: function(x, approximate=approximate == "tanh")
    return function  # type: ignore[no-any-return]


def run_own_function(library: str, subject: Subject, batch: Batch) -> Iterator[Pass]:
    """One pass of the library's own function, in place of the reference."""
    function = own_function(library, subject.command)
    command = attrs.evolve(subject.command, reference=lambda xp, x, **p: [function(*x, **p)])
    yield next(run_peer(attrs.evolve(subject, command=command), batch, library))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("names", nargs=-1)
@click.option("--samples", default=10_000_000)
def audits(names: Sequence[str], samples: int) -> None:
    """Each function on every float32 input, and it and its gradient on samples of both types."""

    def row(function: Function) -> list[str]:
        reports = [function.audit(exhaustive=True)]
        reports += [function.audit(dtype=x, samples=samples) for x in ("float32", "float64")]
        for report in reports:
            if not report.passed:
                click.echo(f"FAILED: {report.as_dict()}", err=True)
        every, single, double = ([*report.outputs.values(), None] for report in reports)
        tallies = every[0], single[1], double[0], double[1]
        return [function.label, *(cell(tally) if tally else "" for tally in tallies)]

    heading = ["function", "float32, all inputs", "its gradient", "float64", "its gradient"]
    echo_table(heading, map(row, functions(names)))


@main.command()
@click.argument("names", nargs=-1)
@click.option("--samples", default=1 << 16)
def peers(names: Sequence[str], samples: int) -> None:
    """The functions that round, beside PyTorch's and JAX's own."""
    targets: list[Any] = ["nnc", *(partial(run_own_function, library) for library in MODULES)]
    heading = [f"{LIBRARIES[x]} {result}" for result in ("y", "dx") for x in ("nnc", *MODULES)]
    chosen = [x for x in functions(names) if (x.command.ulp_bound("y", "float32") or 0) > 0.5]
    ordinary_rows = []

    def row(function: Function, dtype: str) -> list[str]:
        worst = np.zeros((len(targets), 2))

        def watch(number: int, _report: Report, batch: Batch, errors: Any) -> None:
            sizes = abs(np.stack(batch))
            ordinary = ((sizes >= ORDINARY[0]) & (sizes <= ORDINARY[1])).all(axis=0)
            worst[number] = np.maximum(worst[number], np.stack(errors)[:, ordinary].max(axis=1))

        reports = [
            function.audit(dtype=dtype, target=x, samples=samples, watchers=[partial(watch, i)])
            for i, x in enumerate(targets)
        ]
        if dtype == "float32":
            ordinary_rows.append([function.label, *map(figure, worst.T.ravel())])
        return [function.label, *(cell(x.outputs[name]) for name in ("y", "dx") for x in reports)]

    for dtype in ("float32", "float64"):
        echo_table([dtype, *heading], (row(function, dtype) for function in chosen))
    echo_table(["float32, ordinary", *heading], ordinary_rows)


@main.command()
@click.option("--samples", default=1 << 18)
def arithmetic(samples: int) -> None:
    """Quotients, products and square roots, beside NumPy, PyTorch and JAX."""
    names = list(LIBRARIES.values())
    echo_table(["where", "off by over", *names], divisor_gradient_shares(samples))
    for dtype in ("float32", "float64", "float16", "bfloat16"):
        echo_table([dtype, *names], worst_errors(dtype, samples))


def worst_errors(dtype: str, samples: int) -> Iterator[list[str]]:
    for command in ("ewdiv", "ewprod", "ewsqrt"):
        reports = [audit(command, dtype=dtype, target=name, samples=samples) for name in LIBRARIES]
        for result in reports[0].outputs:
            if result != "dx1":  # the mirror image of dx0
                yield [f"`{command}` {result}", *(cell(r.outputs[result]) for r in reports)]


def divisor_gradient_shares(samples: int) -> Iterator[list[str]]:
    """On uniformly random bits, with no extra weight on edges or special values."""
    subject, random = Subject.of("ewdiv"), np.random.default_rng(0)
    batch = [whole_range(subject.format, random, samples) for _ in subject.operands]
    passes = [
        next(run_kernels(subject, batch) if name == "nnc" else run_peer(subject, batch, name))
        for name in LIBRARIES
    ]
    y, _, db = (estimate.settled() for estimate in estimates_for(subject, batch, passes[0].results))
    errors = [db.ulp_error(run.results[2]) for run in passes]
    for where, rows in (("`db` fits", db.fits), ("`db` and `y` fit", db.fits & y.fits)):
        for bound in (1, 4):
            shares = (np.mean(error[rows] > bound) for error in errors)
            yield [where, f"{bound} ULP", *(f"{x:.1%}" if x else "0" for x in shares)]


if __name__ == "__main__":
    main()
