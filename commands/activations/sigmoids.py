"""The logistic function and its integral."""

from ...scalar.formula import formula
from ...scalar.primitives import Scalar, where
from ...scalar.wide import Wide
from ..elementwise import ACTIVATION_BOUND, GRADIENT_BOUND, derivative, float_function
from ..functions.elementary import is_infinite, log_sum_exp, logistic, logistic_slope


@float_function(
    aliases="expit", onnx="Sigmoid", exact=lambda xp, x: 1 / (1 + xp.exp(-x)), ulp=ACTIVATION_BOUND
)
@formula
def sigmoid(x: Scalar) -> Scalar:
    """y = 1 / (1 + exp(-x))."""
    return logistic(Wide.of(x)).rounded()


@formula
def _sigmoid_gradient(g: Scalar, x: Scalar) -> Scalar:
    return logistic_slope(Wide.of(x), is_infinite(x)).rounded(g)


derivative(
    sigmoid,
    [_sigmoid_gradient, lambda g, x, y: g * y * sigmoid(-x), lambda g, y: g * y * (1 - y)],
    exact=[lambda xp, g, x: g / (2 + 2 * xp.cosh(x))],
    ulp=GRADIENT_BOUND,
)


@float_function(onnx="Softplus", exact=lambda xp, x: xp.logaddexp(x, 0), ulp=ACTIVATION_BOUND)
@formula
def softplus(x: Scalar) -> Scalar:
    """y = log(1 + exp(x))."""
    return log_sum_exp(where(x > 0, x, 0), Wide.of(x))


@formula
def _softplus_gradient(g: Scalar, x: Scalar) -> Scalar:
    return logistic(Wide.of(x), is_infinite(x)).rounded(g)


derivative(
    softplus,
    [_softplus_gradient, lambda g, x: g * sigmoid(x)],
    exact=[lambda xp, g, x: g / (1 + xp.exp(-x))],
    ulp=GRADIENT_BOUND,
)
