"""`nnc graph`."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from onnx_models import model, node, tensor

import nnc
from nnc.cli import main

ODD_NAMES = ['a"]; evil [label="x', "back\\", "\\N \\G", "<b>&amp;</b>", "\x1b[2J\n\u202e", "é|{}"]


def graph_of(path, *options, status=0):
    result = CliRunner().invoke(main, ["graph", str(path), *options], color=True)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def path(tmp_path):
    graph = nnc.Graph()
    x = graph.input("x", ("n", 2), "float32")
    y = nnc.ewlog(nnc.ewexp(x) + 1 + x)
    graph.compile(y=nnc.scatter_add(y, [0], 1.0)).save(tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def odd_path(tmp_path):
    graph = nnc.Graph()
    inputs = [graph.input(name, (name,), "float32") for name in ODD_NAMES]
    graph.compile(**{"y" * 50_000: nnc.ewsum(*inputs)}).save(tmp_path / "odd.onnx")
    return tmp_path / "odd.onnx"


def drawn_text(dot):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    return [text.text for text in ElementTree.fromstring(svg.stdout).findall(".//{*}text")]


def test_stages_and_memory(path):
    report = json.loads(graph_of(path, "--json", "--size", "n=50"))
    fused, kernel = report["stages"]
    assert (fused["kind"], fused["shape"], fused["allocated_bytes"]) == ("fused", [50, 2], 400)
    assert fused["commands"] == [f"ew{name}_forward" for name in ("exp", "sum", "sum", "log")]
    assert (kernel["commands"], kernel["allocated_bytes"]) == (["scatter_add_forward"], 0)
    assert (report["peak_bytes"], report["output_bytes"], report["sizes"]) == (400, 400, {"n": 50})
    lines = [line.split() for line in graph_of(path).splitlines()]
    assert ["size", "n", "1000"] in lines
    assert ["1", "fused", "[1000,2]", "8,000", "8,000", "ewexp,", "ewsum", "x2,", "ewlog"] in lines


def test_a_name_that_cannot_have_the_usual_size_is_1(tmp_path):
    graph = nnc.Graph()
    graph.compile(y=graph.input("x", ("n",), "float64") + np.ones(3)).save(tmp_path / "m.onnx")
    assert json.loads(graph_of(tmp_path / "m.onnx", "--json"))["sizes"] == {"n": 1}
    assert "broadcast" in graph_of(tmp_path / "m.onnx", "--size", "n=2", status=1)


def test_axes_that_are_an_input(tmp_path):
    inputs, path = [tensor("x"), tensor("axes", (1,), "int64")], tmp_path / "m.onnx"
    found = model([node("ReduceSum", ["x", "axes"], ["y"])], inputs, [tensor("y", (None, None))])
    path.write_bytes(found.SerializeToString())
    assert "--value" in graph_of(path, status=2)
    report = json.loads(graph_of(path, "--value", "axes=[1]", "--json"))
    assert report["outputs"] == {"y": "float32[2,1]"}
    ran = CliRunner().invoke(main, ["run", str(path), "[[1,2,3],[4,5,6]]", "axes=[1]"])
    assert (ran.exit_code, "15" in ran.output) == (0, True), ran.output


def test_the_picture_has_every_node_and_stage(path):
    dot = graph_of(path, "--dot")
    assert dot.count("->") == 10
    drawn = drawn_text(dot)
    assert {"x", "y", "ewexp", "scatter_add", "stage 1: fused", "stage 2: kernel"} <= set(drawn)
    assert drawn.count("ewsum") == 2


def test_names_stay_text_on_the_terminal(odd_path):
    for options in ([], ["--dot"], ["--json"]):
        assert graph_of(odd_path, *options).replace("\n", "").isprintable()
    assert list(json.loads(graph_of(odd_path, "--json"))["inputs"]) == ODD_NAMES


def test_names_stay_text_in_the_picture(odd_path):
    expected = {name if name.isprintable() else ascii(name)[1:-1] for name in ODD_NAMES}
    assert expected <= set(drawn_text(graph_of(odd_path, "--dot")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "m=3"], "'m' is no named dimension; the model has: 'n'"),
        (["--size", "n"], "NAME=VALUE"),
        (["--size", "n=-1"], "whole number"),
        (["--size", "n=1.5"], "whole number"),
        (["--size", "n=many"], "many"),
        (["--size", "n=1", "--size", "n=2"], "once"),
        (["--value", "x=[1]"], "'x' is no input that is a shape or axes"),
        (["--dot", "--json"], "not both"),
    ],
)
def test_wrong_calls(path, options, message):
    assert message in graph_of(path, *options, status=2)


def test_unreadable_files(path):
    path.write_bytes(path.read_bytes()[:50])
    assert "truncated" in graph_of(path, status=2)
    assert "No such file" in graph_of(path.with_name("missing.onnx"), status=2)
