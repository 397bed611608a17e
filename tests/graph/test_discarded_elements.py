"""What a selection discards contributes exactly zero to gradients."""

import numpy as np
import pytest

import nnc

NAN, INF = np.nan, np.inf


def derivatives(function, x, dtype="float32", shape=None):
    """The first two derivatives of the function's sum, by each route, as lists."""
    x = np.asarray(x, dtype)
    graph = nnc.Graph()
    symbol = graph.input("x", shape or x.shape, dtype)
    first = graph.gradients(function(symbol), symbol)
    routes = {"first": first, "second": graph.gradients(first, symbol)}
    (routes["forward"],) = graph.jvp([first], [symbol], [1])
    first, second, forward = graph.compile(**routes)(x=x).values()
    np.testing.assert_allclose(second, forward, rtol=1e-6)
    return first.tolist(), second.tolist()


def commands_for(function):
    graph = nnc.Graph()
    x = graph.input("x", (2, 2), "float32")
    program = graph.compile(dx=graph.gradients(function(x), x))
    return {node.command.name for node in program.definition.nodes}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(3,), ("n",)])
def test_where_hides_a_square_root(dtype, shape):
    found = derivatives(lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 0, 4], dtype, shape)
    assert found == ([0, 0, 0.25], [0, 0, -1 / 32])


def test_an_overwriting_scatter_hides_a_quotient():
    def function(x):
        return nnc.scatter_update(x / np.float32([4, 0, 2]), [1], 0)

    assert derivatives(function, [1, 1, 1]) == ([0.25, 0, 0.5], [0, 0, 0])


@pytest.mark.parametrize(
    "select",
    [
        lambda y: y[1:],
        lambda y: y[[1]],
        lambda y: np.maximum(y, 1),
        lambda y: nnc.relu(y - 1),
        lambda y: np.clip(y, 1, 9),
        lambda y: np.max(y),
        lambda y: nnc.pad(y, pads=(-1, 0)),
        lambda y: np.concatenate([y, y]).reshape(2, 2).T[1, 0],
        lambda y: (np.sum(y[:, None] * np.float32([0.5, 0.5]), axis=1) + 1)[1],
        lambda y: np.broadcast_to(y, (3, 2)).astype("float64")[2, 1],
        lambda y: np.mean(y[:, None], axis=1)[1],
        lambda y: nnc.max_pool(y.reshape(1, 1, 2), kernel_shape=2),
        lambda y: np.cumsum(y[::-1])[0],
    ],
)
def test_each_selection_hides_what_it_discards(select):
    assert derivatives(lambda x: select(np.sqrt(x)), [0, 4]) == ([0, 0.25], [0, -1 / 32])


def test_the_mask_is_applied_before_a_broadcast_sum():
    x = np.float32([NAN, 2, INF])
    assert derivatives(lambda w: np.where(np.isfinite(x), w * w * x, 0), 3) == (12, 4)
    assert derivatives(lambda w: np.where(x < 0, np.sqrt(w) * x, 0), 0) == (0, 0)


def test_masked_terms_are_formed_in_float64_as_any_others():
    x = np.float32([3e30, 0, -3e30, NAN])
    assert derivatives(lambda w: np.where(x == x, w * x, 0) * 2.0**60, 0)[0] == 0


def test_an_element_is_live_if_any_term_keeps_it():
    def function(x):
        y = np.sqrt(x)
        return y[1] + y[2] + y[2]

    assert derivatives(function, [-1, 4, 4])[0] == [0, 0.25, 0.5]


def test_a_gradient_that_merely_equals_zero_is_not_discarded():
    first, _ = derivatives(lambda x: np.where(x >= 0, np.sqrt(x) * 0, 0), [0, -1])
    np.testing.assert_array_equal(first, [NAN, 0])


def test_a_stopped_gradient_is_exactly_zero_and_needs_no_backward():
    def function(x):
        return x + nnc.stop_gradient(np.sqrt(x) + nnc.svd(x, compute_uv=True)[1]) + np.floor(1 / x)

    assert derivatives(function, [[0]]) == ([[1]], [[0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(np.sqrt(x).T.reshape(4)),
        lambda x: np.sqrt(nnc.relu(2 * x + 1)),
        lambda x: (np.exp(x) @ x / 3)[0],
    ],
)
def test_no_mask_is_made_where_none_can_matter(function):
    assert not {"where_forward", "not_equal_forward"} & commands_for(function)


def test_a_share_too_small_for_float16_is_still_live():
    def rectified_mean(x):
        mean = nnc.reduce_mean(nnc.sqrt(x))
        return nnc.where(mean > 0, mean, 0) * 1024.0

    count = 2**25 + 2**20
    gradient = nnc.grad(rectified_mean)(np.broadcast_to(np.float16(4), count))
    assert gradient[0] == pytest.approx(1024 / count / 4, rel=0.01)
