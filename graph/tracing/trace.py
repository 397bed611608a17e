"""The graph of one call of a transformed function, and the program that it compiles to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ...registry.command import Command
from ...registry.errors import Error
from ...runtime.labelled import without_labels
from ...runtime.tensors import Array, as_input
from ..constants import frozen_copy
from ..graph import Graph
from ..nodes import Value
from ..symbols import Symbol
from .fingerprints import fingerprint
from .numpy_api.operands import is_traced
from .refusals import refusal
from .scope import MixedGraphsError, check_not_leaked, mixed_graphs, traced_graph, tracing
from .trees import map_leaves

PLAIN_VALUES = (bool, str, bytes, Enum, type, np.dtype, slice, type(...))
"""Leaves that are no data. They pass through a trace as they are."""


class _Capture(NamedTuple):
    source: Array
    fingerprint: int
    name: str


class Trace(Graph):
    """A graph whose inputs are the arguments, and the arrays that its commands were given."""

    def __init__(self) -> None:
        super().__init__()
        self.ended = False
        self.arrays: dict[str, Array] = {}
        """What to give the inputs that are no argument of a later call."""
        self.commands: set[Command] = set()
        """Those that were called. The bodies and rules of a user's may close over arrays too."""
        self._captures: dict[tuple[int, int], _Capture] = {}

    def __deepcopy__(self, memo: Any) -> "Trace":
        return self  # so that a deep copy of some symbols belongs to the same trace

    def array_input(self, array: Array) -> Symbol:
        """A new input that takes this array."""
        name = f"array {len(self.inputs)}"
        symbol = self.input(name, array.shape, array.dtype)
        self.arrays[name] = array
        return symbol

    def capture(self, array: Array) -> Value:
        """An input, so that other contents need no other program. It holds a copy for now, since
        the function may go on to write into the array."""
        if not array.ndim:
            return super().capture(array)
        key = id(array), fingerprint(array)
        if key not in self._captures:
            self.array_input(_compact_copy(array))
            self._captures[key] = _Capture(array, key[1], next(reversed(self.inputs)))
        return self.inputs[self._captures[key].name]

    def drop_copies(self) -> None:
        """From now on, read each array itself unless it has changed since a command took it.

        A view keeps its shape and type, whatever becomes of the array.
        """
        for capture in self._captures.values():
            if fingerprint(capture.source) == capture.fingerprint:
                self.arrays[capture.name] = capture.source.view(np.ndarray)

    def add_node(
        self,
        command: Command,
        operands: Sequence[Any],
        outputs: int | None,
        params: Mapping[str, Any],
    ) -> tuple[Value, ...]:
        self.commands.add(command)
        return super().add_node(command, operands, outputs, params)

    def symbol_for(self, result: Any) -> Any:
        """A leaf of the function's result: a symbol, a traced number, or a plain value."""
        if is_traced(result):
            if result.graph is not self:
                raise mixed_graphs("a result", self, result.graph)
            return result.copy() if isinstance(result, Symbol) else result
        if type(result) in (int, float) or isinstance(result, PLAIN_VALUES):
            return result
        return Symbol(self, self.capture(as_array(result, "a result")))


def run_traced(body: Callable[[Trace], Any]) -> tuple[Trace, Any]:
    """A new trace, and the tree that `body` returns in it, with `Trace.symbol_for`'s leaves."""
    trace = Trace()
    try:
        with tracing(trace):
            return trace, map_leaves(trace.symbol_for, body(trace))
    finally:
        trace.ended = True


def graph_of(leaves: Iterable[Any]) -> Any:
    """The graph that a call on these joins: theirs, or that of the function being traced."""
    for leaf in leaves:
        if is_traced(leaf):
            check_not_leaked(leaf.graph)
            return leaf.graph
    return traced_graph()


def has_lazy(leaves: Iterable[Any]) -> bool:
    """Whether any is a Dask array, with which a call goes to the hook "trace on Dask"."""
    return any(hasattr(type(without_labels(leaf)), "__dask_graph__") for leaf in leaves)


def users_graph(error: MixedGraphsError) -> Any:
    """The `Graph` whose symbol a traced function turned out to close over, or raise the error."""
    others = [graph for graph in error.graphs if not isinstance(graph, Trace)]
    if len(others) != 1:
        raise error
    return others[0]


def as_array(value: Any, label: str) -> Array:
    """Any tensor or number as a plain array."""
    try:
        return np.asarray(as_input(value))
    except Error as error:
        raise refusal(
            f"{label} is not traced: {error}. Nest arrays and numbers in dicts, lists or tuples, "
            "and name any other argument in jit's static_argnums",
            type(error),
        ) from None


def _compact_copy(array: Array) -> Array:
    """A copy that stores a broadcast axis once."""
    once = tuple(slice(None) if stride else slice(1) for stride in array.strides)
    return np.broadcast_to(frozen_copy(array[once]), array.shape)
