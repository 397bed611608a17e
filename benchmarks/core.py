"""Five element-wise commands and their gradients, in every float type and layout."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import nnc
from benchmarks.cases import Case
from benchmarks.contestants import LAYOUTS, contests
from benchmarks.recipes import RECIPES

SHAPES = [(4, 4), (31, 33), (128, 128), (509, 515), (4096, 4096)]
ROUGH_SHAPES = [(7, 11), (50, 101), (301, 233), (1500, 1001)]


def cases(rough: bool = False) -> Iterator[Case]:
    """With `rough`, on sizes that nothing was tuned to, with zeros and subnormals."""
    shapes = ROUGH_SHAPES if rough else SHAPES
    for shape, recipe, dtype, layout in itertools.product(shapes, RECIPES, nnc.FLOATS, LAYOUTS):
        make = partial(contests, recipe, dtype, shape, layout, rough)
        yield Case(f"{recipe.label}, {dtype}, {layout}", f"{math.prod(shape):,}", make, cells=2)
