"""Seeded random indices read, write and are refused as in NumPy."""

import random

import numpy as np
import pytest

import nnc

X = np.arange(24.0).reshape(2, 3, 4)


def random_item(draw):
    def bound():
        return draw.choice([None, *range(-5, 6)])

    def indices(*shape):
        return np.reshape([draw.randrange(-2, 3) for _ in range(np.prod(shape))], shape)

    return draw.choice(
        [
            None,
            ...,
            draw.randrange(-3, 3),
            slice(None),
            slice(bound(), bound(), draw.choice([None, 1, 2, -1, -3])),
            indices(2),
            indices(2, 1),
            indices(1)[0, ...],
            indices(*draw.choice([(2,), (3,), (3, 4)])) > 0,
        ]
    )


def read_and_write(x, key):
    changed = x.copy()
    changed[key] = -x[key]
    changed[key] += 100
    return x[key], changed


@pytest.mark.parametrize("seed", range(150))
def test_a_random_index(seed):
    draw = random.Random(seed)
    key = tuple(random_item(draw) for _ in range(draw.randint(1, 4)))
    traced = {
        i: item
        for i, item in enumerate(key)
        if isinstance(item, np.ndarray) and item.dtype != bool and draw.random() < 0.5
    }
    f = nnc.jit(lambda x, given: read_and_write(x, tuple(map(given.get, range(len(key)), key))))
    try:
        expected = read_and_write(X, key)
    except IndexError:
        with pytest.raises(nnc.Error):
            f(X, traced)
        return
    for result, wanted in zip(f(X, traced), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
