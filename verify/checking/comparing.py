"""Comparing the results of two runs, and saying where they differ."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...registry.catalog import BUILTIN
from ...registry.dtypes import FLOATS
from ...registry.errors import Error
from ...runtime.tensors import Array
from ..formats import differing, float_format
from ..oracle.answers import CORRECTLY_ROUNDED
from .cases import Case, Results

Differ = Callable[[Array, Array], Array]
"""Where two arrays of one shape and type do not agree."""

_ORDINARY_SIZES = (2.0**-8, 2.0**8)


class CheckError(Error, AssertionError):
    """A command does not behave as its declaration says."""


def is_ordinary(case: Case) -> bool:
    """Whether no value is so large or small that a loose comparison would mean nothing."""
    calls = (case, case.forward) if case.forward else (case,)
    return all_within([x for call in calls for x in call.inputs], _ORDINARY_SIZES)


def all_within(tensors: Iterable[Any], limits: tuple[float, float]) -> bool:
    """Whether each value of the arrays among `tensors` is zero, or of a size within the limits."""
    sizes = (abs(x.astype(np.float64)) for x in tensors if isinstance(x, np.ndarray))
    return all(((size == 0) | ((size >= limits[0]) & (size <= limits[1]))).all() for size in sizes)


def as_promised(case: Case) -> Differ:
    """How closely two ways to run one call must agree.

    nnc's own commands promise the same bits, and so does correct rounding. Another kernel may round
    in another way on another path, as NumPy's vector and scalar loops do.
    """
    bound = case.loosest_bound()
    if case.command.registry is BUILTIN or bound <= CORRECTLY_ROUNDED:
        return differing
    if bound < math.inf and case.command.elementwise:
        return lambda found, wanted: _further_than(2 * bound, found, wanted)
    if is_ordinary(case) or not case.command.elementwise:
        return roughly(case)
    return lambda found, wanted: np.zeros(found.shape, bool)


def _further_than(ulps: float, found: Array, wanted: Array) -> Array:
    if found.dtype.name not in FLOATS:
        return differing(found, wanted)
    form = float_format(found.dtype)
    # An infinity is the next value after the greatest.
    one, other = (np.clip(x.astype(float), -form.greatest, form.greatest) for x in (found, wanted))
    distance = np.ldexp(abs(one - other), -form.last_place(np.maximum(abs(one), abs(other))))
    return np.asarray(differing(found, wanted) & ~(distance <= ulps))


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
