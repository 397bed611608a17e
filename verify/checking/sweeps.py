"""Seeded calls that cover what random ones may miss.

Hypothesis favours small and simple values. A gradient can be wrong only in a tail, past a kink,
off a parameter's default or under one way of broadcasting, so each of those gets its turn.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from random import Random
from typing import Any, TypeVar

import numpy as np

from ...registry.command import Command
from ...registry.dtypes import FLOATS, INTEGERS
from ...registry.specs import TensorSpec
from ..domains import Limits, fold
from .building import Source, UnbuildableError, build_case, ordinary
from .cases import Case
from .masks import Masks

T = TypeVar("T")

_ATTEMPTS = 8
_FULL_SHAPES = ((2, 3, 4), (3, 3, 3), (2, 3), (3, 3), (4,))
_KINDS = (FLOATS, FLOATS, ("bool",), FLOATS, INTEGERS)
_ROWS = 512
_SMALL_SHAPE = (2, 3, 4)
_MODERATE = (-6, 8)
_EXTREME = (-30, 30)
"""The exponents of two between which values are spread."""


class _Seeded(Source):
    """Ordinary values. `turn` picks the parameter that is varied and the way to broadcast."""

    def __init__(self, random: Random, turn: int, attempt: int) -> None:
        self._random, self._turn, self._attempt = random, turn, attempt
        self._generator = np.random.default_rng(random.getrandbits(64))

    def choice(self, options: Sequence[T]) -> T:
        return self._random.choice(options)

    def random(self) -> Random:
        return self._random

    def shapes(self, count: int) -> list[tuple[int, ...]]:
        if not count or self._attempt > 1:
            return [self.choice(_FULL_SHAPES)] * count
        pattern, slot = divmod(self._turn, count)
        full, shape = _BROADCASTS[pattern % len(_BROADCASTS)]
        shapes = [self.choice([full, full, self.shape_within(full)]) for _ in range(count)]
        shapes[slot - 1], shapes[slot] = full, shape
        return shapes if count > 1 else [self.choice([full, shape])]

    def dtypes(self, names: Sequence[str], count: int) -> list[str]:
        kind = _KINDS[self._turn % len(_KINDS)] if not self._attempt else FLOATS
        return [self.choice([name for name in names if name in kind] or names)] * count

    def variation(self, options: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        """The defaults, then one parameter at a time twice over, then all at once."""
        round_, step = divmod(self._turn, 4)
        if not options or step == 0:
            return {}
        if step == 3:
            return {name: self.choice(values) for name, values in options.items()}
        value, index = divmod(2 * round_ + step - 1, len(options))
        name = list(options)[index]
        return {name: options[name][value % len(options[name])]}

    def arrays(
        self, specs: Sequence[TensorSpec | None], limits: Mapping[int, Limits], elementwise: bool
    ) -> list[Any]:
        arrays: list[Any] = [
            spec and self._values(spec, slot, len(specs)) for slot, spec in enumerate(specs)
        ]
        return [
            fold(x, limits[slot]) if x is not None and slot in limits else x
            for slot, x in enumerate(arrays)
        ]

    def seeds(self, specs: Sequence[TensorSpec | None], elementwise: bool) -> list[Any]:
        return [spec and self._ordinary(spec) for spec in specs]

    def _values(self, spec: TensorSpec, slot: int, count: int) -> Any:
        return self._ordinary(spec)

    def _ordinary(self, spec: Any) -> Any:
        choices = self._generator.integers(0, 256, math.prod(spec.shape), np.uint8)
        return ordinary(choices, np.dtype(spec.dtype)).reshape(spec.shape)


class _Spread(_Seeded):
    """Values that are spread evenly over their logarithm, in the widest float type."""

    def __init__(self, random: Random, turn: int, attempt: int, elementwise: bool) -> None:
        super().__init__(random, turn, attempt)
        self._shape = (_ROWS,) if elementwise else _SMALL_SHAPE
        self._extreme = random.random() < 0.5

    def shapes(self, count: int) -> list[tuple[int, ...]]:
        return super().shapes(count) if self._attempt > 1 else [self._shape] * count

    def dtypes(self, names: Sequence[str], count: int) -> list[str]:
        return [next((name for name in ("float64", "float32") if name in names), names[0])] * count

    def _values(self, spec: TensorSpec, slot: int, count: int) -> Any:
        if spec.dtype not in ("float64", "float32"):
            return self._ordinary(spec)
        shape: Any = spec.shape
        size = math.prod(shape)
        # One value from each of as many equal strata: no range of signed exponents is left out.
        places = 2 * (self._generator.permutation(size) + self._generator.random(size)) / size - 1
        low, high = _EXTREME if self._extreme and slot == self._turn % count else _MODERATE
        values = np.copysign(np.exp2(low + (high - low) * abs(places)), places)
        return values.astype(spec.dtype).reshape(shape)


def _broadcasts() -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Each shape that broadcasts to one of unequal sizes, then to one whose axes are alike."""
    return [
        (full, shape)
        for full in _FULL_SHAPES[:2]
        for start in (1, 0, 2, 3)
        for shape in product(*((size, 1) for size in full[start:]))
        if shape != full
    ]


_BROADCASTS = _broadcasts()


def seeded_case(
    command: Command,
    masks: Masks,
    fixed: Mapping[str, Any],
    random: Random,
    turn: int,
    spread: bool = False,
) -> Case | str:
    """One call, or why a few attempts gave none. With `spread`, its values reach into the tails."""
    reason = ""
    for attempt in range(_ATTEMPTS):
        source = (
            _Spread(random, turn, attempt, command.elementwise)
            if spread
            else _Seeded(random, turn, attempt)
        )
        try:
            return build_case(command, masks, fixed, source)
        except UnbuildableError as error:
            reason = str(error) or reason
    return reason


def smaller(case: Case, fails: Callable[[Case], bool]) -> Case:
    """As few rows of an element-wise call as halving finds to fail."""
    if not case.command.elementwise:
        return case
    while (rows := _row_count(case)) > 1:
        halves: Iterator[Case] = (
            _rows(case, part) for part in (slice(rows // 2), slice(rows // 2, None))
        )
        if (half := next(filter(fails, halves), None)) is None:
            break
        case = half
    return case


def _row_count(case: Case) -> int:
    calls = (case, case.forward) if case.forward else (case,)
    shapes = {x.shape for call in calls for x in call.inputs if x is not None}
    if len(shapes) != 1 or not isinstance(case.outputs, int):
        return 0
    (shape,) = shapes
    return shape[0] if shape else 0


def _rows(case: Case, part: slice) -> Case:
    inputs = [None if x is None else x[part] for x in case.inputs]
    return case.but(inputs=inputs, forward=case.forward and _rows(case.forward, part))
