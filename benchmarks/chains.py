"""A chain of element-wise nodes, with or without its gradients, as a call for each library.

JAX and nnc differentiate the chain themselves. The others get the backward steps written out,
which is quicker than PyTorch's autograd and lets torch.compile fuse both directions.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numexpr
import numpy as np
import onnx
import torch

import nnc
from benchmarks.agreement import Tolerance
from benchmarks.cases import Call, Case, Contest
from benchmarks.operands import array
from benchmarks.peers import jax_jitted, onnx_nodes, torch_compiled

Step = tuple[str, ...]
"""The result's name, an operation, and its operands."""

NODES = (5, 20, 50)
SIZES = (16, 4096, 262_144, 16_777_216)
TOLERANCE = Tolerance(1e-4, 1e-4)
"""Gradients are sums whose terms cancel, so the bound is also an absolute one."""

# Each link takes the result so far, and perhaps an input. Values and gradients stay moderate.
LINKS = {
    "mixed": ["Mul b", "Exp", "Add a", "Log", "Div b", "Add b", "Sqrt"],
    "arithmetic": ["Mul b", "Add a", "Div b", "Add b", "Sub a"],
}
_TEXT = {
    "Add": "{} + {}",
    "Sub": "{} - {}",
    "Mul": "{} * {}",
    "Div": "{} / {}",
    "Neg": "-{}",
    "Exp": "exp({})",
    "Log": "log({})",
    "Sqrt": "sqrt({})",
}


def forward_steps(links: str, nodes: int) -> list[Step]:
    """From the inputs a and b to y."""
    names = ["a", *(f"x{index}" for index in range(1, nodes)), "y"]
    chosen = map(str.split, itertools.cycle(LINKS[links]))
    return [
        (result, operation, source, *other)
        for (source, result), (operation, *other) in zip(
            itertools.pairwise(names), chosen, strict=False
        )
    ]


def backward_steps(forward: list[Step]) -> tuple[list[Step], list[str]]:
    """From the seed g to the gradients of a and b, and the names of those."""
    steps: list[Step] = []
    totals: dict[str, str] = {}

    def emit(operation: str, *operands: str) -> str:
        steps.append((f"t{len(steps)}", operation, *operands))
        return steps[-1][0]

    def add(name: str, term: str, operation: str = "Add") -> None:
        if name in totals:
            totals[name] = emit(operation, totals[name], term)
        else:
            totals[name] = term if operation == "Add" else emit("Neg", term)

    g = "g"
    for y, operation, x, *other in reversed(forward):
        match operation:
            case "Add" | "Sub":
                add(other[0], g, operation)
            case "Mul":
                add(other[0], emit("Mul", g, x))
                g = emit("Mul", g, other[0])
            case "Div":
                g = emit("Div", g, other[0])
                add(other[0], emit("Mul", g, y), "Sub")
            case "Exp":
                g = emit("Mul", g, y)
            case "Log":
                g = emit("Div", g, x)
            case "Sqrt":
                g = emit("Div", g, emit("Add", y, y))
    add("a", g)
    return steps, [totals["a"], totals["b"]]


def _define(lines: list[str], inputs: Any, outputs: list[str], names: dict[str, Any]) -> Any:
    body = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(outputs)},"])
    exec(f"def chain({', '.join(inputs)}):\n{body}", names)
    return names["chain"]


def function_of(steps: list[Step], inputs: Any, outputs: list[str], xp: Any) -> Any:
    """The steps as a Python function on `xp`'s tensors, which frees each as soon as it can."""
    last_read = {operand: step[0] for step in steps for operand in step[2:]}
    lines = []
    for result, operation, *operands in steps:
        lines.append(f"{result} = {_TEXT[operation].format(*operands)}")
        lines += [f"del {x}" for x in set(operands) - {*outputs} if last_read[x] == result]
    prefix = "ew" if xp is nnc else ""
    functions = {name: getattr(xp, prefix + name) for name in ("exp", "log", "sqrt")}
    return _define(lines, inputs, outputs, functions)


def nnc_program(forward: Any, gradients: bool) -> nnc.Program:
    """`forward` is the chain as a function of symbols."""
    graph = nnc.Graph()
    a, b = (graph.input(name, ("n",), "float32") for name in "ab")
    (y,) = forward(a, b)
    if not gradients:
        return graph.compile(y=y)
    da, db = graph.gradients(y, [a, b], seed=graph.input("g", ("n",), "float32"))
    return graph.compile(y=y, da=da, db=db)


def with_gradients(vjp: Any, forward: Any) -> Any:
    """The chain as a function that also takes the seed, by the `vjp` of JAX or of nnc."""

    def both(a: Any, b: Any, g: Any) -> Any:
        y, pull_back = vjp(forward, a, b)
        return *y, *pull_back((g,))

    return both


class Chain:
    """One chain on float32 arrays."""

    def __init__(self, links: str, nodes: int, gradients: bool, size: int) -> None:
        self.forward = forward_steps(links, nodes)
        backward, found = backward_steps(self.forward) if gradients else ([], [])
        self.steps, self.outputs = self.forward + backward, ["y", *found]
        self.gradients, inputs = gradients, "abg" if gradients else "ab"
        self.arrays = {x: array((size,), "float32", seed) for seed, x in enumerate(inputs)}

    def peers(self) -> dict[str, Call]:
        """Each call allocates and returns y, and with gradients da and db too."""
        arrays = tuple(self.arrays.values())
        tensors = tuple(map(torch.from_numpy, arrays))
        in_numpy, in_torch = (
            function_of(self.steps, self.arrays, self.outputs, xp) for xp in (np, torch)
        )
        in_jax = function_of(self.forward, "ab", ["y"], jnp)
        in_jax = with_gradients(jax.vjp, in_jax) if self.gradients else in_jax
        nodes = [onnx.helper.make_node(op, inputs, [result]) for result, op, *inputs in self.steps]
        return {
            "JAX": jax_jitted(in_jax, *arrays),
            "torch.compile": torch_compiled(in_torch, *tensors),
            "PyTorch": lambda: in_torch(*tensors),
            "NumPy": lambda: in_numpy(*arrays),
            "numexpr": self._in_numexpr(),
            "ONNX Runtime": onnx_nodes(nodes, self.arrays, self.outputs),
        }

    def in_nnc(self) -> Call:
        """The call of nnc's program."""
        program = nnc_program(function_of(self.forward, "ab", ["y"], nnc), self.gradients)
        arrays = self.arrays
        return lambda: [*program(**arrays).values()]

    def _in_numexpr(self) -> Call:
        """An expression has one result, so a value that several steps read is stored."""
        readers = Counter(operand for step in self.steps for operand in set(step[2:]))
        text = {name: name for name in self.arrays}
        sources = {name: {name} for name in self.arrays}
        lines, names = [], {}
        for result, operation, *operands in self.steps:
            text[result] = f"({_TEXT[operation].format(*map(text.get, operands))})"
            sources[result] = set().union(*(sources[operand] for operand in operands))
            if readers[result] > 1 or result in self.outputs:
                used = sorted(sources[result])
                names[f"make_{result}"] = numexpr.NumExpr(text[result], [(u, float) for u in used])
                lines.append(f"{result} = make_{result}({', '.join(used)}, ex_uses_vml=False)")
                text[result], sources[result] = result, {result}
        function, arrays = _define(lines, self.arrays, self.outputs, names), self.arrays.values()
        return lambda: function(*arrays)


def _contests(links: str, nodes: int, gradients: bool, size: int) -> Iterator[Contest]:
    chain = Chain(links, nodes, gradients, size)
    yield Contest("", chain.in_nnc(), chain.peers, TOLERANCE)


def cases() -> Iterator[Case]:
    """Each kind and length of chain, at each size."""
    for links, nodes, gradients, size in itertools.product(LINKS, NODES, (False, True), SIZES):
        name = f"{nodes} {links} nodes{' with gradients' if gradients else ''}"
        yield Case(name, f"{size:,}", partial(_contests, links, nodes, gradients, size))
