import numpy as np
import pytest
from fresh_process import run_python

import nnc
from nnc import Param, TensorSpec, needs

X = TensorSpec((2,), "float32")


def valid_pairs(command):
    return {(i, o) for i in range(4) for o in range(8) if nnc.validate(command, i, o)}


def fill_with(value):
    return lambda inputs, outputs, **params: outputs[0].fill(value)


def test_slots_are_all_that_a_declaration_needs(declare):
    command = declare(inputs="x bias?", outputs="y extra?")
    assert (command.name, command.flags, command.backward) == ("mine_forward", 0, None)
    assert valid_pairs(command) == {(0b01, 0b01), (0b01, 0b11), (0b11, 0b01), (0b11, 0b11)}
    assert command.tensor_auto([X, 1.5]) == (X, X)


def test_the_function_gives_the_name_and_the_description():
    @nnc.register_command(inputs="x", outputs="y", registry=nnc.Registry())
    def twice():
        """y = 2x."""

    assert (twice.name, twice.doc) == ("twice_forward", "y = 2x.")
    with pytest.raises(AttributeError):
        twice.flags = nnc.Flags.INPLACE
    with pytest.raises(nnc.UnknownCommandError):
        nnc.get_command("twice")


def test_clauses_join(declare):
    command = declare(
        lambda: needs("a", without="b", gives="y") | needs("b", gives="z", may_give="y"),
        inputs="a b",
        outputs="y z",
    )
    assert valid_pairs(command) == {(1, 1), (2, 2), (2, 3), (3, 2), (3, 3)}


def test_a_plain_function_is_a_validator(declare):
    command = declare(lambda i, o: i in (1, 2) and o & 1, inputs="a b")
    assert valid_pairs(command) == {(1, 1), (2, 1)}
    assert nnc.validate(command, 0b11, 1).reason.startswith("input a is surplus. A valid pair")
    assert command.tensor_auto([None, X]) == (X,)


def test_a_function_that_accepts_nothing_still_has_a_reason(declare):
    assert "rejects" in nnc.validate(declare(lambda i, o: False), 1, 1).reason


def test_in_place_pairs_can_be_stated_one_by_one(declare):
    command = declare(inputs="a b", outputs="y z", inplace={"z": "b"})
    assert [command.reusable_inputs(slot) for slot in (0, 1)] == [0, 0b10]
    assert nnc.get_command("ewsum").reusable_inputs(0, arity=3) == 0b111


def test_dtypes_limit_the_inputs(declare):
    with pytest.raises(nnc.DTypeError, match="input x is int8"):
        declare(dtypes=nnc.FLOATS).tensor_auto([TensorSpec((2,), "int8")])


def test_indices_take_no_part_in_promotion(declare):
    command = declare(inputs="x rows", indices={"rows": "x"})
    assert command.tensor_auto([X, TensorSpec((2,), "int64")]) == (X,)
    with pytest.raises(nnc.DTypeError, match="input rows"):
        command.tensor_auto([X, X])


@pytest.mark.parametrize("answer", [X, [], [X, X], [(2,)]])
def test_a_wrong_answer_of_tensor_auto_is_refused(declare, answer):
    with pytest.raises(nnc.Error, match="mine_forward: tensor-auto"):
        declare(tensor_auto=lambda inputs, outputs: answer).tensor_auto([X])


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "two words"},
        {"inputs": "x x"},
        {"inputs": "x**"},
        {"inputs": "x* x0"},
        {"inputs": "out"},
        {"flags": "INPLACE"},
        {"rule": lambda: needs("z")},
        {"rule": lambda: needs("x", without="x")},
        {"rule": lambda: needs(leading="y")},
        {"rule": lambda: True},
        {"rule": lambda inputs: True},
        {"reads": "z"},
        {"inplace": {"y": "z"}},
        {"no_gradient": "z"},
        {"domain": {"z": (0, 1)}},
        {"dtypes": ["complex64"]},
        {"params": {"p": int}},
        {"params": {"p": Param(int, "a")}},
        {"params": {"out": Param(int)}},
        {"params": {"x": Param(int)}},
        {"params": {"lambda": Param(int)}},
    ],
    ids=lambda fields: " ".join(f"{key}={value}" for key, value in fields.items()).split("<")[0],
)
def test_a_malformed_declaration_says_where_and_registers_nothing(declare, fields):
    with pytest.raises(nnc.RegistrationError, match=r"declared at .*conftest\.py:\d+"):
        declare(**fields)
    assert declare.registry.commands() == []


def test_a_backward_command_must_fit_its_forward(declare):
    declare(inputs="a b")
    with pytest.raises(nnc.RegistrationError, match="a gradient for each"):
        declare(name="mine_backward", inputs="g a b", outputs="da db")


def test_a_second_registration_names_both_places():
    registry = nnc.Registry()
    fields = {"name": "mine", "inputs": "x", "outputs": "y", "registry": registry}
    first = nnc.register_command(**fields)(lambda: None)
    with pytest.raises(nnc.RegistrationError, match="replace=True") as refusal:
        nnc.register_command(**fields)(lambda: None)
    line = first.origin.line
    assert f"{__file__}:{line}" in str(refusal.value)
    assert f"{__file__}:{line + 2}" in str(refusal.value)
    assert registry.get("mine") is first

    second = nnc.register_command(**fields, replace=True)(lambda: None)
    assert registry.get("mine") is registry.get("mine_forward") is second


def test_a_replaced_record_keeps_its_own_kernel(declare):
    old = declare()
    nnc.register_backend(old)(fill_with(1))
    new = declare(replace=True)
    nnc.register_backend(new)(fill_with(2))
    assert (nnc.execute(old, [0.0]), nnc.execute(new, [0.0])) == ((1,), (2,))


def test_a_replacement_with_other_slots_loses_the_old_backward(declare):
    declare()
    backward = declare(name="mine_backward", inputs="g x y", outputs="dx")
    assert declare(replace=True).backward is backward
    assert declare(inputs="a b", replace=True).backward is None


def test_a_users_command_hides_a_built_in_one_from_users_alone():
    run_python("""
        import numpy as np, nnc

        before = nnc.ewsum

        @nnc.register_command(inputs="x*", outputs="y")
        def ewsum():
            pass

        nnc.register_backend(ewsum)(lambda inputs, outputs: outputs[0].fill(7))
        assert before(1, 2) == nnc.ewsum(1, 2) == ewsum(1, 2) == 7
        assert nnc.get_command(nnc.ewsum) is ewsum and ewsum.backward is None
        assert [c for c in nnc.list_commands() if c.stem == "ewsum"] == [ewsum]
        graph = nnc.Graph()
        x = graph.input("x", (), "float64")
        assert graph.compile(y=x + x, dx=graph.gradients(x + x, x))(x=1) == {"y": 2, "dx": 2}
    """)


CELL = """
@nnc.register_command(inputs="x", outputs="y", registry=registry)
def mine():
    pass

@nnc.register_backend(mine)
def kernel(inputs, outputs):
    outputs[0].fill({})
"""


def test_a_cell_that_runs_again_replaces_its_command_even_if_edited():
    namespace = {"__name__": "notebook", "nnc": nnc, "registry": nnc.Registry()}
    for number in (1, 2):
        exec(compile("\n" * number + CELL.format(number), f"cell {number}", "exec"), namespace)
        assert namespace["registry"].get("mine")(0) == number
    with pytest.raises(nnc.RegistrationError, match=r"cell 3:2 and again at cell 3:10"):
        exec(compile(CELL.format(3) * 2, "cell 3", "exec"), namespace)


def test_backends_go_by_priority_dtype_device_and_name(declare):
    command = declare()
    with pytest.raises(nnc.BackendError, match="no backend is registered"):
        nnc.execute(command, [1.0])
    nnc.register_backend(command, "general")(fill_with(1))
    nnc.register_backend(command, "single", dtypes=["float32"], priority=1)(fill_with(2))
    nnc.register_backend(command, "remote", device="gpu", priority=2)(fill_with(3))
    assert nnc.execute(command, [np.float64(0)]) == (1,)
    assert nnc.execute(command, [np.float32(0)]) == (2,)
    assert nnc.execute(command, [np.float32(0)], backend="general") == (1,)
    assert command.backend_for(["float32"], device="gpu").name == "remote"
    with pytest.raises(nnc.BackendError, match="single takes float32"):
        nnc.execute(command, [np.float64(0)], backend="single")
    with pytest.raises(nnc.BackendError, match="no backend is named 'fast'"):
        nnc.execute(command, [np.float64(0)], backend="fast")


def test_a_backend_is_replaced_only_on_request(declare):
    command = declare()
    nnc.register_backend(command)(fill_with(1))
    assert nnc.execute(command, [0.0]) == (1,)
    with pytest.raises(nnc.RegistrationError, match="replace=True"):
        nnc.register_backend(command)(fill_with(2))
    nnc.register_backend(command, replace=True)(fill_with(2))
    assert nnc.execute(command, [0.0]) == (2,)


def test_a_kernel_named_by_text_loads_on_first_use(declare):
    command = declare()
    nnc.register_backend(command)("no_such_module:kernel")
    assert command.tensor_auto([X]) == (X,)
    with pytest.raises(nnc.BackendError, match="cannot load no_such_module:kernel"):
        nnc.execute(command, [0.0])
