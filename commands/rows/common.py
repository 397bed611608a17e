"""What the row commands share: types, axes, and tensor-auto for their gradients."""

from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import attrs

from ...registry.catalog import ops
from ...registry.command import Command
from ...registry.dtypes import FLOATS, HALVES
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs, TensorAuto, gradient_specs
from ...registry.shapes import may_equal
from ...registry.specs import TensorSpec, promote
from ..axes import Axes, as_axes, distinct_axes, reduced_shape
from ..examples import any_shape

if TYPE_CHECKING:
    from random import Random

Tensor = Any
"""A symbol, as a body or a derivative rule gets it."""

Declare = Callable[[Callable[..., Any]], Command]

_LARGEST_SPLIT = 2.0**1020


def float_type(specs: Iterable[TensorSpec | None]) -> str:
    """The type that the inputs promote to, or float64 for integers alone."""
    dtype = promote(specs)
    return dtype if dtype in FLOATS else "float64"


def is_narrow(*tensors: Tensor) -> bool:
    """Whether float64 has range and digits to spare for a result of these."""
    return float_type(x.spec for x in tensors if x is not None) in (*HALVES, "float32")


def wide(x: Tensor) -> Tensor:
    """`x` as float64."""
    return x if x.spec.dtype == "float64" and not x.spec.weak else ops.cast(x, dtype="float64")


def working(x: Tensor, narrow: bool) -> Tensor:
    """`x` as float32 if the result is `narrow`, and else as float64."""
    if not narrow:
        return wide(x)
    # A Python number stays weak, so that one which float32 cannot hold is not lost.
    return x if x.spec.weak else ops.cast(x, dtype="float32")


def total(*terms: Tensor) -> Tensor:
    """The sum of the terms that are not None. An absent gradient is zero."""
    present = [term for term in terms if term is not None]
    return ops.ewsum(*present) if len(present) > 1 else present[0] if present else None


def row_sum(x: Tensor, axes: Axes) -> Tensor:
    """The sum of each row in float64, in a shape that broadcasts back.

    A row in several pieces, such as a channel of a batch, is summed piece by piece where it lies.
    """
    rank, reduced = len(x.shape), distinct_axes(axes, len(x.shape))
    last = tuple(takewhile(reduced.__contains__, reversed(range(rank))))
    if 0 < len(last) < len(reduced):
        x = ops.reduce_sum(x, axes=last, keepdims=True, dtype="float64")
    return ops.reduce_sum(x, axes=axes, keepdims=True, dtype="float64")


def accurate_sum(x: Tensor, axes: Axes, narrow: bool) -> Tensor:
    """As `row_sum`. Unless the result is `narrow`, the roundings of the sum are made up for.

    Adding and removing a pivot leaves each term's high part, and those add up exactly.
    """
    if narrow:
        return row_sum(x, axes)
    size = ops.stop_gradient(row_sum(abs(x), axes))
    in_range = size < _LARGEST_SPLIT
    pivot = ops.where(in_range, 4 * size, 0)
    high = ops.stop_gradient((x + pivot) - pivot)
    return ops.where(in_range, row_sum(high, axes) + row_sum(x - high, axes), row_sum(x, axes))


def row_mean(x: Tensor, axes: Axes) -> Tensor:
    """The mean of each row as float64, in a shape that broadcasts back."""
    return row_sum(x, axes) / row_length(x, axes)


def row_max(x: Tensor, axes: Axes) -> Tensor:
    """The maximum of each row, or -inf of an empty one. It only shifts or scales: no gradient."""
    return ops.stop_gradient(ops.reduce_max(x, axes=axes, keepdims=True, allow_empty=True))


def row_length(x: Tensor, axes: Axes) -> Tensor:
    """How many elements a row has: a number, unless a dimension is still a name."""
    count = 1
    for axis in distinct_axes(axes, len(x.shape)):
        count *= x.shape[axis]
    if isinstance(count, int):
        return count
    return ops.size(ops.fill(x, shape=(count,), dtype="uint8"), dtype="float64")


def as_rows(result: Tensor, x: Tensor, axes: Axes, keepdims: bool = True) -> Tensor:
    """A value for each row of `x`, with or without the axes of size 1."""
    return ops.reshape(result, shape=reduced_shape(x.shape, axes, keepdims))


def as_any_axes(axes: Any) -> Axes:
    """An axis, several, or None for all."""
    return None if axes is None else as_axes(axes)


def reduced_spec(inputs: SlotSpecs, _: SlotSpecs, axes: Axes, keepdims: bool) -> list[TensorSpec]:
    """Tensor-auto of a float reduction."""
    x = inputs.required(0)
    return [TensorSpec(reduced_shape(x.shape, axes, keepdims), float_type([x]))]


def row_gradients(forward: Command, alike: Mapping[str, str] | None = None) -> TensorAuto:
    """Tensor-auto of a backward command, which holds every slot against the forward command's.

    `alike` names, for a forward input that may be absent, another slot that has its shape.
    """

    def infer(inputs: SlotSpecs, outputs: SlotSpecs, **params: Any) -> list[TensorSpec]:
        slots = dict(zip(inputs.slots.names(), inputs, strict=True))
        operands = [
            slots[name] or given or slots.get((alike or {}).get(name, ""))
            for name, given in zip(forward.inputs.names(), outputs, strict=True)
        ]
        count = forward.outputs.count()
        results = forward.infer(
            SlotSpecs.of(operands, "input", forward.inputs, 0),
            SlotSpecs.of([None] * count, "output", forward.outputs, 0),
            **params,
        )
        for index, result in enumerate(results):
            for slot in (index, len(inputs) - count + index):
                if result and (spec := inputs[slot]) and not may_equal(spec.shape, result.shape):
                    raise ShapeError(
                        f"{inputs.label(slot)} has shape {spec.shape}, but must have {result.shape}"
                    )
        filled = [*inputs[:count], *operands, *inputs[-count:]]
        specs = gradient_specs(SlotSpecs.of(filled, "input", inputs.slots, 0), outputs, ())
        return [
            attrs.evolve(spec, shape=operand.shape) if operand else spec
            for spec, operand in zip(specs, operands, strict=True)
        ]

    return infer


def example_rows(random: "Random", min_size: int = 0) -> tuple[TensorSpec, tuple[int, ...]]:
    """A float tensor, and some of its axes."""
    shape = any_shape(random, min_rank=1, min_size=min_size)
    axes = [axis for axis in range(-len(shape), 0) if random.random() < 0.4]
    return TensorSpec(shape, random.choice(FLOATS)), tuple(axes or [-1])
