"""Every registered command keeps its declaration and its bounds."""

import pytest

import nnc
from nnc.verify import audit, examine

COMMANDS = nnc.list_commands()
AUDITED = [
    command
    for command in COMMANDS
    if command.elementwise and not command.is_backward
    if command.ulp is not None and "dtype" not in command.params
]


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
        "backends": len([backend for backend in command.backends if backend.device == "cpu"]) > 1,
    }
    assert not [name for name, claimed in claims.items() if claimed and not found.applied[name]]


@by_name(AUDITED)
@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_audit_passes(command, dtype):
    report = audit(command, dtype=dtype, samples=8192)
    assert report.passed, report.as_dict()
    assert not any(tally.lost or tally.wrong_zeros for tally in report.outputs.values())


@by_name([command for command in AUDITED if command.inputs.count(2) == 1])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_input(command, dtype):
    report = audit(command, dtype=dtype, exhaustive=True)
    assert report.passed, report.as_dict()
    assert report.outputs["y"].judged == 2**16
    assert report.outputs["y"].worst_ulp < 1
