"""Dimensions that are names or expressions, and the limit on extents."""

import json
import math
import operator
import pickle
import random

import numpy as np
import pytest

import nnc
from nnc.registry.dimensions import (
    maximum,
    minimum,
    parse_dimension,
    substitute,
    text_of,
    with_sizes,
)

n, m, odd = nnc.TensorSpec(("n", "m", "2*n"), "int8").shape


def test_a_name_stays_a_string():
    assert (n, odd) == ("n", "2*n")
    assert {"n": 1}[n] == 1
    assert repr((n, 2 * n)) == "('n', '2*n')"
    assert json.dumps([n, n + m]) == '["n", "m+n"]'
    assert "size " + n + "!" == "size n!"


def test_a_name_that_looks_like_an_expression_is_only_a_name():
    assert odd != 2 * n
    assert with_sizes((odd + 1, 2 * n + 1), {odd: 7, n: 1}) == (8, 3)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (n + n, 2 * n),
        (np.int64(2) * n, n * 2),
        (n + m - n, m),
        (n - n, 0),
        ((n + 1) * (n - 1), n * n - 1),
        (math.prod((2, n, m)), m * 2 * n),
        ((4 * n + 6) // 2, 2 * n + 3),
        ((2 * n + 1) % 2, 1),
        (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
        (6 * n * (m + 1) // (2 * m + 2), 3 * n),
        (minimum(n, n + 1), n),
        (maximum(n, 0), n),
        (minimum(n, minimum(m, 5)), minimum(5, m, n)),
        (maximum(maximum(n - 1, 0) - 1, 0), maximum(n - 2, 0)),
        (maximum(n - minimum(n, 1), 0), maximum(n - 1, 0)),
    ],
)
def test_equal_expressions_compare_equal(left, right):
    assert left == right
    assert (type(left), hash(left)) == (type(right), hash(right))


@pytest.mark.parametrize("seed", range(10))
def test_expressions_keep_their_values_and_read_back(seed):
    rng = random.Random(seed)
    steps = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    for _ in range(30):
        sizes = {name: rng.randint(0, 9) for name in (n, m, odd)}
        pool = [*sizes.items(), *((k, k) for k in (-3, 1, 2, 4))]
        for _ in range(4):
            (a, x), (b, y) = rng.choice(pool[-2:] + pool[:3]), rng.choice(pool)
            step, plain = rng.choice([*((f, f) for f in steps), (minimum, min), (maximum, max)])
            if y:
                made = step(a, b)
                pool.append((made, plain(x, y)))
                assert with_sizes(made, sizes) == plain(x, y), (made, sizes)
                assert parse_dimension(text_of(made)) == made
                assert pickle.loads(pickle.dumps(made)) == made


def test_a_deep_expression_stays_small():
    size = n
    for _ in range(300):
        size = minimum(size * size // m + 1, m)
    assert len(size) <= 400


def test_a_name_without_a_size_is_refused():
    assert substitute((n + m, "n"), {n: 2}) == (m + 2, "n")
    with pytest.raises(nnc.ShapeError, match="gives a size to the dimension 'm'"):
        with_sizes(n + m, {n: 2})


@pytest.mark.parametrize("compare", [lambda: n < 3, lambda: min(n, m), lambda: 2 >= n])  # noqa: SIM300
def test_a_dimension_has_no_order(compare):
    with pytest.raises(nnc.ShapeError, match="cannot be compared"):
        compare()


@pytest.mark.parametrize("text", ["", "n +", "n**2", "f(n)", "1.5", "n//0", "(" * 300, "True"])
def test_a_text_that_is_no_dimension(text):
    with pytest.raises(nnc.ShapeError):
        parse_dimension(text)


@pytest.mark.parametrize("shape", [(2**62 + 1, 4), (2**62, 2), (2**62, 0, 2)])
def test_no_value_has_2_to_the_63_elements(shape):
    graph = nnc.Graph()
    with pytest.raises(nnc.LimitError, match="broadcast_to_forward"):
        nnc.reduce_sum(nnc.broadcast_to(graph.input("x", (), "float32"), shape))
    with pytest.raises(nnc.LimitError, match="ewneg_forward: input x"):
        nnc.get_command("ewneg").tensor_auto([nnc.TensorSpec(shape, "int8")])


def test_no_sweep_has_2_to_the_63_elements():
    column = np.broadcast_to(np.float32(1), (2**32, 1))
    with pytest.raises(nnc.LimitError):
        nnc.execute("ewdiv_backward", [column, column, column.T, column], 0b11)
    graph = nnc.Graph()
    a, b = graph.input("a", ("n", 1), "float32"), graph.input("b", (1, "n"), "float32")
    with pytest.raises(nnc.LimitError):
        graph.compile(y=nnc.reduce_sum(a * b))(a=column, b=column.T)
