"""The element-wise commands beyond the core: known answers, NumPy's results, and the bounds."""

import math
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from sample_tensors import any_bits, assert_same_bits, ordinary, specials

import nnc
from nnc.verify import audit

FAMILIES = ("arithmetic", "functions", "logic", "activations")
COMMANDS = [c for c in nnc.list_commands() if c.family in FAMILIES and not c.is_backward]
NUMPY_NAMES = {"pow": "power", "round": "rint"}
EXACT_AS_NUMPY = [
    command.stem
    for command in COMMANDS
    if command.family in ("arithmetic", "logic")
    and isinstance(getattr(np, NUMPY_NAMES.get(command.stem, command.stem), None), np.ufunc)
]


def gradient(name, *inputs, g=1.0, **params):
    x = [np.float32(value) for value in inputs]
    y = nnc.execute(name, x, **params)[0]
    return nnc.execute(f"{name}_backward", [np.full_like(y, g), *x, y], **params)


def assert_near(found, expected, ulp=1):
    expected = np.asarray(expected, found.dtype)
    with np.errstate(all="ignore"):
        near = abs(found - expected) <= ulp * np.spacing(abs(expected))
    assert (near | (found == expected)).all(), found
    assert (np.signbit(found) == np.signbit(expected)).all()


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("tanh", [8.127431, 20, -inf, -0.0], [0.9999998, 1, -1, -0.0]),
        ("sigmoid", [-19, -95, -inf, inf], [5.6027964e-09, 5.521e-42, 0, 1]),
        ("gelu", [-5.25, -7, inf, -inf, 3e38], [-3.9926041e-07, -8.958688e-12, inf, -0.0, 3e38]),
        ("swish", [inf, -inf, -0.0, 3e38], [inf, -0.0, -0.0, 3e38]),
        ("softplus", [90, -inf, inf, -100], [90, 0, inf, 3.8e-44]),
        ("sin", [3e9, -0.0], [0.9870049, -0.0]),
        ("cos", [3e9], [-0.16069025]),
    ],
)
def test_known_answers(name, x, expected):
    assert_near(nnc.execute(name, [np.float32(x)])[0], expected)


def test_known_gradients():
    assert_near(gradient("sigmoid", 20)[0], 2.0611537e-09)
    assert_near(gradient("tanh", 10)[0], 8.244615e-09)
    assert gradient("pow", [0, 0, 0], [0, 1, 2])[0].tolist() == [0, 1, 0]
    assert gradient("abs", [-2, 0, 2], g=inf)[0].tolist() == [-inf, 0, inf]
    assert gradient("relu", [-2, 0, 2], g=inf)[0].tolist() == [0, 0, inf]
    shares = gradient("maximum", [1, 2, 3, nan], [2, 2, 2, 2])
    assert [share.tolist() for share in shares] == [[0, 0.5, 1, 1], [1, 0.5, 0, 0]]


def test_a_large_g_brings_back_a_slope_that_underflows():
    assert_near(gradient("tanh", 60, g=1e38)[0], 4e38 * math.exp(-120), ulp=4)
    g, x = np.float64([1e300]), np.float64([-1200])
    expected = math.exp(-1200 + 300 * math.log(10))
    for name in ("sigmoid", "softplus", "expm1"):
        assert nnc.execute(f"{name}_backward", [g, x])[0] == pytest.approx(expected, 1e-12, 0)


def test_the_sine_of_the_float64_that_is_nearest_to_a_multiple_of_half_pi():
    assert_near(nnc.cos(np.float64(math.ldexp(6381956970095103, 797))), -4.687165924254628e-19)


@pytest.mark.parametrize("dtype", nnc.FLOATS)
@pytest.mark.parametrize("length", [1, 7, 16, 100])
def test_the_extremes_of_two_zeros(dtype, length):
    zeros = np.zeros(length, dtype)
    for a, b in ((zeros, -zeros), (-zeros, zeros)):
        assert_same_bits(nnc.maximum(a, b), zeros)
        assert_same_bits(nnc.minimum(a, b), -zeros)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "params"),
    [(c.stem, {}) for c in COMMANDS if c.family != "logic"]
    + [("gelu", {"approximate": "tanh"}), ("leaky_relu", {"negative_slope": 0.0})]
    + [("clamp", {"min": -0.5, "max": 6})],
    ids=str,
)
def test_results_and_gradients_keep_their_bounds(name, params, dtype):
    report = audit(name, dtype=dtype, params=params, samples=4096)
    assert report.passed, report.as_dict()


@pytest.mark.parametrize("dtype", [d for d in nnc.DTYPES if d != "bfloat16"])
@pytest.mark.parametrize("name", EXACT_AS_NUMPY)
def test_exact_commands_give_numpys_bits(name, dtype):
    ufunc, rng = getattr(np, NUMPY_NAMES.get(name, name)), np.random.default_rng(0)
    if dtype in nnc.FLOATS:
        values = [*specials(dtype), *any_bits(rng, 20, dtype), *ordinary(rng, 20, dtype) * 9]
    else:
        values = [0, 1, 2, -1, -2, 7, -128, -(2**63), *rng.integers(-(2**63), 2**63, 30)]
    with np.errstate(all="ignore"):
        columns = np.array(list(product(np.array(values).astype(dtype), repeat=ufunc.nin))).T
        if dtype == "bool" and name in ("sign", "floor_divide", "remainder"):
            with pytest.raises(nnc.DTypeError, match="bool"):
                nnc.execute(name, list(columns))
            return
        keeps = dtype not in nnc.FLOATS and name == "round"
        expected = columns[0] if keeps else ufunc(*columns)
    (found,) = nnc.execute(name, list(columns))
    if name in ("maximum", "minimum"):  # NumPy's zero depends on the order of the operands
        found, expected = found + found.dtype.type(0), expected + expected.dtype.type(0)
    assert_same_bits(found, expected)


@pytest.mark.parametrize("dtype", nnc.INTEGERS)
def test_powers_of_integers_wrap(dtype):
    rng = np.random.default_rng(0)
    a, b = any_bits(rng, 300, dtype), rng.integers(0, 100, 300).astype(dtype)
    assert_same_bits(nnc.pow(a, b), a**b)
    if dtype.startswith("int"):
        bases = np.array([1, -1, -1, 2, 0], dtype)
        assert nnc.pow(bases, np.array([-3, -3, -2, -1, -1], dtype)).tolist() == [1, -1, 1, 0, 0]


def test_signed_and_unsigned_integers_compare_exactly():
    signed, unsigned = np.int64([-1, 2**62 + 1, 5]), np.uint64([2**64 - 1, 2**62, 5])
    assert nnc.less(signed, unsigned).tolist() == [True, False, False]
    assert nnc.less(unsigned, signed).tolist() == [False, True, False]
    assert nnc.equal(signed, unsigned).tolist() == [False, False, True]


def test_bools_add_and_multiply_as_in_numpy():
    a, b = np.array([0, 0, 1, 2], np.uint8).view(bool), np.array([False, True, False, True])
    assert nnc.ewsum(a, b).tolist() == [False, True, True, True]
    assert nnc.ewprod(a, b).tolist() == [False, False, False, True]
    assert_same_bits(nnc.ewprod(a, np.float16(3)), np.float16([0, 0, 3, 3]))
    assert_same_bits(nnc.ewsum(a, 1), np.int64([1, 1, 2, 2]))


def test_a_condition_of_any_type_leaves_the_choices_alone():
    assert_same_bits(nnc.where(np.float16([0.5, 0]), 0.1, 1e10), np.float64([0.1, 1e10]))
    assert nnc.where([0.5, 0], np.int64(2**62 + 1), np.int8(3)).tolist() == [2**62 + 1, 3]


def test_casts_saturate_and_round_once():
    assert nnc.cast(np.float32([nan, inf, -5e9]), "int32").tolist() == [0, 2**31 - 1, -(2**31)]
    assert nnc.cast(np.float64(2 + 2**-10 + 2**-35), "float16") == 2.001953125
    assert float(nnc.cast(np.int64(2**60 + 2**52 + 1), "bfloat16")) == 2**60 + 2**53


@pytest.mark.parametrize(("source", "dtype"), list(product(nnc.FLOATS, nnc.INTEGERS)))
def test_floats_are_cut_toward_zero_within_the_integers_range(source, dtype):
    info = np.iinfo(dtype)
    with np.errstate(all="ignore"):
        edges = np.array([info.min, info.max, -0.9, 0.9, -1.5, 100.7], np.float64).astype(source)
        x = np.concatenate(
            [specials(source), edges, any_bits(np.random.default_rng(0), 99, source)]
        )
        wide = np.nan_to_num(x.astype(np.float64))
    expected = [min(max(int(value), info.min), info.max) for value in wide]
    for length in (5, len(x)):
        assert nnc.cast(x[:length], dtype).tolist() == expected[:length]


def test_clamp_takes_the_type_that_numpy_gives():
    x = np.int8([-100, 0, 100])
    assert_same_bits(nnc.clamp(x, -1000, 50), np.int8([-100, 0, 50]))
    assert_same_bits(nnc.clip(x, max=0.5), np.float64([-100, 0, 0.5]))
    assert nnc.clamp(np.float32([1, 9]), 5, 3).tolist() == [3, 3]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("limit", [0.3, 0.1, 2051])
def test_no_gradient_passes_a_limit_that_the_type_rounds(dtype, limit):
    x, g = np.array([-1, 4000], dtype), np.ones((3, 2), dtype)
    for params, expected in (({"min": limit}, [0, 3]), ({"max": limit}, [3, 0])):
        y = nnc.clamp(x, **params)
        assert nnc.execute("clamp_backward", [g, x, y], **params)[0].tolist() == expected
        assert (3 * nnc.execute("clamp_backward", [g[0], x, y], **params)[0]).tolist() == expected


def test_a_changing_parameter_counts_at_every_call():
    x = np.float16([-60000, 2])
    for slope in (0.5, 0.25, 1e-9, 0.0):
        assert_same_bits(nnc.leaky_relu(x, slope), np.float16([-60000 * slope, 2]))


def test_ccvs_gradients_from_y_alone_agree_with_those_from_x():
    x = np.linspace(-3, 3, 13)
    for name in ("tanh", "sigmoid", "relu", "leaky_relu"):
        (y,) = nnc.execute(name, [x])
        (from_y,), (from_x,) = (nnc.execute(f"{name}_backward", s) for s in ([x, None, y], [x, x]))
        np.testing.assert_allclose(from_y, from_x, rtol=1e-13)
    assert nnc.plan_backward("tanh").reads == 0b011
    assert nnc.plan_backward("relu").reads == 0b101


def test_a_remainders_gradient_reaches_the_greatest_float():
    _, db = gradient("remainder", -6.0351455e21, 1.5718969e11, g=8.862897e27)
    assert db == np.finfo("float32").max
