import pickle

import pytest
from fresh_process import run_python

import nnc

PLUGIN = """
import nnc

@nnc.register_command(inputs="x", outputs="y")
def twice():
    pass

@nnc.register_backend(twice)
def kernel(inputs, outputs):
    outputs[0][...] = 2 * inputs[0]
"""


def install(folder, name, source):
    (folder / f"{name}.py").write_text(source)
    metadata = folder / f"{name}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[nnc.commands]\n{name} = {name}\n")


@pytest.mark.parametrize("name", ["ewdiv", "EWDIV", "CCV_NNC_EWDIV_FORWARD", " EwDiv_Forward\n"])
def test_spellings_of_a_name_are_one_command(name):
    assert nnc.get_command(name) is nnc.get_command("ewdiv_forward")
    assert nnc.validate(name, 0b11, 0b1).command.name == "ewdiv_forward"


def test_forward_and_backward_know_each_other():
    forward, backward = nnc.get_command("ewdiv"), nnc.get_command("CCV_NNC_EWDIV_BACKWARD")
    assert forward.backward is backward
    assert backward.forward is forward
    assert nnc.get_command(backward) is backward


def test_the_list_has_each_command_once_in_order():
    names = [command.name for command in nnc.list_commands()]
    assert names == sorted(set(names))
    assert {"ewdiv_forward", "ewdiv_backward", "noop_forward"} <= set(names)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("ewmul", "did you mean 'ewprod'"),
        ("matmull", "did you mean 'gemm'"),
        ("conv2d", "did you mean 'convolution'"),
        ("hessian", "`nnc list` has all"),
        ("ewdvi", "did you mean 'ewdiv'"),
        ("EWDV_BACKWARD", "did you mean 'ewdiv_backward'"),
        ("argmax_backward", "argmax has no backward command"),
        ("", "list_commands"),
        pytest.param("q" * 1_000_000, "list_commands", id="long"),
    ],
)
def test_an_unknown_name_gets_a_hint(name, hint):
    with pytest.raises(nnc.UnknownCommandError, match=hint) as refusal:
        nnc.get_command(name)
    assert isinstance(refusal.value, KeyError)
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize("name", [None, 3, b"ewdiv", ["ewdiv"]])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(nnc.ArgumentError):
        nnc.get_command(name)
    with pytest.raises(nnc.ArgumentError):
        nnc.validate(name, 1, 1)


def test_every_error_is_also_a_built_in_one():
    errors = [
        getattr(nnc, name) for name in vars(nnc) if name.endswith("Error") and name != "Error"
    ]
    assert len(errors) > 10
    for error in errors:
        assert issubclass(error, nnc.Error)
        assert any(base.__module__ == "builtins" for base in error.__bases__), error
        assert str(pickle.loads(pickle.dumps(error("why")))) == "why"


def test_the_registry_works_without_numpy():
    run_python("""
        import sys, nnc
        assert nnc.validate("ewdiv", 1, 1).reason
        nnc.plan_backward("ewprod", arity=3)
        nnc.get_command("ewsum").tensor_auto([nnc.TensorSpec(("n",), "bfloat16"), 2])
        nnc.list_commands()
        assert "numpy" not in sys.modules
    """)


@pytest.mark.parametrize(
    "trigger",
    ["nnc.get_command('TWICE')", "nnc.list_commands()", "nnc.validate('twice', 1, 1)", "nnc.twice"],
)
def test_plugins_load_only_for_an_unknown_name_or_a_listing(tmp_path, trigger):
    install(tmp_path, "doubling", PLUGIN)
    script = f"""
        import sys, nnc
        assert nnc.validate("EWDIV", 3, 1)
        assert "doubling" not in sys.modules and "importlib.metadata" not in sys.modules
        {trigger}
        assert "doubling" in sys.modules
        print(nnc.twice([1, 2]))
    """
    assert run_python(script, tmp_path) == "[2 4]\n"


def test_a_broken_plugin_is_named_and_hides_no_other(tmp_path):
    install(tmp_path, "broken", "raise OSError('no driver')")
    install(tmp_path, "doubling", PLUGIN)
    script = """
        import warnings, nnc
        with warnings.catch_warnings(record=True) as caught:
            assert nnc.get_command("twice") in nnc.list_commands()
        print(*(warning.message for warning in caught), sep="\\n")
    """
    (warning,) = run_python(script, tmp_path).splitlines()
    assert "broken" in warning
    assert "no driver" in warning


def test_built_in_commands_pickle_to_themselves():
    for command in nnc.list_commands():
        assert pickle.loads(pickle.dumps(command)) is command


def test_what_the_registry_returns_pickles():
    values = [nnc.plan_backward("ewdiv"), nnc.TensorSpec(("n", 2), "int8", "NCHW"), nnc.Flags(9)]
    assert pickle.loads(pickle.dumps(values)) == values
    verdict = nnc.validate("ewprod", 0b111, 1, arity=4)
    assert pickle.loads(pickle.dumps(verdict)).reason == verdict.reason


@pytest.mark.parametrize("registry", ["", ", registry=nnc.Registry()"], ids=["default", "own"])
def test_a_users_command_unpickles_in_a_new_process(tmp_path, registry):
    (tmp_path / "mine.py").write_text(PLUGIN.replace('outputs="y"', f'outputs="y"{registry}'))
    pickled = run_python("import mine, pickle; print(pickle.dumps(mine.twice))", tmp_path)
    script = f"import nnc, pickle; print(nnc.execute(pickle.loads({pickled.strip()}), [4])[0])"
    assert run_python(script, tmp_path) == "8\n"
