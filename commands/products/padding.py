"""The part of an image that some windows read, with zeros where they reach past it."""

from collections.abc import Sequence

import numpy as np

from ...runtime.cpu.buffers import empty
from ...runtime.cpu.copying import copy_into
from ...runtime.cpu.levels import Target
from ...runtime.tensors import Array
from .windows import Window


def _extent(axis: Window) -> int:
    return int((axis.windows - 1) * axis.stride + axis.span) if axis.windows else 0


def _is_sparse(axis: Window) -> bool:
    """Whether the padding between the taps would outweigh both the taps and the image."""
    return bool(_extent(axis) > 2 * (axis.size + axis.windows * axis.taps))


def _pick_taps(x: Array, position: int, axis: Window) -> Array:
    """Each window's taps in turn, along one axis."""
    starts = np.arange(axis.windows) * axis.stride - axis.before
    at = (starts[:, None] + np.arange(axis.taps) * axis.dilation).ravel()
    inside = (at >= 0) & (at < axis.size)
    x = np.moveaxis(x, position, 0)
    picked = np.zeros((len(at), *x.shape[1:]), x.dtype)
    picked[inside] = x[at[inside]]
    return np.moveaxis(picked, 0, position)


class Padding:
    """Turns an image into one whose windows start at its first element and stay within it.

    Args:
        leading: The sizes of the axes before the spatial ones.
        axes: The windows. A negative `before` skips elements.
        dtype: The type of a copy.
        order: The axes of a copy in memory, the outermost first.
        always: Whether to copy an image that needs no padding.
    """

    def __init__(
        self,
        leading: Sequence[int],
        axes: Sequence[Window],
        dtype: str,
        order: Sequence[int],
        always: bool,
        target: Target,
    ) -> None:
        self.sparse = {i: axis for i, axis in enumerate(axes, len(leading)) if _is_sparse(axis)}
        self.axes = [
            Window(a.windows * a.taps, a.windows, a.taps, a.taps, 1, 0, 0) if _is_sparse(a) else a
            for a in axes
        ]
        """The windows over the result, but for their `before`."""
        shape = [*leading, *map(_extent, self.axes)]
        source, inside = [], []
        for axis in self.axes:
            start = min(max(-axis.before, 0), axis.size)
            stop = max(min(_extent(axis) - axis.before, axis.size), start)
            source.append(slice(start, stop))
            first = max(start + axis.before, 0)
            inside.append(slice(first, first + stop - start))
        whole = [slice(None)] * len(leading)
        self.source, self.inside = (*whole, *source), (*whole, *inside)
        self.pads = [part.stop - part.start for part in inside] != shape[len(leading) :]
        self.copies = self.pads or always
        self.stored = [shape[axis] for axis in order]
        self.from_stored = np.argsort(order).tolist()
        self.dtype, self.target = dtype, target

    def __call__(self, x: Array) -> Array:
        for position, axis in self.sparse.items():
            x = _pick_taps(x, position, axis)
        if not self.copies:
            return x[self.source]
        memory = empty(self.stored, self.dtype)
        if self.pads:
            memory.view(np.uint8).fill(0)
        padded = memory.transpose(self.from_stored)
        copy_into(padded[self.inside], x[self.source], self.target)
        return padded
