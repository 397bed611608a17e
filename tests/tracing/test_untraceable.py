"""What cannot be traced is an error that names the user's line and a remedy, never a constant."""

import math

import numpy as np
import pytest

import nnc

X = np.arange(1.0, 7).reshape(2, 3)


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x: x if x.sum() > 0 else -x, "np.where"),
        (lambda x: max(x[0, 0], 1), "np.where"),
        (lambda x: 1 in x[0], "np.where"),
        (lambda x: float(x[0, 0]), "static_argnums"),
        (lambda x: math.exp(x[0, 0]), "in place of math's"),
        (lambda x: x.sum().item(), "return the symbol"),
        (lambda x: f"{x.sum():.2f}", "return the symbol"),
        (lambda x: range(x.argmax()), "static_argnums"),
        (lambda x: np.asarray(x), "Leave out np.asarray"),
        (lambda x: np.array([x[0, 0], 1.0]), "np.stack"),
        (lambda x: np.sum([x, x]), "np.stack"),
        (lambda x: X[x.argmax(0)], "nnc.index_select"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: np.where(x > 0), "depends on values"),
        (lambda x: np.sort(x), "numpy.sort cannot be traced"),
        (lambda x: np.linalg.inv(x), "numpy.linalg.inv cannot be traced"),
        (lambda x: np.nextafter(x, 0), "nextafter cannot be traced"),
        (lambda x: np.frompyfunc(abs, 1, 1)(x), "cannot be traced"),
        (lambda x: np.subtract.reduce(x), "subtract.reduce cannot be traced"),
        (lambda x: np.sum(x, out=np.empty(())), "out="),
        (lambda x: np.exp(x, where=x > 0), "np.where"),
        (lambda x: x.ravel("F"), "order="),
        (lambda x: np.gradient(x, edge_order=2), "edge_order"),
        (lambda x: np.pad(x, 1, "mean"), "the mode 'mean'"),
        (lambda x: x[2], "out of range"),
        (lambda x: x[[0], [3]], "out of range"),
        (lambda x: x[0, 0, 0], "too many"),
        (lambda x: x[0.5], "must be an integer"),
        (lambda x: x.sum(2), "out of range"),
        (lambda x: len(x.sum()), "no length"),
    ],
)
def test_the_error_names_the_line_and_the_remedy(function, remedy):
    with pytest.raises(nnc.Error) as caught:
        nnc.jit(function)(X)
    # The quoted line of this table holds the remedy too, so it does not count.
    assert remedy in str(caught.value).partition("\n  at ")[0]
    assert f"{__file__}:{function.__code__.co_firstlineno}: (lambda x:" in str(caught.value)


def test_a_librarys_function_is_named():
    special = pytest.importorskip("scipy.special")
    with pytest.raises(nnc.GraphError, match="scipy's softmax computes at once"):
        nnc.jit(lambda x: special.softmax(x))(X)


def test_a_traced_index_past_its_own_axis_is_refused_when_it_runs():
    f = nnc.jit(lambda x, i, j: x[i, j])
    assert f(X, 0, -1) == 3
    with pytest.raises(nnc.IndexRangeError):
        f(X, 0, 3)


@pytest.mark.parametrize(
    "use",
    [
        lambda leaked: leaked * X,
        lambda leaked: np.exp(leaked),
        lambda leaked: nnc.ewexp(leaked),
        lambda leaked: nnc.jit(np.exp)(leaked),
        lambda leaked: nnc.jit(lambda x: x * leaked)(X),
        lambda leaked: nnc.jit(lambda: leaked)(),
        lambda leaked: nnc.grad(lambda x: np.sum(x * leaked))(X),
        lambda leaked: bool(leaked > 0),
    ],
)
@pytest.mark.parametrize("argument", [X, 2.0])
def test_a_symbol_that_leaks_out_of_its_trace_is_refused(use, argument):
    stash = []
    nnc.jit(stash.append)(argument)
    with pytest.raises(nnc.GraphError, match=r"(?s)has leaked.*test_untraceable"):
        use(stash[0])


def test_a_step_that_stores_its_result_is_not_silently_repeated():
    state = {"w": X}

    @nnc.jit
    def step(x):
        state["w"] = state["w"] - x
        return state["w"]

    step(X)
    with pytest.raises(nnc.GraphError, match="has leaked"):
        step(X)
