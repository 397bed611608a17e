"""The bounded cache of decisions."""

from nnc.registry.cache import BoundedCache


def test_a_loop_that_just_overflows_still_mostly_hits():
    cache, misses = BoundedCache(64), 0
    for key in list(range(65)) * 100:
        if key not in cache:
            misses += 1
            cache.keep(key, None)
        assert len(cache) <= 64
    assert misses < 400


def test_weights_count_and_the_newest_stays():
    cache = BoundedCache(10)
    for key in range(20):
        assert cache.keep(key, -key, weight=4) == -key
    assert len(cache) == 2
    cache.keep("heavy", 1, weight=99)
    assert cache == {"heavy": 1}
    cache.clear()
    cache.keep(1, 1, weight=5)
    cache.keep(2, 2, weight=5)
    assert len(cache) == 2
