"""Times graphs beside their peers, and prints Markdown tables: `python -m benchmarks.graphs`."""

import gc
import mmap
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import click
import jax
import jax.numpy as jnp
import numexpr
import numpy as np
import torch

import nnc
from benchmarks import chains
from benchmarks.measurements import Measurement, geometric_mean
from benchmarks.operands import array
from benchmarks.timing import race

PARTS = ("chains", "building", "memory")
NODES = (5, 20, 50)
SIZES = (16, 4096, 262_144, 16_777_216)
PEERS = ("numpy", "torch", "jax", "numexpr", "onnxruntime")
_CHECKED_VALUES = 4096


def _inputs(size: int) -> dict[str, Any]:
    return {name: array((size,), "float32", seed) for seed, name in enumerate("abg")}


def _samples(results: Sequence[Any]) -> list[Any]:
    arrays = map(np.asarray, results)
    return [values[:: values.size // _CHECKED_VALUES + 1].copy() for values in arrays]


def _check(name: str, results: Sequence[Any], expected: Sequence[Any]) -> None:
    """Gradients are sums whose terms cancel, so the bound is also an absolute one."""
    for got, wanted in zip(_samples(results), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, err_msg=name, strict=True)


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _header(*titles: str) -> str:
    return f"\n{_row(*titles)}\n{_row(*['---'] * len(titles))}"


def chain_rows(links: str, node_counts: Sequence[int], sizes: Sequence[int]) -> Iterator[str]:
    """The µs of a call in each library, after a check that it agrees with nnc."""
    cells: list[Measurement] = []
    for size, gradients, nodes in product(sizes, (False, True), node_counts):
        calls = chains.Chain(links, nodes, gradients, _inputs(size)).calls()
        expected = _samples(calls["nnc"]())
        for name, call in calls.items():
            _check(name, call(), expected)
        facts = {"elements": f"{size:,}", "gradients": "yes" if gradients else "no"}
        if not cells:
            yield _header(*facts, "nodes", *(f"{name}, µs" for name in calls), "speedup")
        cells.append(cell := Measurement(facts, race(calls)))
        times = (f"{seconds * 1e6:,.1f}" for seconds in cell.seconds.values())
        yield _row(*facts.values(), nodes, *times, f"{cell.speedup:.2f}")
    yield _header("elements", "speedup over the fastest peer, geometric mean")
    for size in dict.fromkeys(cell.facts["elements"] for cell in cells):
        yield _row(size, f"{geometric_mean(c for c in cells if c.facts['elements'] == size):.2f}")
    yield _row("all", f"{geometric_mean(cells):.2f}")


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    results = run()
    return time.perf_counter() - start, results


def building_rows(links: str) -> Iterator[str]:
    """The time to build, differentiate, compile and first run a chain on 16 elements."""
    arrays = _inputs(16)

    def in_nnc(nodes: int, repeats: int) -> tuple[float, Any]:
        forward = chains.function_of(chains.forward_steps(links, nodes), "ab", ["y"], nnc)
        runs = [_timed(lambda: chains.nnc_program(forward, True)(**arrays)) for _ in range(repeats)]
        return float(np.median([seconds for seconds, _ in runs])), list(runs[0][1].values())

    def in_jax(nodes: int) -> tuple[float, Any]:
        forward = chains.function_of(chains.forward_steps(links, nodes), "ab", ["y"], jnp)
        function = chains.jax_function(forward, True)
        return _timed(lambda: jax.block_until_ready(function(*arrays.values())))

    in_nnc(10, 1), in_jax(10)  # neither pays for its imports
    (ours, expected), (theirs, results) = in_nnc(1000, 5), in_jax(1000)
    _check("jax.jit", results, _samples(expected))
    long, longest = in_nnc(10_000, 5)[0], in_nnc(100_000, 3)[0]
    yield _header("nodes", "nnc, ms", "beside")
    yield _row("1,000", f"{ours * 1e3:,.0f}", f"1/{theirs / ours:.0f} of JAX's {theirs:.2f} s")
    yield _row("10,000", f"{long * 1e3:,.0f}", f"{long / ours:.1f} times that of 1,000")
    yield _row("100,000", f"{longest * 1e3:,.0f}", f"{longest / long:.1f} times that of 10,000")


def memory_rows(links: str, size: int) -> Iterator[str]:
    """How far resident memory grows while a program is first called, watched from a thread."""
    yield _header("nodes", "gradients", "outputs, MiB", "peak growth, MiB")
    for gradients in (False, True):
        call = chains.Chain(links, NODES[-1], gradients, _inputs(size)).in_nnc()
        nnc.empty_cache()
        with ThreadPoolExecutor(1) as pool:
            before = peak = _resident()
            running = pool.submit(call)
            while not running.done():
                peak = max(peak, _resident())
        outputs = sum(result.nbytes for result in running.result())
        sizes = (f"{count / 2**20:.1f}" for count in (outputs, max(peak, _resident()) - before))
        yield _row(NODES[-1], "yes" if gradients else "no", *sizes)
        del running


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--links", type=click.Choice(list(chains.LINKS)), default="mixed", show_default=True)
@click.option("--nodes", "node_counts", type=int, multiple=True, default=NODES, show_default=True)
@click.option("--size", "sizes", type=int, multiple=True, default=SIZES, show_default=True)
def main(
    parts: Sequence[str], links: str, node_counts: Sequence[int], sizes: Sequence[int]
) -> None:
    """Time float32 chains of element-wise nodes."""
    info = nnc.info()
    torch.set_num_threads(info["threads"])
    numexpr.set_num_threads(info["threads"])
    peers = ", ".join(f"{name} {version(name)}" for name in PEERS)
    print(f"{platform.machine()}, level {info['cpu_level']}, {info['threads']} threads; {peers}")
    tables = {
        "memory": memory_rows(links, max(sizes)),  # first, while there is no freed heap to reuse
        "building": building_rows(links),
        "chains": chain_rows(links, node_counts, sizes),
    }
    for part, rows in tables.items():
        for row in rows if part in (parts or PARTS) else ():
            print(row, flush=True)


if __name__ == "__main__":
    main()
