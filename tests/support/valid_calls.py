"""Hypothesis strategies for valid calls of the built-in commands."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from sample_tensors import generators, ordinary, shapes_within, small_shapes, spec

import nnc

FORWARD = [command for command in nnc.list_commands() if not command.is_backward]
ELEMENTWISE = tuple(command.stem for command in FORWARD if command.family == "ew")
UNARY = tuple(
    command.stem
    for command in FORWARD
    if command.family == "ew" and command.inputs.declared == ("x",)
)
SCATTERS = ("scatter_update", "scatter_add", "scatter_sub", "scatter_mul", "scatter_div")
DIFFERENTIABLE = (*ELEMENTWISE, "reduce_sum", "broadcast_to", *SCATTERS[:3])


class ForwardCall(NamedTuple):
    name: str
    inputs: list
    params: dict

    def run(self, inputs=None):
        return nnc.execute(self.name, inputs or self.inputs, **self.params)[0]

    def plan(self, wanted=None):
        return nnc.plan_backward(self.name, wanted, arity=len(self.inputs))


def arities(name):
    if name in ("ewsum", "ewprod"):
        return st.integers(1, 4) | st.integers(1, 10)
    return st.just(1 if name in UNARY else 2)


@st.composite
def axes_of(draw, rank):
    chosen = [a - draw(st.sampled_from([0, rank])) for a in range(rank) if draw(st.booleans())]
    return draw(st.sampled_from([tuple(chosen), chosen[::-1], None]))


@st.composite
def forward_calls(draw, name, dtype, shapes=small_shapes, values=ordinary):
    """A call whose floats, or integers, are all of `dtype` and within the command's domain."""
    rng, full, params = draw(generators), draw(shapes), {}

    def operand(shape):
        return values(rng, draw(shapes_within(shape)), dtype)

    if name in ELEMENTWISE:
        inputs = [operand(full) for _ in range(draw(arities(name)))]
        if name in ("ewlog", "ewsqrt"):
            inputs = [np.asarray(abs(inputs[0]))]
    elif name == "reduce_sum":
        inputs = [values(rng, full, dtype)]
        params = {"axes": draw(axes_of(len(full))), "keepdims": draw(st.booleans())}
    elif name == "broadcast_to":
        inputs, params = [operand(full)], {"shape": draw(shapes_within(full))}
    else:
        rows, split = draw(st.integers(1, 5)), draw(st.integers(0, len(full)))
        indices = np.asarray(rng.integers(-rows, rows, full[:split]))
        inputs = [values(rng, (rows, *full[split:]), dtype), indices, operand(full)]
    return ForwardCall(name, inputs, params)


def following(plan, slots):
    """The slots that a plan asks for, with specs in those that it does not read."""
    return [
        None if not plan.inputs >> i & 1 else x if plan.reads >> i & 1 else spec(x)
        for i, x in enumerate(slots)
    ]
