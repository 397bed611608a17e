"""Broadcasting, with named dimensions."""

from .specs import Dimension, Shape

NAME_JOINER = "|"
"""Two names broadcast to a third, such as "m|n": whichever of them is not 1."""

_LONGEST_JOINED_NAME = 200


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
    return tuple(shape)


def _broadcast_dimensions(left: Dimension, right: Dimension) -> Dimension | None:
    if right in (left, 1):
        return left
    if left == 1:
        return right
    if isinstance(left, str) and isinstance(right, str):
        return _joined_name(left, right)
    if isinstance(left, str):
        return right
    return left if isinstance(right, str) else None


def _joined_name(left: str, right: str) -> str:
    name = NAME_JOINER.join(sorted({*left.split(NAME_JOINER), *right.split(NAME_JOINER)}))
    if len(name) <= _LONGEST_JOINED_NAME:
        return name
    from hashlib import sha256  # slow to import, and only very wide calls get here

    return f"broadcast_{sha256(name.encode(errors='surrogatepass')).hexdigest()[:32]}"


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
