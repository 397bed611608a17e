"""Costs of a call that do not grow with the data."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import onnx
import torch
from onnx import helper, shape_inference

import nnc
from benchmarks.cases import Call
from benchmarks.costs.cost import Cost, duel
from benchmarks.operands import array


def _calls() -> Iterator[Cost]:
    a, b = array((16,), "float32"), array((16,), "float32", 1)
    yield duel(
        "`nnc.ewsum(a, b)`, 16 elements", lambda: nnc.ewsum(a, b), "`a + b`", lambda: a + b, "0.5"
    )

    node = helper.make_node("Div", ["a", "b"], ["y"])
    for name, mask in (("valid", 0b11), ("invalid", 0b01)):
        yield duel(
            f"`nnc.validate`, {name}",
            lambda: nnc.validate("ewdiv", inputs=mask, outputs=0b1),  # noqa: B023
            "`check_node`",
            lambda: onnx.checker.check_node(node),
            "0.5",
        )
    wide, narrow = (1 << 65_536) - 1, (1 << 4096) - 1
    yield duel(
        "`nnc.validate`, 65,536 slots",
        lambda: nnc.validate("ewsum", wide, 1),
        "4,096 slots",
        lambda: nnc.validate("ewsum", narrow, 1),
        "16 (linear)",
    )

    command, schema = nnc.get_command("ewdiv"), onnx.defs.get_schema("Div")
    kind = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["n", 2])
    types = {"a": kind, "b": kind}
    widths = range(2, 5000)
    for name, calls in (
        ("equal shapes, new each time", [[("n", w), ("n", w)] for w in widths]),
        ("a broadcast seen before", [[("n", 2), (1, 2)]]),
        ("a new broadcast each time", [[("n", w), (1, w)] for w in widths]),
        ("a new broadcast of both inputs each time", [[("n", 1), (1, w)] for w in widths]),
    ):
        specs = itertools.cycle([[nnc.TensorSpec(s, "float32") for s in call] for call in calls])
        yield duel(
            f"`cmd.tensor_auto`, {name}",
            lambda: command.tensor_auto(next(specs)),  # noqa: B023
            "`infer_node_outputs`",
            lambda: shape_inference.infer_node_outputs(schema, node, types),
            "0.2",
        )


def _python_kernel() -> Cost:
    @nnc.register_command(inputs="x", outputs="y", registry=nnc.Registry())
    def untouched() -> None: ...

    nnc.register_backend(untouched)(lambda inputs, outputs: None)

    @torch.library.custom_op("benchmark::untouched", mutates_args=())
    def theirs(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x)

    x, function = array((16,), "float32"), nnc.function(untouched)
    tensor = torch.from_numpy(x)
    return duel(
        "an empty Python kernel", lambda: function(x), "`custom_op`", lambda: theirs(tensor), "0.2"
    )


def _repeated() -> Iterator[Cost]:
    a, b = array((16,), "float32"), array((16,), "float32", 1)
    yield duel(
        "`plan_backward`, repeated",
        lambda: nnc.plan_backward("ewdiv", 0b11),
        "`execute`",
        lambda: nnc.execute("ewdiv", [a, b]),
        "under 1 µs",
    )
    ours, theirs = (jit(lambda a, b: a * b + a) for jit in (nnc.jit, jax.jit))
    c, d = jax.device_put((a, b))
    yield duel(
        "a jitted call, 16 elements",
        lambda: ours(a, b),
        "`jax.jit`",
        lambda: theirs(c, d).block_until_ready(),
        "none",
    )


def _cycling(function: Callable[[Any], Any], shapes: list[tuple[int, ...]]) -> Call:
    arrays = [np.ones(shape, "float32") for shape in shapes]
    for x in arrays:
        function(x)
    following = itertools.cycle(arrays).__next__
    return lambda: function(following())


def _cliffs() -> Iterator[Cost]:
    """Calls that cycle through more shapes than a cache holds."""

    def batches(count: int) -> Call:
        graph = nnc.Graph()
        x = graph.input("x", ("n", 2), "float32")
        program = graph.compile(y=nnc.reduce_sum(nnc.ewexp(x) * x, 1))
        return _cycling(lambda x: program(x=x), [(n, 2) for n in range(2, count + 2)])

    def broadcasts(count: int) -> Call:
        row = np.ones(2, "float32")
        shapes = sorted(itertools.product(range(2, 60), range(2, 60), [2]), key=np.prod)
        return _cycling(lambda x: nnc.ewsum(x, row), shapes[:count])

    for count in (65, 1100):
        what = f"a program, cycling through {count:,} batch sizes"
        yield duel(what, batches(count), "64 sizes", batches(64), "no cliff")
    what = "`ewsum`, cycling through 2,000 broadcasts"
    yield duel(what, broadcasts(2000), "1,000 of them", broadcasts(1000), "no cliff")


def run() -> Iterator[Cost]:
    """Time each in turn."""
    yield from _calls()
    yield _python_kernel()
    yield from _repeated()
    yield from _cliffs()
