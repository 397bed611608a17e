"""Broadcasting, with named dimensions."""

import math
from collections.abc import Callable

from .dimensions import MAX_DIMENSION, Dimension, broadcast
from .errors import LimitError
from .specs import Shape


def broadcast_shapes(first: Shape, second: Shape) -> Shape | None:
    """The shape that both stretch to, or None if no sizes for their names could give one."""
    if first == second:
        return first
    rank = max(len(first), len(second))
    shape = []
    for left, right in zip(pad_shape(first, rank), pad_shape(second, rank), strict=True):
        dimension = _broadcast_dimensions(left, right)
        if dimension is None:
            return None
        shape.append(dimension)
    check_extent(tuple(shape), lambda: "the broadcast")
    return tuple(shape)


def _broadcast_dimensions(left: Dimension, right: Dimension) -> Dimension | None:
    if right in (left, 1):
        return left
    if left == 1:
        return right
    if isinstance(left, str) and isinstance(right, str):
        return broadcast(left, right)
    if isinstance(left, str):
        return right
    return left if isinstance(right, str) else None


def check_extent(shape: Shape, label: Callable[[], str]) -> None:
    """Refuse a shape whose elements a 64-bit count cannot hold. Zeros and names count as 1."""
    if math.prod([size for size in shape if isinstance(size, int) and size]) > MAX_DIMENSION:
        raise LimitError(f"{label()} has shape {shape}, past the limit of 2**63 - 1 elements")


def pad_shape(shape: Shape, rank: int) -> Shape:
    """`shape` with ones in front."""
    return (1,) * (rank - len(shape)) + shape


def may_equal(first: Shape, second: Shape) -> bool:
    """Whether the shapes can be equal, for some sizes of their names."""
    return len(first) == len(second) and all(map(_may_match, first, second))


def may_stretch(shape: Shape, full: Shape) -> bool:
    """Whether `shape` can broadcast to `full` without enlarging it."""
    return len(shape) <= len(full) and all(
        size == 1 or _may_match(size, target)
        for size, target in zip(reversed(shape), reversed(full), strict=False)
    )


def _may_match(left: Dimension, right: Dimension) -> bool:
    return left == right or isinstance(left, str) or isinstance(right, str)
