"""How a command's function presents itself."""

from inspect import Parameter, Signature
from typing import Any

from .command import Command
from .errors import ArgumentError
from .masks import run


def describe_function(command: Command) -> dict[str, Any]:
    """The attributes that `help()` and `inspect` read."""
    if command.is_backward:
        raise ArgumentError(f"{command.name} is a backward command: run it with nnc.execute")
    return {
        "__name__": command.stem,
        "__qualname__": command.stem,
        "__module__": "nnc",
        "__doc__": command.doc,
        "__signature__": signature_of(command),
    }


def narrowest_outputs(command: Command) -> int:
    """The outputs that the function returns while its `output_switch` is off."""
    return run(command.outputs.count()) & ~command.outputs.optional() or 1


def signature_of(command: Command) -> Signature:
    """The slots, the parameters, and the keywords that every function has."""
    parameters = []
    kind: Any = Parameter.POSITIONAL_OR_KEYWORD
    default: Any = Parameter.empty
    for word in command.inputs.declared:
        if word.endswith("*"):
            parameters.append(Parameter(word[:-1], Parameter.VAR_POSITIONAL))
            kind = Parameter.KEYWORD_ONLY
            break
        default = None if word.endswith("?") else default
        parameters.append(Parameter(word.rstrip("?"), kind, default=default))
    for name, param in command.params.items():
        if param.required and default is not Parameter.empty:
            kind = Parameter.KEYWORD_ONLY
        default = Parameter.empty if param.required else param.default
        parameters.append(Parameter(name, kind, default=default))
    keywords = {command.output_switch: False, "out": None, "backend": None}
    parameters += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=value)
        for name, value in keywords.items()
        if name
    ]
    return Signature(parameters)
