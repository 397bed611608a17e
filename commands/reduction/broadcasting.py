"""Broadcasting."""

from typing import TYPE_CHECKING, Any

from ...graph.derivatives import Derivative
from ...registry.catalog import ops
from ...registry.declare import register_command
from ...registry.dtypes import DTYPES
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs, backward_from_gradient
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.shapes import broadcast_shapes, may_stretch
from ...registry.specs import Shape, TensorSpec, as_shape
from ..examples import Drawn, any_shape, shape_within
from .common import on_cpu

if TYPE_CHECKING:
    from random import Random


def _stretched_spec(inputs: SlotSpecs, _: SlotSpecs, shape: Shape) -> list[TensorSpec]:
    x = inputs.required(0)
    stretched = broadcast_shapes(x.shape, shape)
    if stretched is None:
        raise ShapeError(f"input x has shape {x.shape}, which does not broadcast with {shape}")
    return [TensorSpec(stretched, x.dtype)]


def _broadcast_example(random: "Random") -> Drawn:
    full = any_shape(random)
    x = TensorSpec(shape_within(random, full), random.choice(DTYPES))
    return [x], {"shape": shape_within(random, full)}


@on_cpu
@register_command(
    inputs="x",
    outputs="y",
    params={"shape": Param(as_shape)},
    dtypes=DTYPES,
    tensor_auto=_stretched_spec,
    moves=True,
    onnx="Expand",
    reference=lambda xp, s, shape: [xp.broadcast_to(s[0], xp.broadcast_shapes(s[0].shape, shape))],
    ulp=0,
    example=_broadcast_example,
)
def broadcast_to_forward() -> None:
    """y = x broadcast with `shape`, both ways: a 1 in `shape` keeps x's dimension."""


def _stretched_gradient_spec(
    inputs: SlotSpecs, outputs: SlotSpecs, shape: Shape
) -> list[TensorSpec]:
    g, x = inputs.required(0), inputs.required(1)
    stretched = broadcast_shapes(x.shape, shape)
    if stretched is None or not may_stretch(g.shape, stretched):
        raise ShapeError(f"input g has shape {g.shape}, not that of x {x.shape} with {shape}")
    return [TensorSpec(x.shape, backward_from_gradient(inputs, outputs)[0].dtype)]


def _stretched_gradient(g: Any, x_spec: TensorSpec, shape: Shape) -> Any:
    """`g` at the result's full size. Like any rule's result, it is then summed down."""
    return ops.broadcast_to(g, shape=broadcast_shapes(x_spec.shape, shape))


@on_cpu
@register_command(
    inputs="g x y",
    outputs="dx",
    reads="g",
    tensor_auto=_stretched_gradient_spec,
    body=Derivative(broadcast_to_forward, _stretched_gradient).body,
)
def broadcast_to_backward() -> Rule:
    """dx = g, summed down to x's shape."""
    return needs("g x", gives="dx")
