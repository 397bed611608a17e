"""Holding a call's results against its command's reference."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...registry.dtypes import FLOATS
from ...registry.errors import Error
from ...registry.masks import bits, mask_of
from ...runtime.tensors import Array
from ..formats import float_format
from ..oracle.answers import CORRECTLY_ROUNDED
from ..oracle.evaluating import estimates, reference_of
from ..oracle.plain import PLAIN
from ..unread import unread
from .cases import Case, Results
from .comparing import CheckError, demand_equal, first, is_ordinary, place, roughly


def reference(case: Case, results: Results) -> bool:
    """Results are those of the reference: within the ULP bound where one applies, else roughly."""
    if case.command.reference is None or all(x is None for x in results):
        return False
    if _within_bounds(case, results):
        return True
    exact = not _has_floats(case.call.outputs) and (
        case.loosest_bound() <= CORRECTLY_ROUNDED or not _has_floats(case.call.inputs)
    )
    if not (exact or is_ordinary(case)):
        return False
    errors = []
    for slots in _ways_to_read(case):
        try:
            _compare(case, results, case.command.reference(PLAIN, slots, **case.call.params))
        except Exception as error:
            errors.append(error)
        else:
            return True
    raise next((error for error in errors if isinstance(error, CheckError)), errors[0])


def reference_shapes(case: Case) -> dict[int, tuple[int, ...]]:
    """The shape of each output that the reference fixes. If it raises, `reference` says so."""
    if case.command.reference is None or case.command.elementwise:
        return {}
    for slots in _ways_to_read(case):
        with suppress(Exception):
            outputs = case.command.reference(PLAIN, slots, **case.call.params)
            return {slot: np.shape(y) for slot, y in enumerate(outputs) if y is not None}
    return {}


def sum_down(values: Array, shape: tuple[int, ...]) -> Array:
    """A gradient, summed over the axes along which `shape` was broadcast."""
    padded = (1,) * (values.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(values.sum(axes, values.dtype, keepdims=True)).reshape(shape)


def _has_floats(specs: Sequence[Any]) -> bool:
    return any(spec and spec.dtype in FLOATS for spec in specs)


def _compare(case: Case, results: Results, values: Sequence[Any]) -> None:
    wanted: list[Array | None] = []
    for result, value in zip(results, values, strict=True):
        if result is None or value is None:
            wanted.append(None)
            continue
        if case.command.elementwise:
            value = sum_down(np.broadcast_to(value, case.full_shape), result.shape)
        value = np.asarray(value)
        if result.dtype.kind in "biu" and value.dtype.kind not in "biu" and (value % 1).any():
            raise CheckError(
                f"{case.call.outputs.label(len(wanted))} is {result.dtype}, "
                "but the reference has fractions"
            )
        wanted.append(value.astype(result.dtype))
    demand_equal(case, results, wanted, "against the reference", roughly(case))


def _best_inputs(case: Case) -> dict[int, Any]:
    """By slot, the values that a backward call reads when it is given all of its forward call's."""
    origin, call = case.forward, case.call
    if origin is None:
        return {}
    seeds = case.inputs[: len(origin.call.outputs)]
    slots = [*seeds, *origin.inputs, *origin.run()]
    present = call.input_mask | mask_of(x is not None for x in slots)
    try:
        reads = case.command.reads.needed(present, present, call.output_mask, call.arity)
    except Error:
        return {}
    # A command that does not say what it reads would take all, and so prefers nothing.
    preferred = case.command.reads.preferred(present, call.output_mask, call.arity)
    return {slot: slots[slot] for slot in bits(reads)} if preferred & ~case.reads else {}


def _read_slots(case: Case, values: dict[int, Any]) -> list[Any]:
    """The slots as a reference gets them. None among `values` stands for ones."""
    slots: list[Any] = [
        unread(case.command, slot, case.call.arity, spec)
        for slot, spec in enumerate(case.call.inputs)
    ]
    specs = [spec for spec in (*case.call.outputs, *case.call.inputs) if spec]
    for slot, value in values.items():
        slots[slot] = np.ones((), specs[0].dtype) if value is None else value
    return slots


def _ways_to_read(case: Case) -> Iterator[list[Any]]:
    """The reference's inputs in float64 or in the result's integer type, and then as they are.

    A kernel with no bound may overflow or cross a step where its formula does in the call's types.
    """
    specs = [spec for spec in (*case.call.outputs, *case.call.inputs) if spec]
    common = np.dtype(np.float64 if _has_floats(specs) or not specs else specs[0].dtype)
    indices = case.command.index_mask(case.call.arity)
    own = {slot: case.inputs[slot] for slot in bits(case.reads)}
    for values in (own, *filter(None, [_best_inputs(case)])):
        slots = _read_slots(case, values)
        arrays = [slot for slot, x in enumerate(slots) if isinstance(x, np.ndarray)]
        widened = [
            i for i in arrays if not indices >> i & 1 and np.can_cast(slots[i].dtype, common)
        ]
        floats = [slot for slot in widened if slots[slot].dtype.name in FLOATS]
        for cast in dict.fromkeys([tuple(widened), tuple(floats), ()]):
            yield [
                x.astype(common if slot in cast else x.dtype) if slot in arrays else x
                for slot, x in enumerate(slots)
            ]


def _within_bounds(case: Case, results: Results) -> bool:
    """Measure a call whose outputs all have bounds, if it reads what those bounds are for."""
    if not case.command.elementwise or case.loosest_bound() == math.inf:
        return False
    present = {slot: y for slot, y in enumerate(results) if y is not None}
    slots = _read_slots(case, {slot: case.inputs[slot] for slot in bits(case.reads)})
    read = [x for x in slots if isinstance(x, np.ndarray)]
    dtype, *others = {y.dtype for y in present.values()}
    if others or dtype.name not in FLOATS or not read or not _rounds_once(case, read, dtype):
        return False
    if _best_inputs(case):
        return False
    full = case.full_shape
    columns = [np.broadcast_to(x, full).ravel() if isinstance(x, np.ndarray) else x for x in slots]
    function = reference_of(case.command, case.params)
    for slot, estimate in enumerate(
        estimates(function, columns, float_format(dtype), math.prod(full))
    ):
        if estimate and slot in present:
            found, bound = present[slot], case.bound(slot)
            errors = estimate.measure(found.ravel(), bound).reshape(full)
            if (at := first(errors > bound)) is not None:
                raise CheckError(
                    f"{case.call.outputs.label(slot)}{place(at)} is {found[at]}, not "
                    f"{estimate.settled().rounded.reshape(full)[at]}: {errors[at]:.4g} ULP off, "
                    f"and the bound is {bound:g}"
                )
    return True


def _rounds_once(case: Case, read: Sequence[Array], dtype: np.dtype[Any]) -> bool:
    """Whether the floats have one type, and promotion changes no value on the way to the result."""
    floats = {x.dtype for x in read if x.dtype.name in FLOATS}
    if len(floats) > 1 or (case.command.is_backward and floats != {dtype}):
        return False
    limit = 2 ** float_format(dtype).precision
    return all(x.dtype.name in FLOATS or (abs(x.astype(float)) < limit).all() for x in read)
