"""Pooling and its gradients."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    assert_same_bits,
    assert_written,
    blank,
    generators,
    lay_out,
    layouts,
    native,
    ordinary,
)
from windowed_calls import folded, in_format, positions, unfolded, windows

import nnc

formats = st.sampled_from(["NCHW", "NHWC"])
leading_shapes = st.sampled_from([(2, 3), (1, 1), (2, 17), (1, 260), (0, 2), (2, 0)])


def line(values, dtype="float32"):
    return np.array([[values]], dtype)


def run(data, function, expected, inputs, dtype, format, params):
    output = blank(in_format(expected, format).shape, dtype, data.draw(layouts))
    inputs = [lay_out(in_format(x, format).astype(dtype), data.draw(layouts)) for x in inputs]
    function(*inputs, out=output, format=format, **params)
    assert_written(output, native(output))
    return native(output), in_format(expected, format)


def assert_rounded(actual, exact):
    epsilon = {2: 2**-8 if actual.dtype.name == "bfloat16" else 2**-11, 4: 2**-24, 8: 2**-51}
    np.testing.assert_allclose(
        actual.astype(float),
        exact,
        rtol=epsilon[actual.itemsize],
        atol=1e-14 if actual.itemsize > 2 else 1e-7,
    )


@settings(max_examples=120)
@given(
    windows(ceil_mode=True),
    leading_shapes,
    formats,
    st.sampled_from(nnc.NUMBERS),
    generators,
    st.data(),
)
def test_max_pool(window, leading, format, dtype, rng, data):
    sizes, params = window
    x = ordinary(rng, (*leading, *sizes), dtype)
    y = unfolded(x, params, -np.inf if dtype in nnc.FLOATS else np.iinfo(dtype).min).max(-1)
    assert_same_bits(*run(data, nnc.max_pool, y, [x], dtype, format, params))


@settings(max_examples=120)
@given(
    windows(ceil_mode=True),
    leading_shapes,
    formats,
    st.sampled_from(nnc.FLOATS),
    generators,
    st.data(),
)
def test_ties_share_equally_in_both_directions(window, leading, format, dtype, rng, data):
    sizes, params = window
    x, tangent = (rng.integers(0, 3, (*leading, *sizes)).astype(float) for _ in range(2))
    y = unfolded(x, params, -np.inf).max(-1)
    g = rng.integers(1, 9, y.shape).astype(float)
    wins = unfolded(x, params, np.nan) == y[..., None]
    shares = wins / np.maximum(wins.sum(-1, keepdims=True), 1)
    dx = folded(shares * g[..., None], x.shape, params)
    dy = (shares * unfolded(tangent, params, 0)).sum(-1)
    assert_rounded(*run(data, nnc.max_pool_transpose, dx, [g, x, y], dtype, format, params))
    assert_rounded(*run(data, nnc.max_pool_tangent, dy, [tangent, x, y], dtype, format, params))


@settings(max_examples=120)
@given(
    windows(ceil_mode=True),
    st.booleans(),
    leading_shapes,
    formats,
    st.sampled_from(nnc.FLOATS),
    generators,
    st.data(),
)
def test_average_pool_and_its_transpose(window, with_pads, leading, format, dtype, rng, data):
    sizes, params = window
    params |= {"count_include_pad": with_pads}
    counts = []
    for axis, size in enumerate(sizes):
        at, padded = positions(size, axis, params)
        counts.append((padded if with_pads else (at >= 0) & (at < size)).sum(1))
    divisors = functools.reduce(np.multiply.outer, counts)
    x = rng.integers(1, 100, (*leading, *sizes)).astype(float)
    g = rng.integers(1, 100, (*leading, *divisors.shape)).astype(float)
    with np.errstate(all="ignore"):
        y = unfolded(x, params, 0).sum(-1) / divisors
        dx = folded((g / divisors)[..., None], x.shape, params)
    assert_rounded(*run(data, nnc.average_pool, y, [x], dtype, format, params))
    params["output_size"] = sizes
    assert_rounded(*run(data, nnc.average_pool_transpose, dx, [g], dtype, format, params))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("with_pads", [False, True, None])
def test_they_agree_with_pytorch(ceil_mode, with_pads):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).standard_normal((2, 3, 8, 5))
    leaf, functions = torch.tensor(x, requires_grad=True), torch.nn.functional
    params = {"kernel_shape": (3, 2), "strides": 2, "pads": 1, "ceil_mode": ceil_mode}
    if with_pads is None:
        name, expected = "max_pool", functions.max_pool2d(leaf, (3, 2), 2, 1, (1, 2), ceil_mode)
        params["dilations"] = (1, 2)
    else:
        name, expected = (
            "average_pool",
            functions.avg_pool2d(leaf, (3, 2), 2, 1, ceil_mode, with_pads),
        )
        params["count_include_pad"] = with_pads
    (y,) = nnc.execute(name, [x], **params)
    np.testing.assert_allclose(y, expected.detach(), atol=1e-15)
    expected.backward(expected.detach())
    np.testing.assert_allclose(
        nnc.execute(f"{name}_backward", [y, x, y], **params)[0], leaf.grad, atol=1e-15
    )


def test_dilation_counts_in_same_padding():
    y = nnc.max_pool(line([1, 2, 3, 4, 5]), kernel_shape=3, dilations=2, auto_pad="SAME_UPPER")
    assert_same_bits(y, line([3, 4, 5, 4, 5]))


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_nan_wins_and_plus_zero_is_above_minus_zero(dtype):
    nan, inf = math.nan, math.inf
    x = line([-0.0, 0.0, 0.0, -0.0, -0.0, -0.0, nan, inf, inf, -nan, -inf, -inf], dtype)
    params = {"kernel_shape": 2, "strides": 2}
    y = nnc.max_pool(x, **params)
    assert_same_bits(y, line([0.0, 0.0, -0.0, nan, nan, -inf], dtype))
    assert_same_bits(nnc.average_pool(x, **params), y)
    (dx,) = nnc.execute("max_pool_backward", [line([2, 2, 2, inf, 2, 2], dtype), x, y], **params)
    assert_same_bits(dx, line([1, 1, 1, 1, 1, 1, inf, 0, 0, 2, 1, 1], dtype))


def test_a_mean_loses_nothing_on_the_way():
    assert nnc.average_pool(line([3e38] * 4), kernel_shape=4) == np.float32(3e38)
    assert nnc.average_pool(line([2**24, 1, 1, -(2**24)]), kernel_shape=4) == 0.5
    assert nnc.average_pool(line([1e16, 1, 1, -1e16], "float64"), kernel_shape=4) == 0.5
    assert nnc.average_pool(line([1] * 3000, "bfloat16"), kernel_shape=3000) == 1


def test_a_discarded_element_gets_no_gradient():
    graph = nnc.Graph()
    x = graph.input("x", (1, 1, 4), "float32")
    (dx,) = graph.gradients(nnc.max_pool(nnc.ewsqrt(x), kernel_shape=2, strides=2), [x])
    assert_same_bits(graph.compile(dx=dx)(x=line([0, 4, 16, 0]))["dx"], line([0, 0.25, 0.125, 0]))


@pytest.mark.usefixtures("any_threads")
@pytest.mark.parametrize("name", ["max_pool", "average_pool"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bits_are_the_same_in_any_format_backend_threads_and_batch(name, dtype):
    x = np.random.default_rng(0).standard_normal((3, 7, 20, 300)).round(1).astype(dtype)

    def both(x, **more):
        params = {"kernel_shape": 3, "strides": (1, 2), "pads": 1} | more
        (y,) = nnc.execute(name, [x], **params)
        params.pop("backend", None)
        return y, *nnc.execute(f"{name}_backward", [y, x, y], **params)

    expected = both(x, backend="cpu_ref")
    for threads, format, images in [(1, "NCHW", 3), (3, "NHWC", 3), (2, "NCHW", 1)]:
        nnc.set_threads(threads)
        for actual, whole in zip(
            both(in_format(x[:images], format), format=format), expected, strict=True
        ):
            assert_same_bits(actual, in_format(whole[:images], format))


def test_a_vast_kernel_costs_no_more_than_the_image():
    params = {"kernel_shape": 2 * 10**9, "pads": 10**9 - 1}
    assert_same_bits(nnc.max_pool(line([1, 3, 2]), **params), line([3, 3]))
    assert_same_bits(nnc.average_pool(line([1, 3, 2]), **params), line([2, 2]))


@pytest.mark.parametrize(
    ("x", "params", "message"),
    [
        (np.ones((4, 4)), {"kernel_shape": 2}, "input x has shape"),
        (np.ones((1, 1, 4)), {}, "kernel_shape is missing"),
        (np.ones((1, 1, 4)), {"kernel_shape": (2, 2)}, "kernel_shape has 2 values"),
        (np.ones((1, 1, 4)), {"kernel_shape": 0}, "0 is below 1"),
        (np.ones((1, 1, 4)), {"kernel_shape": 5}, "spans 5 elements"),
        (np.ones((1, 1, 4), bool), {"kernel_shape": 2}, "input x is bool"),
    ],
)
@pytest.mark.parametrize("name", ["max_pool", "average_pool"])
def test_refusals(name, x, params, message):
    with pytest.raises(nnc.Error, match=f"{name}_forward.*{message}"):
        nnc.execute(name, [x], **params)
