"""Reductions over axes. ONNX keeps the input's type in all of them."""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

from collections.abc import Callable, Sequence
from typing import Any

from ....graph.symbols import Symbol
from ....registry.catalog import ops
from ....registry.dtypes import FLOATS
from .elementwise import divide
from .table import Operator, Table, as_type, from_front, require_sizes

TABLE = Table()


def _sum(x: Symbol, **over: Any) -> Symbol:
    return ops.reduce_sum(x, **over, dtype=None if x.dtype in FLOATS else x.dtype)


def _mean(x: Symbol, **over: Any) -> Symbol:
    if x.dtype in FLOATS:
        return ops.reduce_mean(x, **over)
    return divide(ops.reduce_sum(x, **over), ops.reduce_sum(ops.fill(x, value=1), **over))


_REDUCTIONS: dict[str, Callable[..., Symbol]] = {
    "ReduceL1": lambda x, **over: _sum(ops.abs(x), **over),
    "ReduceL2": lambda x, **over: ops.reduce_norm2(x, **over),
    "ReduceLogSum": lambda x, **over: ops.ewlog(_sum(x, **over)),
    "ReduceLogSumExp": lambda x, **over: ops.logsumexp(x, **over),
    "ReduceMax": lambda x, **over: ops.reduce_max(x, **over, allow_empty=True),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, **over: ops.reduce_min(x, **over, allow_empty=True),
    "ReduceProd": lambda x, **over: ops.reduce_prod(x, **over, dtype=x.dtype),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, **over: _sum(x * x, **over),
}


def _reducing(reduce: Callable[..., Symbol]) -> Operator:
    def translate(
        x: Symbol, *, axes: Sequence[int] = (), keepdims: int, noop_with_empty_axes: int = 0
    ) -> Symbol:
        require_sizes(*axes)
        chosen = axes if axes or noop_with_empty_axes else None
        return as_type(reduce(x, axes=chosen, keepdims=bool(keepdims)), x.dtype)

    return Operator(translate, known=("axes",))


TABLE.update({name: _reducing(reduce) for name, reduce in _REDUCTIONS.items()})


@TABLE.add("ArgMax")
def argmax(x: Symbol, axis: int, keepdims: int, select_last_index: int = 0) -> Symbol:
    return ops.argmax(x, axis=axis, keepdims=bool(keepdims), last=bool(select_last_index))


@TABLE.add("ArgMin")
def argmin(x: Symbol, axis: int, keepdims: int, select_last_index: int = 0) -> Symbol:
    return ops.argmin(x, axis=axis, keepdims=bool(keepdims), last=bool(select_last_index))


@TABLE.add("CumSum", known="axis")
def cumsum(x: Symbol, *, axis: int, exclusive: int, reverse: int) -> Symbol:
    along = from_front(axis, x.ndim)
    return ops.cumsum(x, along, exclusive=bool(exclusive), reverse=bool(reverse), dtype=x.dtype)
