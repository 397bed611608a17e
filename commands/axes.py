"""Parameters that name axes."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from ..registry.errors import ShapeError
from ..registry.specs import Shape

Axes = tuple[int, ...] | None
Item = TypeVar("Item")


def as_axis(axis: Any) -> int:
    """One axis."""
    if isinstance(axis, bool):
        raise TypeError("an axis is an int, not a bool")
    return operator.index(axis)


def as_optional_axis(axis: Any) -> int | None:
    """One axis, or None for the flattened tensor."""
    return None if axis is None else as_axis(axis)


def listed(convert: Callable[[Any], Item], values: Any) -> tuple[Item, ...]:
    """One value or a sequence of values, each converted."""
    several = getattr(values, "ndim", 1) and hasattr(values, "__iter__")
    return tuple(map(convert, values if several and not isinstance(values, str) else [values]))


def as_axes(axes: Any) -> tuple[int, ...]:
    """An axis or a sequence of axes."""
    return listed(as_axis, axes)


def from_front(axis: int, rank: int, parameter: str = "axis") -> int:
    """An axis of the input x, counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"parameter {parameter}: input x has rank {rank}, so no axis {axis}")
    return axis % rank


def distinct_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """The parameter `axes`, counted from the front. None stands for all of them."""
    if axes is None:
        return tuple(range(rank))
    counted = tuple(from_front(axis, rank, "axes") for axis in axes)
    if len(set(counted)) < len(axes):
        raise ShapeError(f"parameter axes: {axes} names an axis twice")
    return counted


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool = True) -> Shape:
    """The shape of a reduction's result: `shape` with ones for the axes, or without them."""
    reduced = distinct_axes(axes, len(shape))
    if keepdims:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in reduced)
