"""Costs that do not grow with the data, memory bandwidth, and busy machines."""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, shape_inference

import nnc
from benchmarks.operands import array
from benchmarks.timing import race

HEADER = "| what | nnc | beside | ratio | goal |\n| --- | --- | --- | --- | --- |"

_BUSY_PROCESS = """
import time, numpy as np, nnc
x = np.ones(300_000, "float32")
nnc.ewexp(x)
time.sleep({start} - time.time())
begin = time.perf_counter()
for _ in range(15_000):
    nnc.ewexp(x)
print(time.perf_counter() - begin)
"""


def _row(what: str, ours: float, peer: str, theirs: float, goal: str) -> str:
    def shown(seconds: float) -> str:
        return f"{seconds * 1e6:.2f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.0f} ms"

    return f"| {what} | {shown(ours)} | {peer} {shown(theirs)} | {ours / theirs:.2f} | {goal} |"


def _duel(
    what: str, ours: Callable[[], Any], peer: str, theirs: Callable[[], Any], goal: str
) -> str:
    seconds = race({"nnc": ours, peer: theirs, "nothing": lambda: None}, rounds=5, drop_slow=False)
    loop = seconds["nothing"]
    return _row(what, seconds["nnc"] - loop, peer, seconds[peer] - loop, goal)


def _calls() -> Iterator[str]:
    a, b = array((16,), "float32"), array((16,), "float32", 1)
    yield _duel(
        "`nnc.ewsum(a, b)`, 16 elements", lambda: nnc.ewsum(a, b), "`a + b`", lambda: a + b, "0.5"
    )

    node = helper.make_node("Div", ["a", "b"], ["y"])
    for name, mask in (("valid", 0b11), ("invalid", 0b01)):
        yield _duel(
            f"`nnc.validate`, {name}",
            lambda: nnc.validate("ewdiv", inputs=mask, outputs=0b1),  # noqa: B023
            "`check_node`",
            lambda: onnx.checker.check_node(node),
            "0.5",
        )
    wide, narrow = (1 << 65_536) - 1, (1 << 4096) - 1
    yield _duel(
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
        yield _duel(
            f"`cmd.tensor_auto`, {name}",
            lambda: command.tensor_auto(next(specs)),  # noqa: B023
            "`infer_node_outputs`",
            lambda: shape_inference.infer_node_outputs(schema, node, types),
            "0.2",
        )


def _python_kernel() -> str:
    @nnc.register_command(inputs="x", outputs="y", registry=nnc.Registry())
    def untouched() -> None: ...

    nnc.register_backend(untouched)(lambda inputs, outputs: None)

    @torch.library.custom_op("benchmark::untouched", mutates_args=())
    def theirs(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x)

    x, function = array((16,), "float32"), nnc.function(untouched)
    tensor = torch.from_numpy(x)
    return _duel(
        "an empty Python kernel", lambda: function(x), "`custom_op`", lambda: theirs(tensor), "0.2"
    )


def _bandwidth() -> Iterator[str]:
    threads, size = nnc.info()["threads"], 1 << 24
    x = [array((size,), "float32", seed) for seed in range(8)]
    y = np.zeros(size, "float32")
    parts = list(zip(np.array_split(y, threads), np.array_split(x[0], threads), strict=True))
    with ThreadPoolExecutor(threads) as pool:
        copies = {
            "NumPy": lambda: list(pool.map(lambda part: np.copyto(*part), parts)),
            "PyTorch": lambda: torch.from_numpy(y).copy_(torch.from_numpy(x[0])),
        }
        sums = {"2": lambda: nnc.ewsum(*x[:2], out=y), "8": lambda: nnc.ewsum(*x, out=y)}
        seconds = race(copies | sums, rounds=5, drop_slow=False)
    copy = 2 * y.nbytes / min(seconds[name] for name in copies) / 1e9
    for count in sums:
        ours = (int(count) + 1) * y.nbytes / seconds[count] / 1e9
        yield (
            f"| sum of {count}, 16M elements | {ours:.1f} GB/s | threaded copy {copy:.1f} GB/s "
            f"| {ours / copy:.2f} | 0.85 or more |"
        )


def _process_seconds(commands: list[list[str]], repeats: int) -> list[float]:
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(repeats):
        for samples, command in zip(times, commands, strict=True):
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def _processes() -> Iterator[str]:
    script, python = (
        str(shutil.which("nnc", path=Path(sys.executable).parent)),
        [sys.executable, "-c"],
    )
    validate = [script, "validate", "ewdiv", "--inputs", "0b11", "--outputs", "0b1"]
    ours, theirs = _process_seconds([validate, [*python, "import click, attrs"]], 21)
    yield _row("`nnc validate`, whole process", ours, "`import click, attrs`", theirs, "1.5")
    for name, size in (("16", 16), ("16M", 1 << 24)):
        with tempfile.TemporaryDirectory() as folder:
            a, b, y = (f"{folder}/{stem}.npy" for stem in "aby")
            np.save(a, array((size,), "float32"))
            np.save(b, array((size,), "float32", 1))
            numpy = f"import numpy as np; np.save({y!r}, np.load({a!r}) / np.load({b!r}))"
            run = [script, "run", "ewdiv", a, b, "-o", y]
            ours, theirs = _process_seconds([run, [*python, numpy]], 7)
        yield _row(f"`nnc run ewdiv`, {name} elements", ours, "a NumPy script", theirs, "none")


def _busy_machine() -> str:
    cores = nnc.info()["threads"]

    def slowest(threads: int) -> float:
        code = _BUSY_PROCESS.format(start=time.time() + 2)
        environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
        processes = [
            subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE)
            for _ in range(cores)
        ]
        return max(float(process.communicate()[0]) for process in processes)

    rounds = [(slowest(cores), slowest(1)) for _ in range(3)]
    shared, single = (statistics.median(times) for times in zip(*rounds, strict=True))
    return _row(f"{cores} busy processes", shared, "one thread each", single, "1.3")


def run() -> Iterator[str]:
    """Rows of a Markdown table. Each ratio is nnc's figure over the other's."""
    yield from _calls()
    yield _python_kernel()
    yield from _bandwidth()
    yield from _processes()
    yield _busy_machine()
