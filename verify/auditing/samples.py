"""The operands of an audit, in seeded batches."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np
from numpy.random import Generator

from ...registry.errors import ArgumentError
from ...runtime.tensors import Array
from ..domains import domains, fold
from ..formats import FloatFormat
from ..oracle.evaluating import reference_of
from ..oracle.intervals import wide_type
from .protocol import Subject

BATCH = 1 << 16
_ROWS_AT_EACH_EDGE = 8

Batch = list[Array]
"""A column for each operand."""


def whole_range(form: FloatFormat, random: Generator, count: int) -> Array:
    """Finite values with every bit pattern as likely as any other, and so every exponent."""
    magnitudes = random.integers(0, int(form.bits(np.inf)), count, form.unsigned)
    return _signed(form, random, magnitudes)


def sampled(subject: Subject, count: int, seed: int) -> Iterator[Batch]:
    """The special values, then a mix of the whole range, ordinary values, and the edges."""
    random, form = np.random.default_rng(seed), subject.format
    for start in range(0, count, BATCH):
        rows = min(BATCH, count - start)
        with np.errstate(all="ignore"):
            batch = _mixed(subject, random, rows)
        if not start:
            specials = islice(product(form.specials(), repeat=len(batch)), rows // 4)
            for column, values in zip(batch, zip(*specials, strict=True), strict=True):
                column[: len(values)] = values
        yield batch


def exhaustive_count(subject: Subject) -> int:
    """The number of inputs of a one-input command."""
    if subject.input_count != 1 or subject.format.dtype.itemsize > 4:
        raise ArgumentError(
            f"{subject.command.name}: an exhaustive audit is for a command with one input, "
            "in float32 or a 16-bit type"
        )
    return 1 << 8 * subject.format.dtype.itemsize


def exhaustive(subject: Subject) -> Iterator[Batch]:
    """Every bit pattern of the one input, with ones for `g`.

    The batches are shuffled, so that errors near the worst are met early.
    """
    form = subject.format
    seeds = [np.ones(BATCH, form.dtype)] * (len(subject.operands) - 1)
    low_bits = np.arange(BATCH, dtype=form.unsigned)
    for number in np.random.default_rng(0).permutation(exhaustive_count(subject) // BATCH):
        yield [(low_bits + int(number) * BATCH).view(form.dtype), *seeds]


def _signed(form: FloatFormat, random: Generator, magnitudes: Array) -> Array:
    signs = random.integers(0, 2, magnitudes.size, form.unsigned) * form.bits(-0.0)
    return np.asarray(magnitudes.astype(form.unsigned) | signs).view(form.dtype)


def _near(form: FloatFormat, random: Generator, magnitudes: Array, bits: int) -> Array:
    """Bit patterns a little off: by less than 2**bits, evenly in the logarithm."""
    steps = np.exp2(random.uniform(-1, bits, magnitudes.size)).astype(np.int64)
    moved = magnitudes.astype(np.int64) + steps * random.choice([-1, 1], magnitudes.size)
    return np.asarray(np.clip(moved, 0, int(form.bits(form.greatest))), form.unsigned)


def _mixed(subject: Subject, random: Generator, rows: int) -> Batch:
    form, eighth = subject.format, rows // 8
    low, high = form.bits([2.0**-10, 2.0**10]).tolist()
    batch = []
    for column in range(len(subject.operands)):
        ordinary = random.integers(low, high, 2 * eighth, form.unsigned)
        near_one = _near(form, random, form.bits(np.ones(eighth)), form.precision)
        values = np.concatenate([
            whole_range(form, random, rows - 3 * eighth),
            _signed(form, random, np.concatenate([ordinary, near_one])),
        ])  # fmt: skip
        # Random bits are seldom subnormal, and then mostly of the first few exponents.
        tiny = np.flatnonzero(random.random(rows - 3 * eighth) < 1 / 16)
        values[tiny] = _signed(form, random, np.exp2(random.uniform(0, form.precision, tiny.size)))
        if limits := domains(subject.command, subject.arity).get(column):
            values = fold(values, limits)
        batch.append(values)
    _move_to_edges(subject, random, [values[2 * eighth : 3 * eighth] for values in batch])
    return batch


def _move_to_edges(subject: Subject, random: Generator, whole: Batch) -> None:
    """Bisect one operand until one result is about to overflow or underflow, and scatter there."""
    batch = [column[::_ROWS_AT_EACH_EDGE].copy() for column in whole]
    form, rows = subject.format, len(batch[0])
    moved = random.integers(len(batch), size=rows)
    watched = random.integers(len(subject.results), size=rows)
    edge = random.choice([form.least, form.least_normal, form.greatest], rows)
    signs = form.bits(np.stack(batch)[moved, np.arange(rows)]) & form.bits(-0.0)

    def with_size(magnitudes: Array) -> Batch:
        values = (magnitudes | signs).view(form.dtype)
        return [np.where(moved == column, values, old) for column, old in enumerate(batch)]

    def is_over(magnitudes: Array) -> Array:
        results = np.stack(np.broadcast_arrays(*_wide_results(subject, with_size(magnitudes))))
        return np.asarray(abs(results[watched, np.arange(rows)]) > edge)

    low, high, one = (form.bits(np.full(rows, end)) for end in (form.least, form.greatest, 1))
    # A result that is tiny at both ends of the range has its edges on either side of 1.
    halved, upper = is_over(low) == is_over(high), random.random(rows) < 0.5
    low, high = np.where(halved & upper, one, low), np.where(halved & ~upper, one, high)
    starts_over = is_over(low)
    crosses = starts_over != is_over(high)
    for _ in range(8 * form.dtype.itemsize if crosses.any() else 0):
        middle = low + (high - low) // 2
        same_side = is_over(middle) == starts_over
        low, high = np.where(same_side, middle, low), np.where(same_side, high, middle)
    for first in range(_ROWS_AT_EACH_EDGE):
        scattered = _near(form, random, low, form.precision if first > 1 else 3)
        for old, new in zip(whole, with_size(scattered), strict=True):
            old[first::_ROWS_AT_EACH_EDGE][crosses] = new[crosses]


def _wide_results(subject: Subject, batch: Batch) -> Sequence[Array]:
    wide = [column.astype(wide_type(subject.format.dtype)) for column in batch]
    outputs = reference_of(subject.command, subject.params)(wide[: subject.input_count])
    if subject.plan is None:
        return outputs
    slots = subject.read_slots(wide, outputs)
    return [*outputs, *subject.gradients(reference_of(subject.plan.command, subject.params)(slots))]
