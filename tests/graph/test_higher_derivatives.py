"""Derivatives of any order, in both modes."""

from functools import partial

import numpy as np
import pytest
from random_graphs import random_arrays, random_graph

import nnc


def evaluate(graph, symbols, **inputs):
    program = graph.compile(**{f"output{i}": symbol for i, symbol in enumerate(symbols)})
    return list(program(**inputs).values())


def test_repeated_derivatives_by_any_mix_of_modes():
    for modes in range(16):
        graph = nnc.Graph()
        x = graph.input("x", (), "float64")
        y = np.exp(2 * x) + 1 / x + np.sqrt(x) * np.log(x) * 0
        for order in range(4):
            y = graph.gradients(y, x) if modes >> order & 1 else graph.jvp([y], [x], [1])[0]
        assert evaluate(graph, [y], x=0.5)[0] == pytest.approx(16 * np.e + 24 * 2**5, rel=1e-13)


def test_second_derivatives_that_other_libraries_lose():
    graph = nnc.Graph()
    x = graph.input("x", ("n",), "float64")

    def twice(y):
        return graph.gradients(graph.gradients(y, x), x)

    for softplus in (nnc.softplus(x), np.log(1 + np.exp(x))):
        (second,) = evaluate(graph, [twice(softplus)], x=[0, 40])
        assert second == pytest.approx([0.25, 4.248354255291589e-18], rel=2e-15, abs=0)
    power = nnc.pow(x, np.float64([0, 1, 2]))
    found = evaluate(graph, [graph.gradients(power, x), twice(power)], x=[0, 0, 0])
    assert [d.tolist() for d in found] == [[0, 1, 0], [0, 0, 2]]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_agree_with_differences(seed):
    graph, inputs, pool = random_graph(seed, ["float64"], count=8)
    sizes = {"n": 3, "m": 2}
    point, direction = (random_arrays(inputs, sizes, seed + k) for k in (0, 100))
    y, wrt = pool[-1], list(inputs.values())
    vectors = [graph.input(f"v{name}", x.shape, "float64") for name, x in inputs.items()]
    first = graph.gradients(y, wrt)
    given = {f"v{name}": vector for name, vector in direction.items()}
    derived = [*graph.jvp([y, *first], wrt, vectors), *graph.vjp(first, vectors, wrt)]

    def moved(step):
        there = {name: point[name] + step * direction[name] for name in point}
        return evaluate(graph, [y, *first], **there)

    slopes = [(a - b) / 2e-6 for a, b in zip(moved(1e-6), moved(-1e-6), strict=True)]
    found = evaluate(graph, derived, **point, **given)
    for actual, expected in zip(found, [*slopes, *slopes[1:]], strict=True):
        assert actual.shape == expected.shape
        assert np.allclose(actual, expected, rtol=1e-6, atol=1e-7)


def test_a_mixed_derivative_reaches_an_input_through_a_result_that_is_not_read():
    graph = nnc.Graph()
    a, b = graph.input("a", (), "float64"), graph.input("b", (), "float64")
    assert evaluate(graph, [graph.gradients(graph.gradients(a / b, b), a)], a=3, b=2) == [-0.25]


def test_a_tangent_of_none_makes_no_nan():
    graph = nnc.Graph()
    a, b = graph.input("a", (), "float32"), graph.input("b", (2,), "float16")
    tangents = graph.jvp([a * 3 + np.sqrt(b), np.sqrt(b)], [a, b], [2, None])
    moved, still = evaluate(graph, tangents, a=1, b=[0, -1])
    assert (moved.tolist(), moved.dtype) == ([6, 6], np.float32)
    assert (still.tolist(), still.dtype) == ([0, 0], np.float16)


def test_an_alias_keeps_nested_gradients_apart():
    graph = nnc.Graph()
    x = graph.input("x", (), "float64")
    inner = graph.alias(x)
    assert evaluate(graph, [graph.gradients(x * graph.gradients(x + inner, inner), x)], x=5) == [1]


def hand_written(elementwise):
    """a * b * b, as two kernels."""
    declare = partial(nnc.register_command, elementwise=elementwise, registry=nnc.Registry())
    forward = declare(name="mine", inputs="a b", outputs="y")(lambda: None)
    backward = declare(name="mine_backward", inputs="g a b y", outputs="da db", reads="g a b")(
        lambda: nnc.needs("g a b", gives="da db")
    )

    @nnc.register_backend(forward)
    def _forward(inputs, outputs):
        outputs[0][...] = inputs[0] * inputs[1] ** 2

    @nnc.register_backend(backward, broadcast=elementwise)
    def _backward(inputs, outputs):
        g, a, b, _ = inputs
        outputs[0][...], outputs[1][...] = g * b * b, 2 * g * a * b

    return forward


def test_a_hand_written_element_wise_backward_gives_forward_mode():
    graph = nnc.Graph()
    a, b, g = (graph.input(name, (name,), "float64") for name in "abg")
    y = hand_written(elementwise=True)(a, b)
    da = graph.gradients(y, a, g)
    found = [*graph.jvp([y], [a, b], [1, 10]), graph.gradients(da, g), *graph.jvp([da], [g], [1])]
    results = evaluate(graph, found, a=[2], b=[1, 3], g=[5, 7])
    assert [r.tolist() for r in results] == [[41, 129], [1, 9], [10]]
    for differentiate in (lambda: graph.gradients(da, b), lambda: graph.jvp([da], [b], [1])):
        with pytest.raises(nnc.GradientError, match="mine_backward is a kernel with no body"):
            differentiate()


def test_any_other_hand_written_backward_is_named():
    graph = nnc.Graph()
    x = graph.input("x", (), "float64")
    with pytest.raises(nnc.GradientError, match="mine_backward is a kernel with no body"):
        graph.jvp([hand_written(elementwise=False)(x, x)], [x], [1])


def test_a_gradient_visits_only_the_nodes_that_it_needs():
    class Counting(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    graph = nnc.Graph()
    graph.producers = Counting(graph.producers)
    state, *weights = (graph.input(f"w{i}", (), "float32") for i in range(101))
    visits = []
    for weight in weights:
        state = np.exp(state * weight)
        before = graph.producers.reads
        graph.gradients(state, weight)
        visits.append(graph.producers.reads - before)
    assert 0 < visits[-1] <= visits[1]


def test_a_deep_chain_of_selections_does_not_recurse():
    graph = nnc.Graph()
    y = x = graph.input("x", (2,), "float32")
    for _ in range(1100):
        y = np.where(y > 0, np.sqrt(y * y), 0)
    assert evaluate(graph, [graph.gradients(y, x)], x=[0, 2])[0].tolist() == [0, 1]
