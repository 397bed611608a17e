import numpy as np
import pytest
from cli_calls import call, report

import nnc


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.float32([1, 2, 3]))
    np.save("b.npy", np.float32([2, 4, 8]))
    return tmp_path


def values(arguments):
    return {name: out["values"] for name, out in report(f"run {arguments}")["outputs"].items()}


def test_files_in_and_out():
    assert call("run ewdiv a.npy b.npy -o y.npy") == ""
    np.testing.assert_array_equal(np.load("y.npy"), np.float32([0.5, 0.5, 0.375]), strict=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("ewdiv a.npy b.npy", "y: float32[3] = [0.5, 0.5, 0.375]"),
        ("ewdiv b=b.npy a=a.npy --backend cpu_ref", "y: float32[3] = [0.5, 0.5, 0.375]"),
        ("ewdiv NONE b.npy", "y: float32[3] = [0.5, 0.25, 0.125]"),
        ("ewdiv -1e0 b.npy", "y: float32[3] = [-0.5, -0.25, -0.125]"),
        ("ewdiv float32:1 3", "y: float32[] = 0.33333334"),
        ("ewsum x1=10 x0=[1,2]", "y: int64[2] = [11, 12]"),
        (
            "ewneg ' [ (1, 0x10,), [+.5, -Inf] ] '",
            "y: float64[2,2] =\n[[-1.0, -16.0],\n [-0.5, inf]]",
        ),
        ("ewneg []", "y: float64[0] = []"),
        ("ewneg BFloat16:[1.5]", "y: bfloat16[1] = [-1.5]"),
        ("ewsum uint64:[18446744073709551615,0]", "y: uint64[2] = [18446744073709551615, 0]"),
        ("ewlog_backward 2 b.npy", "dx: float32[3] = [1.0, 0.5, 0.25]"),
        ("ewdiv --backward none float32[1] b.npy", "da: float32[1] = [0.875]"),
        ("ewsum_backward 1.5 --outputs 3", "dx0: float64[] = 1.5\ndx1: float64[] = 1.5"),
        ("reduce_sum [[1,2],[3,4]] --param axes=1", "y: int64[2] = [3, 7]"),
        ("scatter_add a.npy [0,0,-1] 1", "y: float32[3] = [3.0, 2.0, 4.0]"),
        ("size float32[100000,100000]", "y: int64[] = 10000000000"),
    ],
)
def test_without_o_the_results_are_printed(arguments, expected):
    assert call(f"run {arguments}") == f"{expected}\n"


def test_a_large_result_is_cut_short_except_in_json():
    assert len(call("run broadcast_to 1 --param shape=100000")) < 100
    assert values("broadcast_to 1 --param shape=100000") == {"y": [1] * 100_000}


def test_json_has_strings_for_what_is_not_finite():
    assert values("ewdiv [1,-1,0] 0") == {"y": ["inf", "-inf", "nan"]}


@pytest.mark.parametrize(
    "files",
    ["-o da.npy -o db.npy", "-o db=db.npy -o da=da.npy", "-o db=db.npy", "-o none -o db.npy"],
)
def test_outputs_go_in_order_or_by_name(folder, files):
    call(f"run ewdiv_backward none a.npy b.npy float32[3] {files}")
    assert np.load("db.npy").tolist() == [-1 / 4, -2 / 16, -3 / 64]
    assert (folder / "da.npy").exists() == ("da" in files)


def test_the_files_tell_how_many_gradients_a_sum_has():
    call("run ewsum_backward a.npy -o dx2=c.npy")
    assert np.load("c.npy").tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["größe 1.npy", "[1].npy", "./lr=0.1.npy", "./none", "1e3.npy"])
def test_odd_file_names(name):
    call(["run", "ewneg", "a.npy", "-o", name])
    assert call(["run", "ewneg", name]) == "y: float32[3] = [1.0, 2.0, 3.0]\n"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("ewdiv a.npy b.npy a.npy", 2, "input 'a.npy' is surplus"),
        ("ewdiv a.npy a=b.npy", 2, "input a is given twice"),
        ("ewdiv a.npy b.npy -o z.npy", 2, "output 'y.npy' is surplus"),
        ("ewdiv a.npy c.npy", 2, "c.npy: No such file"),
        ("ewneg 1,2", 2, "'1,2' is no file, and no literal such as"),
        ("ewneg f32:[1,2]", 2, "is no file, and no literal such as"),
        ("ewneg \N{MINUS SIGN}1.5", 2, "is no file, and no literal such as"),
        ("reduce_sum a.npy axes=0", 2, "give it as --param axes=VALUE"),
        ("ewdiv a.npy .", 2, "Is a directory"),
        ("ewdiv a.npy b.npy --backend gpu", 2, "no backend is named 'gpu'"),
        ("ewdiv a.npy b.npy --param backend=cpu", 2, "no parameter is named 'backend'"),
        ("ewdiv a.npy b.npy --outputs 1", 2, "--outputs cannot go with it"),
        ("ewneg ''", 2, "empty"),
        ("ewneg '[1 2]'", 2, "malformed"),
        ("ewneg [1,yes]", 2, "'yes' in '[1,yes]' is no number"),
        ("ewneg bool:[2]", 1, "must be bool"),
        pytest.param(f"ewneg {'[' * 100_000}", 2, "limit of rank 64", id="rank"),
        ("ewneg bfloat16:[1]", 2, ".npy cannot hold bfloat16"),
        ("reduce_sum a.npy --param axes", 2, "NAME=VALUE"),
        ("reduce_sum a.npy --param axes=0 --param axes=0", 2, "given twice"),
        ("reduce_sum a.npy --param keepdims=maybe", 2, "parameter keepdims"),
        ("ewsub_backward a.npy -o ./y.npy", 2, "two outputs"),
        ("ewdiv a.npy", 1, "input b is missing"),
        ("ewdiv a.npy [1,2]", 1, "input b has shape (2,)"),
        ("ewdiv a.npy float32[3]", 1, "values of input b are needed"),
        ("ewneg [[1],[2,3]]", 1, "input x"),
        ("ewneg int8:[[1],[2,3]]", 1, "differ in length"),
        ("ewneg int8:[300]", 1, "does not fit int8"),
        ("ewneg int8:[1.5]", 1, "has floats"),
        ("scatter_add a.npy [3] 1", 1, "indices"),
        ("noop a.npy", 1, "makes no tensor"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(folder, arguments, status, cause):
    assert cause in call(f"run {arguments} -o y.npy", status)
    assert sorted(path.name for path in folder.iterdir()) == ["a.npy", "b.npy"]


@pytest.fixture
def model():
    pytest.importorskip("onnx")
    graph = nnc.Graph()
    a, b = graph.input("a", ("n",), "float32"), graph.input("in=0:\x1b", ("n",), "float32")
    graph.compile(**{"y": a / b, "out/\x1b[2J": a + b}).save("model.onnx")


def test_a_model_takes_files_and_literals_by_order_or_name(model):
    expected = {"y": [0.5, 0.5, 0.375], "out/\x1b[2J": [3, 6, 11]}
    assert values("model.onnx a.npy b.npy") == expected
    assert values("model.onnx 'in=0:\x1b=[2,4,8]' a=a.npy") == expected
    assert "\nout/\\x1b[2J: float32[3] = [3.0" in call("run model.onnx a.npy b.npy")


def test_a_model_writes_the_outputs_that_have_a_file(model):
    assert call("run model.onnx a.npy b.npy -o y=y.npy") == ""
    assert np.load("y.npy").tolist() == [0.5, 0.5, 0.375]


def test_refusals_of_a_model(model):
    assert "no input is named 'c'" in call("run model.onnx c=a.npy", 2)
    assert "no output is named 'z'" in call("run model.onnx a.npy b.npy -o z=z.npy", 2)
    assert "for commands" in call("run model.onnx a.npy b.npy --param p=1", 2)
    assert "in=0" in call("run model.onnx a.npy", 2)
    assert "missing.onnx" in call("run missing.onnx", 2)
    assert "a.npy" in call("run a.npy", 2)


def test_bool_literals():
    assert call("run where [true,False] 1 2") == "y: int64[2] = [1, 2]\n"
    assert call("run logical_and bool:[1,0] true -o - --format csv") == "1\n0\n"
