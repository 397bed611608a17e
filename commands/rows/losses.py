"""Cross-entropies of logits, with one loss for each row of the last axis."""

from typing import TYPE_CHECKING, Any

from ...graph.define import define
from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.declare import register_command
from ...registry.dimensions import as_dimension
from ...registry.dtypes import DTYPES, FLOATS, INTEGERS
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.shapes import may_equal
from ...registry.specs import TensorSpec
from ..backends import cpu_backends
from ..examples import Drawn, any_shape
from .common import (
    Declare,
    Tensor,
    accurate_sum,
    as_rows,
    float_type,
    is_narrow,
    row_gradients,
    row_sum,
    total,
    wide,
    working,
)
from .softmax import (
    HEADROOM,
    less_shares,
    log_normalizer,
    row_bound,
    softmax_gradient,
    weights_of,
)

if TYPE_CHECKING:
    from random import Random

LAST = (-1,)


def _one_hot_spec(inputs: SlotSpecs, _: SlotSpecs, classes: Any) -> list[TensorSpec]:
    return [TensorSpec((*inputs.required(0).shape, classes), "bool")]


def _one_hot_body(inputs: Any, _: Any, classes: Any) -> list[Tensor]:
    label = ops.cast(inputs[0], dtype="int64")
    numbers = ops.cumsum(ops.fill(label, value=1, shape=(classes,)), exclusive=True)
    return [ops.equal(ops.reshape(label, shape=(*label.shape, 1)), numbers)]


@cpu_backends("nnc.commands.rows.kernels")
@register_command(
    inputs="label",
    outputs="y",
    params={"classes": Param(as_dimension)},
    tensor_auto=_one_hot_spec,
    dtypes=INTEGERS,
    body=_one_hot_body,
    domain={"label": (0, 1)},
    reference=lambda xp, s, classes: [s[0][..., None] == xp.arange(classes)],
    example=lambda random: (
        [TensorSpec(any_shape(random), random.choice(INTEGERS))],
        {"classes": random.randint(2, 5)},
    ),
)
def one_hot_forward() -> None:
    """y is true at each label's place on a new last axis. A label out of range is refused."""


def _loss_specs(inputs: SlotSpecs, indexed: bool) -> list[TensorSpec]:
    x, label = inputs.required(0), inputs.required(1)
    if not x.shape:
        raise ShapeError("input x is 0-d, so it has no rows")
    shape, kind = (x.shape[:-1], "a class for each row") if indexed else (x.shape, "like x")
    if not may_equal(label.shape, shape):
        raise ShapeError(f"input label is {label}, so it must be {kind}, with shape {shape}")
    dtype = float_type([x, None if indexed or label.dtype not in FLOATS else label])
    return [TensorSpec(x.shape[:-1], dtype), TensorSpec(x.shape, dtype)]


def _softmax_specs(inputs: SlotSpecs, _: SlotSpecs) -> list[TensorSpec]:
    return _loss_specs(inputs, inputs.required(1).dtype in INTEGERS)


def _example(random: "Random", may_index: bool) -> Drawn:
    x = TensorSpec((*any_shape(random)[:2], random.randint(2, 5)), random.choice(FLOATS))
    indexed = may_index and random.random() < 0.5
    return [x, TensorSpec(x.shape[:-1], random.choice(INTEGERS)) if indexed else x], {}


def _loss(second: str, **fields: Any) -> Declare:
    return define(
        outputs=f"loss? {second}?",
        rule=needs("x label", gives="loss", may_give=second) | needs("x label", gives=second),
        output_switch=f"return_{second}",
        dtypes=DTYPES,
        domain={"label": (0, 1)},
        ulp=row_bound,
        derivative=False,
        **fields,
    )


def _loss_masks(second: str) -> Rule:
    """ccv's call has the second output in place of x."""
    return (
        needs("x label", gives="dx", may_give="dlabel")
        | needs("x label", gives="dlabel")
        | needs(f"label {second}", gives="dx")
    )


def _softmax_reference(xp: Any, slots: Any) -> list[Any]:
    x, label = slots
    weights = label if label.ndim == x.ndim else label[..., None] == xp.arange(x.shape[-1])
    p = xp.exp(x) / xp.sum(xp.exp(x), axis=-1, keepdims=True)
    return [-xp.sum(weights * xp.log(p), axis=-1), p]


@_loss(
    "softmax",
    tensor_auto=_softmax_specs,
    reference=_softmax_reference,
    example=lambda random: _example(random, may_index=True),
)
def softmax_crossentropy(x: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """loss = -sum(label * log_softmax(x)) over the last axis, and softmax = softmax(x).

    An integer label is each row's class, and a float one is a distribution of x's shape. A class
    of weight 0 adds nothing, even if its logit is -inf.
    """
    x = wide(x) if label.spec.dtype == "float64" else x
    if label.spec.dtype in INTEGERS:
        hot = ops.one_hot(label, classes=x.shape[-1])
        top, rest = log_normalizer(x, LAST)
        loss = (top - row_sum(ops.where(hot, x, 0), LAST)) + rest
    else:
        top, rest = log_normalizer(x, LAST)
        # Halves keep the gap between two huge logits finite.
        gaps = ops.where(ops.equal(label, 0), 0, wide(label) * (top * 0.5 - wide(x) * 0.5))
        gap, weight = (accurate_sum(terms, LAST, is_narrow(x)) for terms in (gaps, wide(label)))
        loss = 2 * gap + rest * weight
    return as_rows(loss, x, LAST, keepdims=False), ops.softmax(x)


def _loss_gradient(g: Tensor, label: Tensor, terms: Tensor, factor: Tensor) -> Tensor:
    """g * (p * sum(label) - label). At a row's class, the others' sum stands for 1 - p."""
    if label.spec.dtype not in INTEGERS:
        return -g * less_shares(wide(label), terms * factor, LAST)
    hot = ops.one_hot(label, classes=terms.shape[-1])
    return ops.where(hot, -row_sum(ops.where(hot, 0, terms), LAST), terms) * (g * factor)


def _logit_gradient(
    g: Tensor, g_softmax: Tensor, label: Tensor, terms: Tensor, factor: Tensor = 1.0
) -> Tensor:
    """The softmax p is terms * factor."""
    return total(
        None if g is None else _loss_gradient(wide(as_rows(g, terms, LAST)), label, terms, factor),
        None if g_softmax is None else softmax_gradient(g_softmax, terms * factor, LAST),
    )


def _label_gradient(g: Tensor, x: Tensor, label_spec: TensorSpec) -> Tensor:
    if g is None or len(label_spec.shape) < len(x.shape):
        return None
    return -wide(as_rows(g, x, LAST)) * ops.log_softmax(wide(x))


register_derivative(
    softmax_crossentropy,
    {
        "x": [
            lambda g, g_softmax, x, label: _logit_gradient(
                g, g_softmax, label, *weights_of(x, LAST)
            ),
            lambda g, g_softmax, label, softmax: _logit_gradient(
                g, g_softmax, label, wide(softmax)
            ),
        ],
        "label": _label_gradient,
    },
    masks=_loss_masks("softmax"),
    tensor_auto=row_gradients(softmax_crossentropy, {"x": "softmax"}),
    doc="dx = g * (softmax(x) * sum(label) - label), and dlabel = -g * log_softmax(x).",
)


def _sigmoid_reference(xp: Any, slots: Any) -> list[Any]:
    x, label = slots
    terms = label * xp.logaddexp(0, -x) + (1 - label) * xp.logaddexp(0, x)
    return [xp.sum(terms, axis=-1), 1 / (1 + xp.exp(-x))]


@_loss(
    "sigmoid",
    tensor_auto=lambda inputs, _: _loss_specs(inputs, indexed=False),
    reference=_sigmoid_reference,
    example=lambda random: _example(random, may_index=False),
)
def sigmoid_binary_crossentropy(x: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """loss = -sum(label * log(sigmoid) + (1 - label) * log(1 - sigmoid)) over the last axis.

    sigmoid = sigmoid(x). The label has x's shape, and holds each element's chance of being 1.
    """
    narrow = is_narrow(x, label if label.spec.dtype in FLOATS else None)
    x, label = working(x, narrow), working(label, narrow)
    wrong, size = ops.where(x > 0, 1 - label, label), abs(x)
    far = size > HEADROOM
    misses = ops.where(ops.equal(wrong, 0), 0, wrong * size)
    loss = accurate_sum(misses + ops.where(far, 0, ops.softplus(-size)), LAST, narrow)
    # Terms that might be subnormal are added up at a larger scale.
    tails = accurate_sum(ops.where(far, ops.ewexp(HEADROOM - size), 0), LAST, narrow)
    loss = loss + tails * ops.ewexp(-HEADROOM)
    return as_rows(loss, x, LAST, keepdims=False), ops.sigmoid(x)


def _from_logits(g: Tensor, g_sigmoid: Tensor, x: Tensor, label: Tensor) -> Tensor:
    narrow = is_narrow(x, label if label.spec.dtype in FLOATS else None)
    x, label = working(x, narrow), wide(label)
    lesser = _lesser_sigmoid(ops.where(x > 0, -x, x), narrow)
    error = ops.where(x > 0, (1 - label) - lesser, lesser - label)
    return _binary_gradient(g, g_sigmoid, error, lesser)


def _lesser_sigmoid(x: Tensor, narrow: bool) -> Tensor:
    """sigmoid(x) as float64, where x <= 0. Two float32 factors keep it from underflowing."""
    if not narrow:
        return ops.sigmoid(x)
    root = ops.ewexp(x * 0.5)
    return wide(root) * wide(root / (1 + root * root))


def _from_sigmoid(g: Tensor, g_sigmoid: Tensor, label: Tensor, sigmoid: Tensor) -> Tensor:
    return _binary_gradient(g, g_sigmoid, wide(sigmoid) - wide(label), wide(sigmoid))


def _binary_gradient(g: Tensor, g_sigmoid: Tensor, error: Tensor, p: Tensor) -> Tensor:
    return total(
        None if g is None else wide(as_rows(g, p, LAST)) * error,
        None if g_sigmoid is None else wide(g_sigmoid) * (p * (1 - p)),
    )


register_derivative(
    sigmoid_binary_crossentropy,
    {
        "x": [_from_logits, _from_sigmoid],
        "label": lambda g, x: None if g is None else -wide(as_rows(g, x, LAST)) * wide(x),
    },
    masks=_loss_masks("sigmoid"),
    tensor_auto=row_gradients(sigmoid_binary_crossentropy, {"x": "sigmoid"}),
    doc="dx = g * (sigmoid(x) - label), and dlabel = -g * x.",
)
