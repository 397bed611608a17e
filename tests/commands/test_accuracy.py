"""Error bounds over the whole range, against exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest
from exact_results import fractions, rounded, worst_ulp
from sample_tensors import any_finite, assert_same_bits, ordinary, spec, specials

import nnc

pytestmark = pytest.mark.parametrize("dtype", nnc.FLOATS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def quotient_bound(dtype):
    return 4 if dtype == "float64" else 1


def edges(rng, count, dtype):
    """Exact values just under the largest float, and among the subnormals."""
    info = ml_dtypes.finfo(dtype)
    top = Fraction(float(info.max))
    high = [top * (1 - Fraction(int(k), 2 << info.nmant)) for k in rng.integers(0, 3, count // 2)]
    tiny = Fraction(float(info.smallest_subnormal))
    return high + [tiny * Fraction(2**k) for k in rng.uniform(-2, info.nmant + 2, count // 2)]


def nearest(values, dtype):
    """The floats nearest to some Fractions, or 1 where they are out of range."""
    top = float(ml_dtypes.finfo(dtype).max)
    return rounded([float(value) if abs(value) < top else 1 for value in values], dtype)


def test_divide_backward(rng, dtype):
    g, a, b = (any_finite(rng, 3000, dtype) for _ in range(3))
    da, db = nnc.execute("ewdiv_backward", [g, a, b, spec(g)])
    assert worst_ulp(da, fractions(g) / fractions(b)) <= 0.5
    assert worst_ulp(db, -fractions(g) * fractions(a) / fractions(b) ** 2) <= quotient_bound(dtype)


def test_divisor_gradient_from_the_quotient(rng, dtype):
    g, b, y = (any_finite(rng, 1500, dtype) for _ in range(3))
    _, db = nnc.execute("ewdiv_backward", [g, None, b, y])
    assert worst_ulp(db, -fractions(g) * fractions(y) / fractions(b)) <= quotient_bound(dtype)
    assert_same_bits(nnc.execute("ewdiv_backward", [g, spec(g), b, y])[1], db)


def test_divisor_gradient_at_the_edges_of_the_range(rng, dtype):
    a, b = any_finite(rng, 3000, dtype), ordinary(rng, 3000, dtype)
    slope = -fractions(a) / fractions(b) ** 2
    g = nearest(edges(rng, 3000, dtype) / slope, dtype)
    _, db = nnc.execute("ewdiv_backward", [g, a, b, spec(g)])
    assert worst_ulp(db, fractions(g) * slope) <= quotient_bound(dtype)


def assert_product_gradients(g, x):
    gradients = nnc.execute("ewprod_backward", [g, *x, spec(g)])
    exact = [fractions(factor) for factor in x]
    whole = fractions(g) * math.prod(exact)
    for dx, factor in zip(gradients, exact, strict=True):
        assert worst_ulp(dx, whole / factor) <= len(x)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7])
def test_product_backward(rng, dtype, count):
    g, *x = (any_finite(rng, 300, dtype) for _ in range(count + 1))
    assert_product_gradients(g, x)


def test_product_backward_at_the_edges_of_the_range(rng, dtype):
    x = [ordinary(rng, 800, dtype), any_finite(rng, 800, dtype), ordinary(rng, 800, dtype)]
    g = nearest(edges(rng, 800, dtype) / (fractions(x[1]) * fractions(x[2])), dtype)
    assert_product_gradients(g, x)


def test_gradients_on_both_sides_of_what_is_redone(rng, dtype):
    """Each element's factors lie, between them, from 0 to twice the range's binades from 1."""
    info, count = ml_dtypes.finfo(dtype), 1500
    shares = rng.dirichlet([0.4] * 4, count).T * rng.uniform(0, 2 * info.maxexp, count)
    exponents = np.minimum(shares, info.maxexp - 2) * rng.choice([-1, -1, 1], shares.shape)
    g, a, b, c = rounded(2.0**exponents, dtype)
    _, db = nnc.execute("ewdiv_backward", [g, a, b, spec(g)])
    assert worst_ulp(db, -fractions(g) * fractions(a) / fractions(b) ** 2) <= quotient_bound(dtype)
    assert_product_gradients(g, [a, b, c])


@pytest.mark.parametrize("large", [4, 7, 8, 9, 10])
def test_a_summed_product_of_extremes(dtype, large):
    info = ml_dtypes.finfo(dtype)
    top, tiny = (np.full(2, value, dtype) for value in (info.max, info.smallest_subnormal))
    for factor, last, expected in ((top, 0, 0), (tiny, math.inf, math.inf)):
        x = [*[factor] * (large - 1), np.full(2, last, dtype), np.ones(1, dtype)]
        assert nnc.execute("ewprod_backward", [factor, *x, spec(top)])[-1] == expected


def test_long_product_that_leaves_the_range_and_returns(rng, dtype):
    scale = 2.0 ** (ml_dtypes.finfo(dtype).maxexp - 3)
    x = [ordinary(rng, 4, "float64") * (scale if k < 35 else 1 / scale) for k in range(70)]
    assert_product_gradients(ordinary(rng, 4, dtype), [rounded(factor, dtype) for factor in x])


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("ewexp_backward", lambda g, v: g * v),
        ("ewlog_backward", lambda g, v: g / v),
        ("ewsqrt_backward", lambda g, v: g / (2 * v)),
    ],
)
def test_unary_gradients_are_correctly_rounded(rng, dtype, name, exact):
    extremes = specials(dtype)[2:-3]
    g, v = (
        np.concatenate([any_finite(rng, 700, dtype), grid.ravel()])
        for grid in np.meshgrid(extremes, extremes)
    )
    (dx,) = nnc.execute(name, [g, v, v])
    assert worst_ulp(dx, exact(fractions(g), fractions(v))) <= 0.5


@pytest.mark.parametrize(
    ("name", "count", "output", "formula"),
    [
        ("ewdiv_backward", 3, 0, lambda g, a, b: g / b),
        ("ewdiv_backward", 3, 1, lambda g, a, b: -g * a / (b * b)),
        ("ewprod_backward", 3, 0, lambda g, a, b: g * b),
        ("ewprod_backward", 4, 0, lambda g, a, b, c: g * b * c),
        ("ewprod_backward", 4, 1, lambda g, a, b, c: g * a * c),
        ("ewprod_backward", 4, 2, lambda g, a, b, c: g * a * b),
        ("ewsqrt_backward", 3, 0, lambda g, x, y: g / y),
    ],
)
def test_zeros_infinities_and_nan_in_gradients(dtype, name, count, output, formula):
    slots = np.meshgrid(*[specials(dtype)] * count)
    result = nnc.execute(name, [*slots, spec(slots[0])])[output]
    with np.errstate(all="ignore"):
        wide = [x.astype(np.float64) for x in slots]
        # With 1 for every ordinary value, only a special one can make a special result.
        expected = formula(*(np.where(np.isfinite(x) & (x != 0), np.sign(x), x) for x in wide))
        special = abs(expected) != 1
        assert_same_bits(result[special], expected[special].astype(dtype))
        assert (np.copysign(1, result.astype(np.float64)) == expected)[~special].all()


@pytest.mark.parametrize("name", ["exp", "log"])
def test_exp_and_log_are_under_one_ulp(rng, dtype, name):
    info = ml_dtypes.finfo(dtype)
    if name == "exp":
        low, high = math.log(float(info.smallest_subnormal)), math.log(float(info.max))
        spans = [(low - 2, high + 1), (low - 2, low + 40), (high - 0.01, high + 0.01), (-1, 1)]
        x = np.concatenate([rng.uniform(*span, 400) for span in spans]).astype(dtype)
    else:
        x = np.concatenate([abs(any_finite(rng, 800, dtype)), abs(ordinary(rng, 800, dtype))])
        x = np.concatenate([x, specials(dtype)[2:-3:2]])
    with mpmath.workprec(120):
        values = [getattr(mpmath, name)(value) for value in x.astype(np.float64).tolist()]
        exact = [int(mpmath.sign(v)) * int(v.man) * Fraction(2) ** int(v.exp) for v in values]
    assert worst_ulp(getattr(nnc, f"ew{name}")(x), exact) < 1


def test_exp_and_log_of_special_values(dtype):
    inf, nan, top = math.inf, math.nan, float(ml_dtypes.finfo(dtype).max)
    x = np.array([0, -0.0, inf, -inf, nan, top, -top], dtype)
    assert_same_bits(nnc.ewexp(x), np.array([1, 1, inf, 0, nan, inf, 0], dtype))
    x = np.array([0, -0.0, inf, -inf, nan, 1, -1], dtype)
    assert_same_bits(nnc.ewlog(x), np.array([-inf, -inf, inf, nan, nan, 0, nan], dtype))


def test_the_measure_sees_errors(dtype):
    one = np.ones(1, dtype)
    spacing = Fraction(float(ml_dtypes.finfo(dtype).eps))
    assert worst_ulp(one, [1 + 3 * spacing]) == 3
    assert worst_ulp(one, [1 - spacing]) == 2
    assert worst_ulp(np.full(1, math.inf, dtype), [Fraction(1)]) == math.inf
