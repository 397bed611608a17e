"""Convolution and its gradients."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from product_order import ordered_product
from sample_tensors import (
    assert_same_bits,
    assert_written,
    blank,
    generators,
    lay_out,
    layouts,
    native,
)
from windowed_calls import folded, in_format, unfolded, windows

import nnc

formats = st.sampled_from(["NCHW", "NHWC"])
# Groups, and the channels and filters of each.
groupings = st.sampled_from(
    [
        (1, 3, 2),
        (1, 1, 1),
        (1, 2, 19),
        (2, 2, 9),
        (5, 1, 1),
        (18, 1, 2),
        (4, 3, 2),
        (1, 0, 2),
        (1, 2, 0),
    ]
)


def by_indexing(x, w, g, params):
    """y, and for the gradient `g(y's shape)`, that, dx and dw."""
    group, (filters, channels) = params.get("group", 1), w.shape[:2]
    patches = unfolded(x, params, 0)
    images, _, *counts, taps = patches.shape
    patches = patches.reshape(images, group, channels, int(np.prod(counts)), taps)
    weights = w.reshape(group, filters // group, channels, taps)
    y = np.einsum("ngcpt,gmct->ngmp", patches, weights)
    g = g((images, filters, *counts))
    terms = np.einsum("ngmp,gmct->ngcpt", g.reshape(y.shape), weights)
    dx = folded(terms.reshape(*x.shape[:2], *counts, taps), x.shape, params)
    dw = np.einsum("ngmp,ngcpt->gmct", g.reshape(y.shape), patches)
    return y.reshape(g.shape), g, dx, dw.reshape(w.shape)


@settings(max_examples=250)
@given(
    windows(),
    groupings,
    st.sampled_from([2, 1, 3, 0]),
    formats,
    st.sampled_from([*nnc.FLOATS * 2, "int32", "int64"]),
    generators,
    st.data(),
)
def test_all_three_for_any_attributes_types_and_layouts(
    window, grouping, images, format, dtype, rng, data
):
    (sizes, params), (group, channels, filters) = window, grouping
    params |= {"group": group}

    def values(shape):
        return rng.integers(-4, 5, shape).astype(float)

    def check(function, expected, *inputs, **more):
        output = blank(in_format(expected, format).shape, dtype, data.draw(layouts))
        inputs = [
            lay_out((in_format(x, format) if x.ndim > 1 else x).astype(dtype), data.draw(layouts))
            for x in inputs
        ]
        function(*inputs, out=output, format=format, **params, **more)
        assert np.array_equal(native(output), in_format(expected, format).astype(dtype))
        assert_written(output, native(output))

    x = values((images, group * channels, *sizes))
    w = values((group * filters, channels, *params["kernel_shape"]))
    y, g, dx, dw = by_indexing(x, w, values, params)
    biases = [values((n, *[1] * len(sizes))) for n in (len(w), x.shape[1])]
    check(nnc.convolution, y + biases[0], x, w, biases[0].ravel())
    check(nnc.convolution_transpose, dx + biases[1], g, w, biases[1].ravel(), output_size=sizes)
    check(nnc.convolution_filter, dw, x, g)


CASES = {
    "plain": ((3, 20, 13, 11), (37, 20, 3, 3), {"pads": (1, 1, 1, 1)}),
    "few filters": ((2, 3, 70, 67), (2, 3, 5, 4), {"strides": (1, 2), "pads": (2, 0, 1, 3)}),
    "pointwise": ((2, 150, 9, 9), (70, 150, 1, 1), {}),
    "depthwise": ((2, 35, 47, 50), (35, 1, 3, 3), {"group": 35, "auto_pad": "SAME_LOWER"}),
    "grouped": ((2, 24, 30), (48, 8, 3), {"group": 3, "dilations": (2,), "strides": (3,)}),
    "volume": ((2, 5, 6, 7, 8), (17, 5, 3, 3, 3), {"strides": (2, 1, 2), "pads": (1,) * 6}),
}


def case(name, dtype="float32"):
    x, w, params = CASES[name]
    ones = (1,) * (len(x) - 2)
    rng = np.random.default_rng(0)
    params = {"kernel_shape": w[2:], "strides": ones, "dilations": ones} | params
    return rng.standard_normal(x).astype(dtype), rng.standard_normal(w).astype(dtype), params


@pytest.mark.parametrize("name", CASES)
def test_the_terms_go_by_channel_and_then_by_tap(name):
    x, w, params = case(name)
    y, group = nnc.convolution(x, w, **params), params.get("group", 1)
    patches = np.moveaxis(unfolded(x, params, 0), 1, -2).reshape(-1, group, w[0].size)
    filters = w.reshape(group, -1, w[0].size)
    expected = np.hstack([ordered_product(patches[:, i], filters[i].T) for i in range(group)])
    assert_same_bits(np.moveaxis(y, 1, -1).reshape(expected.shape), expected)


@pytest.mark.usefixtures("any_threads")
@pytest.mark.parametrize("name", CASES)
def test_the_bits_are_the_same_in_any_format_backend_threads_and_batch(name):
    x, w, params = case(name)
    y = nnc.convolution(x, w, **params)
    calls = [
        (nnc.convolution, x, w, params),
        (nnc.convolution_transpose, y, w, params | {"output_size": x.shape[2:]}),
        (nnc.convolution_filter, x, y, params),
    ]
    for function, first, second, options in calls:
        expected = function(first, second, backend="cpu_ref", **options)
        for threads, format in [(1, "NCHW"), (3, "NHWC"), (5, "NCHW")]:
            nnc.set_threads(threads)
            operands = in_format(first, format), in_format(second, format)
            assert_same_bits(
                function(*operands, format=format, **options), in_format(expected, format)
            )
        if function is not nnc.convolution_filter:
            assert_same_bits(function(first[1:2], second, **options), expected[1:2])


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_pytorch(name):
    torch = pytest.importorskip("torch")
    x, w, params = case(name, "float64")
    rank, bias = x.ndim - 2, np.arange(len(w), dtype=float)
    pads = params.get("pads", (int("auto_pad" in params),) * 2 * rank)
    leaves = [torch.tensor(value, requires_grad=True) for value in (x, w, bias)]
    padded = torch.nn.functional.pad(
        leaves[0], [pads[i + side] for i in reversed(range(rank)) for side in (0, rank)]
    )
    y = getattr(torch, f"conv{rank}d")(
        padded, *leaves[1:], params["strides"], 0, params["dilations"], params.get("group", 1)
    )
    g = nnc.convolution(x, w, bias, **params)
    np.testing.assert_allclose(g, y.detach(), atol=1e-12)
    gradients = nnc.execute("convolution_backward", [g, x, w, bias], **params)
    for actual, expected in zip(gradients, torch.autograd.grad(y, leaves, y.detach()), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-10)


def test_the_image_is_not_unfolded():
    x, w = np.ones((1, 16, 200, 200), "float32"), np.ones((16, 16, 7, 7), "float32")
    tracemalloc.start()
    y = nnc.convolution(x, w, pads=3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (y[0, 0, 0, 0], y.max()) == (16 * 16, 16 * 49)
    assert peak < 2.2 * x.nbytes + nnc.info()["threads"] * 2**21


def test_vast_pads_and_strides_cost_nothing():
    far, x, w = 10**9, np.arange(1.0, 5).reshape(1, 1, 2, 2), np.arange(9.0).reshape(1, 1, 3, 3)
    params = {"pads": far, "dilations": far}
    assert (nnc.convolution(x, w, **params) == 4 * x).all()
    assert (nnc.convolution_transpose(x, w, **params) == 4 * x).all()
    y = nnc.convolution(x, w[..., 1:2, 1:2], pads=far, strides=far)
    assert y[0, 0].tolist() == [[0, 0, 0], [0, 4, 0], [0, 0, 0]]


def test_named_dimensions():
    graph = nnc.Graph()
    x, w = graph.input("x", ("n", 2, "h", 9), "float64"), graph.input("w", (4, 2, 3, 3), "float64")
    y = nnc.convolution(x, w, strides=2, pads=1)
    assert y.shape == (x.shape[0], 4, (x.shape[2] + 1) // 2, 5)
    dx, dw = graph.gradients(y * y, [x, w])
    (again,) = graph.gradients(dx, [w])
    program = graph.compile(dx=dx, dw=dw, again=again)
    rng = np.random.default_rng(0)
    params = {"kernel_shape": (3, 3), "strides": (2, 2), "dilations": (1, 1), "pads": (1,) * 4}
    for shape in [(1, 2, 4, 9), (3, 2, 7, 9)]:
        x, w = rng.standard_normal(shape), rng.standard_normal((4, 2, 3, 3))
        y, *_ = by_indexing(x, w, np.ones, params)
        _, _, dx, dw = by_indexing(x, w, lambda _, y=y: 2 * y, params)
        results = program(x=x, w=w)
        np.testing.assert_allclose(results["dx"], dx, atol=1e-12)
        np.testing.assert_allclose(results["dw"], dw, atol=1e-12)


@pytest.mark.parametrize(
    ("shapes", "params", "message"),
    [
        ([(4, 4), (4, 4)], {}, "input x has shape .4, 4., but must be NCHW, with 1 to 3"),
        ([(1, 2, 5, 5), (3, 2, 3)], {}, "ranks must be equal"),
        ([(1, 3, 5), (4, 2, 3)], {}, "3 channels and 4 filters of 2 channels do not make 1"),
        ([(1, 4, 5), (3, 2, 3)], {"group": 2}, "do not make 2 equal groups"),
        ([(1, 4, 5), (3, 2, 3)], {"group": 0}, "group is 0"),
        ([(1, 2, 5), (3, 2, 3), (2,)], {}, "input bias has shape"),
        ([(1, 2, 5), (3, 2, 3)], {"dilations": 3}, "spans 7 elements, but .* only 5"),
        ([(1, 2, 5), (3, 2, 0)], {}, "kernel is empty"),
        ([(1, 2, 5), (3, 2, 3)], {"kernel_shape": [2]}, "kernel_shape is"),
        ([(1, 2, 5), (3, 2, 3)], {"strides": [1, 1]}, "strides has 2 values"),
        ([(1, 2, 5), (3, 2, 3)], {"strides": 0}, "strides: 0 is below 1"),
        ([(1, 2, 5), (3, 2, 3)], {"strides": 1.5}, "strides"),
        ([(1, 2, 5), (3, 2, 3)], {"pads": -1}, "pads: -1 is below 0"),
        ([(1, 2, 5), (3, 2, 3)], {"pads": 2**40}, "past the limit"),
        ([(1, 2, 5), (3, 2, 3)], {"pads": "same"}, "pads: expected integers"),
        ([(1, 2, 5), (3, 2, 3)], {"pads": 1, "auto_pad": "VALID"}, "cannot go with"),
        ([(1, 2, 5), (3, 2, 3)], {"auto_pad": "SAME"}, "none of NOTSET, SAME_UPPER"),
        ([(1, 2, 5), (3, 2, 3)], {"format": "CHWN"}, "none of NCHW, NHWC"),
    ],
)
def test_refusals(shapes, params, message):
    with pytest.raises(nnc.Error, match=f"convolution_forward.*{message}"):
        nnc.convolution(*map(np.ones, shapes), **params)


def test_a_tag_must_agree_with_the_format():
    infer = nnc.get_command("convolution").tensor_auto
    specs = [nnc.TensorSpec(shape, "float32", "NHWC") for shape in [(1, 5, 2), (4, 3, 2)]]
    assert infer(specs, format="NHWC") == (nnc.TensorSpec((1, 3, 4), "float32", "NHWC"),)
    with pytest.raises(nnc.ShapeError, match="input x is NHWC, but parameter format is NCHW"):
        infer(specs)
