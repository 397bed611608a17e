"""Convolutions as contractions. The windows are strides over the image, which is never unfolded.

Here an image has the axes (image, group, channel, *spatial), and filters have (group, filter,
channel, *spatial). Both are views of the caller's arrays.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...registry.calls import Call
from ...registry.dtypes import FLOATS
from ...registry.specs import TensorSpec
from ...runtime.cpu.copying import as_dense
from ...runtime.cpu.levels import Target
from ...runtime.kernels import Builds, Epilogue
from ...runtime.runners import PythonRunner, Runner
from ...runtime.tensors import Array
from .contraction import Contraction, working_type
from .kernels import ContractionKernel, operand_types
from .padding import Padding
from .windows import Window, channels_first, image_of, windows_over

# Groups with fewer filters than this go side by side in a vector, if there are enough groups.
FEW_FILTERS = 8
ENOUGH_GROUPS = 4
MANY_CHANNELS = 32

Arrays = tuple[Any, ...]


class Geometry(NamedTuple):
    """The sizes of a convolution. Channels and filters are counted within one group."""

    images: int
    groups: int
    channels: int
    filters: int
    axes: Sequence[Window]
    format: str


class Options(NamedTuple):
    """What a `Contraction` needs beside its axes."""

    dtypes: Sequence[Any]
    target: Target
    constants: int
    epilogue: Epilogue | None


class Correlation:
    """The sums of an image's windows times filters, or `of_filters`, times a result's gradient."""

    def __init__(self, sizes: Geometry, options: Options, of_filters: bool = False) -> None:
        dtypes, target, constants, epilogue = options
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
        elif epilogue:
            others = len(epilogue.inputs) + len(epilogue.outputs) - 1
            axes = [(role, size, places + places[2:3] * others) for role, size, places in axes]
        dtypes = [self.pad.dtype if self.pad.copies else dtypes[0], *dtypes[1:]]
        self.contraction = Contraction(axes, dtypes, target, constants, lanes, epilogue)

    def __call__(self, inputs: Arrays, outputs: Arrays) -> None:
        self.contraction((self.pad(inputs[0]), *inputs[1:]), outputs)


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

    def __init__(self, sizes: Geometry, options: Options) -> None:
        correlation = partial(Correlation, options=options)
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

    def __call__(self, inputs: Arrays, outputs: Arrays) -> None:
        result, filters, bias = inputs
        filters = filters.swapaxes(1, 2)
        for correlate, taps, elements in self.parts:
            correlate((result, filters[taps], bias), (outputs[0][elements],))


class Convolution(ContractionKernel):
    """Gives one of "image", "filters" and "result" from the other two, which are its inputs."""

    def __init__(self, parts: tuple[str, str, str], target: Target) -> None:
        super().__init__(target)
        self.parts = parts

    def takes_epilogue(self, call: Call, tensors: Sequence[TensorSpec]) -> bool:
        rank = len(call.outputs.required(0).shape)
        fits = self.parts[2] == "result" and all(len(spec.shape) <= rank for spec in tensors)
        return fits and super().takes_epilogue(call, tensors)

    def tailor(self, call: Call, reads: int, constants: int, epilogue: Epilogue | None) -> Runner:
        format, groups = call.params["format"], call.params["group"]
        specs = call.inputs.required(0), call.inputs.required(1), call.outputs.required(0)
        shapes = {part: spec.shape for part, spec in zip(self.parts, specs, strict=True)}
        image, filters = (image_of(shapes[part], format, part) for part in ("image", "filters"))
        axes = windows_over(image.sizes, filters.sizes, call.params)
        sizes = Geometry(
            image.images, groups, filters.channels, filters.images // groups, axes, format
        )
        options = Options(operand_types(call), self.target, constants & 0b10, epilogue)
        run: Callable[[Arrays, Arrays], None]
        if self.parts[2] == "image":
            run = Transposition(sizes, options)
        else:
            run = Correlation(sizes, options, of_filters=self.parts[2] == "filters")
        first, second, third = (_grouper(shapes[part], part, format, groups) for part in self.parts)
        shape: Any = specs[2].shape
        slots = len(call.inputs)
        bias_shape = groups, image_of(shape, format, "y").channels // groups
        # The terms go by channel and then by tap, so channels-last filters would pack slowly.
        reorders = format == "NHWC" and self.parts[2] == "result" and not options.constants
        reorders &= filters.channels >= MANY_CHANNELS

        def kernel(inputs: Arrays, outputs: Arrays) -> None:
            bias = inputs[2].reshape(bias_shape) if options.dtypes[3] else None
            others = [third(np.broadcast_to(x, shape)) for x in inputs[slots:]]
            factor = second(inputs[1])
            if reorders:
                factor = as_dense(factor, specs[1].dtype, self.target)
            run((first(inputs[0]), factor, bias, *others), tuple(map(third, outputs)))

        counts = (len(epilogue.inputs), len(epilogue.outputs)) if epilogue else (0, 1)
        return PythonRunner(kernel, slots + counts[0], counts[1], {})


def _grouper(shape: Any, part: str, format: str, groups: int) -> Callable[[Array], Array]:
    """Gives the view that has an axis for the groups. Splitting an axis never copies."""
    images, channels, sizes = image_of(shape, format, part)
    leading = images, groups, channels // groups
    if part == "filters":
        leading = groups, images // groups, channels
    order = channels_first(len(shape), format)
    grouped: Any = (*leading, *sizes)
    return lambda x: x.reshape(shape).transpose(order).reshape(grouped)


convolution_forward = Builds(Convolution, ("image", "filters", "result"))
convolution_transpose_forward = Builds(Convolution, ("result", "filters", "image"))
convolution_filter_forward = Builds(Convolution, ("image", "result", "filters"))
