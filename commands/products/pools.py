"""Pooling, and the commands that give its gradients."""

from typing import Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.declare import register_command
from ...registry.dtypes import FLOATS
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.shapes import may_equal
from ...registry.specs import Shape, TensorSpec, promote
from ..backends import cpu_backends
from . import references
from .examples import max_pool_example, pool_example
from .gradients import gradient_specs_for, wide_enough
from .windows import (
    OUTPUT_SIZE,
    WINDOW_PARAMS,
    Params,
    image_in,
    image_of,
    integers_from,
    per_axis,
    pool_windows,
    sizes_under,
)

on_cpu = cpu_backends("nnc.commands.products.pooling")

_MAX_PARAMS = {
    "kernel_shape": Param(integers_from(1)),
    **WINDOW_PARAMS,
    "ceil_mode": Param(bool, False),
}
_AVERAGE_PARAMS = _MAX_PARAMS | {"count_include_pad": Param(bool, False)}


def _pooled(specs: SlotSpecs, slot: int, params: Params) -> Shape:
    """The shape of the pool of the image in a slot."""
    image = image_in(specs, slot, params["format"])
    sizes = tuple(axis.windows for axis in pool_windows(image.sizes, params))
    return image._replace(sizes=sizes).shape(params["format"])


def _unpooled(specs: SlotSpecs, slot: int, params: Params) -> Shape:
    """The shape of an image whose pool is in a slot."""
    pooled = image_in(specs, slot, params["format"])
    kernel = per_axis(params, "kernel_shape", len(pooled.sizes))
    sizes = sizes_under(pooled.sizes, kernel, params)
    windows = tuple(axis.windows for axis in pool_windows(sizes, params))
    _expect(specs, slot, pooled._replace(sizes=windows).shape(params["format"]))
    return pooled._replace(sizes=sizes).shape(params["format"])


def _expect(specs: SlotSpecs, slot: int, shape: Shape) -> None:
    spec = specs[slot]
    if spec and not may_equal(spec.shape, shape):
        raise ShapeError(f"{specs.label(slot)} has shape {spec.shape}, but this pool needs {shape}")


def _pool_spec(inputs: SlotSpecs, _: SlotSpecs, **params: Any) -> list[TensorSpec]:
    return [TensorSpec(_pooled(inputs, 0, params), inputs.required(0).dtype)]


def _unpool_spec(inputs: SlotSpecs, _: SlotSpecs, **params: Any) -> list[TensorSpec]:
    return [TensorSpec(_unpooled(inputs, 0, params), inputs.required(0).dtype)]


def _spread_spec(inputs: SlotSpecs, _: SlotSpecs, **params: Any) -> list[TensorSpec]:
    for slot in (0, 2):
        _expect(inputs, slot, _pooled(inputs, 1, params))
    return [TensorSpec(inputs.required(1).shape, promote(inputs))]


def _tangent_spec(inputs: SlotSpecs, _: SlotSpecs, **params: Any) -> list[TensorSpec]:
    _expect(inputs, 0, inputs.required(1).shape)
    _expect(inputs, 2, _pooled(inputs, 1, params))
    return [TensorSpec(inputs.required(2).shape, promote(inputs))]


def _pool_gradient_spec(inputs: SlotSpecs, outputs: SlotSpecs, **params: Any) -> list[TensorSpec]:
    """Where nothing gives the image's shape, it is the one that the windows just fill."""
    side, slot = (inputs, 1) if inputs[1] else (outputs, 0)
    if not side[slot]:
        return gradient_specs_for(inputs, outputs, [_unpooled(inputs, 0, params)])
    for pooled in (0, 2):
        _expect(inputs, pooled, _pooled(side, slot, params))
    return gradient_specs_for(inputs, outputs, [side.required(slot).shape])


def _unpool_gradient_spec(inputs: SlotSpecs, outputs: SlotSpecs, **params: Any) -> list[TensorSpec]:
    shape = _pooled(inputs, 0, params)
    _expect(inputs, 1, shape)
    return gradient_specs_for(inputs, outputs, [shape])


@on_cpu
@register_command(
    inputs="x",
    outputs="y",
    params=_MAX_PARAMS,
    tensor_auto=_pool_spec,
    selects=True,
    reference=references.max_pool,
    example=pool_example(average=False),
)
def max_pool_forward() -> None:
    """ONNX's MaxPool, in 1 to 3 dimensions. NaN wins, and +0 is above -0."""


@on_cpu
@register_command(
    inputs="values x y",
    outputs="z",
    params=_MAX_PARAMS,
    dtypes=FLOATS,
    tensor_auto=_spread_spec,
    no_gradient="x y",
    selects=True,
    reference=references.max_pool_transpose,
    example=max_pool_example(transposed=True),
)
def max_pool_transpose_forward() -> None:
    """Shares each window's value equally among the elements of x that equal y, their maximum."""


@on_cpu
@register_command(
    inputs="values x y",
    outputs="z",
    params=_MAX_PARAMS,
    dtypes=FLOATS,
    tensor_auto=_tangent_spec,
    no_gradient="x y",
    selects=True,
    reference=references.max_pool_tangent,
    example=max_pool_example(transposed=False),
)
def max_pool_tangent_forward() -> None:
    """For each window, the mean of the values at the elements of x that equal y, their maximum."""


@on_cpu
@register_command(
    inputs="x",
    outputs="y",
    params=_AVERAGE_PARAMS,
    dtypes=FLOATS,
    tensor_auto=_pool_spec,
    reference=references.average_pool,
    example=pool_example(average=True),
)
def average_pool_forward() -> None:
    """ONNX's AveragePool, in 1 to 3 dimensions."""


@on_cpu
@register_command(
    inputs="x",
    outputs="y",
    params=_AVERAGE_PARAMS | OUTPUT_SIZE,
    dtypes=FLOATS,
    tensor_auto=_unpool_spec,
    reference=references.average_pool_transpose,
    example=pool_example(average=True, transposed=True),
)
def average_pool_transpose_forward() -> None:
    """The transpose of an average pool with these parameters, on an image of `output_size`."""


def _maximum_gradient(g: Any, x: Any, y: Any, **params: Any) -> Any:
    """x and y only choose among elements, so higher derivatives do not go through them."""
    return max_pool_transpose_forward(g, ops.stop_gradient(x), ops.stop_gradient(y), **params)


def _average_gradient(g: Any, x_spec: TensorSpec, **params: Any) -> Any:
    sizes = image_of(x_spec.shape, params["format"], "a gradient").sizes
    return average_pool_transpose_forward(wide_enough(g, g, x_spec), output_size=sizes, **params)


def _transposed_average_gradient(g: Any, output_size: Any, **params: Any) -> Any:
    return average_pool_forward(g, **params)


register_derivative(
    max_pool_forward,
    _maximum_gradient,
    tensor_auto=_pool_gradient_spec,
    doc="Ties share a window's gradient equally.",
)
register_derivative(
    max_pool_transpose_forward,
    {"values": lambda g, x, y, **params: max_pool_tangent_forward(g, x, y, **params)},
)
register_derivative(
    max_pool_tangent_forward,
    {"values": lambda g, x, y, **params: max_pool_transpose_forward(g, x, y, **params)},
)
register_derivative(average_pool_forward, _average_gradient, tensor_auto=_pool_gradient_spec)
register_derivative(
    average_pool_transpose_forward, _transposed_average_gradient, tensor_auto=_unpool_gradient_spec
)
