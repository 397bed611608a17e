"""Convolution, and the two commands that give its gradients.

All three are sums over the same products of an image, filters and a result; each takes two of
these and gives the third. So each one's gradients are the other two.
"""

from collections.abc import Callable
from typing import Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.command import Command
from ...registry.declare import register_command
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.shapes import may_equal
from ...registry.specs import Shape, TensorSpec, promote
from ..backends import cpu_backends
from . import references
from .examples import convolution_example
from .gradients import gradient_specs_for, wide_enough
from .windows import (
    OUTPUT_SIZE,
    WINDOW_PARAMS,
    Image,
    Params,
    channels_last,
    image_in,
    image_of,
    integers_from,
    kernel_between,
    per_axis,
    sizes_under,
    windows_over,
)

on_cpu = cpu_backends("nnc.commands.products.convolving")

_PARAMS = WINDOW_PARAMS | {
    "group": Param(int, 1),
    "kernel_shape": Param(integers_from(1, named=True), None),
}

Parts = dict[str, tuple[str, Image]]
"""The label and shape of some of "image", "filters" and "result"."""


def _complete(parts: Parts, params: Params) -> dict[str, Image]:
    """All three shapes, from any two, checked against each other."""
    format, group = params["format"], params["group"]
    shapes = {part: image for part, (_, image) in parts.items()}
    given = " and ".join(
        f"{label} has shape {image.shape(format)}" for label, image in parts.values()
    )
    image, filters, result = map(shapes.get, ("image", "filters", "result"))
    if len({len(each.sizes) for each in shapes.values()}) > 1:
        raise ShapeError(f"{given}, but their ranks must be equal")
    if group < 1:
        raise ShapeError(f"parameter group is {group}, but must be at least 1")
    if filters and result and not image:
        sizes = sizes_under(result.sizes, filters.sizes, params)
        image = Image(result.images, filters.channels * group, sizes)
    if image and result and not filters:
        kernel = kernel_between(image.sizes, result.sizes, params)
        filters = Image(result.channels, image.channels // group, kernel)
    if not (image and filters):
        return shapes
    if not may_equal((image.channels,), (filters.channels * group,)) or not may_equal(
        (filters.images % group,), (0,)
    ):
        raise ShapeError(
            f"{given}, as {format}: {image.channels} channels and {filters.images} filters of "
            f"{filters.channels} channels do not make {group} equal group{'s' * (group > 1)}"
        )
    if params["kernel_shape"] and not may_equal(
        per_axis(params, "kernel_shape", len(filters.sizes)), filters.sizes
    ):
        raise ShapeError(f"parameter kernel_shape is {params['kernel_shape']}, but {given}")
    axes = windows_over(image.sizes, filters.sizes, params)
    expected = Image(image.images, filters.images, tuple(axis.windows for axis in axes))
    if result and not may_equal(result.shape(format), expected.shape(format)):
        raise ShapeError(
            f"{given}, but the convolution of {image.shape(format)} "
            f"with {filters.shape(format)} has {expected.shape(format)}"
        )
    return {"image": image, "filters": filters, "result": expected}


def _parts(specs: SlotSpecs, names: dict[int, str], format: str) -> Parts:
    present = {slot: part for slot, part in names.items() if specs[slot]}
    return {
        part: (specs.label(slot), image_in(specs, slot, format)) for slot, part in present.items()
    }


def _check_bias(bias: Shape, channels: Any) -> None:
    if not may_equal(bias, (channels,)):
        raise ShapeError(f"input bias has shape {bias}, but the result has {channels} channels")


def _declare(
    inputs: str, first: str, second: str, third: str, params: Any
) -> Callable[..., Command]:
    """Declare the command that takes the parts `first` and `second`, and gives the `third`."""

    def infer(inputs: SlotSpecs, _: SlotSpecs, **params: Any) -> list[TensorSpec]:
        made = _complete(_parts(inputs, {0: first, 1: second}, params["format"]), params)[third]
        for bias in filter(None, inputs[2:]):
            _check_bias(bias.shape, made.channels)
        return [TensorSpec(made.shape(params["format"]), promote(inputs))]

    return register_command(
        inputs=inputs,
        outputs="dw" if third == "filters" else "y",
        params=params,
        tensor_auto=infer,
        reference=getattr(references, f"convolution_{third}"),
        example=convolution_example(first, second, third),
    )


def _gradient_specs(first: str, second: str, third: str) -> Callable[..., list[TensorSpec]]:
    def infer(inputs: SlotSpecs, outputs: SlotSpecs, **params: Any) -> list[TensorSpec]:
        format = params["format"]
        parts = _parts(outputs, {0: first, 1: second}, format)
        parts |= _parts(inputs, {0: third, 1: first, 2: second}, format)
        images = _complete(parts, params)
        shapes = [images[part].shape(format) if part in images else () for part in (first, second)]
        if len(outputs) > 2:
            shapes.append((parts[third][1].channels,))
            for bias in filter(None, inputs[3:4]):
                _check_bias(bias.shape, shapes[2][0])
        return gradient_specs_for(inputs, outputs, shapes)

    return infer


@on_cpu
@_declare("x w bias?", "image", "filters", "result", _PARAMS)
def convolution_forward() -> None:
    """ONNX's Conv, in 1 to 3 dimensions. With format="NHWC", x, w and y have channels last."""


@on_cpu
@_declare("x w bias?", "result", "filters", "image", _PARAMS | OUTPUT_SIZE)
def convolution_transpose_forward() -> None:
    """The transpose of a convolution with these parameters, on an image of `output_size`."""


@on_cpu
@_declare("x dy", "image", "result", "filters", _PARAMS)
def convolution_filter_forward() -> None:
    """The gradient of a convolution's filters, from its image x and its result's gradient dy."""


def _sizes(spec: TensorSpec, params: Params) -> Shape:
    return image_of(spec.shape, params["format"], "a gradient").sizes


def _image(result: Any, filters: Any, spec: TensorSpec, params: Params) -> Any:
    params = {**params, "output_size": _sizes(spec, params)}
    return convolution_transpose_forward(wide_enough(result, filters, spec), filters, **params)


def _filters(image: Any, result: Any, spec: TensorSpec, params: Params) -> Any:
    params = {name: params[name] for name in _PARAMS} | {"kernel_shape": _sizes(spec, params)}
    return convolution_filter_forward(image, wide_enough(result, image, spec), **params)


def _result(image: Any, filters: Any, spec: TensorSpec, params: Params) -> Any:
    params = {name: params[name] for name in _PARAMS}
    return convolution_forward(image, wide_enough(filters, image, spec), **params)


def _bias_gradient(g: Any, format: str) -> Any:
    """With its channels last, g is summed down to the bias as any broadcast gradient is."""
    return ops.transpose(g, axes=channels_last(len(g.shape), format))


register_derivative(
    convolution_forward,
    {
        "x": lambda g, w, x_spec, **params: _image(g, w, x_spec, params),
        "w": lambda g, x, w_spec, **params: _filters(x, g, w_spec, params),
        "bias": _bias_gradient,
    },
    tensor_auto=_gradient_specs("image", "filters", "result"),
)
register_derivative(
    convolution_transpose_forward,
    {
        "x": lambda g, w, x_spec, **params: _result(g, w, x_spec, params),
        "w": lambda g, x, w_spec, **params: _filters(g, x, w_spec, params),
        "bias": _bias_gradient,
    },
    tensor_auto=_gradient_specs("result", "filters", "image"),
)
register_derivative(
    convolution_filter_forward,
    {
        "x": lambda g, dy, x_spec, **params: _image(dy, g, x_spec, params),
        "dy": lambda g, x, dy_spec, **params: _result(x, g, dy_spec, params),
    },
    tensor_auto=_gradient_specs("image", "result", "filters"),
)
