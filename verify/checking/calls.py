"""Hypothesis strategies for the masks, specs, layouts, operands and whole calls of any command."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from random import Random
from typing import Any, NamedTuple

import numpy as np

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.dtypes import FLOATS, INTEGERS
from ...registry.errors import ArgumentError, Error
from ...registry.extras import needs_extra
from ...registry.masks import bits, run
from ...registry.specs import TensorSpec, spec_of
from ...runtime.tensors import Array
from ..domains import Limits, domains, fold
from ..formats import float_format
from .cases import Case
from .layouts import LAYOUTS

with needs_extra("verify"):
    from hypothesis import reject
    from hypothesis import strategies as st

MAX_ARITY = 3
"""The most repeated slots that are drawn, unless a command needs more."""

_LISTED_SLOTS = 12
_SAMPLED_MASKS = 256
_MOST_DRAWN = 23
"""A larger array repeats its values. The period is a prime, so that it meets every lane."""
_SIZES = (1, 2, 3, 2, 3, 4, 5, 0)
_LONG = 67
_ORDINARY = np.array([1, 2, 3, 0.5, 1.5, *np.arange(0.25, 4, 0.125)])
_PARAMETERS: dict[Any, Any] = {int: st.integers(1, 3), float: st.sampled_from([1.0, 0.5, 2.0])}


class Masks(NamedTuple):
    """A pair of masks. `arity` is None for a command with no repeated slots."""

    inputs: int
    outputs: int
    arity: int | None


def mask_list(command: str | Command, valid: bool = True) -> list[Masks]:
    """A command's valid or invalid masks: all of them up to 12 slots, and a sample past that."""
    return list(_masks(get_command(command), valid))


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
        values = _ordinary(raw[:count], dtype)
        if whole_range:
            values = _any_bits(raw[:count], raw[count:], dtype)
        return np.resize(fold(values, domain) if domain else values, shape)

    size = count * (1 + dtype.itemsize * whole_range)
    return st.binary(min_size=size, max_size=size).map(build)


@st.composite
def cases(draw: st.DrawFn, command: str | Command, masks: Masks | None = None) -> Case:
    """Calls that the declaration accepts, with values. A backward call has its forward call's."""
    record = get_command(command)
    masks = masks or draw(valid_masks(record))
    assert masks
    arity, forward = masks.arity or 0, record.forward if record.is_backward else None
    origin = None
    if forward and forward.inputs.count(arity):
        origin = draw(_forward_calls(forward, masks))
        params = dict(origin.params)
        params |= draw(_params(record, without=params))
        results = _results(origin)
        # Only element-wise gradients are promised over the whole range.
        whole = record.elementwise and draw(st.booleans())
        seeds = [y if y is None else draw(operands(spec_of(y), whole_range=whole)) for y in results]
        arrays = [*seeds, *origin.inputs, *results]
    else:
        arrays, params = draw(_arguments(record, arity, record.is_backward))
    inputs = [x if masks.inputs >> slot & 1 else None for slot, x in enumerate(arrays)]
    if any(inputs[slot] is None for slot in bits(masks.inputs)):
        reject()
    case = Case(record, inputs, masks.outputs, params, forward=origin)
    try:
        if not _is_accepted(case):
            case = case.but(outputs=_given_outputs(record, masks, origin))
        backends = case.backends()
    except Error:
        reject()
    except Exception:  # a tensor-auto that crashes is a finding, which running the case reports
        return case
    if record.backends and not backends:
        reject()
    return case.but(backend=draw(st.sampled_from(backends))) if backends else case


def _given_outputs(command: Command, masks: Masks, origin: Case | None) -> list[TensorSpec | None]:
    """Outputs for a call whose inputs do not fix their shape."""
    anything = TensorSpec((2, 3), "float32" if "float32" in command.dtypes else command.dtypes[0])
    likes = origin.call.inputs if origin else [None] * command.outputs.count(masks.arity or 0)
    return [(x or anything) if masks.outputs >> slot & 1 else None for slot, x in enumerate(likes)]


def _one_of(values: Sequence[Any]) -> st.SearchStrategy[Any]:
    return st.sampled_from(values) if values else st.nothing()


@lru_cache(256)
def _masks(command: Command, valid: bool) -> tuple[Masks, ...]:
    found: dict[Masks, None] = {}
    for arity in range(_LISTED_SLOTS) if command.variadic else [None]:
        if found and arity and arity > MAX_ARITY:
            break
        for pair in _candidates(command, arity or 0, valid):
            if command.bitmask(*pair, arity) == valid:
                found[Masks(*pair, arity)] = None
    # The fullest calls of two operands come first, as examples shrink towards those.
    return tuple(sorted(found, key=lambda m: (abs((m.arity or 0) - 2), -m.outputs, -m.inputs)))


def _candidates(command: Command, arity: int, valid: bool) -> Iterator[tuple[int, int]]:
    inputs, outputs = command.inputs.count(arity), command.outputs.count(arity) + (not valid)
    if inputs + outputs <= _LISTED_SLOTS:
        yield from product(range(1 << inputs), range(1 << outputs))
        return
    random = Random(0)
    yield run(inputs), run(outputs)
    for _ in range(_SAMPLED_MASKS):
        pair = random.getrandbits(inputs), random.getrandbits(outputs)
        yield (valid and command.validator.nearest(*pair, arity)) or pair


def _variations(spec: TensorSpec) -> list[TensorSpec | None]:
    shapes = [(), (*spec.shape, 7), (7, *spec.shape), (*spec.shape[:-1], 7)]
    return [
        None,
        *(TensorSpec(shape, spec.dtype) for shape in shapes),
        *(TensorSpec(spec.shape, dtype) for dtype in ("int32", "float16", "float64")),
    ]


def _ordinary(choices: Array, dtype: np.dtype[Any]) -> Array:
    sizes = _ORDINARY[(choices & 0x7F) % len(_ORDINARY)]
    sizes = np.ceil(sizes) if dtype.kind in "iu" else sizes
    return np.where((choices > 0x7F) & (dtype.kind != "u"), -sizes, sizes).astype(dtype)


def _any_bits(choices: Array, raw: Array, dtype: np.dtype[Any]) -> Array:
    unsigned = np.dtype(f"u{dtype.itemsize}")
    values: Array = (raw.view(unsigned) ^ np.ones(1, dtype).view(unsigned)).view(dtype)
    if dtype.name in FLOATS:
        specials = float_format(dtype).specials()
        special = choices > 0xFF - 4 * len(specials)
        values[special] = specials[choices[special] % len(specials)]
    return values


def _is_accepted(case: Case) -> bool:
    try:
        return bool(case.call)
    except Error:
        return False


def _results(forward: Case) -> list[Array | None]:
    try:
        return list(forward.run())
    except Exception:  # the check of the forward command reports it
        return forward.blank_outputs()


@st.composite
def _forward_calls(draw: st.DrawFn, forward: Command, masks: Masks) -> Case:
    """A forward call with the optional slots that a backward call names."""
    arity = masks.arity or 0
    count, results = forward.inputs.count(arity), forward.outputs.count(arity)
    absent = forward.inputs.optional(arity) & ~(masks.inputs >> results)
    arrays, params = draw(_arguments(forward, arity, floats=True))
    inputs = [None if absent >> slot & 1 else x for slot, x in enumerate(arrays)]
    outputs = forward.validator.widest(run(count) & ~absent, arity)
    case = Case(forward, inputs, outputs or 0, params)
    try:
        case.blank_outputs()
    except Exception:  # as in _results
        reject()
    return case


@st.composite
def _arguments(
    draw: st.DrawFn, command: Command, arity: int, floats: bool
) -> tuple[list[Any], dict[str, Any]]:
    """An array for each input slot, and the parameters."""
    if command.example:
        drawn, params = _example(command.example, draw(st.randoms(use_true_random=False)), floats)
    else:
        drawn, params = draw(_broadcasting_specs(command, arity, floats)), {}
    params |= draw(_params(command, without=params))
    drawn = command.inputs.spread(drawn, arity)
    limits = domains(command, arity)
    whole = command.elementwise and draw(st.booleans())
    arrays: list[Any] = [
        spec and draw(operands(spec, limits.get(slot), whole_range=whole))
        for slot, spec in enumerate(drawn)
    ]
    for name, indexed in command.indices.items():
        slot, target = (command.inputs.names(arity).index(word) for word in (name, indexed))
        if (spec := drawn[slot]) and (table := arrays[target]) is not None:
            if not (rows := len(table) if table.ndim else 0):
                reject()
            index = st.integers(0 if spec.dtype.startswith("u") else -rows, rows - 1)
            values = draw(st.lists(index, min_size=1, max_size=_MOST_DRAWN))
            arrays[slot] = np.resize(np.array(values, spec.dtype), np.shape(arrays[slot]))
    return arrays, params


def _example(
    example: Callable[[Random], Any], random: Random, floats: bool
) -> tuple[list[TensorSpec | None], dict[str, Any]]:
    drawn, params = example(random)
    if floats and not any(spec and spec.dtype in FLOATS for spec in drawn):
        reject()
    return list(drawn), dict(params)


@st.composite
def _broadcasting_specs(
    draw: st.DrawFn, command: Command, arity: int, floats: bool
) -> list[TensorSpec | None]:
    served = {dtype for backend in command.backends for dtype in backend.dtypes}
    names = [name for name in command.dtypes if name in (served or command.dtypes)]
    names = [name for name in names if name in FLOATS or not floats]
    likely = [name for name in ("float32", "float64") if name in names]
    dtypes = _one_of([*likely * 3, *names])
    full = [draw(st.sampled_from(_SIZES)) for _ in range(draw(st.sampled_from([1, 2, 3, 0])))]
    if len(full) in (1, 2) and draw(st.integers(0, 3)) == 3:
        full[-1] = _LONG
    dtype, mixed, uneven = draw(dtypes), draw(st.integers(0, 4)) == 4, draw(st.integers(0, 2)) == 2
    drawn: list[TensorSpec | None] = []
    for slot in range(command.inputs.count(arity)):
        shape = full
        if uneven:
            kept = full[draw(st.integers(0, len(full))) :]
            shape = [draw(st.sampled_from([size, 1])) for size in kept]
        is_index = command.index_mask(arity) >> slot & 1
        own = draw(st.sampled_from(INTEGERS)) if is_index else draw(dtypes) if mixed else dtype
        drawn.append(TensorSpec(shape, own))
    return drawn


def _params(command: Command, without: Mapping[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    drawn: dict[str, Any] = {}
    for name, param in command.params.items():
        if name in without or not (param.required or param.type is bool):
            continue
        drawn[name] = st.booleans() if param.type is bool else _PARAMETERS.get(param.type)
        if drawn[name] is None:
            raise ArgumentError(f"{command.name}: declare an example= that gives parameter {name}")
    return st.fixed_dictionaries(drawn)
