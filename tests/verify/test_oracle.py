"""The oracle against answers found in other ways: fractions, decimals and IEEE hardware."""

import decimal
import math
from fractions import Fraction

import ml_dtypes  # noqa: F401
import mpmath
import numpy as np
import pytest

import nnc
from nnc.verify import correctly_rounded, exact_answers
from nnc.verify.auditing.protocol import Subject
from nnc.verify.auditing.samples import sampled
from nnc.verify.formats import differing, float_format
from nnc.verify.oracle import estimates, evaluating, intervals, plain

every_float = pytest.mark.parametrize("dtype", nnc.FLOATS)
DIGITS = decimal.Context(prec=80)


@pytest.fixture(autouse=True)
def _quiet_floats():
    with np.errstate(all="ignore"):
        yield


def operands(command, dtype, rows=512):
    return next(sampled(Subject.of(command, dtype), rows, seed=1))


def nearest(exact, dtype):
    """Round a fraction by searching the type's bit patterns, which rise with their values."""
    form = float_format(dtype)

    def value(bits):
        number = float(np.array(bits, form.unsigned).view(form.dtype))
        return Fraction(number) if number < math.inf else 2 * value(bits - 1) - value(bits - 2)

    low, high = 0, int(form.bits(np.inf))
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if value(middle) <= abs(exact) else (low, middle)
    bits = min((low, high), key=lambda bits: (abs(value(bits) - abs(exact)), bits % 2))
    return math.copysign(float(np.array(bits, form.unsigned).view(form.dtype)), exact > 0 or -1)


def declared(reference, inputs="x"):
    @nnc.register_command(
        inputs=inputs, outputs="y", elementwise=True, reference=reference, registry=nnc.Registry()
    )
    def formula():
        pass

    return formula


@every_float
def test_divisor_gradient_is_the_nearest_value_to_the_fraction(dtype):
    a, b, g = operands("ewdiv", dtype)
    _, db = correctly_rounded("ewdiv_backward", [g, a, b, None])
    rows = np.flatnonzero(np.all([np.isfinite(x) & (x != 0) for x in (a, b, g)], axis=0))
    assert rows.size > 300
    for row in rows:
        fa, fb, fg = (Fraction(float(x[row])) for x in (a, b, g))
        assert float(db[row]) == nearest(-fg * fa / fb**2, dtype)


@every_float
@pytest.mark.parametrize(("command", "function"), [("ewexp", DIGITS.exp), ("ewlog", DIGITS.ln)])
def test_exp_and_log_agree_with_decimal(dtype, command, function):
    x = operands(command, dtype)[0]
    x = x[(abs(x) < 1000) if command == "ewexp" else (np.isfinite(x) & (x > 0) & (x != 1))]
    (y,) = correctly_rounded(command, [x])
    assert x.size > 200
    for argument, found in zip(x, y, strict=True):
        assert float(found) == nearest(Fraction(function(decimal.Decimal(float(argument)))), dtype)


@every_float
@pytest.mark.parametrize("only_exact", [False, True])
@pytest.mark.parametrize(
    ("command", "ufunc"),
    [("ewsum", np.add), ("ewsub", np.subtract), ("ewprod", np.multiply), ("ewdiv", np.divide)],
)
def test_basic_operations_have_the_bits_of_ieee(dtype, command, ufunc, only_exact, monkeypatch):
    if only_exact:
        monkeypatch.setattr(estimates, "RESOLUTION", -1)
    a, b, _ = operands(command, dtype, 1024)
    specials = float_format(dtype).specials()
    for pair in ([a, b], [specials[:, None], specials]):
        assert not differing(correctly_rounded(command, pair)[0], ufunc(*pair)).any()


def test_float64_needs_no_long_double(monkeypatch):
    x = operands("ewexp", "float64")[0]
    (usual,) = correctly_rounded("ewexp", [x])
    monkeypatch.setattr(evaluating, "wide_type", lambda dtype: np.float64)
    assert not differing(correctly_rounded("ewexp", [x])[0], usual).any()


def test_a_value_just_past_a_tie_is_not_rounded_twice():
    terms = [np.array([x], "bfloat16") for x in (1, 2.0**-8, 2.0**-100)]
    assert correctly_rounded("ewsum", terms)[0] == 1 + 2.0**-7
    assert correctly_rounded("ewsum", terms[:2])[0] == 1


FORMULAS = {
    "cancelling": lambda xp, x: xp.exp(x) - 1,
    "softplus": lambda xp, x: xp.log(1 + xp.exp(x)),
    "logistic": lambda xp, x: xp.exp(x) / (1 + xp.exp(x)),
    "tower": lambda xp, x: xp.exp(-xp.exp(x)),
    "branching": lambda xp, x: xp.where((x > 0) & ~(x * x > 4), x**-2, xp.maximum(x / 3, -1)),
    "hyperbolic": lambda xp, x: xp.tanh(x / 3) * xp.sign(x) + xp.sinh(x / 7) / xp.cosh(x / 7),
    "circular": lambda xp, x: xp.sin(x / 3) - xp.cos(x / 3),
    "near zero": lambda xp, x: xp.log1p(abs(x) / 3) - xp.expm1(-xp.sqrt(xp.square(x))),
    "error function": lambda xp, x: xp.erf(x / 3) + xp.erfc(x * xp.pi) / xp.e,
    "steps": lambda xp, x: xp.floor(x * 3) - xp.round(x / 2) * xp.ceil(x) + xp.trunc(x / 7),
    "powers": lambda xp, x: abs(x / 3) ** 0.3 + (x / 3) ** 11 + 1.5 ** (x / 3),
    "remainders": lambda xp, x: x * 3 % 0.7 + x // 0.3,
    "casts": lambda xp, x: xp.astype(x / 3, "float16") + (x + xp.astype(x * 50, "int8")),
    "signs": lambda xp, x: xp.copysign(xp.logaddexp(x, x / 3), xp.clip(x - 1, -1, None)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FORMULAS)
def test_an_estimate_counts_only_where_exact_arithmetic_agrees(name, dtype, monkeypatch):
    command = declared(lambda xp, s: [FORMULAS[name](xp, s[0])])
    x = operands("ewneg", dtype, 192)[0]
    (quick,) = correctly_rounded(command, [x])
    ordinary = (abs(x) > 0.01) & (abs(x) < 5)
    roughly = FORMULAS[name](plain.PLAIN, x[ordinary].astype(float))
    assert np.allclose(quick[ordinary], roughly, rtol=1e-6)
    monkeypatch.setattr(estimates, "RESOLUTION", -1)
    assert not differing(correctly_rounded(command, [x])[0], quick).any()


TAILS = {
    "sigmoid": lambda xp, x, g: 1 / (1 + xp.exp(-x)),
    "sigmoid gradient": lambda xp, x, g: g / (2 + 2 * xp.cosh(x)),
    "tanh gradient": lambda xp, x, g: g / xp.cosh(x) ** 2,
    "softplus": lambda xp, x, g: xp.logaddexp(x, 0),
    "gelu": lambda xp, x, g: x * xp.erfc(-x / xp.sqrt(2)) / 2,
    "gelu gradient": lambda xp, x, g: (
        g * (xp.erfc(-x / xp.sqrt(2)) / 2 + x * xp.exp(-x * x / 2) / xp.sqrt(2 * xp.pi))
    ),
    "cos gradient": lambda xp, x, g: -g * xp.sin(x),
    "power": lambda xp, x, g: x**g,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TAILS)
def test_measuring_the_whole_range_seldom_needs_mpmath(name, dtype, monkeypatch):
    if np.finfo(intervals.wide_type(np.dtype(dtype))).eps == np.finfo(dtype).eps:
        pytest.skip("long double is no wider than double")
    command = declared(lambda xp, s: [TAILS[name](xp, *s)], "x g")
    columns, form = operands("ewneg", dtype, 4096), float_format(dtype)
    slow = []
    split = estimates.split
    monkeypatch.setattr(estimates, "split", lambda *args: slow.append(1) or split(*args))
    (estimate,) = evaluating.estimates(evaluating.reference_of(command, {}), columns, form, 4096)
    results = estimate.answer().rounded
    estimate.measure(results, bound=4, worst=2)
    assert len(slow) < 0.02 * 4096
    some = slice(None, None, 41)
    monkeypatch.setattr(estimates, "RESOLUTION", -1)
    (exact,) = exact_answers(command, [x[some] for x in columns])
    quick = estimate.answer(some).ulp_error(exact.rounded)
    assert (quick <= 0.51 + estimate.slack[some]).all()


BINARY = "maximum minimum copysign fmod remainder logical_and logical_or logical_xor less equal"
UNARY = "floor ceil round trunc sign isnan isinf isfinite signbit logical_not"


@pytest.mark.parametrize("only_exact", [False, True])
@pytest.mark.parametrize("name", [*BINARY.split(), *UNARY.split()])
def test_exact_functions_have_the_bits_of_numpy(name, only_exact, monkeypatch):
    if only_exact:
        monkeypatch.setattr(estimates, "RESOLUTION", -1)
    count = 2 if name in BINARY.split() else 1
    command = declared(lambda xp, s: [getattr(xp, name)(*s[:count])], "a b")
    values = np.array([*float_format("float64").specials(), 0.5, -0.5, 1.5, -2.5, 3, 0.3, -7e20])
    pair = np.broadcast_arrays(values[:, None], values)
    wanted = plain.function(name)(*pair[:count]).astype(float)
    assert not differing(correctly_rounded(command, pair)[0], wanted).any()


@pytest.mark.parametrize("only_exact", [False, True])
@pytest.mark.parametrize("name", ["power", "floor_divide", "logaddexp"])
def test_special_values_are_those_of_numpy(name, only_exact, monkeypatch):
    if only_exact:
        monkeypatch.setattr(estimates, "RESOLUTION", -1)
    command = declared(lambda xp, s: [getattr(xp, name)(*s)], "a b")
    values = np.float32([*float_format("float32").specials(), 0.5, -0.5, 2, -2, 3, -3, -2.5])
    pair = np.broadcast_arrays(values[:, None], values)
    wanted = getattr(np, name)(*(x.astype(float) for x in pair)).astype("f4")
    found = correctly_rounded(command, pair)[0]
    assert not (differing(found, wanted) & ((name != "logaddexp") | (found != wanted))).any()


def test_plus_zero_is_above_minus_zero_and_nan_wins():
    a, b = np.array([[0.0, -0.0, -0.0, np.nan, 1], [-0.0, 0.0, -0.0, 1, np.nan]])
    assert not differing(plain.maximum(a, b), np.array([0, 0, -0.0, np.nan, np.nan])).any()
    assert not differing(plain.minimum(a, b), np.array([-0.0, -0.0, -0.0, np.nan, np.nan])).any()
    assert not differing(plain.minimum(0, a[:2]), np.array([0.0, -0.0])).any()
    assert not differing(plain.minimum(a[:2], 0), np.array([0.0, -0.0])).any()


def test_a_cast_saturates_and_rounds_once():
    x = np.array([np.nan, np.inf, -5e9, -1.9, 2 + 2.0**-10 + 2.0**-35])
    for dtype, wanted in (
        ("int32", [0, 2**31 - 1, -(2**31), -1, 2]),
        ("float16", [np.nan, np.inf, -np.inf, -1.900390625, 2.001953125]),
        ("bool", [1, 1, 1, 1, 1]),
    ):
        command = declared(lambda xp, s, dtype=dtype: [xp.astype(s[0], dtype)])
        np.testing.assert_array_equal(plain.astype(x, dtype), wanted)
        np.testing.assert_array_equal(correctly_rounded(command, [x])[0], wanted)
    assert plain.astype(np.array([1e30]), "uint64") == 2**64 - 1
    assert plain.astype(np.array([1 + 2.0**-8 + 2.0**-40]), "bfloat16") == 1 + 2.0**-7


def test_known_answers_and_slots_of_other_types():
    def answer(reference, *inputs):
        return correctly_rounded(declared(reference, "x*"), inputs)[0]

    x = np.float32([3e9])
    assert answer(lambda xp, s: [xp.sin(s[0])], x) == np.float32(0.9870049)
    assert answer(lambda xp, s: [xp.cos(s[0])], x) == np.float32(-0.16069025)
    assert answer(lambda xp, s: [xp.pi - s[0]], np.array([math.pi])) == math.sin(math.pi)
    odd_power = answer(lambda xp, s: [s[0] ** (s[1] - 1)], np.float32([-0.0]), np.float32([-1e30]))
    assert odd_power == -np.inf
    chosen = answer(lambda xp, s: [xp.where(*s)], np.array([True, False]), x, np.int8([7]))
    assert chosen.tolist() == [3e9, 7]


@pytest.mark.parametrize("name", ["erf", "erfc"])
@pytest.mark.parametrize("wide", [np.float64, np.longdouble])
def test_the_error_function_is_as_accurate_as_the_intervals_assume(name, wide):
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(-1, 1, 200), random.uniform(-3, 26, 300), [1e-9, 0.5, 8]])
    allowed = intervals.LIBRARY_ULP * float(np.finfo(wide).eps)
    with mpmath.workprec(128):
        for argument, found in zip(x, plain.function(name)(x.astype(wide)), strict=True):
            numerator, denominator = found.as_integer_ratio()
            assert abs(numerator / getattr(mpmath, name)(argument) / denominator - 1) < allowed


def test_cancellation_and_overflow_in_a_reference_lose_nothing():
    def answer(name, x):
        return correctly_rounded(declared(lambda xp, s: [FORMULAS[name](xp, s[0])]), [np.array(x)])

    assert answer("cancelling", 1e-300) == [1e-300]
    assert answer("softplus", 1e300) == [1e300]
    assert answer("softplus", -700.0) == [float(DIGITS.exp(-700))]
    assert answer("logistic", 1e6) == [1]


@pytest.mark.parametrize(("name", "function"), [("exp", DIGITS.exp), ("log", DIGITS.ln)])
@pytest.mark.parametrize("wide", [np.float64, np.longdouble])
def test_numpy_is_as_accurate_as_the_estimates_assume(name, function, wide):
    x = np.random.default_rng(0).uniform(1e-3, 80, 300)
    allowed = intervals.LIBRARY_ULP * Fraction(float(np.finfo(wide).eps))
    for argument, found in zip(x, getattr(np, name)(x.astype(wide)), strict=True):
        exact = Fraction(function(decimal.Decimal(argument)))
        assert abs(Fraction(*found.as_integer_ratio()) / exact - 1) < allowed


GREATEST, LEAST = float(np.finfo("f4").max), 2.0**-149


@pytest.mark.parametrize(
    ("terms", "result", "error", "fits"),
    [
        ((1, 2.0**-25), 1, 0.25, True),
        ((1, 2.0**-25), 1 + 2.0**-23, 0.75, True),
        ((1, -(2.0**-26)), 1, 0.25, True),
        ((3 * LEAST, 0), 0, 3, True),
        ((1, -1), LEAST, 1, False),
        ((1, 1), math.nan, math.inf, True),
        ((GREATEST, 0), math.inf, math.inf, True),
        ((GREATEST, 2.0**102), math.inf, 0.75, False),
        ((GREATEST, 2.0**102), -math.inf, math.inf, False),
        ((GREATEST, GREATEST), math.inf, 0, False),
        ((GREATEST, GREATEST), GREATEST, 2**24 - 1, False),
        ((math.inf, -math.inf), math.nan, 0, False),
        ((math.inf, -math.inf), 0, math.inf, False),
        ((math.inf, 1), GREATEST, math.inf, False),
    ],
)
def test_ulp_error(terms, result, error, fits):
    (answer,) = exact_answers("ewsum", [np.array([x], "f4") for x in terms])
    assert answer.ulp_error(np.array([result], "f4")) == [error]
    assert answer.fits == [fits]


def test_a_tie_that_goes_to_odd_is_past_half_an_ulp():
    (answer,) = exact_answers("ewsum", [np.ones(2, "f4"), np.full(2, 2.0**-24, "f4")])
    even, odd = answer.ulp_error(np.array([1, 1 + 2.0**-23], "f4"))
    assert even == 0.5 < odd < 0.5001


@pytest.mark.parametrize(
    ("command", "inputs", "message"),
    [
        ("reduce_sum", [np.ones(2)], "elementwise=True"),
        (declared(None), [np.ones(2)], "reference="),
        ("ewsum", [np.ones(2), np.ones(2, "f4")], "one float type"),
        ("ewneg", [np.ones(2, "i4")], "int32 is no float"),
        (declared(lambda xp, s: [xp.arctan(s[0])]), [np.ones(2)], "no arctan; .* exp"),
        (declared(lambda xp, s: [1 if s[0] > 0 else 0]), [np.ones(2)], "xp.where"),
    ],
)
def test_refusals(command, inputs, message):
    with pytest.raises(nnc.Error, match=message):
        exact_answers(command, inputs)
