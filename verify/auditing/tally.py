"""The errors of one result column, gathered batch by batch in constant memory."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...runtime.tensors import Array
from ..oracle.answers import CORRECTLY_ROUNDED
from ..oracle.estimates import Estimate

WORST_KEPT = 3
_FEW_ULP = 4
_ORDINARY = 2.0**10
_TOLERATED_SHARE = 0.01
"""With no bound, the share of far results that passes, if none is of ordinary size.

Nearly every formula of several steps cancels, overflows or underflows in a few rows.
"""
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
        """With no bound, the rows that are off by over a quarter of their value and over 4 ULP."""
        self.wrong_zeros = 0
        self.worst: list[Finding] = []
        self._far_at_ordinary_sizes = False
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
    def bounded(self) -> bool:
        """Whether there is a bound in ULP."""
        return self.bound is not None and self.bound < math.inf

    @property
    def passed(self) -> bool:
        """Whether all are within the bound. Correct rounding includes the sign of zero."""
        if not self.bounded:
            return (
                not self._far_at_ordinary_sizes
                and self.past_bound <= _TOLERATED_SHARE * self.judged
            )
        signed = self.bound is not None and self.bound <= CORRECTLY_ROUNDED
        return not (self.past_bound or (signed and self.wrong_zeros))

    def threshold(self, margin: float) -> float:
        """An error under which a row changes neither the verdict nor the worst rows.

        That is so even if the error is itself known only to within `margin`.
        """
        bound = math.inf if self.bound is None else self.bound
        return max(0, min(self._least_kept + margin, bound - margin, _FEW_ULP))

    @property
    def _least_kept(self) -> float:
        return self.worst[-1].ulp if len(self.worst) == WORST_KEPT else 0

    def add(
        self, operands: Mapping[str, Array], results: Array, estimate: Estimate, weights: Array
    ) -> Array:
        """Count each row as often as its weight, which may be 0, and return the errors."""
        errors = estimate.measure(results, self.bound, self._least_kept, WORST_KEPT, weights > 0)
        answer = estimate.answer()
        fits = answer.fits & (weights > 0)
        self.judged += int(weights.sum())
        self.fitting += int(weights[fits].sum())
        self.lost += int(weights[fits & ((results == 0) | ~np.isfinite(results))].sum())
        self.wrong_zeros += int(weights[answer.wrong_zeros(results) & ~estimate.open].sum())
        past = errors > self.bound if self.bounded else answer.far_from(results, _FEW_ULP)
        past &= weights > 0
        self.past_bound += int(weights[past].sum())
        sizes = abs(np.stack([x[past] for x in (*operands.values(), answer.rounded)]).astype(float))
        ordinary = (sizes >= 1 / _ORDINARY) & (sizes <= _ORDINARY)
        self._far_at_ordinary_sizes |= bool(ordinary.all(axis=0).any())
        bins = errors[fits].astype(np.float32).view(np.int32) >> _BIN_SHIFT
        counts = np.bincount(bins, weights[fits]).astype(np.int64)
        self._histogram[: counts.size] += counts

        rows = np.flatnonzero(errors > self._least_kept)
        # Among infinite errors, one where the exact value fits tells more than a special value.
        for row in rows[np.lexsort((~fits[rows], -errors[rows]))[:WORST_KEPT]]:
            values = {name: float(column[row]) for name, column in operands.items()}
            found = float(results[row]), float(answer.rounded[row])
            self.worst.append(Finding(float(errors[row]), values, *found))
        self.worst = sorted(self.worst, key=lambda finding: -finding.ulp)[:WORST_KEPT]
        return errors
