"""The 16-bit floats, exhaustively. These run at every CPU level."""

import numpy as np
import pytest
from exact_results import rounded
from sample_tensors import BACKENDS, HALVES, any_bits, assert_same_bits, lay_out

import nnc

pytestmark = [
    pytest.mark.parametrize("dtype", HALVES),
    pytest.mark.parametrize("backend", BACKENDS),
]


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def converted(x, dtype, backend):
    """A sum's gradient is g itself, in the type of the given output."""
    return nnc.execute("ewsum_backward", [x], [np.empty(x.shape, dtype)], backend=backend)[0]


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_widening_is_exact(wide, dtype, backend):
    x = every_value(dtype)
    with np.errstate(all="ignore"):
        expected = x.astype(wide)
    assert_same_bits(converted(x, wide, backend), expected)
    assert_same_bits(converted(lay_out(x, "swapped"), wide, backend), expected)


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_narrowing_rounds_once_around_every_tie(wide, dtype, backend):
    with np.errstate(all="ignore"):
        values = every_value(dtype)[: 1 << 15].astype(np.float64)
        values = values[np.isfinite(values)]
        above = np.append(values[1:], 2 * values[-1] - values[-2])
        ties = ((values + above) / 2).astype(wide)
        near = [values.astype(wide), ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
        x = np.concatenate([*near, any_bits(np.random.default_rng(0), 50_001, wide), [np.inf]])
        x = np.concatenate([x, -x]).astype(wide)
        expected = rounded(x, dtype)
    assert_same_bits(converted(x, dtype, backend), expected)


def test_from_one_16_bit_type_to_the_other(dtype, backend):
    (other,) = set(HALVES) - {dtype}
    with np.errstate(all="ignore"):
        expected = rounded(every_value(dtype), other)
    assert_same_bits(converted(every_value(dtype), other, backend), expected)


@pytest.mark.parametrize(
    ("name", "ufunc"),
    [("ewsum", np.add), ("ewsub", np.subtract), ("ewprod", np.multiply), ("ewdiv", np.divide)],
)
def test_arithmetic_is_correctly_rounded(name, ufunc, dtype, backend):
    a = every_value(dtype)
    b = np.random.default_rng(0).permutation(a)
    with np.errstate(all="ignore"):
        expected = rounded(ufunc(a.astype(np.float64), b.astype(np.float64)), dtype)
    assert_same_bits(nnc.execute(name, [a, b], backend=backend)[0], expected)


def test_every_square_root(dtype, backend):
    with np.errstate(all="ignore"):
        expected = rounded(np.sqrt(every_value(dtype).astype(np.float64)), dtype)
    assert_same_bits(nnc.ewsqrt(every_value(dtype), backend=backend), expected)


@pytest.mark.parametrize(("name", "ufunc"), [("ewexp", np.exp), ("ewlog", np.log)])
def test_every_exp_and_log_is_a_neighbour_of_the_exact_value(name, ufunc, dtype, backend):
    (y,) = nnc.execute(name, [every_value(dtype)], backend=backend)
    with np.errstate(all="ignore"):
        exact = ufunc(every_value(dtype).astype(np.float64))
        ordinary = np.isfinite(rounded(exact, dtype))
        below, above = (np.nextafter(y, np.array(end, dtype)) for end in (-np.inf, np.inf))
        assert ((below.astype(float) < exact) & (exact < above.astype(float)))[ordinary].all()
    assert_same_bits(y[~ordinary], rounded(exact, dtype)[~ordinary])
