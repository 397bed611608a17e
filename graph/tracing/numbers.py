"""Python numbers that change from call to call, such as a learning rate."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import attrs
import numpy as np

from ...registry.errors import DTypeError
from .in_place import is_sole_accumulator
from .refusals import refusal
from .scope import check_not_leaked

Number = bool | int | float
_DTYPES = {bool: "bool", int: "int64", float: "float64"}


@attrs.define
class Numbers:
    """What a graph has asked of its traced numbers."""

    inputs: dict[str, "TracedNumber"] = attrs.Factory(dict)
    """The numbers that commands take, by the name of their graph input."""
    pinned: list[tuple["TracedNumber", Number]] = attrs.Factory(list)
    """The graph holds only for calls in which each of these has this value."""
    made: list["TracedNumber"] = attrs.Factory(list)
    """Every number, each after its operands."""


def numbers_of(graph: Any) -> Numbers:
    """The record of a graph's traced numbers."""
    numbers: Numbers = vars(graph).get("numbers") or vars(graph).setdefault("numbers", Numbers())
    return numbers


def _binary(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: "TracedNumber", other: Any) -> Any:
        is_number = type(other) in _DTYPES or (
            type(other) is TracedNumber and other.graph is self.graph
        )
        if other is None or isinstance(other, str):
            return NotImplemented
        if function is operator.mul and isinstance(other, list | tuple):
            return other * operator.index(self)
        own = self if is_number else self.symbol
        operands = (other, own) if reflected else (own, other)
        return self._derive(function, *operands) if is_number else function(*operands)

    return method


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *rest: self._derive(function, self, *rest)


class TracedNumber:
    """A Python number argument, or a Python expression in such arguments.

    Python itself computes it at each call, so it stays weak. It becomes an input of the graph when
    a command takes it.
    """

    __slots__ = ("_symbol", "example", "function", "graph", "operands", "position")
    __nnc_symbol__ = True
    __pandas_priority__ = 5000

    def __init__(
        self, graph: Any, example: Number, function: Callable[..., Any] | None, operands: Any
    ) -> None:
        self.graph = graph
        self.example = example
        """Its value in the call that is being traced."""
        self.function = function
        """None for an argument, whose `operands` is its key."""
        self.operands = operands
        made = numbers_of(graph).made
        self.position = len(made)
        made.append(self)
        self._symbol: Any = None

    @classmethod
    def argument(cls, graph: Any, key: Any, value: Number) -> "TracedNumber":
        """The number that each call gives as `arguments[key]`, and this one as `value`."""
        return cls(graph, value, None, key)

    @property
    def symbol(self) -> Any:
        """The graph's input that takes this number."""
        if self._symbol is None:
            name, kind = f"number {self.position}", type(self.example)
            self._symbol = self.graph.input(name, (), _DTYPES[kind], weak=kind is not bool)
            numbers_of(self.graph).inputs[name] = self
        return self._symbol

    def pin(self) -> Number:
        """The present value. A call in which it has another is traced again."""
        check_not_leaked(self.graph)
        numbers_of(self.graph).pinned.append((self, self.example))
        return self.example

    def evaluate(self, arguments: Any) -> Any:
        """The value in a call with these arguments."""
        values: dict[int, Any] = {}
        for number in needed_for([self]):
            if number.function is None:
                values[number.position] = arguments[number.operands]
            else:
                values[number.position] = number.function(
                    *[values[x.position] if type(x) is TracedNumber else x for x in number.operands]
                )
        return values[self.position]

    def _derive(self, function: Callable[..., Any], *operands: Any) -> "TracedNumber":
        if function is operator.pow and not _is_whole(operands[1]):
            function = _real_power
        example = function(*[x.example if type(x) is TracedNumber else x for x in operands])
        number = TracedNumber(self.graph, example, function, operands)
        if function is operator.pow and all(_is_whole(operand) for operand in operands):
            TracedNumber(self.graph, type(example) is int, _is_whole, (number,)).pin()
        return number

    def __repr__(self) -> str:
        return f"<traced {type(self.example).__name__}>"

    def __bool__(self) -> bool:
        return bool(self._derive(bool, self).pin())

    def __index__(self) -> int:
        operator.index(self.example)  # type: ignore[arg-type]
        return int(self.pin())

    def __int__(self) -> int:
        return int(self._derive(int, self).pin())

    def __float__(self) -> NoReturn:
        raise refusal(
            "this number changes from call to call, so it cannot become a plain float or an array. "
            "Use operators (** 0.5 for a root) or NumPy's functions in place of math's and "
            "float(), np.stack or like=symbol for an array, or name it in jit's static_argnums"
        )

    def __format__(self, form: str) -> str:
        return format(float(self), form) if form else repr(self)

    def __hash__(self) -> int:
        return hash(self.pin())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """An integer that NumPy wants is mostly a size, as in `np.arange(n)`."""
        return np.array(float(self) if type(self.example) is float else self.pin(), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **keywords: Any
    ) -> Any:
        accumulates = is_sole_accumulator(inputs, out)
        return self.symbol._ufunc(ufunc, method, inputs, keywords, out, accumulates)

    def __array_function__(self, *call: Any) -> Any:
        return self.symbol.__array_function__(*call)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, True)
    __pow__, __rpow__ = _binary(operator.pow), _binary(operator.pow, True)
    __and__, __rand__ = _binary(operator.and_), _binary(operator.and_, True)
    __or__, __ror__ = _binary(operator.or_), _binary(operator.or_, True)
    __xor__, __rxor__ = _binary(operator.xor), _binary(operator.xor, True)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)
    __neg__, __pos__, __abs__ = _unary(operator.neg), _unary(operator.pos), _unary(abs)
    __round__, __trunc__ = _unary(round), _unary(math.trunc)
    __floor__, __ceil__ = _unary(math.floor), _unary(math.ceil)


def _real_power(base: Any, exponent: Any) -> Any:
    """Any call, and not just the traced one, may give a fractional power a negative base."""
    power = base**exponent
    if isinstance(power, complex):
        raise refusal(f"the result is {power!r}, which is not a real number", DTypeError)
    return power


def _is_whole(number: Any) -> bool:
    """A power of two integers is a float if the exponent is negative, so its type gets pinned."""
    return isinstance(number.example if type(number) is TracedNumber else number, int)


def needed_for(numbers: Iterable[TracedNumber]) -> list[TracedNumber]:
    """These numbers and all that they are computed from, each after its operands."""
    found: dict[int, TracedNumber] = {}
    pending = list(numbers)
    while pending:
        number = pending.pop()
        if number.position not in found:
            found[number.position] = number
            if number.function is not None:
                pending += [x for x in number.operands if type(x) is TracedNumber]
    return [found[position] for position in sorted(found)]
