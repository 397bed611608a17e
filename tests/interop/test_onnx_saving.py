"""What is saved passes ONNX's checker, loads to the same bits, and means the same elsewhere."""

import enum
import errno
import math
import os
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import in_onnx_runtime, loaded, model, node, operators, saved
from random_graphs import random_arrays, random_graph
from sample_tensors import assert_same_bits, ordinary
from valid_calls import ELEMENTWISE, SCATTERS, forward_calls

import nnc
from nnc.interop.onnx import values as onnx_values

FORWARD = (*ELEMENTWISE, "reduce_sum", "broadcast_to", *SCATTERS)


def round_trip(folder, program, registry=None, **inputs):
    """Returns the saved model."""
    found = saved(folder, program)
    again = loaded(folder, found, registry=registry or nnc.Registry())
    assert list(again.inputs.items()) == list(program.inputs.items())
    assert list(map(str, again.outputs.values())) == list(map(str, program.outputs.values()))
    actual, expected = again(**inputs), program(**inputs)
    assert list(actual) == list(expected)
    for name in expected:
        assert_same_bits(actual[name], expected[name])
    return found


def built(function, **arrays):
    graph = nnc.Graph()
    symbols = [graph.input(name, x.shape, x.dtype) for name, x in arrays.items()]
    return graph.compile(y=function(*symbols))


def assert_onnx_runtime_agrees(found, program, inputs, tolerance):
    theirs = in_onnx_runtime(found, **inputs)
    for name, ours in program(**inputs).items():
        np.testing.assert_allclose(theirs[name], ours, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", FORWARD)
@settings(max_examples=30)
@given(data=st.data())
def test_any_call_and_its_gradients(name, data, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    kinds = nnc.FLOATS if name == "scatter_div" else ("float32", "float64", *nnc.NUMBERS)
    dtype = data.draw(st.sampled_from(kinds))
    call = data.draw(forward_calls(name, dtype))
    graph, inputs, operands = nnc.Graph(), {}, []
    for slot, array in enumerate(call.inputs):
        if slot and data.draw(st.booleans()):
            operands.append(array)
        else:
            inputs[f"x{slot}"] = array
            operands.append(graph.input(f"x{slot}", array.shape, array.dtype))
    y = call.run(operands)
    program = graph.compile(y=y)
    found = round_trip(folder, program, **inputs)
    if dtype in ("float32", "float64") and not any(n.domain for n in found.graph.node):
        assert_onnx_runtime_agrees(found, program, inputs, 1e-5 if dtype == "float32" else 1e-13)
    if dtype in nnc.FLOATS and nnc.get_command(name).backward:
        round_trip(folder, graph.compile(dx=graph.gradients(y, operands[0])), **inputs)


@pytest.mark.parametrize("dtypes", [["float32"], ["bfloat16"], ["float16", "float32", "float64"]])
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_gradients(seed, dtypes, tmp_path):
    graph, inputs, pool = random_graph(seed, dtypes, count=25)
    da, db, dc = graph.gradients(pool[-1], inputs.values())
    program = graph.compile(y=pool[-1], z=pool[-2], da=da, db=db, dc=dc)
    for n, m in [(3, 5), (1, 4)]:
        round_trip(tmp_path, program, **random_arrays(inputs, {"n": n, "m": m}, seed))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
def test_random_forward_graphs_in_onnx_runtime(dtype, tolerance, tmp_path):
    compared = 0
    for seed in range(50):
        graph, inputs, pool = random_graph(seed, [dtype])
        program = graph.compile(y=pool[-1], z=pool[-3])
        found = saved(tmp_path, program)
        if not any(n.domain for n in found.graph.node):
            compared += 1
            arrays = random_arrays(inputs, {"n": 3, "m": 5}, seed)
            assert_onnx_runtime_agrees(found, program, arrays, tolerance)
    assert compared >= 25


ROWS = np.ones((2, 3), "float32")
CHOICES = [
    ("float32", lambda x: x + x, "Add"),
    ("float32", lambda x: nnc.ewsum(x), "Identity"),
    ("float32", lambda x: nnc.ewsum(x, 1, x), "Sum"),
    ("int32", lambda x: nnc.ewsum(x, 1, x), "Add Add"),
    ("float16", lambda x: nnc.ewsum(x, x, x), "nnc.ewsum_forward"),
    ("float32", lambda x: nnc.ewprod(x, 0.1, x, 3), "Mul Mul Mul"),
    ("float16", lambda x: x * 0.1, "Mul"),
    ("float16", lambda x: x / 100_000, "nnc.Number nnc.ewdiv_forward"),
    ("float32", lambda x: x * 1e-50, "nnc.Number nnc.ewprod_forward"),
    ("float16", lambda x: nnc.ewprod(x, x, x), "nnc.ewprod_forward"),
    ("bfloat16", lambda x: nnc.ewprod(x, 0.1, x), "nnc.Number nnc.ewprod_forward"),
    ("float32", lambda x: x * np.float64(0.1), "nnc.ewprod_forward"),
    ("float32", lambda x: nnc.ewprod(x, x, np.float64(0.1)), "nnc.ewprod_forward"),
    ("float32", lambda x: 2 / x, "Div"),
    ("float32", lambda x: nnc.ewdiv(None, x), "Reciprocal"),
    ("int32", lambda x: x / x, "nnc.ewdiv_forward"),
    ("int32", lambda x: nnc.ewdiv(None, x), "nnc.ewdiv_forward"),
    ("int32", lambda x: x * 0.5, "nnc.Number nnc.ewprod_forward"),
    ("int32", lambda x: nnc.ewexp(x), "nnc.ewexp_forward"),
    ("int8", lambda x: -x, "Neg"),
    ("uint8", lambda x: -x, "nnc.ewneg_forward"),
    ("uint64", lambda x: x - (2**64 - 1), "Sub"),
    ("float32", lambda x: nnc.reduce_sum(x, ()), "ReduceSum"),
    ("int8", lambda x: nnc.reduce_sum(x, 0), "nnc.reduce_sum_forward"),
    ("int32", lambda x: nnc.reduce_sum(x, 0), "nnc.reduce_sum_forward"),
    ("int32", lambda x: nnc.reduce_sum(x, 0, dtype="int32"), "ReduceSum"),
    ("float32", lambda x: nnc.broadcast_to(x, (2, 1, 1)), "Expand"),
    ("float32", lambda x: nnc.size(x), "Size"),
    ("float32", lambda x: nnc.size(x, dtype="float32"), "nnc.size_forward"),
    ("float32", lambda x: nnc.svd(x), "nnc.svd_forward"),
    ("float32", lambda x: nnc.svd(x, compute_uv=True)[2], "nnc.svd_forward"),
    ("float32", lambda x: nnc.scatter_update(x, [0, -1], ROWS), "ScatterND"),
    ("float32", lambda x: nnc.scatter_update(x, [3, -1], ROWS), "nnc.scatter_update_forward"),
    ("float32", lambda x: nnc.scatter_update(x, 2, ROWS[0]), "ScatterND"),
    ("float32", lambda x: nnc.scatter_add(x, np.uint8([1, 1]), ROWS), "ScatterND"),
    ("float32", lambda x: nnc.scatter_mul(x, [1, 1], ROWS), "ScatterND"),
    ("float32", lambda x: nnc.scatter_add(x, [1, 1], ROWS[0]), "nnc.scatter_add_forward"),
    ("float16", lambda x: nnc.scatter_add(x, [1, 1, 2, 3], x), "nnc.scatter_add_forward"),
    ("float32", lambda x: nnc.scatter_sub(x, [0, 1], ROWS), "nnc.scatter_sub_forward"),
]


@pytest.mark.parametrize(("dtype", "function", "expected"), CHOICES)
def test_standard_operators_only_where_meaning_and_types_match(dtype, function, expected, tmp_path):
    x = ordinary(np.random.default_rng(0), (4, 3), dtype)
    found = round_trip(tmp_path, built(function, x=x), x=x)
    assert operators(found) == expected.split()
    versions = {entry.domain: entry.version for entry in found.opset_import}
    assert found.ir_version == (10 if found.functions else 8)
    assert versions == ({"": 18, "nnc": 2} if "nnc" in expected else {"": 18})


def test_indices_from_either_end_may_meet_when_the_rows_have_a_name(tmp_path):
    graph = nnc.Graph()
    y = nnc.scatter_update(graph.input("x", ("n",), "float64"), [0, -1], [5.0, 7.0])
    found = round_trip(tmp_path, graph.compile(y=y), x=np.zeros(1))
    assert operators(found) == ["nnc.scatter_update_forward"]


@pytest.mark.parametrize("number", [0.1, -0.0, 5e-324, math.inf, math.nan, 3, -(2**70)])
@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_python_numbers_stay_weak(dtype, number, tmp_path):
    graph = nnc.Graph()
    x, weak = graph.input("x", (3,), dtype), graph.constant(number)
    y = nnc.ewprod(x, weak, x)
    program = graph.compile(y=y, z=weak / x, dx=graph.gradients(y, x))
    round_trip(tmp_path, program, x=np.array([0.7, -3, 100], dtype))


def test_tags_specs_and_absent_slots(tmp_path):
    graph = nnc.Graph()
    g, b = graph.input("g", ("n", 2), "float32", "NHWC"), graph.input("b", ("n", 2), "float32")
    graph.input("unused", ("m", 0), "int8", "CHWN")
    like = nnc.TensorSpec(("n", 1), "float64", "NHWC")
    da, db = nnc.execute("ewdiv_backward", [None, like, b, g])
    _, negated = nnc.execute("ewsub_backward", [g, None, like], 0b10)
    dx = nnc.execute("ewsum_backward", [b], 0b11)[1]
    program = graph.compile(da=da, db=db, negated=negated, dx=dx, total=g + b)
    assert program.outputs["total"].format == "NHWC"
    round_trip(tmp_path, program, g=ROWS.T * 3, b=ROWS.T * 7)


def test_outputs_that_are_inputs_constants_or_each_other(tmp_path):
    graph = nnc.Graph()
    x = graph.input("t0", (2, 3), "float32")
    y, weights = -x, graph.constant(ROWS)
    outputs = {"t1": x, "self": y, "a b/é:0": y, "w": weights, "two": graph.constant(2.0)}
    program = graph.compile(**outputs, t2=nnc.ewexp(y * weights))
    found = round_trip(tmp_path, program, t0=ROWS)
    assert_onnx_runtime_agrees(found, program, {"t0": ROWS}, 1e-6)


@pytest.mark.parametrize("tag", ["NCHW", "NHWC"])
def test_one_loaded_program_takes_changing_sizes(tag, tmp_path):
    c0, c1 = np.float32(1), np.float32([1, 2]).reshape(1, 1, 2)
    c2 = np.float32([1, 2, 3, 4]).reshape(2, 1, 2)
    graph = nnc.Graph()
    x = graph.input("X", (2, "n", 2), "float32", tag)
    graph.compile(a=x + c0, b=x + c1, c=x + c2, d=c2 + x).save(tmp_path / "sums.onnx")
    program = nnc.load(tmp_path / "sums.onnx")
    for n in (1, 5, 3):
        x = np.arange(4 * n, dtype="float32").reshape(2, n, 2)
        expected = [x + c0, x + c1, x + c2, c2 + x]
        for ours, theirs in zip(program(X=x).values(), expected, strict=True):
            assert_same_bits(ours, theirs)


def test_a_graph_10000_nodes_deep(tmp_path):
    graph = nnc.Graph()
    y = x = graph.input("x", ("n",), "float64")
    for _ in range(5000):
        y = y * 1.0001 - 0.0001
    found = round_trip(tmp_path, graph.compile(y=y, dx=graph.gradients(y, x)), x=np.arange(3.0))
    assert len(found.graph.node) > 20_000


def test_saving_twice_gives_the_same_bytes(tmp_path):
    def contents():
        graph, inputs, pool = random_graph(1, ["float32"], count=30)
        return saved(tmp_path, graph.compile(dx=graph.gradients(pool[-1], inputs["a"])))

    assert contents().SerializeToString() == contents().SerializeToString()


def users_command(registry, formula, name="mine", **declaration):
    command = nnc.register_command(
        inputs="x", outputs="y", name=name, registry=registry, **declaration
    )(lambda: None)

    @nnc.register_backend(command)
    def kernel(inputs, outputs, **params):
        outputs[0][...] = formula(inputs[0], **params)

    return nnc.function(command)


@pytest.mark.parametrize(
    ("alpha", "dtype", "expected"),
    [
        (0.25, "float32", "ThresholdedRelu"),
        (0.1, "float32", "nnc.mine_forward"),  # a float attribute cannot hold it
        (0.25, "int32", "nnc.mine_forward"),
    ],
)
def test_a_users_command_with_an_operator(alpha, dtype, expected, tmp_path):
    registry = nnc.Registry()
    threshold = users_command(
        registry,
        lambda x, alpha: np.where(x > alpha, x, 0),
        params={"alpha": nnc.Param(float, 0.5)},
        onnx="ThresholdedRelu",
    )
    x = np.array([-8, 3], dtype)
    program = built(lambda x: threshold(x, alpha=alpha), x=x)
    found = round_trip(tmp_path, program, registry, x=x)
    assert operators(found) == [expected]
    if expected == "ThresholdedRelu":
        assert_onnx_runtime_agrees(found, program, {"x": x}, 0)
        bare = loaded(tmp_path, model([node("ThresholdedRelu", ["x"], ["y"])]), registry=registry)
        assert not bare(x=ROWS * 0.75)["y"].any()  # ONNX's default of 1, not ours
    else:
        with pytest.raises(nnc.FormatError, match=r"node 0 \(.*no command"):
            loaded(tmp_path, found)


class Mode(enum.IntEnum):
    FAST = 1


@pytest.mark.parametrize("operator", [None, "ReduceSum", "Neg"])
def test_a_users_parameters_come_back_as_they_were(operator, tmp_path):
    registry, seen = nnc.Registry(), []
    values = {"a": 0.1, "b": True, "c": "é\n", "d": ((1, 2.0), ()), "e": None, "f": Mode.FAST}
    types = {"a": float, "b": bool, "c": str, "d": tuple, "e": int, "f": Mode}
    mine = users_command(
        registry,
        lambda x, **params: seen.append(repr(params)) or x,
        params={name: nnc.Param(kind, None) for name, kind in types.items()},
        onnx=operator,
    )
    round_trip(tmp_path, built(lambda x: mine(x, **values), x=ROWS), registry, x=ROWS)
    assert seen == [repr(values)] * 2


def test_what_a_file_cannot_hold_is_refused_and_the_old_file_stays(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    mine = users_command(nnc.Registry(), lambda x, z: x, params={"z": nnc.Param(complex)})
    with pytest.raises(nnc.FormatError, match="mine_forward: parameter z is 1j"):
        built(lambda x: mine(x, z=1j), x=ROWS).save(path)
    with pytest.raises(nnc.FormatError, match="UTF-8"):
        built(nnc.ewneg, **{"\udc80": ROWS}).save(path)

    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        built(nnc.ewneg, x=ROWS).save(path)
    monkeypatch.setattr(onnx_values, "MAX_FILE_BYTES", 1000)
    with pytest.raises(nnc.LimitError, match="2 GiB"):
        built(lambda x: x + np.ones((100, 2, 3)), x=ROWS).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for attempt in (nnc.load, built(nnc.ewneg, x=ROWS).save):
        with pytest.raises(nnc.MissingExtraError, match=r"pip install '.\[onnx]'"):
            attempt(tmp_path / "model.onnx")
