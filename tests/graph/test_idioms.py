"""The idioms that overflow are replaced by commands that do not."""

import numpy as np
import pytest

import nnc


def run(function, x, dtype="float32", stabilize=True):
    """The function's value and gradient in a graph, and the forward commands that they use."""
    x = np.asarray(x, dtype)
    graph = nnc.Graph(stabilize=stabilize)
    symbol = graph.input("x", x.shape, dtype)
    y = function(symbol)
    program = graph.compile(y=y, dx=graph.gradients(y, symbol))
    names = {node.command.stem for node in graph.compile(y=y).definition.nodes}
    return *program(x=x).values(), names


@pytest.mark.parametrize(
    "softplus",
    [
        lambda x: nnc.ewlog(1 + nnc.ewexp(x)),
        lambda x: np.log(np.exp(x) + 1.0),
        lambda x: np.log(np.float32(1) + np.exp(x)),
        lambda x: np.log(np.ones_like(x) + np.exp(x)),
        lambda x: np.log1p(np.exp(x)),
    ],
)
def test_softplus_is_right_at_90(softplus):
    y, dx, _ = run(softplus, [90, -90])
    assert (y[0], dx[0]) == (90, 1)
    assert y[1] == dx[1] == np.float32(np.exp(-90.0))


@pytest.mark.parametrize(
    "sigmoid",
    [
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: 1.0 / (np.exp(-1 * x) + 1),
        lambda x: nnc.ewdiv(None, 1 + np.exp(-x)),
        lambda x: np.reciprocal(1 + np.exp(-x)),
        lambda x: np.exp(x) / (1 + np.exp(x)),
        lambda x: np.exp(x + 0) / (np.exp(x + 0) + 1),
        nnc.sigmoid,
    ],
)
def test_the_sigmoid_and_its_log(sigmoid):
    y, dx, _ = run(sigmoid, [-60, -200, 200])
    assert dx == pytest.approx([8.756511e-27, 0, 0], rel=1e-6, abs=0)
    assert y[1:].tolist() == [0, 1]
    y, dx, _ = run(lambda x: np.log(sigmoid(x)), [-200, 200])
    assert (y.tolist(), dx.tolist()) == ([-200, 0], [1, 0])
    assert not np.signbit(y[1])


def test_the_log_of_two_exponentials():
    y, dx, _ = run(lambda x: np.log(np.exp(x) + np.exp(x[::-1] * 0)), [300, -300])
    assert (y.tolist(), dx.tolist()) == ([300, 0], [1, 0])


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
def test_the_log_of_summed_exponentials(axis, keepdims):
    def function(x):
        return np.log(np.exp(x).sum(axis, keepdims=keepdims))

    x = np.random.default_rng(0).integers(0, 9, (2, 3, 4))
    y, dx, _ = run(function, x + 500)
    assert y.shape == np.shape(function(x))
    assert np.allclose(y, function(x) + 500)
    assert np.allclose(dx, np.exp(x) / np.exp(x).sum(axis, keepdims=True))


@pytest.mark.parametrize(
    "softmax",
    [
        lambda x: np.exp(x) / np.sum(np.exp(x)),
        lambda x: np.exp(x) / np.sum(np.exp(x), axis=0),
        lambda x: (e := np.exp(x)) / e.sum(-1, keepdims=True),
        lambda x: (e := np.exp(x)) / e.sum(1)[:, None],
        lambda x: np.exp(x / 2) / np.exp(x / 2).sum((0, 2), keepdims=True),
    ],
)
def test_the_softmax_and_its_log(softmax):
    x = np.random.default_rng(0).integers(0, 9, (3, 3, 3))
    y, dx, _ = run(softmax, x + 500)
    assert np.allclose(y, softmax(x))
    assert np.allclose(dx, 0, atol=1e-6)
    y, dx, _ = run(lambda x: np.log(softmax(x)), x * 30)
    assert np.allclose(y, np.log(softmax(x * 30)), atol=1e-6)
    assert np.isfinite(dx).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.exp(x) / np.exp(x).sum(1),
        lambda x: np.exp(x) / np.exp(2 * x).sum(),
        lambda x: np.exp(x) / (1 + np.exp(-x)),
        lambda x: np.log(2 + np.exp(x)),
        lambda x: np.log(nnc.ewsum(1, np.exp(x), x)),
        lambda x: np.log(np.exp(x) + x),
        lambda x: 2 / (1 + np.exp(-x)),
    ],
)
def test_what_only_resembles_an_idiom_stays(function):
    x = [[1, 2], [3, 5]]
    assert run(function, x)[2] == run(function, x, stabilize=False)[2]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16", "float32"])
@pytest.mark.parametrize("one", [1, np.float64(1), np.ones((2, 1), np.float32)])
def test_types_and_shapes_are_those_of_the_idiom(dtype, one):
    x = np.array([0, 1, 3], dtype)
    for idiom in (
        lambda x: nnc.ewlog(nnc.ewsum(one, nnc.ewexp(x))),
        lambda x: nnc.ewdiv(one, nnc.ewsum(1, nnc.ewexp(x))),
    ):
        graph = nnc.Graph()
        y, expected = graph.compile(y=idiom(graph.input("x", ("n",), dtype)))(x=x)["y"], idiom(x)
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
        assert np.allclose(y, expected, rtol=2e-3 if dtype == "float16" else 1e-6)


def test_a_gradient_by_an_inner_term_stays_right():
    graph = nnc.Graph()
    x, one = graph.input("x", (2,), "float32"), graph.constant(np.float32([1, 1]))
    e = np.exp(x)
    total = one + e
    y = np.log(total) + 2 * e * np.float32([1, 0])
    found = graph.gradients(y, [e, total, one])
    softplus = np.log(total)
    dx, de = graph.gradients(softplus, [x, e])
    (tangent,) = graph.jvp([softplus], [e], [1])
    outputs = dict(zip("abcdef", [*found, dx, de, tangent], strict=True))
    results = [r.tolist() for r in graph.compile(**outputs)(x=[0, 90]).values()]
    assert results == [[2.5, 0], [0.5, 0], [0.5, 0], [0.5, 1], [0.5, 0], [0.5, 0]]


def test_stabilize_can_be_turned_off_and_a_program_is_never_rewritten(tmp_path):
    assert run(lambda x: np.log(1 + np.exp(x)), 90, stabilize=False)[0] == np.inf
    graph = nnc.Graph(stabilize=False)
    program = graph.compile(y=np.log(1 + np.exp(graph.input("x", (), "float32"))))
    assert run(lambda x: program(x=x)["y"], 90)[0] == np.inf
    pytest.importorskip("onnx")
    program.save(tmp_path / "plain.onnx")
    assert nnc.load(tmp_path / "plain.onnx")(x=90)["y"] == np.inf


@pytest.mark.parametrize("stabilize", [True, False])
def test_a_definition_has_its_own_setting_in_any_graph(stabilize):
    options = {"name": "soft", "stabilize": stabilize, "registry": nnc.Registry()}
    soft = nnc.define(lambda x: np.log(1 + np.exp(x)), **options)
    expected = 90 if stabilize else np.inf
    assert soft(np.float32(90)) == run(soft, 90, stabilize=not stabilize)[0] == expected


def test_an_idiom_does_not_reach_out_of_a_definition_into_a_plain_graph():
    ending = nnc.define(lambda e: np.log(1 + e), name="ending", registry=nnc.Registry())
    assert run(lambda x: ending(np.exp(x)), 90, stabilize=False)[0] == np.inf
