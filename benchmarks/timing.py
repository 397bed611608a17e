"""Times several callables against each other."""

import gc
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import repeat
from pathlib import Path

SAMPLE_SECONDS = 0.002
LONG_SECONDS = 0.1
POLLING_SECONDS = 0.001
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


def _samples(call: Callable[[], object], samples: int) -> list[float]:
    settle()
    count = 1
    # Finding the count also warms the caches and wakes the library's threads.
    while (seconds := _time(call, count)) * count < SAMPLE_SECONDS:
        count *= 4
    if seconds > LONG_SECONDS:
        return [seconds]
    count = max(1, round(SAMPLE_SECONDS / seconds))
    return [_time(call, count) for _ in range(samples if seconds < 0.01 else 2)]


def race(
    calls: Mapping[str, Callable[[], object]],
    rounds: int = 2,
    samples: int = 4,
    drop_slow: bool = True,
) -> dict[str, float]:
    """Each callable's median seconds. They take turns, so that a noisy moment hits them all.

    With `drop_slow`, one that is twice as slow as the second best sits the later rounds out.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    running = list(calls)
    gc.disable()
    try:
        for _ in range(rounds):
            for name in running:
                times[name] += _samples(calls[name], samples)
            if drop_slow:
                second_best = sorted(min(times[name]) for name in running)[:2][-1]
                running = [name for name in running if min(times[name]) < 2 * second_best]
    finally:
        gc.enable()
    return {name: statistics.median(values) for name, values in times.items()}
