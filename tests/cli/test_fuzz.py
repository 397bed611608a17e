"""Whatever is typed, the answer is a result or one of nnc's own errors."""

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import nnc
from nnc.cli import main
from nnc.cli.literals import read_numbers, read_spec

PIECES = [
    *"012_.e+-,,[[]]():=@*?|\"'\\²٣\x1b\udcff \ngxyab",
    *["-1", "0b", "0x", "x0", "x7", "dx1", "none", "true", "nan", "inf", "1e999", "[1,2]", "[[]]"],
    *[
        "float32",
        "int8",
        "bfloat16",
        "NCHW",
        "float16:",
        "uint64:",
        "float32[",
        "9" * 30,
        "9" * 400,
    ],
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
NAMES = st.sampled_from([command.name for command in nnc.list_commands()])
many = settings(max_examples=300)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NNC_TRACEBACK", raising=False)


def ends_cleanly(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code in (0, 1, 2)
    assert "NNC_TRACEBACK" not in result.output  # the mark of an error that nobody foresaw
    assert all(line.isprintable() for line in result.output.split("\n"))


@many
@given(NAMES, TEXT, TEXT)
def test_masks(name, inputs, outputs):
    ends_cleanly("validate", name, "--inputs", inputs, "--outputs", outputs)
    ends_cleanly("plan", name, "--wanted", outputs, "--arity", "2")


@many
@given(NAMES, st.lists(TEXT, max_size=3))
def test_specs_and_literals(name, operands):
    ends_cleanly("infer", name, *operands)
    ends_cleanly("run", name, *operands)


@many
@given(st.sampled_from(["", "int8:", "uint64:", "bfloat16:"]), TEXT)
def test_lists(dtype, text):
    ends_cleanly("run", "ewneg", f"{dtype}[{text}]")


@many
@given(st.sampled_from(["reduce_sum axes", "broadcast_to shape", "size dtype"]), TEXT)
def test_parameters(where, value):
    name, param = where.split()
    ends_cleanly("infer", name, "int8[2,1]", "--param", f"{param}={value}")


@given(
    st.lists(st.integers(0, 2**63 - 1) | st.sampled_from(["n", "größe", "m|n"])),
    st.sampled_from(nnc.NUMBERS),
    st.sampled_from([None, "NCHW"]),
)
def test_a_printed_spec_reads_back(shape, dtype, tag):
    spec = nnc.TensorSpec(shape, dtype, tag)
    assert read_spec(str(spec)) == spec


@given(st.recursive(st.integers() | st.floats(), st.lists, max_leaves=10))
def test_a_printed_list_reads_back(numbers):
    assert repr(read_numbers(repr(numbers))) == repr(numbers)
