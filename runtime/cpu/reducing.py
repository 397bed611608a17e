"""Plans a reduction as one pass, or as two."""

from collections.abc import Sequence
from typing import Any, Literal

from ...registry.dtypes import FLOATS
from ...registry.masks import bits
from ..runners import PythonRunner, Runner
from .buffers import empty
from .levels import Target
from .reductions import ReductionLoops, ReductionPass
from .steps import Output, Steps, conversion

Sizes = tuple[int, ...]
Combining = Literal["sum", "product", "maximum", "minimum"]

_EXTREMES = ("maximum", "minimum")
_INNER_TERMS = 256
_TWO_STAGES_FROM = 1 << 15


def reduction_runner(
    steps: Steps, outputs: Sequence[Output], shape: Sizes, reduced: int, combining: Combining
) -> Runner:
    """Reduce each output's value over the axes of `shape` in the mask `reduced`."""
    # A partial product may not fit any array's type, so a product takes one pass.
    inner = reduced if combining == "product" else _inner_axes(shape, reduced)
    if inner == reduced:
        return _one_pass(steps, outputs, shape, reduced, combining)

    partial_shape = tuple(1 if inner >> axis & 1 else size for axis, size in enumerate(shape))
    partials = [Output(i, o.value, total_type(combining, o.dtype)) for i, o in enumerate(outputs)]
    first = _one_pass(steps, partials, shape, inner, combining)
    rest = Steps(steps.target)
    finals = [o._replace(value=rest.input(i, partials[i].dtype)) for i, o in enumerate(outputs)]
    second = reduction_runner(rest, finals, partial_shape, reduced & ~inner, combining)

    def in_two_stages(inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        totals = tuple([empty(partial_shape, partial.dtype) for partial in partials])
        first(inputs, totals)
        second(totals, results)

    return PythonRunner(in_two_stages, steps.slot_count(), outputs[-1].slot + 1, {})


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


def _one_pass(
    steps: Steps, outputs: Sequence[Output], shape: Sizes, reduced: int, combining: Combining
) -> Runner:
    loops = reduction_loops(steps.target, combining)
    terms, endings = [], []
    for output in outputs:
        term = total = total_type(combining, output.dtype)
        value = steps.cast(output.value, total)
        if combining == "sum" and total == "float64":  # these loops widen the terms themselves
            value = steps.narrowest(value)
            term = steps.dtypes[value]
        terms.append(output._replace(value=value))
        casts = [loop for loop, _ in conversion(steps.target, total, output.dtype)]
        endings.append((loops[term], casts))
    return ReductionPass(steps.finish(terms, in_registers=True), shape, reduced, endings)
