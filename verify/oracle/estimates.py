"""Answers from intervals, which mpmath settles in the rows where that makes a difference."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...runtime.tensors import Array
from ..formats import FloatFormat
from .answers import CORRECTLY_ROUNDED, Answer
from .exact import Context, split
from .intervals import Interval
from .multiprecision import FULL, QUICK

RESOLUTION = 2.0**-7
"""In ULP. An error that is reported is measured at least this closely."""

_FEW_BITS_LOST = 2.0**20
"""A slack under which the quick precision is ample."""
_NEARLY_A_TIE = CORRECTLY_ROUNDED - 2.0**-40
_VAGUE = 64
"""A slack past which a row is settled whatever its error."""


class Estimate:
    """The exact values of one output, each known to within its `slack` in ULP."""

    def __init__(
        self,
        interval: Interval,
        form: FloatFormat,
        count: int,
        exact: Callable[[Context, Array], Array] | None = None,
    ) -> None:
        self.format, self._exact = form, exact
        low, high = (np.broadcast_to(end, (count,)) for end in (interval.low, interval.high))
        exponent = form.last_place(np.minimum(abs(low), abs(high)))
        # From here on, the values are in ULP.
        low, high = np.ldexp(low, -exponent), np.ldexp(high, -exponent)
        top = 2.0**form.precision
        settled = (low >= top) | (high <= -top) | ~(low < high)
        middle = np.where(settled, np.where(high < 0, high, low), (low + high) / 2)
        units = np.rint(middle)
        slack = np.where(settled, 0, (high - low) / 2).astype(np.float64)
        rest = (middle - units).astype(np.float64)
        # What may be a value of the type is taken to be one, so that an exact kernel has no error.
        rest[~(abs(rest) > np.minimum(slack, RESOLUTION))] = 0
        self._parts = units.astype(np.float64), rest, exponent
        self.slack = np.where(interval.doubt, np.inf, slack)
        self.open = (abs(rest) + self.slack >= CORRECTLY_ROUNDED) & (self.slack > 0)
        """Where the nearest value of the type is not known, or the sign of a zero."""
        self.open |= interval.straddles
        self._at_power_of_two = (abs(self._parts[0]) == top) & (rest == 0) & (slack > 0)

    @property
    def undefined(self) -> Array:
        """Where the function has no value."""
        self._settle(self.slack == np.inf)
        return np.asarray(np.isnan(self._parts[0]))

    def answer(self, rows: Any = slice(None)) -> Answer:
        """What is known so far."""
        return Answer(self.format, *(part[rows] for part in self._parts))

    def settled(self) -> Answer:
        """The answer, once the rounding of each row is proved."""
        self._settle(self.open | (self.slack > RESOLUTION))
        return self.answer()

    def measure(
        self,
        results: Array,
        bound: float | None,
        worst: float = math.inf,
        kept: int = 1,
        where: Any = True,
    ) -> Array:
        """The error of each result, settled only where it matters.

        That is where it may be on either side of `bound`, or be over `worst` and among the `kept`
        greatest. Outside `where`, the errors are 0.
        """
        errors = np.where(where, self.answer().ulp_error(results), 0)
        # Either neighbour of what may be a tie is the right one, until the row is settled.
        errors[self.open & (abs(errors - CORRECTLY_ROUNDED) < 2.0**-40)] = CORRECTLY_ROUNDED
        finite = np.isfinite(errors)
        # Just above a power of two, 1 ULP is twice what it is just below.
        slack = self.slack + np.where(self._at_power_of_two & finite, errors / 2, 0)
        rows = (self.slack > _VAGUE) | (self.open & ~finite)
        if bound is not None:
            rows |= (abs(errors - bound) < slack) | (self.open & (bound <= CORRECTLY_ROUNDED))
        least = np.sort((errors - slack)[(errors > worst) & ~rows])[-kept:]
        worst = max(worst, least[0]) if least.size == kept else worst
        rows |= (errors + slack > worst + RESOLUTION) & (slack > RESOLUTION)
        self._measure_again(rows & where, results, errors)
        # The rows that a report shows come with their correctly rounded values.
        greatest = np.flatnonzero(errors > worst)
        shown = np.zeros_like(rows)
        shown[greatest[np.argsort(-errors[greatest])[:kept]]] = True
        self._measure_again(shown & self.open, results, errors)
        return errors

    def _measure_again(self, rows: Array, results: Array, errors: Array) -> None:
        if rows.any():
            self._settle(rows)
            errors[rows] = self.answer(rows).ulp_error(results[rows])

    def _settle(self, where: Array) -> None:
        if not where.any():
            return
        units, rest, _ = self._parts
        quick = where & (self.slack < _FEW_BITS_LOST)
        self._evaluate(QUICK, np.flatnonzero(quick))
        ties_and_zeros = (abs(rest) > _NEARLY_A_TIE) | (units == 0)
        self._evaluate(FULL, np.flatnonzero(where & (~quick | ties_and_zeros)))
        self.slack[where], self.open[where], self._at_power_of_two[where] = 0, False, False

    def _evaluate(self, context: Context, rows: Array) -> None:
        if rows.size:
            assert self._exact
            found = zip(*(split(x, self.format) for x in self._exact(context, rows)), strict=True)
            for part, values in zip(self._parts, found, strict=True):
                part[rows] = values
