import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_tensors import (
    assert_same_bits,
    assert_written,
    blank,
    dtypes,
    generators,
    lay_out,
    layouts,
    small_shapes,
    spec,
)

import nnc


@given(shape=small_shapes, dtype=dtypes, layout=layouts)
def test_size_counts_elements(shape, dtype, layout):
    x = np.zeros(shape[:3], dtype)
    assert_same_bits(nnc.size(x), np.int64(x.size))
    assert_same_bits(nnc.size(spec(x), dtype), np.array(x.size, dtype))
    assert_written(nnc.size(x, out=blank((), dtype, layout)), np.array(x.size, dtype))


@pytest.mark.parametrize(
    ("dtype", "held", "refused"),
    [
        ("int8", (127,), (128,)),
        ("uint8", (255,), (256,)),
        ("int32", (2**31 - 1,), (2**31,)),
        ("int64", (2**63 - 1,), (2**62, 2)),
        ("uint32", (2**16 - 1, 2**16 + 1), (2**16, 2**16)),
        ("float16", (2048,), (2049,)),
        ("float16", (65_504,), (65_536,)),
        ("bfloat16", (258,), (257,)),
        ("float32", (2**24 + 2,), (2**24 + 1,)),
        ("float64", (2**31, 2**31), (2**53 + 1,)),
    ],
)
def test_size_is_exact_or_refused(dtype, held, refused):
    out = np.zeros((), dtype)
    with pytest.raises(nnc.NumberRangeError, match=f"size_forward: output y is {dtype}"):
        nnc.size(nnc.TensorSpec(refused, "int8"), out=out)
    assert out == 0
    assert int(nnc.size(nnc.TensorSpec(held, "int8"), out=out).item()) == math.prod(held)


@given(inputs=st.lists(st.booleans(), max_size=70), outputs=st.lists(st.booleans(), max_size=70))
def test_noop_takes_any_masks_and_touches_nothing(inputs, outputs):
    arrays = [np.full(2, 7) if present else None for present in outputs]
    slots = [np.ones(3) if present else None for present in inputs]
    results = nnc.execute("noop", slots, arrays)
    assert [id(y) for y in results if y is not None] == [id(y) for y in arrays if y is not None]
    assert all(y is None or y.tolist() == [7, 7] for y in arrays)
    assert all(y is None for y in nnc.execute("noop", slots, (1 << len(outputs)) - 1))


@given(
    batch=small_shapes.map(lambda shape: shape[:2]),
    rows=st.integers(0, 5),
    columns=st.integers(0, 5),
    dtype=dtypes,
    layout=layouts,
    rng=generators,
)
def test_svd_factors_rebuild_the_matrix(batch, rows, columns, dtype, layout, rng):
    x = rng.integers(0, 10, (*batch, rows, columns)).astype(dtype)
    factors = nnc.svd(lay_out(x, layout), compute_uv=True)
    assert tuple(map(spec, factors)) == nnc.get_command("svd").tensor_auto([x])
    result_type = dtype if dtype in nnc.FLOATS else "float64"
    assert {factor.dtype.name for factor in factors} == {result_type}
    s, u, vh = (factor.astype(np.float64) for factor in factors)
    tolerance = 45 * max(2 * float(ml_dtypes.finfo(result_type).eps), 1e-14)
    assert np.allclose(u * s[..., None, :] @ vh, x.astype(np.float64), rtol=0, atol=tolerance)
    alone = nnc.svd(x).astype(np.float64)
    assert alone.shape == (*batch, min(rows, columns))
    assert np.allclose(alone, s, rtol=0, atol=tolerance)


def test_svd_may_write_a_factor_over_its_input():
    x = np.array([[3.0, 1], [2, 5]])
    expected = nnc.svd(x, compute_uv=True)
    results = nnc.svd(x, out=(np.empty(2), x, np.empty((2, 2))))
    for actual, factor in zip(results, expected, strict=True):
        assert_same_bits(actual, factor)


@pytest.mark.parametrize("dtype", nnc.FLOATS)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_svd_refuses_values_that_are_not_finite(dtype, bad):
    x, out = np.ones((2, 2, 2), dtype), np.zeros((2, 2), dtype)
    x[1, 1, 1] = bad
    with pytest.raises(nnc.TensorError, match="svd_forward: input x"):
        nnc.svd(x, out=out)
    assert not out.any()


@pytest.mark.parametrize("shape", [(3, 3), (2, 4, 2), (2, 5), (0, 2, 3), (2, 0)])
@pytest.mark.parametrize("compute_uv", [False, True])
def test_the_gradient_of_singular_values(shape, compute_uv):
    rng = np.random.default_rng(0)
    x, v = rng.normal(size=(2, *shape))
    seed = rng.normal(size=nnc.svd(x).shape)
    graph = nnc.Graph()
    symbol = graph.input("x", (*shape[:-2], "r", "c"), "float64")
    s = nnc.svd(symbol, compute_uv=True)[0] if compute_uv else nnc.svd(symbol)
    dx = graph.compile(dx=graph.gradients(s, [symbol], graph.constant(seed))[0])(x=x)["dx"]
    ahead, behind = (np.linalg.svd(x + step * v, compute_uv=False) for step in (1e-6, -1e-6))
    assert dx.shape == shape
    assert np.sum(dx * v) == pytest.approx(np.sum(seed * (ahead - behind)) / 2e-6, rel=1e-7)
    assert not nnc.validate("svd_backward", inputs=0b1011, outputs=0b1)
