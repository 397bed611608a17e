"""Makes a call whose tensors may overlap behave as if its inputs had been copied first."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.exceptions import TooHardError
from numpy.lib.array_utils import byte_bounds

from nnc.registry.errors import TensorError
from nnc.runtime.tensors import Array

_MOST_WORK = 1 << 20


def separate(
    inputs: list[Any],
    read_slots: Sequence[int],
    outputs: Sequence[Array | None],
    may_reuse: Callable[[int, int], bool],
    label: Callable[[int], str],
    outputs_may_coincide: bool,
) -> None:
    """Refuse outputs that cannot be written, and replace each input in their way with a copy."""
    for slot, output in enumerate(outputs):
        if output is not None and not output.flags.writeable:
            raise TensorError(f"{label(slot)} is read-only")
        if output is not None and _overlaps_itself(output):
            raise TensorError(f"{label(slot)} overlaps itself")

    written = [(array, slot) for slot, array in enumerate(outputs) if array is not None]
    read = [(inputs[slot], slot) for slot in read_slots]
    copies: dict[int, Array] = {}
    for (output, slot), (other, other_slot), both_written in _near_pairs(written, read):
        same = _same_tensor(output, other)
        if both_written:
            if not (same and outputs_may_coincide) and _share_memory(output, other):
                raise TensorError(f"{label(slot)} overlaps {label(other_slot)}")
        elif not (same and may_reuse(slot, other_slot)) and _share_memory(output, other):
            if id(other) not in copies:
                copies[id(other)] = _copy(other)
            inputs[other_slot] = copies[id(other)]


_Entry = tuple[Array, int]


def _near_pairs(written: list[_Entry], read: list[_Entry]) -> Iterator[tuple[_Entry, _Entry, bool]]:
    """Each output with each other tensor whose address range meets its own."""
    spans = [
        (*byte_bounds(entry[0]), is_output, entry)
        for is_output, entries in ((True, written), (False, read))
        for entry in entries
        if entry[0].size
    ]
    open_spans: dict[bool, list[tuple[int, _Entry]]] = {True: [], False: []}
    for low, high, is_output, entry in sorted(spans, key=lambda span: span[0]):
        for kind in (True, False) if is_output else (True,):
            open_spans[kind] = [span for span in open_spans[kind] if span[0] > low]
            for _, other in open_spans[kind]:
                yield (entry, other, kind) if is_output else (other, entry, False)
        open_spans[is_output].append((high, entry))


def _same_tensor(first: Array, second: Array) -> bool:
    return first is second or (
        (first.shape, first.dtype, byte_bounds(first))
        == (second.shape, second.dtype, byte_bounds(second))
        and all(n == 1 or s == t for n, s, t in zip(first.shape, first.strides, second.strides))  # noqa: B905
    )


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
