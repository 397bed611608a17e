"""Seeded arrays for the benchmarks."""

import math
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

_DISTINCT_VALUES = 1_000_003


@cache
def _values_twice(dtype: str, rough: bool) -> Any:
    random = np.random.default_rng(7)
    values = random.uniform(0.5, 1.5, _DISTINCT_VALUES)
    if rough:
        values *= 2.0 ** random.integers(-6, 3, values.size)
        kind = random.random(values.size)
        values[kind < 0.002] = float(ml_dtypes.finfo(dtype).smallest_subnormal) * 5
        values[kind < 0.001] = 0
    return np.tile(values.astype(dtype), 2)


def array(shape: tuple[int, ...], dtype: str, seed: int = 0, rough: bool = False) -> Any:
    """Values from 0.5 to 1.5. `rough` ones span nine binades, with zeros and subnormals."""
    start, count = _DISTINCT_VALUES - seed * 1009, min(math.prod(shape), _DISTINCT_VALUES)
    return np.resize(_values_twice(dtype, rough)[start : start + count], shape)


def uniform(shape: tuple[int, ...], dtype: str, seed: int, low: float, high: float) -> Any:
    """Values from `low` to `high`."""
    return (low + (array(shape, "float64", seed) - 0.5) * (high - low)).astype(dtype)
