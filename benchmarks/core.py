"""The ten core commands against the fastest of NumPy, PyTorch, JAX and numexpr."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

import nnc
from benchmarks.contestants import LAYOUTS, Cell
from benchmarks.measurements import Measurement, measure
from benchmarks.recipes import RECIPES

SHAPES = [(4, 4), (31, 33), (128, 128), (509, 515), (4096, 4096)]
HELD_OUT_SHAPES = [(7, 11), (50, 101), (301, 233), (1500, 1001)]


def cells(only: str, held_out: bool) -> Iterator[tuple[dict[str, str], Callable[[], Cell]]]:
    """The cells whose "command, dtype, layout, elements" matches the pattern `only`."""
    shapes = HELD_OUT_SHAPES if held_out else SHAPES
    for shape, recipe, dtype, layout in itertools.product(shapes, RECIPES, nnc.FLOATS, LAYOUTS):
        facts = {
            "command": recipe.label,
            "dtype": dtype,
            "layout": layout,
            "elements": f"{math.prod(shape):,}",
        }
        if re.search(only, ", ".join(facts.values())):
            yield facts, partial(Cell, recipe, dtype, shape, layout, held_out)


def run(only: str, held_out: bool) -> Iterator[Measurement]:
    """Time those cells."""
    for facts, make_cell in cells(only, held_out):
        with np.errstate(all="ignore"):
            cell = make_cell()
            for mode, calls in (("allocating", cell.allocating), ("out=", cell.into_outputs)):
                yield measure({**facts, "mode": mode}, calls(), cell.dtype, held_out)
        jax.clear_caches()
