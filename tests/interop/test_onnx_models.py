"""What whole models need: open and computed shapes, functions, external data and weights."""

import math
import os
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from fresh_process import run_nnc, run_python
from onnx_models import in_onnx_runtime, loaded, model, node, operators, parsed, saved, tensor
from sample_tensors import assert_same_bits

import nnc

X = np.float32([[1, 2, 3], [4, 5, 6]])


def ones(*shape):
    return np.ones(shape, "float32")


def assert_as_in_onnx_runtime(folder, program, **inputs):
    """`program` must be the one that was loaded last."""
    theirs = in_onnx_runtime(onnx.load(folder / "model.onnx"), **inputs)
    for name, ours in program(**inputs).items():
        np.testing.assert_allclose(ours, theirs[name], rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("mark", ["?", "*", ""])
def test_a_mark_for_an_open_dimension_names_nothing(mark, tmp_path):
    inputs = [tensor("x", (mark, mark)), tensor("z", (mark,))]
    program = loaded(tmp_path, model([node("Add", "xz", "y")], inputs, [tensor("y", (mark, mark))]))
    assert_same_bits(program(x=X, z=ones(1))["y"], X + 1)


@pytest.mark.parametrize("name", ["?", "*", "past + 1", "2*n"])
def test_a_users_own_name_for_a_dimension_stays_one_name(name, tmp_path):
    graph = nnc.Graph()
    x = graph.input("x", (name, name), "float32")
    program = loaded(tmp_path, saved(tmp_path, graph.compile(y=-x)))
    assert program.inputs["x"].shape == (name, name)
    with pytest.raises(nnc.ShapeError):
        program(x=X)


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (
            "(float[4,3] x, int64[n,1] i, float[m,3] u) => (float[4,3] y) {y = ScatterND(x, i, u)}",
            {"x": ones(4, 3), "i": np.int64([[0], [2]]), "u": X},
            {"u": X[:1]},
        ),
        (
            """(float[4,d] x, int64[2,1] i, float[2,e] u) => (float[4,d] y)
            {y = ScatterND<reduction = "add">(x, i, u)}""",
            {"x": ones(4, 3), "i": np.int64([[0], [0]]), "u": X},
            {"u": X[:, :1]},
        ),
        (
            """(float[2,3] x, int64[2,n] i, float[2,m] u) => (float[2,3] y)
            {y = ScatterElements<axis = 1>(x, i, u)}""",
            {"x": X, "i": np.int64([[0, 2], [1, -1]]), "u": ones(2, 2)},
            {"u": ones(2, 1)},
        ),
        (
            "(float[n,3] x, float[m,3] s) => (float[n,3] y) {y = PRelu(x, s)}",
            {"x": -X[:1], "s": X[:1]},
            {"s": X},
        ),
        (
            """(float[n,3] a, float[3,2] b, float[m,2] c) => (float[n,2] y)
            {y = Gemm<alpha = 2.0>(a, b, c)}""",
            {"a": X[:1], "b": ones(3, 2), "c": ones(1, 2)},
            {"c": ones(2, 2)},
        ),
        (
            "(float[n,3] x) => (float[3] y) <int64[1] first = {0}> {y = Squeeze(x, first)}",
            {"x": X[:1]},
            {"x": X},
        ),
    ],
)
def test_named_dimensions_are_held_to_the_schema_at_the_call(text, right, wrong, tmp_path):
    program = parsed(tmp_path, "main " + text)
    assert_as_in_onnx_runtime(tmp_path, program, **right)
    for copy in (program, loaded(tmp_path, saved(tmp_path, program))):
        with pytest.raises(nnc.ShapeError):
            copy(**right | wrong)


def test_an_index_out_of_range_never_reaches_into_the_next_row(tmp_path):
    text = "main (float[2,3] x, int64[1,2] i) => (float[1] y) {y = GatherND(x, i)}"
    with pytest.raises(nnc.IndexRangeError):
        parsed(tmp_path, text)(x=X, i=[[0, 3]])


HEADS = """
main (float[batch, length, 6] x) => (float[batch, length, 2, 3] y, float[batch, length] z)
<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] heads = {2, 3},
 int64[1] keep = {-1}>
{
    shape = Shape(x)
    length = Gather(shape, one)
    rows = Shape<end = 1>(x)
    listed = Unsqueeze(length, first)
    target = Concat<axis = 0>(rows, listed, heads)
    y = Reshape(x, target)
    steps = Range(zero, length, one)
    wanted = Concat<axis = 0>(rows, keep)
    open = Equal(wanted, keep)
    sizes = Where(open, one, wanted)
    wide = Expand(steps, sizes)
    z = Cast<to = 1>(wide)
}
"""


def test_shapes_that_nodes_compute_become_named_dimensions(tmp_path):
    program = parsed(tmp_path, HEADS)
    assert program.definition.specs[program.definition.outputs["y"]].shape[:2] == (
        "batch",
        "length",
    )
    for shape in [(2, 5, 6), (1, 3, 6)]:
        x = np.arange(math.prod(shape), dtype="float32").reshape(shape)
        assert_as_in_onnx_runtime(tmp_path, program, x=x)
    assert_same_bits(loaded(tmp_path, saved(tmp_path, program))(x=x)["z"], program(x=x)["z"])


def test_shapes_that_names_cannot_say_are_worked_out_for_each_call(tmp_path):
    text = """main (float[n] x, float[1] part) => (float[a, a] y, float[b] z, int64[1] shape)
    <int64[1] zero = {0}> {
        shape = Shape(x)
        count = Cast<to = 1>(shape)
        root = Sqrt(count)
        side = Cast<to = 7>(root)
        square = Concat<axis = 0>(side, side)
        y = Reshape(x, square)
        share = Mul(count, part)
        end = Cast<to = 7>(share)
        z = Slice(x, zero, end)
    }"""
    program = parsed(tmp_path, text)
    for n, part in [(4, 0.5), (9, 0.5), (9, 1), (4, 0.5)]:
        x = np.arange(n, dtype="float32")
        assert_as_in_onnx_runtime(tmp_path, program, x=x, part=np.float32([part]))
    with pytest.raises(nnc.ShapeError, match="Reshape"):
        program(x=ones(5), part=[1])


@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (7, "Slice<starts = [1], ends = [9], axes = [1]>(x)"),
        (7, "Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(x)"),
        (7, "Clip<min = 3.0>(x)"),
        (7, "Softmax(x)"),
        (11, "LogSoftmax<axis = 0>(x)"),
        (11, "ReduceSum<axes = [-1]>(x)"),
        (13, "ReduceMean<axes = [0, 2]>(x)"),
        (11, "Identity(x) a = Unsqueeze<axes = [0, -1]>(x) b = Squeeze<axes = [0]>(a)"),
    ],
)
def test_older_opsets_keep_their_meaning(opset, call, tmp_path):
    text = f"main (float[n, 3, 2] x) => (float[a, b, c] y) {{ y = {call} }}"
    x = np.arange(12, dtype="float32").reshape(2, 3, 2)
    assert_as_in_onnx_runtime(tmp_path, parsed(tmp_path, text, opset), x=x)


FUNCTIONS = """
main (float[n, 3] x) => (float[a] y, float[b] z) {
    y = local.Outer<keep = 0>(x)
    z = local.Total(x, "")
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Outer <keep> (x) => (y) {
    axes = Constant<value_ints = [1]>()
    z = Neg(x)
    y = local.Total<keepdims: int = @keep>(z, axes)
}
<domain: "local", opset_import: ["": 18]>
Total <keepdims: int = 0> (x, axes) => (y) {
    total = ReduceSum<keepdims: int = @keepdims>(x, axes)
    flat = Constant<value_ints = [-1]>()
    y = Reshape(total, flat)
}
"""


def test_a_models_own_functions_are_used(tmp_path):
    results = parsed(tmp_path, FUNCTIONS)(x=X)
    assert (results["y"].tolist(), results["z"].tolist()) == ([-6, -15], [21])


def test_a_missing_operator_inside_a_function_is_listed(tmp_path):
    with pytest.raises(nnc.FormatError, match=r"needs: Atan, Det$"):
        parsed(tmp_path, FUNCTIONS.replace("Neg", "Atan").replace("Reshape(total, flat)", "Det(x)"))


def chain(count, body):
    head = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    parts = [f"{head} F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(count)]
    last = f"{head} F{count} (x) => (y) {{ y = Neg(x) }}"
    return "main (float[2] x) => (float[2] y) { y = local.F0(x) }" + "".join([*parts, last])


def test_functions_without_end_are_refused_before_they_expand(tmp_path):
    assert parsed(tmp_path, chain(49, "y = local.F{}(x)"))(x=[1, 2])["y"].tolist() == [-1, -2]
    with pytest.raises(nnc.FormatError, match="calls itself"):
        parsed(tmp_path, chain(2, "y = local.F0(x)"))
    with pytest.raises(nnc.LimitError, match="nested"):
        parsed(tmp_path, chain(1000, "y = local.F{}(x)"))
    doubling = chain(40, "z = local.F{0}(x) y = local.F{0}(z)")
    as_users = doubling.replace("local.F0(", 'nnc.F0<command = "\\"user\\"">(')
    for text in (doubling, as_users.replace('domain: "local"', 'domain: "nnc"', 1)):
        with pytest.raises(nnc.LimitError, match="1,000,000 nodes"):
            parsed(tmp_path, text)


def with_external_data(folder, **entries):
    """Loads a model in folder/inner, whose weights are in inner/w.bin unless `entries` differ."""
    inner = folder / "inner"
    inner.mkdir(exist_ok=True)
    for path in (inner / "w.bin", folder / "outside.bin"):
        path.write_bytes(b"1234" + X.tobytes())
    found = model([node("Add", "xw", "y")], w=X)
    weights = found.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = weights.EXTERNAL
    for key, value in ({"location": "w.bin", "offset": "4"} | entries).items():
        weights.external_data.add(key=key, value=value)
    return loaded(inner, found)


def test_external_data_is_read_once_and_saved_in_the_file(tmp_path):
    program = with_external_data(tmp_path, length="24")
    (tmp_path / "inner" / "w.bin").unlink()
    for copy in (program, loaded(tmp_path, saved(tmp_path, program))):
        assert_same_bits(copy(x=X)["y"], X + X)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "No such file"),
        ({"location": "../outside.bin"}, "inside the model's folder"),
        ({"location": "link"}, "inside the model's folder"),
        ({"location": "{}/inner/w.bin"}, "relative path"),
        ({"location": "pipe"}, "no regular file"),
        ({"location": ""}, "no regular file"),
        ({"location": "a\0b"}, "null byte"),
        ({"offset": "8"}, "has 28 bytes, and the tensor ends at 32"),
        ({"offset": "-4"}, "no count of bytes"),
        ({"length": "20"}, "has 20 bytes"),
    ],
)
def test_external_data_that_is_missing_short_or_elsewhere_is_refused(entries, message, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link").symlink_to(tmp_path / "outside.bin")
    os.mkfifo(tmp_path / "inner" / "pipe")
    with pytest.raises(nnc.FormatError, match=f"initializer 'w'.*{message}"):
        with_external_data(tmp_path, **{k: v.format(tmp_path) for k, v in entries.items()})


def test_large_weights_are_in_memory_once(tmp_path):
    w = np.random.default_rng(0).random((2**18, 3), "float32")
    contents = model([node("Add", "xw", "y")], [tensor("x", (3,))], w=w, k=[1]).SerializeToString()
    loaded(tmp_path, contents)
    tracemalloc.start()
    program = nnc.load(tmp_path / "model.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert w.nbytes < peak < 1.2 * w.nbytes
    assert_same_bits(program(x=X[0])["y"], w + X[0])
    with pytest.raises(nnc.FormatError, match="truncated"):
        loaded(tmp_path, contents[: w.nbytes])


def test_a_call_may_replace_weights_by_arrays_or_symbols(tmp_path):
    nodes = [node("Mul", "xw", "p"), node("Add", "pb", "q"), node("ReduceSum", "qk", "y")]
    program = loaded(tmp_path, model(nodes, w=X, b=np.float32(1), k=[0, 1]))
    again = loaded(tmp_path, saved(tmp_path, program))
    for copy in (program, again, pickle.loads(pickle.dumps(program))):
        assert (list(copy.inputs), sorted(copy.weights)) == (["x"], ["b", "w"])
        assert not copy.weights["w"].flags.writeable
        assert copy(x=X, w=ones(2, 3))["y"].item() == 27
        assert copy(x=X)["y"].item() == 97
    graph = nnc.Graph()
    w = graph.input("w", (2, 3), "float32")
    assert_same_bits(graph.compile(dw=graph.gradients(program(x=X, w=w)["y"], w))(w=X)["dw"], X)
    for wrong, error in [({"w": X[0]}, nnc.ShapeError), ({"k": [0]}, nnc.ArgumentError)]:
        with pytest.raises(error):
            program(x=X, **wrong)


def test_the_command_line_sums_up_a_model(tmp_path):
    loaded(tmp_path, model([node("Mul", "xw", "p"), node("Mul", "pp", "y")], w=X))
    assert run_nnc("show", tmp_path / "model.onnx").stdout.splitlines() == [
        "input      x: float32[2,3]",
        "output     y: float32[2,3]",
        "weights    1 tensors, 6 elements, 24 bytes",
        "operators  2 Mul",
    ]


def test_a_loaded_file_is_never_rewritten(tmp_path):
    nodes = [node("Exp", "x", "e"), node("Add", "ew", "s"), node("Log", "s", "y")]
    program = loaded(tmp_path, model(nodes, w=np.float32(1)))
    assert np.isinf(program(x=X * 100)["y"]).all()
    assert operators(saved(tmp_path, program)) == ["Exp", "Add", "Log"]


@pytest.mark.parametrize("build", ["python", "upb"])
def test_names_that_cannot_be_encoded_under_each_build_of_protobuf(build, tmp_path):
    script = """
        import nnc, pytest
        bad = "\\udc80"
        for x, n, y in [(bad, "n", "y"), ("x", "n", bad)]:
            graph = nnc.Graph()
            program = graph.compile(**{y: -graph.input(x, (n,), "float32")})
            pytest.raises(nnc.FormatError, program.save, "bad.onnx").match("UTF-8")
        graph = nnc.Graph()
        program = graph.compile(y=-graph.input("x", (bad,), "float32"))
        pytest.raises(nnc.FormatError, program.save, "bad.onnx").match("UTF-8")
        pytest.raises(nnc.FormatError, nnc.load, "damaged.onnx")
    """
    contents = model([node("Neg", "x", ["Q@Q"])]).SerializeToString()
    (tmp_path / "damaged.onnx").write_bytes(contents.replace(b"Q@Q", b"\xff\xff\xff"))
    run_python(script, tmp_path, PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=build)
