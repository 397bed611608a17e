"""`to_torch` gives PyTorch's autograd and compiler a function that they can treat as their own."""

import numpy as np
import pytest
from onnx_models import loaded, model, node

import nnc

torch = pytest.importorskip("torch")


def random(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return (torch.rand(shape, generator=generator) + 0.5).to(dtype).requires_grad_()


@nnc.jit
def layer(x, weights, scale=1.0):
    y = np.exp(x @ weights["w"] * scale) / weights["b"]
    return {"y": y, "total": y.sum(), "best": y.argmax(axis=1)}


def program():
    graph = nnc.Graph()
    a, b = graph.input("a", ("n", 3), "float64"), graph.input("b", (3,), "float64")
    return graph.compile(y=nnc.ewlog(a * a + b))


def test_first_and_second_derivatives():
    divide, total = nnc.to_torch(nnc.ewdiv), nnc.to_torch("reduce_prod")
    jitted, compiled = nnc.to_torch(layer), nnc.to_torch(program())
    for function, shapes in [
        (divide, [(2, 3), (3,)]),
        (lambda x: divide(2, total(x, axes=(0,))), [(2, 3)]),
        (
            lambda x, w, b: (*jitted(x, {"w": w, "b": b}, scale=0.5).values(),),
            [(2, 3), (3, 2), (2,)],
        ),
        (lambda a, b: compiled(a=a, b=b)["y"], [(2, 3), (3,)]),
    ]:
        inputs = [random(*shape) for shape in shapes]
        assert torch.autograd.gradcheck(function, inputs)
        assert torch.autograd.gradgradcheck(function, inputs)


def test_a_loaded_model_trains_by_its_weights(tmp_path):
    linear = loaded(tmp_path, model([node("MatMul", "xw", "y")], w=np.ones((3, 1), "float32")))
    w, x = torch.tensor(linear.weights["w"], requires_grad=True), torch.ones(2, 3)
    nnc.to_torch(linear)(x=x, w=w)["y"].sum().backward()
    assert w.grad.tolist() == [[2], [2], [2]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_are_shared_and_not_copied(dtype):
    addresses = []
    command = nnc.register_command(inputs="x", outputs="y", name="spy", registry=nnc.Registry())(
        lambda: None
    )

    @nnc.register_backend(command)
    def kernel(inputs, outputs):
        addresses.extend([inputs[0].ctypes.data, outputs[0].ctypes.data])
        outputs[0][...] = inputs[0]

    x = random(4, 6, dtype=dtype)[1:, ::2]
    y = nnc.to_torch(command)(x)
    assert addresses == [x.data_ptr(), y.data_ptr()]
    assert torch.equal(x, y)
    with pytest.raises(nnc.GradientError, match="spy"):
        y.sum().backward()
    (gradient,) = torch.autograd.grad(nnc.to_torch(nnc.ewprod)(x, x).sum(), x)
    assert torch.equal(gradient, 2 * x)


def test_what_autograd_could_not_follow_is_refused():
    x, exp = random(3), nnc.to_torch(nnc.ewexp)
    with pytest.raises(nnc.ArgumentError, match="out="):
        exp(x, out=torch.empty(3, dtype=x.dtype))
    changed = x * 1
    y = exp(changed)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_unused_result_adds_nothing_to_a_gradient():
    x = torch.zeros(2, requires_grad=True)
    nnc.to_torch(lambda x: (3 * x, np.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_inside_one_compiled_graph():
    function = nnc.to_torch(layer)

    def step(x, w, b):
        results = function(x.sin(), {"w": w, "b": b}, scale=0.5)
        return results["y"].cos().sum() + results["total"]

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for rows in (2, 5, 7):
        inputs = random(rows, 3), random(3, 2), random(2)
        ours, expected = compiled(*inputs), step(*inputs)
        assert torch.equal(ours, expected)
        for pair in zip(*(torch.autograd.grad(y, inputs) for y in (ours, expected)), strict=True):
            assert torch.equal(*pair)
