"""Faults seen in other libraries, and their tests' cases. These run at every CPU level."""

import math
from fractions import Fraction

import numpy as np
import pytest
from exact_results import fractions, worst_ulp
from sample_tensors import BACKENDS, assert_same_bits, bits_of, spec
from valid_calls import following

import nnc


@pytest.fixture(params=BACKENDS)
def run(request):
    def execute(name, inputs, outputs=None, **params):
        results = nnc.execute(name, inputs, outputs, backend=request.param, **params)
        return results[0] if len(results) == 1 else results

    return execute


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("dtype", "g", "a", "b", "about"),
    [
        ("float32", 1, 1e20, 1e20, -1e-20),
        ("float32", 1, 1e-30, 1e-30, -1e30),
        ("float32", 0, 1e-30, 1e-30, 0),
        ("float32", 1e38, 1e-30, 1e20, -1e-32),
        ("float64", 1, 1e200, 1e200, -1e-200),
    ],
)
def test_divisor_gradient_survives_overflow_and_underflow(run, dtype, g, a, b, about):
    g, a, b = (np.full(37, value, dtype) for value in (g, a, b))
    _, db = run("ewdiv_backward", [g, a, b, run("ewdiv", [a, b])])
    assert db == pytest.approx(about, rel=1e-6, abs=0)
    exact = -fractions(g) * fractions(a) / fractions(b) ** 2
    assert worst_ulp(db, exact) <= (4 if dtype == "float64" else 1)


@pytest.mark.parametrize(
    ("factors", "gradients"), [((0, 2, 3), (6, 0, 0)), ((1e-30, 1e-30, 2), (2e-30, 2e-30, 0))]
)
def test_product_backward_never_divides(run, factors, gradients):
    x = list(map(f32, factors))
    dx = run("ewprod_backward", [f32(1), *x, run("ewprod", x)])
    assert_same_bits(np.concatenate(dx), f32(*gradients))


def test_plan_for_one_factor_of_three(run):
    plan = nnc.plan_backward("ewprod", 0b1, arity=3)
    slots = following(plan, [f32(1), f32(2), f32(3), f32(5), f32(30)])
    assert_same_bits(run(plan.command, slots, plan.outputs)[0], f32(15))


def test_plan_keeps_the_shape_of_an_unread_dividend(run):
    a, b = f32(3), f32(1, 2, 4)
    plan = nnc.plan_backward("ewdiv", 0b01)
    da, db = run(plan.command, following(plan, [f32(1, 1, 1), a, b, a / b]), plan.outputs)
    assert_same_bits(da, f32(1.75))
    assert db is None


def test_log_of_subnormals(run):
    x = f32(1e-38, 1.4e-45)
    y = run("ewlog", [x])
    assert y == pytest.approx([-87.49823, -103.27893], rel=2e-7)
    assert worst_ulp(y, [Fraction(math.log(value)) for value in x.tolist()]) < 1


def test_exp_gives_subnormals_and_keeps_nan(run):
    y = run("ewexp", [f32(-103, -100, math.nan)])
    assert bits_of(y)[:2].tolist() == [0x01, 0x1B]
    assert np.isnan(y[2])


def test_log_has_no_other_formula_in_its_tail(run):
    results = [run("ewlog", [np.full(n, 280.413, np.float32)]) for n in range(1, 101)]
    (value,) = np.unique(np.concatenate(results))
    assert value == pytest.approx(math.log(280.413))


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_sum_of_negative_zeros(run, dtype):
    zero = np.array(-0.0, dtype)
    assert_same_bits(run("ewsum", [zero, zero]), zero)
    for count in (2, 17, 300, 70_000):
        assert_same_bits(run("reduce_sum", [np.full(count, zero)]), zero)
        assert_same_bits(run("reduce_sum", [np.full((count, 2), zero)], axes=0), np.full(2, zero))


def test_int64_is_not_summed_as_float(run):
    assert_same_bits(run("reduce_sum", [np.int64([2**53, 1])]), np.int64(2**53 + 1))


def test_float16_sum_rounds_once(run):
    terms = [np.float16([1]), *[np.float16([2**-11])] * 7]
    assert run("ewsum", terms).tolist() == [1.00390625]


def test_bfloat16_gradient_does_not_stall(run):
    g, x = np.ones((1, 2, 40, 40), "bfloat16"), np.ones((2, 1, 1), "bfloat16")
    expected = np.full(x.shape, 1600, "bfloat16")
    assert_same_bits(run("broadcast_to_backward", [g, spec(x)], shape=g.shape), expected)
    assert_same_bits(run("ewsum_backward", [g, x, g, g])[0], expected)


@pytest.mark.parametrize("size", [2, 200])
def test_sum_with_own_transpose_in_place(run, size):
    x = np.arange(size * size, dtype=np.float32).reshape(size, size)
    expected = x + x.T
    run("ewsum", [x, x.T], [x])
    assert_same_bits(x, expected)


def test_shapes_of_0d_operands(run):
    scalar = np.array(2, np.float32)
    assert_same_bits(run("ewprod", [scalar, f32(3)]), f32(6))
    assert run("ewsum", [scalar, np.zeros((0, 2, 2), np.float32)]).shape == (0, 2, 2)


def test_scatter_at_a_negative_index(run):
    indices = np.array([-1])
    assert_same_bits(run("scatter_add", [f32(1), indices, f32(1)]), f32(2))
    assert indices.tolist() == [-1]


def test_duplicate_rows_land_on_threads(run):
    target, updates = np.zeros((4, 100_000), np.float32), np.ones((5, 100_000), np.float32)
    for _ in range(5):
        y = run("scatter_add", [target, [0, 1, 2, 3, 0], updates])
        assert (y == [[2], [1], [1], [1]]).all()


@pytest.mark.parametrize(
    ("name", "start", "update", "result", "dtypes"),
    [
        ("scatter_mul", 2, 2, 32, ("float16", "float32", "float64", "int16")),
        ("scatter_mul", 2, 1.5, 10.125, nnc.FLOATS),
        ("scatter_add", 1, 1, 5, (*nnc.FLOATS, "int16")),
        ("scatter_sub", 5, 1, 1, nnc.FLOATS),
        ("scatter_div", 32, 2, 2, nnc.FLOATS),
    ],
)
def test_accumulation(run, name, start, update, result, dtypes):
    for dtype in dtypes:
        inputs = [np.full(25, start, dtype), np.arange(100) // 4, np.full(100, update, dtype)]
        assert_same_bits(run(name, inputs), np.full(25, result, dtype))


def test_scatter_update_with_0d_operands(run):
    y = run("scatter_update", [f32(1, 1, 1), np.array(0), np.array(3, np.float32)])
    assert_same_bits(y, f32(3, 1, 1))


def test_scatter_update_replaces_its_rows_alone(run):
    target = np.arange(1, 31, dtype=np.float32).reshape(10, 3)
    updates = -np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    expected = target.copy()
    expected[[2, 5]] = updates
    assert_same_bits(run("scatter_update", [target, np.int32([2, 5]), updates]), expected)


def test_size_into_a_float():
    out = np.zeros((), np.float32)
    nnc.size(f32(1, 2, 3), out=out)
    assert out == 3.0


def test_noop_with_an_empty_output():
    out = np.empty(0, np.int64)
    assert nnc.execute("noop", [], [out])[0] is out


def test_singular_values_into_a_given_output():
    x = f32(
        [0.7787856, 0.80119777, 0.72437465],
        [0.23089433, 0.72714126, 0.18039072],
        [0.50563407, 0.89252293, 0.5461209],
    )
    out = np.zeros(3, np.float32)
    nnc.svd(x, out=out)
    assert out == pytest.approx([1.896727, 0.370967, 0.055249], abs=1e-6)


@pytest.mark.parametrize("tag", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("shape", "to", "result"),
    [
        ((1, 3, 1, 2), (2, 3, 2, 2), (2, 3, 2, 2)),
        ((1, 1, 1, 2), (2, 3, 2, 2), (2, 3, 2, 2)),
        ((1, 3, 1, 1), (2, 3, 2, 2), (2, 3, 2, 2)),
        ((1, 3), (3, 3), (3, 3)),
        ((3, 1), (3, 3), (3, 3)),
        ((1, 3, 1, 2), (1, 1, 1, 1), (1, 3, 1, 2)),
        ((3, 1), (2, 1, 2), (2, 3, 2)),
    ],
)
def test_broadcasting_under_format_tags(run, tag, shape, to, result):
    x = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    tagged = nnc.TensorSpec(shape, "float32", tag)
    inferred = nnc.get_command("broadcast_to").tensor_auto([tagged], shape=to)
    assert inferred == (nnc.TensorSpec(result, "float32", tag),)
    y = run("broadcast_to", [x], shape=to)
    assert_same_bits(y, np.broadcast_to(x, result))
    assert_same_bits(run("broadcast_to_backward", [y, tagged], shape=to), x * (y.size // x.size))
