"""At its default settings, the checker finds each planted gradient and passes the right one."""

import pytest
from planted_gradients import SLOPES, declare, right_commands, running_sum, wrong_commands

import nnc
from nnc.verify import CheckError, check_case, check_command, examine
from nnc.verify.checking import examining

declared_either_way = pytest.mark.parametrize("elementwise", [True, False])


@pytest.fixture
def _seeded_calls_alone(monkeypatch):
    """Hypothesis takes most of the time, and finding these faults must not hang on its luck."""
    monkeypatch.setattr(examining, "_search", lambda *arguments: None)


@pytest.mark.usefixtures("_seeded_calls_alone")
@declared_either_way
@pytest.mark.parametrize(("seed", "name"), list(enumerate(wrong_commands(True))))
def test_a_wrong_gradient_is_found(name, elementwise, seed):
    (failure,) = examine(wrong_commands(elementwise)[name]().backward, seed=seed).failures
    assert failure.property == "derivative"
    assert max(x.size for x in failure.case.inputs) <= 27
    with pytest.raises(CheckError, match="finite differences"):
        check_case(failure.case, "derivative")


@pytest.mark.usefixtures("_seeded_calls_alone")
@declared_either_way
@pytest.mark.parametrize(("seed", "name"), list(enumerate(right_commands(True))))
def test_a_right_gradient_passes(name, elementwise, seed):
    found = examine(right_commands(elementwise)[name]().backward, seed=seed, examples=40)
    assert not found.failures
    assert found.applied["derivative"] > 20


@pytest.mark.usefixtures("_seeded_calls_alone")
def test_a_step_that_some_outputs_absorb_raises_no_alarm():
    assert not examine(running_sum().backward).failures


@pytest.mark.parametrize("seed", range(2))
def test_check_command_at_its_defaults(seed):
    with pytest.raises(CheckError, match=r"dx\[0\] is .* where x = .* give 0"):
        check_command(wrong_commands(True)["kink: at 6, the kink is forgotten"](), seed=seed)
    check_command(right_commands(True)["parameter: required, and mostly refused"](), seed=seed)


def test_given_parameters_hold_in_every_call():
    huber = SLOPES["parameter: Huber"]
    command = declare(huber, huber.wrong["1 is used"])
    check_command(command, examples=10, params={"delta": 1.0})
    with pytest.raises(CheckError, match=r"params=\{'delta': 7.0\}"):
        check_command(command, examples=2, params={"delta": 7})
    with pytest.raises(nnc.ArgumentError, match="no parameter is named 'width'"):
        check_command(command, params={"width": 1.0})


def test_a_given_parameter_that_the_kernel_refuses_is_a_failure():
    command = declare(SLOPES["parameter: the kernel refuses most"])
    with pytest.raises(CheckError, match="runs: ValueError: the rate must"):
        check_command(command, examples=2, params={"rate": 2.0})
