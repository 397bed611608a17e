"""The core cells in this nnc and in another, which take turns.

    python -m benchmarks.against PYTHON

PYTHON is the interpreter of an environment that has the other version and the `bench` extra. The
peers' times cancel in the comparison, so they are not run.
"""

import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Client, Connection, Listener

import click
import numpy as np

from benchmarks import core
from benchmarks.timing import race_calls

FACTS = ("command", "dtype", "layout", "elements")
ROUNDS = 4
STARTS = 30
VALIDATE = ["-m", "nnc", "validate", "ewdiv", "--inputs", "0b11", "--outputs", "0b1"]


def serve(address: str) -> None:
    """Time each cell whenever the other end asks."""
    connection = Client(address)
    only, rough = connection.recv()
    np.seterr(all="ignore")
    for case in core.cases(rough):
        if re.search(only, f"{case.name}, {case.size}"):
            calls = {contest.mode: contest.ours for contest in case.contests()}
            connection.send(dict(zip(FACTS, [*case.name.split(", "), case.size], strict=True)))
            while connection.recv():
                connection.send(race_calls(calls, rounds=1))
    connection.send(None)


def speedups(workers: list[Connection]) -> Iterator[tuple[dict[str, str], float]]:
    """For each cell and mode, the second worker's time over the first's."""
    while facts := [worker.recv() for worker in workers].pop():
        times: list[list[dict[str, float]]] = [[], []]
        for _ in range(ROUNDS):
            for worker, seconds in zip(workers, times, strict=True):
                worker.send(True)
                seconds.append(worker.recv())
        for worker in workers:
            worker.send(False)
        for mode in times[0][0]:
            ours, theirs = (min(each[mode] for each in seconds) for seconds in times)
            yield {**facts, "mode": mode}, theirs / ours


def start_up(pythons: list[str]) -> list[float]:
    """The median seconds of `nnc validate ewdiv` under each interpreter."""
    times: list[list[float]] = [[] for _ in pythons]
    for _ in range(STARTS):
        for python, seconds in zip(pythons, times, strict=True):
            start = time.perf_counter()
            subprocess.run([python, *VALIDATE], check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


@click.command()
@click.argument("python")
@click.option("--only", default="", help="A pattern for cells, such as 'ewexp, float32'.")
@click.option("--rough", is_flag=True, help="Other sizes, with zeros and subnormals.")
def main(python: str, only: str, rough: bool) -> None:
    """Print how many times as fast this nnc is as that of PYTHON."""
    pythons = [sys.executable, python]
    with Listener() as listener:
        workers = []
        for each in pythons:
            script = "import sys, benchmarks.against as worker; worker.serve(sys.argv[1])"
            subprocess.Popen([each, "-c", script, listener.address])
            workers.append(listener.accept())
            workers[-1].send((only, rough))
        groups = defaultdict(list)
        for facts, speedup in speedups(workers):
            print(f"{', '.join(facts.values())}: {speedup:.2f}", file=sys.stderr, flush=True)
            for group in facts.items():
                groups[group].append(speedup)
    for (fact, value), found in sorted(groups.items()):
        print(f"{fact} {value}: {statistics.geometric_mean(found):.3f}")
    ours, theirs = start_up(pythons)
    print(f"nnc validate ewdiv: {ours * 1e3:.1f} ms, against {theirs * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
