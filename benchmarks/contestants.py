"""One case of the core benchmark, as a call for each library."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numexpr
import numpy as np
import torch

import nnc
from benchmarks.agreement import for_positive_terms
from benchmarks.cases import Call, Contest
from benchmarks.operands import array
from benchmarks.peers import jax_jitted, to_torch
from benchmarks.recipes import Recipe

LAYOUTS = ("contiguous", "transposed", "stepped", "broadcast")

_OPERATORS = {"add": "+", "multiply": "*", "divide": "/"}


def contests(
    recipe: Recipe, dtype: str, shape: tuple[int, int], layout: str, rough: bool
) -> Iterator[Contest]:
    """Calls that allocate their results, then calls that write into arrays that exist."""
    calls, tolerance = _Calls(recipe, dtype, shape, layout, rough), for_positive_terms(dtype, rough)
    yield Contest("allocating", calls.ours(None), partial(calls.peers, None), tolerance)
    buffers = calls.buffers()
    yield Contest("out=", calls.ours(buffers), partial(calls.peers, buffers), tolerance)


class _Calls:
    """A recipe's arrays in one layout.

    transposed: the first operand is, and the others are not. stepped: each takes every other
    element. broadcast: one operand is a single row, and its gradient is summed.
    """

    def __init__(
        self, recipe: Recipe, dtype: str, shape: tuple[int, int], layout: str, rough: bool
    ) -> None:
        self.recipe, self.dtype, self.shape = recipe, dtype, shape
        self.views: dict[str, Callable[[Any], Any]] = {}
        self.bases: dict[str, Any] = {}
        self.summed = f"d{recipe.row}" if layout == "broadcast" else None
        for seed, (name, slot) in enumerate(zip(recipe.operands, recipe.slots, strict=True)):
            stored: tuple[int, ...] = shape
            view: Callable[[Any], Any] = _as_it_is
            if layout == "transposed" and not seed:
                stored, view = shape[::-1], _transposed
            elif layout == "stepped":
                stored, view = (shape[0], 2 * shape[1]), _stepped
            elif layout == "broadcast" and name == recipe.row:
                stored = shape[1:]
                view = partial(_stretched, shape) if len(recipe.slots) == 1 else view
            self.views[name] = view
            unread = slot != name
            self.bases[name] = (
                np.empty(stored, dtype) if unread else array(stored, dtype, seed, rough)
            )
        self.arrays = {name: self.views[name](base) for name, base in self.bases.items()}
        if recipe.command == "ewdiv_backward":
            nnc.ewdiv(self.arrays["a"], self.arrays["b"], out=self.arrays["y"])
        self.read = sorted({name for step in recipe.steps for name in step[2:]} & {*self.arrays})

    def buffers(self) -> dict[str, Any]:
        """An array for each result."""
        buffers = {name: np.zeros(self.shape, self.dtype) for name in self.recipe.outputs}
        return {**buffers, "total": np.zeros(self.shape[1], self.dtype)}

    def peers(self, buffers: dict[str, Any] | None) -> dict[str, Call]:
        """JAX cannot write into buffers, and numexpr has no 16-bit floats."""
        calls = {"NumPy": self._eager(np, buffers), "PyTorch": self._eager(torch, buffers)}
        if not buffers:
            calls["JAX"] = self._jax()
        if self.dtype in ("float32", "float64"):
            calls["numexpr"] = self._numexpr(buffers)
        return calls

    def _returned(self) -> list[str]:
        return ["total" if name == self.summed else name for name in self.recipe.outputs]

    def ours(self, buffers: dict[str, Any] | None) -> Call:
        """nnc's function, or `execute` for a backward command."""
        operands, command = ", ".join(self.recipe.operands), self.recipe.command
        if command.endswith("_backward"):
            outputs = f", [{', '.join(self._returned())}]" if buffers else ""
            line = f"return execute({command!r}, [{operands}]{outputs})"
            return _compile([line], {**self.arrays, **(buffers or {}), "execute": nnc.execute})
        line = f"return function({operands}{', out=y' if buffers else ''})"
        return _compile(
            [line], {**self.arrays, **(buffers or {}), "function": getattr(nnc, command)}
        )

    def _total(self, xp: Any, source: str, into: bool) -> str:
        if xp is np and self.dtype.endswith("16"):  # summed in 16 bits, the total would stall
            wide = f"add.reduce({source}, 0, 'float32')"
            return f"total[...] = {wide}" if into else f"total = {wide}.astype({source}.dtype)"
        summer = "add.reduce" if xp is np else "sum"
        return f"{summer}({source}, 0, out=total)" if into else f"total = {summer}({source}, 0)"

    def _eager(self, xp: Any, buffers: dict[str, Any] | None) -> Call:
        lines, exists, source = [], set(buffers or ()), self.summed
        for name, operation, *operands in self.recipe.steps:
            if operation != "copy":
                call = f"{operation}({', '.join(operands)}"
                lines.append(f"{call}, out={name})" if name in exists else f"{name} = {call})")
            elif name == self.summed:
                source = operands[0]
            elif xp is np:
                lines.append(f"{name}[...] = g" if buffers else f"{name} = g.copy('K')")
            else:
                lines.append(f"{name}.copy_(g)" if buffers else f"{name} = g.clone()")
            exists.add(name)
        if source and self.summed in self.recipe.outputs:
            lines.append(self._total(xp, source, bool(buffers)))
        values = {**self.arrays, **(buffers or {})}
        names = {name: to_torch(a) if xp is torch else a for name, a in values.items()}
        functions = {
            name: getattr(xp, name) for name in (*_OPERATORS, "exp", "log", "negative", "sum")
        }
        return _compile([*lines, f"return {', '.join(self._returned())}"], names | functions)

    def _numexpr(self, buffers: dict[str, Any] | None) -> Call:
        text = {name: name for name in self.arrays}
        for name, operation, *operands in self.recipe.steps:
            parts = [text[operand] for operand in operands]
            prefix = {"copy": "", "negative": "-"}.get(operation, operation)
            infix = _OPERATORS.get(operation)
            text[name] = f"({infix.join(parts)})" if infix else f"{prefix}({parts[0]})"
        kind = float if self.dtype == "float32" else np.float64  # numexpr's names for the two
        lines, names = [], {**self.arrays, **(buffers or {}), "add": np.add}
        for name in self.recipe.outputs:
            used = [operand for operand in self.read if operand in _words(text[name])]
            names[f"make_{name}"] = numexpr.NumExpr(text[name], [(u, kind) for u in used])
            call = f"make_{name}({', '.join(used)}, ex_uses_vml=False"
            lines.append(f"{call}, out={name})" if buffers else f"{name} = {call})")
        if self.summed in self.recipe.outputs:
            lines.append(self._total(np, str(self.summed), bool(buffers)))
        return _compile([*lines, f"return {', '.join(self._returned())}"], names)

    def _jax(self) -> Call:
        """JAX has no strides, so the view is taken inside the compiled function."""

        def compute(*bases: Any) -> list[Any]:
            values = {n: self.views[n](base) for n, base in zip(self.read, bases, strict=True)}
            for name, operation, *operands in self.recipe.steps:
                values[name] = getattr(jnp, operation)(*[values[operand] for operand in operands])
            outputs = self.recipe.outputs
            return [
                values[name].sum(0) if name == self.summed else values[name] for name in outputs
            ]

        return jax_jitted(compute, *[self.bases[name] for name in self.read])


def _as_it_is(base: Any) -> Any:
    return base


def _stretched(shape: tuple[int, int], row: Any) -> Any:
    if isinstance(row, np.ndarray):
        return np.lib.stride_tricks.as_strided(row, shape, (0, row.itemsize))
    return jnp.broadcast_to(row, shape)


def _transposed(base: Any) -> Any:
    return base.T


def _stepped(base: Any) -> Any:
    return base[:, ::2]


def _words(expression: str) -> list[str]:
    return expression.translate(str.maketrans("()+-*/", "      ")).split()


def _compile(lines: list[str], names: dict[str, Any]) -> Call:
    """A function of these lines, so that no library pays for an interpreter of ours."""
    namespace = dict(names)
    exec("def call():\n    " + "\n    ".join(lines), namespace)
    call: Call = namespace.pop("call")
    return call
