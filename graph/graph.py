"""The graph that users build."""

from collections.abc import Iterable
from typing import Any, overload

from ..registry.errors import Error, GraphError
from . import autodiff
from .builder import Builder, check_name
from .program import Program
from .symbols import Symbol


class Graph(Builder):
    """A computation under construction. Build one from one thread at a time.

    Args:
        stabilize: Whether idioms that overflow, such as `log(1 + exp(x))`, are replaced by the
            commands that do not.
    """

    def __repr__(self) -> str:
        return f"<Graph({', '.join(self.inputs)}) of {len(self.nodes)} nodes>"

    @overload
    def gradients(self, y: Symbol, wrt: Symbol, seed: Any = None) -> Symbol: ...
    @overload
    def gradients(self, y: Symbol, wrt: Iterable[Symbol], seed: Any = None) -> list[Symbol]: ...
    def gradients(self, y: Symbol, wrt: Any, seed: Any = None) -> Symbol | list[Symbol]:
        """Add the nodes that compute the gradient of `sum(seed * y)` for each symbol in `wrt`.

        Args:
            y: A float symbol.
            wrt: Float symbols, or one alone. Each gradient has its symbol's shape and dtype, and
                is zero if `y` does not depend on the symbol.
            seed: A symbol or a tensor that broadcasts to `y`. By default, ones. It is held
                constant, even if it depends on `wrt`.
        """
        if isinstance(wrt, Symbol) or not isinstance(wrt, Iterable):
            return self.gradients(y, [wrt], seed)[0]
        target = self.own(y, "y")
        sources = [self.own(symbol, f"wrt[{index}]") for index, symbol in enumerate(wrt)]
        weights = self.value_of(seed, "seed")
        before = len(self.nodes)
        try:
            found = autodiff.gradients(self, target, sources, weights)
        except Error:
            del self.nodes[before:]
            raise
        return [Symbol(self, value) for value in found]

    def compile(self, /, **outputs: Symbol) -> Program:
        """The program that computes the named symbols. The graph can go on growing."""
        if not outputs:
            raise GraphError("name at least one output, as in compile(y=y)")
        for name in outputs:
            check_name(name, "output")
            if name in self.inputs:
                raise GraphError(f"{name!r} names an input, so it cannot name an output")
        return Program(self.computation(outputs))
