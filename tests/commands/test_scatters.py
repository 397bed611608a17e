"""The scatters and their gradients against NumPy's unbuffered `ufunc.at`."""

import math
from unittest import mock

import numpy as np
import pytest
from exact_results import promoted, rounded, summed_to
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    BACKENDS,
    HALVES,
    LAYOUTS,
    assert_same_bits,
    assert_written,
    blank,
    dtypes,
    dyadic,
    floats,
    generators,
    lay_out,
    layouts,
    native,
    ordinary,
    shapes_within,
    small_shapes,
)
from valid_calls import SCATTERS

import nnc

UFUNCS = dict(zip(SCATTERS[1:], (np.add, np.subtract, np.multiply, np.divide), strict=True))


def kinds_within(dtype):
    return nnc.NUMBERS if dtype in nnc.FLOATS else nnc.INTEGERS


def winners(indices, rows):
    """For each update, whether no later one goes to its row."""
    flat = indices.ravel().astype(np.int64) % max(rows, 1)
    last = np.full(rows, -1)
    np.maximum.at(last, flat, np.arange(flat.size))
    return (last[flat] == np.arange(flat.size)).reshape(indices.shape)


def scattered(name, target, indices, updates):
    is_float = target.dtype.name in nnc.FLOATS
    working = promoted([target, updates, np.float32(0)]) if is_float else target.dtype
    y, indices = target.astype(working), indices.astype(np.int64)
    updates = np.broadcast_to(updates, indices.shape + y.shape[1:]).astype(working)
    with np.errstate(all="ignore"):
        if name in UFUNCS:
            UFUNCS[name].at(y, indices, updates)
        else:
            last = winners(indices, len(y))
            y[indices[last]] = updates[last]
        return rounded(y, target.dtype) if is_float else y


@st.composite
def cases(draw, dtype, values):
    """A target, indices and updates: a few, many to a row, or more than one piece holds."""
    rng = draw(generators)
    index_shape, row = draw(
        st.tuples(small_shapes, small_shapes.map(lambda shape: shape[:2]))
        | st.tuples(st.sampled_from([(513,), (3, 700)]), st.sampled_from([(), (3,), (4, 17)]))
        | st.tuples(small_shapes, st.sampled_from([(301,), (3, 101)]))
        | st.sampled_from([((140_001,), ()), ((2, 135_000), ()), ((3,), (2, 66_000))])
    )
    rows = draw(st.sampled_from([1, 2, 5] if math.prod(row) > 1000 else [1, 2, 5, 100, 3000]))
    index_type = draw(st.sampled_from(["int64", "int32"]) | st.sampled_from(nnc.INTEGERS))
    limits = np.iinfo(index_type)
    indices = rng.integers(max(-rows, limits.min), min(rows, limits.max), index_shape)
    updates = values(rng, draw(shapes_within(index_shape + row)), dtype)
    return values(rng, (rows, *row), dtype), np.asarray(indices).astype(index_type), updates


mostly_dense = st.just("c") | layouts


@pytest.mark.parametrize("name", SCATTERS)
@settings(max_examples=70)
@given(data=st.data(), backend=st.sampled_from(BACKENDS))
def test_any_type_and_layout(name, data, backend):
    dtype = data.draw(floats if name == "scatter_div" else dtypes)
    target, indices, updates = data.draw(cases(dtype, ordinary))
    other = data.draw(st.just(dtype) | st.sampled_from(kinds_within(dtype)))
    plain = target, indices, ordinary(data.draw(generators), updates.shape, other)
    expected = scattered(name, *plain)
    laid = [lay_out(x, data.draw(mostly_dense)) for x in plain]
    assert_same_bits(getattr(nnc, name)(*laid, backend=backend), expected)
    for view, original in zip(laid, plain, strict=True):
        assert_written(view, original)
    assert_written(getattr(nnc, name)(*laid, out=laid[0], backend=backend), expected)


@pytest.mark.parametrize("name", SCATTERS)
@settings(max_examples=40)
@given(data=st.data(), dtype=floats)
def test_a_working_copy_in_bands(name, data, dtype):
    plain = data.draw(cases(dtype, ordinary))
    target = lay_out(plain[0], "mixed")
    indices, updates = (lay_out(x, data.draw(mostly_dense)) for x in plain[1:])
    with mock.patch("nnc.commands.scatter.rows._SMALLEST_BAND", 1):
        getattr(nnc, name)(target, indices, updates, out=target)
    assert_written(target, scattered(name, *plain))


@pytest.mark.parametrize("name", SCATTERS[:3])
@settings(max_examples=50)
@given(data=st.data(), dtype=floats, rng=generators)
def test_gradients(name, data, dtype, rng):
    g, indices, updates = data.draw(cases(dtype, dyadic))
    dtarget, rows = g.copy(), np.array(g.astype(np.float64)[indices, ...])
    if name == "scatter_update":
        dtarget[indices] = 0
        rows[~winners(indices, len(g))] = 0
    rows = np.asarray(-rows) if name == "scatter_sub" else rows
    outputs = [blank(x.shape, dtype, data.draw(mostly_dense)) for x in (g, updates)]
    slots = [lay_out(g, data.draw(layouts)), None, lay_out(indices, data.draw(layouts))]
    nnc.execute(f"{name}_backward", slots, [outputs[0], None, outputs[1]])
    assert_written(outputs[0], dtarget)
    assert_written(outputs[1], rounded(summed_to(rows, updates.shape), dtype))


@pytest.mark.parametrize("name", SCATTERS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_bad_last_index_leaves_the_target_untouched(name, dtype):
    bad = [("int8", 5), ("int8", -6), ("uint8", 255), ("int32", -(2**31)), ("uint32", 2**32 - 1)]
    bad += [("int64", index) for index in (5, -6, 2**32, 2**63 - 1, -(2**63))]
    bad += [("uint64", index) for index in (5, 2**63, 2**64 - 1)]
    for number, (index_type, index) in enumerate(bad):
        for count in (3, 140_000):
            layout = LAYOUTS[number % len(LAYOUTS)] if count > 3 else "c"
            target, indices = blank((5, 2), dtype, layout), np.ones(count, index_type)
            indices[-1], before = index, native(target)
            with pytest.raises(
                nnc.IndexRangeError, match=f"{name}_forward: input indices.*{index}"
            ):
                getattr(nnc, name)(target, indices, np.full(2, 3, dtype), out=target)
            assert_written(target, before)


def test_a_bad_index_leaves_other_outputs_untouched():
    x, out, dupdates = np.ones(3), np.zeros(3), np.zeros(2)
    with pytest.raises(nnc.IndexRangeError):
        nnc.scatter_add(x, np.array([0, 3]), np.ones(2), out=out)
    with pytest.raises(nnc.IndexRangeError):
        nnc.execute("scatter_update_backward", [x, None, [0, 3]], [out, None, dupdates])
    assert not out.any()
    assert not dupdates.any()


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_an_empty_target_still_checks_its_indices(shape):
    assert nnc.scatter_add(np.zeros(shape), [], 1).shape == shape
    with pytest.raises(nnc.IndexRangeError):
        nnc.scatter_add(np.zeros(shape), [2], 1)


@pytest.mark.parametrize("dtype", nnc.NUMBERS)
def test_updates_take_the_type_of_the_target(dtype):
    for other in kinds_within(dtype):
        target, updates = np.array([1, 2, 3], dtype), np.array([4, 5, 6], other)
        assert_same_bits(nnc.scatter_add(target, [0, 2, 0], updates), np.array([11, 2, 8], dtype))
        assert_same_bits(nnc.scatter_update(target, [0, 2, 0], updates), np.array([6, 2, 5], dtype))


@pytest.mark.parametrize(
    ("name", "target", "updates", "expected"),
    [
        ("scatter_mul", np.float16([2**-14]), np.float32([2**17]), 8),
        ("scatter_add", np.float16([0]), np.full(4096, 2**-26, np.float32), 2**-14),
        ("scatter_div", np.float32([2**-100]), np.float64([2**-160]), 2**60),
    ],
)
def test_wider_updates_are_not_rounded_to_the_target_first(name, target, updates, expected):
    y = getattr(nnc, name)(target, np.zeros(len(updates), int), updates)
    assert_same_bits(y, np.array([expected], target.dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_16_bit_floats_accumulate_in_float32_across_pieces(dtype):
    y = nnc.scatter_add(np.zeros(2, dtype), np.zeros(1 << 18, int), np.full(1 << 18, 2**-6, dtype))
    assert y.tolist() == [4096, 0]


def test_an_integer_g_is_negated_as_a_float():
    for g in (np.uint8([1, 128]), np.int8([1, -128])):
        dupdates = np.zeros(1, np.float32)
        nnc.execute("scatter_sub_backward", [g, None, [1]], [None, None, dupdates])
        assert dupdates.tolist() == [-int(g[1])]


def test_gradient_of_a_target_of_rank_64():
    g = np.ones((2,) + (1,) * 63)
    slots = [g, None, np.zeros(300_000, int), nnc.TensorSpec((), "float64")]
    assert nnc.execute("scatter_add_backward", slots)[2] == 300_000
