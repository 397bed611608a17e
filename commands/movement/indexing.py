"""Gathering along an axis, and adding along one. Each is the other's gradient."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.dtypes import DTYPES, FLOATS, INTEGERS
from ...registry.errors import DTypeError, ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.shapes import may_equal
from ...registry.specs import Shape, TensorSpec
from ..axes import as_axis, as_optional_axis, from_front
from ..examples import Drawn, any_shape
from ..gradient_specs import gradients_of
from .common import movement, on_cpu

if TYPE_CHECKING:
    from random import Random


def _selected_shape(shape: Shape, indices: Shape, axis: int | None) -> Shape:
    if axis is None:
        return indices
    axis = from_front(axis, len(shape))
    return *shape[:axis], *indices, *shape[axis + 1 :]


def _selected_spec(inputs: SlotSpecs, _: SlotSpecs, axis: int | None) -> list[TensorSpec]:
    x, indices = inputs.required(0), inputs.required(1)
    return [TensorSpec(_selected_shape(x.shape, indices.shape, axis), x.dtype)]


def _select_example(random: "Random") -> Drawn:
    shape = any_shape(random, min_rank=1, min_size=1)[:3]
    return [
        TensorSpec(shape, random.choice(DTYPES)),
        TensorSpec(any_shape(random)[:2], random.choice(INTEGERS)),
    ], {"axis": random.randrange(-len(shape), len(shape))}


@on_cpu
@movement(
    inputs="x indices",
    aliases=("take",),
    params={"axis": Param(as_optional_axis, 0)},
    tensor_auto=_selected_spec,
    indices={"indices": "x"},
    selects=True,
    onnx="Gather",
    reference=lambda xp, s, axis: [xp.take(s[0], s[1].astype("int64"), axis)],
    example=_select_example,
)
def index_select_forward() -> None:
    """y = x at `indices` along `axis`, as NumPy's `take`. With `axis=None`, x is flattened.

    Indices have any rank. Negative ones count from the end, and one out of range is refused.
    """


def _select_gradient(g: Any, indices: Any, x_spec: TensorSpec, axis: int | None) -> Any:
    shape = [math.prod(x_spec.shape)] if axis is None else x_spec.shape
    sums = ops.index_add(ops.fill(g, shape=shape, dtype=x_spec.dtype), indices, g, axis=axis or 0)
    return ops.reshape(sums, shape=x_spec.shape) if axis is None else sums


register_derivative(
    index_select_forward,
    _select_gradient,
    tensor_auto=gradients_of(index_select_forward),
    indices={"indices": "x"},
)


def _added_spec(inputs: SlotSpecs, _: SlotSpecs, axis: int) -> list[TensorSpec]:
    x, indices, updates = map(inputs.required, range(3))
    if x.dtype not in FLOATS:
        raise DTypeError(f"input x is {x.dtype}, but must be a float")
    shape = _selected_shape(x.shape, indices.shape, axis)
    if not may_equal(updates.shape, shape):
        raise ShapeError(f"input updates has shape {updates.shape}, but x at indices has {shape}")
    return [x]


def _added(xp: Any, slots: Sequence[Any], axis: int) -> list[Any]:
    x, indices, updates = slots
    y, before = xp.array(x), (slice(None),) * (axis % x.ndim)
    for position in xp.ndindex(indices.shape):
        y[(*before, int(indices[position]))] += updates[(*before, *position)]
    return [y]


def _add_example(random: "Random") -> Drawn:
    (x, indices), params = _select_example(random)
    assert x
    assert indices
    dtype = random.choice(FLOATS)
    updates = TensorSpec(_selected_shape(x.shape, indices.shape, **params), dtype)
    return [TensorSpec(x.shape, dtype), indices, updates], params


@on_cpu
@movement(
    inputs="x indices updates",
    params={"axis": Param(as_axis, 0)},
    tensor_auto=_added_spec,
    dtypes=FLOATS,
    indices={"indices": "x"},
    inplace={"y": "x"},
    moves=True,
    reference=_added,
    ulp=None,
    example=_add_example,
)
def index_add_forward() -> None:
    """y = x plus updates at `indices` along `axis`, summed in float64 and rounded once."""


register_derivative(
    index_add_forward,
    {
        "x": lambda g: ops.data_transfer(g),
        "updates": lambda g, indices, axis: ops.index_select(g, indices, axis=axis),
    },
)
