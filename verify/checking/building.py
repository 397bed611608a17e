"""Putting a valid call together, from the choices of some source."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from random import Random
from typing import Any, TypeVar

import numpy as np

from ...registry.command import Command
from ...registry.dtypes import FLOATS, INTEGERS
from ...registry.errors import ArgumentError, Error
from ...registry.masks import bits, run
from ...registry.specs import TensorSpec, spec_of
from ...runtime.tensors import Array
from ..domains import Limits, domains
from .cases import Case
from .masks import Masks
from .parameters import options

T = TypeVar("T")

_ORDINARY = np.array([1, 2, 3, 0.5, 1.5, *np.arange(0.25, 4, 0.125)])
_MOST_INDICES = 23
_MOST_SETTINGS = 64
_REFUSALS = (Error, ValueError, LookupError, ArithmeticError, AssertionError, NotImplementedError)
"""How a forward command may turn down a parameter. Any other exception is a fault."""


class UnbuildableError(Exception):
    """These choices make no call that the declaration accepts. It may say why."""


class Source:
    """Makes the choices."""

    def choice(self, options: Sequence[T]) -> T:
        """One of the options."""
        raise NotImplementedError

    def random(self) -> Random:
        """The argument of a declaration's `example`."""
        raise NotImplementedError

    def shapes(self, count: int) -> list[tuple[int, ...]]:
        """Shapes that broadcast together."""
        raise NotImplementedError

    def dtypes(self, names: Sequence[str], count: int) -> list[str]:
        """A type for each input."""
        raise NotImplementedError

    def variation(self, options: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        """Values for some of the parameters."""
        raise NotImplementedError

    def arrays(
        self, specs: Sequence[TensorSpec | None], limits: Mapping[int, Limits], elementwise: bool
    ) -> list[Any]:
        """Values for the inputs."""
        raise NotImplementedError

    def seeds(self, specs: Sequence[TensorSpec | None], elementwise: bool) -> list[Any]:
        """Values for the gradients of the outputs."""
        raise NotImplementedError

    def shape_within(self, full: Sequence[int]) -> tuple[int, ...]:
        """A shape that broadcasts to `full`."""
        kept = full[self.choice(range(len(full) + 1)) :]
        return tuple(self.choice([size, 1]) for size in kept)


def ordinary(choices: Array, dtype: np.dtype[Any]) -> Array:
    """For each byte, a small value that is exact in every type. Zero bytes give ones."""
    if dtype.kind == "b":
        return np.asarray(choices % 2 == 0)
    sizes = _ORDINARY[(choices & 0x7F) % len(_ORDINARY)]
    sizes = np.ceil(sizes) if dtype.kind in "iu" else sizes
    return np.where((choices > 0x7F) & (dtype.kind != "u"), -sizes, sizes).astype(dtype)


def build_case(command: Command, masks: Masks, fixed: Mapping[str, Any], source: Source) -> Case:
    """A call with those masks and the `fixed` parameters. A backward call has its forward call."""
    arity, forward = masks.arity or 0, command.forward if command.is_backward else None
    if forward and forward.inputs.count(arity):
        return _backward_case(command, forward, masks, fixed, source)
    drawn, params = _specs(command, arity, command.is_backward, source)
    params |= fixed
    return _first_accepted(
        _finished(command, masks, arrays, settings, None, source)
        for arrays, settings in _calls(command, arity, drawn, params, source)
    )


def _backward_case(
    command: Command, forward: Command, masks: Masks, fixed: Mapping[str, Any], source: Source
) -> Case:
    arity = masks.arity or 0
    count, results = forward.inputs.count(arity), forward.outputs.count(arity)
    # The forward call has the optional inputs that the backward call names, or gives gradients of.
    absent = forward.inputs.optional(arity) & ~(masks.inputs >> results | masks.outputs)
    outputs = forward.validator.widest(run(count) & ~absent, arity) or 0
    drawn, params = _specs(forward, arity, True, source)
    params |= {name: value for name, value in fixed.items() if name in forward.params}
    origin = _first_accepted(
        Case(forward, _only(arrays, ~absent), outputs, settings)
        for arrays, settings in _calls(forward, arity, drawn, params, source)
    )
    if any(origin.inputs[slot] is None for slot in bits(masks.outputs & run(count))):
        raise UnbuildableError
    ys = _results(origin)
    seeds = source.seeds([None if y is None else spec_of(y) for y in ys], command.elementwise)
    given = {**origin.params, **fixed}
    own = next(_settings(options(command, [*given, *forward.params]), command, source))
    case = _finished(command, masks, [*seeds, *origin.inputs, *ys], given | own, origin, source)
    is_drawn = case.params.keys() - params.keys() - fixed.keys()
    if is_drawn and _raises(case, (ArgumentError, NotImplementedError)):
        raise UnbuildableError
    return case


def _only(arrays: Sequence[Any], mask: int) -> list[Any]:
    return [x if mask >> slot & 1 else None for slot, x in enumerate(arrays)]


def _results(forward: Case) -> Sequence[Array | None]:
    """The check of the forward command reports whatever goes wrong here."""
    try:
        return forward.run()
    except Exception:
        pass
    try:
        return forward.blank_outputs()
    except Exception:
        raise UnbuildableError from None


def _first_accepted(cases: Iterator[Case]) -> Case:
    """The first call whose parameters are not refused. If all are, something else is wrong."""
    last = None
    for case in cases:
        last = last if last and case.refusal else case
        if not case.refusal and not (case.params and _raises(case, _REFUSALS)):
            break
    assert last
    if last.refusal:
        raise UnbuildableError(last.refusal)
    return last


def _raises(case: Case, kinds: tuple[type[Exception], ...]) -> bool:
    try:
        case.run()
    except Exception as error:
        return isinstance(error, kinds)
    return False


def _finished(
    command: Command,
    masks: Masks,
    arrays: Sequence[Any],
    params: Mapping[str, Any],
    origin: Case | None,
    source: Source,
) -> Case:
    """The call with its outputs and a backend."""
    inputs = _only(arrays, masks.inputs)
    if any(inputs[slot] is None for slot in bits(masks.inputs)):
        raise UnbuildableError
    case = Case(command, inputs, masks.outputs, params, forward=origin)
    if case.refusal or (origin and _loses_shapes(case, origin)):
        case = case.but(outputs=_given_outputs(command, masks, origin))
    if origin and case.refusal:
        raise UnbuildableError(case.refusal)
    try:
        return case.but(backend=source.choice(case.backends() or [None]))
    except Exception:
        return case


def _loses_shapes(case: Case, origin: Case) -> bool:
    """Whether the slots that are present leave a gradient without its input's shape."""
    try:
        pairs = zip(case.call.outputs, origin.call.inputs, strict=True)
        return not case.command.elementwise and any(
            a and b and a.shape != b.shape for a, b in pairs
        )
    except Exception:
        return False


def _given_outputs(command: Command, masks: Masks, origin: Case | None) -> list[TensorSpec | None]:
    """Outputs for a call whose inputs do not fix their shape."""
    anything = TensorSpec((2, 3), "float32" if "float32" in command.dtypes else command.dtypes[0])
    likes = origin.call.inputs if origin else [None] * command.outputs.count(masks.arity or 0)
    return _only([like or anything for like in likes], masks.outputs)


def _specs(
    command: Command, arity: int, floats: bool, source: Source
) -> tuple[Sequence[Any], dict[str, Any]]:
    """A spec, or the example's own values, for each input slot; and the example's parameters."""
    if command.example:
        drawn, params = command.example(source.random())
        if floats and not any(x is not None and spec_of(x).dtype in FLOATS for x in drawn):
            raise UnbuildableError
        return command.inputs.spread(list(drawn), arity), dict(params)
    served = {dtype for backend in command.backends for dtype in backend.dtypes} or command.dtypes
    names = [name for name in command.dtypes if name in served and (name in FLOATS or not floats)]
    if not names:
        raise UnbuildableError
    count = command.inputs.count(arity)
    dtypes = source.dtypes(names, count)
    for slot in bits(command.index_mask(arity)):
        dtypes[slot] = source.choice(INTEGERS)
    return list(map(TensorSpec, source.shapes(count), dtypes)), {}


def _calls(
    command: Command, arity: int, drawn: Sequence[Any], params: Mapping[str, Any], source: Source
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Inputs and parameters: first with those that the source draws, then with plainer ones."""
    specs = [x if isinstance(x, TensorSpec) else None for x in drawn]
    values = source.arrays(specs, domains(command, arity), command.elementwise)
    arrays = [
        value if spec or x is None else np.asarray(x)
        for x, spec, value in zip(drawn, specs, values, strict=True)
    ]
    for settings in _settings(options(command, params), command, source):
        settings |= params
        yield _with_indices(command, arity, specs, arrays, settings, source), settings


def _settings(
    choices: Mapping[str, Sequence[Any]], command: Command, source: Source
) -> Iterator[dict[str, Any]]:
    required = {name: values for name, values in choices.items() if command.params[name].required}
    drawn = source.variation(choices)
    yield {name: values[0] for name, values in required.items()} | drawn
    if drawn or required:
        for values in islice(product(*required.values()), _MOST_SETTINGS):
            yield dict(zip(required, values, strict=True))


def _with_indices(
    command: Command,
    arity: int,
    specs: Sequence[TensorSpec | None],
    arrays: Sequence[Any],
    params: Mapping[str, Any],
    source: Source,
) -> list[Any]:
    """The inputs, with indices that lie within axis 0 of their table, or within its `axis`."""
    inputs = list(arrays)
    axis = params.get("axis", command.params["axis"].default if "axis" in command.params else 0)
    for name, indexed in command.indices.items():
        slot, target = (command.inputs.names(arity).index(word) for word in (name, indexed))
        if (spec := specs[slot]) and (table := inputs[target]) is not None:
            sizes = (table.size,) if axis is None else table.shape[axis:][:1]
            if not (rows := sum(sizes)):
                raise UnbuildableError
            possible = [*range(rows), *([] if spec.dtype.startswith("u") else range(-rows, 0))]
            count = min(max(inputs[slot].size, 1), _MOST_INDICES)
            values = np.array([source.choice(possible) for _ in range(count)], spec.dtype)
            inputs[slot] = np.resize(values, inputs[slot].shape)
    return inputs
