"""The ten core commands against the fastest of NumPy, PyTorch, JAX and numexpr."""

import itertools
import math
import re
from collections.abc import Iterator

import jax
import numpy as np

import nnc
from benchmarks.contestants import LAYOUTS, Cell
from benchmarks.measurements import Measurement, measure
from benchmarks.recipes import RECIPES

SHAPES = [(4, 4), (31, 33), (128, 128), (509, 515), (4096, 4096)]
HELD_OUT_SHAPES = [(7, 11), (50, 101), (301, 233), (1500, 1001)]


def run(only: str, held_out: bool) -> Iterator[Measurement]:
    """Time the cells whose "command, dtype, layout, elements" matches the pattern `only`."""
    shapes = HELD_OUT_SHAPES if held_out else SHAPES
    for shape, recipe, dtype, layout in itertools.product(shapes, RECIPES, nnc.FLOATS, LAYOUTS):
        facts = {
            "command": recipe.label,
            "dtype": dtype,
            "layout": layout,
            "elements": f"{math.prod(shape):,}",
        }
        if not re.search(only, ", ".join(facts.values())):
            continue
        with np.errstate(all="ignore"):
            cell = Cell(recipe, dtype, shape, layout, held_out)
            for mode, calls in (("allocating", cell.allocating), ("out=", cell.into_outputs)):
                yield measure({**facts, "mode": mode}, calls(), dtype, held_out)
        jax.clear_caches()
