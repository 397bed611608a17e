import json
import os

import pytest
from cli_calls import call
from fresh_process import run_nnc, run_python

import nnc

DECLARATIONS = """
import numpy as np
import nnc

@nnc.register_command(inputs="a b", outputs="y", flags=nnc.Flags.INPLACE, dtypes=["bfloat16"])
def total():
    pass

@nnc.register_backend(total)
def kernel(inputs, outputs):
    outputs[0][...] = inputs[0]
    np.add(outputs[0], inputs[1], out=outputs[0])
"""


@pytest.fixture(autouse=True)
def _restore_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def test_a_command_is_checked_with_its_backward_command():
    forward, backward = call("check ewexp --examples 10").splitlines()
    assert forward.startswith("ewexp_forward passes: runs, tensor_auto")
    assert backward.startswith("ewexp_backward passes")
    assert backward.endswith("derivative")


def test_all_commands_are_checked_by_default(monkeypatch):
    monkeypatch.setattr(nnc.api, "list_commands", lambda: [*map(nnc.get_command, ["size", "svd"])])
    found = json.loads(call("check --examples 3 --json"))
    assert found["passed"]
    assert [(x["command"], x["masks"]) for x in found["commands"]] == [
        ("size_forward", 1),
        ("svd_forward", 2),
    ]


def test_a_failure_prints_an_example_that_fails_in_a_new_process(tmp_path):
    (tmp_path / "mine.py").write_text(DECLARATIONS)
    done = run_nnc("--load", "mine.py", "check", "total", cwd=tmp_path)
    heading, example = done.stdout.split("\n", 1)
    assert done.returncode == 1
    assert heading.startswith("total_forward FAILS inplace: with output y written over input b")
    assert {path.name for path in tmp_path.iterdir()} <= {"mine.py", "__pycache__"}

    script = f"import mine\ntry: exec({example!r})\nexcept AssertionError as error: print(error)"
    assert run_python(script, cwd=tmp_path).strip() in heading.split("inplace: ")


@pytest.mark.parametrize("file", ["my-commands.py", "2nd.py", "lambda.py"])
def test_the_example_runs_though_no_import_statement_can_name_the_file(file, tmp_path):
    (tmp_path / file).write_text(DECLARATIONS)
    heading, example = run_nnc("--load", file, "check", "total", cwd=tmp_path).stdout.split("\n", 1)
    script = f"try: exec({example!r})\nexcept AssertionError as error: print(error)"
    assert run_python(script, cwd=tmp_path).strip() in heading.split("inplace: ")


def test_an_unknown_name_gets_a_suggestion():
    assert "did you mean 'ewdiv'" in call("check ewdivv", 2)


@pytest.mark.parametrize(
    ("package", "arguments"),
    [
        ("hypothesis", ["check", "ewexp"]),
        ("mpmath", ["audit", "ewexp"]),
        ("matplotlib", ["audit", "ewexp", "--plot", "errors.png"]),
    ],
)
def test_without_the_extra_a_message_says_how_to_install_it(package, arguments, tmp_path):
    script = f"""
        import sys
        sys.modules[{package!r}] = None
        from click.testing import CliRunner
        from nnc.cli import main
        result = CliRunner().invoke(main, {arguments})
        print(result.exit_code, result.output)
    """
    said = run_python(script, cwd=tmp_path)
    assert said.startswith(f"2 Error: this needs {package}")
    assert "pip install '.[verify]'" in said


def test_param_fixes_a_parameter():
    assert "size_forward passes" in call("check size --examples 2 --param dtype=int32")
    assert "did you mean 'dtype'" in call("check size --param dtpe=int32", 2)
    assert "needs a COMMAND" in call("check --param dtype=int32", 2)
