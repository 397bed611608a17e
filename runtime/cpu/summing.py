"""Plans a sum as one summing pass, or as two."""

from collections.abc import Sequence
from typing import Any

from ...registry.dtypes import FLOATS
from ...registry.masks import bits
from ..runners import PythonRunner, Runner
from .buffers import empty
from .steps import Output, Steps, conversion
from .sums import SumPass

Sizes = tuple[int, ...]

_INNER_TERMS = 256
_TWO_STAGES_FROM = 1 << 15


def summing_runner(steps: Steps, outputs: Sequence[Output], shape: Sizes, summed: int) -> Runner:
    """Sum each output's value over the axes of `shape` in the mask `summed`."""
    inner = _inner_axes(shape, summed)
    if inner == summed:
        return _sum_pass(steps, outputs, shape, summed)

    partial_shape = tuple(1 if inner >> axis & 1 else size for axis, size in enumerate(shape))
    dtype = _total_type(outputs[0].dtype)
    partials = [Output(index, output.value, dtype) for index, output in enumerate(outputs)]
    first = _sum_pass(steps, partials, shape, inner)
    rest = Steps(steps.target)
    finals = [o._replace(value=rest.input(index, dtype)) for index, o in enumerate(outputs)]
    second = summing_runner(rest, finals, partial_shape, summed & ~inner)

    def in_two_stages(inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        totals = tuple([empty(partial_shape, dtype) for _ in partials])
        first(inputs, totals)
        second(totals, results)

    return PythonRunner(in_two_stages, steps.slot_count(), outputs[-1].slot + 1, {})


def _inner_axes(shape: Sizes, summed: int) -> int:
    """The axes to sum first.

    Terms are added in the order of the axes, whatever their layout. Summing the last axes first
    leaves the pass free to follow memory along the others, as a transposed input needs.
    """
    inner, inner_terms, terms = 0, 1, 1
    for axis in reversed(bits(summed)):
        terms *= shape[axis]
        if inner_terms < _INNER_TERMS:
            inner, inner_terms = inner | 1 << axis, terms
    return inner if terms >= _TWO_STAGES_FROM else summed


def _total_type(dtype: str) -> str:
    return "float64" if dtype in FLOATS else "uint64"


def _sum_pass(steps: Steps, outputs: Sequence[Output], shape: Sizes, summed: int) -> Runner:
    summers = steps.target.load("nnc.runtime.cpu.sum_loops").SUMMERS
    terms, endings = [], []
    for output in outputs:
        total = _total_type(output.dtype)
        value = steps.narrowest(steps.cast(output.value, total))
        terms.append(output._replace(value=value))
        casts = [loop for loop, _ in conversion(steps.target, total, output.dtype)]
        summer = summers.get(steps.dtypes[value], summers[total])
        endings.append((summer, summers[total], casts))
    return SumPass(steps.finish(terms, in_registers=True), shape, summed, endings)
