"""Holds masks against a rule. matching.pxd has it compiled, yet the build can import it as is."""

from collections.abc import Callable

from .rules import Case

_MOST_WIDTHS_KEPT = 64


class CaseMatcher:
    """Matches masks with a rule's `cases(arity)`. `arity_of` is None if no slot is repeated."""

    def __init__(
        self, cases: Callable[[int], tuple[Case, ...]], arity_of: Callable[[int, int], int] | None
    ) -> None:
        self.cases = cases
        self.arity_of = arity_of
        self.fixed_cases = cases(0)
        self.by_widths: dict[tuple[int, int], tuple[Case, ...]] = {}

    def accepts(self, inputs: int, outputs: int, arity: int | None = None) -> bool:
        """Whether the masks meet any case."""
        for case in self._cases_for(inputs, outputs, arity):
            needed, fixed_inputs, given, fixed_outputs, leading = case
            if inputs & fixed_inputs == needed and outputs & fixed_outputs == given:
                # Adding its lowest bit to a run carries past all of it.
                chosen = outputs & leading
                if not chosen or not (chosen + (leading & -leading)) & chosen:
                    return True
        return False

    def _cases_for(self, inputs: int, outputs: int, arity: int | None) -> tuple[Case, ...]:
        if self.arity_of is None:
            return self.fixed_cases
        if arity is not None:
            return self.cases(arity)
        widths = inputs.bit_length(), outputs.bit_length()
        found = self.by_widths.get(widths)
        if found is None:
            if len(self.by_widths) >= _MOST_WIDTHS_KEPT:
                self.by_widths.clear()
            found = self.by_widths[widths] = self.cases(self.arity_of(inputs, outputs))
        return found
