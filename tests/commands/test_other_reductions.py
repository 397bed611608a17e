"""Means, extremes and their positions, products and running sums."""

import math
from fractions import Fraction

import numpy as np
import pytest
from derivative_checks import assert_like_pytorch, derivatives
from exact_results import rounded
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    any_bits,
    assert_same_bits,
    assert_written,
    blank,
    dyadic,
    floats,
    generators,
    lay_out,
    layouts,
    ordinary,
    shapes,
    small_shapes,
    specials,
    tiled_shapes,
)

import nnc

ALL_TYPES = st.sampled_from(nnc.DTYPES)
FILLED_SHAPES = shapes.filter(math.prod)


def axes_of(shape):
    return st.none() | st.sets(st.sampled_from(range(-len(shape), 0) or [None])).map(
        lambda chosen: tuple(chosen - {None})
    )


def axis_of(shape):
    return st.sampled_from([None, *range(-len(shape), len(shape))])


def tied_values(rng, shape, dtype):
    """Few distinct values, so that there are ties. Some calls have zeros of both signs, or NaN."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < rng.choice([0.001, 0.5, 0.999]))
    pool = any_bits(rng, rng.choice([2, 5000]), dtype)
    if dtype in nnc.FLOATS and rng.integers(2):
        pool = rng.permutation(specials(dtype))[:3] if rng.integers(2) else specials(dtype)[:2]
    return np.asarray(rng.choice(pool, shape))


def widened(x):
    with np.errstate(all="ignore"):
        return x.astype("float64") if x.dtype.name in nnc.FLOATS else x


def assert_gives(data, function, x, expected, **params):
    laid = lay_out(x, data.draw(layouts))
    assert_same_bits(function(laid, **params), expected)
    out = blank(np.shape(expected), expected.dtype, data.draw(layouts))
    assert_written(function(laid, **params, out=out), expected)


@settings(max_examples=120)
@given(data=st.data(), shape=FILLED_SHAPES, dtype=ALL_TYPES, keepdims=st.booleans(), rng=generators)
def test_maximum_and_minimum(data, shape, dtype, keepdims, rng):
    x, over = (
        tied_values(rng, shape, dtype),
        {"axis": data.draw(axes_of(shape)), "keepdims": keepdims},
    )
    for function, peer, negative in (
        (nnc.reduce_max, np.max, np.all),
        (nnc.reduce_min, np.min, np.any),
    ):
        with np.errstate(all="ignore"):
            expected = peer(widened(x), **over)
        if dtype in nnc.FLOATS:
            expected = np.copysign(expected, 0.5 - negative(np.signbit(widened(x)), **over))
        assert_gives(data, function, x, np.asarray(expected).astype(dtype), **over)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_value_is_ordered(dtype):
    x = np.arange(2**16, dtype="uint16").view(dtype)
    pairs = np.stack([x, np.random.default_rng(0).permutation(x)])
    with np.errstate(all="ignore"):
        assert_same_bits(nnc.reduce_max(pairs, 0), widened(pairs).max(0).astype(dtype))
        assert_same_bits(nnc.reduce_min(pairs, 0), widened(pairs).min(0).astype(dtype))
    assert_same_bits(nnc.argmax(pairs, 0), widened(pairs).argmax(0))
    assert_same_bits(nnc.argmin(pairs.T, 1), widened(pairs).argmin(0))


def test_nan_wins():
    x = np.float32([1, math.nan, 3])
    assert_same_bits([nnc.reduce_max(x), nnc.reduce_min(x)], np.float32([math.nan] * 2))
    assert nnc.argmax(x) == nnc.argmin(x) == 1


@pytest.mark.parametrize("dtype", nnc.DTYPES)
def test_empty_reductions(dtype):
    x = np.zeros((2, 0), dtype)
    for function in (nnc.reduce_max, nnc.reduce_min, nnc.argmax, nnc.argmin):
        with pytest.raises(nnc.ShapeError, match=f"{function.__name__}.*empty axis"):
            function(x, 1)
        assert function(x, 0).shape == (0,)
    limits = (False, True) if dtype == "bool" else (-math.inf, math.inf)
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in nnc.INTEGERS else limits
    for function, identity in zip((nnc.reduce_max, nnc.reduce_min), limits, strict=True):
        assert_same_bits(function(x, 1, allow_empty=True), np.full(2, identity, dtype))
    assert nnc.reduce_prod(x, 1).tolist() == [1, 1]
    assert np.isnan(nnc.reduce_mean(x, 1)).all()
    assert nnc.cumsum(x, 1, exclusive=True, reverse=True).shape == (2, 0)


@settings(max_examples=120)
@given(data=st.data(), shape=FILLED_SHAPES, dtype=ALL_TYPES, keepdims=st.booleans(), rng=generators)
def test_positions_are_those_of_numpy(data, shape, dtype, keepdims, rng):
    x, over = (
        tied_values(rng, shape, dtype),
        {"axis": data.draw(axis_of(shape)), "keepdims": keepdims},
    )
    for function, peer in (nnc.argmax, np.argmax), (nnc.argmin, np.argmin):
        assert_gives(data, function, x, peer(widened(x), **over), **over)
        last = np.size(x, over["axis"]) - 1 - peer(np.flip(widened(x), over["axis"]), **over)
        assert_same_bits(function(x, **over, last=True), last)


@pytest.mark.parametrize("places", [(0, 1), (255, 256), (5, 65_536), (65_535, 199_999)])
def test_ties_across_the_blocks_of_a_long_line(places):
    x = np.zeros((2, 200_000), "float32")
    x[1, places] = 1
    assert nnc.argmax(x, 1).tolist() == [0, places[0]]
    assert nnc.argmax(x, 1, last=True).tolist() == [199_999, places[1]]


@settings(max_examples=60)
@given(data=st.data(), shape=FILLED_SHAPES, dtype=floats, rng=generators)
def test_a_mean_is_rounded_once(data, shape, dtype, rng):
    x, axes = dyadic(rng, shape, dtype), data.draw(axes_of(shape))
    assert_gives(data, nnc.reduce_mean, x, rounded(widened(x).mean(axes), dtype), axes=axes)


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_a_mean_keeps_both_ends_of_the_range(dtype):
    values = specials(dtype)
    assert_same_bits(nnc.reduce_mean(np.tile(values, (4096, 1)), 0), values)


def test_result_types_are_those_of_numpy():
    assert_same_bits(nnc.reduce_sum(np.full(1000, 200, "uint8")), np.uint64(200_000))
    assert_same_bits(nnc.reduce_sum(np.full(1000, 200, "uint8"), dtype="uint8"), np.uint8(64))
    assert_same_bits(nnc.reduce_mean(np.full(4, 2**62)), np.float64(2**62))
    for name in ("sum", "prod", "cumsum"):
        for x in (
            np.int8([-100, -100, 3]),
            np.uint16([9, 0]),
            np.array([True, True]),
            np.array([2.7, 0.6]),
        ):
            for dtype in (None, "int8", "int64", "float64", "bool"):
                assert_same_bits(
                    getattr(nnc, name)(x, dtype=dtype), getattr(np, name)(x, dtype=dtype)
                )
    with pytest.raises(nnc.DTypeError, match=r"reduce_mean.*a mean is a float"):
        nnc.reduce_mean([1, 2], dtype="int32")


@settings(max_examples=80)
@given(data=st.data(), shape=shapes, dtype=st.sampled_from(nnc.NUMBERS), rng=generators)
def test_every_factor_counts_once(data, shape, dtype, rng):
    axes = data.draw(axes_of(shape))
    if dtype in nnc.INTEGERS:
        x = np.asarray(any_bits(rng, shape, dtype) | 1)
        expected = x.prod(axes)
    else:
        exponents, signs = rng.integers(-1, 2, shape), rng.choice([-1.0, 1.0], shape)
        x = np.asarray(np.ldexp(signs, exponents)).astype(dtype)
        with np.errstate(all="ignore"):
            expected = np.ldexp(signs.prod(axes), exponents.sum(axes)).astype(dtype)
    assert_gives(data, nnc.reduce_prod, x, expected, axes=axes)


@pytest.mark.parametrize(
    ("factors", "product"),
    [
        ([2.0**1000, 2.0**-1000] * 500, 1.0),
        ([2.0**1000] * 5000 + [-0.0], -0.0),
        ([5e-324] * 300 + [-math.inf], -math.inf),
        ([5e-324, 2.0**1023, 2.0**51], 1.0),
        ([3 * 2.0**-600, 2.0**-475], 1e-323),
        ([2.0**600, 2.0**424], math.inf),
        ([0.0, math.inf], math.nan),
        ([2 - 2.0**-52] * 4096 + [2.0**-1024] * 4, 1 - 2.0**-41),
    ],
)
def test_a_product_does_not_overflow_on_the_way(factors, product):
    x = np.array([factors] * 3)
    for y in (nnc.reduce_prod(x, 1), nnc.reduce_prod(x.T.copy(), 0)):
        assert_same_bits(y, np.full(3, product))


def product_gradient(x, g=1):
    return nnc.execute("reduce_prod_backward", [np.asarray(g, x.dtype), x])[0]


def test_a_products_gradient_is_exact_with_zeros_and_beyond_the_range():
    assert_same_bits(product_gradient(np.float32([2, 0, 5])), np.float32([0, 10, 0]))
    assert_same_bits(product_gradient(np.float32([0, -3, 0])), np.float32([-0.0, 0, -0.0]))
    assert_same_bits(product_gradient(np.array([math.inf, 2])), [2, math.inf])
    x = np.ldexp(1.0, [1000, 1000, -1000, 500])
    assert_same_bits(
        product_gradient(x, 2.0**-1060), np.ldexp(1.0, [-560, -560, 0, -60]) * [1, 1, math.inf, 1]
    )
    x = np.full(5000, 1.9375)
    x[::1000] = 2.0**-950
    exact = math.prod(map(Fraction, x[2:])) * Fraction(x[0])
    assert abs(product_gradient(x)[1] - float(exact)) <= len(x) * math.ulp(float(exact))


@pytest.mark.parametrize(
    ("x", "along_first"),
    [
        ([2, 0, 5], [0, 5, 0]),
        ([0, 0, 5], [0, 5, 0]),
        ([0, 0, 0], [0, 0, 0]),
        ([math.inf, 3, 2], [0, 2, 3]),
        ([1e300, 1e300, 1e-300], [0, 1e-300, 1e300]),
    ],
)
def test_a_products_hessian(x, along_first):
    graph = nnc.Graph()
    symbol = graph.input("x", (3,), "float64")
    (dx,) = graph.gradients(nnc.reduce_prod(symbol), [symbol])
    (column,) = graph.gradients(dx, [symbol], seed=graph.constant([1.0, 0, 0]))
    assert graph.compile(y=column)(x=np.float64(x))["y"].tolist() == along_first


def test_a_products_fourth_derivative():
    graph = nnc.Graph()
    y = x = graph.input("x", (5,), "float64")
    y = nnc.reduce_prod(x)
    for _ in range(4):
        (y,) = graph.gradients(y, [x])
    array = np.array([2.0, 0, 3, -1, 7])
    assert graph.compile(y=y)(x=array)["y"].tolist() == (6 * (array.sum() - array)).tolist()


@settings(max_examples=80)
@given(
    data=st.data(),
    shape=small_shapes | tiled_shapes(40_000),
    dtype=st.sampled_from(nnc.NUMBERS),
    rng=generators,
)
def test_running_sums_are_rounded_once_or_wrap(data, shape, dtype, rng):
    x, axis = ordinary(rng, shape, dtype), data.draw(axis_of(shape))
    exclusive, reverse = data.draw(st.booleans()), data.draw(st.booleans())
    lines = np.moveaxis(widened(x).ravel() if axis is None else widened(x), axis or 0, 0)
    sums = np.cumulative_sum(lines[:: -1 if reverse else 1], axis=0, include_initial=True)
    sums = np.moveaxis(
        (sums[:-1] if exclusive else sums[1:])[:: -1 if reverse else 1], 0, axis or 0
    )
    expected = rounded(sums, dtype) if dtype in nnc.FLOATS else sums
    assert_gives(data, nnc.cumsum, x, expected, axis=axis, exclusive=exclusive, reverse=reverse)


def test_running_sums_keep_small_terms_and_signs_of_zero():
    assert nnc.cumsum(np.float32([2**24, 1, 1, 1, 1]))[-1] == 16_777_220
    assert_same_bits(nnc.cumsum([-0.0, -0.0]), [-0.0, -0.0])
    assert_same_bits(nnc.cumsum([-0.0, -0.0], exclusive=True), [0.0, -0.0])


@pytest.mark.parametrize(
    ("function", "peer"),
    [
        (lambda x: nnc.reduce_sum(x, (0, -1)), lambda x: x.sum((0, 2))),
        (
            lambda x: nnc.broadcast_to(nnc.reduce_sum(x, 1, True), (5, 1, 2, 1)),
            lambda x: x.sum(1, True).expand(5, 2, 2, 4),
        ),
        (nnc.reduce_mean, lambda x: x.mean()),
        (lambda x: nnc.reduce_mean(x, 1), lambda x: x.mean(1)),
        (lambda x: nnc.reduce_max(x, (0, 2)), lambda x: x.amax((0, 2))),
        (lambda x: nnc.reduce_min(x, 1, True), lambda x: x.amin(1, True)),
        (lambda x: nnc.reduce_prod(x, 1), lambda x: x.prod(1)),
        (lambda x: nnc.reduce_prod(x, (2, 0), True), lambda x: x.prod(0, True).prod(2, True)),
        (nnc.cumsum, lambda x: x.flatten().cumsum(0)),
        (lambda x: nnc.cumsum(x, 1, True, True), lambda x: x.flip(1).cumsum(1).flip(1) - x),
    ],
)
def test_derivatives_to_second_order(function, peer):
    x = np.random.default_rng(2).integers(-3, 4, (2, 3, 4)) / 4  # with ties and zeros
    assert_like_pytorch(lambda a: nnc.ewexp(function(a)), lambda _, a: peer(a).exp(), x)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize(("shape", "axes"), [((), None), ((0, 3), 1), ((2, 1), ()), ((1, 2), 0)])
def test_gradients_where_there_is_nothing_to_reduce(name, shape, axes):
    x = np.full(shape, 3, "float32")
    seed = np.full(np.sum(x, axes).shape, 2, "float32")
    dx = derivatives(lambda a: getattr(nnc, name)(a, axes), [x], seed, [x])[1]
    assert_same_bits(dx, np.full(shape, 2, "float32"))


def test_ties_share_the_gradient_and_the_rest_get_exactly_zero():
    x = np.float16([[1, 5, 5, 5], [math.nan, 0, math.nan, 7], [-0.0, 0, -1, -1]])
    g = np.float16([math.inf, 1, 1])
    (dx,) = nnc.execute("reduce_max_backward", [g, x, nnc.reduce_max(x, 1)], axes=1)
    assert_same_bits(dx, np.float16([[0, *[math.inf] * 3], [0.5, 0, 0.5, 0], [0.5, 0.5, 0, 0]]))


def test_a_means_gradient_counts_exactly_at_any_size():
    graph = nnc.Graph()
    x = graph.input("x", ("n", 3), "float16")
    program = graph.compile(dx=graph.gradients(nnc.reduce_mean(x), [x], seed=1000.0)[0])
    for n in (1, 683, 30_000):
        expected = np.full((n, 3), 1000 / (3 * n), "float16")
        assert_same_bits(program(x=np.ones((n, 3), "float16"))["dx"], expected)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int16"])
def test_work_before_a_reduction_fuses_into_it_with_the_same_bits(name, dtype):
    reduce, x = getattr(nnc, name), ordinary(np.random.default_rng(3), (300, 70), dtype)
    graph = nnc.Graph()
    symbol = graph.input("x", x.shape, dtype)
    program = graph.compile(y=reduce(symbol * symbol - x[0], 0))
    assert_same_bits(program(x=x)["y"], reduce(nnc.ewsub(nnc.ewprod(x, x), x[0]), 0))
    assert program.plan().peak_bytes < x.nbytes / 4


@pytest.mark.parametrize("name", ["mean", "max", "prod", "argmin", "cumsum"])
def test_a_rows_bits_do_not_depend_on_the_batch_the_layout_or_the_threads(name):
    function, x = getattr(nnc, name), np.random.default_rng(4).uniform(0.9, 1.1, (40, 9001))
    threads, expected = nnc.info()["threads"], [function(row) for row in x]
    try:
        for count in (1, 3):
            nnc.set_threads(count)
            assert_same_bits(function(x, 1), expected)
            assert_same_bits(function(x.T.copy(), 0).T, expected)
    finally:
        nnc.set_threads(threads)
