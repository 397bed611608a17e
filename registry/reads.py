"""Which inputs' values a command needs for which outputs."""

from collections.abc import Mapping
from typing import NamedTuple

from .errors import TensorError
from .slots import Slots, words


class Reads(NamedTuple):
    """For each group of outputs, the sets of inputs that can serve it, the most accurate first.

    An output that no group names reads every input that is present.
    """

    inputs: Slots
    outputs: Slots
    choices: tuple[tuple[str, tuple[str, ...]], ...]

    @classmethod
    def parse(
        cls, inputs: Slots, outputs: Slots, declared: str | Mapping[str, str] | None
    ) -> "Reads":
        """Read `"g x"` (for all outputs) or `{"da": "g b", "db": "g a b | g b y"}`."""
        by_output = {str(outputs): declared} if isinstance(declared, str) else declared or {}
        choices = tuple((names, tuple(sets.split("|"))) for names, sets in by_output.items())
        for names, sets in choices:
            outputs.mask(names)
            inputs.mask(words(" ".join(sets)))
        return cls(inputs, outputs, choices)

    def needed(self, present: int, valued: int, outputs: int, arity: int) -> int:
        """The inputs that are read, when `valued` is the part of `present` that has values."""
        # An optional slot is read if it is there; any other must be there to be chosen.
        usable = valued | self.inputs.optional(arity) & ~present
        reads = 0
        for names, sets in self.choices:
            group = self.outputs.mask(names, arity)
            if group & outputs:
                masks = [self.inputs.mask(text, arity) for text in sets]
                reads |= next((mask for mask in masks if not mask & ~usable), masks[0])
            outputs &= ~group
        if outputs:
            reads |= present
        if lacking := reads & ~usable:
            raise TensorError(
                f"the values of input {self.inputs.describe(lacking, arity)} are needed, "
                f"but {'a TensorSpec' if lacking & present else 'nothing'} was given"
            )
        return reads & present

    def preferred(self, available: int, outputs: int, arity: int) -> int:
        """The inputs among `available` that the declaration names as the most accurate."""
        stated = self.outputs.mask(" ".join(names for names, _ in self.choices), arity)
        try:
            return self.needed(available, available, outputs & stated, arity)
        except TensorError:
            return 0
