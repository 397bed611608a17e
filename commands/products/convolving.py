"""Convolutions as contractions. The windows are strides over the image, which is never unfolded.

Here an image has the axes (image, group, channel, *spatial), and filters have (group, filter,
channel, *spatial). Both are views of the caller's arrays.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from ...registry.calls import Call
from ...registry.dtypes import FLOATS
from ...runtime.cpu.levels import Target
from ...runtime.kernels import Builds, Kernel
from ...runtime.runners import PythonRunner, Runner
from ...runtime.tensors import Array
from .contraction import Contraction, working_type
from .padding import Padding
from .windows import Image, Window, channels_first, image_in, windows_over

# Groups with fewer filters than this go side by side in a vector, if there are enough groups.
FEW_FILTERS = 8
ENOUGH_GROUPS = 4

Arrays = tuple[Any, ...]


class Geometry(NamedTuple):
    """The sizes of a convolution. Channels and filters are counted within one group."""

    images: int
    groups: int
    channels: int
    filters: int
    axes: Sequence[Window]
    format: str


class Correlation:
    """The sums of an image's windows times filters, or `of_filters`, times a result's gradient."""

    def __init__(
        self,
        sizes: Geometry,
        dtypes: Sequence[str],
        target: Target,
        constants: int = 0,
        of_filters: bool = False,
    ) -> None:
        is_float = dtypes[2] in FLOATS
        lanes = is_float and sizes.filters < FEW_FILTERS and sizes.groups >= ENOUGH_GROUPS
        spatial = range(3, 3 + len(sizes.axes))
        order = (0, 1, 2, *spatial) if sizes.format == "NCHW" else (0, *spatial, 1, 2)
        self.pad = Padding(
            (sizes.images, sizes.groups, sizes.channels),
            sizes.axes,
            working_type(dtypes[2]) if is_float else dtypes[0],
            (0, *spatial, 2, 1) if lanes else order,
            lanes,
            target,
        )
        of_window, of_tap = ("depth", "rows") if of_filters else ("rows", "depth")
        of_group, of_filter = ("columns", "batch") if lanes else ("batch", "columns")
        windows = list(zip(spatial, self.pad.axes, strict=True))
        # Each axis has its place in the image, the filters, the result and the bias.
        axes: list[Any] = [
            (of_group, sizes.groups, [(1, 1), (0, 1), (1, 1), (0, 1)]),
            (of_filter, sizes.filters, [None, (1, 1), (2, 1), (1, 1)]),
            (of_window, sizes.images, [(0, 1), None, (0, 1), None]),
            *((of_window, a.windows, [(i, a.stride), None, (i, 1), None]) for i, a in windows),
            (of_tap, sizes.channels, [(2, 1), (2, 1), None, None]),
            *((of_tap, a.taps, [(i, a.dilation), (i, 1), None, None]) for i, a in windows),
        ]
        if of_filters:
            axes = [(role, size, [x, y, w]) for role, size, (x, w, y, _) in axes]
        dtypes = [self.pad.dtype if self.pad.copies else dtypes[0], *dtypes[1:]]
        self.contraction = Contraction(axes, dtypes, target, constants, lanes)

    def __call__(self, image: Array, factor: Array, bias: Array | None, output: Array) -> None:
        self.contraction((self.pad(image), factor, bias), (output,))


class Phase(NamedTuple):
    """Along one axis of a transposed convolution, the elements that the same taps reach."""

    elements: slice
    taps: slice
    window: Window
    """Those taps, last to first, as a plain convolution of the result."""


def _phases(axis: Window) -> Iterator[Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    tap_step = axis.stride // common
    for first_tap in range(min(tap_step, axis.taps)):
        taps = range(first_tap, axis.taps, tap_step)
        before, first = divmod(taps[-1] * axis.dilation - axis.before, axis.stride)
        count = len(range(first, axis.size, axis.stride))
        window = Window(axis.windows, count, len(taps), 1, axis.dilation // common, before, 0)
        if count:
            yield Phase(slice(first, None, axis.stride), slice(taps[-1], None, -tap_step), window)


class Transposition:
    """A transposed convolution, as one plain convolution for each phase of the strides."""

    def __init__(
        self, sizes: Geometry, dtypes: Sequence[str], target: Target, constants: int = 0
    ) -> None:
        correlation = partial(Correlation, dtypes=dtypes, target=target, constants=constants)
        sizes = sizes._replace(channels=sizes.filters, filters=sizes.channels)
        phases = [list(_phases(axis)) for axis in sizes.axes]
        self.parts = [
            (
                correlation(sizes._replace(axes=[phase.window for phase in each])),
                (..., *(phase.taps for phase in each)),
                (..., *(phase.elements for phase in each)),
            )
            for each in product(*phases)
        ]
        reached = [sum(phase.window.windows for phase in each) for each in phases]
        if reached != [axis.size for axis in sizes.axes]:
            # Elements that no tap reaches are windows of no taps.
            everywhere = [Window(axis.windows, axis.size, 0, 0, 1, 0, 0) for axis in sizes.axes]
            self.parts.insert(0, (correlation(sizes._replace(axes=everywhere)), (...,), (...,)))

    def __call__(self, result: Array, filters: Array, bias: Array | None, image: Array) -> None:
        filters = filters.swapaxes(1, 2)
        for correlate, taps, elements in self.parts:
            correlate(result, filters[taps], bias, image[elements])


class Convolution(Kernel):
    """Gives one of "image", "filters" and "result" from the other two, which are its inputs."""

    def __init__(self, parts: tuple[str, str, str], target: Target) -> None:
        self.parts, self.target = parts, target

    def prepare(self, call: Call, reads: int) -> Runner:
        format, groups = call.params["format"], call.params["group"]
        slots = (call.inputs, 0), (call.inputs, 1), (call.outputs, 0)
        shapes = {
            part: image_in(*slot, format) for part, slot in zip(self.parts, slots, strict=True)
        }
        image, filters = shapes["image"], shapes["filters"]
        axes = windows_over(image.sizes, filters.sizes, call.params)
        sizes = Geometry(
            image.images, groups, filters.channels, filters.images // groups, axes, format
        )
        dtypes = [
            spec.dtype for spec in (*call.inputs[:2], *call.outputs, *call.inputs[2:]) if spec
        ]
        run: Callable[..., None]
        if self.parts[2] == "image":
            run = Transposition(sizes, dtypes, self.target)
        else:
            run = Correlation(sizes, dtypes, self.target, of_filters=self.parts[2] == "filters")
        order = channels_first(len(axes) + 2, format)
        first, second, third = (_grouped(shapes[part], part, groups) for part in self.parts)

        def kernel(inputs: Arrays, outputs: Arrays) -> None:
            bias = inputs[2].reshape(third[1:3]) if len(dtypes) > 3 else None
            run(
                inputs[0].transpose(order).reshape(first),
                inputs[1].transpose(order).reshape(second),
                bias,
                outputs[0].transpose(order).reshape(third),
            )

        return PythonRunner(kernel, len(call.inputs), 1, {})


def _grouped(shape: Image, part: str, groups: int) -> tuple[Any, ...]:
    """The shape with an axis for the groups. Splitting an axis never copies."""
    if part == "filters":
        return (groups, shape.images // groups, shape.channels, *shape.sizes)
    return (shape.images, groups, shape.channels // groups, *shape.sizes)


convolution_forward = Builds(Convolution, ("image", "filters", "result"))
convolution_transpose_forward = Builds(Convolution, ("result", "filters", "image"))
convolution_filter_forward = Builds(Convolution, ("image", "result", "filters"))
