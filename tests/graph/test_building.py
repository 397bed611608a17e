"""Symbols, constants, and the refusals at the line that makes a node."""

import copy

import numpy as np
import pytest

import nnc
from nnc.graph import nodes


@pytest.fixture
def graph():
    return nnc.Graph()


def test_operators_and_functions_infer_specs(graph):
    a = graph.input("a", ("n", 2), "float16", format="NHWC")
    y = -(np.ones((3, 1, 1), np.float32) * a - 1) / nnc.ewexp(a)
    assert y.spec == nnc.TensorSpec((3, "n", 2), "float32", "NHWC")
    assert (y.shape, y.dtype, y.ndim) == ((3, "n", 2), "float32", 3)
    assert repr(y) == "<Symbol float32[3,n,2]@NHWC>"


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x + 2,
        lambda x: 2 + x,
        lambda x: x - 2,
        lambda x: 2 - x,
        lambda x: x * 2.5,
        lambda x: np.float32(2) * x,
        lambda x: x / 2,
        lambda x: np.arange(3) / x,
        lambda x: [1, 2, 3] - x,
        lambda x: -x,
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_operators_mean_what_they_do_in_numpy(graph, compute, dtype):
    x = np.array([1, 3, 7], dtype)
    program = graph.compile(y=compute(graph.input("x", (3,), dtype)))
    np.testing.assert_array_equal(program(x=x)["y"], compute(x), strict=True)


def test_python_numbers_stay_weak(graph):
    half, small = graph.input("half", (), "float16"), graph.input("small", (), "int8")
    tenth = graph.constant(0.1)
    outputs = {
        "a": half * tenth,
        "b": small + 100,
        "c": small * tenth,
        "d": tenth,
        "e": half * -0.0,
    }
    results = graph.compile(**outputs, f=half * 0.0)(half=3, small=100)
    assert [str(array.dtype) for array in results.values()][:4] == [
        "float16",
        "int8",
        "float64",
        "float64",
    ]
    assert [results[name] for name in "abcd"] == [np.float16(3) * 0.1, -56, 10.0, 0.1]
    assert np.signbit([results["e"], results["f"]]).tolist() == [True, False]


def test_a_number_that_does_not_fit_is_refused_at_its_line(graph):
    x = graph.input("x", (), "int8")
    x + 127
    with pytest.raises(nnc.NumberRangeError, match="ewsum_forward: input x1: the number 128"):
        x + 128


def test_constants_are_snapshots(graph):
    x, array = graph.input("x", (2,), "float32"), np.float32([1, 2])
    first, again = x + array, x * array
    array[0] = 10
    program = graph.compile(first=first, again=again, later=x + array)
    array[1] = 20
    results = program(x=[1, 1])
    assert [values.tolist() for values in results.values()] == [[2, 3], [1, 2], [11, 3]]
    assert len(program.definition.constants) == 2
    assert array.flags.writeable


def test_a_constant_may_have_any_layout(graph):
    x = graph.input("x", (), "float32")
    array = np.arange(6, dtype=">f4").reshape(2, 3).T
    results = graph.compile(y=x + array, z=x * array)(x=2)
    np.testing.assert_array_equal(results["y"], array + 2)
    np.testing.assert_array_equal(results["z"], array * 2)


def test_execute_takes_symbols_none_and_specs(graph):
    g, b = graph.input("g", ("n",), "float32"), graph.input("b", ("n",), "float32")
    da, db = nnc.execute("ewdiv_backward", [g, nnc.TensorSpec((1,), "float32"), b])
    (copy,) = nnc.execute("ewsum_backward", [1.0, nnc.TensorSpec(("n", "n"), "float32"), g], 1)
    assert db is None
    results = graph.compile(da=da, copy=copy)(g=[1, 1, 1], b=[1, 2, 4])
    assert results["da"].tolist() == [1.75]
    assert results["copy"].tolist() == [[1] * 3] * 3
    with pytest.raises(nnc.TensorError, match="values of input b are needed"):
        nnc.execute("ewdiv_backward", [g, None, b.spec])


def test_several_outputs_and_parameters(graph):
    x = np.arange(6.0).reshape(2, 3)
    s, u, vh = nnc.svd(graph.input("x", ("r", "c"), "float64"), compute_uv=True)
    results = graph.compile(s=s, u=u, vh=vh, total=nnc.reduce_sum(s, [0], keepdims=True))(x=x)
    np.testing.assert_allclose(results["u"] * results["s"] @ results["vh"], x, atol=1e-12)
    assert results["total"].tolist() == [results["s"].sum()]
    assert nnc.noop(s) is None


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda g, x: x + np.ones(3), nnc.ShapeError, "ewsum_forward: input x1 has shape"),
        (lambda g, x: x * "text", nnc.DTypeError, "ewprod_forward: input x1: expected an array"),
        (lambda g, x: x - 1j, nnc.DTypeError, "ewsub_forward: input b"),
        (lambda g, x: nnc.ewsub(x), nnc.MaskError, "ewsub_forward"),
        (lambda g, x: nnc.reduce_sum(x, axes=2), nnc.ShapeError, "no axis 2"),
        (lambda g, x: nnc.reduce_sum(x, axle=0), nnc.ArgumentError, "reduce_sum_forward: no par"),
        (lambda g, x: nnc.ewexp(x, out=np.ones(2)), nnc.ArgumentError, "out="),
        (lambda g, x: x + nnc.Graph().input("z", (), "int8"), nnc.GraphError, "another graph"),
        (lambda g, x: bool(x), nnc.GraphError, "no values"),
        (lambda g, x: np.asarray(x), nnc.GraphError, "no values"),
        (lambda g, x: g.input("x", (), "int8"), nnc.GraphError, "already has"),
        (lambda g, x: g.input("", (), "int8"), nnc.ArgumentError, "name"),
        (lambda g, x: g.input("z", (-1,), "int8"), nnc.ShapeError, "input z"),
        (lambda g, x: g.input("z", (), "complex64"), nnc.DTypeError, "input z"),
        (lambda g, x: g.constant(None), nnc.ArgumentError, "needs values"),
        (lambda g, x: g.compile(), nnc.GraphError, "at least one"),
        (lambda g, x: g.compile(x=-x), nnc.GraphError, "names an input"),
        (lambda g, x: g.compile(y=np.ones(2)), nnc.ArgumentError, "output y must be a symbol"),
        (lambda g, x: nnc.Graph().compile(y=x), nnc.GraphError, "another graph"),
    ],
)
def test_mistakes_are_refused_and_the_graph_stays_usable(graph, mistake, error, message):
    x = graph.input("x", ("n", 2), "float32")
    with pytest.raises(error, match=message):
        mistake(graph, x)
    assert graph.compile(y=x + 1)(x=[[1, 2]])["y"].tolist() == [[2, 3]]


def test_a_copy_of_a_graph_goes_on_growing(graph):
    y = copy.deepcopy(graph.input("x", (), "int8") + 1)
    assert y.graph.compile(y=y * 2 + 1)(x=1) == {"y": 5}
    assert len(graph.nodes) == 1


def test_the_limit_of_nodes(graph):
    assert nodes.MAX_NODES == 1_000_000
    x = graph.input("x", (), "float32")
    y = -x
    graph.nodes *= nodes.MAX_NODES - 2
    y = -y
    with pytest.raises(nnc.LimitError, match="1,000,000 nodes"):
        graph.gradients(y, [x])
    y = -y  # the failed gradient gave its node back
    with pytest.raises(nnc.LimitError, match=r"ewneg_forward: .* 1,000,000 nodes"):
        nnc.ewneg(y)


def test_constants_and_parameters_keep_their_bits_when_subnormals_are_flushed():
    torch = pytest.importorskip("torch")
    tiny, narrow = 5e-324, np.float32(-(2.0**-140))

    def build():
        graph = nnc.Graph()
        x = graph.input("x", (), "float64")
        results = [x + 0.0, x + tiny, x + np.float64(0), x + np.float64(tiny)]
        results += [graph.gradients(x, x, seed) for seed in (0.0, tiny)]
        results += [nnc.fill(x, value=value) for value in (0.0, tiny, narrow)]
        return graph.compile(**dict(zip("abcdefghi", results, strict=True)))(x=0)

    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        results = build()
    finally:
        torch.set_flush_denormal(False)
    assert list(results.values()) == [0, tiny] * 4 + [-(2.0**-140)]


def test_a_program_takes_symbols():
    inner = nnc.Graph()
    a, b = inner.input("a", ("n", 2), "float32"), inner.input("b", ("n", 1), "float32")
    program = inner.compile(y=(a * b + np.float32([1, 2])).reshape(2 * a.shape[0]))

    graph = nnc.Graph()
    x = graph.input("x", ("rows", 2), "float32")
    y = program(a=x, b=x[:, :1])["y"]
    assert y.shape == (2 * x.shape[0],)
    fixed = program(a=graph.constant(np.ones((1, 2), np.float32)), b=[[5]])["y"]
    results = graph.compile(y=y, dx=graph.gradients(y, x), fixed=fixed)(x=[[3, 4]])
    assert [r.tolist() for r in results.values()] == [[10, 14], [[10, 3]], [6, 7]]
    for inputs, error, message in [
        ({"a": x}, nnc.ArgumentError, "needs input b"),
        ({"a": x, "b": x}, nnc.ShapeError, "input b: it is declared with shape"),
        ({"a": x.astype("float64"), "b": x}, nnc.DTypeError, "input a: it is declared as float32"),
        ({"a": x, "b": b}, nnc.GraphError, "input b is a symbol of another graph"),
    ]:
        with pytest.raises(error, match=message):
            program(**inputs)
