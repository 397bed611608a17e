"""Memory bandwidth, whole processes, and a busy machine."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import nnc
from benchmarks.costs.cost import Cost, timed
from benchmarks.operands import array
from benchmarks.timing import race_calls

_BUSY_PROCESS = """
import time, numpy as np, nnc
x = np.ones(300_000, "float32")
nnc.ewexp(x)
time.sleep(max(0, {start} - time.time()))
begin = time.perf_counter()
for _ in range(5000):
    nnc.ewexp(x)
print(time.perf_counter() - begin)
"""


def _bandwidth() -> Iterator[Cost]:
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
        seconds = race_calls(copies | sums, rounds=3)
    copy = 2 * y.nbytes / min(seconds[name] for name in copies) / 1e9
    for count in sums:
        ours = (int(count) + 1) * y.nbytes / seconds[count] / 1e9
        what = f"sum of {count}, 16M elements"
        yield Cost(what, ours, "a threaded copy", copy, "0.85 or more", "GB/s")


def _process_seconds(commands: list[list[str]], repeats: int) -> list[float]:
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(repeats):
        for samples, command in zip(times, commands, strict=True):
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def _processes() -> Iterator[Cost]:
    script, python = (
        str(shutil.which("nnc", path=Path(sys.executable).parent)),
        [sys.executable, "-c"],
    )
    validate = [script, "validate", "ewdiv", "--inputs", "0b11", "--outputs", "0b1"]
    ours, theirs = _process_seconds([validate, [*python, "import click, attrs"]], 9)
    yield timed("`nnc validate`, whole process", ours, "`import click, attrs`", theirs, "1.5")
    for name, size in (("16", 16), ("16M", 1 << 24)):
        with tempfile.TemporaryDirectory() as folder:
            a, b, y = (f"{folder}/{stem}.npy" for stem in "aby")
            np.save(a, array((size,), "float32"))
            np.save(b, array((size,), "float32", 1))
            numpy = f"import numpy as np; np.save({y!r}, np.load({a!r}) / np.load({b!r}))"
            run = [script, "run", "ewdiv", a, b, "-o", y]
            ours, theirs = _process_seconds([run, [*python, numpy]], 3)
        yield timed(f"`nnc run ewdiv`, {name} elements", ours, "a NumPy script", theirs, "none")


def _busy_machine() -> Cost:
    cores = nnc.info()["threads"]

    def slowest(threads: int) -> float:
        code = _BUSY_PROCESS.format(start=time.time() + 0.7)
        environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
        processes = [
            subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE)
            for _ in range(cores)
        ]
        return max(float(process.communicate()[0]) for process in processes)

    rounds = [(slowest(cores), slowest(1)) for _ in range(3)]
    shared, single = (statistics.median(times) for times in zip(*rounds, strict=True))
    return timed(f"{cores} busy processes", shared, "one thread each", single, "1.3")


def run() -> Iterator[Cost]:
    """Time each in turn."""
    yield from _bandwidth()
    yield from _processes()
    yield _busy_machine()
