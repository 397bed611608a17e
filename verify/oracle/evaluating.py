"""Correctly rounded answers from a command's reference. No kernel takes part."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.dtypes import FLOATS
from ...registry.errors import ArgumentError, DTypeError
from ...registry.parameters import bind_params
from ...runtime.tensors import Array
from ..formats import FloatFormat, float_format
from .answers import Answer
from .estimates import Estimate
from .exact import Context, Exact
from .intervals import Interval, wide_type
from .operands import Namespace, Operand
from .plain import PLAIN

Reference = Callable[..., Sequence[Any]]
"""`(inputs, xp=NumPy's) -> outputs`."""
Columns = Sequence[Any]
"""For each slot an array, or a spec or None if it is not read."""


@np.errstate(all="ignore")
def exact_answers(command: str | Command, inputs: Columns, **params: Any) -> list[Answer | None]:
    """The exact value of each output of an element-wise command.

    `inputs` has an entry for each slot: arrays that broadcast together, and None where a slot is
    not read. The floats among them have one type, which is that of the answers; a truth is 0 or 1
    in it. An output that cannot be had from the inputs is None.
    """
    record = get_command(command)
    reference = reference_of(record, params)
    arrays = [np.asarray(x) for x in inputs if x is not None]
    dtypes = {x.dtype for x in arrays if x.dtype.name in FLOATS} or {x.dtype for x in arrays}
    if len(dtypes) != 1:
        raise DTypeError(f"{record.name}: the oracle takes arrays of one float type")
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    columns = [None if x is None else np.broadcast_to(x, shape).ravel() for x in inputs]
    found = estimates(reference, columns, float_format(*dtypes), math.prod(shape))
    return [_reshaped(estimate.settled(), shape) if estimate else None for estimate in found]


def correctly_rounded(command: str | Command, inputs: Columns, **params: Any) -> list[Array | None]:
    """`exact_answers`, each rounded to the inputs' type."""
    answers = exact_answers(command, inputs, **params)
    return [answer.rounded if answer else None for answer in answers]


def reference_of(command: Command, params: Mapping[str, Any]) -> Reference:
    """An element-wise command's reference, with its parameters."""
    reference = command.reference
    if reference is None or not command.elementwise:
        lacking = "a reference=" if command.elementwise else "elementwise=True"
        raise ArgumentError(f"{command.name}: the oracle needs {lacking} in the declaration")
    bound = bind_params(command.params, params)
    return lambda inputs, xp=PLAIN: reference(xp, list(inputs), **bound)


def estimates(
    reference: Reference, columns: Columns, form: FloatFormat, count: int
) -> list[Estimate | None]:
    """Each output in a float format, from `count` rows of inputs of any types."""
    widest = max([form.dtype, *(x.dtype for x in columns if isinstance(x, np.ndarray))], key=_size)
    intervals = _evaluate(reference, Interval(np.zeros((), wide_type(widest))), columns)

    def exact(slot: int, context: Context, rows: Array) -> Array:
        some = [x[rows] if isinstance(x, np.ndarray) else x for x in columns]
        return np.broadcast_to(_evaluate(reference, Exact(context), some)[slot].numbers, rows.shape)

    return [
        None if interval is None else Estimate(interval, form, count, partial(exact, slot))
        for slot, interval in enumerate(intervals)
    ]


def slacks(reference: Reference, low: Array, high: Array, form: FloatFormat) -> Array:
    """The most ULP that a reference of one input can vary by in float64, between two columns."""
    ends = (low,) if low is high else (low, high)
    x = Interval(*(end.astype(np.float64) for end in ends))
    outputs = (x.lift(y) for y in reference([x], Namespace(x)))
    return np.asarray(np.max([Estimate(y, form, len(low)).slack for y in outputs], axis=0))


def _size(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize


def _evaluate(reference: Reference, arithmetic: Operand, columns: Columns) -> list[Any]:
    def operand(column: Array) -> Operand:
        values = arithmetic.of(column)
        if column.dtype.name not in FLOATS:
            values.dtype = column.dtype
        return values

    inputs = [operand(x) if isinstance(x, np.ndarray) else x for x in columns]
    outputs = reference(inputs, Namespace(arithmetic))
    return [None if y is None else arithmetic.lift(y) for y in outputs]


def _reshaped(answer: Answer, shape: tuple[int, ...]) -> Answer:
    parts = {name: getattr(answer, name).reshape(shape) for name in ("units", "rest", "exponent")}
    return attrs.evolve(answer, **parts)
