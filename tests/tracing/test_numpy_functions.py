"""Traced NumPy code gives NumPy's values, shapes and types."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import nnc
from nnc.graph.tracing.numpy_api.formulas import FLOAT_FORMULAS
from nnc.graph.tracing.numpy_api.functions import TABLE

LINES = Path(__file__).with_name("numpy_calls.txt").read_text().splitlines()
CALLS = [line for line in LINES if line and not line.startswith("#")]
SHAPES = {"a": (3, 4), "b": (3, 4), "v": (4,), "u": (3,), "s": (4, 4), "t": (2, 3, 4)}
UFUNCS = sorted({value.__name__ for value in vars(np).values() if isinstance(value, np.ufunc)})
REFUSED = {
    *("bitwise_and", "bitwise_count", "bitwise_or", "bitwise_xor", "invert", "isnat"),
    *("frexp", "gcd", "lcm", "ldexp", "left_shift", "modf", "nextafter", "right_shift"),
    *("signbit", "spacing"),
}
EDGES = [0.0, 1.0, 0.5, 2.0, 1e-30, 1e30, 1e-42, 1e-310, 89.0, 710.0, 1e300, math.inf, math.nan]


def operands(dtype):
    generator = np.random.default_rng(0)
    arrays = {}
    for name, shape in SHAPES.items():
        values = generator.uniform(1, 4, shape) * generator.choice([-1, 1], shape)
        arrays[name] = values.astype(dtype)
    arrays["i"] = np.array([2, 0, 1, 2])
    arrays["m"] = np.array([[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0]], bool)
    arrays["n"] = np.where(arrays["m"], arrays["a"], np.nan)
    return arrays


def assert_same(result, expected, ulp, label=""):
    result, expected = np.asarray(result), np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(result, expected, label)
        return
    limits = np.finfo(expected.dtype)
    np.testing.assert_allclose(
        result, expected, ulp * limits.eps, ulp * limits.smallest_subnormal, err_msg=label
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[:24])
def test_calls_agree(call, dtype):
    arrays = operands(dtype)
    constants = {"np": np} | {name.upper(): array for name, array in arrays.items()}
    with np.errstate(all="ignore"):
        expected = eval(f"[{call}]", constants | arrays)
    results = nnc.jit(lambda symbols: eval(f"[{call}]", constants | symbols))(arrays)
    # Sums cancel, and a float64 result may come from float32 steps.
    scale = 20 * np.finfo("float32" if dtype == "float32" else "float64").eps
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        result, wanted, label = np.asarray(result), np.asarray(wanted), f"result {position}"
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), label
        tolerance = max(scale, np.finfo(wanted.dtype).eps) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, wanted, tolerance, tolerance * 10, err_msg=label)


@pytest.mark.parametrize("name", UFUNCS)
def test_each_ufunc_agrees_in_every_type_or_is_refused(name):
    ufunc, traced = getattr(np, name), []
    for dtype in ["bool", "uint8", "int16", "int64", "float16", "float32", "float64"]:
        x = np.array([[3, 0], [1, 2.25]]).astype(dtype)
        given = (x, x.T)[: ufunc.nin]
        try:
            result = nnc.jit(ufunc)(*given)
        except nnc.Error:
            continue
        traced.append(dtype)
        with np.errstate(all="ignore"):
            expected = ufunc(*given)
        for pair in zip(result, expected, strict=True) if ufunc.nout > 1 else [(result, expected)]:
            assert_same(*pair, 4, dtype)
    assert ("float64" in traced) == (name not in REFUSED)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FLOAT_FORMULAS)
def test_formulas_are_accurate_over_the_whole_range(name, dtype):
    ufunc = getattr(np, name, None) or getattr(pytest.importorskip("scipy.special"), name)
    generator = np.random.default_rng(1)
    with np.errstate(all="ignore"):
        edges = np.array([*EDGES, *np.negative(EDGES)])
        given = []
        for grid in np.meshgrid(*[edges] * ufunc.nin):
            wide = generator.choice([-1, 1], 2000) * 2 ** generator.uniform(-120, 120, 2000)
            parts = [grid.ravel(), wide, generator.normal(size=2000), generator.normal(0, 30, 2000)]
            given.append(np.concatenate(parts).astype(dtype))
        expected = ufunc(*[x.astype(np.float64) for x in given]).astype(ufunc(*given).dtype)
    if name == "gammaln":  # SciPy's loses digits near 1 and 2, and overflows for subnormals
        mpmath, finite = pytest.importorskip("mpmath"), np.isfinite(given[0]) & (given[0] > 0)
        with mpmath.workprec(100), np.errstate(over="ignore"):
            expected[finite] = [float(mpmath.loggamma(float(x))) for x in given[0][finite]]
    result = nnc.jit(ufunc)(*given)
    # A NaN has no sign in nnc, SciPy's own tails lose digits, and logaddexp2 has a zero, as
    # gammaln has among the negative numbers.
    judged = {
        "copysign": ~np.isnan(given[-1]),
        "gammaln": ~(given[0] < 0),
        "ndtr": ~(given[0] < -1),
        "expit": ~(given[0] < -700),
        "logaddexp2": ~(abs(expected) < 0.5),
    }.get(name, ...)
    assert_same(result[judged], expected[judged], 5)


def test_logarithms_are_exact_at_powers_of_their_base():
    exponents = np.arange(-1022.0, 1024)
    np.testing.assert_array_equal(nnc.jit(np.log2)(2**exponents), exponents)
    powers = np.array([float(10**exponent) for exponent in range(300)])
    np.testing.assert_array_equal(nnc.jit(np.log10)(powers), np.arange(300))


@pytest.mark.parametrize("name", sorted(FLOAT_FORMULAS.keys() - {"heaviside"}))
def test_formulas_have_the_derivatives_of_their_functions(name):
    ufunc = getattr(np, name, None) or getattr(pytest.importorskip("scipy.special"), name)
    x = np.array([-7.1, -1, -0.75, -0.25, 0, 0.25, 0.3, 0.5, 0.75, 1, 2, 8.3])
    given, step = (x, np.full_like(x, 0.43))[: ufunc.nin], 1e-6
    gradients = nnc.grad(lambda xs: ufunc(*xs).sum())(given)
    for position, gradient in enumerate(gradients):
        with np.errstate(all="ignore"):
            before, at, after = [
                ufunc(*[x + shift * (i == position) for i, x in enumerate(given)])
                for shift in (-step, 0, step)
            ]
            slope = (after - before) / (2 * step)
            smooth = (abs(before - 2 * at + after) < 1e-9) & (abs(slope) < 1e3)
        assert smooth.any()
        np.testing.assert_allclose(gradient[smooth], slope[smooth], 1e-6, 1e-8)


@pytest.mark.parametrize(
    "call",
    [
        "x[0], x[-1, 1], x[1:], x[::-2, None], x[[0, 1], [1, 0]], x.T, x.ravel(), x.reshape(-1, 1)",
        "x.mean(0), x.var(), x.std(0, ddof=1), x @ x.T, np.einsum('ij,ik', x, x), np.cov(x.T)",
        "x.sum() / x.size, x.shape[0] * x, x ** x.shape[0], x - (x.shape[0] - 1)",
        "np.tile(x, (2, 1)), np.roll(x, 1, 0), np.diff(x, axis=0), np.stack([x, x]), np.tril(x)",
        "np.take_along_axis(x, x.argmax(1)[:, None], 1), np.diag(x[:, 0]), np.ones_like(x)",
    ],
)
def test_named_dimensions(call):
    graph = nnc.Graph()
    symbols = eval(call, {"np": np, "x": graph.input("x", ("n", 2), "float64")})
    program = graph.compile(**{f"y{i}": symbol for i, symbol in enumerate(symbols)})
    for rows in (2, 5):
        x = np.random.default_rng(rows).uniform(1, 2, (rows, 2))
        for pair in zip(program(x=x).values(), eval(call, {"np": np, "x": x}), strict=True):
            assert_same(*pair, 100)


def test_the_dtype_is_a_name_and_acts_as_numpys():
    x = nnc.Graph().input("x", 3, "float32")
    assert x.dtype == "float32" == f"{x.dtype}"
    assert x.dtype == np.float32
    assert np.dtype("f4") == x.dtype != np.float64
    assert {"float32": 1}[x.dtype] == 1
    assert (x.dtype.kind, x.dtype.itemsize, x.dtype.type) == ("f", 4, np.float32)
    assert np.zeros(1, x.dtype).dtype == np.result_type(x, 1.0) == np.finfo(x.dtype).dtype
    assert np.issubdtype(x.dtype, np.floating)


def test_symbols_are_keys_and_differ_from_none():
    x = nnc.Graph().input("x", 3, "float32")
    assert {x: 1}[x] == 1
    assert x not in (None, "text")


def test_the_page_lists_every_function():
    page = (Path(__file__).parents[2] / "docs" / "tracing.md").read_text()
    assert {function.__name__ for function in TABLE} <= set(re.findall(r"\w+", page))


def test_derivatives_of_gammaln():
    special = pytest.importorskip("scipy.special")
    x = np.array([1e-9, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 7.2, 10.5, 1e3, 1e200, -0.3, -4.5])
    slope = nnc.grad(lambda x: special.gammaln(x).sum())
    np.testing.assert_allclose(slope(x), special.digamma(x), 1e-13)
    curvature = nnc.jvp(slope, (x,), (np.ones_like(x),))[1]
    np.testing.assert_allclose(curvature, special.polygamma(1, x), 1e-12)
    negative = np.append(-np.geomspace(1e-300, 1e20, 999), np.linspace(-20, 0, 999))
    np.testing.assert_allclose(
        nnc.jit(special.gammaln)(negative), special.gammaln(negative), 1e-14, 1e-14
    )
