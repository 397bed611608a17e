"""`nnc list`, `show`, `plan`, `infer` and `info`."""

import os

import pytest
from cli_calls import call, report
from fresh_process import run_nnc

import nnc

NAMES = [command.name for command in nnc.list_commands()]


def test_list_has_every_command():
    def names(line):
        return sorted(row.split()[0] for row in call(line).splitlines() if row.startswith(" "))

    assert names("list --all") == NAMES
    assert names("list") == sorted({command.stem for command in nnc.list_commands()})
    assert names("list linalg") == ["svd"]
    assert "the families are" in call("list nothing", 2)
    assert max(map(len, call("list").splitlines())) <= 100
    assert sorted(entry["name"] for entry in report("list")) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_show_has_every_heading_for_every_command(name):
    output = call(f"show {name}")
    for heading in ("inputs", "outputs", "flags", "rule", "valid masks", "dtypes", "backends"):
        assert f"\n{heading} " in output


def test_show_reports_masks_and_bounds():
    shown = report("show ewdiv --backward")
    assert shown["valid_masks"] == [[0b0101, 1], [0b0111, 1], [0b1101, 3], [0b1111, 3]]
    assert shown["flags"] == ["NULL_IS_ONES"]
    assert [backend["name"] for backend in shown["backends"]] == ["cpu", "cpu_ref", "llvm"]
    assert shown["ulp"]["db"] == {"float16": 1, "bfloat16": 1, "float32": 1, "float64": 4}
    assert "db: 1 ULP in float16, bfloat16, float32; 4 ULP in float64" in call(
        "show ewdiv_backward"
    )


def test_show_takes_an_arity():
    assert report("show ewprod_backward --arity 3")["valid_masks"] == [[0b11111, 0b111]]
    assert report("show ewprod_backward --arity 100")["valid_masks"] is None
    assert "y: no bound" in call("show ewsum --arity 3")


def test_plan():
    assert call("plan ewdiv --wanted da").splitlines() == [
        "ewdiv_backward",
        "inputs   0b0111  g, a, b",
        "outputs  0b01    da",
        "reads    0b0101  g, b",
    ]
    plan = report("plan ewsum --wanted DX1 --arity 3")
    assert (plan["inputs"], plan["outputs"], plan["read_slots"]) == (0b111, 0b11, ["g"])


def test_plan_refusals():
    assert "--arity" in call("plan ewprod --wanted 1", 2)
    assert "no slot is named 'dc'" in call("plan ewdiv --wanted dc", 2)
    assert "size_forward has no backward" in call("plan size", 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("ewsum float32[2,n,2] float32[1,2]", "y: float32[2,n,2]"),
        ("ewsum ' Float16 [ 2 , größe, ] @ nchw ' -1.5", "y: float16[2,größe]@NCHW"),
        ("ewsum int8 uint8[]", "y: int16[]"),
        ("ewsum float32[m|n] float32[n]", "y: float32[m|n]"),
        ("ewsum -o int8[3]", "y: int8[3]"),
        ("ewdiv none int8[3]", "y: float64[3]"),
        ("ewdiv --backward g=float32[3] b=float32[1]", "da: float32[3]\ndb: none"),
        ("ewsum_backward float32[3]", "dx0: float32[3]"),
        ("ewsum_backward float32[3] --outputs dx0,dx1", "dx0: float32[3]\ndx1: float32[3]"),
        ("reduce_sum int8[2,3,4] --param axes=0,-1 --param keepdims=True", "y: int64[1,3,1]"),
        ("broadcast_to int8[3] --param 'shape=(2, 1)'", "y: int8[2,3]"),
        ("size int8[3] --param dtype=float32", "y: float32[]"),
    ],
)
def test_infer(arguments, expected):
    assert call(f"infer {arguments}") == f"{expected}\n"


def test_infer_reports_json():
    assert report("infer svd float32[n,3,2] --outputs s")["outputs"] == {
        "s": {"shape": ["n", 2], "dtype": "float32", "format": None},
        "u": None,
        "vh": None,
    }


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("float32[2] float32[3]", 1, "input b has shape (3,)"),
        ("float32[2]@NCHW float32[2]@NHWC", 1, "input b is NHWC"),
        ("float32[2]", 1, "input b is missing"),
        ("1 2 3", 2, "surplus"),
        ("1 float33[2]", 2, "no dtype"),
        ("1 float32[2", 2, "no tensor spec"),
        ("1 float32[-2]", 2, "no dimension"),
        ("1 float32[2.5]", 2, "no dimension"),
        ("1 float32[2x3]", 2, "no dimension"),
        ("1 float32[2,,3]", 2, "no dimension"),
        ("1 float32[2]@ABCD", 2, "no format tag"),
        pytest.param(f"1 float32[{'1,' * 65}]", 2, "limit of 64", id="rank"),
    ],
)
def test_infer_refusals(arguments, status, cause):
    assert cause in call(f"infer ewdiv {arguments}", status)


def test_info():
    shown, info = report("info"), nnc.info()
    assert shown.keys() == {"version", *info}
    assert (shown["version"], shown["cpu_level"]) == (nnc.__version__, info["cpu_level"])


def test_info_follows_the_environment():
    settings = {**os.environ, "NNC_CPU_LEVEL": "baseline", "OMP_NUM_THREADS": "1"}
    lines = [line.split()[:3] for line in run_nnc("info", env=settings).stdout.splitlines()]
    assert ["CPU", "level", "baseline"] in lines
    assert ["threads", "1"] in lines
    refused = run_nnc("info", env={**settings, "NNC_CPU_LEVEL": "v9"})
    assert refused.returncode == 2
    assert refused.stderr.startswith("Error: NNC_CPU_LEVEL")


def test_a_dimension_may_be_an_expression():
    assert call("infer concat 'int8[2*n,max(a,b)]' 'int8[n+1,max(a,b)]'").startswith(
        "y: int8[3*n+1,"
    )
