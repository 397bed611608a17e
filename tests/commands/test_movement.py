"""The commands that move elements."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from derivative_checks import assert_like_pytorch
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    LAYOUTS,
    any_bits,
    assert_same_bits,
    assert_written,
    blank,
    dyadic,
    floats,
    generators,
    lay_out,
    layouts,
    small_shapes,
    spec,
    tiled_shapes,
)

import nnc
from nnc import TensorSpec

ALL_TYPES = st.sampled_from(nnc.DTYPES)
SHAPES = small_shapes | tiled_shapes(20_000)
X = np.arange(24.0).reshape(2, 3, 4)


def values(rng, shape, dtype):
    return np.asarray(rng.random(shape) < 0.5) if dtype == "bool" else any_bits(rng, shape, dtype)


def assert_gives(data, function, arrays, params, expected):
    """In any layouts, into a new array and into a given one."""
    laid = [lay_out(array, data.draw(layouts)) for array in arrays]
    y = function(*laid, **params)
    assert_same_bits(y, expected)
    assert not any(np.shares_memory(y, array) for array in laid)
    out = blank(y.shape, y.dtype, data.draw(layouts))
    assert_written(function(*laid, **params, out=out), expected)


@settings(max_examples=50)
@given(data=st.data(), shape=SHAPES, dtype=ALL_TYPES, rng=generators)
def test_reshape_transpose_and_copies(data, shape, dtype, rng):
    x = values(rng, shape, dtype)
    order = data.draw(st.permutations(range(len(shape))))
    assert_gives(data, nnc.transpose, [x], {"axes": order}, x.transpose(order))
    assert_gives(data, nnc.transpose, [x], {}, x.T)
    other = x.transpose(order).shape
    assert_gives(data, nnc.reshape, [x], {"shape": other}, x.reshape(other))
    assert_gives(data, nnc.reshape, [x], {"shape": -1}, x.ravel())
    assert_gives(data, nnc.data_transfer, [x], {}, x)
    assert_gives(data, nnc.stop_gradient, [x], {}, x)


@settings(max_examples=60)
@given(data=st.data(), shape=SHAPES, dtype=ALL_TYPES, rng=generators)
def test_slices_are_those_of_python(data, shape, dtype, rng):
    x, cuts = values(rng, shape, dtype), [data.draw(st.slices(size + 2)) for size in shape]
    params = {
        "starts": [cut.start for cut in cuts],
        "ends": [cut.stop for cut in cuts],
        "steps": [cut.step for cut in cuts],
    }
    assert_gives(data, nnc.slice, [x], params, x[(*cuts, ...)])
    expected = x.copy()
    updates = expected[(*cuts, ...)] = values(rng, x[(*cuts, ...)].shape[1:], dtype)
    assert_gives(data, nnc.slice_scatter, [x, updates], params, expected)
    assert_same_bits(nnc.slice_scatter(x, updates, **params, out=x), expected)


def test_onnx_slice_to_the_least_int64():
    assert nnc.slice([1, 2, 3, 4], [-1], [-(2**63)], [0], [-1]).tolist() == [4, 3, 2, 1]


def test_the_inferred_length_of_a_slice_holds_at_every_size():
    from nnc.registry.dimensions import as_integer, substitute

    n, k = as_integer("n"), as_integer("k")
    bounds = [None, 0, 2, -1, -3, 2**63 - 1, -(2**63), k, -k, k - 2, n - 1]
    infer = nnc.get_command("slice").tensor_auto
    for start, end, step in product(bounds, bounds, [1, 3, -1, -2]):
        (y,) = infer([TensorSpec([n], "float32")], starts=[start], ends=[end], steps=[step])
        for sizes in ({n: 0, k: 1}, {n: 1, k: 0}, {n: 4, k: 1}, {n: 5, k: 7}):
            cut = slice(*substitute((start, end, step), sizes))
            assert substitute(y.shape, sizes) == (len(range(sizes[n])[cut]),), (cut, sizes)


@settings(max_examples=40)
@given(data=st.data(), shape=SHAPES.filter(len), dtype=ALL_TYPES, rng=generators)
def test_concat(data, shape, dtype, rng):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = values(rng, shape, dtype)
    cuts = sorted(data.draw(st.lists(st.integers(0, shape[axis]), max_size=3)))
    assert_gives(data, nnc.concat, np.split(x, cuts, axis), {"axis": axis}, x)


def test_concat_promotes():
    assert_same_bits(nnc.concat(np.int8([-1]), np.uint8([255])), np.int16([-1, 255]))
    assert_same_bits(nnc.concatenate(np.float16([0.5]), np.int16([3])), np.float32([0.5, 3]))


@settings(max_examples=80)
@given(data=st.data(), shape=small_shapes.filter(len), dtype=ALL_TYPES, rng=generators)
def test_pad_is_that_of_numpy_after_cropping(data, shape, dtype, rng):
    x = values(rng, shape, dtype)
    modes = ["constant", "reflect", "edge", "wrap"]
    mode = data.draw(st.sampled_from(modes if x.size else modes[:1]))
    widths = [[data.draw(st.integers(-(size > 2), 11)) for _ in "ab"] for size in shape]
    kept = x[
        tuple(slice(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(shape, widths, strict=True))
    ]
    options = {"constant_values": 1} if mode == "constant" else {}
    expected = np.pad(kept, np.maximum(widths, 0), mode, **options)
    assert_gives(data, nnc.pad, [x], {"pads": widths, "mode": mode, "value": 1}, expected)
    assert_same_bits(nnc.pad(x, np.transpose(widths).ravel(), mode=mode, value=1), expected)


@pytest.mark.parametrize("pads", [2, (1, 2), [(0, 3)]])
def test_one_width_or_pair_pads_every_axis(pads):
    assert_same_bits(nnc.pad(X, pads), np.pad(X, pads))


@settings(max_examples=80)
@given(data=st.data(), shape=SHAPES.filter(len), dtype=ALL_TYPES, rng=generators)
def test_index_select_is_take(data, shape, dtype, rng):
    x = values(rng, shape, dtype)
    axis = data.draw(st.sampled_from([None, *range(-len(shape), len(shape))]))
    size, index_type = np.size(x, axis), data.draw(st.sampled_from(nnc.INTEGERS))
    counts = data.draw(st.sampled_from([(), (7,), (2, 3), (0,), (33,)])) if size else (0,)
    most = max(min(size, 127), 1)
    indices = np.asarray(rng.integers(-most * index_type.startswith("i"), most, counts))
    expected = np.take(x, indices, axis)
    assert_gives(data, nnc.take, [x, indices.astype(index_type)], {"axis": axis}, expected)


def test_a_gather_reads_only_what_it_needs():
    assert nnc.index_select(np.broadcast_to([1, 2], (10**15, 2)), [-1]).tolist() == [[1, 2]]


@settings(max_examples=40)
@given(data=st.data(), shape=SHAPES.filter(math.prod).filter(len), dtype=floats, rng=generators)
def test_index_add_sums_in_float64_and_rounds_once(data, shape, dtype, rng):
    x, axis = dyadic(rng, shape, dtype), data.draw(st.integers(0, len(shape) - 1))
    indices = rng.integers(-shape[axis], shape[axis], data.draw(st.sampled_from([0, 1, (2, 9)])))
    updates, expected = dyadic(rng, x.take(indices, axis).shape, dtype), x.astype("float64")
    np.add.at(expected, (*[slice(None)] * axis, indices), updates.astype("float64"))
    expected = expected.astype(dtype)
    assert_gives(data, nnc.index_add, [x, indices, updates], {"axis": axis}, expected)
    assert_same_bits(nnc.index_add(x, indices, updates, axis, out=x), expected)


@pytest.mark.parametrize("width", [1, 300])
def test_a_gathers_gradient_is_no_worse_than_a_pairwise_sum(width):
    g, indices = np.full((3000, width), 0.1), np.zeros(3000, "int32")
    dx, _ = nnc.execute("index_select_backward", [g, TensorSpec((2, width), "float64"), indices])
    assert_same_bits(dx, np.repeat([[float(3000 * Fraction(0.1))], [0]], width, 1))


def test_index_add_keeps_infinities_and_signs_of_zero():
    y = nnc.index_add(
        [-0.0, 1, 1, -0.0], [0, 0, 1, 1, 2, 2], [-0.0, -0.0, np.inf, 1, np.inf, -np.inf]
    )
    assert_same_bits(y, [-0.0, np.inf, np.nan, -0.0])


@pytest.mark.parametrize("index", [np.int8(3), np.int32(-4), np.int64(2**40), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_is_refused_with_nothing_written(index):
    indices, out = np.array([0, index], index.dtype), np.zeros((2, 2, 4))
    with pytest.raises(nnc.IndexRangeError, match=f"index_select.*indices holds {index}, .* 3"):
        nnc.index_select(X, indices, 1, out=out)
    total = np.zeros_like(X)
    with pytest.raises(nnc.IndexRangeError, match="index_add"):
        nnc.index_add(X, indices, out + 1, 1, out=total)
    assert not out.any()
    assert not total.any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fill(layout):
    out = blank((3, 2), "float16", layout)
    assert_written(
        nnc.execute("CCV_NNC_SET_FORWARD", [], [out], value=0.1)[0], np.full((3, 2), 0.1, "f2")
    )


def test_fill_takes_its_type_from_like_or_the_value():
    assert_same_bits(nnc.fill(np.uint64([1, 2]), 2**64 - 1), np.full(2, 2**64 - 1, "uint64"))
    assert_same_bits(nnc.fill(spec(X), shape=2, dtype="int8"), np.int8([0, 0]))
    for value in (0.0, -0.0, 1, 1.0, True, math.nan):
        assert_same_bits(nnc.fill(value=value, shape=(2,)), np.full(2, value))


def test_format_transform_moves_axes_and_tags():
    x = np.arange(120.0).reshape(2, 3, 4, 5)
    assert_same_bits(nnc.format_transform(x, "NHWC", "NCHW"), x.transpose(0, 2, 3, 1))
    assert_same_bits(nnc.format_transform(x, "CHWN", "NHWC"), x.transpose(3, 1, 2, 0))
    assert_same_bits(nnc.format_transform(X, "NCHW", "CHWN"), X.transpose(2, 0, 1))
    graph = nnc.Graph()
    image = graph.input("x", ("n", 3, 4, 5), "float64", "NCHW")
    y = nnc.format_transform(image, "NHWC")
    (dx,) = graph.gradients(y * y, [image])
    assert (y.spec, dx.spec) == (TensorSpec(("n", 4, 5, 3), "float64", "NHWC"), image.spec)
    results = graph.compile(y=y, dx=dx)(x=x)
    assert_same_bits(results["y"], x.transpose(0, 2, 3, 1))
    assert_same_bits(results["dx"], 2 * x)


def test_outputs_may_overlap_inputs():
    x = np.arange(40_000.0).reshape(200, 200)
    for function, expected in [
        (nnc.transpose, x.T),
        (lambda a, out: nnc.slice(a, [None], [None], steps=[-1], out=out), x[::-1]),
        (lambda a, out: nnc.concat(a[100:], a[:100], out=out), np.roll(x, 100, 0)),
        (lambda a, out: nnc.pad(a, [1, -1], 0, "edge", out=out), x[[0, *range(199)]]),
        (lambda a, out: nnc.take(a, np.arange(200)[::-1], out=out), x[::-1]),
        (lambda a, out: nnc.slice_scatter(a, a[:-1], 1, [None], out=out), x[[0, *range(199)]]),
    ]:
        a = x.copy()
        assert_same_bits(function(a, out=a), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nnc.reshape(X, (5, -1)), r"reshape.*x has shape \(2, 3, 4\)"),
        (lambda: nnc.reshape(X, (-1, -1)), "one -1"),
        (lambda: nnc.reshape(X[:0], (0, -1)), "any size"),
        (lambda: nnc.reshape(X, "n"), "running needs sizes"),
        (lambda: nnc.transpose(X, (0, 1)), "rank 3"),
        (lambda: nnc.transpose(X, (0, 1, -2)), "twice"),
        (lambda: nnc.slice(X, [0], [1], steps=[0]), "steps.*cannot be 0"),
        (lambda: nnc.slice(X, [0, 0], [1]), "same length"),
        (lambda: nnc.slice(X, [0], [1], [3]), "no axis 3"),
        (lambda: nnc.slice(X, [0.5], [1]), "starts"),
        (lambda: nnc.slice_scatter(X, X, [0], [1]), "updates has shape"),
        (lambda: nnc.slice_scatter(np.uint8([1]), [300], [0], [1]), "300"),
        (lambda: nnc.slice_scatter([1], 0.5, [0], [1]), "updates is float64"),
        (lambda: nnc.concat(X, X[:, :2]), "more0 has shape"),
        (lambda: nnc.concat(X, X[0], axis=2), "more0 has shape"),
        (lambda: nnc.concat(1.0, 2.0), "no axis 0"),
        (lambda: nnc.concat(), "concat.*x"),
        (lambda: nnc.pad(X, [1, 1, 1, 1]), "two for each of 3"),
        (lambda: nnc.pad(X, [-2, -1], 0), "more than its size"),
        (lambda: nnc.pad(X[:0], [1, 0], 0, "edge"), "empty"),
        (lambda: nnc.pad(X, [1, 0], 0, "mirror"), "mode.*none of"),
        (lambda: nnc.pad(np.uint8([1]), [1, 0], value=-1), "uint8 cannot hold"),
        (lambda: nnc.pad(X, [2**62, 2**62], 0), "limit"),
        (lambda: nnc.index_select(X, [0.0]), "indices is float64"),
        (lambda: nnc.index_select(X[:0], [0]), "size 0"),
        (lambda: nnc.index_add(X, [0], X), "updates has shape"),
        (lambda: nnc.fill(value=1), "nothing fixes"),
        (lambda: nnc.fill([1], TensorSpec(["n"], "int8").shape[0]), "running needs sizes"),
        (lambda: nnc.fill([1], 0.5), "int64 cannot hold"),
        (lambda: nnc.fill([1], math.nan), "int64 cannot hold"),
        (lambda: nnc.format_transform(X, "NHWC"), "no format tag"),
        (lambda: nnc.format_transform(X[0], "NHWC", "NCHW"), "rank 2"),
        (lambda: nnc.execute("reshape_backward", [X], shape=-1), "nothing fixes"),
        (lambda: nnc.execute("transpose_backward", [X, X]), "g has shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(nnc.Error, match=message):
        call()


def padded(mode, *pads):
    return lambda torch, x: torch.nn.functional.pad(x, pads, mode)


@pytest.mark.parametrize(
    ("function", "peer"),
    [
        (lambda x: nnc.reshape(x, (4, -1)), lambda _, x: x.reshape(4, -1)),
        (lambda x: nnc.transpose(x, (1, -1, 0)), lambda _, x: x.permute(1, 2, 0)),
        (lambda x: nnc.format_transform(x, "CHWN", "NCHW"), lambda _, x: x.permute(1, 2, 0)),
        (nnc.data_transfer, lambda _, x: x.clone()),
        (lambda x: x * nnc.stop_gradient(x), lambda _, x: x * x.detach()),
        (lambda x: nnc.slice(x, [-1], [0], [2], [-2]), lambda _, x: x.flip(2)[..., :3:2]),
        (lambda x: nnc.slice(x, 2, 1, 1), lambda _, x: x[:, 2:1]),
        (lambda x: nnc.concat(x, X, x * x, axis=1), lambda t, x: t.cat([x, t.tensor(X), x * x], 1)),
        (lambda x: nnc.pad(x, [(2, -1), (0, 3)], (1, 2)), padded("constant", 0, 3, 2, -1)),
        (lambda x: nnc.pad(x, [2, 1, 0, 3], (1, 2), "reflect"), padded("reflect", 1, 3, 2, 0)),
        (lambda x: nnc.pad(x, [-1, 5], 2, "edge"), padded("replicate", -1, 5)),
        (lambda x: nnc.pad(x, [4, 1], -1, "wrap"), padded("circular", 4, 1)),
        (lambda x: nnc.take(x, [[2, -1], [0, 2]], 1), lambda _, x: x[:, [[2, -1], [0, 2]]]),
        (lambda x: nnc.take(x, [5, 5, -2], None), lambda _, x: x.flatten()[[5, 5, -2]]),
        (lambda x: nnc.take(x, 1), lambda _, x: x[1]),
        (
            lambda x: nnc.index_add(x, [1, 1], x * x),
            lambda t, x: x.index_add(0, t.tensor([1, 1]), x * x),
        ),
        (
            lambda x: nnc.slice_scatter(x, nnc.reduce_sum(x), 1, 3, 2),
            lambda _, x: x.slice_scatter(x.sum().expand(2, 3, 2), 2, 1, 3),
        ),
    ],
)
def test_derivatives_to_second_order(function, peer):
    x = np.random.default_rng(1).normal(size=X.shape)
    assert_like_pytorch(lambda a: nnc.ewexp(function(a)), lambda t, a: peer(t, a).exp(), x)


def test_one_program_moves_tensors_of_any_size():
    def moved(xp, x, n):
        twice = xp.reshape(xp.concat([x, x[1:] * 2]), (-1,))
        return xp.pad(twice[::-2], [(n, 1)], mode="wrap")

    class Commands:
        reshape, pad, concat = nnc.reshape, nnc.pad, lambda arrays: nnc.concat(*arrays)

    graph = nnc.Graph()
    x = graph.input("x", ("n", 2), "float64")
    y = moved(Commands, x, x.shape[0])
    count = nnc.fill(x, 2 * x.shape[0], shape=())
    program = graph.compile(y=y, dx=graph.gradients(y, [x])[0], count=count)
    for n in (1, 5, 3):
        array = np.arange(2.0 * n).reshape(n, 2)
        results = program(x=array)
        assert_same_bits(results["y"], moved(np, array, n))
        units = np.eye(2 * n).reshape(-1, n, 2)
        assert results["dx"].ravel().tolist() == [moved(np, unit, n).sum() for unit in units]
        assert results["count"] == 2 * n


@pytest.mark.parametrize(
    "select",
    [
        lambda y: nnc.slice(y, 2, 3),
        lambda y: nnc.take(y, [2]),
        lambda y: nnc.pad(y, [-2, 1]),
        lambda y: nnc.slice_scatter(y, 0, 0, 2),
        lambda y: nnc.slice(nnc.reshape(nnc.concat(y, y), (2, 3)), [0, 2], [1, 3]),
    ],
)
def test_a_discarded_element_has_no_gradient(select):
    graph = nnc.Graph()
    x = graph.input("x", (3,), "float32")
    program = graph.compile(dx=graph.gradients(select(nnc.ewsqrt(x)), [x])[0])
    assert program(x=np.float32([-1, 0, 4]))["dx"].tolist() == [0, 0, 0.25]


def test_concat_takes_one_list_as_numpy_does():
    a, b = np.arange(6.0).reshape(2, 3), np.ones((2, 3))
    assert np.array_equal(nnc.concat([a, b]), np.concatenate([a, b]))
    assert np.array_equal(nnc.concatenate((a, b[:, :1]), 1), np.concatenate((a, b[:, :1]), 1))
    assert np.array_equal(nnc.jit(lambda x: nnc.concat([x, b], axis=-1))(a), np.hstack([a, b]))
    assert nnc.concat([[1], [2, 3]]).tolist() == nnc.concat([1], [2, 3]).tolist() == [1, 2, 3]
    assert nnc.execute("concat", [[[1], [2]]])[0].tolist() == [[1], [2]]
