"""Masks are plain ints: bit i says that slot i holds a tensor."""

import operator
from collections.abc import Iterable
from typing import Any

from .errors import ArgumentError, LimitError, MaskError

MAX_SLOTS = 65_536

_DIGITS = bytes.maketrans(b"\0\1", b"01")
_BITS_OF_BYTES: list[list[int]] = [[]]
for _bit in range(8):
    _BITS_OF_BYTES += [[*lower, _bit] for lower in _BITS_OF_BYTES]


def run(length: int) -> int:
    """The mask of `length` ones from bit 0."""
    return (1 << length) - 1


def bits(mask: int) -> list[int]:
    """The positions of a mask's ones, in time linear in its width."""
    if 0 <= mask < 256:
        return _BITS_OF_BYTES[mask].copy()
    return [position for position, digit in enumerate(bin(mask)[:1:-1]) if digit == "1"]


def mask_of(present: Iterable[bool]) -> int:
    """The mask with a one for each true entry, in linear time."""
    return int(b"0" + bytes(present)[::-1].translate(_DIGITS), 2)


def submasks(mask: int) -> list[int]:
    """Every mask within `mask`, those with the fewest ones first."""
    found = [0]
    for position in bits(mask):
        found += [smaller | 1 << position for smaller in found]
    return sorted(found, key=int.bit_count)


def checked_mask(value: Any, what: str) -> int:
    """`value` as a mask. `what` names it in the error."""
    mask = _whole_number(value, what, "a mask")
    if mask < 0:
        raise MaskError(f"{what} is negative, and a mask cannot be")
    check_slot_count(mask.bit_length(), what)
    return mask


def checked_arity(value: Any, command: str) -> int:
    """`value` as a count of repeated slots."""
    arity = _whole_number(value, f"{command}: arity", "a count")
    if arity < 0:
        raise MaskError(f"{command}: arity is negative, and a count cannot be")
    check_slot_count(arity, f"{command}: arity")
    return arity


def check_slot_count(count: int, what: str) -> None:
    """Refuse more slots than a mask may have."""
    if count > MAX_SLOTS:
        raise LimitError(f"{what} is past the limit of {MAX_SLOTS:,} slots")


def _whole_number(value: Any, what: str, meaning: str) -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise ArgumentError(f"{what} must be {meaning} (an int), not {type(value).__name__}")
    try:
        return operator.index(value)
    except TypeError as error:
        raise ArgumentError(f"{what} must be {meaning} (an int): {error}") from None
