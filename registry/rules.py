"""Mask rules as a declaration states them: data, in slot names."""

from typing import NamedTuple

import attrs

from .errors import RegistrationError
from .masks import run
from .slots import Slots, words


class Case(NamedTuple):
    """A clause as masks, for one arity."""

    needed: int
    """Input bits that must be set."""
    fixed_inputs: int
    """Input bits that must equal those of `needed`. Negative: all high bits are fixed."""
    given: int
    """Output bits that must be set."""
    fixed_outputs: int
    """Output bits that must equal those of `given`. Always negative."""
    leading: int
    """Neighbouring output bits, which may be set from the lowest up with no hole."""

    def closest_inputs(self, inputs: int) -> int:
        """`inputs` with the fewest changes that this case accepts."""
        return inputs & ~self.fixed_inputs | self.needed

    def closest_outputs(self, outputs: int) -> int:
        """`outputs` less what this case forbids, plus what it demands."""
        without_holes = run((outputs & self.leading).bit_length()) & self.leading
        return outputs & ~self.fixed_outputs | self.given | without_holes


class Clause(NamedTuple):
    """One way for a pair of masks to be valid. `needs` describes the fields."""

    present: str
    without: str
    gives: str
    may_give: str
    leading: str

    def case(self, inputs: Slots, outputs: Slots, arity: int) -> Case:
        """This clause as masks."""
        needed, absent = inputs.mask(self.present, arity), inputs.mask(self.without, arity)
        if needed & absent:
            raise RegistrationError(f"the rule both needs and forbids a slot: {self}")
        # Needing all of a repeated group fixes the count, so later bits are not free.
        beyond = -1 << inputs.count(arity) if "*" in self.present else 0
        leading = outputs.mask(self.leading, arity)
        given = outputs.mask(self.gives, arity)
        free = (outputs.mask(self.may_give, arity) | leading) & ~given
        return Case(needed, needed | absent | beyond, given, ~free, leading)

    def __str__(self) -> str:
        parts = {
            "needs": self.present or "nothing",
            "without": self.without,
            "gives": self.gives,
            "may give": self.may_give,
            "gives the first few of": self.leading,
        }
        return "; ".join(f"{verb} {' '.join(words(text))}" for verb, text in parts.items() if text)


@attrs.frozen
class Rule:
    """Valid masks: those that meet any one clause. Make one with `needs`; join them with `|`."""

    clauses: tuple[Clause, ...]

    def __or__(self, other: "Rule") -> "Rule":
        if not isinstance(other, Rule):
            raise RegistrationError(f"a rule joins another needs(...), not {type(other).__name__}")
        return Rule(self.clauses + other.clauses)


def needs(
    present: str = "", *, without: str = "", gives: str = "", may_give: str = "", leading: str = ""
) -> Rule:
    """A rule of one clause. Each argument is slot names; `x*` is a whole repeated group.

    Inputs that are in neither `present` nor `without` are free. The outputs are all of `gives`,
    any of `may_give`, and the first few (or none) of the repeated group `leading`.
    """
    if leading and not (len(words(leading)) == 1 and leading.endswith("*")):
        raise RegistrationError(f"leading={leading!r} must name one repeated group, such as 'dx*'")
    return Rule((Clause(present, without, gives, may_give, leading),))


def default_rule(inputs: Slots, outputs: Slots) -> Rule:
    """Every slot that is not optional is present."""

    def select(slots: Slots, optional: bool) -> str:
        return " ".join(word for word in slots.declared if word.endswith("?") == optional)

    return needs(
        select(inputs, False), gives=select(outputs, False), may_give=select(outputs, True)
    )
