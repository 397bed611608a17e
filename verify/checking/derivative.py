"""Holding a backward command against finite differences of its forward command.

No one step suits every value, so each element gets a ladder of steps in proportion to its size.
A step gives four one-sided slopes, and their spread says how far it can be trusted: it is wide at a
kink, at a jump and where the forward command is noisy. A gradient is wrong where two steps agree on
another slope, and no step tells that slope from the gradient's in the gradient's favour.
"""

from typing import Any, NamedTuple

import numpy as np

from ...registry.catalog import BUILTIN, builtin
from ...registry.dtypes import FLOATS
from ...registry.errors import Error
from ...registry.hooks import hook
from ...registry.masks import bits
from ...registry.specs import TensorSpec
from ...runtime.tensors import Array
from ..domains import domains
from ..formats import float_format
from .cases import Case, Results
from .comparing import CheckError, all_within, place
from .references import sum_down

_SIZES = (2.0**-32, 2.0**32)
"""The sizes of the inputs at which gradients are checked."""
_ROUNDINGS = 16
"""The rounding errors that one evaluation of either command is allowed."""
_MULTIPLES = (-1, -0.618, 0.618, 1)
"""Of a step. They have no common measure, so that no period or staircase fits them all."""
_SPREADS = 4
"""How far outside its four slopes a step allows the true one, in spreads."""
_MOST_GROUPS = 24
_FINE_SIZE = 2.0**10
"""Up to this size of an input, a gradient may be off by the rounding of a slope of 1."""


def derivative(case: Case, results: Results) -> bool:
    """Each gradient is the slope of the forward command."""
    if case.forward is None:
        return False
    seeds = case.inputs[: len(case.forward.call.outputs)]
    if all(seed is None for seed in seeds) or _holds_some_constant(case.forward):
        return False
    if not all_within([*seeds, *case.forward.inputs], _SIZES):
        return False
    pair = _in_widest_type(case, case.forward)
    if pair is None:
        return False
    backward, forward = pair
    possible = forward.command.gradient_mask(case.call.arity) & forward.call.input_mask
    gradients: Any = backward.run()
    applied = False
    for slot in bits(possible & case.call.output_mask):
        if gradients[slot].size and forward.inputs[slot].dtype.name in FLOATS:
            applied |= _holds(_Differences(backward, forward, slot, gradients[slot]))
    return applied


def _holds_some_constant(forward: Case) -> bool:
    """Whether the gradient is meant not to be the slope, as a straight-through estimator's is."""
    command, stop = forward.command, builtin("stop_gradient")
    if command.body is None or command.registry is BUILTIN:
        return command is stop
    nodes = hook("trace a body")(forward.call, forward.call.input_mask).nodes
    return any(node.command is stop for node in nodes)


def _in_widest_type(case: Case, origin: Case) -> tuple[Case, Case] | None:
    """The same two calls, where differences keep enough bits."""
    for dtype in ("float64", "float32"):
        if dtype not in origin.command.dtypes or dtype not in case.command.dtypes:
            continue
        forward = origin.but(inputs=_widened(origin.inputs, dtype))
        if forward.refusal:
            continue
        ys = forward.run()
        # A result that a parameter puts in a narrower type has too few bits for any difference.
        if any(y is not None and y.dtype.name in FLOATS and y.dtype != dtype for y in ys):
            continue
        slots = [*_widened(case.inputs[: len(ys)], dtype), *forward.inputs, *ys]
        inputs = [None if old is None else new for old, new in zip(case.inputs, slots, strict=True)]
        outputs = [
            spec and TensorSpec((like or spec).shape, dtype)
            for spec, like in zip(case.call.outputs, forward.call.inputs, strict=True)
        ]
        backward = case.but(inputs=inputs, outputs=outputs)
        if backends := backward.backends():
            return backward.but(backend=case.backend if case.backend in backends else None), forward
    return None


def _widened(arrays: Any, dtype: str) -> list[Any]:
    return [x.astype(dtype) if x is not None and x.dtype.name in FLOATS else x for x in arrays]


class _Step(NamedTuple):
    """What one step says of each group's slope. NaN where it left the function's domain."""

    slope: Array
    spread: Array
    rounding: Array
    flat: Array
    """1 where the result did not move on some side."""

    @property
    def radius(self) -> Array:
        return np.asarray(_SPREADS * self.spread + self.rounding)

    def allows(self, slope: Array) -> Array:
        return np.asarray(abs(slope - self.slope) <= self.radius)


class _Differences:
    """The slopes of sum(g * y) as groups of one input's elements move, each by its `direction`.

    In an element-wise command each element is a group, and all move at once. In another, one group
    moves at a time, and a small input has a group for each element.
    """

    def __init__(self, backward: Case, forward: Case, slot: int, gradient: Array) -> None:
        self.backward, self.forward, self.slot = backward, forward, slot
        self.x = forward.inputs[slot]
        self.format = float_format(self.x.dtype)
        self.elementwise = forward.command.elementwise
        self.count = self.x.size if self.elementwise else min(self.x.size, _MOST_GROUPS)
        self._groups = np.arange(self.x.size).reshape(self.x.shape) % self.count
        self.direction = self._direction()
        self.claimed = self._by_group(gradient * self.direction)
        self._ys: list[Array] = self._outputs(self.x)
        pairs = zip(backward.inputs, forward.call.outputs, strict=False)
        self._seeds = [g.astype(np.float64) for g, y in pairs if g is not None and y]
        self._moved_size = self._by_group(np.nan_to_num(abs(gradient * self.x), posinf=0))
        self._fine = self._by_group(np.clip(abs(self.direction), 1, _FINE_SIZE))

    def _direction(self) -> Array:
        x = self.x.astype(np.float64)
        size = np.where(x == 0, 1, abs(x))
        if limits := domains(self.forward.command, self.forward.call.arity).get(self.slot):
            size = np.minimum(size, 8 * np.minimum(x - limits[0], limits[1] - x))
        if self.count == x.size:
            return np.asarray(size)
        random = np.random.default_rng(0)
        return np.asarray(size * random.uniform(0.5, 1, x.shape) * random.choice([-1, 1], x.shape))

    def _by_group(self, values: Array) -> Array:
        return np.bincount(self._groups.ravel(), np.ravel(values), self.count)

    def _outputs(self, x: Array) -> list[Array]:
        """Those that have a seed. All NaN if the command refuses that input."""
        inputs = self.forward.fresh_inputs()
        inputs[self.slot] = np.asarray(x).astype(self.x.dtype)
        try:
            results = self.forward.run(inputs)
        except (Error, ValueError):
            return [np.full_like(y, np.nan) for y in self._ys]
        pairs = zip(self.backward.inputs, results, strict=False)
        return [y.astype(np.float64) for g, y in pairs if g is not None and y is not None]

    def _total(self, terms: list[Array]) -> Any:
        """Terms like the outputs, summed for each element of an element-wise input, or else all."""
        if not self.elementwise:
            return sum(term.sum() for term in terms)
        full = (np.broadcast_arrays(term, self.x)[0] for term in terms)
        return sum(sum_down(term, self.x.shape).ravel() for term in full)

    def _rise(self, ys: list[Array]) -> Any:
        terms = zip(self._seeds, ys, self._ys, strict=True)
        return self._total([g * (y - here) for g, y, here in terms])

    def _measure(self, offsets: Array, step: float) -> tuple[Any, ...]:
        moved = [self._outputs(self.x + multiple * step * offsets) for multiple in _MULTIPLES]
        slopes = np.array(
            [self._rise(ys) / (x * step) for x, ys in zip(_MULTIPLES, moved, strict=True)]
        )
        sizes = [abs(g * y) for g, y in zip(self._seeds, self._ys, strict=True)]
        if not self.elementwise:
            reached = zip(sizes, self._reached(offsets != 0), moved[0], self._ys, strict=True)
            sizes = [size * (where | (ys != here)) for size, where, ys, here in reached]
        # A result that does not move may have been rounded at the scale of 1, as log(1 + tiny) is.
        flat = (slopes == 0).any(axis=0)
        noise = self._total(sizes) + flat * self._seed_size()
        return slopes.mean(axis=0), np.ptp(slopes, axis=0), noise, flat

    def _reached(self, moving: Array) -> list[Array]:
        """The outputs that depend on some elements, even if they absorb a small step.

        The others add no noise, however large they are.
        """
        try:
            ys = self._outputs(np.where(moving, np.nan, self.x))
        except Exception:
            return [np.ones(y.shape, bool) for y in self._ys]
        return [y != here for y, here in zip(ys, self._ys, strict=True)]

    def _seed_size(self) -> Any:
        sizes = [abs(g) for g in self._seeds]
        return self._total(sizes) if self.elementwise else max(g.max(initial=0) for g in sizes)

    def at(self, step: float, wanted: Array) -> _Step:
        """The slopes of the `wanted` groups, at least, at one step."""
        measured = np.full((4, self.count), np.nan)
        if self.elementwise:
            measured[:] = self._measure(self.direction, step)
        for group in () if self.elementwise else np.flatnonzero(wanted):
            measured[:, group] = self._measure(self.direction * (self._groups == group), step)
        slope, spread, noise, flat = measured
        # Near overflow, a gradient may be infinite though the result is not.
        noise = np.where(noise < self.format.greatest**0.5, noise, np.nan)
        eps = self.format.eps
        rounding = _ROUNDINGS * eps * (noise + self._moved_size) / step
        rounding += _ROUNDINGS * eps * self._seed_size() * self._fine + eps ** (1 / 3) * abs(slope)
        return _Step(slope, spread, rounding, flat)


def _holds(differences: _Differences) -> bool:
    """Raise if a gradient is wrong, and return whether any could be judged."""
    claimed, precision = differences.claimed, differences.format.precision
    ladder = [2.0**-bits for bits in range(4, precision - 8, precision // 13 + 1)]
    middle = differences.at(ladder[len(ladder) // 2], np.ones(differences.count, bool))
    close = (middle.radius <= abs(claimed) / 256) | ((middle.slope == 0) & (claimed == 0))
    confirmed = middle.allows(claimed) & close
    if confirmed.all():
        return True
    steps = _Step(*np.stack([differences.at(step, ~confirmed) for step in ladder], axis=1))
    # A function that is rough at the finest step may have any slope below it.
    smooth = steps.spread[-1] <= steps.rounding[-1]
    steps = _allowing_for_stairs(steps, np.array(ladder)[:, None])
    supports = steps.allows(claimed)
    steady = steps.spread <= abs(steps.slope) / 8 + steps.rounding
    refutes = steady & ~supports
    refutes = refutes[1:] & refutes[:-1]
    refutes &= abs(steps.slope[1:] - steps.slope[:-1]) <= steps.radius[1:] + steps.radius[:-1]
    refutes &= smooth & ~confirmed
    for level, slope in enumerate(steps.slope[1:]):
        wrong = refutes[level] & (~supports | steps.allows(slope)).all(axis=0)
        if wrong.any():
            group = int(wrong.argmax())
            best = np.where(steady & ~supports, steps.radius, np.inf)[:, group].argmin()
            raise CheckError(_complaint(differences, group, steps.slope[best, group]))
    return bool(confirmed.any() or supports.any())


def _allowing_for_stairs(steps: _Step, ladder: Array) -> _Step:
    """A result that stands still at the finest steps moves in stairs, which blur the others."""
    still = np.logical_and.accumulate(steps.flat[::-1] == 1)[::-1]
    tread = (ladder * still).max(axis=0) * ladder[0] / ladder[1]
    return steps._replace(rounding=steps.rounding + 2 * abs(steps.slope) * tread / ladder)


def _complaint(differences: _Differences, group: int, slope: float) -> str:
    x, claimed = differences.x, differences.claimed[group]
    label = differences.backward.call.outputs.label(differences.slot)
    found = f"finite differences of {differences.forward.command.name} give"
    if differences.count < x.size:
        return (
            f"{label} gives a slope of {claimed:.6g} along a random direction, "
            f"but {found} {slope:.6g}"
        )
    at = tuple(map(int, np.unravel_index(group, x.shape)))
    name = differences.forward.command.inputs.names(differences.forward.call.arity)[
        differences.slot
    ]
    scale = differences.direction[at]
    return (
        f"{label}{place(at)} is {claimed / scale:.6g} where {name} = {x[at]:.6g}, "
        f"but {found} {slope / scale:.6g}"
    )
