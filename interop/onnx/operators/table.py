"""The entries of the operator tables, and the checks that their translations share."""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, TypeVar

import attrs

from ....graph.symbols import Symbol
from ....registry.catalog import ops
from ....registry.errors import ShapeError
from ....registry.shapes import broadcast_shapes, may_equal, may_stretch
from ....registry.specs import Shape

Function = TypeVar("Function", bound=Callable[..., Any])


class NeedsSizesError(Exception):
    """A node cannot be translated while a dimension is only a name, so it waits for a call."""


@attrs.frozen
class Operator:
    """How the nodes of one standard operator become commands."""

    translate: Callable[..., Any]
    """Takes a symbol or None for each input and a keyword for each attribute, and returns the
    outputs. It may also name the keywords `graph`, `opset` and `output_count`."""
    known: tuple[str, ...] = ()
    """The inputs whose values decide the graph. They arrive as Python numbers or lists, by
    keyword, just as they do from the opsets in which they are attributes."""
    reads_values: bool = True
    """False if the outputs follow from the inputs' shapes alone."""
    keywords: frozenset[str] = attrs.field(init=False)
    """The names that `translate` takes."""

    @keywords.default
    def _keywords(self) -> frozenset[str]:
        return frozenset(signature(self.translate).parameters)


class Table(dict[str, Operator]):
    """Operators by name."""

    def add(
        self, name: str, known: str = "", reads_values: bool = True
    ) -> Callable[[Function], Function]:
        """A decorator that enters a translation."""

        def enter(translate: Function) -> Function:
            self[name] = Operator(translate, tuple(known.split()), reads_values)
            return translate

        return enter


def require_shape(name: str, x: Symbol, shape: Sequence[Any]) -> None:
    """Refuse any other shape, for an operator whose command would broadcast it."""
    if not may_equal(x.shape, tuple(shape)):
        raise ShapeError(f"{name} has shape {x.shape}, but needs {tuple(shape)}")
    if x.shape != tuple(shape):
        raise NeedsSizesError


def require_stretch(name: str, x: Symbol, full: Shape) -> None:
    """Refuse a tensor that would enlarge `full`, where ONNX broadcasts in one direction only."""
    if not may_stretch(x.shape, full):
        raise ShapeError(f"{name} has shape {x.shape}, which does not broadcast to {full}")
    if broadcast_shapes(x.shape, full) != full:
        raise NeedsSizesError


def require_sizes(*dimensions: Any) -> None:
    """Wait for a call unless all of these are numbers."""
    if any(isinstance(dimension, str) for dimension in dimensions):
        raise NeedsSizesError


def from_front(axis: int, rank: int) -> int:
    """An axis, counted from the front."""
    require_sizes(axis)
    if not -rank <= axis < rank:
        raise ShapeError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Axes, counted from the front. None may repeat."""
    found = [from_front(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ShapeError(f"{tuple(axes)} names an axis twice")
    return found


def as_type(x: Symbol, dtype: str) -> Symbol:
    """`x` in that element type, with no node if it has it."""
    return x if x.dtype == dtype else ops.cast(x, dtype=dtype)
