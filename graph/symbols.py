"""Tensors that have no values yet. The commands' functions take them and add nodes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..registry.catalog import builtin
from ..registry.command import Command
from ..registry.errors import GraphError
from ..registry.specs import Shape, TensorSpec
from .nodes import Value

if TYPE_CHECKING:
    from .builder import Builder


class Symbol:
    """A tensor of a `Graph`. It has + - * / and unary -, and every command takes it."""

    __slots__ = ("graph", "value")
    __nnc_symbol__ = True
    __array_ufunc__ = None  # so that `array + symbol` reaches __radd__

    def __init__(self, graph: "Builder", value: Value) -> None:
        self.graph = graph
        self.value = value

    @property
    def spec(self) -> TensorSpec:
        """The shape, dtype and format tag."""
        spec: TensorSpec = self.graph.specs[self.value]
        return spec

    @property
    def shape(self) -> Shape:
        """Sizes, and names for those that each call decides."""
        return self.spec.shape

    @property
    def dtype(self) -> str:
        """The name of the element type."""
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<Symbol {self.spec}>"

    def __bool__(self) -> NoReturn:
        raise GraphError("a symbol has no values, so it is neither true nor false")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise GraphError("a symbol has no values: compile the graph and call the program")

    def _operate(self, name: str, *operands: Any) -> "Symbol":
        graph = self.graph
        return Symbol(graph, graph.add_node(builtin(name), operands, None, {})[0])

    def __add__(self, other: Any) -> "Symbol":
        return self._operate("ewsum", self, other)

    def __radd__(self, other: Any) -> "Symbol":
        return self._operate("ewsum", other, self)

    def __sub__(self, other: Any) -> "Symbol":
        return self._operate("ewsub", self, other)

    def __rsub__(self, other: Any) -> "Symbol":
        return self._operate("ewsub", other, self)

    def __mul__(self, other: Any) -> "Symbol":
        return self._operate("ewprod", self, other)

    def __rmul__(self, other: Any) -> "Symbol":
        return self._operate("ewprod", other, self)

    def __truediv__(self, other: Any) -> "Symbol":
        return self._operate("ewdiv", self, other)

    def __rtruediv__(self, other: Any) -> "Symbol":
        return self._operate("ewdiv", other, self)

    def __neg__(self) -> "Symbol":
        return self._operate("ewneg", self)


def apply(
    command: Command, inputs: Sequence[Any], outputs: int | None, params: Mapping[str, Any]
) -> list[Symbol | None]:
    """The hook for a call with a symbol among its inputs: add a node to that symbol's graph."""
    for operand in inputs:
        if type(operand) is Symbol:
            graph = operand.graph
            break
    made = graph.add_node(command, inputs, outputs, params)
    return [Symbol(graph, value) if value else None for value in made]
