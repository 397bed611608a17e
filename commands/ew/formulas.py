"""Each element-wise command as a formula in loops. An input that is not read is None."""

from collections.abc import Sequence

from ...runtime.cpu.formula import Ops, formula
from ...runtime.cpu.steps import Value

arithmetic = formula("nnc.commands.ew.arithmetic_loops")
transcendental = formula("nnc.commands.ew.transcendental_loops")
with_gradient_loops = formula("nnc.commands.ew.arithmetic_loops", "nnc.commands.ew.gradient_loops")

Unread = Value | None


def _fold(ops: Ops, loop: str, operands: Sequence[Value], neutral: int) -> Value:
    if len(operands) > 1:
        return ops(loop, *operands)
    return operands[0] if operands else ops.number(neutral)


@arithmetic
def ewsum_forward(ops: Ops, *x: Value) -> list[Value]:
    return [_fold(ops, "add", x, 0)]


@arithmetic
def ewsum_backward(ops: Ops, g: Value, *x_and_y: Unread) -> list[Value]:
    return [g] * (len(x_and_y) - 1)


@arithmetic
def ewprod_forward(ops: Ops, *x: Value) -> list[Value]:
    return [_fold(ops, "multiply", x, 1)]


@with_gradient_loops
def ewprod_backward(ops: Ops, g: Value, *x_and_y: Value) -> Sequence[Value]:
    x = x_and_y[:-1]
    if len(x) > ops.safe_factors:
        return ops.several("other_factors", len(x), g, *x)
    return [_fold(ops, "multiply", [g, *x[:k], *x[k + 1 :]], 1) for k in range(len(x))]


@arithmetic
def ewdiv_forward(ops: Ops, a: Value, b: Value) -> list[Value]:
    return [ops("divide", a, b)]


@with_gradient_loops
def ewdiv_backward(ops: Ops, g: Value, a: Unread, b: Value, y: Unread) -> list[Unread]:
    db = None
    if a is not None:
        db = ops("divisor_gradient", g, a, b, b)
    elif y is not None:
        db = ops("divisor_gradient", g, y, b, ops.number(1))
    return [ops("divide", g, b), db]


@transcendental
def ewexp_forward(ops: Ops, x: Value) -> list[Value]:
    return [ops("exp", x)]


@arithmetic
def ewexp_backward(ops: Ops, g: Value, x: Unread, y: Value) -> list[Value]:
    return [ops("multiply", g, y)]


@transcendental
def ewlog_forward(ops: Ops, x: Value) -> list[Value]:
    return [ops("log", x)]


@arithmetic
def ewlog_backward(ops: Ops, g: Value, x: Value, y: Unread) -> list[Value]:
    return [ops("divide", g, x)]


@arithmetic
def ewsub_forward(ops: Ops, a: Value, b: Value) -> list[Value]:
    return [ops("subtract", a, b)]


@arithmetic
def ewsub_backward(ops: Ops, g: Value, a: Unread, b: Unread, y: Unread) -> list[Value]:
    return [g, ops("negate", g)]


@arithmetic
def ewneg_forward(ops: Ops, x: Value) -> list[Value]:
    return [ops("negate", x)]


@arithmetic
def ewneg_backward(ops: Ops, g: Value, x: Unread, y: Unread) -> list[Value]:
    return [ops("negate", g)]


@arithmetic
def ewsqrt_forward(ops: Ops, x: Value) -> list[Value]:
    return [ops("square_root", x)]


@arithmetic
def ewsqrt_backward(ops: Ops, g: Value, x: Unread, y: Value) -> list[Value]:
    return [ops("half_quotient", g, y)]
