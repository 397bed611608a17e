"""The matrix product: its meaning, its order of additions, and its error."""

import functools
import math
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
    factor_shapes,
    generators,
    lay_out,
    layouts,
    native,
    ordinary,
    shapes_within,
)

import nnc
from nnc.commands.products.multiplying import MatrixProduct
from nnc.runtime.cpu.levels import Target, supported_levels

# Each lies on both sides of some edge: of a vector, tile, strip, block, leaf, chunk or branch.
SHAPES = [
    (1, 1, 1),
    (1, 9000, 1),
    (1, 300, 533),
    (533, 300, 1),
    (2, 130, 200),
    (3, 5, 4200),
    (8, 128, 16),
    (13, 129, 17),
    (23, 700, 111),
    (100, 33, 300),
    (50, 1100, 70),
    (1000, 9, 3),
    (1970, 3, 40),
    (7, 8300, 35),
    (37, 4300, 5),
    (1, 77, 1),
]


def small_integers(rng, shape, dtype):
    """Values whose products add up exactly in float32."""
    if dtype in nnc.INTEGERS:
        return ordinary(rng, shape, dtype)
    values = np.asarray(rng.integers(-9, 9, shape))
    return np.asarray(values > 5) if dtype == "bool" else values.astype(dtype)


@functools.cache
def ordered_case(shape):
    rows, depth, columns = shape
    rng = np.random.default_rng(shape)
    a, w = (rng.standard_normal(s, np.float32) for s in [(rows, depth), (depth, columns)])
    return a, w, ordered_product(a, w)


def run_at(level, a, w, y):
    call = nnc.get_command("gemm").resolve([a, w], None, {})
    MatrixProduct(Target(level, True)).prepare(call, 0b11)((a, w, None), (y,))
    return y


@settings(max_examples=400)
@given(
    factor_shapes(),
    st.sampled_from(nnc.DTYPES),
    st.sampled_from(["cpu", "cpu_ref"]),
    generators,
    st.data(),
)
def test_it_is_matmul_for_any_shapes_types_and_layouts(shapes, dtype, backend, rng, data):
    a, w = (small_integers(rng, shape, dtype) for shape in shapes)
    wide = "float64" if dtype in nnc.FLOATS else dtype
    expected = np.asarray(a.astype(wide) @ w.astype(wide))
    operands = [a, w]
    if data.draw(st.booleans()):
        operands.append(small_integers(rng, data.draw(shapes_within(expected.shape)), dtype))
        expected = np.add(expected, operands[2].astype(wide))
    y = blank(expected.shape, dtype, data.draw(layouts))
    nnc.gemm(*(lay_out(x, data.draw(layouts)) for x in operands), out=y, backend=backend)
    assert np.array_equal(native(y), np.asarray(expected).astype(dtype))
    assert_written(y, native(y))


@pytest.mark.parametrize("first", nnc.DTYPES)
def test_mixed_types_promote(first):
    rng = np.random.default_rng(0)
    for second in nnc.DTYPES:
        a, w = rng.integers(0, 4, (3, 5)).astype(first), rng.integers(-3, 4, (5, 20)).astype(second)
        y = nnc.gemm(a, w)
        assert y.dtype == nnc.get_command("gemm").tensor_auto([a, w])[0].dtype
        wide = "float64" if y.dtype.name in nnc.FLOATS else y.dtype
        assert np.array_equal(y, (a.astype(wide) @ w.astype(wide)).astype(y.dtype)), second


@pytest.mark.usefixtures("any_threads")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_level_layout_and_thread_count_adds_in_the_documented_order(shape):
    a, w, expected = ordered_case(shape)
    for level in supported_levels():
        orders = ["CCC"] if level == "baseline" else ["CCC", "FCC", "CFC", "FFC", "CCF", "FFF"]
        for threads, order in enumerate(orders, 1):
            nnc.set_threads(threads)
            y = np.empty(expected.shape, np.float32, order[2])
            assert_same_bits(run_at(level, a.copy(order[0]), w.copy(order[1]), y), expected)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int32"])
def test_the_other_types_at_every_edge(shape, dtype):
    a, w, _ = ordered_case(shape)
    a, w = ((x * 1000 if dtype == "int32" else x).astype(dtype) for x in (a, w))
    y = nnc.gemm(a, w)
    if dtype == "float64":
        np.testing.assert_allclose(y, a @ w, atol=1e-12)
    elif dtype == "int32":
        assert np.array_equal(y, a @ w)
    else:
        assert_same_bits(y, nnc.gemm(a.astype("float32"), w.astype("float32")).astype(dtype))
    for level in supported_levels()[1:]:
        assert_same_bits(run_at(level, a.copy("F"), w.copy("F"), np.empty_like(y)), y)
    assert_same_bits(nnc.gemm(a[-1], w, backend="cpu_ref"), y[-1])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_bias_is_added_last(shape):
    a, w, product = ordered_case(shape)
    full = np.random.default_rng(0).standard_normal(product.shape, np.float32)
    for bias in (full, full[0], full[:, :1], full[0, 0], 0.1):
        assert_same_bits(nnc.gemm(a, w, bias), product + bias)


@pytest.mark.parametrize(
    "shape", [(3, 1, 5), (37, 1, 300), (2, 1, 9000), (40, 1, 4200), (50, 5, 7)], ids=str
)
def test_a_batch_of_small_products_has_the_bits_of_each(shape):
    batches, size, depth = shape
    rng = np.random.default_rng(shape)
    a, w = (
        rng.standard_normal(s, np.float32) for s in [(batches, size, depth), (batches, depth, size)]
    )
    expected = nnc.gemm(np.tile(a, (1, 16, 1)), np.tile(w, 16))[:, :size, :size]
    for level in supported_levels():
        assert_same_bits(run_at(level, a, w, np.empty_like(expected)), expected)
    assert_same_bits(nnc.gemm(a, w, a[..., :1]), expected + a[..., :1])


def test_a_row_does_not_depend_on_the_other_rows():
    row, w = 1 / np.arange(1, 257, dtype=np.float32), np.ones((256, 8), np.float32)
    results = [nnc.gemm(np.tile(row, (*rows, 1)), w) for rows in [(1,), (2,), (64,), (3, 5)]]
    assert len({value for y in results for value in y.ravel().tolist()}) == 1
    assert results[0][0, 0] == nnc.gemm(row, w[:, 0]) == pytest.approx(6.124345)


def test_zeros_and_infinities():
    assert_same_bits(nnc.gemm(np.ones((2, 0)), np.ones((0, 2))), np.zeros((2, 2)))
    assert_same_bits(nnc.gemm(np.ones((2, 0)), np.ones((0, 2)), [1.0, 2.0]), [[1.0, 2.0]] * 2)
    assert_same_bits(nnc.gemm([[-0.0, -0.0]], [[1.0, 1.0], [1.0, -1.0]]), [[-0.0, 0.0]])
    y = nnc.gemm([[math.inf, 1], [0, 5e-324]], [[0.0, 1], [1, 1]])
    assert_same_bits(y, [[math.nan, math.inf], [5e-324, 5e-324]])


@pytest.mark.parametrize("depth", [300, 1000, 5000, 100_000])
@pytest.mark.parametrize("low", [-1, 0])
def test_the_error_is_no_worse_than_numpys_blas(depth, low):
    rng = np.random.default_rng(depth)
    a, w = (rng.uniform(low, 1, shape).astype("float32") for shape in [(48, depth), (depth, 80)])
    exact = a.astype("float64") @ w.astype("float64")
    assert np.linalg.norm(nnc.gemm(a, w) - exact) <= np.linalg.norm(a @ w - exact)


def test_an_output_may_be_an_input():
    _, w, _ = ordered_case((100, 33, 300))
    square = nnc.gemm(w.T, w)
    expected = nnc.gemm(square, square.T, square)
    assert_same_bits(nnc.gemm(square, square.T, square, out=square), expected)


@pytest.mark.usefixtures("any_threads")
def test_scratch_memory_does_not_grow_with_the_operands():
    nnc.set_threads(2)
    a = np.broadcast_to(np.float16(1), (20, 300_000))
    tracemalloc.start()
    y = nnc.gemm(a, a.T, np.float32(0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (y == 300_000).all()
    assert peak < 4 << 20


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "bool"])
def test_the_blas_backend(dtype):
    rng = np.random.default_rng(0)
    a, w, bias = (small_integers(rng, shape, dtype) for shape in [(2, 3, 4), (4, 5), (5,)])
    assert np.array_equal(nnc.matmul(a, w, bias, backend="blas"), nnc.gemm(a, w, bias))
    assert nnc.gemm(a[0, 0], w[:, 0], backend="blas") == nnc.gemm(a[0, 0], w[:, 0])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(), (3,)], "input a is 0-d"),
        ([(2, 3), (4, 2)], "rows of 3, but input w has shape .4, 2., with columns of 4"),
        ([(3,), (1,)], "columns of 1"),
        ([(2, 1, 3), (3, 3, 1)], "do not broadcast"),
        ([(2, 3), (3, 4), (2,)], "input bias has shape"),
        ([(2, 3), (3, 4), (5, 2, 4)], "input bias has shape"),
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(nnc.ShapeError, match=f"gemm_forward.*{message}"):
        nnc.gemm(*map(np.ones, shapes))


def test_named_dimensions():
    specs = [nnc.TensorSpec(("b", 1, "n", "k"), "float16"), nnc.TensorSpec((3, 8, "m"), "float32")]
    (y,) = nnc.get_command("CCV_NNC_GEMM_FORWARD").tensor_auto(specs)
    assert y == nnc.TensorSpec(("b", 3, "n", "m"), "float32")
