"""Tensors that have no values yet. They act as NumPy's arrays do, and each use adds nodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ..registry.catalog import builtin
from ..registry.command import Command
from ..registry.dtypes import ITEMSIZE
from ..registry.errors import ArgumentError, DTypeError
from ..registry.specs import Shape, TensorSpec
from .nodes import Value
from .tracing.dtypes import DType
from .tracing.in_place import Memory, is_sole_accumulator
from .tracing.numbers import TracedNumber
from .tracing.numpy_api import indexing
from .tracing.numpy_api.functions import apply_function
from .tracing.numpy_api.operands import (
    as_operand,
    converted,
    product,
    stretched,
    traced_in,
    type_name,
    with_sizes,
    working_type,
)
from .tracing.numpy_api.ufuncs import apply_ufunc, call_ufunc
from .tracing.refusals import no_values, refusal
from .tracing.scope import check_not_leaked, mixed_graphs, traced_graph


def _operators(ufunc: np.ufunc, command: str | None = None) -> tuple[Any, Any, Any]:
    """An operator, its reflection and its in-place form. Numbers go straight to `command`."""

    def operate(symbol: "Symbol", a: Any, b: Any) -> Any:
        if command is None or symbol.spec.dtype == "bool":
            return call_ufunc(ufunc, a, b)
        operands = [as_operand(x) if type(x) in (list, tuple) else x for x in (a, b)]
        return apply(builtin(command), operands, None, {})[0]

    return (
        lambda self, other: operate(self, self, other),
        lambda self, other: operate(self, other, self),
        lambda self, other: self._updated(operate(self, self, other)),
    )


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """The method that has the arguments of this NumPy function."""
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _needs_values(wanted: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise no_values(wanted)

    return refuse


class Symbol:
    """A tensor of a `Graph`. Every command takes it, and so do NumPy's operators and functions."""

    __slots__ = ("_memory", "_value", "_version", "_window", "graph")
    __nnc_symbol__ = True
    __pandas_priority__ = 5000  # so that `series + symbol` reaches __radd__

    def __init__(self, graph: Any, value: Value) -> None:
        self.graph = graph
        self._value = value
        self._memory: Memory | None = None
        """What it would share with its views, if it were an array."""
        self._version = 0
        """The version of that memory which `_value` holds."""
        self._window: tuple[Symbol, Any] | None = None
        """The symbol and the index that it is a slice of."""

    @property
    def value(self) -> Value:
        """The graph's value that it stands for now."""
        if self._memory is not None and self._version != self._memory.version:
            if self._window is None:
                raise refusal(
                    "this symbol shares memory with one that has changed in place since, through "
                    "a reshape or a transpose. Take a .copy() first, or write y = y + z for y += z"
                )
            base, key = self._window
            self._value, self._version = base[key].value, self._memory.version
        return self._value

    @property
    def spec(self) -> TensorSpec:
        """The shape, dtype and format tag."""
        spec: TensorSpec = self.graph.specs[self._value]
        return spec

    @property
    def shape(self) -> Shape:
        """Sizes, and names for those that each call decides."""
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        """The name of the element type, which also acts as NumPy's dtype."""
        return DType(self.spec.dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.spec.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return product(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes that each element takes."""
        return ITEMSIZE[self.spec.dtype]

    def __repr__(self) -> str:
        return f"<Symbol {self.spec}>"

    def __format__(self, form: str) -> str:
        if form:
            raise no_values("number")
        return repr(self)

    __bool__ = _needs_values("bool")
    __float__ = __int__ = __index__ = __complex__ = item = tolist = _needs_values("number")
    __array__ = _needs_values("array")

    __add__, __radd__, __iadd__ = _operators(np.add, "ewsum")
    __sub__, __rsub__, __isub__ = _operators(np.subtract, "ewsub")
    __mul__, __rmul__, __imul__ = _operators(np.multiply, "ewprod")
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide, "ewdiv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide, "floor_divide")
    __mod__, __rmod__, __imod__ = _operators(np.remainder, "remainder")
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul, "gemm")
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __lt__, __le__ = _operators(np.less, "less")[0], _operators(np.less_equal, "less_equal")[0]
    __gt__ = _operators(np.greater, "greater")[0]
    __ge__ = _operators(np.greater_equal, "greater_equal")[0]
    __pos__, __abs__, __invert__ = _method(np.positive), _method(np.abs), _method(np.invert)
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return apply(builtin("ewneg"), [self], None, {})[0]

    def __eq__(self, other: Any) -> Any:
        is_tensor = other is not None and type(other) is not str
        return call_ufunc(np.equal, self, other) if is_tensor else NotImplemented

    def __ne__(self, other: Any) -> Any:
        is_tensor = other is not None and type(other) is not str
        return call_ufunc(np.not_equal, self, other) if is_tensor else NotImplemented

    all, any = _method(np.all), _method(np.any)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    max, min = _method(np.max), _method(np.min)
    sum, prod = _method(np.sum), _method(np.prod)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    mean, var, std = _method(np.mean), _method(np.var), _method(np.std)
    dot, trace, diagonal = _method(np.dot), _method(np.trace), _method(np.diagonal)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    repeat, take, searchsorted = _method(np.repeat), _method(np.take), _method(np.searchsorted)
    conj = conjugate = _method(np.real)
    round = __round__ = _method(np.round)
    sort, argsort, nonzero = _method(np.sort), _method(np.argsort), _method(np.nonzero)
    T, mT, real = property(np.transpose), property(np.matrix_transpose), property(np.real)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """The same elements in another shape."""
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        """The same elements with the axes in another order; by default, reversed."""
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        """A copy with one axis."""
        return np.ravel(self, order).copy()

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """The elements, limited to a range."""
        return np.clip(self, min, max, out=out)

    def astype(self, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Any:
        """The elements in another type."""
        if not np.can_cast(self.dtype, type_name(dtype), casting):
            raise refusal(f"the cast of {self.dtype} to {dtype} is not {casting}", DTypeError)
        result = converted(self, dtype)
        return result.copy() if copy else result

    def copy(self) -> "Symbol":
        """A symbol that later changes in place do not reach. It adds no node."""
        return Symbol(self.graph, self.value)

    __copy__ = copy

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def __len__(self) -> int:
        if not self.ndim:
            raise refusal(
                "a 0-d symbol has no length, and no elements to go through", ArgumentError
            )
        length = self.shape[0]
        if isinstance(length, str):
            raise refusal(f"each call decides the length, {length}; use .shape[0]", ArgumentError)
        return length

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        parsed = indexing.parse(self, key)
        result = indexing.get_item(self, parsed).copy()
        # NumPy gives a scalar, which is a copy, for one element.
        if parsed.is_basic and result.ndim:
            result = self._viewed_as(result)
            result._window = self, parsed.items
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        # `y[0] += 1` has written through the slice already, and then assigns it to its own place.
        if type(value) is Symbol and value._window and value._window[0] is self:
            parsed = None if any(True for _ in traced_in([key])) else indexing.parse(self, key)
            if parsed and parsed.is_basic and parsed.items == value._window[1]:
                return
        self._overwrite(indexing.with_item(self, key, value))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply_function(self, function, args, kwargs)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **keywords: Any
    ) -> Any:
        return self._ufunc(ufunc, method, inputs, keywords, out, is_sole_accumulator(inputs, out))

    def _ufunc(
        self, ufunc: np.ufunc, method: str, inputs: Any, keywords: Any, out: Any, accumulates: bool
    ) -> Any:
        result = apply_ufunc(ufunc, method, inputs, **keywords)
        if not out:
            return result
        if accumulates:
            return _stored_in(out[0], result)
        if len(out) > 1 or type(out[0]) is not Symbol:
            raise refusal(
                "a symbol cannot be written into a NumPy array that something else refers to. "
                "Write y = y + z for y += z, or make the array with np.zeros(shape, like=symbol)"
            )
        out[0]._overwrite(_stored_in(out[0], result))
        return out[0]

    def as_argument(self) -> "Symbol":
        """A copy to hand to a user's function, which may not change it in place."""
        argument = self.copy()
        argument._memory = Memory(is_argument=True)
        return argument

    def _viewed_as(self, result: "Symbol") -> "Symbol":
        """`result`, marked as sharing this symbol's memory."""
        if self._memory is None:
            self._memory = Memory()
        if result._memory is not self._memory:
            result = self if result is self else result.copy()
            result._memory, result._version = self._memory, self._memory.version
        return result

    def _updated(self, result: "Symbol") -> "Symbol":
        """What `self += ...` binds its name to, given the sum."""
        # A NumPy scalar is immutable. So is a symbol of a graph that is built by hand.
        if not self.ndim or (self._memory is None and traced_graph() is None):
            return result
        self._overwrite(_stored_in(self, result))
        return self

    def _overwrite(self, contents: "Symbol") -> None:
        value, memory = contents.value, self._memory
        if memory is not None:
            if memory.is_argument:
                raise refusal(
                    "an argument cannot change in place, since the caller's array would not. "
                    "Write y = y + z for y += z, or change a .copy()"
                )
            if self._window is None:
                memory.version += 1
            else:
                base, key = self._window
                base[key] = contents
            self._version = memory.version
        self._value = value


def _stored_in(target: Any, result: Symbol) -> Any:
    """A result in the shape and type of the array that it is written into."""
    wide = [working_type(type_name(x.dtype)) for x in (result, target)]
    if not np.can_cast(wide[0], wide[1], "same_kind"):
        raise refusal(f"a {result.dtype} result cannot be written into {target.dtype}", DTypeError)
    return converted(stretched(result, target.shape), target.dtype)


def apply(
    command: Command, inputs: Sequence[Any], outputs: int | None, params: Mapping[str, Any]
) -> list[Symbol | None]:
    """The hook for a call with a symbol among its inputs: add a node to that symbol's graph."""
    inputs = with_sizes([x.symbol if type(x) is TracedNumber else x for x in inputs])
    graph = next(x.graph for x in (*inputs, *params.values()) if type(x) in (Symbol, TracedNumber))
    check_not_leaked(graph)
    for slot, operand in enumerate(inputs):
        if type(operand) is Symbol and operand.graph is not graph:
            name = command.inputs.names(command.inputs.arity_for(len(inputs)))[slot]
            raise command.blame(mixed_graphs(f"input {name}: it", graph, operand.graph))
    made = graph.add_node(command, inputs, outputs, params)
    return [Symbol(graph, value) if value else None for value in made]
