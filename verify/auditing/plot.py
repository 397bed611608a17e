"""A map of an audit's errors over the exponents of its operands."""

import math
from itertools import combinations
from typing import Any, BinaryIO

import numpy as np

from ...registry.extras import needs_extra
from ...runtime.tensors import Array
from .reports import Report
from .samples import Batch

with needs_extra("verify"):
    from matplotlib import colormaps
    from matplotlib.colors import BoundaryNorm
    from matplotlib.figure import Figure

_MOST_CELLS = 56
_MOST_OPERANDS = 4
_LEVELS = (0, 0.5, 1, 4, 1024)
_CEILING = 1e6


class ErrorMap:
    """A watcher of an audit: the worst error in each cell, for each pair of operands."""

    def __init__(self) -> None:
        self._worst: dict[tuple[int, tuple[int, ...]], Array] = {}

    def __call__(self, report: Report, batch: Batch, errors: list[Array]) -> None:
        edges = _edges(report)
        with np.errstate(all="ignore"):
            exponents = [np.log2(abs(x.astype(np.float64))) for x in batch[:_MOST_OPERANDS]]
        shown = np.isfinite(exponents).all(axis=0)
        cells = [
            ((x[shown] - edges[0]) // (edges[1] - edges[0])).astype(np.intp) for x in exponents
        ]
        for axes in combinations(range(len(cells)), min(2, len(cells))):
            where = tuple(np.minimum(cells[axis], len(edges) - 2) for axis in axes)
            for column, error in enumerate(errors):
                empty = np.full((len(edges) - 1,) * len(axes), -1.0)
                worst = self._worst.setdefault((column, axes), empty)
                np.maximum.at(worst, where, np.minimum(error[shown], _CEILING))

    def save(self, report: Report, file: BinaryIO) -> None:
        """Write a PNG with a row of panels for each result."""
        subject, edges = report.subject, _edges(report)
        pairs = list(dict.fromkeys(axes for _, axes in self._worst))
        size = (max(3.1 * len(pairs) + 1.3, 5.5), 2.8 * len(subject.results) + 0.6)
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(len(subject.results), len(pairs), squeeze=False)
        # An error of exactly 0.5 or 1 belongs to the level below it.
        levels = [0, *np.nextafter(_LEVELS[1:], np.inf), 2 * _CEILING]
        colours = colormaps["YlOrRd"].resampled(len(_LEVELS)).with_extremes(bad="0.85")
        mesh: Any = None
        for (column, axes), cells in self._worst.items():
            panel, worst = panels[column, pairs.index(axes)], np.ma.masked_less(cells, 0)
            labels = [f"log2 |{subject.operands[axis]}|" for axis in axes]
            panel.set(title=subject.results[column], xlabel=labels[0])
            if len(axes) == 1:
                panel.bar(edges[:-1], worst.filled(0), np.diff(edges), align="edge")
                panel.set(ylabel="worst ULP", yscale="symlog" if worst.max() > 10 else "linear")
            else:
                norm = BoundaryNorm(levels, len(_LEVELS))
                mesh = panel.pcolormesh(edges, edges, worst.T, cmap=colours, norm=norm)
                panel.set(ylabel=labels[1])
        if mesh:
            bar = figure.colorbar(mesh, ax=panels, label="worst ULP (grey: no sample)", aspect=35)
            bar.set_ticks(levels, labels=[*map(str, _LEVELS), "∞"])
        figure.suptitle(f"{subject.command.stem}, {subject.format.dtype}: {report.target}")
        figure.savefig(file, format="png", dpi=90)


def _edges(report: Report) -> Array:
    form = report.subject.format
    low, high = math.log2(form.least), math.frexp(form.greatest)[1]
    step = math.ceil((high - low) / _MOST_CELLS)
    return np.arange(low, high + step, step)
