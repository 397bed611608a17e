"""Comparing the results of two runs, and saying where they differ."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...registry.dtypes import FLOATS
from ...registry.errors import Error
from ...runtime.tensors import Array
from ..formats import differing, float_format
from .cases import Case, Results

Differ = Callable[[Array, Array], Array]
"""Where two arrays of one shape and type do not agree."""

_ORDINARY_SIZES = (2.0**-8, 2.0**8)


class CheckError(Error, AssertionError):
    """A command does not behave as its declaration says."""


def is_ordinary(case: Case) -> bool:
    """Whether no value is so large or small that a loose comparison would mean nothing."""
    calls = (case, case.forward) if case.forward else (case,)
    arrays = [x for call in calls for x in call.inputs if isinstance(x, np.ndarray)]
    sizes = [abs(x.astype(np.float64)) for x in arrays]
    low, high = _ORDINARY_SIZES
    return all(((size == 0) | ((size >= low) & (size <= high))).all() for size in sizes)


def roughly(case: Case) -> Differ:
    """Agreement in half the bits of the call's narrowest float type. Integers must be equal."""
    floats = [s.dtype for s in (*case.call.inputs, *case.call.outputs) if s and s.dtype in FLOATS]
    tolerance = max((float_format(dtype).eps for dtype in floats), default=0) ** 0.5

    def differ(found: Array, wanted: Array) -> Array:
        if found.dtype.name not in FLOATS:
            return differing(found, wanted)
        one, other = found.astype(np.float64), wanted.astype(np.float64)
        scale = 1 + np.max(abs(other), initial=0, where=np.isfinite(other))
        return np.asarray(differing(found, wanted) & ~(abs(one - other) <= tolerance * scale))

    return differ


def demand_equal(
    case: Case, found: Results, wanted: Results, when: str, differ: Differ = differing
) -> None:
    """Raise unless the results agree. None in `wanted` is not compared."""
    for slot, (one, other) in enumerate(zip(found, wanted, strict=True)):
        if one is None or other is None:
            continue
        label = case.call.outputs.label(slot)
        if (one.shape, one.dtype.name) != (other.shape, other.dtype.name):
            raise CheckError(
                f"{when}, {label} is {one.dtype} {one.shape}, not {other.dtype} {other.shape}"
            )
        one = one.astype(other.dtype, copy=False)
        if (at := first(differ(one, other))) is not None:
            raise CheckError(f"{when}, {label}{place(at)} is {one[at]}, not {other[at]}")


def first(where: Any) -> tuple[int, ...] | None:
    """The index of the first true element."""
    found = np.argwhere(where)
    return tuple(found[0].tolist()) if len(found) else None


def place(index: tuple[int, ...]) -> str:
    """An index, to follow a tensor's name."""
    return str(list(index)) if index else ""
