"""The gradients of scatter_mul and scatter_div, and every scatter's higher derivatives."""

import numpy as np
import pytest
from sample_tensors import assert_same_bits

import nnc

NAMES = ["scatter_update", "scatter_add", "scatter_sub", "scatter_mul", "scatter_div"]


def gradients(name, g, target, indices, updates, dtype="float32"):
    g, target, updates = (np.array(x, dtype) for x in (g, target, updates))
    dtarget, _, dupdates = nnc.execute(f"{name}_backward", [g, target, indices, updates])
    assert dtarget.dtype == dupdates.dtype == dtype
    return dtarget.astype(float).tolist(), dupdates.astype(float).tolist()


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_zeros_and_duplicates(dtype):
    found = gradients("scatter_mul", [1, 2, 7], [5, 3, 9], [0, 1, 0, -3, 1], [2, 0, 0, 3, 0], dtype)
    assert found == ([0, 0, 7], [0, 0, 30, 0, 0])
    assert gradients("scatter_div", [1, 3], [8, 9], [0, 0], [2, 4], dtype) == (
        [0.125, 3],
        [-0.5, -0.25],
    )


def test_nothing_overflows_on_the_way():
    big, small = 2.0**800, 2.0**-800
    found = gradients("scatter_mul", [1], [1], [0] * 5, [big, big, 3, small, small], "float64")
    assert found == ([3], [3 * small, 3 * small, 1, 3 * big, 3 * big])
    found = gradients("scatter_mul", [1], [1], [0] * 4, [big, big, 0, 1], "float64")
    assert found == ([0], [0, 0, np.inf, 0])
    assert gradients("scatter_div", [1], [big], [0], [big], "float64") == ([small], [-small])


def test_only_the_needed_values_are_read():
    assert nnc.plan_backward("scatter_mul", "dtarget").reads == 0b1101
    g, spec = np.float32([[1, 2], [3, 4]]), nnc.TensorSpec((2, 2), "float32")
    dtarget, _, _ = nnc.execute("scatter_mul_backward", [g, spec, [1, 1], 3.0], 0b1)
    assert_same_bits(dtarget, np.float32([[1, 2], [27, 36]]))


def test_a_bad_index_leaves_the_gradients_unwritten():
    outputs = [np.zeros(2), None, np.zeros(1)]
    with pytest.raises(nnc.IndexRangeError, match="scatter_div_backward: input indices"):
        nnc.execute("scatter_div_backward", [np.ones(2), np.ones(2), [2], np.ones(1)], outputs)
    assert not outputs[0].any()


def test_an_overwritten_element_has_a_gradient_of_zero():
    graph = nnc.Graph()
    x = graph.input("x", (3,), "float32")
    y = nnc.scatter_update(x / np.float32([4, 0, 2]), [1], 0)
    dx = graph.compile(dx=graph.gradients(y, x))(x=np.ones(3, np.float32))["dx"]
    assert dx.tolist() == [0.25, 0, 0.5]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(2, 3, 2), (2,), ()])
def test_three_orders_against_pytorch(name, shape):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    indices = np.array([[0, 2, 0], [-3, 0, 2]])
    values = [random.uniform(0.5, 2, size) for size in ((3, 2), shape)]
    if name == "scatter_mul" and shape:
        values[1].flat[::4] = 0

    def one_by_one(target, updates):
        rows, updates = list(target), updates.expand(2, 3, 2).reshape(6, 2)
        combine = {"update": lambda _, u: u, "add": torch.add, "sub": torch.sub}
        combine |= {"mul": torch.mul, "div": torch.div}
        for index, update in zip(indices.flat, updates, strict=True):
            rows[index] = combine[name.removeprefix("scatter_")](rows[index], update)
        return torch.stack(rows)

    graph = nnc.Graph()
    ours = [graph.input("t", ("n", 2), "float64"), graph.input("u", shape, "float64")]
    theirs = [torch.tensor(value, requires_grad=True) for value in values]
    found, wanted = [nnc.get_command(name)(ours[0], indices, ours[1])], [one_by_one(*theirs)]
    for _ in range(3):
        found = graph.gradients(sum(nnc.reduce_sum((y + 1) * y) for y in found), ours)
        total = sum(((y + 1) * y).sum() for y in wanted)
        wanted = torch.autograd.grad(total, theirs, create_graph=True, materialize_grads=True)
        results = graph.compile(dt=found[0], du=found[1])(t=values[0], u=values[1])
        for result, expected in zip(results.values(), wanted, strict=True):
            np.testing.assert_allclose(result, expected.detach().numpy(), rtol=1e-10)
