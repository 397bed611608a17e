"""Runs the benchmarks and prints Markdown tables."""

import platform
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import click
import numexpr
import torch

import nnc
from benchmarks import core, features, overheads, report
from benchmarks.measurements import Measurement

PARTS = ("core", "features", "overheads")


def _collect(measurements: Iterable[Measurement]) -> list[Measurement]:
    cells = []
    for cell in measurements:
        print(cell, file=sys.stderr, flush=True)
        cells.append(cell)
    if cells:
        print("\n".join(report.summary(cells)), flush=True)
    return cells


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--only", default="", help="A pattern for cells, such as 'ewexp, float32'.")
@click.option("--held-out", is_flag=True, help="Other sizes, with zeros and subnormals.")
@click.option("--plot", type=Path, default=Path("performance.png"), help="Where the plot goes.")
def main(parts: tuple[str, ...], only: str, held_out: bool, plot: Path) -> None:
    """Time nnc beside its peers. Each cell goes to standard error as it is measured."""
    info = nnc.info()
    torch.set_num_threads(info["threads"])
    numexpr.set_num_threads(info["threads"])
    peers = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "jax", "numexpr"))
    print(f"{platform.machine()}, level {info['cpu_level']}, {info['threads']} threads; {peers}")
    parts = parts or PARTS
    if "core" in parts and (cells := _collect(core.run(only, held_out))):
        report.plot(cells, plot)
    if "features" in parts:
        _collect(features.run(only))
    if "overheads" in parts:
        print(f"\n{overheads.HEADER}")
        for row in overheads.run():
            print(row, flush=True)


main()
