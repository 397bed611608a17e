"""Sums and products past 64 inputs, up to the limit on slots."""

import cProfile
import tracemalloc

import exact_results
import numpy as np
import pytest
from sample_tensors import LAYOUTS, assert_same_bits, lay_out, ordinary

import nnc

MOST_SLOTS = 65_536


@pytest.mark.parametrize("count", [*range(3, 14), 63, 64, 65, 130, 1100])
@pytest.mark.parametrize("name", ["ewsum", "ewprod"])
def test_folds_go_from_left_to_right(name, count):
    rng = np.random.default_rng(0)
    for dtype in ("float32", "bfloat16", "int16"):
        plain = [ordinary(rng, 300 if k % 5 else 1, dtype) for k in range(count)]
        laid = [lay_out(x, LAYOUTS[k % len(LAYOUTS)]) for k, x in enumerate(plain)]
        expected = exact_results.forward(name, plain)
        assert_same_bits(getattr(nnc, name)(*laid), expected)
        assert_same_bits(getattr(nnc, name)(*laid, out=laid[2]), expected)


def test_a_sum_at_the_limit():
    x = list(np.arange(3 * MOST_SLOTS).reshape(MOST_SLOTS, 3))
    assert_same_bits(nnc.ewsum(*x), np.sum(x, 0))
    with pytest.raises(nnc.LimitError, match=r"ewsum_forward.*65,536"):
        nnc.ewsum(*x, x[0])


def test_a_product_backward_at_the_limit():
    half = MOST_SLOTS // 2 - 1
    large, small, g = np.float32([2**100, 1]), np.float32([2**-100, -1]), np.float32([3, 5])
    dx = nnc.execute("ewprod_backward", [g, *[large] * half, *[small] * half, g])
    assert_same_bits(dx, np.float32([[3 * 2**-100, -5]] * half + [[3 * 2**100, 5]] * half))


@pytest.mark.parametrize("count", [17, 70, 300])
def test_product_backward_in_place_and_broadcast(count):
    rng = np.random.default_rng(0)
    x = [rng.choice([0.5, -1, 2], (3, 100) if k % 4 else 100) for k in range(count)]
    g, y = rng.choice([3.0, 5.0], (3, 100)), nnc.ewprod(*x)
    expected = [exact_results.summed_to(g * y / factor, factor.shape) for factor in x]
    nnc.execute("ewprod_backward", [g, *x, y], x)
    for actual, dx in zip(x, expected, strict=True):
        assert np.allclose(actual, dx, rtol=0, atol=1e-14 * abs(dx).max())


def separate(count):
    return [np.ones(4) for _ in range(count)]


def columns(count):
    return list(np.ones((4, count)).T)


G = np.ones(4)
CALLS = {
    "sum": lambda n: ("ewsum", separate(n), None),
    "sum of numbers": lambda n: ("ewsum", [1.0] * n, None),
    "sum in place": lambda n: ("ewsum", (x := columns(n)), x[:1]),
    "sum of the output itself": lambda n: ("ewsum", [x := np.ones(4)] * n, [x]),
    "sum backward": lambda n: ("ewsum_backward", [G, *separate(n), G], None),
    "sum backward, summed": lambda n: ("ewsum_backward", [G, *[1.0] * n, G], None),
    "sum backward into g": lambda n: ("ewsum_backward", [G], [G] * n),
    "sum backward into columns": lambda n: ("ewsum_backward", [G], columns(n)),
    "product backward": lambda n: ("ewprod_backward", [G, *separate(n), G], None),
    "product backward in place": lambda n: ("ewprod_backward", [G, *(x := separate(n)), G], x),
}


def cost(call):
    """The Python calls made, which stand for time and do not vary, and the peak of memory."""
    tracemalloc.start()
    try:
        with cProfile.Profile() as profile:
            nnc.execute(*call)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return sum(entry.callcount for entry in profile.getstats()), peak


def usual_cost(kind, count):
    """The lesser of two: now and then CPython rebuilds its table of interned strings, 1 or 2 MB."""
    return np.minimum(cost(CALLS[kind](count)), cost(CALLS[kind](count + 1)))


@pytest.mark.parametrize("kind", CALLS)
def test_cost_grows_in_step_with_the_operands(kind):
    nnc.execute(*CALLS[kind](5))
    (few_calls, small_peak), (calls, peak) = usual_cost(kind, 60), usual_cost(kind, 600)
    assert calls < 15 * few_calls
    assert peak < 15 * small_peak
