"""Padding, and with negative widths, cropping."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.dimensions import as_integer, maximum
from ...registry.dtypes import DTYPES
from ...registry.errors import ArgumentError, ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import OneOf, Param
from ...registry.specs import Shape, TensorSpec
from ..axes import Axes, as_axes, distinct_axes, listed
from ..examples import Drawn, any_shape
from ..gradient_specs import gradients_of
from .common import as_value, check_value, movement, on_cpu

if TYPE_CHECKING:
    from random import Random

MODES = ("constant", "reflect", "edge", "wrap")


class Margins(NamedTuple):
    """What happens to one axis: it is cropped at each end, and what is left is padded."""

    crop_before: Any
    crop_after: Any
    before: Any
    after: Any

    def kept(self, size: Any) -> Any:
        """The size after cropping."""
        return size - self.crop_before - self.crop_after


def _as_pads(pads: Any) -> Shape:
    """ONNX's flat form, from that or from NumPy's pairs."""
    entries = listed(lambda entry: listed(as_integer, entry), pads)
    if {len(entry) for entry in entries} not in ({1}, {2}, set()):
        raise ValueError("give a pair for each axis, or the widths before and then those after")
    return tuple(width for side in zip(*entries, strict=True) for width in side)


def _widths(rank: int, pads: Shape, axes: Axes) -> list[tuple[Any, Any]]:
    """The widths before and after every axis."""
    padded = distinct_axes(axes, rank)
    if len(pads) in (1, 2):
        pads = (pads[0],) * len(padded) + (pads[-1],) * len(padded)
    if len(pads) != 2 * len(padded):
        raise ArgumentError(
            f"parameter pads has {len(pads)} widths, but needs two for each of {len(padded)} axes"
        )
    widths = dict(zip(padded, zip(pads, pads[len(padded) :], strict=False), strict=True))
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


def margins(rank: int, pads: Shape, axes: Axes) -> list[Margins]:
    """The margins of every axis."""
    return [
        Margins(*(maximum(width, 0) for width in (-before, -after, before, after)))
        for before, after in _widths(rank, pads, axes)
    ]


def _padded_shape(shape: Shape, pads: Shape, axes: Axes, mode: str = "constant") -> Shape:
    sizes = tuple(
        n + a + b for n, (a, b) in zip(shape, _widths(len(shape), pads, axes), strict=True)
    )
    for axis, (size, sides) in enumerate(zip(shape, margins(len(shape), pads, axes), strict=True)):
        kept = sides.kept(size)
        if isinstance(kept, int) and kept < 0:
            raise ShapeError(f"parameter pads crops axis {axis} by more than its size, {size}")
        if kept == 0 and mode != "constant" and isinstance(sizes[axis], int) and sizes[axis]:
            raise ShapeError(f"axis {axis} of input x is empty, so mode {mode!r} cannot pad it")
    return sizes


def _padded_spec(
    inputs: SlotSpecs, _: SlotSpecs, pads: Shape, axes: Axes, mode: str, value: Any
) -> list[TensorSpec]:
    x = inputs.required(0)
    check_value(value, x.dtype)
    return [TensorSpec(_padded_shape(x.shape, pads, axes, mode), x.dtype)]


def crop_index(shape: Shape, sides: Sequence[Margins]) -> tuple[Any, ...]:
    """The NumPy index of what is left of x after cropping."""
    cuts = (slice(m.crop_before, n - m.crop_after) for n, m in zip(shape, sides, strict=True))
    return *cuts, ...


def _cropped_view(array: Any, pads: tuple[int, ...], axes: Axes, **_: Any) -> Any:
    if any(width > 0 for width in pads):
        return None
    return array[crop_index(array.shape, margins(array.ndim, pads, axes))]


def _padded(xp: Any, s: Sequence[Any], pads: Shape, axes: Axes, mode: str, value: Any) -> list[Any]:
    sides = margins(s[0].ndim, pads, axes)
    kept = s[0][crop_index(s[0].shape, sides)]
    options = {"constant_values": value} if mode == "constant" else {}
    return [xp.pad(kept, [m[2:] for m in sides], mode, **options) if sides else kept]


def _pad_example(random: "Random") -> Drawn:
    mode = random.choice(MODES)
    shape: Any = any_shape(random, min_size=int(mode != "constant"))
    axes = random.sample(range(len(shape)), random.randint(0, len(shape)))
    pads = [random.randint(-(shape[axis] > 2), 5) for axis in 2 * axes]
    params = {"pads": tuple(pads), "axes": tuple(axes), "mode": mode, "value": random.randint(0, 1)}
    return [TensorSpec(shape, random.choice(DTYPES))], params


@on_cpu
@movement(
    inputs="x",
    params={
        "pads": Param(_as_pads),
        "axes": Param(as_axes, None),
        "mode": Param(OneOf(MODES), "constant"),
        "value": Param(as_value, 0),
    },
    tensor_auto=_padded_spec,
    view=_cropped_view,
    selects=True,
    onnx="Pad",
    reference=_padded,
    ulp=0.5,
    example=_pad_example,
)
def pad_forward() -> None:
    """y = x with margins along `axes` (all by default); a negative width crops first.

    `pads` has a (before, after) pair for each axis, or as in ONNX all widths before and then all
    after. One width or one pair serves every axis.
    `mode` is "constant" (with `value`), "reflect", "edge" or "wrap", as in NumPy.
    """


def _unpadded_shape(shape: Shape, pads: Shape, axes: Axes, **_: Any) -> Shape:
    return _padded_shape(shape, tuple(-width for width in pads), axes)


def _pad_gradient(g: Any, x_spec: TensorSpec, pads: Shape, axes: Axes, mode: str) -> Any:
    if mode == "constant":
        return ops.pad(g, pads=[-width for width in pads], axes=axes)
    sides = margins(len(g.shape), pads, axes)
    padded = [axis for axis, m in enumerate(sides) if (m.before, m.after) != (0, 0)]
    for axis in padded:
        # The other modes gather: padding the positions 0, 1, 2... gives their indices.
        kept = sides[axis].kept(x_spec.shape[axis])
        ones = ops.fill(g, value=1, shape=[kept], dtype="int64")
        indices = ops.pad(ops.cumsum(ones, exclusive=True), pads=sides[axis][2:], mode=mode)
        shape = (*g.shape[:axis], kept, *g.shape[axis + 1 :])
        zeros = ops.fill(g, shape=shape, dtype=x_spec.dtype if axis == padded[-1] else "float64")
        g = ops.index_add(zeros, indices, g, axis=axis)
    return ops.pad(g, pads=[m[:2] for m in sides])


register_derivative(
    pad_forward, _pad_gradient, tensor_auto=gradients_of(pad_forward, _unpadded_shape)
)
