"""Correctly rounded answers from a command's reference. No kernel takes part."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.errors import ArgumentError, DTypeError
from ...registry.parameters import bind_params
from ...runtime.tensors import Array
from ..formats import FloatFormat, float_format
from .estimates import Estimate, wide_type
from .exact import Exact, split

CORRECTLY_ROUNDED = 0.5

_LOOSEST_ESTIMATE = 2.0**-7
"""In ULP. An error is measured at least this closely."""


@attrs.frozen(slots=False)
class Answer:
    """An output's exact values: `(units + rest) * 2**exponent`, where 2**exponent is 1 ULP."""

    format: FloatFormat
    units: Array
    rest: Array
    exponent: Array

    @cached_property
    def rounded(self) -> Array:
        """The nearest values of the type, with ties to even."""
        with np.errstate(all="ignore"):
            return np.asarray(np.ldexp(self.units, self.exponent)).astype(self.format.dtype)

    @cached_property
    def fits(self) -> Array:
        """Where the exact value lies between the smallest subnormal and the greatest value."""
        with np.errstate(all="ignore"):
            size, outward = abs(self.rounded.astype(np.float64)), self.units * self.rest
            least, greatest = self.format.least, self.format.greatest
            fits: Array = (size >= least) & (size <= greatest)
            fits &= ((size != least) | (outward >= 0)) & ((size != greatest) | (outward <= 0))
            return fits

    def ulp_error(self, results: Array) -> Array:
        """How far results are from the exact values. A wrong infinity or NaN is infinitely far."""
        with np.errstate(all="ignore"):
            units = np.ldexp(results.astype(np.float64), -self.exponent)
            error = np.asarray(abs(units - self.units - self.rest))
            right = results == self.rounded
            # A tie that went the wrong way is not correctly rounded, though it is only half off.
            np.maximum(error, np.nextafter(CORRECTLY_ROUNDED, 1) * ~right, out=error)
            right |= np.isnan(results) & np.isnan(self.units)
            unmeasured = ~np.isfinite(error)
            error[unmeasured] = 0
            if (wrong := unmeasured & ~right).any():
                # Just past the greatest value, an infinity is the next value up.
                greatest = abs(self.rounded) == self.format.greatest
                near = greatest & ~self.fits & (units * self.units == np.inf)
                error[wrong] = np.where(near, 1 - abs(self.rest), np.inf)[wrong]
            return error

    def wrong_zeros(self, results: Array) -> Array:
        """Where a result is rightly zero, but of the wrong sign."""
        sign = self.format.bits(-0.0)
        wrong: Array = self.format.bits(results) ^ self.format.bits(self.rounded) == sign
        return np.asarray(wrong & (self.units == 0))


def exact_answers(
    command: str | Command, inputs: Sequence[Array | None], **params: Any
) -> list[Answer | None]:
    """The exact value of each output of an element-wise command.

    `inputs` has an entry for each slot: arrays of one float type that broadcast together, and None
    where a slot is not read. An output that cannot be had from them is None.
    """
    record = get_command(command)
    reference = reference_of(record, params)
    arrays = [np.asarray(x) for x in inputs if x is not None]
    if len({x.dtype for x in arrays}) != 1:
        raise DTypeError(f"{record.name}: the oracle takes arrays of one float type")
    form = float_format(arrays[0].dtype)
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    columns = [None if x is None else np.broadcast_to(x, shape).ravel() for x in inputs]
    with np.errstate(all="ignore"):
        answers = _answer_columns(reference, columns, form, math.prod(shape))
    return [parts and Answer(form, *(part.reshape(shape) for part in parts)) for parts in answers]


def correctly_rounded(
    command: str | Command, inputs: Sequence[Array | None], **params: Any
) -> list[Array | None]:
    """`exact_answers`, each rounded to the inputs' type."""
    answers = exact_answers(command, inputs, **params)
    return [answer.rounded if answer else None for answer in answers]


def reference_of(command: Command, params: Any) -> Callable[..., Sequence[Any]]:
    """`(inputs, xp=numpy) -> outputs`: an element-wise command's reference, with its parameters."""
    reference = command.reference
    if reference is None or not command.elementwise:
        lacking = "a reference=" if command.elementwise else "elementwise=True"
        raise ArgumentError(f"{command.name}: the oracle needs {lacking} in the declaration")
    bound = bind_params(command.params, params)
    return lambda inputs, xp=np: reference(xp, list(inputs), **bound)


_Parts = tuple[Array, Array, Array]


def _answer_columns(
    reference: Callable[..., Sequence[Any]],
    columns: Sequence[Array | None],
    form: FloatFormat,
    count: int,
) -> list[_Parts | None]:
    wide = wide_type(form.dtype)
    constants = Estimate(np.zeros((), wide))
    estimates = reference(None if x is None else Estimate(x.astype(wide)) for x in columns)
    answers: list[_Parts | None] = [None] * len(estimates)
    unsure = {}
    for slot, estimate in enumerate(estimates):
        if estimate is not None:
            answers[slot], unsure[slot] = _round(constants.lift(estimate), form, count)

    rows = np.flatnonzero(np.any(list(unsure.values()), axis=0))
    if rows.size:
        exact = reference(None if x is None else Exact.of(x[rows]) for x in columns)
        limits = [math.frexp(x)[1] - form.precision for x in (form.least_normal, form.greatest)]
        for slot in unsure:
            numbers = np.broadcast_to(Exact.of(0).lift(exact[slot]).numbers, rows.shape)
            own = unsure[slot][rows]
            settled = zip(*(split(x, form.precision, *limits) for x in numbers[own]), strict=True)
            for part, values in zip(answers[slot] or (), settled, strict=False):
                part[rows[own]] = values
    return answers


def _round(estimate: Estimate, form: FloatFormat, count: int) -> tuple[_Parts, Array]:
    """The parts of an `Answer`, and where the estimate does not prove them."""
    value = np.broadcast_to(estimate.value, (count,))
    exponent = np.frexp(np.clip(abs(value), form.least_normal, form.greatest))[1] - form.precision
    scaled = np.ldexp(value, -exponent)
    units = np.rint(scaled)
    rest = (scaled - units).astype(np.float64, copy=False)
    rest[np.isnan(rest)] = 0
    slack = estimate.error * 2.0**form.precision
    tie = CORRECTLY_ROUNDED - slack if np.ndim(slack) or slack else np.inf
    sure = (abs(rest) < tie) & (slack <= _LOOSEST_ESTIMATE)
    return (units.astype(np.float64, copy=False), rest, exponent), ~sure
