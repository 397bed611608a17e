"""The errors of one result column, gathered batch by batch in constant memory."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...runtime.tensors import Array
from ..oracle.answers import CORRECTLY_ROUNDED, Answer

WORST_KEPT = 3
_BIN_SHIFT = 16
"""Errors are binned by the high half of their float32 bits: to within 1%."""


class Finding(NamedTuple):
    """One row of an audit."""

    ulp: float
    operands: dict[str, float]
    result: float
    correct: float
    """The correctly rounded result."""


class Tally:
    """The errors of one output or gradient."""

    def __init__(self, name: str, bound: float | None) -> None:
        self.name = name
        self.bound = bound
        """The most ULP that pass."""
        self.judged = 0
        self.fitting = 0
        """The rows whose exact value is within the type's range, and not zero."""
        self.lost = 0
        """Those of them that came out as 0, an infinity or NaN."""
        self.past_bound = 0
        self.wrong_zeros = 0
        self.worst: list[Finding] = []
        self._histogram = np.zeros(1 << 31 - _BIN_SHIFT, np.int64)

    @property
    def worst_ulp(self) -> float:
        """The greatest error."""
        return self.worst[0].ulp if self.worst else 0.0

    @property
    def typical_ulp(self) -> float:
        """The median error, where the exact value fits."""
        middle = np.searchsorted(np.cumsum(self._histogram), self.fitting / 2)
        return float(np.uint32(int(middle) << _BIN_SHIFT).view(np.float32))

    @property
    def lost_share(self) -> float:
        """The share of lost results, where the exact value fits."""
        return self.lost / max(self.fitting, 1)

    @property
    def passed(self) -> bool:
        """Whether all are within the bound. Correct rounding includes the sign of zero."""
        signed = self.bound is not None and self.bound <= CORRECTLY_ROUNDED
        return not (self.past_bound or (signed and self.wrong_zeros))

    def add(
        self,
        operands: Mapping[str, Array],
        results: Array,
        errors: Array,
        answer: Answer,
        judged: Array,
    ) -> None:
        """Count the rows in `judged`. The errors of the others must be zero."""
        fits = answer.fits & judged
        self.judged += int(np.count_nonzero(judged))
        self.fitting += int(np.count_nonzero(fits))
        self.lost += int(np.count_nonzero(fits & ((results == 0) | ~np.isfinite(results))))
        self.wrong_zeros += int(np.count_nonzero(answer.wrong_zeros(results) & judged))
        if self.bound is not None:
            self.past_bound += int(np.count_nonzero(errors > self.bound))
        counts = np.bincount(errors[fits].astype(np.float32).view(np.int32) >> _BIN_SHIFT)
        self._histogram[: counts.size] += counts

        full = len(self.worst) == WORST_KEPT
        rows = np.flatnonzero(errors > (self.worst[-1].ulp if full else 0))
        # Among infinite errors, one where the exact value fits tells more than a special value.
        for row in rows[np.lexsort((~fits[rows], -errors[rows]))[:WORST_KEPT]]:
            values = {name: float(column[row]) for name, column in operands.items()}
            found = float(results[row]), float(answer.rounded[row])
            self.worst.append(Finding(float(errors[row]), values, *found))
        self.worst = sorted(self.worst, key=lambda finding: -finding.ulp)[:WORST_KEPT]
