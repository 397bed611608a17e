"""The check that a peer computes the same thing as nnc."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

_CHECKED_VALUES = 4096
_LONG_SUM_DRIFT = {"float32": 2e-3, "float64": 1e-9}  # NumPy sums a column from top to bottom


class Tolerance(NamedTuple):
    """How far a peer's values may be from nnc's."""

    relative: float
    absolute: float = 0
    of_largest: float = 0
    """A part of the result's largest value, for sums whose terms cancel."""
    share: float = 1
    """The share of the finite values that must be that near."""


class Sample(NamedTuple):
    """A result's shape, and a copy of some evenly spaced values."""

    shape: tuple[int, ...]
    values: Any


def for_positive_terms(dtype: str, rough: bool = False) -> Tolerance:
    """For work in which nothing cancels. Peers may lose a few rough values."""
    relative = max(32 * float(ml_dtypes.finfo(dtype).eps), _LONG_SUM_DRIFT.get(dtype, 0))
    return Tolerance(relative, relative / 100, share=0.8 if rough else 1)


def samples(results: Any) -> list[Sample]:
    """Of a tensor of any library, or of nested lists of them."""
    if isinstance(results, list | tuple):
        return [sample for result in results for sample in samples(result)]
    if isinstance(results, torch.Tensor):
        tensor = results.detach()
        bfloat = tensor.dtype == torch.bfloat16
        results = tensor.view(torch.int16).numpy().view("bfloat16") if bfloat else tensor.numpy()
    array = np.asarray(results)
    return [Sample(array.shape, array.flat[:: array.size // _CHECKED_VALUES + 1].astype(float))]


def check(name: str, found: list[Sample], expected: list[Sample], tolerance: Tolerance) -> None:
    """Raise unless a library's results are near nnc's."""
    for (shape, got), (wanted_shape, wanted) in zip(found, expected, strict=True):
        if shape != wanted_shape:
            raise AssertionError(f"{name} gives shape {shape}, not {wanted_shape}")
        finite = np.isfinite(wanted)
        got, wanted = got[finite], wanted[finite]
        absolute = tolerance.absolute + tolerance.of_largest * abs(wanted).max(initial=0)
        near = np.isclose(got, wanted, rtol=tolerance.relative, atol=absolute)
        if near.sum() < near.size * tolerance.share:
            raise AssertionError(f"{name} gives {got[~near][:4]}, and nnc {wanted[~near][:4]}")
