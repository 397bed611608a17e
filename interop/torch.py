"""Commands, jitted functions and programs as differentiable PyTorch functions.

Every call goes through one custom operator, which takes a key that says what to run. Its gradient
is a call of the same operator, so gradients of any order follow, and `torch.compile` keeps it all
in one graph.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from ..graph.graph import Graph
from ..graph.program import Program
from ..graph.tracing.jit import Jitted, jit
from ..graph.tracing.transforms import vjp
from ..graph.tracing.trees import Structure, flatten, unflatten
from ..registry.cache import BoundedCache
from ..registry.catalog import get_command
from ..registry.command import Command
from ..registry.dtypes import FLOATS
from ..registry.errors import ArgumentError, TensorError
from ..runtime.tensors import NUMPY_DTYPES, Array, as_input

_KINDS_KEPT = 256

_calls: WeakValueDictionary[str, "_Call"] = WeakValueDictionary()
_compiled_calls: set["_Call"] = set()
"""A compiled graph holds only the key of a call, so these must stay."""


def to_torch(function: Any) -> Callable[..., Any]:
    """A command, a jitted function or a program, on PyTorch's CPU tensors and with its autograd.

    The result takes the same arguments and has the same structure of results. Tensors are shared
    with nnc, and not copied. A plain function is jitted first.
    """
    if isinstance(function, str | Command) or hasattr(function, "nnc_command"):
        function = get_command(function)
    elif not isinstance(function, Program | Jitted):
        function = jit(function)
    differentiable = _Differentiable(function)

    latest: list[Any] = [None]

    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator, unused-ignore]
    def results_in_a_row(args: Any, kwargs: Any) -> tuple[Any, ...]:
        """What the compiler leaves in its graph can return only tensors, so no dict."""
        results, structure = flatten(_Call(differentiable, _plain((args, kwargs))).on_tensors())
        latest[0] = _places(structure, count())
        return tuple(results)

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
    def their_places() -> Any:
        return latest[0]

    def call(*args: Any, **kwargs: Any) -> Any:
        if isinstance(function, Command) and "out" in kwargs:
            raise function.blame(
                ArgumentError("autograd cannot follow a write, so there is no out=")
            )
        if not torch.compiler.is_compiling():
            return _Call(differentiable, (args, kwargs)).on_tensors()
        results = results_in_a_row(args, kwargs)
        return _placed(their_places(), results)

    call.__doc__ = function.__doc__
    return call


def _places(structure: Structure, numbers: Iterator[int]) -> Any:
    """A structure in plain tuples, which the compiler can follow, with a number for each leaf."""
    if structure.kind is None:
        return next(numbers)
    children = tuple([_places(child, numbers) for child in structure.children])
    return structure.kind.__name__, structure.keys, children


def _placed(places: Any, results: Sequence[Any]) -> Any:
    if isinstance(places, int):
        return results[places]
    kind, keys, children = places
    items = [_placed(child, results) for child in children]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return None if kind == "NoneType" else items if kind == "list" else tuple(items)


def _plain(tree: Any) -> Any:
    """The compiler passes lists and dicts as read-only kinds of its own."""
    if isinstance(tree, dict):
        return {key: _plain(item) for key, item in tree.items()}
    if isinstance(tree, list) or type(tree) is tuple:
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree


class _Differentiable:
    """A function of arrays and symbols, with the pullbacks that have been made of it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._pullbacks: BoundedCache[object, _Differentiable] = BoundedCache(_KINDS_KEPT)

    def pullback(self, structure: Structure, wanted: tuple[int, ...]) -> "_Differentiable":
        """`(leaves, seeds) -> gradients` of the leaves at the positions `wanted`."""
        key = structure, wanted
        return self._pullbacks.get(key) or self._pullbacks.keep(
            key, _Differentiable(jit(partial(_pull_back, self.function, *key)))
        )


def _pull_back(
    function: Any, structure: Structure, wanted: Sequence[int], leaves: Any, seeds: Any
) -> Any:
    def seeded_results(*primals: Any) -> list[Any]:
        chosen = dict(zip(wanted, primals, strict=True))
        args, kwargs = unflatten(structure, [chosen.get(i, x) for i, x in enumerate(leaves)])
        results = flatten(function(*args, **kwargs))[0]
        return [y for y, seed in zip(results, seeds, strict=True) if seed is not None]

    pull_back = vjp(seeded_results, *[leaves[position] for position in wanted])[1]
    return pull_back([seed for seed in seeds if seed is not None])


class _Call:
    """One call, with its tensors taken out."""

    def __init__(self, callee: _Differentiable, arguments: tuple[Any, Any]) -> None:
        # The key is random, as PyTorch keeps compiled graphs on disk for other processes.
        self.key, self.callee = uuid.uuid4().hex, callee
        self._leaves, self.structure = flatten(arguments)
        self.positions = [i for i, x in enumerate(self._leaves) if isinstance(x, torch.Tensor)]
        self._results: Any = None
        _calls[self.key] = self

    def on_tensors(self) -> Any:
        """Run the operator. The call lets go of its tensors, as autograd saves those it needs."""
        tensors = [self._leaves[position] for position in self.positions]
        self._leaves = self.leaves_with([None] * len(tensors))
        results = _operator(self.key, tensors)
        return unflatten(self._results, results)

    def leaves_with(self, operands: Sequence[Any]) -> list[Any]:
        """The arguments' leaves, with these in place of the tensors."""
        replaced = dict(zip(self.positions, operands, strict=True))
        return [replaced.get(position, leaf) for position, leaf in enumerate(self._leaves)]

    def run(self, operands: Sequence[Any]) -> list[Any]:
        """The results' leaves, for arrays or for symbols."""
        args, kwargs = unflatten(self.structure, self.leaves_with(operands))
        results, self._results = flatten(self.callee.function(*args, **kwargs))
        return results


@torch.library.custom_op("nnc::call", mutates_args=())
def _operator(key: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [_as_tensor(result) for result in _calls[key].run([*map(_as_array, tensors)])]


@_operator.register_fake
def _results_without_values(key: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    _compiled_calls.add(_calls[key])
    graph = Graph()
    symbols = [
        graph.input(str(position), [int(size) for size in x.shape], _dtype_of(x))
        for position, x in enumerate(tensors)
    ]
    return [
        torch.empty(y.shape, dtype=getattr(torch, str(y.dtype))) for y in _calls[key].run(symbols)
    ]


def _save(ctx: Any, inputs: tuple[str, Sequence[torch.Tensor]], output: Any) -> None:
    ctx.call = _calls[inputs[0]]
    ctx.save_for_backward(*inputs[1])
    ctx.set_materialize_grads(False)  # zeros for an unused result would make NaN of an infinity


def _backward(ctx: Any, seeds: Sequence[Any]) -> tuple[None, list[Any]]:
    call, needed = ctx.call, ctx.needs_input_grad[1]
    wanted = tuple(position for position, need in zip(call.positions, needed, strict=True) if need)
    seeds = [g if g is not None and _dtype_of(g) in FLOATS else None for g in seeds]
    if all(seed is None for seed in seeds):
        return None, [None] * len(needed)
    arguments: tuple[Any, Any] = (call.leaves_with(ctx.saved_tensors), seeds), {}
    gradients = iter(_Call(call.callee.pullback(call.structure, wanted), arguments).on_tensors())
    return None, [next(gradients) if need else None for need in needed]


_operator.register_autograd(_backward, setup_context=_save)


def _dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _as_array(tensor: torch.Tensor) -> Any:
    if tensor.device.type != "cpu":
        raise TensorError(f"a tensor is on {tensor.device}, and nnc takes those of the CPU")
    plain = tensor.detach().resolve_neg()
    if plain.dtype != torch.bfloat16:
        return as_input(plain)
    return as_input(plain.view(torch.int16)).view(NUMPY_DTYPES["bfloat16"])


def _as_tensor(result: Array) -> torch.Tensor:
    array = np.asarray(result, order="C")  # the layout that a compiled graph was promised
    if array.dtype.name != "bfloat16":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
