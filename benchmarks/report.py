"""The records as Markdown tables and as a plot."""

import math
import os
import platform
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

import nnc
from benchmarks.records import COSTS, Record
from benchmarks.rows import Row

BEGIN, END = "<!-- python -m benchmarks writes from here -->", "<!-- to here -->"
_PACKAGES = ("numpy", "torch", "jax", "numexpr", "onnxruntime", "llvmlite")


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _header(*titles: str) -> str:
    return f"\n{_line(*titles)}\n{_line(*['---'] * len(titles))}"


def _by_row(records: list[Record], rows: Mapping[str, Row]) -> Iterator[tuple[str, list[Record]]]:
    """Each row's title and cells, first at the widest CPU level."""
    levels = sorted({record.level for record in records}, reverse=True)
    for level in levels:
        for name, row in rows.items():
            if cells := [cell for cell in records if (cell.level, cell.row) == (level, name)]:
                yield row.title if level == levels[0] else f"{row.title}, at {level}", cells


def _mean(cells: list[Record], llvm: bool) -> float:
    """Each size weighs as much as all its cells, however many of them were timed."""
    timed = Counter(cell.size for cell in cells)
    weights = [cell.cells_of_size / timed[cell.size] for cell in cells]
    logs = (w * math.log(cell.speedup(llvm)) for w, cell in zip(weights, cells, strict=True))
    return math.exp(sum(logs) / sum(weights))


def _speedups(records: list[Record], rows: Mapping[str, Row]) -> Iterator[str]:
    titles = "work", "cells", "mean", "worst", "goals", "under 1x", "mean, worst without LLVM"
    yield _header(*titles, "the worst cell")
    for title, cells in _by_row(records, rows):
        row = rows[cells[0].row]
        total = max(len(cells), sum(case.cells for case in row.cases()))
        worst = min(cells, key=lambda cell: cell.speedup(True))
        yield _line(
            title,
            f"{total:,}" if len(cells) == total else f"{len(cells):,} of {total:,}",
            f"{_mean(cells, True):.2f}",
            f"{worst.speedup(True):.2f}",
            row.goals,
            sum(cell.speedup(True) < 1 for cell in cells),
            f"{_mean(cells, False):.2f}, {min(cell.speedup(False) for cell in cells):.2f}",
            f"{worst.name}; beside {worst.peer}",
        )


def _figure(value: float, unit: str) -> str:
    if unit == "µs" and value >= 1000:
        value, unit = value / 1000, "ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _costs(costs: list[Record]) -> Iterator[str]:
    yield _header("cost", "nnc", "beside", "ratio", "goal for the ratio")
    for cost in costs:
        beside = f"{cost.peer}: {_figure(cost.peer_figure, cost.unit)}"
        ratio = f"{cost.nnc / cost.peer_figure:.3f}"
        yield _line(cost.case, _figure(cost.nnc, cost.unit), beside, ratio, cost.note)


def _machine(level: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    software = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{nnc.info()['threads']} threads, level {level}.\n"
        f"Python {platform.python_version()}, {software}."
    )


def tables(records: list[Record], rows: Mapping[str, Row], picture: str = "") -> str:
    """The machine, the speedups, the line that shows the plot, and the costs."""
    level = max(record.level for record in records)
    costs = [record for record in records if (record.row, record.level) == (COSTS, level)]
    lines = [_machine(level), *_speedups(records, rows), *([f"\n{picture}"] if picture else [])]
    return "\n".join([*lines, *(_costs(costs) if costs else ())])


def update_page(page: Path, records: list[Record], rows: Mapping[str, Row]) -> None:
    """Rewrite the page between its two markers, and draw the plot beside it."""
    picture = page.with_suffix(".png")
    _plot(records, rows, picture)
    text = tables(records, rows, f"![Each cell's speedup, with LLVM and without]({picture.name})")
    before, rest = page.read_text(encoding="utf-8").split(BEGIN)
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{rest.split(END)[1]}", encoding="utf-8")


def _size_order(size: str) -> tuple[int, str]:
    return len(size), size


def _plot(records: list[Record], rows: Mapping[str, Row], path: Path) -> None:
    level = max(record.level for record in records)
    groups = [cells for _, cells in _by_row(records, rows) if cells[0].level == level]
    figure = Figure(figsize=(12, 5), layout="constrained")
    panel, labels, middles = figure.subplots(), [], {}
    for cells in groups:
        first = len(labels)
        for size in sorted({cell.size for cell in cells}, key=_size_order):
            for llvm, shift, colour in ((True, -0.18, "C0"), (False, 0.18, "C1")):
                speedups = [cell.speedup(llvm) for cell in cells if cell.size == size]
                x, label = len(labels) + shift, "with LLVM" if llvm else "without"
                panel.scatter([x] * len(speedups), speedups, 9, colour, alpha=0.35, linewidths=0)
                mean = geometric_mean(speedups)
                panel.plot(x, mean, "D", color=colour, mec="black", label=None if labels else label)
            labels.append(size)
        middles[cells[0].row] = (first + len(labels) - 1) / 2
        panel.axvline(len(labels) - 0.5, color="lightgrey", linewidth=0.8)
    panel.axhline(1, color="black", linewidth=0.8)
    panel.set_xticks(range(len(labels)), labels, rotation=60, ha="right", rotation_mode="anchor")
    panel.secondary_xaxis("top").set_ticks([*middles.values()], [*middles])
    panel.set(xlim=(-0.5, max(len(labels), 1) - 0.5), xlabel="elements, or kind of cell")
    panel.set_ylabel("speedup over the fastest peer")
    panel.set_yscale("log", base=2)
    panel.yaxis.set_major_formatter("{x:g}x")
    panel.legend(title="geometric mean")
    figure.savefig(path, dpi=100)
