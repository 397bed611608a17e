"""Which graph is being traced, and the refusal of symbols that belong to no running trace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from ...registry.errors import GraphError
from .refusals import refusal

GRAPHS_BY_THREAD: dict[int, Any] = {}
"""The graph of the function that each thread is tracing."""


def _forget_other_threads() -> None:
    for thread in GRAPHS_BY_THREAD.keys() - {get_ident()}:
        del GRAPHS_BY_THREAD[thread]


os.register_at_fork(after_in_child=_forget_other_threads)


@contextmanager
def tracing(graph: Any) -> Iterator[None]:
    """Mark that this thread runs a user's function on symbols of `graph`."""
    outer, GRAPHS_BY_THREAD[get_ident()] = traced_graph(), graph
    try:
        yield
    finally:
        GRAPHS_BY_THREAD[get_ident()] = outer
        if outer is None:
            del GRAPHS_BY_THREAD[get_ident()]


def traced_graph() -> Any:
    """The graph of the function that this thread is tracing, or None."""
    return GRAPHS_BY_THREAD.get(get_ident())


def check_not_leaked(graph: Any) -> None:
    """Refuse a symbol or a traced number of a call that has returned."""
    if getattr(graph, "ended", False):
        raise refusal(
            "this symbol has leaked out of a call of jit, grad, vjp or jvp that has ended. Return "
            "it from the function (has_aux=True lets grad return more), and do not store it in a "
            "global, a list or an attribute"
        )


class MixedGraphsError(GraphError):
    """Symbols of two graphs met."""

    graphs: tuple[Any, ...] = ()


def mixed_graphs(label: str, *graphs: Any) -> MixedGraphsError:
    """The error for a symbol, which `label` names, of the second graph among those of the first."""
    for graph in graphs:
        check_not_leaked(graph)
    error = MixedGraphsError(str(refusal(f"{label} is a symbol of another graph")))
    error.graphs = graphs
    return error
