"""Checks and times a case: the peers and nnc without LLVM here, and nnc with it in a worker."""

import gc
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks.agreement import Sample, Tolerance, check, samples
from benchmarks.cases import Call, Case, Contest
from benchmarks.timing import race, settle, turn

WITH_LLVM, WITHOUT_LLVM = "nnc with LLVM", "nnc"

_contests: Iterator[Contest] = iter(())
_call: Call | None = None
"""In the worker, the rest of the case and the call that is being timed."""


def start_worker() -> ProcessPoolExecutor:
    """A process reads NNC_LLVM only once, so the other setting needs one of its own."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_worker)


def _prepare_worker() -> None:
    os.environ["NNC_LLVM"] = "always"
    np.seterr(all="ignore")
    gc.freeze()


def _begin(case: Case) -> None:
    global _contests, _call
    _contests, _call = case.contests(), None


def _advance() -> list[Sample]:
    global _call
    _call = next(_contests).ours
    return samples(_call())


def _turn() -> list[float]:
    assert _call
    seconds = turn(_call)
    settle()
    return seconds


def measure(case: Case, worker: ProcessPoolExecutor) -> Iterator[tuple[str, dict[str, float]]]:
    """Each cell's mode, and each contender's seconds once its results have agreed with nnc's."""

    def turn_in_worker() -> list[float]:
        settle()
        return worker.submit(_turn).result()

    worker.submit(_begin, case).result()
    for mode, ours, make_peers, tolerance in case.contests():
        with_llvm = worker.submit(_advance)
        expected, peers = samples(ours()), make_peers()
        for name, call in peers.items():
            check(name, samples(call()), expected, tolerance)
        check(WITH_LLVM, with_llvm.result(), expected, Tolerance(0))
        turns = {name: partial(turn, call) for name, call in {WITHOUT_LLVM: ours, **peers}.items()}
        yield mode, race({WITH_LLVM: turn_in_worker, **turns}, rivals=peers)
