"""Products, and their derivatives of any order."""

from collections.abc import Sequence
from itertools import permutations
from typing import TYPE_CHECKING, Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.declare import register_command
from ...registry.dtypes import FLOATS
from ...registry.errors import LimitError, ShapeError
from ...registry.inference import SlotSpecs
from ...registry.rules import needs
from ...registry.shapes import may_equal, may_stretch
from ...registry.specs import TensorSpec, promote
from ..axes import Axes, distinct_axes, reduced_shape
from ..examples import Drawn
from .common import (
    AXES,
    DTYPE,
    REDUCTION,
    accumulated_spec,
    accumulation_example,
    on_cpu,
    reference_type,
    register_gradient,
    with_kept_axes,
)

if TYPE_CHECKING:
    from random import Random

MOST_DIRECTIONS = 8
"""Each direction doubles the time and the memory."""


@on_cpu
@register_command(
    **REDUCTION,
    aliases=("prod",),
    params=AXES | DTYPE,
    tensor_auto=accumulated_spec,
    onnx="ReduceProd",
    reference=lambda xp, s, axes, keepdims, dtype: [
        xp.prod(s[0], axis=axes, keepdims=keepdims, dtype=reference_type(s[0], dtype))
    ],
    example=accumulation_example,
)
def reduce_prod_forward() -> None:
    """y = the product of x over `axes` (all by default). Floats do not overflow on the way.

    As in NumPy, integers and bool give 64-bit integers unless `dtype` says otherwise.
    """


register_gradient(
    reduce_prod_forward,
    lambda g, x, axes, keepdims: ops.cofactors(
        x, with_kept_axes(g, len(x.shape), axes, keepdims), axes=axes
    ),
)


def _cofactor_spec(inputs: SlotSpecs, _: SlotSpecs, axes: Axes) -> list[TensorSpec]:
    x, scale = inputs.required(0), inputs.required(1)
    if inputs.arity > MOST_DIRECTIONS:
        raise LimitError(f"{inputs.arity} directions are past the limit of {MOST_DIRECTIONS}")
    products = reduced_shape(x.shape, axes, keepdims=True)
    if not may_stretch(scale.shape, products):
        raise ShapeError(f"input scale has shape {scale.shape}, but the products have {products}")
    for slot in range(2, len(inputs)):
        if not may_equal(shape := inputs.required(slot).shape, x.shape):
            raise ShapeError(f"{inputs.label(slot)} has shape {shape}, but x has {x.shape}")
    dtype = promote(inputs)
    return [TensorSpec(x.shape, dtype if dtype in FLOATS else "float64")]


def _cofactors(xp: Any, slots: Sequence[Any], axes: Axes) -> list[Any]:
    """Each direction takes the place of one of the other factors, in every possible way."""
    x, scale, *directions = slots
    reduced, y = distinct_axes(axes, x.ndim), xp.zeros(x.shape)
    for own in xp.ndindex(x.shape):
        others = [
            other
            for other in xp.ndindex(x.shape)
            if other != own and all(a in reduced or other[a] == own[a] for a in range(x.ndim))
        ]
        for replaced in permutations(others, len(directions)):
            factors = {other: x[other] for other in others}
            factors |= {other: v[other] for other, v in zip(replaced, directions, strict=True)}
            y[own] += xp.prod(list(factors.values()))
    return [y * scale]


def _cofactor_example(random: "Random") -> Drawn:
    shape, dtype = (
        [random.randint(0, 3) for _ in range(random.randint(0, 2))],
        random.choice(FLOATS),
    )
    axes = random.choice([None, *((axis,) for axis in range(len(shape)))])
    x, scale = TensorSpec(shape, dtype), TensorSpec(reduced_shape(tuple(shape), axes, True), dtype)
    return [x, scale, *[x] * random.randint(0, 3)], {"axes": axes}


@on_cpu
@register_command(
    inputs="x scale v*",
    outputs="y",
    params={"axes": AXES["axes"]},
    tensor_auto=_cofactor_spec,
    reference=_cofactors,
    example=_cofactor_example,
)
def cofactors_forward() -> None:
    """y = scale times the product of all other elements of x over `axes`: a product's gradient.

    Given directions v0, v1..., it is the derivative of that along each of them in turn. It divides
    by nothing, and does not overflow on the way.
    """


def _cofactor_gradients(g: Any, x: Any, scale: Any, v: Sequence[Any], axes: Axes) -> list[Any]:
    """`sum(g * y)` is the product's derivative along `g` and all of `v`, in which they commute."""
    one = ops.fill(g, value=1, shape=(), dtype="float64")
    return [
        ops.cofactors(x, scale, *v, g, axes=axes),
        ops.reduce_sum(g * ops.cofactors(x, one, *v, axes=axes), axes, keepdims=True),
        [ops.cofactors(x, scale, *v[:i], g, *v[i + 1 :], axes=axes) for i in range(len(v))],
    ]


register_derivative(
    cofactors_forward, _cofactor_gradients, masks=needs("g x scale v*", gives="dx dscale dv*")
)
