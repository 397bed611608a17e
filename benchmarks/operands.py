"""Seeded arrays for the benchmarks, and the check that all libraries agree on a result."""

from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
import torch

_DISTINCT_VALUES = 1_000_003
_CHECKED_VALUES = 4096
_LONG_SUM_DRIFT = {"float32": 2e-3, "float64": 1e-9}  # NumPy sums a column from top to bottom


@lru_cache(8)
def _values(dtype: str, rough: bool) -> Any:
    random = np.random.default_rng(7)
    values = random.uniform(0.5, 1.5, _DISTINCT_VALUES)
    if rough:
        values *= 2.0 ** random.integers(-6, 3, values.size)
        kind = random.random(values.size)
        values[kind < 0.002] = float(ml_dtypes.finfo(dtype).smallest_subnormal) * 5
        values[kind < 0.001] = 0
    return values.astype(dtype)


def array(shape: tuple[int, ...], dtype: str, seed: int = 0, rough: bool = False) -> Any:
    """Values from 0.5 to 1.5. `rough` ones span nine binades, with zeros and subnormals."""
    values = np.roll(_values(dtype, rough), seed * 1009)
    return np.resize(values, shape).copy()


def to_torch(values: Any) -> torch.Tensor:
    """A tensor on the same memory."""
    if values.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def _sample(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        bfloat = result.dtype == torch.bfloat16
        result = result.view(torch.int16).numpy().view("bfloat16") if bfloat else result.numpy()
    result = np.asarray(result)
    return result.flat[:: result.size // _CHECKED_VALUES + 1].astype(np.float64)


def check_agreement(name: str, results: Any, expected: Any, dtype: str, rough: bool) -> None:
    """Raise unless a library's results are near nnc's. Peers may lose a few rough values."""
    tolerance = max(32 * float(ml_dtypes.finfo(dtype).eps), _LONG_SUM_DRIFT.get(dtype, 0))
    for result, wanted in zip(_listed(results), _listed(expected), strict=True):
        if tuple(result.shape) != wanted.shape:
            raise AssertionError(f"{name} gives shape {result.shape}, not {wanted.shape}")
        with np.errstate(all="ignore"):
            got, exact = _sample(result), _sample(wanted)
            near = np.isclose(got, exact, rtol=tolerance, atol=tolerance / 100)
        if near[np.isfinite(exact)].sum() < np.isfinite(exact).sum() * (0.8 if rough else 1):
            raise AssertionError(f"{name} disagrees with nnc: {got[~near]} for {exact[~near]}")


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]
