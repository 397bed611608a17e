"""Holding a backward command against finite differences of its forward command."""

from typing import Any

import numpy as np

from ...registry.dtypes import FLOATS
from ...registry.masks import bits
from ...registry.specs import TensorSpec
from ...runtime.tensors import Array
from ..formats import float_format
from .cases import Case, Results
from .comparing import CheckError, is_ordinary

_ROUNDINGS = 64
"""The rounding errors that one evaluation of either command is allowed."""


def derivative(case: Case, results: Results) -> bool:
    """Each gradient, along a random direction, is the slope of the forward command."""
    if case.forward is None or not is_ordinary(case):
        return False
    count = len(case.forward.call.outputs)
    if all(seed is None for seed in case.inputs[:count]):
        return False
    pair = _in_widest_type(case, case.forward)
    if pair is None:
        return False
    backward, forward = pair
    possible = forward.command.gradient_mask(case.call.arity) & forward.call.input_mask
    gradients: Any = backward.run()
    slots = [slot for slot in bits(possible & case.call.output_mask) if gradients[slot].size]
    return any([_holds(backward, forward, slot, gradients[slot]) for slot in slots])  # noqa: C419


def _in_widest_type(case: Case, origin: Case) -> tuple[Case, Case] | None:
    """The same two calls, where differences keep enough bits."""
    for dtype in ("float64", "float32"):
        if dtype not in origin.command.dtypes or dtype not in case.command.dtypes:
            continue
        forward = origin.but(inputs=_widened(origin, origin.inputs, dtype))
        if not forward.backends():
            continue
        seeds = _widened(case, case.inputs[: len(forward.call.outputs)], dtype)
        slots = [*seeds, *forward.inputs, *forward.run()]
        inputs = [None if old is None else new for old, new in zip(case.inputs, slots, strict=True)]
        outputs = [
            spec and TensorSpec((like or spec).shape, dtype)
            for spec, like in zip(case.call.outputs, forward.call.inputs, strict=True)
        ]
        backward = case.but(inputs=inputs, outputs=outputs)
        if backends := backward.backends():
            return backward.but(backend=case.backend if case.backend in backends else None), forward
    return None


def _widened(case: Case, arrays: Any, dtype: str) -> list[Any]:
    return [x.astype(dtype) if x is not None and x.dtype.name in FLOATS else x for x in arrays]


def _holds(backward: Case, forward: Case, slot: int, gradient: Array) -> bool:
    x = forward.inputs[slot]
    if x is None or x.dtype.name not in FLOATS:
        return False
    eps = float_format(x.dtype).eps
    step = eps ** (1 / 3)
    random = np.random.default_rng(0)
    direction = random.uniform(0.5, 1, x.shape) * random.choice([-1, 1], x.shape)

    def terms(distance: float) -> Array:
        """g * y for each element of each output, with x moved along the direction."""
        inputs = forward.fresh_inputs()
        inputs[slot] = np.asarray(x + distance * direction).astype(x.dtype)
        pairs = zip(backward.inputs, forward.run(inputs), strict=False)
        products = [g * y.astype(np.float64) for g, y in pairs if g is not None and y is not None]
        return np.concatenate([np.ravel(product) for product in products])

    below, here, above = terms(-step), terms(0), terms(step)
    if not np.isfinite([below, here, above]).all():
        return False  # the step left the domain
    slope, claimed = (above - below).sum() / (2 * step), (gradient * direction).sum()
    # The second difference covers curvature, and is large at a kink, where any slope will do.
    curvature = abs(above - 2 * here + below).sum() / step
    rounding = _ROUNDINGS * eps * (abs(here) + 1).sum() / step
    if not abs(claimed - slope) <= curvature + rounding + step * abs(slope):
        raise CheckError(
            f"{backward.call.outputs.label(slot)} gives a slope of {claimed:.6g} along a random "
            f"direction, but finite differences of {forward.command.name} give {slope:.6g}"
        )
    return True
