"""Sparing the oracle most of the 2**32 inputs of an exhaustive audit.

Every input is run, and every result is compared with the reference in plain float64. The oracle
then judges the suspects: results that may be past the bound, or worse than the worst so far. A few
of the others stand for the rest in the counts. A batch on which float64 cannot be trusted, or
whose results would not all count alike, is left to the oracle whole.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...runtime.tensors import Array
from ..domains import domains
from ..formats import differing
from ..oracle.evaluating import reference_of, slacks
from ..oracle.plain import Plain
from .protocol import Subject
from .samples import BATCH, Batch
from .tally import Tally

_MARGIN = 2.0**-12
"""In ULP: what the screen may be off by."""
_TRIED = 33
"""The rows of each batch at which intervals must show that float64 is that close."""
_BATCHES_AT_ONCE = 1024
_STAND_INS = np.arange(BATCH // 16, BATCH, BATCH // 8 + 1)
_NEAR_A_ZERO = 2.0**-10
"""Beside a zero of the function, the reference may cancel between the rows that were tried."""
_EXPONENT_BITS = np.uint64(0x7FF << 52)
_EXP_RANGE = 750
_ROWS_AT_ONCE = 1 << 13


class Rows(NamedTuple):
    """Rows for the oracle, and how many rows each counts for."""

    operands: Batch
    results: Sequence[Array]
    weights: Array


class _QuickNumPy(Plain):
    """NumPy without its scalar loops: for sin, cos, logaddexp, and an exp that is out of range."""

    def exp(self, x: Any) -> Any:
        if np.ndim(x) and x[0] < -_EXP_RANGE and x.max() < -_EXP_RANGE:
            return np.float64(0)
        if np.ndim(x) and x[0] > _EXP_RANGE and x.min() > _EXP_RANGE:
            return np.float64(np.inf)
        return np.exp(x)

    def logaddexp(self, a: Any, b: Any) -> Any:
        gap = np.fmax(abs(a - b), 0)  # equal infinities have none
        return np.maximum(a, b) + np.log1p(self.exp(-gap))

    def sin(self, x: Array) -> Array:
        half = np.tan(x / 2)
        return np.asarray(2 * half / (1 + half * half))

    def cos(self, x: Array) -> Array:
        return np.asarray(self.sin(x) / np.tan(x)) if np.all(x) else np.cos(x)


class Screen:
    """Picks rows from the batches of `samples.exhaustive`, for a float32 subject."""

    @np.errstate(all="ignore")
    def __init__(self, subject: Subject, tallies: Iterable[Tally]) -> None:
        self._form, self._tallies = subject.format, list(tallies)
        self._reference = reference_of(subject.command, subject.params)
        starts = np.arange(0, 1 << 32, BATCH, dtype=np.uint32)
        offsets = np.linspace(0, BATCH - 1, _TRIED).astype(np.uint32)
        tried = (starts[:, None] + offsets).view(np.float32)
        low, high = np.sort(tried[:, [0, -1]]).T
        pieces = (x.ravel() for x in np.split(tried, len(tried) // _BATCHES_AT_ONCE))
        slack = np.concatenate([slacks(self._reference, x, x, self._form) for x in pieces])
        self._trusted: Any = (slack < _MARGIN).reshape(tried.shape).all(axis=1)
        # Saturated ranges need no screen: one interval holds the function on a whole batch.
        self._flat = slacks(self._reference, low, high, self._form) < _MARGIN
        mixed = np.isinf(low)
        for limit in domains(subject.command, subject.arity).get(0, ()):
            mixed |= (low <= limit) & (limit <= high)
        self._trusted &= ~mixed
        self._flat &= ~mixed

    @np.errstate(all="ignore")
    def pick(self, x: Array, results: Sequence[Array]) -> Rows:
        """The rows of one batch that the oracle must see."""
        number = int(self._form.bits(x[0])) // BATCH
        if self._flat[number] and all(map(self._is_constant, results)):
            return Rows([x[:1].copy()], [y[:1].copy() for y in results], np.array([BATCH]))
        suspects = self._suspects(x, results) if self._trusted[number] else None
        if suspects is None or len(suspects) > BATCH // 2:
            return Rows([x], results, np.ones(BATCH, int))
        stand_ins = _STAND_INS[(_STAND_INS[:, None] != suspects).all(axis=1)]
        if not stand_ins.size:
            return Rows([x], results, np.ones(BATCH, int))
        rows = np.concatenate([stand_ins, suspects])
        weights = np.ones(rows.size, int)
        weights[: stand_ins.size], spare = divmod(BATCH - suspects.size, stand_ins.size)
        weights[0] += spare
        return Rows([x[rows]], [y[rows] for y in results], weights)

    def _is_constant(self, results: Array) -> bool:
        bits = self._form.bits(results)
        return bool(bits.min() == bits.max())

    def _suspects(self, x: Array, results: Sequence[Array]) -> Array | None:
        wanted = self._reference([x.astype(np.float64)], _QuickNumPy())
        found = []
        for y, values, tally in zip(results, wanted, self._tallies, strict=True):
            rows = self._far(y, np.asarray(values, np.float64), tally.threshold(_MARGIN))
            if rows is None:
                return None
            found.append(rows)
        return found[0] if len(found) == 1 else np.unique(np.concatenate(found))

    def _far(self, results: Array, wanted: Array, threshold: float) -> Array | None:
        """The rows that are over `threshold` ULP off, and the worst. None if some fit, some not."""
        form, sizes = self._form, abs(wanted)
        low, high = sizes.min(), sizes.max()
        if high < form.least * _MARGIN or low > 2 * form.greatest or _all_nan(low, sizes):
            return np.flatnonzero(differing(results, wanted.astype(form.dtype)))
        # A result that is lost, or nearly, must be over the threshold.
        if not (low > form.least * (4 * threshold + 1) and high < form.greatest):
            return None
        errors = results - wanted
        np.abs(errors, out=errors)
        spacing = self._spacing(low)
        if spacing != self._spacing(high):
            errors /= self._spacing(sizes)
            spacing = 1.0
            if low < high * _NEAR_A_ZERO:
                errors[sizes < high * _NEAR_A_ZERO] = np.inf
        worst = errors.argmax()
        if errors[worst] <= threshold * spacing:
            return np.array([worst])
        return np.flatnonzero(~(errors <= threshold * spacing))

    def _spacing(self, sizes: Any) -> Any:
        powers = (sizes.view(np.uint64) & _EXPONENT_BITS).view(np.float64)
        return np.maximum(powers, self._form.least_normal) * self._form.eps


def _all_nan(least: float, values: Array) -> bool:
    return least != least and bool(np.isnan(values).all())


def gathered(picked: Iterable[Rows]) -> Iterator[Rows]:
    """The same rows, in pieces that are worth a call of the oracle."""
    waiting: list[Rows] = []
    count = 0
    for rows in picked:
        waiting.append(rows)
        count += rows.weights.size
        if count >= _ROWS_AT_ONCE:
            yield _joined(waiting)
            waiting, count = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(pieces: list[Rows]) -> Rows:
    operands, results, weights = zip(*pieces, strict=True)
    return Rows(_columns(operands), _columns(results), np.concatenate(weights))


def _columns(pieces: Iterable[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*pieces, strict=True)]
