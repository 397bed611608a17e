"""What help() and type checkers see agrees with the records."""

import ast
import inspect
import pickle
import pydoc
from importlib import metadata, resources

import pytest

import nnc

FORWARD = [command for command in nnc.list_commands() if not command.is_backward]
STUBS = {
    node.name: node.args
    for node in ast.parse(resources.files("nnc").joinpath("__init__.pyi").read_text()).body
    if isinstance(node, ast.FunctionDef)
}


@pytest.mark.parametrize("command", FORWARD, ids=lambda command: command.stem)
def test_a_function_has_its_signature_and_docstring(command):
    function, stub = getattr(nnc, command.stem), STUBS[command.stem]
    stubbed = [arg.arg for arg in (*stub.args, stub.vararg, *stub.kwonlyargs) if arg]
    assert stubbed == list(inspect.signature(function).parameters)
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert f"{command.stem}{inspect.signature(function)}" in shown
    assert all(line in shown for line in command.doc.splitlines())
    assert pickle.loads(pickle.dumps(function)).__name__ == command.stem


@pytest.mark.parametrize("function", [nnc.execute, nnc.validate, nnc.function])
def test_compiled_functions_are_documented(function):
    assert next(iter(inspect.signature(function).parameters)) == "command"
    assert function.__doc__


def test_only_nnc_is_installed():
    installed = metadata.packages_distributions()
    assert {name for name, owners in installed.items() if "nnc-registry" in owners} == {"nnc"}
