"""Times several callables against each other."""

import gc
import statistics
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from itertools import repeat
from pathlib import Path

SAMPLES = 3
SAMPLE_SECONDS = 0.0005
LONG_SECONDS = 0.1
POLLING_SECONDS = 0.0003
MOST_SETTLING_SECONDS = 10


def _another_thread_runs() -> bool:
    """By Linux's thread states. CPU time would miss a spin that is shorter than a clock tick."""
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def settle() -> None:
    """Wait until no thread of this process spins, as OpenMP's do for a while after a call."""
    deadline = time.perf_counter() + MOST_SETTLING_SECONDS
    while _another_thread_runs():
        if time.perf_counter() > deadline:
            raise TimeoutError("another thread is still busy, and would skew the timings")
        time.sleep(POLLING_SECONDS)


def _time(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in repeat(None, count):
        call()
    return (time.perf_counter() - start) / count


def turn(call: Callable[[], object]) -> list[float]:
    """A few samples of a call's seconds."""
    settle()
    gc.disable()
    try:
        count = 1
        # Finding the count also warms the caches and wakes the library's threads.
        while (seconds := _time(call, count)) * count < SAMPLE_SECONDS:
            count *= 4
        if seconds > LONG_SECONDS:
            return [seconds]
        count = max(1, round(SAMPLE_SECONDS / seconds))
        return [_time(call, count) for _ in range(SAMPLES if seconds < 0.01 else 1)]
    finally:
        gc.enable()


def race(
    turns: Mapping[str, Callable[[], list[float]]], rounds: int = 2, rivals: Collection[str] = ()
) -> dict[str, float]:
    """Each contender's median seconds. They take turns, so that a noisy moment hits them all.

    One of the `rivals` that is twice as slow as the best of them sits the later rounds out.
    """
    times: dict[str, list[float]] = {name: [] for name in turns}
    running = list(turns)
    for _ in range(rounds):
        for name in running:
            times[name] += turns[name]()
        best = min((min(times[name]) for name in rivals), default=0)
        running = [name for name in running if name not in rivals or min(times[name]) < 2 * best]
    return {name: statistics.median(values) for name, values in times.items()}


def race_calls(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """A race of calls in this process, in which all take every turn."""
    return race({name: partial(turn, call) for name, call in calls.items()}, rounds)
