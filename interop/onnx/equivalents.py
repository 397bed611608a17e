"""What other runtimes compute for a node that has no exact standard form.

These become the functions of a saved file. They mean the same, but their last bits may differ.
nnc never runs them in place of a built-in command.
"""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...commands.movement.shapes import format_axes, source_format
from ...graph.graph import Graph
from ...graph.inlining import call_body, fitted
from ...graph.nodes import ABSENT, Computation, Node, Value
from ...graph.symbols import Symbol
from ...registry.catalog import BUILTIN, ops
from ...registry.dtypes import FLOATS, HALVES
from ...registry.masks import bits
from ...registry.shapes import pad_shape
from ...registry.specs import TensorSpec, promote
from . import window_equivalents
from .exports import cast, reshaped
from .operators.movement import positions
from .operators.table import as_type
from .terms import Op, Operand, Sizes, Term
from .values import overflows

_WIDER = {
    **dict.fromkeys(HALVES, "float32"),
    **dict.fromkeys(("int64", "float32", "float64"), "float64"),
}
"""The type to try if an operator does not take one. For the other integers it is int64."""


def _stretched(g: Operand, y: TensorSpec) -> Term:
    """`g`, summed down and broadcast to the shape of `y`, in its type."""
    rank = max(len(g.shape), len(y.shape))
    have, want = pad_shape(g.shape, rank), pad_shape(y.shape, rank)
    may_sum = [axis for axis in range(rank) if have[axis] not in (1, want[axis])]
    if not may_sum and len(g.shape) <= len(y.shape):
        result = cast(g, y.dtype)
        return result if g.shape == y.shape else Op("Expand", result, Sizes(y.shape))
    axes: Term = Sizes([axis for axis in may_sum if want[axis] == 1])
    if any(isinstance(want[axis], str) for axis in may_sum):  # a name may turn out to be 1
        ones = Op("NonZero", Op("Equal", Sizes(want), Sizes([1])))
        axes = Op("Reshape", ones, Sizes([-1]))
    terms = cast(g, "float64" if "float64" in (g.dtype, y.dtype) else "float32")
    terms = terms if len(g.shape) == rank else reshaped(terms, have)
    total = Op("ReduceSum", terms, axes, noop_with_empty_axes=1)
    return cast(reshaped(Op("Expand", total, Sizes(want)), y.shape), y.dtype)


def _cast(y: TensorSpec, x: Operand, dtype: str) -> Term:
    if x.dtype not in FLOATS or dtype in (*FLOATS, "bool"):
        return cast(x, dtype)
    wide, limits = cast(x, "float64"), np.iinfo(dtype)
    low, high = float(limits.min), math.nextafter(float(limits.max + 1), 0)
    number = Op("Where", Op("IsNaN", wide), Operand.of(0.0), wide)
    inside = cast(Op("Clip", number, Operand.of(low), Operand.of(high)), dtype)
    if limits.bits < 64:
        return inside
    above = cast(Op("Greater", wide, Operand.of(high)), dtype)
    return Op("Add", inside, Op("Mul", above, Operand.of(limits.max - int(high), dtype)))


def _scatter(
    reduction: str, y: TensorSpec, target: Operand, indices: Operand, updates: Operand
) -> Term:
    count = math.prod(indices.shape)
    dtype = "float32" if y.dtype in HALVES else y.dtype
    rows = Op("Expand", cast(updates, dtype), Sizes(indices.shape + target.shape[1:]))
    rows = reshaped(rows, (count, *target.shape[1:]))
    column = reshaped(cast(indices, "int64"), (count, 1))
    if reduction == "none":  # Every duplicate carries the row of the last, so any may win.
        zero, one = Operand.of(0, "int64"), Operand.of(1, "int64")
        order = Op("Range", zero, Op("Size", column), one)
        last = Op(
            "ScatterND", Op("Expand", zero, Sizes(y.shape[:1])), column, order, reduction="max"
        )
        rows = Op("Gather", rows, Op("GatherND", last, column))
    return cast(Op("ScatterND", cast(target, dtype), column, rows, reduction=reduction), y.dtype)


def _floor_divide(y: TensorSpec, a: Operand, b: Operand) -> Term:
    dtype = y.dtype if y.dtype in FLOATS or y.dtype == "uint64" else "int64"
    left, right = cast(a, dtype), cast(b, dtype)
    if dtype in FLOATS:
        return Op("Floor", Op("Div", left, right))
    return cast(Op("Div", Op("Sub", left, Op("Mod", left, right)), right), y.dtype)


_IN_OPERATORS: dict[str, Callable[..., Term]] = {
    "cast_forward": _cast,
    "ewsum_backward": lambda y, g, *_: _stretched(g, y),
    "floor_divide_forward": _floor_divide,
    "scatter_add_forward": partial(_scatter, "add"),
    "scatter_mul_forward": partial(_scatter, "mul"),
    "scatter_update_forward": partial(_scatter, "none"),
    "size_forward": lambda y, x, dtype: cast(reshaped(Sizes([math.prod(x.shape)]), ()), y.dtype),
    "stop_gradient_forward": lambda y, x: x,
}
"""`(y, *inputs, **params) -> term`, for each output `y`."""


def in_operators(node: Node) -> Callable[..., Term] | None:
    """The entry of a node that is written straight in standard operators."""
    if node.command.registry is not BUILTIN:
        return None
    if node.command.is_backward and not node.operation.reads:  # its gradients are zero
        return lambda y, *_, **__: Op("Expand", Operand.of(0, y.dtype), Sizes(y.shape))
    return _IN_OPERATORS.get(node.command.name)


def _log1p(x: Symbol) -> Symbol:
    # The quotient undoes the rounding of 1 + x.
    u = 1 + x
    corrected = ops.where(ops.equal(u, math.inf), u, ops.ewlog(u) * (x / (u - 1)))
    return ops.where(ops.equal(u, 1), x, corrected)


def _expm1(x: Symbol) -> Symbol:
    half = ops.tanh(x / 2)
    return ops.where(ops.less(ops.abs(x), 1), 2 * half / (1 - half), ops.ewexp(x) - 1)


def _logaddexp(a: Any, b: Any) -> Symbol:
    gap = ops.where(ops.equal(a, b), 0, ops.abs(a - b))
    return ops.maximum(a, b) + ops.log1p(ops.ewexp(-gap))


def _clamp(x: Symbol, min: Any, max: Any) -> Symbol:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


def _flat(x: Symbol) -> Symbol:
    return ops.reshape(x, shape=(math.prod(x.shape),))


def _slice_scatter(x: Symbol, updates: Symbol, **bounds: Any) -> Symbol:
    places = ops.reshape(positions(x.graph, math.prod(x.shape)), shape=x.shape)
    y = ops.scatter_update(_flat(x), ops.slice(places, **bounds), updates)
    return ops.reshape(y, shape=x.shape)


def _remainder(a: Any, b: Any) -> Symbol:
    return a - ops.floor(a / b) * b


def _format_transform(x: Symbol, target: str, source: str | None) -> Symbol:
    return ops.transpose(x, format_axes(source_format(x.spec, source), target, x.ndim))


_IN_COMMANDS: dict[str, Callable[..., Any]] = {
    **window_equivalents.TABLE,
    "clamp_forward": _clamp,
    "format_transform_forward": _format_transform,
    "leaky_relu_forward": lambda x, negative_slope: ops.where(x < 0, x * negative_slope, x),
    "remainder_forward": _remainder,
    "expm1_forward": _expm1,
    "index_add_forward": window_equivalents.index_add,
    "log1p_forward": _log1p,
    "logaddexp_forward": _logaddexp,
    "scatter_div_forward": lambda x, rows, updates: ops.scatter_mul(x, rows, 1 / updates),
    "scatter_sub_forward": lambda x, rows, updates: ops.scatter_add(x, rows, -updates),
    "slice_scatter_forward": _slice_scatter,
    "swish_forward": lambda x: x * ops.sigmoid(x),
}
"""`(*inputs, **params) -> y`, for commands that have a kernel and no body."""


def expansion(node: Node, within: Computation) -> Computation | None:
    """A node in other commands, with the slots' numbers for names. None if it has no such form."""
    graph = Graph(stabilize=False)
    keeps_tags = "format" not in node.params
    inputs = [_copied(graph, str(i), within, v, keeps_tags) for i, v in enumerate(node.inputs)]
    command, operation = node.command, node.operation
    graph.append(command, inputs, operation.output_mask, node.params)
    copy = graph.nodes[-1]
    operands: list[Any] = list(map(graph.operand_of, inputs))
    specs = [graph.specs[value] for value in copy.outputs]
    if command.body and (command.registry is BUILTIN or command.runs_by_body):
        made = call_body(graph, command.body, copy.inputs, specs, node.params)
        if command.formula and not all(made[i] for i in bits(operation.output_mask)):
            return None  # only its formula can do with these inputs
        results = [Symbol(graph, value) for value in fitted(graph, command, made, specs)]
    elif command.registry is not BUILTIN or len(specs) != 1:
        return None
    elif command.stem in ("ceil", "floor", "round") and specs[0].dtype not in FLOATS:
        results = [operands[0]]
    elif command.stem in ("argmax", "argmin") and node.params["axis"] is None:
        results = [_fitted(command(_flat(operands[0]), 0, last=node.params["last"]), specs[0])]
    elif node.params.get("format") == "NHWC":
        results = [window_equivalents.in_channels_first(command, *operands, **node.params)]
    elif (retyped := _retyped(copy, graph)) is not None:
        results = [_fitted(retyped, specs[0])]
    elif command.name in _IN_COMMANDS:
        results = [_fitted(_IN_COMMANDS[command.name](*operands, **node.params), specs[0])]
    else:
        return None
    return graph.computation({str(slot): results[slot] for slot in bits(operation.output_mask)})


def _copied(graph: Graph, name: str, within: Computation, value: Value, tagged: bool) -> Value:
    constant = within.constants.get(value)
    if value == ABSENT or isinstance(constant, int | float | TensorSpec):
        return graph.value_of(constant)
    spec = within.specs[value]
    tag = spec.format if tagged else None
    return graph.input(name, spec.shape, spec.dtype, tag, weak=spec.weak).value


def _fitted(y: Symbol, spec: TensorSpec) -> Symbol:
    y = as_type(y, spec.dtype)
    return y if y.ndim == len(spec.shape) else ops.reshape(y, shape=spec.shape)


def _retyped(node: Node, graph: Graph) -> Symbol | None:
    """The same call on operands of one type, or else of a wider one. None if nothing changes."""
    command, y = node.command, graph.specs[node.outputs[0]]
    indices = command.index_mask(command.inputs.arity_for(len(node.inputs)))
    types = dict.fromkeys(bits(indices), "int64")
    if command.stem == "where":
        types[0] = "bool"
    given = {slot: graph.specs[value] for slot, value in enumerate(node.inputs) if value}
    free = {slot: spec for slot, spec in given.items() if slot not in types}
    is_logic = command.stem.startswith("logical_")
    is_a_value = y.dtype != "bool" and not command.stem.startswith("arg")
    dtype = "bool" if is_logic else promote([*free.values(), *[y] * is_a_value])
    numbers: list[Any] = [graph.constants.get(value, 0) for value in node.inputs]
    if not is_logic and any(overflows(number, dtype) for number in numbers):
        dtype = "float64"

    def changes(dtype: str) -> bool:
        return any(spec.weak or spec.dtype != types.get(i, dtype) for i, spec in given.items())

    if not changes(dtype) and node.params.get("dtype") in (None, dtype):
        dtype = _WIDER.get(dtype, "int64")
        if command.name in _IN_COMMANDS or not changes(dtype):
            return None
    operands = [
        _in_type(graph, value, types.get(slot, dtype)) for slot, value in enumerate(node.inputs)
    ]
    params = {name: None if name == "dtype" else value for name, value in node.params.items()}
    return Symbol(graph, graph.add_node(command, operands, 1, params)[0])


def _in_type(graph: Graph, value: Value, dtype: str) -> Symbol | None:
    if value in graph.constants:
        return graph.constant(ops.cast(graph.constants[value], dtype=dtype))
    if value and graph.specs[value].weak:
        return ops.cast(Symbol(graph, value), dtype=dtype)
    return as_type(Symbol(graph, value), dtype) if value else None
