"""The decorators that declare commands and backends."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from keyword import iskeyword
from types import MappingProxyType
from typing import Any, TypeVar

from . import inference
from .backends import Backend
from .catalog import DEFAULT, Registry, add_backend, canonical_name, get_command
from .command import Command, Example, Planner, Reference, UlpBound
from .dtypes import DTYPES, dtype_name
from .errors import Error, RegistrationError
from .flags import Flags
from .inference import TensorAuto
from .parameters import Param, bind_params
from .reads import Reads
from .rules import Rule, default_rule
from .slots import Slots, words
from .validators import FunctionValidator, RuleValidator, Validator

Kernel = TypeVar("Kernel")

_RESERVED_KEYWORDS = frozenset({"command", "inputs", "outputs", "out", "backend", "self", "xp"})


def register_command(
    *,
    inputs: str | Iterable[str],
    outputs: str | Iterable[str],
    name: str | None = None,
    flags: Flags | int = Flags.NONE,
    tensor_auto: TensorAuto | None = None,
    params: Mapping[str, Param] | None = None,
    reads: str | Mapping[str, str] | None = None,
    dtypes: Iterable[Any] = DTYPES,
    backward: str | None = None,
    no_gradient: str = "",
    indices: Mapping[str, str] | None = None,
    inplace: Mapping[str, str] | None = None,
    elementwise: bool = False,
    output_switch: str | None = None,
    planner: Planner | None = None,
    onnx: str | None = None,
    reference: Reference | None = None,
    domain: Mapping[str, tuple[float, float]] | None = None,
    ulp: UlpBound = None,
    example: Example | None = None,
    registry: Registry = DEFAULT,
    replace: bool = False,
) -> Callable[[Callable[..., Any]], Command]:
    """Declare a command. The decorator returns its record.

    The decorated function gives the name, the description and the mask rule. It takes no arguments
    and returns a `needs(...)` rule, or None for "every slot that is not optional"; or it is a
    plain `(inputs, outputs) -> bool` validator. A name that ends in `_backward` declares a backward
    command, whose inputs are a gradient for each forward output, the forward inputs, and the
    forward outputs.

    Args:
        inputs: Slot names: `x` is fixed, `x?` optional, `x*` repeated.
        outputs: Likewise.
        name: The command's name, if not the function's.
        flags: What graph builders may assume.
        tensor_auto: `(inputs, outputs, **params) -> specs`. By default, outputs have the inputs'
            broadcast shape and promoted type, and gradients are like their forward inputs.
        params: Parameters by name. A backward command has those of its forward command.
        reads: The inputs whose values are needed: `"g x"`, or by output, with alternatives in
            falling accuracy: `{"db": "g a b | g b y"}`. By default, all that are present.
        dtypes: The element types that inputs may have.
        backward: The backward command's name, if not `<name>_backward`.
        no_gradient: The inputs that have no gradient.
        indices: Inputs that hold integer indices, each with the input whose axis 0 it indexes.
            They have no gradient, and take no part in promotion.
        inplace: For each output, the inputs that it may overwrite. `Flags.INPLACE` says "all".
        elementwise: Whether each output element depends on the same element of the inputs alone.
        output_switch: A keyword of the command's function that asks for the optional outputs.
        planner: `(wanted, arity) -> (inputs, outputs, reads)`, for a backward command whose
            validator function has more than 16 slots.
        onnx: The standard ONNX operator with the same meaning.
        reference: `(xp, inputs, **params) -> outputs`, the exact function, written with operators
            and the functions of `xp`, a NumPy-like module.
        domain: For each input that has one, the `(low, high)` range of its meaningful values.
        ulp: The error bound: a number, or `(output name, dtype, arity) -> number`.
        example: `(random.Random) -> (input specs, params)` of a valid call, for property tests of
            a command that takes more than any shapes that broadcast.
        registry: Where the record goes.
        replace: Whether to replace a command of the same name.
    """
    origin = _caller()

    def declare(function: Callable[..., Any]) -> Command:
        full_name = canonical_name(name or function.__name__)
        stem, _, direction = full_name.rpartition("_")
        is_backward = direction == "backward"
        own_backward = None if is_backward else f"{stem}_backward"
        try:
            input_slots, output_slots = Slots.parse(inputs), Slots.parse(outputs)
            owners = [c for c in registry.loaded() if c.backward_name == full_name]
            inherited = owners[0].params if owners else {}
            command = Command(
                name=full_name,
                doc=inspect.cleandoc(function.__doc__ or ""),
                inputs=input_slots,
                outputs=output_slots,
                flags=_as_flags(flags),
                validator=_validator(function, input_slots, output_slots),
                infer=tensor_auto or _default_tensor_auto(is_backward, elementwise),
                params=MappingProxyType({**inherited, **(params or {})}),
                reads=Reads.parse(input_slots, output_slots, reads),
                dtypes=_as_dtypes(dtypes),
                backward_name=canonical_name(backward) if backward else own_backward,
                no_gradient=no_gradient,
                indices=MappingProxyType(dict(indices or {})),
                inplace=MappingProxyType(dict(inplace or {})),
                elementwise=elementwise,
                output_switch=output_switch,
                planner=planner,
                onnx=onnx,
                reference=reference,
                domain=MappingProxyType(dict(domain or {})),
                ulp=ulp,
                example=example,
                registry=registry,
                origin=origin,
                declared_as=(function.__module__, function.__name__),
            )
            _check_declaration(command)
            for owner in owners:
                _check_pair(owner, command)
            if command.backward and not replace:
                _check_pair(command, command.backward)
        except Error as error:
            raise RegistrationError(f"{full_name}, declared at {origin}: {error}") from None
        if command.backward and replace and not _fits(command, command.backward):
            registry.remove(command.backward)
        registry.add(command, replace)
        return command

    return declare


def register_backend(
    command: str | Command,
    name: str = "python",
    *,
    device: str = "cpu",
    dtypes: Iterable[Any] = DTYPES,
    priority: int = 0,
    replace: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Register a kernel for a command. The decorator returns the kernel unchanged.

    A kernel is `(inputs, outputs, **params) -> None` and writes into the arrays of `outputs`.
    Absent slots are None. An input that is not read may be a `TensorSpec`. Apply the decorator to
    `"module:attribute"` to import the kernel on first use. Of the backends that take a call's
    `dtypes`, the one with the highest `priority` runs it.
    """
    record, origin = get_command(command), _caller()

    def declare(kernel: Kernel) -> Kernel:
        backend = Backend(name, device, _as_dtypes(dtypes), kernel, priority, origin)
        add_backend(record, backend, replace)
        return kernel

    return declare


def _caller() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _as_flags(flags: object) -> Flags:
    if not isinstance(flags, int) or not 0 <= flags <= sum(Flags):
        raise RegistrationError(f"flags are members of nnc.Flags joined by |, not {flags!r}")
    return Flags(flags)


def _as_dtypes(dtypes: Iterable[Any]) -> tuple[str, ...]:
    if dtypes is DTYPES:
        return DTYPES
    return tuple(map(dtype_name, words(dtypes) if isinstance(dtypes, str) else dtypes))


def _validator(function: Callable[..., Any], inputs: Slots, outputs: Slots) -> Validator:
    argument_count = len(inspect.signature(function).parameters)
    if argument_count == 2:
        return FunctionValidator(inputs, outputs, function)
    rule = NotImplemented if argument_count else function()
    if rule is not None and not isinstance(rule, Rule):
        raise RegistrationError(
            "the function must be an (inputs, outputs) validator, "
            "or take no arguments and return needs(...) or None"
        )
    return RuleValidator(inputs, outputs, rule or default_rule(inputs, outputs))


def _default_tensor_auto(is_backward: bool, elementwise: bool) -> TensorAuto:
    if not is_backward:
        return inference.forward_from_inputs
    return inference.backward_from_gradient if elementwise else inference.backward_from_inputs


def _check_declaration(command: Command) -> None:
    if not re.fullmatch(r"[a-z]\w*", command.stem, re.ASCII):
        raise RegistrationError("a name is a letter, then letters, digits and underscores")
    named_inputs = [
        command.no_gradient,
        *command.indices,
        *command.indices.values(),
        *command.inplace.values(),
        *command.domain,
    ]
    command.inputs.mask(" ".join(named_inputs))
    command.outputs.mask(" ".join(command.inplace))
    operands = [word.rstrip("?*") for word in command.inputs.declared]
    for name in () if command.is_backward else (*operands, *command.params):
        if iskeyword(name) or name in ("out", "backend"):
            raise RegistrationError(f"{name!r} cannot name an argument of the command's function")
    for name, param in command.params.items():
        if not isinstance(param, Param):
            raise RegistrationError(f"parameter {name} must be declared as an nnc.Param")
        if not name.isidentifier() or name in _RESERVED_KEYWORDS or name in operands:
            raise RegistrationError(f"a parameter cannot be named {name!r}")
        if not param.required:
            bind_params({name: param}, {})


def _fits(forward: Command, backward: Command) -> bool:
    try:
        _check_pair(forward, backward)
    except RegistrationError:
        return False
    return True


def _check_pair(forward: Command, backward: Command) -> None:
    for arity in (1, 2):
        operands, results = forward.inputs.count(arity), forward.outputs.count(arity)
        counts = backward.inputs.count(arity), backward.outputs.count(arity)
        if counts != (operands + 2 * results, operands):
            raise RegistrationError(
                f"the inputs of {backward.name} must be a gradient for each of "
                f"({forward.outputs}), then ({forward.inputs}), then ({forward.outputs}); "
                f"its outputs, a gradient for each of ({forward.inputs})"
            )
    if not backward.params.keys() >= forward.params.keys():
        raise RegistrationError(
            f"declare {forward.name} before {backward.name}, which takes over its parameters"
        )
