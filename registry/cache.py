"""The one kind of cache for what was decided about calls."""

from contextlib import suppress
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(dict[K, V]):
    """A dict that forgets entries at random once their weights add up to more than `budget`.

    Read it as any dict, and write it with `keep`. A loop over slightly more keys than fit still
    finds most of them, whereas dropping the oldest entry would lose every one. It takes no lock,
    so it is safe across a fork; a race at worst forgets an entry early.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._entries: list[tuple[K, int]] = []
        self._weight = 0
        self._state = 0

    def keep(self, key: K, value: V, weight: int = 1) -> V:
        """Store and return `value`. The newest entry stays, whatever its weight."""
        with suppress(IndexError):  # another thread emptied the list
            while self._entries and self._weight + weight > self.budget:
                victim, freed = self._entries.pop(self._draw(len(self._entries)))
                self._weight -= freed
                self.pop(victim, None)
        self[key] = value
        self._weight += weight
        self._entries.append((key, weight))
        return value

    def clear(self) -> None:
        """Forget everything."""
        self._entries, self._weight = [], 0
        super().clear()

    def _draw(self, count: int) -> int:
        # A generator of its own leaves the user's `random` as it was seeded.
        self._state = (self._state * 6364136223846793005 + 1) % 2**64
        return self._state * count >> 64
