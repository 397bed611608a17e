"""Plans a reduction as one pass, or as two."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ...registry.dtypes import FLOATS
from ...registry.masks import bits
from ...scalar.casts import cast, narrowest
from ...scalar.expression import Builder, Value
from ..runners import PythonRunner, Runner
from .buffers import empty
from .levels import Target
from .listing import Output, Source, assemble, conversion, source
from .reductions import ReductionLoops, ReductionPass

Sizes = tuple[int, ...]
Combining = Literal["sum", "product", "maximum", "minimum"]

_EXTREMES = ("maximum", "minimum")
_INNER_TERMS = 256
_TWO_STAGES_FROM = 1 << 15


def reduction_runner(
    target: Target,
    outputs: Sequence[Output],
    shape: Sizes,
    reduced: int,
    combining: Combining,
    stored: Mapping[Value, Source] | None = None,
) -> Runner:
    """Reduce each output's value over the axes of `shape` in the mask `reduced`.

    Values in `stored` are read from input slots, and not computed again.
    """
    if takes_one_pass(shape, reduced, combining):
        return one_pass(target, outputs, reduced, combining, stored)(shape)

    inner = _inner_axes(shape, reduced)
    partial_shape = tuple(1 if inner >> axis & 1 else size for axis, size in enumerate(shape))
    partials = [Output(i, o.value, total_type(combining, o.dtype)) for i, o in enumerate(outputs)]
    first = one_pass(target, partials, inner, combining, stored)(shape)
    rest = Builder()
    finals = [o._replace(value=source(rest, i, partials[i].dtype)) for i, o in enumerate(outputs)]
    second = reduction_runner(target, finals, partial_shape, reduced & ~inner, combining)

    def in_two_stages(inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        totals = tuple([empty(partial_shape, partial.dtype) for partial in partials])
        first(inputs, totals)
        second(totals, results)

    terms = outputs[0].value.builder.finish((output.value.value for output in outputs), stored)
    slots = 1 + max((slot for slot, _ in terms.inputs.values()), default=-1)
    return PythonRunner(in_two_stages, slots, outputs[-1].slot + 1, {})


def takes_one_pass(shape: Sizes, reduced: int, combining: Combining) -> bool:
    """A product always does, since a partial product may not fit any array's type."""
    return combining == "product" or _inner_axes(shape, reduced) == reduced


def total_type(combining: Combining, dtype: str) -> str:
    """The type in which a result of type `dtype` accumulates."""
    if combining in _EXTREMES:
        return dtype
    return "float64" if dtype in FLOATS else "uint64"


def reduction_loops(target: Target, combining: Combining) -> dict[str, ReductionLoops]:
    """The loops of an operation, by the type of the terms that they take."""
    module = "extreme_loops" if combining in _EXTREMES else "reduction_loops"
    loops: dict[str, ReductionLoops] = target.load(f"nnc.runtime.cpu.{module}").LOOPS[combining]
    return loops


def _inner_axes(shape: Sizes, reduced: int) -> int:
    """The axes to reduce first.

    Terms combine in the order of the axes, whatever their layout. Reducing the last axes first
    leaves the pass free to follow memory along the others, as a transposed input needs.
    """
    inner, inner_terms, terms = 0, 1, 1
    for axis in reversed(bits(reduced)):
        terms *= shape[axis]
        if inner_terms < _INNER_TERMS:
            inner, inner_terms = inner | 1 << axis, terms
    return inner if terms >= _TWO_STAGES_FROM else reduced


def one_pass(
    target: Target,
    outputs: Sequence[Output],
    reduced: int,
    combining: Combining,
    stored: Mapping[Value, Source] | None = None,
) -> Callable[[Sizes], Runner]:
    """What makes the runner for any shape that `takes_one_pass`."""
    loops = reduction_loops(target, combining)
    terms, endings = [], []
    for output in outputs:
        term = total = total_type(combining, output.dtype)
        value = cast(output.value, total)
        if total == "float64" and combining not in _EXTREMES:
            # There may be loops that widen the terms themselves.
            narrow = narrowest(value)
            value, term = (narrow, narrow.dtype) if narrow.dtype in loops else (value, term)
        terms.append(output._replace(value=value))
        casts = conversion(target, total, output.dtype)
        endings.append((loops[term], casts))
    listing = assemble(target, terms, True, stored)
    return lambda shape: ReductionPass(listing, shape, reduced, endings)
