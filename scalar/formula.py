"""Formulas: functions of scalars that the build compiles into loops."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce, update_wrapper, wraps
from operator import and_
from typing import Any, NamedTuple, overload

from ..registry.dtypes import INTEGERS
from .expression import Builder, Expression
from .primitives import Scalar, alike

WORKING_FLOATS = ("float32", "float64")
WORKING_NUMBERS = (*WORKING_FLOATS, *INTEGERS)

FORMULAS: list["Formula"] = []
"""Every formula that has been declared."""


class Signature(NamedTuple):
    """The types of a formula's operands. Its parameters follow them, each a float64."""

    operands: tuple[str, ...]
    params: int


class Formula:
    """Branch-free code for one element. `formula` makes one and describes the fields.

    Called from another formula, it is inlined. Called from a command's kernel, it is one loop.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        dtypes: Sequence[str | tuple[str, ...]] = WORKING_FLOATS,
        arities: Sequence[int] = (),
        widens: bool = False,
        name: str | None = None,
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.dtypes = dtypes
        self.arities = arities
        self.widens = widens
        self.name = name or function.__name__.strip("_")
        self.package = str(function.__globals__["__package__"])
        code = function.__code__
        self.operands = code.co_varnames[: code.co_argcount]
        self.params = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        self._result_types: dict[Signature, tuple[str, ...]] = {}
        FORMULAS.append(self)

    def __repr__(self) -> str:
        return f"<Formula {self.name}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        arguments += tuple(keywords[name] for name in self.operands[len(arguments) :])
        operands = list(arguments) if isinstance(self.dtypes[0], tuple) else alike(*arguments)
        builder = operands[0].builder
        params = [_as_param(builder, keywords[name]) for name in self.params]
        if builder.form:
            return self.function(*operands, **dict(zip(self.params, params, strict=True)))
        signature = Signature(tuple(operand.dtype for operand in operands), len(params))
        values = tuple(scalar.value for scalar in (*operands, *params))
        made = builder.apply(self, values, self.result_types(signature))
        results = [Scalar(builder, value) for value in made]
        return results if len(results) > 1 else results[0]

    def signatures(self) -> Iterator[Signature]:
        """The signatures for which the build writes a loop."""
        for dtype in self.dtypes:
            for arity in self.arities or [len(self.operands)]:
                operands = dtype if isinstance(dtype, tuple) else (dtype,) * arity
                yield Signature(operands, len(self.params))

    def result_types(self, signature: Signature) -> tuple[str, ...]:
        """The types of its results."""
        if signature not in self._result_types:
            expression = self.trace(signature, fast=True)[0]
            self._result_types[signature] = tuple(expression.dtypes[v] for v in expression.outputs)
        return self._result_types[signature]

    def trace(self, signature: Signature, fast: bool) -> tuple[Expression, Expression | None]:
        """One form in primitives, and the test for when it suffices, unless it always does."""
        builder = Builder("fast" if fast else "full range")
        dtypes = (*signature.operands, *["float64"] * signature.params)
        inputs = [
            Scalar(builder, builder.input(name, dtype))
            for name, dtype in zip(self.input_names(signature), dtypes, strict=True)
        ]
        count = len(signature.operands)
        params = dict(zip(self.params, inputs[count:], strict=True))
        results = self.function(*inputs[:count], **params)
        results = [results] if isinstance(results, Scalar) else results
        expression = builder.finish(result.value for result in results)
        if not builder.assumptions:
            return expression, None
        suffices = reduce(and_, (Scalar(builder, value) for value in builder.assumptions))
        return expression, builder.finish([suffices.value])

    def input_names(self, signature: Signature) -> list[str]:
        """The names of its operands, then of its parameters."""
        repeated = inspect.getfullargspec(self.function).varargs
        count = len(signature.operands) - len(self.operands)
        return [*self.operands, *(f"{repeated}{index}" for index in range(count)), *self.params]


def _as_param(builder: Builder, value: Any) -> Scalar:
    if isinstance(value, Scalar):
        return value
    return Scalar(builder, builder.constant(float(value), "float64"))


@overload
def formula(function: Callable[..., Any], /) -> Formula: ...
@overload
def formula(**fields: Any) -> Callable[[Callable[..., Any]], Formula]: ...
def formula(function: Callable[..., Any] | None = None, /, **fields: Any) -> Any:
    """Declare a formula. Keyword-only arguments are parameters: one float64 for all elements.

    Args:
        function: Takes scalars, and returns one or a list of them.
        **fields: `dtypes`, each a type for all operands or a tuple with one for each; by default
            float32 and float64. The 16-bit floats follow from float32. `arities`, the operand
            counts of a function with `*args`. `widens`, whether it also gets a loop from float32
            operands to float64 results, for the terms of sums.
    """
    return partial(Formula, **fields) if function is None else Formula(function, **fields)


def compiled(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A derivative rule in ordinary commands, which on scalars runs as one loop."""
    as_formula = Formula(rule)

    @wraps(rule)
    def apply_rule(**arguments: Any) -> Any:
        on_scalars = any(isinstance(value, Scalar) for value in arguments.values())
        return (as_formula if on_scalars else rule)(**arguments)

    return apply_rule
