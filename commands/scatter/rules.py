"""The scatters' gradients in ordinary commands, through which they are differentiated again."""

from typing import Any

from ...graph.derivatives import Rules
from ...registry.catalog import ops


def _rows(g: Any, indices: Any) -> Any:
    return ops.index_select(g, indices)


def _winning_rows(g: Any, indices: Any) -> Any:
    """g[indices], with zeros for the updates that a later one overwrites."""
    order = ops.cumsum(ops.fill(indices, value=1, dtype="int64"))
    order = ops.reshape(order, shape=indices.shape)
    last = ops.scatter_update(ops.fill(g, shape=g.shape[:1], dtype="int64"), indices, order)
    wins = ops.equal(_rows(last, indices), order)
    wins = ops.reshape(wins, shape=indices.shape + (1,) * (len(g.shape) - 1))
    return ops.where(wins, _rows(g, indices), 0)


def _wide(x: Any) -> Any:
    return ops.cast(x, dtype="float64")


def _other_factors(g: Any, target: Any, indices: Any, updates: Any) -> Any:
    earlier = ops.scatter_scan(_wide(target), indices, updates, -0.0)
    return earlier * ops.scatter_scan(_wide(g), indices, updates, -0.0, reverse=True)


def _divisors(g: Any, target: Any, indices: Any, updates: Any) -> Any:
    y = ops.scatter_div(_wide(target), indices, updates)
    return -_rows(g * y, indices) / updates


UPDATE: Rules = {
    "target": lambda g, indices: ops.scatter_update(g, indices, 0),
    "updates": _winning_rows,
}
ADD: Rules = {"target": lambda g: ops.data_transfer(g), "updates": _rows}
SUB: Rules = {
    "target": lambda g: ops.data_transfer(g),
    "updates": lambda g, indices: -_wide(_rows(g, indices)),
}
MUL: Rules = {
    "target": lambda g, indices, updates: ops.scatter_mul(_wide(g), indices, updates),
    "updates": _other_factors,
}
DIV: Rules = {
    "target": lambda g, indices, updates: ops.scatter_div(_wide(g), indices, updates),
    "updates": _divisors,
}


def scan_gradients(
    g: Any, start: Any, indices: Any, factors: Any, terms: Any, reverse: bool
) -> tuple[Any, Any, Any]:
    """The gradient of a scan is a scan the other way."""
    g, zeros = _wide(g), ops.fill(start, dtype="float64")
    states = ops.scatter_scan(_wide(start), indices, factors, terms, reverse=reverse)
    adjoints = ops.scatter_scan(zeros, indices, factors, g, reverse=not reverse)
    first = ops.scatter_scan(zeros + 1, indices, factors, -0.0, reverse=reverse)
    return ops.index_add(zeros, indices, g * first), adjoints * states, adjoints
