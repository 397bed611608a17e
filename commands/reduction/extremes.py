"""The greatest and the least elements, and where they are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...registry.catalog import ops
from ...registry.command import Command
from ...registry.declare import register_command
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.specs import TensorSpec
from ..axes import Axes, as_optional_axis, from_front, reduced_shape
from .common import (
    AXES,
    REDUCTION,
    line_example,
    on_cpu,
    reduction_example,
    register_gradient,
    term_count,
    with_kept_axes,
)

Declaration = Callable[[Callable[..., Any]], Command]


def _extreme_spec(
    inputs: SlotSpecs, _: SlotSpecs, axes: Axes, keepdims: bool, allow_empty: bool
) -> list[TensorSpec]:
    x = inputs.required(0)
    if term_count(x.shape, axes) == 0 and not allow_empty:
        raise ShapeError(f"input x has shape {x.shape}, and an empty axis has no element to choose")
    return [TensorSpec(reduced_shape(x.shape, axes, keepdims), x.dtype)]


def _extreme(
    name: str, xp: Any, s: Sequence[Any], axes: Axes, keepdims: bool, allow_empty: bool
) -> list[Any]:
    x, options, greatest = s[0], {"axis": axes, "keepdims": keepdims}, name == "max"
    if x.dtype.kind in "iu":
        limits = xp.iinfo(x.dtype)
        return [getattr(xp, name)(x, initial=limits.min if greatest else limits.max, **options)]
    if x.dtype.kind == "b":
        return [(xp.any if greatest else xp.all)(x, **options)]
    y = getattr(xp, name)(x, initial=-xp.inf if greatest else xp.inf, **options)
    # NumPy returns either zero, where +0 is above -0 here.
    negative = (xp.all if greatest else xp.any)(xp.signbit(x), **options)
    return [xp.copysign(y, xp.where(negative, -1, 1))]


def _extreme_command(name: str, onnx: str) -> Declaration:
    return register_command(
        **REDUCTION,
        aliases=(name, f"a{name}"),
        params=AXES | {"allow_empty": Param(bool, False)},
        tensor_auto=_extreme_spec,
        selects=True,
        onnx=onnx,
        reference=partial(_extreme, name),
        ulp=0,
        example=partial(reduction_example, min_size=1),
    )


@on_cpu
@_extreme_command("max", "ReduceMax")
def reduce_max_forward() -> None:
    """y = the greatest element of x over `axes` (all by default). NaN wins, and +0 is above -0.

    An empty axis is refused, unless `allow_empty` asks for the type's least value there.
    """


@on_cpu
@_extreme_command("min", "ReduceMin")
def reduce_min_forward() -> None:
    """y = the least element of x over `axes` (all by default). NaN wins, and -0 is below +0.

    An empty axis is refused, unless `allow_empty` asks for the type's greatest value there.
    """


def _shared_among_ties(g: Any, x: Any, y: Any, x_spec: Any, axes: Axes, keepdims: bool) -> Any:
    g, y = (with_kept_axes(each, len(x.shape), axes, keepdims) for each in (g, y))
    chosen = ops.logical_or(ops.equal(x, y), ops.isnan(x))
    ties = ops.reduce_sum(chosen, axes, keepdims=True, dtype="float64")
    return ops.where(chosen, ops.cast(g / ties, dtype=x_spec.dtype), 0.0)


register_gradient(reduce_max_forward, _shared_among_ties)
register_gradient(reduce_min_forward, _shared_among_ties)


def _position_spec(
    inputs: SlotSpecs, outputs: SlotSpecs, axis: int | None, keepdims: bool, last: bool
) -> list[TensorSpec]:
    axes = None if axis is None else (from_front(axis, len(inputs.required(0).shape)),)
    return [TensorSpec(_extreme_spec(inputs, outputs, axes, keepdims, False)[0].shape, "int64")]


def _position(
    name: str, xp: Any, s: Sequence[Any], axis: int | None, keepdims: bool, last: bool
) -> list[Any]:
    found = getattr(xp, name)(xp.flip(s[0], axis) if last else s[0], axis, keepdims=keepdims)
    return [xp.size(s[0], axis) - 1 - found if last else found]


def _position_command(name: str, onnx: str) -> Declaration:
    return register_command(
        **REDUCTION,
        params={
            "axis": Param(as_optional_axis, None),
            "keepdims": Param(bool, False),
            "last": Param(bool, False),
        },
        tensor_auto=_position_spec,
        onnx=onnx,
        reference=partial(_position, name),
        ulp=0,
        example=lambda random: line_example(random, "keepdims", "last", min_size=1),
    )


@on_cpu
@_position_command("argmax", "ArgMax")
def argmax_forward() -> None:
    """y = the index of the greatest element along `axis`, or in x flattened.

    As in NumPy, NaN wins and the zeros tie. Of ties it gives the first, or with `last` the last.
    """


@on_cpu
@_position_command("argmin", "ArgMin")
def argmin_forward() -> None:
    """y = the index of the least element along `axis`, or in x flattened.

    As in NumPy, NaN wins and the zeros tie. Of ties it gives the first, or with `last` the last.
    """
