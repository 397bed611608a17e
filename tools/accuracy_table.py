"""Print the tables of docs/accuracy.md: nnc, NumPy, PyTorch and JAX against exact answers."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version

import click
import numpy as np

import nnc
from nnc.verify import audit
from nnc.verify.auditing.peers import run_peer
from nnc.verify.auditing.probe import run_kernels
from nnc.verify.auditing.protocol import Subject
from nnc.verify.auditing.reports import estimates_for
from nnc.verify.auditing.samples import BATCH, whole_range
from nnc.verify.auditing.tally import Tally

LIBRARIES = {"nnc": "nnc", "numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}
COMMANDS = ("ewdiv", "ewexp", "ewlog", "ewsqrt", "ewprod", "ewsum")


def markdown(heading: list[str], rows: Iterable[list[str]]) -> str:
    table = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in table)


def cell(tally: Tally) -> str:
    worst = "∞" if tally.worst_ulp == np.inf else f"{tally.worst_ulp:.3g}"
    return worst + (f", {100 * tally.lost_share:.2g}% lost" if tally.lost else "")


def worst_errors(dtype: str, samples: int) -> Iterator[list[str]]:
    for command in COMMANDS:
        reports = [audit(command, dtype=dtype, target=name, samples=samples) for name in LIBRARIES]
        for result in reports[0].outputs:
            if result != "dx1":  # the mirror image of dx0
                yield [f"{command} `{result}`", *(cell(r.outputs[result]) for r in reports)]


def divisor_gradient_shares(samples: int) -> Iterator[list[str]]:
    """On uniformly random bits, with no extra weight on edges or special values."""
    subject, random = Subject.of("ewdiv"), np.random.default_rng(0)
    batch = [whole_range(subject.format, random, samples) for _ in subject.operands]
    passes = [
        next(run_kernels(subject, batch) if name == "nnc" else run_peer(subject, batch, name))
        for name in LIBRARIES
    ]
    y, _, db = (x.settled() for x in estimates_for(subject, batch, passes[0].results))
    errors = [db.ulp_error(run.results[2]) for run in passes]
    for where, rows in (("`db` fits", db.fits), ("`db` and `y` fit", db.fits & y.fits)):
        for bound in (1, 4):
            shares = (np.mean(error[rows] > bound) for error in errors)
            yield [where, f"{bound} ULP", *(f"{x:.1%}" if x else "0" for x in shares)]


@click.command(help=__doc__)
@click.option("--batches", type=click.IntRange(min=1), default=16, help="Of 65,536 rows each.")
def main(batches: int) -> None:
    samples, names = batches * BATCH, list(LIBRARIES.values())
    peers = ", ".join(f"{LIBRARIES[name]} {version(name)}" for name in list(LIBRARIES)[1:])
    click.echo(f"nnc {nnc.__version__}, {peers}; {samples:,} rows a cell\n")
    click.echo(markdown(["where", "off by over", *names], divisor_gradient_shares(samples)))
    for dtype in ("float32", "float64", "float16", "bfloat16"):
        click.echo(markdown([dtype, *names], worst_errors(dtype, samples)))


if __name__ == "__main__":
    main()
