"""What other runtimes compute for a node that has no exact standard form.

These become the functions of a saved file. They mean the same, but their last bits may differ.
nnc never runs them in place of a built-in command.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...graph.graph import Graph
from ...graph.inlining import call_body, fitted
from ...graph.nodes import ABSENT, Computation, Node, Value
from ...graph.symbols import Symbol
from ...registry.catalog import BUILTIN, ops
from ...registry.dtypes import FLOATS, HALVES
from ...registry.masks import bits
from ...registry.shapes import pad_shape
from ...registry.specs import TensorSpec, promote
from .exports import cast, reshaped
from .operators.movement import positions
from .operators.table import as_type
from .terms import Op, Operand, Sizes, Term
from .values import overflows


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


IN_OPERATORS: dict[str, Callable[..., Term]] = {
    "cast_forward": _cast,
    "ewsum_backward": lambda y, g, *_: _stretched(g, y),
    "scatter_add_forward": partial(_scatter, "add"),
    "scatter_mul_forward": partial(_scatter, "mul"),
    "scatter_update_forward": partial(_scatter, "none"),
    "size_forward": lambda y, x, dtype: cast(reshaped(Sizes([math.prod(x.shape)]), ()), y.dtype),
    "stop_gradient_forward": lambda y, x: x,
}
"""`(y, *inputs, **params) -> term`, for each output `y`."""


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


def _floor_divide(a: Any, b: Any) -> Symbol:
    return ops.round((a - ops.remainder(a, b)) / b)


def _clamp(x: Symbol, min: Any, max: Any) -> Symbol:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


def _flat(x: Symbol) -> Symbol:
    return ops.reshape(x, shape=(math.prod(x.shape),))


def _slice_scatter(x: Symbol, updates: Symbol, **bounds: Any) -> Symbol:
    places = ops.reshape(positions(x.graph, math.prod(x.shape)), shape=x.shape)
    y = ops.scatter_update(_flat(x), ops.slice(places, **bounds), updates)
    return ops.reshape(y, shape=x.shape)


def _index_add(x: Symbol, indices: Symbol, updates: Symbol, axis: int | None) -> Symbol:
    if axis is None:
        return ops.reshape(ops.scatter_add(_flat(x), indices, updates), shape=x.shape)
    axis %= x.ndim
    if axis == 0:
        return ops.scatter_add(x, indices, updates)
    places = ops.reshape(positions(x.graph, math.prod(x.shape)), shape=x.shape)
    return _index_add(x, ops.index_select(places, indices, axis=axis), updates, None)


IN_COMMANDS: dict[str, Callable[..., Any]] = {
    "argmax_forward": lambda x, axis, keepdims, last: ops.argmax(_flat(x), 0, last=last),
    "argmin_forward": lambda x, axis, keepdims, last: ops.argmin(_flat(x), 0, last=last),
    "clamp_forward": _clamp,
    "expm1_forward": _expm1,
    "floor_divide_forward": _floor_divide,
    "index_add_forward": _index_add,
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
    inputs = [_copied(graph, str(slot), within, value) for slot, value in enumerate(node.inputs)]
    command, operation = node.command, node.operation
    graph.append(command, inputs, operation.output_mask, node.params)
    copy = graph.nodes[-1]
    operands = list(map(graph.operand_of, inputs))
    specs = [graph.specs[value] for value in copy.outputs]
    if command.body and (command.registry is BUILTIN or command.runs_by_body):
        made = call_body(graph, command.body, copy.inputs, specs, node.params)
        results = [Symbol(graph, value) for value in fitted(graph, command, made, specs)]
    elif command.registry is not BUILTIN or len(specs) != 1:
        return None
    elif retyped := _retyped(copy, graph, command.name not in IN_COMMANDS):
        results = [_fitted(retyped, specs[0])]
    elif command.name in IN_COMMANDS:
        results = [_fitted(IN_COMMANDS[command.name](*operands, **node.params), specs[0])]
    else:
        return None
    return graph.computation({str(slot): results[slot] for slot in bits(operation.output_mask)})


def _copied(graph: Graph, name: str, within: Computation, value: Value) -> Value:
    constant = within.constants.get(value)
    if value == ABSENT or isinstance(constant, int | float | TensorSpec):
        return graph.value_of(constant)
    spec = within.specs[value]
    return graph.input(name, spec.shape, spec.dtype, spec.format, weak=spec.weak).value


def _fitted(y: Symbol, spec: TensorSpec) -> Symbol:
    y = as_type(y, spec.dtype)
    return y if y.ndim == len(spec.shape) else ops.reshape(y, shape=spec.shape)


def _retyped(node: Node, graph: Graph, may_widen: bool) -> Symbol | None:
    """The same call on operands of one type, or else of a wider one. None if nothing changes."""
    command, y = node.command, graph.specs[node.outputs[0]]
    indices = command.index_mask(command.inputs.arity_for(len(node.inputs)))
    values = [v for slot, v in enumerate(node.inputs) if v and not indices >> slot & 1]
    numbers = [n for v in values if isinstance(n := graph.constants.get(v), int | float)]
    if command.name == "where_forward":
        values = values[1:]
    dtype = promote([graph.specs[value] for value in values] + [y] * (y.dtype != "bool"))
    if any(overflows(number, dtype) for number in numbers):
        dtype = "float64"
    tensors = [v for v in values if v not in graph.constants]
    same = all(graph.specs[v].dtype == dtype and not graph.specs[v].weak for v in tensors)
    if same and may_widen:
        dtype = "float32" if dtype in HALVES else dtype if dtype in FLOATS else "int64"
    types = dict.fromkeys(tensors, dtype)
    types |= {v: "int64" for slot, v in enumerate(node.inputs) if v and indices >> slot & 1}
    if all(graph.specs[v].dtype == t and not graph.specs[v].weak for v, t in types.items()):
        return None
    operands = [
        ops.cast(Symbol(graph, v), dtype=types[v]) if v in types else graph.operand_of(v)
        for v in node.inputs
    ]
    params = {name: None if name == "dtype" else value for name, value in node.params.items()}
    return Symbol(graph, graph.add_node(command, operands, 1, params)[0])
