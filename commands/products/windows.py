"""Where the windows of a convolution or a pool lie, from ONNX's attributes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ...registry.dimensions import as_integer, maximum, minimum
from ...registry.errors import ArgumentError, LimitError, ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import OneOf, Param
from ...registry.specs import Shape

Params = Mapping[str, Any]

LARGEST_ATTRIBUTE = 2**31 - 1
"""This keeps every position within 64 bits."""


class Window(NamedTuple):
    """One axis. Tap t of window i is element `i * stride + t * dilation - before` of the image."""

    size: Any
    windows: Any
    taps: Any
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def span(self) -> Any:
        """The elements from a window's first tap to its last."""
        return (self.taps - 1) * self.dilation + 1


class Image(NamedTuple):
    """A shape in NCHW order. Each filter counts as an image."""

    images: Any
    channels: Any
    sizes: Shape

    def shape(self, format: str) -> Shape:
        """The shape in that format."""
        if format == "NHWC":
            return (self.images, *self.sizes, self.channels)
        return (self.images, self.channels, *self.sizes)


def image_of(shape: Shape, format: str, label: str) -> Image:
    """The parts of a shape in that format."""
    if not 3 <= len(shape) <= 5:
        raise ShapeError(
            f"{label} has shape {shape}, but must be {format}, with 1 to 3 spatial axes"
        )
    if format == "NHWC":
        return Image(shape[0], shape[-1], shape[1:-1])
    return Image(shape[0], shape[1], shape[2:])


def image_in(specs: SlotSpecs, slot: int, format: str) -> Image:
    """The image in a slot. Its tag must not say that it has another format."""
    spec = specs.required(slot)
    if spec.format not in (None, format):
        raise ShapeError(f"{specs.label(slot)} is {spec.format}, but parameter format is {format}")
    return image_of(spec.shape, format, specs.label(slot))


def channels_first(rank: int, format: str) -> tuple[int, ...]:
    """The axes of that format in NCHW order."""
    return (0, rank - 1, *range(1, rank - 1)) if format == "NHWC" else tuple(range(rank))


def channels_last(rank: int, format: str) -> tuple[int, ...]:
    """The axes of that format in NHWC order."""
    return tuple(range(rank)) if format == "NHWC" else (0, *range(2, rank), 1)


def integers_from(least: int, named: bool = False) -> Callable[[Any], tuple[Any, ...]]:
    """A parameter's type: an integer for each axis, or one for all. Sizes may be `named`."""

    def convert(value: Any) -> tuple[Any, ...]:
        several = isinstance(value, Iterable) and not isinstance(value, str)
        values = tuple(map(as_integer, value if several else [value]))
        for each in values:
            if isinstance(each, str) and not named:
                raise TypeError(f"expected integers, not the name {each!r}")
            if isinstance(each, int) and each < least:
                raise ValueError(f"{each} is below {least}")
            if isinstance(each, int) and each > LARGEST_ATTRIBUTE and not named:
                raise LimitError(f"{each} is past the limit of 2**31 - 1")
        return values

    return convert


WINDOW_PARAMS = {
    "strides": Param(integers_from(1), None),
    "pads": Param(integers_from(0), None),
    "auto_pad": Param(OneOf(("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")), "NOTSET"),
    "dilations": Param(integers_from(1), None),
    "format": Param(OneOf(("NCHW", "NHWC")), "NCHW"),
}
OUTPUT_SIZE = {"output_size": Param(integers_from(0, named=True), None)}


def per_axis(params: Params, name: str, count: int, default: Any = None) -> tuple[Any, ...]:
    """A parameter's `count` values."""
    values: tuple[Any, ...] = (default,) if params[name] is None else params[name]
    if len(values) not in (1, count):
        raise ShapeError(f"parameter {name} has {len(values)} values, but this call needs {count}")
    return values * count if len(values) == 1 else values


def _attributes(rank: int, params: Params) -> Iterable[tuple[int, int, int, int]]:
    """Each axis's stride, dilation and two pads."""
    pads = per_axis(params, "pads", 2 * rank, 0)
    if any(pads) and params["auto_pad"] != "NOTSET":
        raise ArgumentError(f"parameter pads cannot go with auto_pad={params['auto_pad']!r}")
    strides, dilations = (per_axis(params, name, rank, 1) for name in ("strides", "dilations"))
    return zip(strides, dilations, pads[:rank], pads[rank:], strict=True)


def _keeps_size(params: Params) -> bool:
    return params["auto_pad"] in ("SAME_UPPER", "SAME_LOWER")


def _ceil_divide(size: Any, part: int) -> Any:
    return (size + part - 1) // part


def windows_over(sizes: Shape, kernel: Shape, params: Params) -> list[Window]:
    """The windows along each spatial axis of an image."""
    axes = zip(sizes, kernel, _attributes(len(sizes), params), strict=True)
    return [_place(Window(size, 0, taps, *rest), params) for size, taps, rest in axes]


def _place(axis: Window, params: Params) -> Window:
    if axis.taps == 0:
        raise ShapeError("the kernel is empty along a spatial axis")
    if _keeps_size(params):
        windows = _ceil_divide(axis.size, axis.stride)
        total = maximum((windows - 1) * axis.stride + axis.span - axis.size, 0)
        before = (total + (params["auto_pad"] == "SAME_LOWER")) // 2
        return axis._replace(windows=windows, before=before, after=total - before)
    room = axis.size + axis.before + axis.after - axis.span
    windows = room // axis.stride + 1
    if params.get("ceil_mode") and params["auto_pad"] == "NOTSET":
        # A last window that would start in the padding after the image is left out.
        windows = _ceil_divide(room, axis.stride) + 1
        starting = _ceil_divide(axis.size + axis.before, axis.stride)
        windows = maximum(windows - 1, minimum(windows, starting))
    if isinstance(windows, int) and windows < (axis.size != 0):
        raise ShapeError(
            f"a window spans {axis.span} elements, but an axis of the image has only "
            f"{axis.size + axis.before + axis.after}, padding included"
        )
    return axis._replace(windows=windows)


def sizes_under(windows: Shape, kernel: Shape, params: Params) -> Shape:
    """The spatial sizes that `output_size` gives, or else those that these windows just fill."""
    if params.get("output_size") is not None:
        return per_axis(params, "output_size", len(windows))
    sizes = []
    for count, taps, (stride, dilation, before, after) in zip(
        windows, kernel, _attributes(len(windows), params), strict=True
    ):
        filled = (count - 1) * stride + (taps - 1) * dilation + 1 - before - after
        sizes.append(count * stride if _keeps_size(params) or count == 0 else maximum(filled, 0))
    return tuple(sizes)


def kernel_between(sizes: Shape, windows: Shape, params: Params) -> Shape:
    """The kernel that `kernel_shape` gives, or else the largest with which these windows fit."""
    if params["kernel_shape"] is not None:
        return per_axis(params, "kernel_shape", len(sizes))
    if _keeps_size(params):
        raise ShapeError("any kernel fits with this auto_pad: give kernel_shape, or a spec for w")
    return tuple(
        maximum((size + before + after - (count - 1) * stride - 1) // dilation + 1, 1)
        for size, count, (stride, dilation, before, after) in zip(
            sizes, windows, _attributes(len(sizes), params), strict=True
        )
    )


def pool_windows(sizes: Shape, params: Params) -> list[Window]:
    """The windows of a pool, whose kernel is a parameter."""
    return windows_over(sizes, per_axis(params, "kernel_shape", len(sizes)), params)
