"""The decorators that declare commands and backends."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from keyword import iskeyword
from types import MappingProxyType
from typing import Any, TypeVar

from . import inference
from .backends import Backend
from .catalog import DEFAULT, Registry, add_backend, get_command, registry_for
from .command import Command
from .declaration import Body, Example, Formula, Planner, Reference, UlpBound, View
from .dtypes import DTYPES, NUMBERS, dtype_name
from .errors import Error, RegistrationError
from .flags import Flags
from .inference import TensorAuto
from .names import canonical_name
from .parameters import Param, bind_params
from .places import caller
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
    aliases: Iterable[str] = (),
    flags: Flags | int = Flags.NONE,
    tensor_auto: TensorAuto | None = None,
    params: Mapping[str, Param] | None = None,
    reads: str | Mapping[str, str] | None = None,
    dtypes: Iterable[Any] = NUMBERS,
    backward: str | None = None,
    no_gradient: str = "",
    indices: Mapping[str, str] | None = None,
    inplace: Mapping[str, str] | None = None,
    stored_in: Mapping[str, str] | None = None,
    elementwise: bool = False,
    formula: Formula | None = None,
    body: Body | None = None,
    view: View | None = None,
    moves: bool = False,
    selects: bool = False,
    mixes_formats: bool = False,
    takes_list: bool = False,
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
        aliases: Other names. One in capitals is ccv's, and answers only to capitals.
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
        stored_in: The inputs that take another's type, as a scatter's updates do, each with that
            other. A list of integers that do not fit it is refused, as a number is.
        elementwise: Whether each output element depends on the same element of the inputs alone.
        formula: An element-wise command as a function of scalars, from which its loops are made.
        body: `(inputs, outputs, **params) -> outputs`, the command in terms of others.
        view: `(array, **params) -> array`, the result as a view of input 0, or None if that takes
            a copy. In a graph, such a node copies nothing.
        moves: Whether it only moves, repeats or adds up elements, and uses every one.
        selects: Whether it does that but may discard some. Those get a gradient of exactly zero.
        mixes_formats: Whether slots may have different format tags, which tensor-auto then sets.
        takes_list: Whether its function also takes all the inputs as one list, which its
            parameters may follow, as `np.concatenate` does.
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
    origin = caller()

    def declare(function: Callable[..., Any]) -> Command:
        full_name = canonical_name(name or function.__name__)
        stem, _, direction = full_name.rpartition("_")
        is_backward = direction == "backward"
        own_backward = None if is_backward else f"{stem}_backward"
        home = registry_for(function.__module__) if registry is DEFAULT else registry
        try:
            input_slots, output_slots = Slots.parse(inputs), Slots.parse(outputs)
            owners = [c for c in home.loaded() if c.backward_name == full_name]
            inherited = owners[0].params if owners else {}
            command = Command(
                name=full_name,
                aliases=tuple(words(aliases)),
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
                stored_in=MappingProxyType(dict(stored_in or {})),
                elementwise=elementwise,
                formula=formula,
                body=body,
                view=view,
                moves=moves,
                selects=selects,
                mixes_formats=mixes_formats,
                takes_list=takes_list,
                output_switch=output_switch,
                planner=planner,
                onnx=onnx,
                reference=reference,
                domain=MappingProxyType(dict(domain or {})),
                ulp=ulp,
                example=example,
                registry=home,
                origin=origin,
                declared_as=(function.__module__, function.__name__),
            )
            _check_declaration(command)
            for owner in owners:
                _check_pair(owner, command)
            earlier = home.declared(full_name, derive=False)
            partner = home.declared(command.backward_name or "", derive=False)
            if partner and not earlier:
                _check_pair(command, partner)
        except Error as error:
            raise RegistrationError(f"{full_name}, declared at {origin}: {error}") from None
        home.add(command, replace)
        # A backward command that was derived from the earlier declaration does not hold for this.
        if own_backward and earlier and not (partner and _outlives(partner, command)):
            home.remove(own_backward)
        return command

    return declare


def register_backend(
    command: str | Command,
    name: str = "python",
    *,
    device: str = "cpu",
    dtypes: Iterable[Any] = DTYPES,
    priority: int = 0,
    broadcast: bool = False,
    replace: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Register a kernel for a command. The decorator returns the kernel unchanged.

    A kernel is `(inputs, outputs, **params) -> None` and writes into the arrays of `outputs`.
    Absent slots are None. An input that is not read may be a `TensorSpec`. Apply the decorator to
    `"module:attribute"` to import the kernel on first use. Of the backends that take a call's
    `dtypes`, the one with the highest `priority` runs it.

    With `broadcast`, the kernel of an element-wise command gets every slot in one shape, and nnc
    sums each gradient down to its own.
    """
    record, origin = get_command(command), caller()
    if broadcast and not record.elementwise:
        raise RegistrationError(f"{record.name}: broadcast=True needs elementwise=True")

    def declare(kernel: Kernel) -> Kernel:
        backend = Backend(name, device, _as_dtypes(dtypes), kernel, priority, origin, broadcast)
        add_backend(record, backend, replace)
        return kernel

    return declare


def _as_flags(flags: object) -> Flags:
    if not isinstance(flags, int) or not 0 <= flags <= sum(Flags):
        raise RegistrationError(f"flags are members of nnc.Flags joined by |, not {flags!r}")
    return Flags(flags)


def _as_dtypes(dtypes: Iterable[Any]) -> tuple[str, ...]:
    if dtypes is DTYPES or dtypes is NUMBERS:
        return tuple(dtypes)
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
    stem = command.stem
    if not (stem.isascii() and stem.isidentifier() and stem[0].islower()):
        raise RegistrationError("a name is a letter, then letters, digits and underscores")
    named_inputs = [
        command.no_gradient,
        *command.indices,
        *command.indices.values(),
        *command.inplace.values(),
        *command.stored_in,
        *command.stored_in.values(),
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


def _outlives(backward: Command, forward: Command) -> bool:
    try:
        _check_pair(forward, backward)
    except RegistrationError:
        return False
    return backward.body is None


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
