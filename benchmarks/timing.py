"""Times several callables against each other."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from itertools import repeat

SAMPLE_SECONDS = 0.002
LONG_SECONDS = 0.1
SETTLED_SECONDS = 0.002
MOST_SETTLING_SECONDS = 0.5


def settle() -> None:
    """Wait until no thread of this process spins, as OpenMP's do for a while after a call."""
    deadline = time.perf_counter() + MOST_SETTLING_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(SETTLED_SECONDS)
        if time.process_time() - used < SETTLED_SECONDS / 4:
            return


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
