"""Cutting boxes out of tensors, and putting them into others."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.dimensions import MAX_DIMENSION, Dimension, as_integer, maximum, minimum
from ...registry.dtypes import DTYPES, FLOATS
from ...registry.errors import ArgumentError, DTypeError, ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.rules import needs
from ...registry.shapes import may_equal, may_stretch
from ...registry.specs import Shape, TensorSpec, promote
from ..axes import Axes, as_axes, as_axis, distinct_axes, from_front, listed
from ..examples import Drawn, any_shape, shape_within
from ..gradient_specs import gradients_of
from .common import movement, on_cpu

if TYPE_CHECKING:
    from random import Random

Bounds = tuple[Dimension | None, ...]


def _as_bounds(bounds: Any) -> Bounds:
    return listed(lambda bound: None if bound is None else as_integer(bound), bounds)


def _as_steps(steps: Any) -> tuple[int, ...]:
    checked = listed(lambda step: 1 if step is None else as_axis(step), steps)
    if 0 in checked:
        raise ValueError("a step cannot be 0")
    return checked


_SLICE_PARAMS = {
    "starts": Param(_as_bounds),
    "ends": Param(_as_bounds),
    "axes": Param(as_axes, None),
    "steps": Param(_as_steps, None),
}


def slices(rank: int, starts: Bounds, ends: Bounds, axes: Axes, steps: Axes) -> tuple[Any, ...]:
    """The NumPy index for a slice's parameters. Its last entry keeps a 0-d array an array."""
    axes = tuple(range(len(starts))) if axes is None else axes
    steps = (1,) * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ArgumentError("parameters starts, ends, axes and steps must have the same length")
    cuts = dict(zip(distinct_axes(axes, rank), map(slice, starts, ends, steps), strict=True))
    return *(cuts.get(axis, slice(None, None, 1)) for axis in range(rank)), ...


def _slice_length(size: Any, cut: Any) -> Any:
    """As `len(range(size)[cut])`, where the size and the bounds may be expressions."""
    if not any(isinstance(each, str) for each in (size, cut.start, cut.stop)):
        return len(range(size)[cut])
    low, high = (0, size) if cut.step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= MAX_DIMENSION:  # ONNX's way to say "the end"
            return high if bound > 0 else low
        if isinstance(bound, int):
            return maximum(bound + size, low) if bound < 0 else minimum(bound, high)
        is_negative = minimum(maximum(-bound, 0), 1)
        return minimum(maximum(bound + is_negative * size, low), high)

    if cut.step > 0:
        span = clamped(cut.stop, high) - clamped(cut.start, low)
    else:
        span = clamped(cut.start, high) - clamped(cut.stop, low)
    return (maximum(span, 0) + (abs(cut.step) - 1)) // abs(cut.step)


def _sliced_shape(shape: Shape, **params: Any) -> Shape:
    return tuple(map(_slice_length, shape, slices(len(shape), **params)))


def _sliced_spec(inputs: SlotSpecs, _: SlotSpecs, **params: Any) -> list[TensorSpec]:
    x = inputs.required(0)
    return [TensorSpec(_sliced_shape(x.shape, **params), x.dtype)]


def _sliced_view(array: Any, **params: Any) -> Any:
    return array[slices(array.ndim, **params)]


def _slice_example(random: "Random") -> Drawn:
    shape = any_shape(random)
    rank = len(shape)
    axes = random.sample(range(-rank, 0), random.randint(0, rank))
    bounds = [None, None, None, *range(-5, 6, 2), 0, 2]
    return [TensorSpec(shape, random.choice(DTYPES))], {
        "starts": tuple(random.choice(bounds) for _ in axes),
        "ends": tuple(random.choice(bounds) for _ in axes),
        "axes": tuple(axes),
        "steps": tuple(random.choice([1, 1, 2, -1, -2]) for _ in axes),
    }


@on_cpu
@movement(
    inputs="x",
    params=_SLICE_PARAMS,
    tensor_auto=_sliced_spec,
    view=_sliced_view,
    selects=True,
    onnx="Slice",
    reference=lambda xp, s, **params: [_sliced_view(s[0], **params)],
    example=_slice_example,
)
def slice_forward() -> None:
    """y = x[start:end:step] along each of `axes` (by default, the first few), as in Python."""


register_derivative(
    slice_forward,
    lambda g, x_spec, starts, ends, axes, steps: ops.slice_scatter(
        ops.fill(g, shape=x_spec.shape), g, starts=starts, ends=ends, axes=axes, steps=steps
    ),
    tensor_auto=gradients_of(slice_forward),
)


def _scattered_spec(inputs: SlotSpecs, _: SlotSpecs, **params: Any) -> list[TensorSpec]:
    x, updates = inputs.required(0), inputs.required(1)
    shape = _sliced_shape(x.shape, **params)
    if not may_stretch(updates.shape, shape):
        raise ShapeError(
            f"input updates has shape {updates.shape}, which does not broadcast to {shape}, "
            "the shape of the slice"
        )
    if x.dtype not in FLOATS and updates.dtype in FLOATS:
        raise DTypeError(f"input updates is {updates.dtype}, but x is {x.dtype}")
    return [x]


def _scattered(xp: Any, slots: Sequence[Any], **params: Any) -> list[Any]:
    y = xp.array(slots[0])
    _sliced_view(y, **params)[...] = slots[1]
    return [y]


def _slice_scatter_example(random: "Random") -> Drawn:
    (x,), params = _slice_example(random)
    assert x
    updates = TensorSpec(shape_within(random, _sliced_shape(x.shape, **params)), x.dtype)
    return [x, updates], params


@on_cpu
@movement(
    inputs="x updates",
    params=_SLICE_PARAMS,
    tensor_auto=_scattered_spec,
    inplace={"y": "x"},
    stored_in={"updates": "x"},
    selects=True,
    reference=_scattered,
    ulp=0.5,
    example=_slice_scatter_example,
)
def slice_scatter_forward() -> None:
    """y = x with a slice replaced by updates, which broadcast to it and take x's type."""


register_derivative(
    slice_scatter_forward,
    {
        "x": lambda g, starts, ends, axes, steps: ops.slice_scatter(
            g, 0, starts, ends, axes, steps
        ),
        "updates": lambda g, starts, ends, axes, steps: ops.slice(g, starts, ends, axes, steps),
    },
)


def _joined_spec(inputs: SlotSpecs, _: SlotSpecs, axis: int) -> list[TensorSpec]:
    shape: list[Any] = list(inputs.required(0).shape)
    axis = from_front(axis, len(shape))
    for slot in range(1, len(inputs)):
        other = inputs.required(slot).shape
        if not may_equal(other, (*shape[:axis], *other[axis : axis + 1], *shape[axis + 1 :])) or (
            len(other) != len(shape)
        ):
            raise ShapeError(
                f"{inputs.label(slot)} has shape {other}, but must match "
                f"{inputs.required(0).shape}, that of x, on every axis but {axis}"
            )
        length = shape[axis] + other[axis]
        shape = [b if isinstance(b, int) else a for a, b in zip(shape, other, strict=True)]
        shape[axis] = length
    return [TensorSpec(shape, promote(inputs))]


def _concat_example(random: "Random") -> Drawn:
    shape, dtype = any_shape(random, min_rank=1), random.choice(DTYPES)
    axis = random.randrange(len(shape))
    sizes = [random.randint(0, 3) for _ in range(random.randint(1, 4))]
    return [TensorSpec((*shape[:axis], size, *shape[axis + 1 :]), dtype) for size in sizes], {
        "axis": axis - random.choice([0, len(shape)])
    }


@on_cpu
@movement(
    inputs="x more*",
    aliases=("concatenate",),
    takes_list=True,
    params={"axis": Param(as_axis, 0)},
    tensor_auto=_joined_spec,
    moves=True,
    onnx="Concat",
    reference=lambda xp, s, axis: [xp.concatenate(s, axis)],
    ulp=0.5,
    example=_concat_example,
)
def concat_forward() -> None:
    """y = the inputs joined along `axis`, in their promoted type."""


def _concat_gradients(g: Any, x_spec: Any, more_spec: Sequence[Any], axis: int) -> list[Any]:
    offsets = accumulate((spec.shape[axis] for spec in (x_spec, *more_spec)), initial=0)
    first, *rest = (ops.slice(g, start, end, axis) for start, end in pairwise(offsets))
    return [first, rest]


register_derivative(
    concat_forward,
    _concat_gradients,
    masks=needs("g", gives="dx dmore*"),
    tensor_auto=gradients_of(concat_forward),
)
