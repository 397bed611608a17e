"""A chain of element-wise nodes, with or without its gradients, as a call for each library.

JAX and nnc differentiate the chain themselves. The others get the backward steps written out,
which is quicker than PyTorch's autograd and lets torch.compile fuse both directions.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numexpr
import numpy as np
import onnx
import onnxruntime
import torch

import nnc

Call = Callable[[], Any]
Step = tuple[str, ...]
"""The result's name, an operation, and its operands."""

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


def jax_function(forward: Any, gradients: bool) -> Any:
    """`forward` is the chain as a function of JAX's arrays."""

    def with_gradients(a: Any, b: Any, g: Any) -> Any:
        y, pull_back = jax.vjp(forward, a, b)
        return *y, *pull_back((g,))

    return jax.jit(with_gradients if gradients else forward)


class Chain:
    """One chain on float32 arrays."""

    def __init__(self, links: str, nodes: int, gradients: bool, arrays: dict[str, Any]) -> None:
        self.forward = forward_steps(links, nodes)
        backward, found = backward_steps(self.forward) if gradients else ([], [])
        self.steps, self.outputs = self.forward + backward, ["y", *found]
        self.gradients = gradients
        self.arrays = {name: arrays[name] for name in ("abg" if gradients else "ab")}

    def calls(self) -> dict[str, Call]:
        """Each call allocates and returns y, and with gradients da and db too."""
        arrays = tuple(self.arrays.values())
        tensors = tuple(map(torch.from_numpy, arrays))
        in_numpy, in_torch = (
            function_of(self.steps, self.arrays, self.outputs, xp) for xp in (np, torch)
        )
        torch.compiler.reset()  # so that no call checks the guards of earlier cells
        compiled = torch.compile(in_torch, dynamic=False, fullgraph=True)
        return {
            "nnc": self.in_nnc(),
            "jax.jit": self._in_jax(),
            "torch.compile": lambda: compiled(*tensors),
            "PyTorch": lambda: in_torch(*tensors),
            "NumPy": lambda: in_numpy(*arrays),
            "numexpr": self._in_numexpr(),
            "ONNX Runtime": self._in_onnx_runtime(),
        }

    def in_nnc(self) -> Call:
        """The call of nnc's program."""
        program = nnc_program(function_of(self.forward, "ab", ["y"], nnc), self.gradients)
        arrays = self.arrays
        return lambda: [*program(**arrays).values()]

    def _in_jax(self) -> Call:
        function = jax_function(function_of(self.forward, "ab", ["y"], jnp), self.gradients)
        arrays = tuple(map(jnp.asarray, self.arrays.values()))

        def call() -> Any:
            results = function(*arrays)
            results[-1].block_until_ready()
            return results

        return call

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

    def _in_onnx_runtime(self) -> Call:
        make, shape = onnx.helper, self.arrays["a"].shape
        inputs, outputs = (
            [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in side]
            for side in (self.arrays, self.outputs)
        )
        nodes = [make.make_node(op, operands, [result]) for result, op, *operands in self.steps]
        model = make.make_model(
            make.make_graph(nodes, "chain", inputs, outputs),
            opset_imports=[make.make_opsetid("", 18)],
            ir_version=8,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = nnc.info()["threads"]
        run = onnxruntime.InferenceSession(model.SerializeToString(), options).run
        names, arrays = self.outputs, self.arrays
        return lambda: run(names, arrays)
