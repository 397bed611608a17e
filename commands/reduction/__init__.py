"""Summing over axes, and its mirror image, broadcasting."""

import operator
from typing import TYPE_CHECKING, Any

from ...registry.declare import register_command
from ...registry.dtypes import NUMBERS
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs, backward_from_gradient, gradient_specs
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.shapes import broadcast_shapes, may_stretch
from ...registry.specs import Shape, TensorSpec, as_shape
from ..backends import cpu_backends
from ..examples import any_shape, shape_within

if TYPE_CHECKING:
    from random import Random

Axes = tuple[int, ...] | None

on_cpu = cpu_backends("nnc.commands.reduction.kernels")


def as_axes(axes: Any) -> tuple[int, ...]:
    """An axis or a sequence of axes."""
    listed = list(axes) if getattr(axes, "ndim", 1) and hasattr(axes, "__iter__") else [axes]
    if any(isinstance(axis, bool) for axis in listed):
        raise TypeError("an axis is an int, not a bool")
    return tuple(map(operator.index, listed))


def summed_axes(axes: Axes, rank: int) -> frozenset[int]:
    """The axes to sum over, counted from the front."""
    if axes is None:
        return frozenset(range(rank))
    for axis in axes:
        if not -rank <= axis < rank:
            raise ShapeError(f"parameter axes: input x has rank {rank}, so no axis {axis}")
    distinct = frozenset(axis % rank for axis in axes)
    if len(distinct) < len(axes):
        raise ShapeError(f"parameter axes: {axes} names an axis twice")
    return distinct


def _summed_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    summed = summed_axes(axes, len(shape))
    if keepdims:
        return tuple(1 if axis in summed else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in summed)


def _sum_spec(inputs: SlotSpecs, _: SlotSpecs, axes: Axes, keepdims: bool) -> list[TensorSpec]:
    x = inputs.required(0)
    return [TensorSpec(_summed_shape(x.shape, axes, keepdims), x.dtype)]


def _sum_gradient_spec(
    inputs: SlotSpecs, outputs: SlotSpecs, axes: Axes, keepdims: bool
) -> list[TensorSpec]:
    g, x = inputs.required(0), inputs.required(1)
    summed = _summed_shape(x.shape, axes, keepdims)
    if not may_stretch(g.shape, summed):
        raise ShapeError(f"input g has shape {g.shape}, but the sum has {summed}")
    return [TensorSpec(x.shape, gradient_specs(inputs, outputs, x.shape)[0].dtype)]


def _sum_example(random: "Random") -> tuple[list[TensorSpec], dict[str, Any]]:
    shape = any_shape(random)
    rank = len(shape)
    chosen = tuple(a - random.choice([0, rank]) for a in range(rank) if random.randint(0, 1))
    params = {"axes": random.choice([None, chosen, chosen]), "keepdims": bool(random.randint(0, 1))}
    return [TensorSpec(shape, random.choice(NUMBERS))], params


@on_cpu
@register_command(
    inputs="x",
    outputs="y",
    params={"axes": Param(as_axes, None), "keepdims": Param(bool, False)},
    tensor_auto=_sum_spec,
    onnx="ReduceSum",
    reference=lambda xp, s, axes, keepdims: [
        xp.sum(s[0], axis=axes, keepdims=keepdims, dtype=s[0].dtype)
    ],
    example=_sum_example,
)
def reduce_sum_forward() -> None:
    """y = the sum of x over `axes` (all by default), in x's dtype."""


@on_cpu
@register_command(inputs="g x y", outputs="dx", reads="g", tensor_auto=_sum_gradient_spec)
def reduce_sum_backward() -> Rule:
    """dx = g, repeated along the summed axes."""
    return needs("g x", gives="dx")


def _stretched_spec(inputs: SlotSpecs, _: SlotSpecs, shape: Shape) -> list[TensorSpec]:
    x = inputs.required(0)
    stretched = broadcast_shapes(x.shape, shape)
    if stretched is None:
        raise ShapeError(f"input x has shape {x.shape}, which does not broadcast with {shape}")
    return [TensorSpec(stretched, x.dtype)]


def _broadcast_example(random: "Random") -> tuple[list[TensorSpec], dict[str, Any]]:
    full = any_shape(random)
    x = TensorSpec(shape_within(random, full), random.choice(NUMBERS))
    return [x], {"shape": shape_within(random, full)}


def _as_sizes(shape: Any) -> Shape:
    sizes = as_shape(shape)
    if any(isinstance(size, str) for size in sizes):
        raise ShapeError(f"{sizes} has a name, and only a tensor can give a name its size")
    return sizes


@on_cpu
@register_command(
    inputs="x",
    outputs="y",
    params={"shape": Param(_as_sizes)},
    tensor_auto=_stretched_spec,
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


@on_cpu
@register_command(inputs="g x y", outputs="dx", reads="g", tensor_auto=_stretched_gradient_spec)
def broadcast_to_backward() -> Rule:
    """dx = g, summed down to x's shape."""
    return needs("g x", gives="dx")
