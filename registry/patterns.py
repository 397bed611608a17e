"""What calls of any size have in common. patterns.pxd has it compiled."""

from typing import Any

from .dimensions import MAX_DIMENSION
from .specs import TensorSpec

_MOST_SLOTS = 64


def pattern_of(inputs: Any, outputs: Any) -> tuple[Any, ...] | None:
    """A key for a call on specs that leaves out their sizes, but for which axes are 1.

    It is None unless each axis has one size besides 1, so that they broadcast for certain.
    """
    if type(inputs) is not list and type(inputs) is not tuple:
        return None
    if len(inputs) > _MOST_SLOTS or not (outputs is None or type(outputs) is int):
        return None
    key: list[Any] = ["pattern", outputs]
    sizes: list[Any] = []
    for spec in inputs:
        if spec is None:
            key.append(None)
        elif type(spec) is TensorSpec and (ones := _ones_of(spec.shape, sizes)) is not None:
            key.append((spec.dtype, spec.format, spec.weak, ones))
        else:
            return None
    elements = 1
    for size in sizes:
        if type(size) is int and size:
            elements *= size
    return tuple(key) if elements <= MAX_DIMENSION else None


def _ones_of(shape: tuple[Any, ...], sizes: list[Any]) -> int | None:
    """A leading bit and then one for each axis of size 1; None if the shape clashes with `sizes`.

    `sizes` counts axes from the last, and is filled in.
    """
    ones = 1
    for axis in range(len(shape)):
        size = shape[len(shape) - 1 - axis]
        if axis == len(sizes):
            sizes.append(size)
        elif sizes[axis] == 1:
            sizes[axis] = size
        elif size != 1 and size != sizes[axis]:
            return None
        ones = 2 * ones + (size == 1)
    return ones
