"""Holding a call's results against its command's reference."""

import math
from typing import Any

import numpy as np

from ...registry.dtypes import FLOATS
from ...registry.masks import bits
from ...runtime.tensors import Array
from ..oracle.evaluating import exact_answers
from ..oracle.plain import PLAIN
from .cases import Case, Results
from .comparing import CheckError, demand_equal, first, is_ordinary, place, roughly


def reference(case: Case, results: Results) -> bool:
    """Results are those of the reference: within the ULP bound where one applies, else roughly."""
    if case.command.reference is None or all(x is None for x in results):
        return False
    measured = _within_bounds(case, results)
    if measured or (_has_floats(case) and not is_ordinary(case)):
        return measured
    wanted: list[Array | None] = []
    for result, value in zip(results, _evaluate(case), strict=True):
        if result is None or value is None:
            wanted.append(None)
            continue
        if case.command.elementwise:
            value = sum_down(np.broadcast_to(value, _full_shape(case)), result.shape)
        if result.dtype.kind in "iu" and (np.asarray(value) % 1).any():
            raise CheckError(
                f"{case.call.outputs.label(len(wanted))} is {result.dtype}, "
                "but the reference has fractions"
            )
        wanted.append(np.asarray(value).astype(result.dtype))
    demand_equal(case, results, wanted, "against the reference", roughly(case))
    return True


def reference_shapes(case: Case) -> dict[int, tuple[int, ...]]:
    """The shape of each output that the reference fixes."""
    if case.command.reference is None or case.command.elementwise:
        return {}
    return {slot: np.shape(x) for slot, x in enumerate(_evaluate(case)) if x is not None}


def sum_down(values: Array, shape: tuple[int, ...]) -> Array:
    """A gradient, summed over the axes along which `shape` was broadcast."""
    padded = (1,) * (values.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(values.sum(axes, values.dtype, keepdims=True)).reshape(shape)


def _has_floats(case: Case) -> bool:
    return any(spec and spec.dtype in FLOATS for spec in case.call.outputs)


def _full_shape(case: Case) -> tuple[int, ...]:
    shapes: Any = [spec.shape for spec in (*case.call.inputs, *case.call.outputs) if spec]
    return np.broadcast_shapes(*shapes)


def _read_slots(case: Case, dtype: Any) -> list[Any]:
    """The inputs that are read, in `dtype`. The others are None, or a spec if shapes matter."""
    indices = case.command.index_mask(case.call.arity)
    slots: list[Any] = [None if case.command.elementwise else spec for spec in case.call.inputs]
    for slot in bits(case.reads):
        values = np.ones((), dtype) if case.inputs[slot] is None else case.inputs[slot]
        slots[slot] = values.copy() if indices >> slot & 1 else values.astype(dtype)
    return slots


def _evaluate(case: Case) -> Any:
    """The reference in float64, or for integer results in their own type, which wraps."""
    assert case.command.reference
    dtypes = [spec.dtype for spec in case.call.outputs if spec]
    specs = (*case.call.inputs, *case.call.outputs)
    exact = dtypes and not any(spec and spec.dtype in FLOATS for spec in specs)
    slots = _read_slots(case, dtypes[0] if exact else np.float64)
    return case.command.reference(PLAIN, slots, **case.call.params)


def _within_bounds(case: Case, results: Results) -> bool:
    """Measure a call in one float type whose outputs all have bounds, and none is summed."""
    present = {slot: x for slot, x in enumerate(results) if x is not None}
    read = [case.inputs[slot] for slot in bits(case.reads) if case.inputs[slot] is not None]
    dtypes = {x.dtype for x in (*read, *present.values())}
    if not (case.command.elementwise and read and len(dtypes) == 1 and _has_floats(case)):
        return False
    full, bounds = _full_shape(case), {slot: case.bound(slot) for slot in present}
    if any(bound in (None, math.inf) or present[i].shape != full for i, bound in bounds.items()):
        return False
    slots = [x if x is None else np.broadcast_to(x, full) for x in _read_slots(case, *dtypes)]
    for slot, answer in enumerate(exact_answers(case.command, slots, **case.params)):
        if answer and slot in present:
            found, errors = present[slot], answer.ulp_error(present[slot])
            if (at := first(errors > bounds[slot])) is not None:
                raise CheckError(
                    f"{case.call.outputs.label(slot)}{place(at)} is {found[at]}, not "
                    f"{answer.rounded[at]}: {errors[at]:.4g} ULP off, and the bound is "
                    f"{bounds[slot]:g}"
                )
    return True
