"""The memory of a program's first call, and the time to build one."""

import gc
import mmap
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import nnc
from benchmarks import chains
from benchmarks.agreement import check, samples
from benchmarks.cases import Call
from benchmarks.costs.cost import Cost, timed
from benchmarks.operands import array


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _memory(gradients: bool) -> Cost:
    """How far resident memory grows while a program is first called, watched from a thread."""
    call = chains.Chain("mixed", chains.NODES[-1], gradients, chains.SIZES[-1]).in_nnc()
    nnc.empty_cache()
    with ThreadPoolExecutor(1) as pool:
        before = peak = _resident()
        running = pool.submit(call)
        while not running.done():
            peak = max(peak, _resident())
    growth, outputs = max(peak, _resident()) - before, sum(y.nbytes for y in running.result())
    what = f"peak memory of a chain of {chains.NODES[-1]}{' with gradients' if gradients else ''}"
    return Cost(what, growth / 2**20, "its outputs", outputs / 2**20, "near 1", "MiB")


def _once(run: Call) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    results = run()
    return time.perf_counter() - start, results


def _first_results() -> Iterator[Cost]:
    """The time to trace, differentiate, compile and first run a chain on 16 elements."""
    arrays = [array((16,), "float32", seed) for seed in range(3)]

    def first(library: Any, xp: Any, nodes: int) -> tuple[float, Any]:
        forward = chains.function_of(chains.forward_steps("mixed", nodes), "ab", ["y"], xp)
        jitted = library.jit(chains.with_gradients(library.vjp, forward))
        return _once(lambda: samples(jitted(*arrays)))

    first(nnc, nnc, 10), first(jax, jnp, 10)  # neither pays for its imports
    (ours, expected), (theirs, found) = first(nnc, nnc, 1000), first(jax, jnp, 1000)
    check("JAX", found, expected, chains.TOLERANCE)
    what = "first result of a jitted gradient of {:,} nodes"
    yield timed(what.format(1000), ours, "JAX", theirs, "0.02")
    for nodes in (10_000, 100_000):
        shorter, ours = ours, first(nnc, nnc, nodes)[0]
        yield timed(what.format(nodes), ours, f"{nodes // 10:,}", shorter, "10 (linear)")


def _many_gradients() -> Cost:
    def seconds(count: int) -> float:
        graph = nnc.Graph()
        x = graph.input("x", (16,), "float32")
        return _once(lambda: [graph.gradients(nnc.ewexp(x * k), x) for k in range(count)])[0]

    what = "3,000 calls of `graph.gradients` on one graph"
    return timed(what, seconds(3000), "300", seconds(300), "10 (linear)")


def run() -> Iterator[Cost]:
    """Memory comes first, while there is no freed heap to reuse."""
    yield from map(_memory, (False, True))
    yield from _first_results()
    yield _many_gradients()
