"""`+=` and item assignment give what NumPy gives, or are refused."""

import numpy as np
import pytest

import nnc

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def run(code, x):
    """The variables after some statements, which are the body of a function."""
    namespace = {"np": np}
    exec(f"def f(x):\n    {code}\n    return dict(locals())", namespace)
    return namespace["f"](x)


@pytest.mark.parametrize(
    "code",
    [
        "total = 0; total += x; total *= 2",
        "total = x.sum(); before = total; total += 1",
        "total = np.zeros((3, 4)); total += x[0]; total -= x",
        "total = np.ones(4, np.float16); total *= x[1]",
        "totals = [np.zeros(4)]; totals[0] += x[0]; totals = totals[0]",
        "y = x * 2; alias = y; y += 1; y **= 2; y /= np.float64(3)",
        "y = x.copy(); before = y.copy(); y[0] = 1; y[1:, ::2] = x[0, :2]; y[-1, -1] = x.sum()",
        "y = +x; y[0] += 1; y[:, 1] *= y[:, 2]; y[1, 1] -= 2; y[None, 2] = x[None, None, 0]",
        "y = +x; row = y[0]; part = row[1:]; part += 5; y *= 2",
        "y = +x; element = y[0, 0]; rows = y[[0, 1]]; y += 1; rows -= 1",
        "y = +x; y[1:] = y[:-1]; y[:, ::-1] += y",
        "y = +x; y[[0, 2, 0]] = x; y[[0, 1], [1, 2]] = -1; y[:, [3]] = 7; y[[1, 1]] += 1",
        "y = +x; y[y > 5] = 0; y[x[:, 0] > 5] = x.max(); y[np.eye(3, 4, dtype=bool)] = [7, 8, 9]",
        "y = +x; y[x.argmax(0)] = 0; y[0, x[0].argmin()] = 5",
        "y = x.astype(int); y[0] = 2.7; y[1] = x[2] / 3; y //= 2",
        "y = np.zeros((2, 4), like=x); y[0] = x[1]; y[...] += 1; z = +y; z.fill(3)",
        "y = +x; np.fill_diagonal(y, 0); z = np.diag(x[0]); z += 1; np.fill_diagonal(z, x[0, :3])",
        "y = (x * 2).reshape(-1); y += 1",
        "y = +x; np.multiply(x, 3, out=y[:, :]); np.exp(-y, out=y)",
        "y = +x; np.add.at(y, [0, 0, 1], x); np.subtract.at(y, ([0, 0], [1, 1]), 2)",
        "y = +x; first, second = np.split(y, 2, 1); second += first; np.flip(y, 0)[0] = 0",
        "y = +x; copies = np.stack([y])[0], np.roll(y, 0), y.astype(y.dtype); y += 1; copies = sum(copies)",  # noqa: E501
    ],
)
def test_it_agrees_with_numpy(code):
    results = nnc.jit(lambda x: run(code, x))(X)
    for name, expected in run(code, X.copy()).items():
        assert results[name].dtype == expected.dtype, name
        np.testing.assert_allclose(results[name], expected, 1e-6, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x += 1", "an argument cannot change"),
        ("x[0] = 1", "an argument cannot change"),
        ("y = x.T; y *= 2", "an argument cannot change"),
        ("y = +x; flat = y.ravel(); y += 1", "shares memory"),
        ("y = +x[:, 1:]; np.einsum('ii->i', y)[:] += 1", "shares memory"),
        ("y = +x; z = y.T; z[0] = 1", "shares memory"),
        ("y = np.zeros(4); alias = y; y += x[0]", "something else refers to"),
        ("y = np.zeros(4); view = y[:2]; y += x[0]", "something else refers to"),
        ("y = np.zeros((3, 4)); y[0] += x[0]", "like=symbol"),
        ("y = np.zeros(4); np.add(y, x[0], out=y)", "something else refers to"),
        ("y = np.zeros(4); y[:] = x[0]", "like=symbol"),
        ("y = np.zeros(4); np.add.at(y, [0], x[0, :1])", "like=symbol"),
        ("y = np.zeros(4, int); y += x[0]", "cannot be written into int64"),
        ("y = +x[0]; y += x", "does not broadcast"),
        ("y = +x; y[0] = x", "does not broadcast"),
        ("y = x.astype(np.uint8); y[0] = 300", "does not fit"),
        ("y = x.astype(np.uint8); y[:1] = [300]", "does not fit"),
        ("y = +x; y[y > 0] *= 2", "np.where"),
    ],
)
def test_the_rest_is_refused(code, message):
    with pytest.raises(nnc.Error, match=message):
        nnc.jit(lambda x: run(code, x))(X)


def test_an_array_accumulates_a_traced_number():
    results = nnc.jit(lambda x: run("total = np.ones(2, np.float32); total += x", x))(0.5)
    np.testing.assert_array_equal(results["total"], np.float32([1.5, 1.5]), strict=True)


def test_gradients_follow_assignments():
    def f(x):
        y = x * x
        y[0] = 3 * x[1]
        y[2] *= x[2]
        return y.sum()

    assert nnc.grad(f)(np.array([1.0, 2.0, 3.0])).tolist() == [0, 7, 27]


def test_in_a_graph_built_by_hand_the_operator_only_binds_the_name():
    graph = nnc.Graph()
    x = y = graph.input("x", (3, 4), "float32")
    y += 1
    results = graph.compile(same=x, more=y)(x=X)
    np.testing.assert_array_equal(list(results.values()), [X, X + 1])


def test_an_array_that_a_caller_holds_does_not_accumulate():
    def add_to(total, x):
        total += x

    def f(x):
        total = np.zeros(4)
        add_to(total, x[0])
        return total

    with pytest.raises(nnc.Error, match="something else refers to"):
        nnc.jit(f)(X)
