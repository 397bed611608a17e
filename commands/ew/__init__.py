"""Element-wise commands."""

import math
import operator
from functools import partial, reduce

from ...registry.declare import register_command
from ...registry.flags import Flags
from ...registry.inference import float_from_inputs
from ...registry.rules import Rule, needs
from ..backends import cpu_backends

CORRECTLY_ROUNDED = 0.5
UNDER_ONE_ULP = math.nextafter(1, 0)

elementwise = partial(register_command, elementwise=True, ulp=CORRECTLY_ROUNDED)
on_cpu = cpu_backends("nnc.commands.ew.formulas")


def _product(factors: list[object]) -> object:
    return reduce(operator.mul, factors) if factors else 1


def _fold_bound(_output: str, _dtype: str, arity: int) -> float:
    # Left to right, a longer fold can cancel or overflow on the way: it has no bound in ULP.
    return CORRECTLY_ROUNDED if arity <= 2 else math.inf


def _quotient_bound(output: str, dtype: str, _arity: int) -> float:
    if output == "da":
        return CORRECTLY_ROUNDED
    return 4 if dtype == "float64" else 1


@on_cpu
@elementwise(
    inputs="x*",
    outputs="y",
    flags=Flags.INPLACE,
    onnx="Sum",
    aliases="add",
    reference=lambda xp, x: [reduce(operator.add, x) if x else 0],
    ulp=_fold_bound,
)
def ewsum_forward() -> None:
    """y = x0 + x1 + ..., from left to right."""


@on_cpu
@elementwise(
    inputs="g x* y",
    outputs="dx*",
    flags=Flags.INPLACE | Flags.PASSTHROUGH,
    reads="g",
    reference=lambda xp, slots: [slots[0]] * (len(slots) - 2),
)
def ewsum_backward() -> Rule:
    """Each dx = g."""
    return needs("g", leading="dx*")


@on_cpu
@elementwise(
    inputs="x*",
    outputs="y",
    flags=Flags.INPLACE,
    onnx="Mul",
    aliases="multiply",
    reference=lambda xp, x: [_product(x)],
    ulp=_fold_bound,
)
def ewprod_forward() -> None:
    """y = x0 * x1 * ..., from left to right."""


@on_cpu
@elementwise(
    inputs="g x* y",
    outputs="dx*",
    flags=Flags.NULL_IS_ONES,
    reads="g x*",
    reference=lambda xp, s: [_product([*s[:i], *s[i + 1 : -1]]) for i in range(1, len(s) - 1)],
    ulp=lambda output, dtype, arity: arity,
)
def ewprod_backward() -> None:
    """Each dx = g times the other factors."""


@on_cpu
@elementwise(
    inputs="a b",
    outputs="y",
    flags=Flags.INPLACE | Flags.NULL_IS_ONES,
    tensor_auto=float_from_inputs,
    onnx="Div",
    aliases="divide true_divide",
    reference=lambda xp, s: [s[0] / s[1]],
)
def ewdiv_forward() -> Rule:
    """y = a / b."""
    return needs("b", gives="y")


def _quotient_gradients(_xp: object, slots: list[float]) -> list[float | None]:
    g, a, b, y = slots
    if a is not None:
        return [g / b, -g * a / (b * b)]
    return [g / b, None if y is None else -g * y / b]


@on_cpu
@elementwise(
    inputs="g a b y",
    outputs="da db",
    flags=Flags.NULL_IS_ONES,
    reads={"da": "g b", "db": "g a b | g b y"},
    reference=_quotient_gradients,
    ulp=_quotient_bound,
)
def ewdiv_backward() -> Rule:
    """da = g / b, and db = -g * a / b**2 (-g * y / b without the values of a)."""
    return needs("g b y", gives="da db") | needs("g b", without="y", gives="da")


@on_cpu
@elementwise(
    inputs="x",
    outputs="y",
    flags=Flags.INPLACE,
    tensor_auto=float_from_inputs,
    onnx="Exp",
    aliases="exp",
    reference=lambda xp, s: [xp.exp(s[0])],
    ulp=UNDER_ONE_ULP,
)
def ewexp_forward() -> None:
    """y = exp(x)."""


@on_cpu
@elementwise(
    inputs="g x y",
    outputs="dx",
    flags=Flags.INPLACE | Flags.NULL_IS_ONES,
    reads="g y",
    reference=lambda xp, s: [s[0] * s[2]],
)
def ewexp_backward() -> Rule:
    """dx = g * y."""
    return needs("g y", gives="dx")


@on_cpu
@elementwise(
    inputs="x",
    outputs="y",
    flags=Flags.INPLACE,
    tensor_auto=float_from_inputs,
    onnx="Log",
    aliases="log",
    reference=lambda xp, s: [xp.log(s[0])],
    domain={"x": (0, math.inf)},
    ulp=UNDER_ONE_ULP,
)
def ewlog_forward() -> None:
    """y = log(x), the natural logarithm."""


@on_cpu
@elementwise(
    inputs="g x y",
    outputs="dx",
    flags=Flags.INPLACE | Flags.NULL_IS_ONES,
    reads="g x",
    reference=lambda xp, s: [s[0] / s[1]],
)
def ewlog_backward() -> Rule:
    """dx = g / x."""
    return needs("g x", gives="dx")


@on_cpu
@elementwise(
    inputs="a b",
    outputs="y",
    flags=Flags.INPLACE,
    onnx="Sub",
    aliases="subtract",
    reference=lambda xp, s: [s[0] - s[1]],
)
def ewsub_forward() -> None:
    """y = a - b."""


@on_cpu
@elementwise(
    inputs="g a b y",
    outputs="da db",
    flags=Flags.INPLACE | Flags.NULL_IS_ONES,
    reads="g",
    reference=lambda xp, s: [s[0], -s[0]],
)
def ewsub_backward() -> Rule:
    """da = g, and db = -g."""
    return needs("g", gives="da", may_give="db") | needs("g", gives="db")


@on_cpu
@elementwise(
    inputs="x",
    outputs="y",
    flags=Flags.INPLACE,
    onnx="Neg",
    aliases="negative",
    reference=lambda xp, s: [-s[0]],
)
def ewneg_forward() -> None:
    """y = -x."""


@on_cpu
@elementwise(
    inputs="g x y",
    outputs="dx",
    flags=Flags.INPLACE | Flags.NULL_IS_ONES,
    reads="g",
    reference=lambda xp, s: [-s[0]],
)
def ewneg_backward() -> Rule:
    """dx = -g."""
    return needs("g", gives="dx")


@on_cpu
@elementwise(
    inputs="x",
    outputs="y",
    flags=Flags.INPLACE,
    tensor_auto=float_from_inputs,
    onnx="Sqrt",
    aliases="sqrt",
    reference=lambda xp, s: [xp.sqrt(s[0])],
    domain={"x": (0, math.inf)},
)
def ewsqrt_forward() -> None:
    """y = sqrt(x)."""


@on_cpu
@elementwise(
    inputs="g x y",
    outputs="dx",
    flags=Flags.INPLACE | Flags.NULL_IS_ONES,
    reads="g y",
    reference=lambda xp, s: [s[0] / (2 * s[2])],
)
def ewsqrt_backward() -> Rule:
    """dx = g / (2 * y)."""
    return needs("g y", gives="dx")
