"""softmax, log_softmax and logsumexp."""

from typing import TYPE_CHECKING, Any

from ...graph.define import define
from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.specs import TensorSpec
from ..axes import Axes, as_axis, from_front, reduced_shape
from ..examples import Drawn
from .common import (
    Tensor,
    accurate_sum,
    as_any_axes,
    as_rows,
    example_rows,
    float_type,
    is_narrow,
    reduced_spec,
    row_gradients,
    row_max,
    row_sum,
    wide,
)

if TYPE_CHECKING:
    from random import Random

HEADROOM = 64
"""float64 exponentials are e**64 times too large, so that none that counts is subnormal."""
_UNDERFLOW = -800
_LARGEST_EXPONENT = 87  # of a float32 exponential, before a fraction is added
_ALL_CLOSE_FROM = 256


def _exponentials(x: Tensor, top: Tensor) -> Tensor:
    """exp(x - top) times a factor for each row, in float64. `top` is the row's maximum."""
    # exp magnifies the rounding error of the difference, so that is found and put back.
    shift = top - HEADROOM
    difference = x - shift
    taken = difference - x
    error = (x - (difference - taken)) - (shift + taken)
    rough = ops.ewexp(difference)
    return ops.where(difference > _UNDERFLOW, rough + rough * error, rough)


def _exact_shift(top: Tensor) -> Tensor:
    """What to subtract from a float32 row with this maximum, so that float32's exp is accurate.

    A whole shift that only moves x towards zero is subtracted exactly, and so is the maximum itself
    from all that are close to a large one.
    """
    whole = ops.floor(top)
    kept = ops.minimum(ops.maximum(whole, 0), _LARGEST_EXPONENT)
    return ops.where(top > _ALL_CLOSE_FROM, top, whole - kept)


def _roots(x: Tensor, shift: Tensor) -> Tensor:
    """The square roots of exp(x - shift). They are not subnormal where a result needs them."""
    return ops.ewexp((x - shift) * 0.5)


def _squared(root: Tensor) -> Tensor:
    return wide(root) * wide(root)


def log_normalizer(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """Each row's maximum, and the log of the sum of exp(x - maximum), as float64.

    The maximum's own term is left out of the sum, so that the log keeps its digits near zero.
    """
    narrow = is_narrow(x)
    x = ops.cast(x, dtype="float32") if narrow else wide(x)
    top = row_max(x, axes)
    is_top = ops.equal(x, top)
    if narrow:
        shift = _exact_shift(top)
        terms = _squared(ops.where(is_top, 0, _roots(x, shift)))
        unit = ops.ewexp(wide(top) - wide(shift))
    else:
        terms, unit = ops.where(is_top, 0, _exponentials(x, top)), _exponentials(top, top)
    ties = row_sum(ops.cast(is_top, dtype="float32"), axes) - 1
    return wide(top), ops.log1p(accurate_sum(terms, axes, narrow) / unit + ties)


def weights_of(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The softmax for gradients, as float64 terms and a factor for each row."""
    if not is_narrow(x):
        return ops.softmax(wide(x), axis=axes), 1.0
    x = ops.cast(x, dtype="float32")
    terms = _squared(_roots(x, _exact_shift(row_max(x, axes))))
    return terms, 1 / row_sum(terms, axes)


def probabilities(x: Tensor, axes: Axes) -> Tensor:
    """The softmax as float64. It can be differentiated again."""
    terms, factor = weights_of(x, axes)
    return terms * factor


def less_shares(weights: Tensor, p: Tensor, axes: Axes) -> Tensor:
    """weights - p * sum(weights). Where p is nearly 1, the others' sum stands for 1 - p."""
    total, dominant = row_sum(weights, axes), p > 0.5
    rest, other_weights = (row_sum(ops.where(dominant, 0, x), axes) for x in (p, weights))
    return ops.where(dominant, total * rest - other_weights, weights - total * p)


def softmax_gradient(g: Tensor, y: Tensor, axes: Axes) -> Tensor:
    """y * (g - sum(g * y)). Centring `g` first keeps the digits of an element near 1."""
    g, y = wide(g), wide(y)
    centered = g - ops.stop_gradient(row_sum(g * y, axes))
    return y * (centered - row_sum(centered * y, axes))


def _as_axis_or_axes(axis: Any) -> int | Axes:
    return as_axis(axis) if isinstance(axis, int) else as_any_axes(axis)


def _listed(axis: int | Axes) -> Axes:
    return (axis,) if isinstance(axis, int) else axis


def _like_x(inputs: SlotSpecs, _: SlotSpecs, axis: int | Axes) -> list[TensorSpec]:
    x = inputs.required(0)
    for each in _listed(axis) or ():
        from_front(each, len(x.shape))
    reduced_shape(x.shape, _listed(axis))
    return [TensorSpec(x.shape, float_type([x]))]


def _example(random: "Random") -> Drawn:
    x, axes = example_rows(random)
    return [x], {"axis": random.choice([axes[0], axes])}


def _reduction_example(random: "Random") -> Drawn:
    x, axes = example_rows(random)
    return [x], {"axes": random.choice([axes, axes, None]), "keepdims": random.random() < 0.5}


def _log_softmax(xp: Any, x: Any, axis: int | Axes) -> Any:
    return x - xp.log(xp.sum(xp.exp(x), axis=axis, keepdims=True))


def row_bound(_output: str, dtype: str, _arity: int) -> float:
    """The bound in ULP, away from cancellation."""
    return 8 if dtype == "float64" else 4


_ALONG_AN_AXIS: dict[str, Any] = {
    "params": {"axis": Param(_as_axis_or_axes, -1)},
    "tensor_auto": _like_x,
    "inplace": {"y": "x"},
    "example": _example,
    "ulp": row_bound,
    "derivative": False,
}
REDUCING: dict[str, Any] = {
    "params": {"axes": Param(as_any_axes, None), "keepdims": Param(bool, False)},
    "tensor_auto": reduced_spec,
    "example": _reduction_example,
    "ulp": row_bound,
    "derivative": False,
}


@define(**_ALONG_AN_AXIS, reference=lambda xp, s, axis: [xp.exp(_log_softmax(xp, s[0], axis))])
def softmax(x: Tensor, *, axis: Any) -> Tensor:
    """y = exp(x) / sum(exp(x)) along `axis`, which may also be several axes."""
    axes = _listed(axis)
    if not is_narrow(x):
        terms = _exponentials(wide(x), row_max(wide(x), axes))
        return terms / accurate_sum(terms, axes, narrow=False)
    x = ops.cast(x, dtype="float32")
    terms = ops.ewexp(x - _exact_shift(row_max(x, axes)))
    return wide(terms) * (1 / row_sum(terms, axes))


register_derivative(
    softmax,
    lambda g, y, axis: softmax_gradient(g, y, _listed(axis)),
    tensor_auto=row_gradients(softmax, {"x": "y"}),
    doc="dx = y * (g - sum(g * y)).",
)


@define(**_ALONG_AN_AXIS, reference=lambda xp, s, axis: [_log_softmax(xp, s[0], axis)])
def log_softmax(x: Tensor, *, axis: Any) -> Tensor:
    """y = x - log(sum(exp(x))) along `axis`, which may also be several axes."""
    top, rest = log_normalizer(x, _listed(axis))
    return (wide(x) - top) - rest


register_derivative(
    log_softmax,
    [
        lambda g, x, axis: less_shares(wide(g), probabilities(x, _listed(axis)), _listed(axis)),
        lambda g, y, axis: less_shares(wide(g), ops.ewexp(wide(y)), _listed(axis)),
    ],
    tensor_auto=row_gradients(log_softmax, {"x": "y"}),
    doc="dx = g - softmax(x) * sum(g).",
)


@define(
    **REDUCING,
    reference=lambda xp, s, axes, keepdims: [
        xp.log(xp.sum(xp.exp(s[0]), axis=axes, keepdims=keepdims))
    ],
)
def logsumexp(x: Tensor, *, axes: Axes, keepdims: bool) -> Tensor:
    """y = log(sum(exp(x))) over `axes` (all by default)."""
    top, rest = log_normalizer(x, axes)
    return as_rows(ops.where(ops.isinf(top), top, top + rest), x, axes, keepdims)


def _logsumexp_gradient(g: Tensor, x: Tensor, axes: Axes) -> Tensor:
    terms, factor = weights_of(x, axes)
    return terms * (wide(as_rows(g, x, axes)) * factor)


register_derivative(
    logsumexp,
    _logsumexp_gradient,
    tensor_auto=row_gradients(logsumexp),
    doc="dx = g * softmax(x).",
)
