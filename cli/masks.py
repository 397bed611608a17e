"""Masks as users type them and read them."""

import re
from collections.abc import Iterable

from .. import api
from ..registry.masks import bits, check_slot_count, checked_mask
from ..registry.reasons import show_mask
from ..registry.slots import Slots, words


def read_mask(text: str, slots: Slots, arity: int, option: str) -> int:
    """The mask that a Python integer, slot names in any case, or `none` stands for."""
    try:
        if _is_number(text):
            _refuse_bare_binary(text, slots.count(arity))
            return checked_mask(_integer(text), "the number")
        if not words(text):
            raise api.MaskError("it is empty; give 0 for no slots")
        exact = {*slots.declared, *slots.names(arity)}
        spellings = {name.lower(): name for name in sorted(exact)}
        names = [
            word if word in exact else spellings.get(word.lower(), word) for word in words(text)
        ]
        if "none" not in spellings and text.strip().lower() == "none":
            return 0
        return slots.mask(names, arity)
    except api.MaskError as error:
        raise api.ArgumentError(f"{option}: {error}") from None
    except api.LimitError as error:
        raise api.LimitError(f"{option}: {error}") from None


def arity_of_mask(text: str, slots: Slots, option: str) -> int:
    """The least arity that has all the slots of a typed mask."""
    if _is_number(text):
        return slots.arity_for(read_mask(text, slots, 0, option).bit_length())
    if slots.groups and "*" in text:
        raise api.ArgumentError(f"{option}: * does not tell the number of operands; name each slot")
    return arity_of_names(words(text), slots)


def arity_of_names(names: Iterable[str], slots: Slots) -> int:
    """The least arity that has these slots: 3 for `x2`."""
    stems = [word[:-1] for word in slots.declared if word.endswith("*")]
    if not stems:
        return 0
    fixed = {name.lower() for name in slots.names()}
    numbered = re.compile(f"(?:{'|'.join(stems)})([0-9]+)", re.IGNORECASE)
    matches = (numbered.fullmatch(name) for name in names if name.lower() not in fixed)
    arity = max((int(match[1]) + 1 for match in matches if match), default=0)
    check_slot_count(arity, "a slot's number")
    return arity


def _is_number(text: str) -> bool:
    return text.lstrip().removeprefix("-").removeprefix("+")[:1].isdecimal()


def _refuse_bare_binary(text: str, slot_count: int) -> None:
    digits = text.strip().removeprefix("+").replace("_", "")
    if set(digits) - {"0", "1"} or digits == "1" or "1" not in digits:
        return
    if digits.startswith("0") or len(digits) > slot_count or int(digits) >> slot_count:
        shown = digits if len(digits) <= 64 else f"{digits[:20]}..."
        decimal = f"{int(digits):#x}" if len(digits) <= 64 else "hexadecimal"
        raise api.MaskError(
            f"{shown} is ambiguous; write 0b{shown} for binary, or {decimal} for the decimal number"
        )


def _integer(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise api.MaskError(
            f"{text[:40]!r} is no mask; give an integer such as 0b11, 0x3 or 3, or slot names"
        ) from None


def slot_names(mask: int, slots: Slots, arity: int) -> list[str]:
    """The names of a mask's slots. Bits past the last slot have none."""
    names = slots.names(arity)
    return [names[position] for position in bits(mask) if position < len(names)]


def binary(mask: int, slots: Slots, arity: int) -> str:
    """A mask in binary, with a digit for each slot unless there are very many."""
    count = slots.count(arity)
    return f"0b{mask:0{count}b}" if max(count, mask.bit_length()) <= 64 else show_mask(mask)


def mask_row(label: str, mask: int, slots: Slots, arity: int) -> tuple[str, str, str]:
    """A table row with a mask in binary and by name."""
    return label, binary(mask, slots, arity), slots.describe(mask, arity)
