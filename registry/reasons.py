"""A verdict in words."""

from .slots import Slots
from .validators import Validator

_WIDEST_IN_FULL = 80


def show_mask(mask: int) -> str:
    """A mask in binary, with the middle of a very wide one left out."""
    text = bin(mask)
    if mask.bit_length() <= _WIDEST_IN_FULL:
        return text
    return f"{text[:18]}...{text[-16:]} [{mask.bit_length()} bits]"


def explain(validator: Validator, inputs: int, outputs: int, arity: int | None) -> str:
    """Which slots of an invalid pair are missing or surplus, and a valid pair nearby."""
    if arity is None:
        arity = validator.arity_of(inputs, outputs)
    nearest = validator.nearest(inputs, outputs, arity)
    if nearest is None:
        return "the command's validator rejects these masks, and all that were tried near them"
    faults = [
        *_faults("input", validator.inputs, inputs, nearest[0], arity),
        *_faults("output", validator.outputs, outputs, nearest[1], arity),
    ]
    return (
        f"{'; '.join(faults)}. A valid pair is "
        f"inputs={show_mask(nearest[0])} ({validator.inputs.describe(nearest[0], arity)}), "
        f"outputs={show_mask(nearest[1])} ({validator.outputs.describe(nearest[1], arity)})"
    )


def _faults(side: str, slots: Slots, mask: int, valid: int, arity: int) -> list[str]:
    faults = []
    for wrong, fault in ((valid & ~mask, "missing"), (mask & ~valid, "surplus")):
        if wrong:
            noun, verb = (side, "is") if wrong.bit_count() == 1 else (f"{side}s", "are")
            faults.append(f"{noun} {slots.describe(wrong, arity)} {verb} {fault}")
    return faults
