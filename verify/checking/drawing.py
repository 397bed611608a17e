"""Hypothesis as the source of a call's choices, so that a failing call shrinks."""

import math
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, TypeVar

import numpy as np

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.dtypes import FLOATS
from ...registry.errors import Error
from ...registry.extras import needs_extra
from ...registry.specs import TensorSpec, spec_of
from ...runtime.tensors import Array
from ..domains import Limits, fold
from ..formats import float_format
from .building import Source, UnbuildableError, build_case, ordinary
from .cases import Case
from .layouts import LAYOUTS
from .masks import Masks, mask_list

with needs_extra("verify"):
    from hypothesis import reject
    from hypothesis import strategies as st

T = TypeVar("T")

_MOST_DRAWN = 23
"""A larger array repeats its values. The period is a prime, so that it meets every lane."""
_SIZES = (1, 2, 3, 2, 3, 4, 5, 0)
_LONG = 67


def valid_masks(command: str | Command) -> st.SearchStrategy[Masks]:
    """Masks that the command accepts."""
    return _one_of(mask_list(command))


def invalid_masks(command: str | Command) -> st.SearchStrategy[Masks]:
    """Masks that the command rejects, some with an output past its last slot."""
    return _one_of(mask_list(command, valid=False))


@st.composite
def specs(
    draw: st.DrawFn, command: str | Command
) -> tuple[list[TensorSpec | None], dict[str, Any]]:
    """Input specs and parameters that the command's tensor-auto accepts."""
    case = draw(cases(command))
    if not isinstance(case.outputs, int):
        reject()
    return [None if x is None else spec_of(x) for x in case.inputs], dict(case.params)


@st.composite
def invalid_specs(
    draw: st.DrawFn, command: str | Command
) -> tuple[list[TensorSpec | None], dict[str, Any]]:
    """Valid specs and parameters with one change that tensor-auto refuses, if there is any."""
    record = get_command(command)
    inputs, params = draw(specs(record))
    refused = []
    for slot, spec in enumerate(inputs):
        for other in _variations(spec) if spec else ():
            changed = [*inputs[:slot], other, *inputs[slot + 1 :]]
            try:
                record.tensor_auto(changed, **params)
            except Error:
                refused.append(changed)
    return draw(_one_of(refused)), params


def layouts(array: Array) -> st.SearchStrategy[Array]:
    """Copies of an array that are Fortran-ordered, reversed, strided, unaligned or byte-swapped."""
    return st.sampled_from(list(LAYOUTS)).map(lambda name: LAYOUTS[name](array))


def operands(
    spec: TensorSpec, domain: Limits | None = None, *, whole_range: bool = False
) -> st.SearchStrategy[Array]:
    """Arrays of a spec, which shrink to ones.

    Their values are small and exact in every type. With `whole_range` they are any bits, with
    zeros, infinities, NaN and subnormals among them.
    """
    shape: Any = spec.shape
    dtype, count = np.dtype(spec.dtype), min(math.prod(shape), _MOST_DRAWN)

    def build(data: bytes) -> Array:
        raw = np.frombuffer(data, np.uint8)
        values = ordinary(raw[:count], dtype)
        if whole_range and dtype.kind != "b":
            values = _any_bits(raw[:count], raw[count:], dtype)
        return np.resize(fold(values, domain) if domain else values, shape)

    size = count * (1 + dtype.itemsize * whole_range)
    return st.binary(min_size=size, max_size=size).map(build)


@st.composite
def cases(
    draw: st.DrawFn,
    command: str | Command,
    masks: Masks | None = None,
    params: Mapping[str, Any] | None = None,
) -> Case:
    """Calls that the declaration accepts, with values. A backward call has its forward call's.

    Parameters are drawn, but for those in `params`.
    """
    record = get_command(command)
    try:
        return build_case(record, masks or draw(valid_masks(record)), params or {}, _Drawn(draw))
    except UnbuildableError:
        reject()


class _Drawn(Source):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def choice(self, options: Sequence[T]) -> T:
        chosen: T = self._draw(_one_of(options))
        return chosen

    def random(self) -> Random:
        return self._draw(st.randoms(use_true_random=False))

    def shapes(self, count: int) -> list[tuple[int, ...]]:
        full = [self.choice(_SIZES) for _ in range(self.choice([1, 2, 3, 0]))]
        if len(full) in (1, 2) and self.choice(range(4)) == 3:
            full[-1] = _LONG
        uneven = self.choice(range(3)) == 2
        return [self.shape_within(full) if uneven else tuple(full) for _ in range(count)]

    def dtypes(self, names: Sequence[str], count: int) -> list[str]:
        weighted = [*[name for name in ("float32", "float64") if name in names] * 3, *names]
        dtype, mixed = self.choice(weighted), self.choice(range(5)) == 4
        return [self.choice(weighted) if mixed else dtype for _ in range(count)]

    def variation(self, options: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        varied = [name for name in options if self.choice([False, True])]
        return {name: self.choice(options[name]) for name in varied}

    def arrays(
        self, specs: Sequence[TensorSpec | None], limits: Mapping[int, Limits], elementwise: bool
    ) -> list[Any]:
        # Only element-wise commands are promised over the whole range.
        whole = elementwise and self.choice([False, True])
        return [
            spec and self._draw(operands(spec, limits.get(slot), whole_range=whole))
            for slot, spec in enumerate(specs)
        ]

    def seeds(self, specs: Sequence[TensorSpec | None], elementwise: bool) -> list[Any]:
        return self.arrays(specs, {}, elementwise)


def _one_of(values: Sequence[Any]) -> st.SearchStrategy[Any]:
    return st.sampled_from(values) if values else st.nothing()


def _variations(spec: TensorSpec) -> list[TensorSpec | None]:
    shapes = [(), (*spec.shape, 7), (7, *spec.shape), (*spec.shape[:-1], 7)]
    return [
        None,
        *(TensorSpec(shape, spec.dtype) for shape in shapes),
        *(TensorSpec(spec.shape, dtype) for dtype in ("int32", "float16", "float64")),
    ]


def _any_bits(choices: Array, raw: Array, dtype: np.dtype[Any]) -> Array:
    unsigned = np.dtype(f"u{dtype.itemsize}")
    values: Array = (raw.view(unsigned) ^ np.ones(1, dtype).view(unsigned)).view(dtype)
    if dtype.name in FLOATS:
        specials = float_format(dtype).specials()
        special = choices > 0xFF - 4 * len(specials)
        values[special] = specials[choices[special] % len(specials)]
    return values
