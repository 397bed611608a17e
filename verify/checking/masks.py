"""The valid and the invalid masks of a command."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from random import Random
from typing import NamedTuple

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.masks import run

MAX_ARITY = 3
"""The most repeated slots that are drawn, unless a command needs more."""

_LISTED_SLOTS = 12
_SAMPLED_MASKS = 256


class Masks(NamedTuple):
    """A pair of masks. `arity` is None for a command with no repeated slots."""

    inputs: int
    outputs: int
    arity: int | None


def mask_list(command: str | Command, valid: bool = True) -> list[Masks]:
    """A command's valid or invalid masks: all of them up to 12 slots, and a sample past that."""
    return list(_masks(get_command(command), valid))


@lru_cache(256)
def _masks(command: Command, valid: bool) -> tuple[Masks, ...]:
    found: dict[Masks, None] = {}
    for arity in range(_LISTED_SLOTS) if command.variadic else [None]:
        if found and arity and arity > MAX_ARITY:
            break
        for pair in _candidates(command, arity or 0, valid):
            if command.bitmask(*pair, arity) == valid:
                found[Masks(*pair, arity)] = None
    # The fullest calls of two operands come first, as examples shrink towards those.
    return tuple(sorted(found, key=lambda m: (abs((m.arity or 0) - 2), -m.outputs, -m.inputs)))


def _candidates(command: Command, arity: int, valid: bool) -> Iterator[tuple[int, int]]:
    inputs, outputs = command.inputs.count(arity), command.outputs.count(arity) + (not valid)
    if inputs + outputs <= _LISTED_SLOTS:
        yield from product(range(1 << inputs), range(1 << outputs))
        return
    random = Random(0)
    yield run(inputs), run(outputs)
    for _ in range(_SAMPLED_MASKS):
        pair = random.getrandbits(inputs), random.getrandbits(outputs)
        yield (valid and command.validator.nearest(*pair, arity)) or pair
