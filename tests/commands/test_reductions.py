"""reduce_sum and broadcast_to."""

import math

import numpy as np
import pytest
from exact_results import rounded, summed_to
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    assert_same_bits,
    assert_written,
    blank,
    dtypes,
    dyadic,
    floats,
    generators,
    lay_out,
    layouts,
    shapes,
    spec,
    tiled_shapes,
)
from valid_calls import forward_calls

import nnc


def exact_sum(x, axes=None, keepdims=False):
    axes = tuple(axes) if isinstance(axes, list) else axes
    if x.dtype.name in nnc.INTEGERS:
        return x.sum(axes, keepdims=keepdims)
    return rounded(x.astype(np.float64).sum(axes, keepdims=keepdims), x.dtype)


@settings(max_examples=300)
@given(data=st.data(), dtype=dtypes, layout=layouts, out_layout=layouts)
def test_sum_is_rounded_once_or_wraps(data, dtype, layout, out_layout):
    sizes = shapes | tiled_shapes(600_000)
    _, (x,), params = data.draw(forward_calls("reduce_sum", dtype, sizes, dyadic))
    expected, laid = exact_sum(x, **params), lay_out(x, layout)
    assert_same_bits(nnc.reduce_sum(laid, **params), expected)
    out = blank(np.shape(expected), expected.dtype, out_layout)
    assert_written(nnc.reduce_sum(laid, **params, out=out), expected)


@pytest.mark.parametrize("count", [15, 16, 17, 255, 257, 4095, 4097, 65_535, 65_536, 65_793])
@pytest.mark.parametrize("width", [1, 3, 20])
def test_every_term_counts_once(count, width):
    x = np.random.default_rng(0).integers(0, 2**63, (count, width))
    assert_same_bits(nnc.reduce_sum(x, 0), x.sum(0))
    assert_same_bits(nnc.reduce_sum(x.T.copy(), 1), x.sum(0))
    assert_same_bits(nnc.reduce_sum(x.T), x.sum())


@pytest.mark.parametrize("shape", [(1 << 20,), (1 << 19, 2), (4099, 130)])
def test_float64_error_grows_as_that_of_a_pairwise_sum(shape):
    """From left to right, these sums are hundreds of ULP off, or more."""
    total = nnc.reduce_sum(np.full(shape, 0.1), 0)
    exact = math.fsum([0.1] * shape[0])
    assert (abs(total - exact) <= math.log2(shape[0]) * math.ulp(exact)).all()


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_infinities_and_nan_in_sums(dtype):
    x = np.ones((4, 300), dtype)
    x[:3, 7], x[1, 299], x[2, 100] = math.inf, -math.inf, math.nan
    expected = np.array([math.inf, math.nan, math.nan, 300], dtype)
    assert_same_bits(nnc.reduce_sum(x, 1), expected)
    assert_same_bits(nnc.reduce_sum(x.T.copy(), 0), expected)


def test_partial_sums_do_not_overflow_the_type():
    assert nnc.reduce_sum(np.float32([3e38, 3e38, -3e38])) == np.float32(3e38)


@settings(max_examples=60)
@given(data=st.data(), dtype=floats, layout=layouts, out_layout=layouts, rng=generators)
def test_sum_backward_repeats_g(data, dtype, layout, out_layout, rng):
    _, (x,), params = data.draw(forward_calls("reduce_sum", dtype, shapes))
    g = dyadic(rng, np.shape(exact_sum(x, **params)), dtype)
    kept = np.shape(exact_sum(x, params["axes"], keepdims=True))
    out = blank(x.shape, dtype, out_layout)
    nnc.execute("reduce_sum_backward", [lay_out(g, layout), spec(x)], [out], **params)
    assert_written(out, np.broadcast_to(g.reshape(kept), x.shape))


@given(data=st.data(), dtype=dtypes, layout=layouts, out_layout=layouts, rng=generators)
def test_broadcast_and_its_gradient(data, dtype, layout, out_layout, rng):
    _, (x,), params = data.draw(forward_calls("broadcast_to", dtype, shapes))
    expected = np.broadcast_to(x, np.broadcast_shapes(x.shape, params["shape"]))
    assert_same_bits(nnc.broadcast_to(lay_out(x, layout), **params), expected)
    out = blank(expected.shape, dtype, out_layout)
    assert_written(nnc.broadcast_to(lay_out(x, layout), **params, out=out), expected)
    if dtype in nnc.FLOATS:
        g = dyadic(rng, expected.shape, dtype)
        (dx,) = nnc.execute("broadcast_to_backward", [lay_out(g, layout), spec(x)], **params)
        assert_same_bits(dx, rounded(summed_to(g.astype(np.float64), x.shape), dtype))


def test_spellings_of_the_parameters():
    x = np.arange(6.0).reshape(2, 3)
    for axes in (1, -1, [1], (1,), np.int8(1), np.array(1), np.array([1]), range(1, 2)):
        assert nnc.reduce_sum(x, axes).tolist() == [3, 12]
    assert nnc.reduce_sum(x, 1, True).tolist() == [[3], [12]]
    assert nnc.reduce_sum(x, 1, np.True_).tolist() == [[3], [12]]
    for shape in (3, [3], np.array([3])):
        assert nnc.broadcast_to(7, shape).tolist() == [7, 7, 7]
