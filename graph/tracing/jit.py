"""`jit`: trace a function once for each kind of call, and run the compiled program after that."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from ...registry.cache import BoundedCache
from ...registry.errors import ArgumentError
from ...registry.hooks import hook
from ..constants import exact_key
from ..derivatives import users_functions
from ..symbols import Symbol
from .calling import Caller, CompiledTrace, Specialization
from .finishing import compile_trace
from .numbers import TracedNumber
from .numpy_api.operands import is_traced
from .reach import Reach
from .scope import MixedGraphsError, tracing
from .trace import PLAIN_VALUES, Trace, as_array, graph_of, has_lazy, run_traced, users_graph
from .trees import Structure, flatten, map_leaves, unflatten
from .watching import Watch
from .wrapping import Transformed, positions_of

_MOST_KINDS = 256
_MOST_VARIANTS = 32
"""Of one kind of call, for the values of the Python numbers that decide a shape or a branch."""


def jit(
    function: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
    stabilize: bool = True,
) -> Any:
    """Compile a function of arrays and numbers, which may be nested in dicts, lists and tuples.

    It is traced once for each set of shapes and types, and again when something that it closes
    over has changed. Without `function`, this returns a decorator.

    Args:
        function: Plain NumPy code, which may call nnc's commands.
        static_argnums: The positions of arguments to pass as they are. Each value is traced anew.
        static_argnames: The same, by name.
        stabilize: Whether idioms that overflow, such as `log(1 + exp(x))`, are replaced by the
            commands that do not.
    """
    positions = positions_of(static_argnums, "static_argnums")
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    if function is None:
        return partial(jit, static_argnums=positions, static_argnames=names, stabilize=stabilize)
    return Jitted(function, positions, names, stabilize)


class _Leaf(NamedTuple):
    """A leaf of a call's arguments."""

    kind: type
    """Its type as it was given."""
    value: Any
    """A tensor is a plain array here."""
    key_of: Callable[[Any], Hashable] | None
    """What tells the values of a static leaf apart."""

    @classmethod
    def of(cls, given: Any, key_of: Any) -> "_Leaf":
        is_kept = key_of or type(given) in (int, float) or is_traced(given)
        return cls(type(given), given if is_kept else as_array(given, "an argument"), key_of)

    @property
    def is_array(self) -> bool:
        return not self.key_of and isinstance(self.value, np.ndarray)

    @property
    def key(self) -> Hashable:
        if self.key_of:
            return self.kind, self.key_of(self.value)
        return (self.kind, self.value.shape, self.value.dtype) if self.is_array else self.kind

    def stand_in(self, trace: Trace, position: int) -> Any:
        if self.is_array:
            return trace.array_input(self.value)
        return self.value if self.key_of else TracedNumber.argument(trace, position, self.value)


class Jitted(Transformed, Caller):
    """What `jit` returns. Threads may call it at once."""

    def __init__(
        self,
        function: Callable[..., Any],
        positions: tuple[int, ...],
        names: tuple[str, ...],
        stabilize: bool,
        is_method: bool = False,
    ) -> None:
        super().__init__(function, positions, names, stabilize, is_method)
        self.traces = 0
        """How often the function has been traced for a call on arrays."""
        self._static = _static_arguments(function, positions, names)
        self._stabilize, self._is_method = stabilize, is_method
        self._known: BoundedCache[Hashable, tuple[Specialization, ...]] = BoundedCache(_MOST_KINDS)
        self._as_method: Jitted | None = self if is_method else None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """A method reads `self` as it does what it closes over."""
        if instance is None:
            return self
        if self._as_method is None:
            positions, names, stabilize, _ = self._options
            self._as_method = Jitted(self.__wrapped__, positions, names, stabilize, is_method=True)
        return MethodType(self._as_method, instance)

    def _forget(self) -> None:
        """Once something has changed, older traces would only keep its old values alive."""
        super()._forget()
        self._known.clear()

    def _call_in_general(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given, structure = flatten((args, kwargs))
        if has_lazy(given):
            return hook("trace on Dask")(self, args, kwargs)
        leaves = list(map(_Leaf.of, given, self._static_keys(args, kwargs)))
        graph = graph_of(given)
        if graph is not None:
            return self._inline(graph, structure, leaves)
        key = structure, *[leaf.key for leaf in leaves]
        for known in self._known.get(key, ()):
            if (registers := known.bind(args, kwargs)) is not None:
                if known.is_current():
                    self._remember(known)
                    return known.run(registers)
                self._forget()
                break
        try:
            compiled, watch = self._trace(structure, leaves)
        except MixedGraphsError as error:
            return self._inline(users_graph(error), structure, leaves)
        if watch is not None:
            # Later calls reuse the trace if their arguments match these, and the watch agrees.
            known = Specialization(compiled, structure, leaves, watch)
            variants = (known, *self._known.get(key, ())[: _MOST_VARIANTS - 1])
            self._known.keep(key, variants, int(key not in self._known))
            self._remember(known)
        return compiled([leaf.value for leaf in leaves])

    def _static_keys(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
        """For each leaf, the function that tells its values apart; None if it is traced."""
        for name, argument in [*enumerate(args), *kwargs.items()]:
            from_end = name - len(args) if isinstance(name, int) else name
            is_static = name in self._static or from_end in self._static
            for leaf in flatten(argument)[0]:
                if name == 0 and self._is_method and leaf is argument:
                    yield id
                else:
                    yield _static_key if is_static or isinstance(leaf, PLAIN_VALUES) else None

    def _trace(
        self, structure: Structure, leaves: list[_Leaf]
    ) -> tuple[CompiledTrace, Watch | None]:
        """Call the function on symbols, and compile the graph.

        The `Watch` tells later whether all that the function closes over is still as it was. There
        is none if the trace holds for this call alone, as when the function draws random numbers.
        """
        # What the function can read besides its traced arguments, as it is before the call.
        reach = Reach(self.__wrapped__, *[leaf.value for leaf in leaves if leaf.key_of])
        stand_ins: list[Any] = []

        def body(trace: Trace) -> Any:
            trace.stabilize = self._stabilize
            stand_ins.extend(leaf.stand_in(trace, i) for i, leaf in enumerate(leaves))
            return self._call(structure, stand_ins)

        self.traces += 1
        trace, results = run_traced(body)
        watch = reach.watch_after_call(*filter(users_functions, trace.commands))
        trace.drop_copies()
        return compile_trace(trace, results, stand_ins), watch

    def _inline(self, graph: Any, structure: Structure, leaves: list[_Leaf]) -> Any:
        """Add the function's nodes to a graph that is being built."""
        operands = [
            Symbol(graph, graph.capture(x.value)) if x.is_array else x.value for x in leaves
        ]
        outer, graph.stabilize = graph.stabilize, graph.stabilize and self._stabilize
        try:
            with tracing(graph):
                results = self._call(structure, operands)
        finally:
            graph.stabilize = outer
        return map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, Symbol) else leaf, results)

    def _call(self, structure: Structure, operands: list[Any]) -> Any:
        operands = [x.as_argument() if isinstance(x, Symbol) else x for x in operands]
        args, kwargs = unflatten(structure, operands)
        return self.__wrapped__(*args, **kwargs)


def _static_arguments(
    function: Any, positions: tuple[int, ...], names: tuple[str, ...]
) -> set[int | str]:
    """Each static argument's position and name, since a call may give it either way."""
    static: set[int | str] = {*positions, *names}
    if not static:
        return static
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return static
    kinds = {parameter.kind for parameter in parameters}
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    unknown: list[Any] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [i for i in positions if not -len(positional) <= i < len(positional)]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += [name for name in names if name not in {p.name for p in parameters}]
    if unknown:
        raise ArgumentError(f"the function has no argument {unknown[0]!r} to make static")
    for position, name in enumerate(positional):
        if position in static or name in static:
            static |= {position, name}
    return static


def _static_key(value: Any) -> Hashable:
    """What cannot be hashed goes by its identity. The watch notices if it changes."""
    try:
        hash(value)
    except TypeError:
        return repr(value) if type(value) is slice else id(value)
    return exact_key(value.tobytes() if isinstance(value, np.generic) else value)
