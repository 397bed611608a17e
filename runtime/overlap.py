"""Makes a call whose tensors may overlap behave as if its inputs had been copied first."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.exceptions import TooHardError
from numpy.lib.array_utils import byte_bounds

from ..registry.errors import TensorError
from .tensors import Array

_MOST_WORK: Any = 1 << 20  # NumPy's stubs admit only 0 and -1, its docs any count


def separate(
    inputs: list[Any],
    read_slots: Sequence[int],
    outputs: Sequence[Array | None],
    may_reuse: Callable[[int, int], bool],
    label: Callable[[int], str],
    outputs_may_coincide: bool,
) -> None:
    """Refuse outputs that cannot be written, and replace each input in their way with a copy."""
    tensors: dict[object, _Tensor] = {}
    for slot, output in enumerate(outputs):
        if output is None:
            continue
        if _overlaps_itself(output):
            raise TensorError(f"{label(slot)} overlaps itself")
        if not output.flags.writeable:
            raise TensorError(f"{label(slot)} is read-only")
        _tensor_of(output, tensors).written.append(slot)
    for slot in read_slots:
        _tensor_of(inputs[slot], tensors).read.append(slot)

    occupied = [tensor for tensor in tensors.values() if tensor.array.size]
    to_copy: set[int] = set()
    for tensor in occupied:
        if len(tensor.written) > 1 and not outputs_may_coincide:
            raise TensorError(f"{label(tensor.written[0])} overlaps {label(tensor.written[1])}")
        if not all(may_reuse(output, slot) for output in tensor.written for slot in tensor.read):
            to_copy.add(id(tensor))
    for written, other in _near_pairs(occupied):
        if id(other) not in to_copy or other.written:
            if not _share_memory(written.array, other.array):
                continue
            if other.written:
                raise TensorError(f"{label(written.written[0])} overlaps {label(other.written[0])}")
            to_copy.add(id(other))
    for tensor in occupied:
        if id(tensor) in to_copy:
            copy = _copy(tensor.array)
            for slot in tensor.read:
                inputs[slot] = copy


class _Tensor(NamedTuple):
    """One tensor, and the slots that hold it."""

    array: Array
    low: int
    high: int
    written: list[int]
    read: list[int]


def _tensor_of(array: Array, known: dict[object, _Tensor]) -> _Tensor:
    low, high = byte_bounds(array)
    key = low, array.dtype, array.shape, tuple(_steps(array))
    return known.setdefault(key, _Tensor(array, low, high, [], []))


def _steps(array: Array) -> list[int]:
    return [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]


def _near_pairs(tensors: list[_Tensor]) -> Iterator[tuple[_Tensor, _Tensor]]:
    """Each written tensor with each other one that it may meet."""
    cluster: list[_Tensor] = []
    end = 0
    for tensor in sorted(tensors, key=lambda tensor: tensor.low):
        if tensor.low >= end:
            yield from _meeting(_spans(cluster))
            cluster = []
        cluster.append(tensor)
        end = max(end, tensor.high)
    yield from _meeting(_spans(cluster))


def _spans(cluster: list[_Tensor]) -> list[tuple[int, int, _Tensor]]:
    """Address ranges; for columns of one matrix, their ranges within a row, which do not meet."""
    pitches = {max(map(abs, _steps(tensor.array)), default=0) for tensor in cluster}
    if len(cluster) > 2 and len(pitches) == 1 and (pitch := pitches.pop()):
        spans = []
        for tensor in cluster:
            start = (tensor.low - cluster[0].low) % pitch
            spans.append((start, start + _row_width(tensor.array, pitch), tensor))
        if all(end <= pitch for _, end, _ in spans):
            return spans
    return [(tensor.low, tensor.high, tensor) for tensor in cluster]


def _row_width(array: Array, pitch: int) -> int:
    axes = zip(map(abs, array.strides), array.shape, strict=True)
    return array.itemsize + sum(step * (size - 1) for step, size in axes if step != pitch)


def _meeting(spans: list[tuple[int, int, _Tensor]]) -> Iterator[tuple[_Tensor, _Tensor]]:
    open_spans: dict[bool, list[tuple[int, _Tensor]]] = {True: [], False: []}
    for low, high, tensor in sorted(spans, key=lambda span: span[0]):
        for written in (True, False) if tensor.written else (True,):
            open_spans[written] = [span for span in open_spans[written] if span[0] > low]
            for _, other in open_spans[written]:
                yield (other, tensor) if written else (tensor, other)
        open_spans[bool(tensor.written)].append((high, tensor))


def _share_memory(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MOST_WORK))
    except TooHardError:
        return True


def _overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    # Two elements that meet differ first on some axis, and can be shifted to start it.
    rest = np.asarray(array)
    for _ in range(array.ndim):
        if _share_memory(rest[:1], rest[1:]):
            return True
        rest = rest[0]
    return False


def _copy(array: Array) -> Array:
    """A copy in which broadcast axes stay broadcast."""
    distinct = tuple(slice(None if stride else 1) for stride in array.strides)
    return np.broadcast_to(np.array(array[(*distinct, ...)]), array.shape)
