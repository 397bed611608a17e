"""Backward commands: values, shapes and types, broadcasting and plans."""

import math

import numpy as np
import pytest
from exact_results import rounded, summed_to
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    assert_same_bits,
    assert_written,
    blank,
    dyadic,
    floats,
    generators,
    lay_out,
    layouts,
    ordinary,
    shapes,
    shapes_within,
    spec,
)
from valid_calls import DIFFERENTIABLE, ELEMENTWISE, following, forward_calls

import nnc


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@settings(max_examples=40)
@given(data=st.data(), rng=generators)
def test_gradients_match_finite_differences(name, data, rng):
    call = data.draw(forward_calls(name, "float64"))
    y = call.run()
    g = ordinary(rng, y.shape, "float64")
    gradients = nnc.execute(f"{name}_backward", [g, *call.inputs, y], **call.params)
    for slot, (x, dx) in enumerate(zip(call.inputs, gradients, strict=True)):
        if x.dtype != np.float64:
            assert dx is None
            continue
        assert spec(dx) == spec(x)
        step = 1e-6 * ordinary(rng, x.shape, "float64")
        up, down = (
            call.run([*call.inputs[:slot], x + sign * step, *call.inputs[slot + 1 :]])
            for sign in (1, -1)
        )
        change = g * (up - down) / 2
        assert (dx * step).sum() == pytest.approx(change.sum(), abs=1e-7 * abs(change).sum())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@settings(max_examples=25)
@given(data=st.data(), dtype=floats, rng=generators)
def test_following_a_plan_equals_passing_everything(name, data, dtype, rng):
    call = data.draw(forward_calls(name, dtype))
    y = call.run()
    slots = [ordinary(rng, y.shape, dtype), *call.inputs, y]
    everything = nnc.execute(f"{name}_backward", slots, **call.params)
    possible = [slot for slot, dx in enumerate(everything) if dx is not None]
    wanted = data.draw(st.sets(st.sampled_from(possible), min_size=1))
    plan = call.plan(sum(1 << slot for slot in wanted))
    planned = nnc.execute(plan.command, following(plan, slots), plan.outputs, **call.params)
    for slot in wanted:
        assert_same_bits(planned[slot], everything[slot])


def powers_of_two(rng, shape, dtype):
    return np.asarray(rng.choice([0.5, 1, 2, -0.5, -2], shape)).astype(dtype)


TERMS = {
    "ewsum": lambda g, *x: [g] * len(x),
    "ewsub": lambda g, a, b: [g, -g],
    "ewdiv": lambda g, a, b: [g / b, -g * a / (b * b)],
    "ewprod": lambda g, *x: [g * math.prod(x[:k] + x[k + 1 :]) for k in range(len(x))],
}


@pytest.mark.parametrize("name", TERMS)
@settings(max_examples=60)
@given(data=st.data(), full=shapes, dtype=floats, rng=generators)
def test_broadcast_gradients_are_rounded_once(name, data, full, dtype, rng):
    """The values are such that every term and sum is exact in float64."""
    types = st.just(dtype) | floats if data.draw(st.booleans()) else st.just(dtype)
    count = data.draw(st.integers(1, 4)) if name in ("ewsum", "ewprod") else 2
    g = dyadic(rng, full, data.draw(types))
    x = [powers_of_two(rng, data.draw(shapes_within(full)), data.draw(types)) for _ in range(count)]
    slots = [*(lay_out(array, data.draw(layouts)) for array in (g, *x)), spec(g)]
    terms = TERMS[name](*(array.astype(np.float64) for array in (g, *x)))
    outputs = [blank(array.shape, array.dtype, data.draw(layouts)) for array in x]
    allocated = nnc.execute(f"{name}_backward", slots)
    nnc.execute(f"{name}_backward", slots, outputs)
    for array, term, dx, output in zip(x, terms, allocated, outputs, strict=True):
        expected = rounded(summed_to(np.broadcast_to(term, full), array.shape), array.dtype)
        assert_same_bits(dx, expected)
        assert_written(output, expected)


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_a_broadcast_gradient_does_not_depend_on_the_call_before(dtype):
    rng = np.random.default_rng(0)
    g, b = dyadic(rng, (4, 5), dtype), powers_of_two(rng, (4, 5), dtype)
    expected = rounded((g.astype(float) / b.astype(float)).sum(0), dtype)
    for before in ([2.0, b], [b, 2.0], [b, b]) * 2:
        nnc.execute("ewdiv", before)
        assert_same_bits(nnc.execute("ewdiv_backward", [g, b[0], b], 0b01)[0], expected)


@pytest.mark.parametrize(("dtype", "large"), [("float16", 2.0**12), ("float32", 2.0**100)])
def test_terms_that_overflow_the_type_may_cancel(dtype, large):
    g, b = np.array([large, -large], dtype), np.array([large, large], dtype)
    da, _ = nnc.execute("ewprod_backward", [g, np.ones(1, dtype), b, spec(g)])
    assert da.tolist() == [0]


@pytest.mark.parametrize("name", [name for name in ELEMENTWISE if name != "ewsum"])
@settings(max_examples=15)
@given(data=st.data(), dtype=floats)
def test_an_absent_g_is_ones(name, data, dtype):
    call = data.draw(forward_calls(name, dtype))
    y = call.run()
    absent = nnc.execute(f"{name}_backward", [None, *call.inputs, y])
    ones = nnc.execute(f"{name}_backward", [np.ones_like(y), *call.inputs, y])
    for actual, expected in zip(absent, ones, strict=True):
        assert_same_bits(actual, expected)


def test_a_gradient_is_like_its_output_else_its_input_else_g():
    g, a = np.ones((2, 3), np.float32), np.ones(3, np.float16)
    assert_same_bits(nnc.execute("ewsub_backward", [g], 0b01)[0], g)
    assert_same_bits(nnc.execute("ewsub_backward", [g, a], 0b01)[0], np.float16([2, 2, 2]))
    out = np.zeros((2, 1))
    nnc.execute("ewsub_backward", [g, a], [out, None])
    assert out.tolist() == [[3], [3]]


def test_integer_and_number_inputs_get_gradients_in_the_type_of_g():
    g = np.float32([1, 2])
    for a, expected in ((np.int8([3, 4]), g * 5), (3, np.float32(15))):
        assert_same_bits(nnc.execute("ewprod_backward", [g, a, 5.0, spec(g)])[0], expected)


def test_sum_backward_gives_a_gradient_for_each_named_input():
    g = np.ones(2)
    counts = [len(nnc.execute("ewsum_backward", [g] + [None] * extra)) for extra in range(6)]
    assert counts == [1, 1, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["size", "noop", "argmax"])
def test_a_missing_gradient_names_the_command(name):
    with pytest.raises(nnc.Error, match=name):
        nnc.execute(f"{name}_backward", [np.ones(2)])
    with pytest.raises(nnc.GradientError, match=name):
        nnc.plan_backward(name)
