"""Reverse mode on built-in commands."""

import ml_dtypes
import numpy as np
import pytest

import nnc


def gradients_of(compute, seed=None, dtype="float32", **values):
    """The gradient of `compute` for each input, as lists."""
    graph = nnc.Graph()
    arrays = {name: np.asarray(value, dtype) for name, value in values.items()}
    symbols = [graph.input(name, array.shape, dtype) for name, array in arrays.items()]
    found = graph.gradients(compute(*symbols), symbols, seed)
    results = graph.compile(**{f"d{i}": symbol for i, symbol in enumerate(found)})(**arrays)
    assert [(r.shape, r.dtype) for r in results.values()] == [
        (array.shape, array.dtype) for array in arrays.values()
    ]
    return [result.tolist() for result in results.values()]


def test_known_answers_hold_in_a_graph():
    assert gradients_of(nnc.ewprod, a=0, b=2, c=3) == [6, 0, 0]
    assert gradients_of(lambda a: nnc.ewprod(a, 3, 5), a=2) == [15]
    assert gradients_of(lambda a: a / np.float32([1, 2, 4]), a=[3]) == [[1.75]]
    assert gradients_of(nnc.ewdiv, a=1e20, b=1e20)[1] == pytest.approx(-1e-20, rel=1e-6, abs=0)
    assert gradients_of(nnc.ewdiv, 1e38, a=1e-30, b=1e20)[1] == pytest.approx(-1e-32, 1e-6, 0)
    wide = np.ones((1, 2, 40, 40), ml_dtypes.bfloat16)
    assert gradients_of(lambda a: a + wide, dtype=wide.dtype, a=[[[1]], [[1]]]) == [[[[1600]]] * 2]


def test_fan_out_is_summed():
    assert gradients_of(lambda x: x * x + x - x / 2, x=[3, 4]) == [[6.5, 8.5]]


def test_a_wide_fan_out_of_16_bit_floats_does_not_stall():
    assert gradients_of(lambda x: nnc.ewsum(*[x] * 400), dtype=ml_dtypes.bfloat16, x=1) == [400]


def test_an_unrelated_input_gets_zeros():
    assert gradients_of(lambda a, b: -a, a=[1], b=[[np.nan, np.inf]]) == [[-1], [[0, 0]]]


def test_a_shape_carries_no_gradient():
    def mean(x):
        return nnc.reduce_sum(x) / nnc.size(x, dtype="float32")

    assert gradients_of(mean, x=[1, 2, 3, 4]) == [[0.25] * 4]


@pytest.mark.parametrize(
    ("seed", "expected"), [(None, [2, 4]), (3, [6, 12]), ([1, 0.5], [2, 2]), ([-1], [-2, -4])]
)
def test_a_seed_broadcasts_and_takes_the_type_of_y(seed, expected):
    assert gradients_of(lambda x: x * x, seed, x=[1, 2]) == [expected]


def test_a_named_dimension_may_turn_out_to_be_one():
    graph = nnc.Graph()
    a, b = graph.input("a", ("n",), "float64"), graph.input("b", ("m",), "float64")
    da, db = graph.gradients(a * b - b, [a, b])
    program = graph.compile(da=da, db=db)
    for inputs, expected in [
        ({"a": [2], "b": [1, 2, 3]}, [[6], [1, 1, 1]]),
        ({"a": [2, 3, 4], "b": [5]}, [[5, 5, 5], [6]]),
        ({"a": [2, 3], "b": [5, 6]}, [[5, 6], [1, 2]]),
        ({"a": [], "b": [5]}, [[], [0]]),
    ]:
        assert [gradient.tolist() for gradient in program(**inputs).values()] == expected


def test_gradients_of_intermediate_values_and_constants():
    graph = nnc.Graph()
    x, c = graph.input("x", (), "float64"), graph.constant(np.float64(5))
    first, twin = x * c, x * c
    y = first * 2 + twin
    found = graph.gradients(y, [first, twin, x, c, y, x])
    results = graph.compile(**dict(zip("abcdef", found, strict=True)), g=graph.gradients(y, x))(x=7)
    assert list(results.values()) == [2, 1, 15, 21, 1, 15, 15]


def test_only_the_wanted_gradients_are_made():
    graph = nnc.Graph()
    a, b = graph.input("a", (3,), "float32"), graph.input("b", (3,), "float32")
    program = graph.compile(da=graph.gradients(nnc.ewexp(a) / nnc.ewlog(b), a))
    backward = {n.command.name: n for n in program.definition.nodes if n.command.is_backward}
    assert "ewlog_backward" not in backward
    assert backward["ewdiv_backward"].operation.output_mask == 0b01
    assert backward["ewdiv_backward"].operation.reads == 0b0101


def test_scatters_have_gradients():
    def compute(target, updates):
        return nnc.scatter_update(target, [0, 2, 0], updates) * np.float32([1, 2, 3])

    assert gradients_of(compute, target=[1, 1, 1], updates=[4, 5, 6]) == [[0, 2, 0], [0, 3, 1]]


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (
            lambda g, x, i: g.gradients(nnc.svd(x, compute_uv=True)[1], [x]),
            nnc.GradientError,
            "svd_forward",
        ),
        (lambda g, x, i: g.gradients(x * i, [i]), nnc.GradientError, r"wrt\[0\] is int32"),
        (lambda g, x, i: g.gradients(i + 1, [x]), nnc.GradientError, "y is int32"),
        (lambda g, x, i: g.gradients(x, [g.constant(1.0)]), nnc.GradientError, "Python number"),
        (lambda g, x, i: g.gradients(x, [x], np.ones((2, 2, 2))), nnc.ShapeError, "seed has"),
        (lambda g, x, i: g.gradients(x, [np.ones(2)]), nnc.ArgumentError, "must be a symbol"),
        (lambda g, x, i: nnc.Graph().gradients(x, [x]), nnc.GraphError, "another graph"),
    ],
)
def test_refusals(ask, error, message):
    graph = nnc.Graph()
    with pytest.raises(error, match=message):
        ask(graph, graph.input("x", (2, 2), "float32"), graph.input("i", (2,), "int32"))


def test_a_command_without_a_gradient_may_lie_off_the_path():
    graph = nnc.Graph()
    x, w = graph.input("x", (1, 1), "float64"), graph.input("w", (), "float64")
    dw = graph.gradients(nnc.svd(x) * w, w)
    assert graph.compile(dw=dw)(x=[[-3]], w=1)["dw"] == 3
