"""Replaces the idioms that overflow by commands that do not. `_IDIOMS` has them all.

The nodes that were written stay in the graph, unused, for a gradient by one of their terms.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..registry.catalog import BUILTIN, builtin
from ..registry.shapes import pad_shape
from ..registry.specs import Shape
from .builder import Builder, Idiom
from .nodes import ABSENT, Node, Value

_DEEPEST_COMPARISON = 6

Axes = tuple[int, ...]


def stabilized(graph: Builder, node: Node) -> Value:
    """The value to use for a new node's result: its own, unless the node completes an idiom."""
    (result,) = node.outputs
    for idiom in _IDIOMS[node.command.name]:
        match = _Match(graph, result)
        if stable := idiom(match, *node.inputs):
            if graph.specs[stable] != graph.specs[result]:
                stable = graph.stretch(stable, result)
            graph.idioms[stable] = Idiom(result, frozenset(match.inner_terms))
            graph.inner_terms |= match.inner_terms
            return stable
    return result


def may_end_an_idiom(node: Node) -> bool:
    """Whether `stabilized` has anything to try."""
    return node.command.name in _IDIOMS and node.command.registry is BUILTIN


class _Match:
    """One attempt at an idiom. It notes each value that it looks into, and builds the result."""

    def __init__(self, graph: Builder, result: Value) -> None:
        self.graph = graph
        self.dtype = graph.specs[result].dtype
        self.inner_terms: set[Value] = set()

    def node(self, value: Value, name: str) -> Node | None:
        """The node that makes `value`, as it was written, if it calls this built-in command."""
        graph = self.graph
        written = graph.idioms[value].original if value in graph.idioms else value
        node = graph.producers[written]
        if node is None or node.command.stem != name or node.command.is_backward:
            return None
        if node.command.registry is not BUILTIN or written < graph.first_replaceable:
            return None
        self.inner_terms.add(value)
        return node

    def operand(self, value: Value, name: str) -> Value:
        """x, if `value` is that command of x."""
        node = self.node(value, name)
        return node.inputs[0] if node else ABSENT

    def summands(self, value: Value) -> Iterator[Sequence[Value]]:
        """The terms of a sum of two, in both orders."""
        node = self.node(value, "ewsum")
        if node and len(node.inputs) == 2:
            yield node.inputs
            yield node.inputs[::-1]

    def is_one(self, value: Value) -> bool:
        constant = self.graph.constants.get(value)
        if isinstance(constant, int | float | np.ndarray) and np.all(constant == 1):
            self.inner_terms.add(value)
            return True
        node = self.node(value, "fill")
        return bool(node and node.params["value"] == 1)

    def one_plus_exp(self, value: Value) -> Value:
        """x, if `value` is 1 + exp(x)."""
        for one, other in self.summands(value):
            if (x := self.operand(other, "ewexp")) and self.is_one(one):
                return x
        return ABSENT

    def sum_of_exp(self, value: Value) -> tuple[Value, Node] | None:
        """x and the sum's node, if `value` is a sum of exp(x) over some axes."""
        total = self.node(value, "reduce_sum")
        x = total and self.operand(total.inputs[0], "ewexp")
        return (x, total) if x and total else None

    def sigmoid(self, a: Value, b: Value) -> Value:
        """x, if a / b is 1 / (1 + exp(-x)) or exp(x) / (1 + exp(x)). An absent `a` is 1."""
        if not (x := self.one_plus_exp(b)):
            return ABSENT
        if not a or self.is_one(a):
            return self.call("ewneg", self.typed(x))
        return x if self.same(self.operand(a, "ewexp"), x) else ABSENT

    def softmax(self, a: Value, b: Value) -> tuple[Value, Axes] | None:
        """x and the axes, if a / b is exp(x) / sum(exp(x)), with each sum beside its own terms."""
        found = self.sum_of_exp(self.operand(b, "reshape") or b)
        if not found or not self.same(self.operand(a, "ewexp"), found[0]):
            return None
        x, axes = found[0], found[1].params["axes"]
        shape: Shape = self.graph.specs[x].shape
        summed = range(len(shape)) if axes is None else sorted(a % len(shape) for a in axes)
        kept = tuple(1 if axis in summed else size for axis, size in enumerate(shape))
        lines_up = pad_shape(self.graph.specs[b].shape, len(shape)) == kept
        return (x, tuple(summed)) if lines_up else None

    def same(self, first: Value, second: Value, depth: int = _DEEPEST_COMPARISON) -> bool:
        """Whether two values are one, or come from one expression that is written twice."""
        if first == second:
            return True
        a, b = self.graph.producers[first], self.graph.producers[second]
        if not (depth and a and b and a.operation is b.operation):
            return False
        self.inner_terms |= {first, second}
        return (
            a.outputs.index(first) == b.outputs.index(second)
            and len(a.inputs) == len(b.inputs) <= _DEEPEST_COMPARISON
            and all(self.same(*pair, depth - 1) for pair in zip(a.inputs, b.inputs, strict=True))
        )

    def typed(self, value: Value) -> Value:
        """`value` in the result's type, which an integer or a narrower float would not reach."""
        spec = self.graph.specs[value]
        if spec.dtype == self.dtype and not spec.weak:
            return value
        return self.call("cast", value, dtype=self.dtype)

    def call(self, name: str, *inputs: Value, **params: Any) -> Value:
        return self.graph.append(builtin(name), inputs, 0b1, params)[0]

    def over_axes(self, name: str, x: Value, axes: Axes) -> Value:
        """A command that takes one axis, over any number of them."""
        x, shape = self.typed(x), self.graph.specs[x].shape
        if len(axes) == 1:
            return self.call(name, x, axis=axes[0])
        order = (*(axis for axis in range(len(shape)) if axis not in axes), *axes)
        moved = tuple(shape[axis] for axis in order)
        outer = moved[: len(shape) - len(axes)]
        rows = (*outer, math.prod(moved[len(outer) :]))
        y = self.call(name, self.call("reshape", self.call("transpose", x, axes=order), shape=rows))
        back = tuple(map(order.index, range(len(shape))))
        return self.call("transpose", self.call("reshape", y, shape=moved), axes=back)


def _log_of_one_plus_exp(match: _Match, value: Value) -> Value:
    x = match.one_plus_exp(value)
    return x and match.call("softplus", match.typed(x))


def _log1p_of_exp(match: _Match, value: Value) -> Value:
    x = match.operand(value, "ewexp")
    return x and match.call("softplus", match.typed(x))


def _log_of_two_exps(match: _Match, value: Value) -> Value:
    terms = [match.operand(term, "ewexp") for term in next(match.summands(value), [ABSENT])]
    return match.call("logaddexp", *map(match.typed, terms)) if all(terms) else ABSENT


def _log_of_summed_exps(match: _Match, value: Value) -> Value:
    if not (found := match.sum_of_exp(value)):
        return ABSENT
    x, total = found
    axes, keepdims = total.params["axes"], total.params["keepdims"]
    return match.call("logsumexp", match.typed(x), axes=axes, keepdims=keepdims)


def _log_of_sigmoid(match: _Match, value: Value) -> Value:
    quotient = match.node(value, "ewdiv")
    x = match.sigmoid(*quotient.inputs) if quotient else match.operand(value, "sigmoid")
    if not x:
        return ABSENT
    softplus = match.call("softplus", match.call("ewneg", match.typed(x)))
    return match.call("ewsub", match.graph.number(0), softplus)  # log(1) is +0


def _log_of_softmax(match: _Match, value: Value) -> Value:
    if node := match.node(value, "softmax"):
        return match.call("log_softmax", node.inputs[0], **node.params)
    quotient = match.node(value, "ewdiv")
    found = quotient and match.softmax(*quotient.inputs)
    return match.over_axes("log_softmax", *found) if found else ABSENT


def _sigmoid(match: _Match, a: Value, b: Value) -> Value:
    x = match.sigmoid(a, b)
    return x and match.call("sigmoid", match.typed(x))


def _softmax(match: _Match, a: Value, b: Value) -> Value:
    found = match.softmax(a, b)
    return match.over_axes("softmax", *found) if found else ABSENT


_IDIOMS: dict[str, Sequence[Callable[..., Value]]] = {
    "ewlog_forward": (
        _log_of_one_plus_exp,
        _log_of_two_exps,
        _log_of_summed_exps,
        _log_of_sigmoid,
        _log_of_softmax,
    ),
    "log1p_forward": (_log1p_of_exp,),
    "ewdiv_forward": (_sigmoid, _softmax),
}
"""By an idiom's last command. Each takes that node's inputs, and gives its stable form if any."""
