"""The arguments and options that several subcommands share."""

import click

from .. import api

command_argument = click.argument("name", metavar="COMMAND")
backward_option = click.option("--backward", is_flag=True, help="Take COMMAND's backward command.")
arity_option = click.option(
    "--arity",
    type=click.IntRange(min=0),
    metavar="N",
    help="The number of operands, for a command with repeated slots.",
)
outputs_option = click.option(
    "--outputs", metavar="MASK", help="The outputs to make. By default, the widest valid mask."
)
param_option = click.option(
    "--param", "params", metavar="NAME=VALUE", multiple=True, help="A parameter of the command."
)

NEGATIVE_OPERANDS = {"ignore_unknown_options": True}
"""Context settings that let `-1.5` through as an operand."""


def find_command(name: str, backward: bool = False) -> api.Command:
    """The command of that name, or its backward command."""
    command = api.get_command(name)
    if not backward or command.is_backward:
        return command
    if command.backward is None:
        raise api.UnknownCommandError(f"{command.name} has no backward command")
    return command.backward
