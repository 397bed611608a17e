"""A command's numbered, named slots."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

import attrs

from .errors import MaskError, RegistrationError
from .masks import bits, run

T = TypeVar("T")

_SLOTS_SHOWN = 8


def words(text: str | Iterable[str]) -> list[str]:
    """Slot names from `"a b"`, `"a, b"` or a list."""
    return text.replace(",", " ").split() if isinstance(text, str) else list(text)


@attrs.frozen
class Slots:
    """The input or the output slots of a command.

    In a declaration `x` is a fixed slot, `x?` an optional one, and `x*` stands for
    x0, x1, ..., as many as the call's arity.
    """

    declared: tuple[str, ...]
    groups: int
    """How many of the declared slots are repeated."""

    @classmethod
    def parse(cls, text: str | Iterable[str]) -> "Slots":
        """Read a declaration such as `"g x* y"`."""
        if not isinstance(text, str | list | tuple):
            raise RegistrationError(f"slots are names such as 'a b', not {type(text).__name__}")
        declared = tuple(words(text))
        for word in declared:
            name = word[:-1] if word.endswith(("?", "*")) else word
            if not (name.isascii() and name.isidentifier()):
                raise RegistrationError(f"{word!r} is no slot: write name, name? or name*")
        stems = [word.rstrip("?*") for word in declared]
        groups = {word[:-1] for word in declared if "*" in word}
        numbered = {stem.rstrip("0123456789") for stem in stems if stem[-1].isdigit()}
        if len(set(stems)) < len(stems) or groups & numbered:
            raise RegistrationError(f"the slots {' '.join(declared)!r} repeat a name")
        return cls(declared, sum(word.endswith("*") for word in declared))

    def __str__(self) -> str:
        return " ".join(self.declared)

    def count(self, arity: int = 0) -> int:
        """The number of slots."""
        return len(self.declared) + self.groups * (arity - 1)

    def arity_for(self, length: int) -> int:
        """The least arity that gives `length` slots; 0 if no slot is repeated."""
        return max(0, -((self.count() - length) // self.groups)) if self.groups else 0

    def names(self, arity: int = 0) -> tuple[str, ...]:
        """Each slot's name, in order."""
        names: list[str] = []
        for word in self.declared:
            stem = word.rstrip("?*")
            names += [f"{stem}{index}" for index in range(arity)] if "*" in word else [stem]
        return tuple(names)

    def mask(self, names: str | Iterable[str], arity: int = 0) -> int:
        """The mask of the named slots. `x*` names a whole repeated group, `x2` one of it."""
        if not names:
            return 0
        known, position = {}, 0
        for word in self.declared:
            width = arity if "*" in word else 1
            known[word] = known[word.rstrip("?")] = run(width) << position
            position += width
        mask = 0
        positions: dict[str, int] = {}
        for name in words(names):
            if name in known:
                mask |= known[name]
                continue
            positions = positions or {slot: i for i, slot in enumerate(self.names(arity))}
            if name not in positions:
                raise MaskError(f"no slot is named {name!r}; the slots are: {self or 'none'}")
            mask |= 1 << positions[name]
        return mask

    def optional(self, arity: int = 0) -> int:
        """The mask of the optional slots."""
        return self.mask([word for word in self.declared if "?" in word], arity)

    def describe(self, mask: int, arity: int = 0) -> str:
        """The names of a mask's slots, for a message. Long lists are cut short."""
        names, positions = self.names(arity), bits(mask)
        shown = [names[i] if i < len(names) else f"bit {i}" for i in positions[:_SLOTS_SHOWN]]
        if len(positions) > _SLOTS_SHOWN:
            shown.append(f"and {len(positions) - _SLOTS_SHOWN} more")
        return ", ".join(shown) or "none"

    def by_name(self, values: Sequence[T], arity: int) -> dict[str, Any]:
        """The value of each slot, from one for each. A repeated group has a tuple."""
        rest = iter(values)
        return {
            word.rstrip("?*"): tuple(islice(rest, arity)) if "*" in word else next(rest)
            for word in self.declared
        }

    def spread(self, values: Sequence[T], arity: int) -> list[T | None]:
        """One entry for each slot. What follows a repeated group stays last."""
        count = self.count(arity)
        spread: list[T | None] = list(values[:count])
        if len(spread) == count:
            return spread
        gap = len(spread)
        if self.groups == 1 and len(spread) >= self.count():
            group = next(i for i, word in enumerate(self.declared) if "*" in word)
            gap = group + self.arity_for(len(spread))
        spread[gap:gap] = [None] * (count - len(spread))
        return spread
