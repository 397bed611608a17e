"""What the names in a file stand for while it is read."""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from ...graph.graph import Graph
from ...graph.program import Program
from ...graph.symbols import Symbol
from ...registry.catalog import ops
from ...registry.dimensions import names_in
from ...registry.dtypes import dtype_name
from ...registry.errors import FormatError, LimitError
from ...registry.specs import MAX_RANK, TensorSpec
from ...runtime.tensors import Array
from .operators.sizes import MOST_SIZES
from .operators.table import NeedsSizesError

_SINGLE_NUMBERS = {"axis", "constant_value", "delta", "limit", "start", "training_mode"}
"""The inputs that decide a graph and are not lists."""


@attrs.define(eq=False)
class Tensor:
    """A tensor with an operand, with values or with both. One with neither waits for a call."""

    dtype: str
    operand: Any = None
    """A symbol, or a spec for a slot that is not read."""
    values: Array | None = None
    """What is known without running anything. An array of objects may hold named dimensions."""
    parents: tuple["Tensor | None", ...] = ()
    """The tensors from whose values it follows."""
    input_name: str | None = None
    """The name by which a call can give it."""

    @classmethod
    def of(cls, result: Symbol | Array) -> "Tensor":
        """What a translation returned."""
        if isinstance(result, Symbol):
            return cls(result.spec.dtype, result)
        if result.dtype != object:
            return cls(dtype_name(result.dtype), values=result)
        return cls("bool" if {*map(type, result.flat)} == {bool} else "int64", values=result)

    @property
    def waits(self) -> bool:
        """Whether it follows from a shape, axes or a size that only a call will give."""
        return self.operand is None and self.values is None

    @property
    def is_number_or_spec(self) -> bool:
        """Whether it is one of the two things that only nodes of the nnc domain take."""
        operand = self.operand
        return isinstance(operand, TensorSpec) or (operand is not None and operand.spec.weak)

    @property
    def has_names(self) -> bool:
        """Whether some of its values are named dimensions."""
        if self.values is None or self.values.dtype != object:
            return False
        return any(isinstance(size, str) for size in self.values.flat)

    def in_graph(self, graph: Graph) -> Any:
        """The operand. Values become a constant only once a command needs them."""
        if self.operand is None and self.values is not None and self.has_names:
            like = graph.constant(np.zeros(1, self.dtype))
            sizes = [ops.fill(like, value=size) for size in self.values.flat]
            self.operand = ops.reshape(ops.concat(*sizes), shape=self.values.shape)
        elif self.operand is None:
            self.operand = graph.constant(np.asarray(self.values, self.dtype))
        return self.operand

    def as_argument(self, name: str, graph: Graph) -> Any:
        """The values, as a Python number or list, for an input that decides the graph."""
        shape: Any = self.operand.shape if self.values is None else self.values.shape
        if any(isinstance(size, str) for size in shape):
            raise NeedsSizesError
        if name in _SINGLE_NUMBERS and set(shape) - {1}:
            raise FormatError(f"its {name} has shape {shape}, but must be one number")
        if name not in _SINGLE_NUMBERS and len(shape) != 1:
            raise FormatError(f"its {name} has shape {shape}, but must be 1-D")
        if max(shape, default=0) > MOST_SIZES and name != "split":
            raise LimitError(f"its {name} is past the limit of rank {MAX_RANK}")
        if self.values is None:
            self.values = _computed(self.operand, graph)
        return self.values.item() if name in _SINGLE_NUMBERS else self.values.tolist()

    def inputs_behind(self, seen: set["Tensor"]) -> Iterator[str]:
        """The inputs from whose values it follows, but for those behind tensors already `seen`."""
        unvisited: list[Tensor | None] = [self]
        while unvisited:
            if (tensor := unvisited.pop()) and tensor not in seen:
                seen.add(tensor)
                unvisited += tensor.parents
                if tensor.input_name is not None:
                    yield tensor.input_name


def _computed(symbol: Symbol, graph: Graph) -> Array:
    """The values of a symbol that follows from constants, and at most from the inputs' shapes."""
    part = graph.computation({"values": symbol})
    needed = {name: part.specs[part.inputs[name]] for name in part.needed_inputs}
    shapes = [spec.shape for spec in needed.values()]
    if any(names_in((*shapes, *(tuple(node.params.values()) for node in part.nodes)))):
        raise NeedsSizesError
    blanks = {name: _blank(spec) for name, spec in needed.items()}
    values: Array = Program(part)(**blanks)["values"]
    return values


def _blank(spec: TensorSpec) -> Array:
    """An array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), spec.dtype), spec.shape)  # type: ignore[arg-type]
