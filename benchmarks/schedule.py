"""Shares a limited time among the rows, and among the sizes of each."""

import time
from collections.abc import Iterator, Mapping
from random import Random
from typing import TypeVar

from benchmarks.cases import Case

Key = TypeVar("Key")


def in_turns(
    groups: Mapping[Key, list[Case]], shares: Mapping[Key, float], deadline: float
) -> Iterator[tuple[Key, Case]]:
    """The next case of the group that has used the least of its share, until time is up.

    Each group is shuffled, so that one which is cut short has had a fair sample.
    """
    left = {key: Random(str(key)).sample(cases, len(cases)) for key, cases in groups.items()}
    used = dict.fromkeys(left, 0.0)
    while (waiting := [key for key in left if left[key]]) and time.monotonic() < deadline:
        key, start = min(waiting, key=used.__getitem__), time.monotonic()
        yield key, left[key].pop()
        used[key] += (time.monotonic() - start) / shares[key]
