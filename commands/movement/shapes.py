"""Commands that keep every element and change only the axes."""

import math
from typing import TYPE_CHECKING, Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.dimensions import as_integer
from ...registry.dtypes import DTYPES
from ...registry.errors import ArgumentError, ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import OneOf, Param
from ...registry.shapes import may_equal
from ...registry.specs import FORMATS, Shape, TensorSpec
from ..axes import Axes, as_axes, distinct_axes, listed
from ..examples import Drawn, any_shape
from ..gradient_specs import gradients_of
from .common import movement, on_cpu

if TYPE_CHECKING:
    from random import Random


def _as_new_shape(shape: Any) -> Shape:
    sizes = listed(as_integer, shape)
    if sizes.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in sizes):
        raise ShapeError(f"{sizes} may have one -1, and no other negative size")
    return sizes


def _reshaped_spec(inputs: SlotSpecs, _: SlotSpecs, shape: Shape) -> list[TensorSpec]:
    x = inputs.required(0)
    count: Any = math.prod(x.shape)
    known: Any = math.prod(size for size in shape if size != -1)
    if -1 in shape and known == 0:
        raise ShapeError(f"parameter shape: any size would serve for the -1 in {shape}")
    result = tuple(count // known if size == -1 else size for size in shape)
    if not may_equal((count,), (math.prod(result),)):
        raise ShapeError(f"input x has shape {x.shape}, which cannot take the shape {shape}")
    return [TensorSpec(result, x.dtype)]


def reshaped_view(array: Any, shape: Shape) -> Any:
    """The array under another shape, or None if its strides do not allow that."""
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return None


def _reshape_example(random: "Random") -> Drawn:
    shape = any_shape(random)
    sizes: list[Any] = random.sample(shape, len(shape))
    cut = random.randint(0, len(sizes))
    merged = -1 if all(sizes) and random.randint(0, 1) else math.prod(sizes[cut:])
    return [TensorSpec(shape, random.choice(DTYPES))], {"shape": (*sizes[:cut], merged)}


@on_cpu
@movement(
    inputs="x",
    params={"shape": Param(_as_new_shape)},
    tensor_auto=_reshaped_spec,
    view=reshaped_view,
    moves=True,
    onnx="Reshape",
    reference=lambda xp, s, shape: [xp.reshape(s[0], shape)],
    example=_reshape_example,
)
def reshape_forward() -> None:
    """y = the elements of x, in C order, under another shape. One size may be -1."""


register_derivative(
    reshape_forward,
    lambda g, x_spec: ops.reshape(g, shape=x_spec.shape),
    tensor_auto=gradients_of(reshape_forward),
)


def permutation(axes: Axes, rank: int) -> tuple[int, ...]:
    """For each axis of a transpose, the axis of x that it is."""
    if axes is None:
        return tuple(reversed(range(rank)))
    if len(axes) != rank:
        raise ShapeError(f"parameter axes: input x has rank {rank}, but {axes} has {len(axes)}")
    return distinct_axes(axes, rank)


def _inverse(axes: Axes, rank: int) -> tuple[int, ...]:
    return tuple(map(permutation(axes, rank).index, range(rank)))


def _permuted(shape: Shape, order: tuple[int, ...]) -> Shape:
    return tuple(shape[axis] for axis in order)


def _transposed_spec(inputs: SlotSpecs, _: SlotSpecs, axes: Axes) -> list[TensorSpec]:
    x = inputs.required(0)
    return [TensorSpec(_permuted(x.shape, permutation(axes, len(x.shape))), x.dtype)]


def _transpose_example(random: "Random") -> Drawn:
    shape = any_shape(random)
    rank = len(shape)
    axes = tuple(axis - random.choice([0, rank]) for axis in random.sample(range(rank), rank))
    return [TensorSpec(shape, random.choice(DTYPES))], {"axes": random.choice([None, axes, axes])}


@on_cpu
@movement(
    inputs="x",
    aliases=("permute_dims",),
    params={"axes": Param(as_axes, None)},
    tensor_auto=_transposed_spec,
    view=lambda array, axes: array.transpose(axes),
    moves=True,
    onnx="Transpose",
    reference=lambda xp, s, axes: [xp.transpose(s[0], axes)],
    example=_transpose_example,
)
def transpose_forward() -> None:
    """y = x with its axes in the order of `axes`; by default, reversed."""


register_derivative(
    transpose_forward,
    lambda g, axes: ops.transpose(g, axes=_inverse(axes, len(g.shape))),
    tensor_auto=gradients_of(
        transpose_forward, lambda shape, axes: _permuted(shape, _inverse(axes, len(shape)))
    ),
)


def format_axes(source: str, target: str, rank: int) -> tuple[int, ...]:
    """The transpose from one format to another. "HW" stands for all the spatial axes."""
    if rank < 3:
        raise ShapeError(f"input x has rank {rank}, but needs axes for N, C and some of space")
    spatial = "".join(chr(axis) for axis in range(rank - 2))
    return tuple(map(source.replace("HW", spatial).index, target.replace("HW", spatial)))


def source_format(x: TensorSpec, source: str | None) -> str:
    """The format that x has, by its tag or by the parameter."""
    tag = source or x.format
    if tag is None:
        raise ArgumentError("input x has no format tag, so give its format as source=")
    if x.format not in (None, tag):
        raise ShapeError(f"input x is {x.format}, but parameter source is {tag}")
    return tag


def _transformed_spec(
    inputs: SlotSpecs, outputs: SlotSpecs, target: str, source: str | None
) -> list[TensorSpec]:
    x = inputs.required(0)
    if outputs[0] and outputs[0].format not in (None, target):
        raise ShapeError(f"output y is {outputs[0].format}, but parameter target is {target}")
    order = format_axes(source_format(x, source), target, len(x.shape))
    return [TensorSpec(_permuted(x.shape, order), x.dtype, target)]


def _transformed_view(array: Any, target: str, source: str | None) -> Any:
    return array.transpose(format_axes(source, target, array.ndim)) if source else None


def _format_example(random: "Random") -> Drawn:
    x = TensorSpec(any_shape(random, min_rank=3)[:5], random.choice(DTYPES))
    return [x], {"target": random.choice(FORMATS), "source": random.choice(FORMATS)}


@on_cpu
@movement(
    inputs="x",
    params={"target": Param(OneOf(FORMATS)), "source": Param(OneOf(FORMATS), None)},
    tensor_auto=_transformed_spec,
    view=_transformed_view,
    moves=True,
    mixes_formats=True,
    reference=lambda xp, s, target, source: [
        xp.einsum(f"{source}->{target}".replace("HW", "..."), s[0])
    ],
    example=_format_example,
)
def format_transform_forward() -> None:
    """y = x with its axes moved from the format `source` (by default, x's tag) to `target`."""


def _untransformed_shape(shape: Shape, target: str, source: str | None) -> Shape:
    return _permuted(shape, format_axes(target, source or target, len(shape)))


register_derivative(
    format_transform_forward,
    lambda g, x_spec, target, source: ops.format_transform(
        g, target=source_format(x_spec, source), source=target
    ),
    tensor_auto=gradients_of(format_transform_forward, _untransformed_shape),
    mixes_formats=True,
)
