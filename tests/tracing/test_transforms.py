"""`grad`, `value_and_grad`, `vjp` and `jvp`: their conventions, and how they nest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnc
from nnc.graph.tracing import sharing

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(params=["bare", "jitted"])
def wrap(request):
    return nnc.jit if request.param == "jitted" else lambda f: f


def test_gradients_have_their_arguments_trees_and_types(wrap):
    def loss(p, scale):
        return np.sum(p["w"] * p["w"]) * scale + p["rest"][0]

    p = {"w": X.astype(np.float32), "rest": (2.0, None, [np.ones(2, np.float16)])}
    expected = {"w": p["w"] * 6, "rest": (np.array(1.0), None, [np.zeros(2, np.float16)])}
    assert repr(wrap(nnc.grad(loss))(p, 3)) == repr(expected)


def test_argnums_and_aux(wrap):
    def f(a, b, *, c):
        return a * b * c, {"sum": a + b, "note": "text"}

    assert wrap(nnc.grad(f, 1, has_aux=True))(2.0, 3.0, c=5.0) == (10, {"sum": 5, "note": "text"})
    (value, aux), gradients = wrap(nnc.value_and_grad(f, (-1, 0), True))(2.0, 3.0, c=5.0)
    assert (value, aux["sum"], gradients) == (30, 5, (10, 15))


def test_one_array_in_two_places_has_two_gradients(wrap):
    da, db = wrap(lambda x: nnc.grad(lambda a, b: np.sum(a * b * b), (0, 1))(x, x))(X)
    assert_array_equal([da, db], [X * X, 2 * X * X])


def test_any_order(wrap):
    f = lambda x: x * x * x * x  # noqa: E731
    for expected in [32, 48, 48, 24, 0, 0]:
        f = nnc.grad(f)
        assert wrap(f)(2.0) == expected


def test_levels_do_not_mix(wrap):
    def forward(f):
        return lambda x: nnc.jvp(f, (x,), (1.0,))[1]

    def by_pullback(f):
        return lambda x: nnc.vjp(f, x)[1](1.0)[0]

    for outer in nnc.grad, forward, by_pullback:
        for inner in nnc.grad, forward, by_pullback:
            assert wrap(outer(lambda x, d=inner: x * d(lambda y: x + y)(1.0)))(1.0) == 1
            assert wrap(outer(lambda x, d=inner: x * d(lambda y: x * y)(x)))(3.0) == 6


def test_a_hessian_vector_product_by_both_routes(wrap):
    def f(x):
        return np.sum(np.exp(x)) * np.sum(x)

    v = np.array([1.0, -1.0, 2.0])
    hessian = np.diag(np.exp(X) * X.sum()) + np.exp(X) + np.exp(X)[:, None]
    assert_allclose(wrap(lambda x, v: nnc.jvp(nnc.grad(f), (x,), (v,))[1])(X, v), hessian @ v)
    assert_allclose(wrap(nnc.grad(lambda x, v: np.sum(nnc.grad(f)(x) * v)))(X, v), hessian @ v)


def test_jvp_and_vjp_take_trees_with_keys_in_any_order():
    def f(p):
        return {"product": p["a"] * p["b"], "count": np.arange(2)}, "aux"

    p = {"a": X, "b": 2.0}
    y, tangent, aux = nnc.jvp(f, (p,), ({"b": 1.0, "a": np.ones(3)},), has_aux=True)
    assert_array_equal([y["product"], tangent["product"]], [2 * X, X + 2])
    assert (tangent["count"].tolist(), aux) == ([0, 0], "aux")
    y, pull_back, aux = nnc.vjp(f, p, has_aux=True)
    (gradient,) = pull_back({"count": np.zeros(2), "product": X})
    assert (gradient["a"].tolist(), gradient["b"], aux) == ([2, 4, 6], 14, "aux")


def test_a_pullback_keeps_the_values_of_its_own_call():
    x, w = X.copy(), X.copy()
    _, pull_back = nnc.vjp(lambda x: x * x * w, x)
    x[:] = w[:] = 0
    for row in np.eye(3):
        assert_array_equal(pull_back(row)[0], 2 * X * X * row)
    assert_array_equal(nnc.grad(lambda g: np.sum(pull_back(g)[0]))(X), 2 * X * X)


def test_a_bare_gradient_runs_the_function_at_each_call_and_compiles_twice_at_most(monkeypatch):
    compilations, compile_computation = [], sharing.compile_computation
    monkeypatch.setattr(
        sharing, "compile_computation", lambda c: compilations.append(c) or compile_computation(c)
    )
    for step in range(2, 7):
        data = X * step
        gradient = nnc.grad(lambda x, d, s: np.sum(x * np.sort(d)) * s * d.max())(X, data, step / 8)
        assert_allclose(gradient, data * step / 8 * data.max(), rtol=1e-15)
    assert len(compilations) <= 2


def test_transforms_add_to_a_users_graph():
    graph = nnc.Graph()
    x = graph.input("x", ("n",), "float64")
    program = graph.compile(
        direct=nnc.grad(lambda v: np.sum(v * v))(x),
        closed=nnc.grad(lambda s: np.sum(s * s * x))(2.0),
        jitted=nnc.jit(lambda s: s * x)(3.0),
        pulled=nnc.vjp(lambda s: s * x, 2.0)[1](x)[0],
    )
    assert [value.tolist() for value in program(x=X).values()] == [[2, 4, 6], 24, [3, 6, 9], 14]


def test_stop_gradient_and_constants_give_zero(wrap):
    assert wrap(nnc.grad(lambda x: x * nnc.stop_gradient(x)))(3.0) == 3
    assert wrap(nnc.grad(lambda x: 1.5))(3.0) == 0


def test_a_commands_parameter_may_change_without_a_new_trace():
    f = nnc.jit(lambda w, g, m, lr: nnc.sgd(g, w, m, lr=lr * 0.5)[0])
    for lr in [0.5, 0.25, 0.125]:
        assert_array_equal(f(X, X, X * 0, lr), X - 0.5 * lr * X)
    assert f.traces == 1


def test_a_parameter_may_be_all_that_is_traced():
    f = nnc.jit(lambda slope: nnc.leaky_relu(-X, slope))
    for slope in [0.5, 0.25]:
        assert_array_equal(f(slope), -slope * X)


def test_stabilize_can_be_turned_off():
    def softplus(x):
        return np.log(1 + np.exp(x))

    x = np.float32(90)
    assert nnc.jit(nnc.value_and_grad(softplus))(x) == (90, 1)
    plain = nnc.jit(softplus, stabilize=False)
    assert plain(x) == np.inf
    assert nnc.jit(lambda x: (plain(x), softplus(x + 1)))(x) == (np.inf, 91)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nnc.grad(lambda x: x)(X), nnc.GradientError, r"one float, not float64\[3\]"),
        (lambda: nnc.grad(lambda x: (x, x))(1.0), nnc.GradientError, "has_aux"),
        (lambda: nnc.grad(lambda x: x)(3), nnc.GradientError, "3.0 for 3"),
        (lambda: nnc.grad(lambda x: x, has_aux=True)(3.0), nnc.ArgumentError, "a pair"),
        (lambda: nnc.grad(lambda x: x)(x=3.0), nnc.ArgumentError, "0 positional"),
        (lambda: nnc.grad(lambda x: x, (0, -1))(3.0), nnc.ArgumentError, "twice"),
        (lambda: nnc.grad(3.0), nnc.ArgumentError, "expected a function"),
        (lambda: nnc.jvp(np.exp, X, X), nnc.ArgumentError, "tuples"),
        (lambda: nnc.jvp(np.exp, (X,), (X, X)), nnc.ArgumentError, "nested as"),
        (lambda: nnc.jvp(np.exp, (X,), (X[:1],)), nnc.ShapeError, r"shape \(3,\)"),
        (lambda: nnc.vjp(np.exp, X)[1](1.0), nnc.ShapeError, r"shape \(3,\)"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
