"""Calling programs: inputs, the plan cache, threads, pickling and deep graphs."""

import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_graphs import assert_same_bits

import nnc

MOST_PLANS = 16


@pytest.fixture
def few_plans(monkeypatch):
    monkeypatch.setattr("nnc.graph.program.MOST_PLANS", MOST_PLANS)


@pytest.fixture
def program():
    graph = nnc.Graph()
    a, b = graph.input("a", ("n", 2), "float32"), graph.input("b", (1, 2), "float32")
    y = nnc.ewlog(nnc.ewexp(a) + b) / b
    da, db = graph.gradients(y, [a, b])
    return graph.compile(y=y, da=da, db=db)


def inputs_of(rows):
    a = np.random.default_rng(rows).uniform(-1, 1, (rows, 2)).astype(np.float32)
    return {"a": a, "b": np.float32([[1, 2]])}


def assert_same_results(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        assert_same_bits(actual[name], expected[name], name)


def test_a_named_dimension_differs_from_call_to_call(program):
    for rows in (1, 5, 0, 3, 5):
        a, b = (x.astype(np.float64) for x in inputs_of(rows).values())
        total = np.exp(a) + b
        db = (1 / total / b - np.log(total) / b**2).sum(0, keepdims=True)
        expected = [np.log(total) / b, np.exp(a) / total / b, db]
        for got, wanted in zip(program(**inputs_of(rows)).values(), expected, strict=True):
            np.testing.assert_allclose(got, wanted.astype(np.float32), atol=2e-6, strict=True)
    assert program.plans_cached == 4
    assert str(program.outputs["db"]) == "float32[1,2]"
    assert repr(program).startswith("<Program(a: float32[n,2], b: float32[1,2]) -> (y: ")


def test_constants_broadcast_against_a_named_dimension():
    graph = nnc.Graph()
    x = graph.input("X", (2, "n", 2), "float32")
    c0, c1, c2 = np.float32(1), np.float32([[[1, 2]]]), np.float32([[[1, 2]], [[3, 4]]])
    program = graph.compile(a=x + c0, b=x + c1, c=x + c2, d=c2 + x)
    for n in (1, 5, 3):
        x = np.arange(4 * n, dtype=np.float32).reshape(2, n, 2)
        assert_same_results(program(X=x), {"a": x + c0, "b": x + c1, "c": x + c2, "d": c2 + x})


class Subclass(np.ndarray):
    pass


def misaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        misaligned,
        lambda a: a.astype(">f4"),
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: a.view(Subclass),
        lambda a: pytest.importorskip("torch").from_numpy(a),
    ],
)
def test_inputs_of_any_layout_give_the_same_bits(program, convert):
    inputs = inputs_of(700)
    expected = program(**inputs)
    actual = program(**{name: convert(array) for name, array in inputs.items()})
    assert_same_results(actual, expected)
    assert {type(array) for array in actual.values()} == {np.ndarray}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"c": np.ones(2)}, nnc.ArgumentError, "no input 'c'; its inputs are: a, b"),
        ({"a": np.ones((3, 2))}, nnc.DTypeError, "input a: .* float32, but was given float64"),
        ({"a": np.ones((3, 2), bool)}, nnc.DTypeError, "input a"),
        ({"a": np.ones((3, 3), "f")}, nnc.ShapeError, r"input a: .*\('n', 2\), but .* \(3, 3\)"),
        ({"b": np.ones(2, "f")}, nnc.ShapeError, "input b"),
        ({"b": None}, nnc.DTypeError, "input b: expected a tensor"),
        ({"b": "text"}, nnc.DTypeError, "input b"),
        ({"b": np.ma.ones((1, 2), "f")}, nnc.DTypeError, "input b: masked"),
    ],
)
def test_bad_inputs_are_refused_even_with_a_plan_at_hand(program, change, error, message):
    program(**inputs_of(3))
    with pytest.raises(error, match=message):
        program(**inputs_of(3) | change)


def test_inputs_go_by_name_and_only_unused_ones_may_be_missing():
    graph = nnc.Graph()
    x, _ = graph.input("self", (), "int8"), graph.input("unused:0", ("n",), "int8")
    program = graph.compile(**{"a/b": -x})
    assert program(self=3) == program(**{"self": np.int8(3), "unused:0": []}) == {"a/b": -3}
    with pytest.raises(nnc.ArgumentError, match="needs input self"):
        program()
    with pytest.raises(nnc.ArgumentError, match="by name"):
        program(3)


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (1.5, nnc.DTypeError),
        ([1.5], nnc.DTypeError),
        (256, nnc.NumberRangeError),
        ([-1], nnc.NumberRangeError),
    ],
)
def test_numbers_and_lists_must_fit_an_integer_input(value, error):
    graph = nnc.Graph()
    program = graph.compile(y=-graph.input("x", np.shape(value), "uint8"))
    with pytest.raises(error, match="input x"):
        program(x=value)


def test_what_names_leave_open_is_checked_in_the_call():
    graph = nnc.Graph()
    a, b, c = (graph.input(name, (size,), "int32") for name, size in zip("abc", "nnm", strict=True))
    program = graph.compile(y=a + b + c)
    with pytest.raises(nnc.ShapeError, match=r"input b: .* n is 2 in input a"):
        program(a=[1, 2], b=[1], c=[1])
    with pytest.raises(nnc.ShapeError, match=r"ewsum_forward: .* does not broadcast"):
        program(a=[1, 2], b=[1, 2], c=[1, 2, 3])


def test_a_kernels_refusal_names_its_command():
    graph = nnc.Graph()
    program = graph.compile(y=nnc.scatter_add(np.zeros(3), graph.input("i", (), "int64"), 1))
    with pytest.raises(nnc.IndexRangeError, match="scatter_add_forward"):
        program(i=3)
    assert program(i=-1)["y"].tolist() == program(i=2)["y"].tolist() == [0, 0, 1]


def test_a_result_too_large_for_memory():
    graph = nnc.Graph()
    program = graph.compile(y=nnc.broadcast_to(graph.input("x", (), "float32"), (2**30, 2**28)))
    with pytest.raises(nnc.OutOfMemoryError):
        program(x=1)


def test_results_alias_nothing():
    graph = nnc.Graph()
    x, c = graph.input("x", (2,), "float32"), graph.constant(np.float32([5, 6]))
    y = -x
    program = graph.compile(a=x, b=nnc.ewsum(x), c=c, d=y, e=y, f=-x, g=nnc.ewsum(y))
    array = np.float32([1, 2])
    first, second = program(x=array), program(x=array)
    everything = [array, *first.values(), *second.values(), *program.definition.constants.values()]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(everything, 2))
    assert [result[0] for result in first.values()] == [1, 1, 5, -1, -1, -1, -1]
    assert all(result.flags.writeable for result in first.values())


def test_the_plan_cache_is_bounded(few_plans, program):
    for rows in range(3 * MOST_PLANS):
        assert program(**inputs_of(rows))["y"].shape == (rows, 2)
    assert program.plans_cached == MOST_PLANS


def test_more_inputs_than_a_signature_holds():
    graph = nnc.Graph()
    program = graph.compile(
        y=nnc.ewsum(*[graph.input(f"x{i}", ("n",), "int32") for i in range(1100)])
    )
    for n in (2, 3, 2):
        inputs = {f"x{i}": np.full(n, i, np.int32) for i in range(1100)}
        assert program(**inputs)["y"].tolist() == [sum(range(1100))] * n
    assert program.plans_cached == 2


def test_a_plain_call_runs_no_python(program):
    inputs, frames = inputs_of(8), []
    program(**inputs)
    sys.setprofile(lambda frame, event, _: frames.append(frame) if event == "call" else None)
    program(**inputs)
    sys.setprofile(None)
    assert not frames


def test_threads_share_a_program(few_plans, program):
    sizes = [*range(1, 2 * MOST_PLANS), *[60_000, 70_001] * 20] * 2
    alone = pickle.loads(pickle.dumps(program))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda rows: program(**inputs_of(rows)), sizes))
    finally:
        sys.setswitchinterval(interval)
    for rows, result in zip(sizes, results, strict=True):
        assert_same_results(result, alone(**inputs_of(rows)))
    assert program.plans_cached <= MOST_PLANS + 4  # each thread may add one more at once


def test_a_graph_10_000_nodes_deep_builds_differentiates_runs_and_pickles():
    graph = nnc.Graph()
    y = x = graph.input("x", (2,), "float64")
    for _ in range(5000):
        y = y * np.float64(1.0001) + x
    program = graph.compile(y=y, dx=graph.gradients(y, x))
    results = program(x=[1, 2])
    slope = 1.0001**5000 + (1.0001**5000 - 1) / 0.0001
    np.testing.assert_allclose([results["y"], results["dx"]], [[slope, 2 * slope], [slope] * 2])
    assert_same_results(pickle.loads(pickle.dumps(program))(x=[1, 2]), results)
