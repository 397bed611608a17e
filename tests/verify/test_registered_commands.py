"""Every registered command keeps its declaration and its bounds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnc
from nnc.verify import audit, examine, strategies
from nnc.verify.checking.comparing import demand_equal

COMMANDS = nnc.list_commands()
AUDITED = [c for c in COMMANDS if c.elementwise and not c.is_backward]


def by_name(commands):
    return pytest.mark.parametrize("command", commands, ids=lambda command: command.name)


@by_name(COMMANDS)
def test_declaration_holds(command):
    found = examine(command, examples=10)
    assert not found.failures, "\n\n".join(map(str, found.failures))

    claims = {
        "inplace": command.inplace or nnc.Flags.INPLACE in command.flags,
        "passthrough": nnc.Flags.PASSTHROUGH in command.flags,
        "null_is_ones": nnc.Flags.NULL_IS_ONES in command.flags,
        "elementwise": command.elementwise,
        "reference": command.reference,
        "derivative": command.is_backward and command.stem != "stop_gradient",
        "backends": len(command.backends) > 1,
    }
    assert not [name for name, claimed in claims.items() if claimed and not found.applied[name]]


@by_name([command for command in COMMANDS if len(command.backends) > 1])
@settings(max_examples=25)
@given(data=st.data())
def test_built_in_backends_have_the_same_bits_whatever_the_bound(command, data):
    case = data.draw(strategies.cases(command))
    demand_equal(case, case.but(backend="cpu").run(), case.but(backend="cpu_ref").run(), "on cpu")


@by_name(AUDITED)
@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_audit_passes(command, dtype):
    report = audit(command, dtype=dtype, samples=32_768)
    assert report.passed, report.as_dict()
    assert not any(tally.lost or tally.wrong_zeros for tally in report.outputs.values())


@by_name([command for command in AUDITED if command.inputs.count(2) == 1])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_input(command, dtype):
    report = audit(command, dtype=dtype, exhaustive=True)
    assert report.passed, report.as_dict()
    assert report.outputs["y"].judged == 2**16
    assert report.outputs["y"].worst_ulp < 1
