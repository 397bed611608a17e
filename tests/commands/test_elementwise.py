"""Forward commands against NumPy, over shapes, layouts and types."""

from itertools import product

import exact_results
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    BACKENDS,
    LAYOUTS,
    any_bits,
    assert_same_bits,
    assert_written,
    blank,
    dtypes,
    generators,
    lay_out,
    layouts,
    ordinary,
    shapes,
    shapes_within,
    small_shapes,
    specials,
)
from valid_calls import arities

import nnc

ROUNDED = tuple(exact_results.UFUNCS)


@pytest.mark.parametrize("name", ROUNDED)
@settings(max_examples=80)
@given(data=st.data(), full=shapes, dtype=dtypes, rng=generators, out_layout=layouts)
def test_any_layout_matches_numpy(name, data, full, dtype, rng, out_layout):
    plain, laid = [], []
    for _ in range(data.draw(arities(name))):
        values = data.draw(st.sampled_from([ordinary, any_bits]))
        x = values(rng, data.draw(shapes_within(full)), data.draw(st.just(dtype) | dtypes))
        view = lay_out(x, data.draw(layouts))
        stretched = full if data.draw(st.booleans()) else x.shape
        plain.append(np.broadcast_to(x, stretched))
        laid.append(np.broadcast_to(view, stretched))
    expected = exact_results.forward(name, plain)
    assert_same_bits(getattr(nnc, name)(*laid), expected)
    out = blank(expected.shape, expected.dtype, out_layout)
    backend = data.draw(st.sampled_from(BACKENDS))
    assert getattr(nnc, name)(*laid, out=out, backend=backend) is out
    assert_written(out, expected)
    for view, original in zip(laid, plain, strict=True):
        assert_same_bits(view, original)


@pytest.mark.parametrize("name", ["ewexp", "ewlog"])
@settings(max_examples=50)
@given(shape=shapes, dtype=dtypes, rng=generators, layout=layouts, out_layout=layouts)
def test_exp_and_log_in_any_layout(name, shape, dtype, rng, layout, out_layout):
    x = any_bits(rng, shape, dtype)
    flat = x.ravel() if dtype in nnc.FLOATS else x.ravel().astype(np.float64)
    expected = getattr(nnc, name)(flat).reshape(shape)
    out = blank(shape, expected.dtype, out_layout)
    assert_written(getattr(nnc, name)(lay_out(x, layout), out=out), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_every_pair_of_layouts(dtype):
    rng = np.random.default_rng(0)
    a, b = (ordinary(rng, (67, 3, 70), dtype) for _ in range(2))
    expected = exact_results.forward("ewsub", [a, b])
    for layout, out_layout in product(LAYOUTS, repeat=2):
        out = blank(a.shape, dtype, out_layout)
        assert_written(nnc.ewsub(lay_out(a, layout), b, out=out), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_transposes_on_both_sides_of_a_vector_square(dtype):
    rng = np.random.default_rng(0)
    for shape in product([1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 33, 259], repeat=2):
        x = any_bits(rng, shape, dtype)
        assert_written(nnc.ewneg(lay_out(x, "fortran"), out=blank(shape, dtype)), -x)
        outputs = [blank(shape, "float32"), blank(shape, "float32", "fortran")]
        for output in nnc.execute("ewsum_backward", [x >> 8 * x.itemsize - 8], outputs):
            assert_written(output, np.float32(x >> 8 * x.itemsize - 8))


@pytest.mark.parametrize("length", [3, 100, 300, 8192, 8193])
@pytest.mark.parametrize("layout", ["c", "padded", "fortran", "mixed"])
def test_rows_that_repeat_and_then_change(length, layout):
    rng, shape = np.random.default_rng(0), (3, 50_000 // length, length)
    a, b = (ordinary(rng, part, "float32") for part in ((3, 1, length), (3, 1, 1)))
    out = blank(shape, "float32", layout)
    assert_written(nnc.ewdiv(np.broadcast_to(a, shape), b, out=out), np.broadcast_to(a / b, shape))


@pytest.mark.parametrize("name", ["ewsum", "ewdiv"])
def test_every_pair_of_types(name):
    rng = np.random.default_rng(0)
    for first, second in product(nnc.NUMBERS, repeat=2):
        operands = [any_bits(rng, 41, first), ordinary(rng, 41, second)]
        assert_same_bits(getattr(nnc, name)(*operands), exact_results.forward(name, operands))


def test_promotion_takes_all_inputs_at_once():
    for names in product([name for name in nnc.NUMBERS if name != "bfloat16"], repeat=3):
        assert nnc.ewsum(*(np.ones(1, name) for name in names)).dtype == np.result_type(*names)


@pytest.mark.parametrize("dtype", nnc.FLOATS)
@pytest.mark.parametrize("name", ROUNDED)
def test_special_values_follow_ieee(name, dtype):
    x = specials(dtype)
    operands = [x] if exact_results.UFUNCS[name].nin == 1 else [x[:, None], x]
    for backend in BACKENDS:
        y = getattr(nnc, name)(*operands, backend=backend)
        assert_same_bits(y, exact_results.forward(name, operands))


@given(
    name=st.sampled_from(["ewsum", "ewprod", "ewsub", "ewdiv"]),
    number=st.integers(0, 127) | st.floats(),
    step=st.sampled_from([1, -1]),
    shape=small_shapes,
    dtype=dtypes,
    rng=generators,
)
@settings(max_examples=300)
def test_python_numbers_are_weak(name, number, step, shape, dtype, rng):
    operands = [ordinary(rng, shape, dtype), number][::step]
    assert_same_bits(getattr(nnc, name)(*operands), exact_results.forward(name, operands))


@pytest.mark.parametrize("dtype", nnc.INTEGERS)
def test_a_python_int_must_fit_the_integer_type(dtype):
    zero, limits = np.zeros(1, dtype), np.iinfo(dtype)
    for number in (limits.min, limits.max):
        assert nnc.ewsum(zero, number).tolist() == [number]
    for number in (limits.min - 1, limits.max + 1, 10**5000):
        with pytest.raises(nnc.NumberRangeError, match=f"ewsum_forward: input x1.*{dtype}"):
            nnc.ewsum(zero, number)
    assert nnc.ewdiv(zero + 1, 2**70).tolist() == [2.0**-70]


def test_numbers_lists_and_numpy_scalars():
    assert_same_bits(nnc.ewsum(1, 2), np.int64(3))
    assert_same_bits(nnc.ewsum(1, 0.5), np.float64(1.5))
    assert_same_bits(nnc.ewdiv(1, 4), np.float64(0.25))
    assert_same_bits(nnc.ewprod([[1, 2]], (3, 4)), np.int64([[3, 8]]))
    assert_same_bits(nnc.ewsum(np.float32([1]), np.float64(2)), np.float64([3]))
    assert_same_bits(nnc.ewsum(np.float32([1]), [2.0]), np.float64([3]))
    assert type(nnc.ewneg(1.0)) is np.ndarray


@pytest.mark.parametrize("dtype", nnc.NUMBERS)
def test_a_fold_of_nothing_fills_the_output(dtype):
    for function, neutral in ((nnc.ewsum, 0), (nnc.ewprod, 1)):
        out = blank((3, 700), dtype, "mixed")
        assert_written(function(out=out), np.full(out.shape, neutral, dtype))


@pytest.mark.parametrize("dtype", nnc.NUMBERS)
def test_an_absent_dividend_is_one(dtype):
    b = ordinary(np.random.default_rng(0), 300, dtype)
    assert_same_bits(nnc.execute("ewdiv", [None, b])[0], exact_results.forward("ewdiv", [1, b]))


@pytest.mark.parametrize("layout", ["c", "offset", "fortran", "stepped", "swapped"])
def test_arrays_large_enough_to_be_written_past_the_cache(layout):
    a = np.arange(1801 * 1753, dtype=np.float64).reshape(1801, 1753)
    assert a.nbytes > 24 << 20
    b = lay_out(a[::-1], layout)
    expected = a - a[::-1]
    assert np.array_equal(nnc.ewsub(a, b), expected)
    assert np.array_equal(nnc.ewsub(a, a[::-1], out=b), expected)
    assert np.array_equal(nnc.ewsub(a, b, out=b), a[::-1])


def test_streamed_bytes_end_exactly_at_the_output():
    x = any_bits(np.random.default_rng(0), (13 << 20) + 5, "uint8")
    assert_written(nnc.ewneg(x, out=blank(x.shape, "uint8", "unaligned")), -x)


def test_rank_64():
    x = np.arange(2.0**10).reshape((2, 1, 1, 1, 1, 1) * 10 + (1,) * 4)
    backwards = x[(slice(None, None, -1),) * 64]
    assert_same_bits(nnc.ewsub(x, backwards), x - backwards)
    assert_same_bits(nnc.reduce_sum(backwards, axes=(0, 12, 63)), backwards.sum((0, 12, 63)))
    assert_same_bits(nnc.execute("ewsum_backward", [x, 1.0, x])[0], x.sum())


def test_results_are_new_writable_arrays():
    x = np.ones(1000)
    x.flags.writeable = False
    results = [
        nnc.ewsum(x),
        nnc.broadcast_to(x, ()),
        nnc.reduce_sum(x, axes=()),
        nnc.scatter_add(x, [], 1),
        *nnc.execute("ewsum_backward", [x, x, x, x]),
        nnc.execute("scatter_add_backward", [x, x, [0]])[0],
    ]
    for number, y in enumerate(results):
        assert_same_bits(y, x)
        assert y.flags.writeable
        assert not any(np.shares_memory(y, other) for other in [x, *results[:number]])
