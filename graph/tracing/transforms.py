"""`grad`, `value_and_grad`, `vjp` and `jvp`.

Each works on symbols. Inside another transform it adds to that one's graph, through new aliases of
its arguments, so that the levels do not mix. On arrays it traces the function at every call, which
keeps Python's own meaning, and only the compiled program is reused.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...registry.catalog import ops
from ...registry.dtypes import FLOATS
from ...registry.errors import ArgumentError, GradientError, ShapeError
from ...registry.hooks import hook
from ...registry.shapes import may_equal
from ..constants import frozen_copy
from ..nodes import Computation
from ..symbols import Symbol
from .finishing import compile_trace
from .jit import jit
from .numpy_api.operands import as_operand, converted, is_traced, stretched
from .refusals import refusal
from .scope import MixedGraphsError, check_not_leaked, mixed_graphs, tracing
from .trace import Trace, as_array, graph_of, has_lazy, run_traced, users_graph
from .trees import Structure, flatten, leaves_like, map_leaves, unflatten
from .wrapping import Transformed, positions_of


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> "Gradient":
    """The function that gives the gradient of `function`, which returns one float.

    Args:
        function: Plain NumPy code, which may call nnc's commands.
        argnums: The position of the argument to differentiate by. Several give a tuple.
        has_aux: `function` returns a pair, whose second item comes back as `(gradient, aux)`.
    """
    return Gradient(function, argnums, has_aux, False)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> "Gradient":
    """As `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`."""
    return Gradient(function, argnums, has_aux, True)


class Gradient(Transformed):
    """What `grad` and `value_and_grad` return."""

    def __init__(
        self, function: Callable[..., Any], argnums: Any, has_aux: bool, with_value: bool
    ) -> None:
        super().__init__(function, argnums, has_aux, with_value)
        self._positions = positions_of(argnums, "argnums")
        self._gives_tuple = np.iterable(argnums)
        self._has_aux, self._with_value = has_aux, with_value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= position < len(args) for position in self._positions):
            raise refusal(
                f"argnums is {self._positions}, but the call has {len(args)} positional arguments",
                ArgumentError,
            )
        if has_lazy(flatten((args, kwargs))[0]):
            return hook("trace on Dask")(self, args, kwargs)
        positions = [position % len(args) for position in self._positions]
        if len(set(positions)) < len(positions):
            raise refusal(f"argnums {self._positions} names an argument twice", ArgumentError)

        def by_primals(*primals: Any) -> Any:
            replaced = dict(zip(positions, primals, strict=True))
            return self.__wrapped__(*[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)

        primals = tuple(args[position] for position in positions)
        return _staged(partial(self._differentiate, by_primals), primals, (args, kwargs))

    def _differentiate(self, function: Any, graph: Any, primals: tuple[Any, ...]) -> Any:
        call = _Call(graph, function, primals, self._has_aux)
        if call.structure.kind or call.results[0].shape or call.results[0].dtype not in FLOATS:
            found = call.structure if call.structure.kind else call.results[0].spec
            raise refusal(
                f"a gradient needs a function that returns one float, not {found}. Sum the result, "
                "use nnc.vjp, or pass has_aux=True for a pair",
                GradientError,
            )
        [value] = call.results
        gradients = unflatten(call.primal_structure, graph.gradients(value, call.primals))
        gradient = gradients if self._gives_tuple else gradients[0]
        if self._with_value:
            return ((value, *call.aux) if self._has_aux else value), gradient
        return (gradient, *call.aux) if self._has_aux else gradient


def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`function(*primals)`, its derivative in the direction `tangents`, and any aux."""
    if not isinstance(primals, list | tuple) or not isinstance(tangents, list | tuple):
        raise refusal("jvp takes its primals and its tangents as tuples", ArgumentError)

    def push_forward(graph: Any, given: tuple[Any, Any]) -> Any:
        call = _Call(graph, function, given[0], has_aux)
        return call.result(), call.push_forward(given[1]), *call.aux

    return _staged(push_forward, (tuple(primals), tuple(tangents)))  # type: ignore[no-any-return]


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, its pullback, and any aux.

    The pullback takes a cotangent for the result, and returns a tuple with one for each primal.
    """
    graph = graph_of(flatten(primals)[0])
    if graph is None:
        try:
            return _vjp_on_arrays(function, primals, has_aux)
        except MixedGraphsError as error:
            graph = users_graph(error)
    call = _Call(graph, function, primals, has_aux)
    return call.result(), call.pull_back, *call.aux


def _vjp_on_arrays(function: Any, primals: tuple[Any, ...], has_aux: bool) -> tuple[Any, ...]:
    """The pullback repeats the traced computation, on copies of what it read at the time."""
    leaves, structure = flatten(primals)

    def body(trace: Trace) -> Any:
        inputs = [trace.array_input(frozen_copy(as_array(leaf, "a primal"))) for leaf in leaves]
        call = _Call(trace, function, unflatten(structure, inputs), has_aux)
        return call.result(), *call.aux

    trace, (result, *aux) = run_traced(body)
    results, result_structure = flatten(result)
    computation = trace.computation({str(i): symbol for i, symbol in enumerate(results)})
    arrays = list(trace.arrays.values())
    pull_back = jit(partial(_repeat_and_pull_back, computation, result_structure))
    result, *aux = compile_trace(trace, (result, *aux))()
    stored = unflatten(structure, arrays), arrays[len(leaves) :]
    return result, partial(pull_back, *stored), *aux


def _repeat_and_pull_back(
    computation: Computation, structure: Structure, primals: Any, others: Any, cotangent: Any
) -> Any:
    graph = graph_of(())

    def repeat(*primals: Any) -> Any:
        inputs = dict(zip(computation.inputs, flatten((primals, others))[0], strict=True))
        return unflatten(structure, graph.include(computation, inputs).values())

    return _Call(graph, repeat, primals, False).pull_back(cotangent)


def _staged(body: Callable[[Any, Any], Any], operands: Any, others: Any = None) -> Any:
    """`body(graph, operands)` in the graph being built, or else traced, compiled and run."""
    graph = graph_of(flatten((operands, others))[0])
    if graph is not None:
        return body(graph, operands)

    def on_inputs(trace: Trace) -> Any:
        return body(
            trace, map_leaves(lambda x: trace.array_input(as_array(x, "a primal")), operands)
        )

    try:
        trace, results = run_traced(on_inputs)
    except MixedGraphsError as error:
        return body(users_graph(error), operands)
    return compile_trace(trace, results)()


class _Call:
    """A call of a function on symbols, which can then be differentiated in either direction."""

    def __init__(self, graph: Any, function: Any, primals: tuple[Any, ...], has_aux: bool) -> None:
        self.graph = graph
        leaves, self.primal_structure = flatten(primals)
        self.primals = [self._primal(leaf) for leaf in leaves]
        arguments = unflatten(self.primal_structure, [x.as_argument() for x in self.primals])
        with tracing(graph):
            result = function(*arguments)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise refusal("with has_aux=True the function must return a pair", ArgumentError)
        self.aux: list[Any] = [result[1]] if has_aux else []
        leaves, self.structure = flatten(result[0] if has_aux else result)
        self.results = [self._symbol(leaf, "a result") for leaf in leaves]

    def result(self) -> Any:
        """What the function returned, without its aux."""
        return unflatten(self.structure, [symbol.copy() for symbol in self.results])

    def pull_back(self, cotangent: Any) -> Any:
        """The cotangents of the primals."""
        check_not_leaked(self.graph)
        seeds = self._matching(self.results, self.structure, cotangent, "the cotangent")
        pairs = [
            (y, seed) for y, seed in zip(self.results, seeds, strict=True) if y.dtype in FLOATS
        ]
        found = self.graph.vjp([y for y, _ in pairs], [seed for _, seed in pairs], self.primals)
        return unflatten(self.primal_structure, found)

    def push_forward(self, tangents: Any) -> Any:
        """The tangent of the result. It is zero for what is not a float."""
        seeds = self._matching(self.primals, self.primal_structure, tangents, "the tangents")
        floats = [y for y in self.results if y.dtype in FLOATS]
        found = iter(self.graph.jvp(floats, self.primals, seeds))
        leaves = [next(found) if y.dtype in FLOATS else ops.fill(y) for y in self.results]
        return unflatten(self.structure, leaves)

    def _primal(self, leaf: Any) -> Symbol:
        symbol = self._symbol(leaf, "a primal")
        if symbol.dtype not in FLOATS:
            raise refusal(
                f"derivatives are by floats, and this argument is {symbol.spec}. Pass floats, "
                "as in 3.0 for 3, or leave it out of argnums",
                GradientError,
            )
        return self.graph.alias(symbol)  # type: ignore[no-any-return]

    def _symbol(self, leaf: Any, label: str) -> Any:
        if not is_traced(leaf):
            return Symbol(self.graph, self.graph.capture(as_array(leaf, label)))
        if leaf.graph is not self.graph:
            raise mixed_graphs(label, self.graph, leaf.graph)
        symbol = as_operand(leaf)
        return converted(symbol, symbol.dtype).copy()

    def _matching(self, symbols: list[Any], structure: Structure, tree: Any, label: str) -> Any:
        """The leaves of `tree`, each in the type of its symbol."""
        seeds = []
        for symbol, leaf in zip(symbols, leaves_like(structure, tree, label), strict=True):
            seed = self._symbol(as_operand(leaf), label)
            if not may_equal(seed.shape, symbol.shape):
                raise refusal(
                    f"{label} must have shape {symbol.shape}, not {seed.shape}", ShapeError
                )
            seeds.append(stretched(converted(seed, symbol.dtype), symbol.shape))
        return seeds
