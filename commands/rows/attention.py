"""Scaled dot-product attention."""

import math
from typing import TYPE_CHECKING, Any

from ...graph.define import define
from ...registry.catalog import ops
from ...registry.dtypes import DTYPES, FLOATS
from ...registry.errors import DTypeError, ShapeError
from ...registry.inference import SlotSpecs, common_shape
from ...registry.shapes import may_equal, may_stretch
from ...registry.specs import TensorSpec
from ..examples import Drawn, any_shape, shape_within
from .common import Tensor, float_type, is_narrow, row_length

if TYPE_CHECKING:
    from random import Random


def _attention_spec(inputs: SlotSpecs, _: SlotSpecs, **__: Any) -> list[TensorSpec]:
    q, k, v = operands = [inputs.required(slot) for slot in range(3)]
    for slot, spec in enumerate(operands):
        if len(spec.shape) < 2:
            raise ShapeError(f"{inputs.label(slot)} has shape {spec.shape}, but needs two axes")
    if not may_equal(k.shape[-1:], q.shape[-1:]):
        raise ShapeError(f"input k has {k.shape[-1]} features, but q has {q.shape[-1]}")
    if not may_equal(v.shape[-2:-1], k.shape[-2:-1]):
        raise ShapeError(f"input v has {v.shape[-2]} positions, but k has {k.shape[-2]}")
    batches = [TensorSpec((*spec.shape[:-2], 1, 1), spec.dtype) for spec in operands]
    batch = common_shape(SlotSpecs.of(batches, "input", inputs.slots, 0))[:-2]
    scores = (*batch, q.shape[-2], k.shape[-2])
    if (mask := inputs[3]) and mask.dtype not in (*FLOATS, "bool"):
        raise DTypeError(f"input mask is {mask.dtype}, but must be bool, or floats to add")
    if mask and not may_stretch(mask.shape, scores):
        raise ShapeError(f"input mask has shape {mask.shape}, which does not broadcast to {scores}")
    return [TensorSpec((*batch, q.shape[-2], v.shape[-1]), float_type(operands))]


def _plain_attention(xp: Any, slots: Any, scale: float | None, is_causal: bool) -> list[Any]:
    q, k, v, mask = slots
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores + (0 if mask is None else mask)
    if is_causal:
        scores = xp.where(xp.tril(xp.ones_like(scores)) > 0, scores, -xp.inf)
    weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return [weights / xp.sum(weights, axis=-1, keepdims=True) @ v]


def _example(random: "Random") -> Drawn:
    batch, dtype = any_shape(random)[:2], random.choice(FLOATS)
    queries, keys, features, values = (random.randint(1, 3) for _ in range(4))
    shapes = [
        (*batch, queries, features),
        (*shape_within(random, batch), keys, features),
        (*shape_within(random, batch), keys, values),
        shape_within(random, (*batch, queries, keys)),
    ]
    return [TensorSpec(shape, dtype) for shape in shapes], {"scale": random.choice([None, 0.25])}


def _positions(x: Tensor) -> Tensor:
    return ops.cumsum(ops.fill(x, value=1, shape=(x.shape[-2],), dtype="int64"))


@define(tensor_auto=_attention_spec, dtypes=DTYPES, reference=_plain_attention, example=_example)
def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
) -> Tensor:
    """y = softmax(q @ k.mT * scale + mask) @ v. By default, scale is 1 / sqrt(features).

    The last two axes are positions and features, and the others broadcast. A bool mask is true
    where a query may attend to a key. With `is_causal`, query i sees keys 0 to i. A query that sees
    no key gives zeros.
    """
    working = "float32" if is_narrow(q, k, v) else "float64"
    q, k, v = (x if x.spec.dtype == working else ops.cast(x, dtype=working) for x in (q, k, v))
    if scale is None:
        features = ops.maximum(row_length(q, (-1,)), 1)
        scale = ops.cast(1 / ops.ewsqrt(features), dtype=working)
    rank = len(k.shape)
    scores = ops.gemm(q * scale, ops.transpose(k, axes=(*range(rank - 2), rank - 1, rank - 2)))
    earlier = None
    if is_causal:
        earlier = ops.reshape(_positions(q), shape=(q.shape[-2], 1)) >= _positions(k)
    if mask is None:
        scores = scores if earlier is None else ops.where(earlier, scores, -math.inf)
        return ops.gemm(ops.softmax(scores), v)

    if mask.spec.dtype == "bool":
        visible = mask
    else:
        added = ops.cast(mask, dtype=working)
        visible = ops.not_equal(added, -math.inf)
        scores = scores + added
    visible = visible if earlier is None else ops.logical_and(visible, earlier)
    visible = ops.broadcast_to(visible, shape=(1, k.shape[-2]))
    # A query that sees nothing gets scores of zero, which keep NaN out of every gradient.
    sees = ops.reduce_max(visible, axes=-1, keepdims=True, allow_empty=True)
    hidden = ops.cast(ops.where(sees, -math.inf, 0.0), dtype=working)
    return ops.where(sees, ops.gemm(ops.softmax(ops.where(visible, scores, hidden)), v), 0)
