"""The graph that users build."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, overload

from ..registry.catalog import builtin
from ..registry.command import Command
from ..registry.dtypes import FLOATS
from ..registry.errors import ArgumentError, Error, GradientError, GraphError, ShapeError
from ..registry.shapes import may_stretch
from . import idioms, inlining
from .autodiff import forward, reverse
from .autodiff.jacobians import conformed, filled
from .builder import Builder, check_name
from .nodes import Computation, Value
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
        return self.vjp([y], [1 if seed is None else seed], list(wrt))

    def vjp(
        self, ys: Sequence[Symbol], seeds: Sequence[Any], wrt: Sequence[Symbol]
    ) -> list[Symbol]:
        """As `gradients`, of the sum over several results. A seed of None stands for zeros."""
        with self._whole_or_not_at_all():
            targets, sources = self._floats(ys, "y"), self._floats(wrt, "wrt")
            seeded, vectors = self._vectors(targets, seeds, "seed", "y")
            return self._or_zeros(reverse.gradients(self, seeded, vectors, sources), sources)

    def jvp(
        self, ys: Sequence[Symbol], wrt: Sequence[Symbol], tangents: Sequence[Any]
    ) -> list[Symbol]:
        """Add the nodes that compute how each of `ys` changes as `wrt` moves along `tangents`.

        A tangent is a symbol or a tensor that broadcasts to its symbol, or None for zeros.
        """
        with self._whole_or_not_at_all():
            targets, sources = self._floats(ys, "y"), self._floats(wrt, "wrt")
            moving, vectors = self._vectors(sources, tangents, "tangent", "wrt")
            return self._or_zeros(forward.tangents(self, targets, moving, vectors), targets)

    def include(self, program: Computation, inputs: Mapping[str, Any]) -> dict[str, Symbol]:
        """Add a program's nodes as they are, and return a symbol for each of its outputs."""
        return inlining.include(self, program, inputs)

    def compile(self, /, **outputs: Symbol) -> Program:
        """The program that computes the named symbols. The graph can go on growing."""
        if not outputs:
            raise GraphError("name at least one output, as in compile(y=y)")
        for name in outputs:
            check_name(name, "output")
            if name in self.inputs:
                raise GraphError(f"{name!r} names an input, so it cannot name an output")
        return Program(self.computation(outputs))

    def _add_call(
        self,
        command: Command,
        inputs: Sequence[Value],
        outputs: int | None,
        params: Mapping[str, Any],
    ) -> tuple[Value, ...]:
        if command.body and inlining.is_inlined(command):
            return inlining.inline(self, command, inputs, outputs, params)
        made = self.append(command, inputs, outputs, params and inlining.pinned(params))
        if self.number_type and all(self.specs[value].weak for value in inputs if value):
            return tuple(value and self._like_a_number(value) for value in made)
        if self.stabilize and idioms.may_end_an_idiom(self.nodes[-1]):
            return (idioms.stabilized(self, self.nodes[-1]),)
        return made

    def _like_a_number(self, value: Value) -> Value:
        """A result of Python numbers alone, in a type that does not widen the tensors beside it."""
        dtype = self.specs[value].dtype
        if dtype == "int64" or (dtype == "float64" and self.number_type in FLOATS):
            return self.append(builtin("cast"), [value], params={"dtype": self.number_type})[0]
        return value

    @contextmanager
    def _whole_or_not_at_all(self) -> Iterator[None]:
        before = len(self.nodes)
        try:
            yield
        except Error:
            del self.nodes[before:]
            raise

    def _floats(self, symbols: Sequence[Symbol], name: str) -> list[Value]:
        values = []
        for index, symbol in enumerate(symbols):
            label = "y" if name == "y" and len(symbols) == 1 else f"{name}[{index}]"
            values.append(self.own(symbol, label))
            spec = symbol.spec
            if spec.dtype not in FLOATS or spec.weak:
                kind = "a Python number" if spec.weak else spec.dtype
                raise GradientError(f"{label} is {kind}; gradients are for float tensors")
        return values

    def _vectors(
        self, values: Sequence[Value], operands: Sequence[Any], name: str, owner: str
    ) -> tuple[list[Value], list[Value]]:
        """The values that have a seed or tangent, and each of those in its value's spec."""
        if len(operands) != len(values):
            raise ArgumentError(
                f"give a {name} for each {owner}: {len(values)}, not {len(operands)}"
            )
        chosen, vectors = [], []
        for value, operand in zip(values, operands, strict=True):
            if operand is None:
                continue
            chosen.append(value)
            vector = self.value_of(operand, name)
            have, shape = self.specs[vector].shape, self.specs[value].shape
            if not may_stretch(have, shape):
                raise ShapeError(
                    f"{name} has shape {have}, which does not broadcast to {shape}, "
                    f"the shape of {owner}"
                )
            if isinstance(number := self.constants.get(vector), int | float):
                vector = filled(self, number, value)
            vectors.append(conformed(self, vector, value))
        return chosen, vectors

    def _or_zeros(self, found: Sequence[Value], likes: Sequence[Value]) -> list[Symbol]:
        pairs = zip(found, likes, strict=True)
        return [Symbol(self, value or filled(self, 0, like)) for value, like in pairs]
