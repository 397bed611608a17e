"""Derives a backward command from derivative rules.

A rule is a function in ordinary commands, and the names of its arguments say what it reads:

| argument | holds |
| --- | --- |
| `g`, `g_<output>` | the gradient of the first output, or of another; None if that is optional |
| a forward input or output | its values; None for an optional input that is absent |
| `<input>_spec` | the shape and type of that input's gradient |
| a parameter | its value; `**params` takes all that are not named |

The backward command's slots, masks, reads, tensor-auto and kernel all follow from the rules.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from ..registry.backends import BODY_KERNEL, UNFUSED_BODY_KERNEL
from ..registry.catalog import BUILTIN, builtin
from ..registry.command import Command
from ..registry.declaration import Body
from ..registry.declare import register_backend, register_command
from ..registry.dtypes import FLOATS
from ..registry.errors import RegistrationError
from ..registry.flags import Flags
from ..registry.hooks import hook
from ..registry.rules import Rule, needs
from ..registry.slots import Slots, words
from ..registry.specs import TensorSpec, spec_of
from .definitions.definition import Definition, TracedGradients

Function = Callable[..., Any]
Rules = Function | Sequence[Function] | Mapping[str, Function | Sequence[Function]]
"""For each input or group of inputs, a rule or its alternatives in falling accuracy."""


class _Alternative(NamedTuple):
    function: Function
    arguments: tuple[str, ...]
    reads: tuple[str, ...]
    """The backward command's input slots among the arguments, as it declares them."""


def register_derivative(
    forward: Command, rules: Rules, *, masks: Rule | None = None, doc: str = "", **fields: Any
) -> Command:
    """Declare the backward command of `forward`.

    Args:
        forward: The command to differentiate. Inputs that have no rule have no gradient.
        rules: A rule for several inputs returns a gradient for each. nnc sums each gradient down
            to its input's shape, and gives it that input's type.
        masks: The valid masks, where they are not simply those that some rule can serve.
        doc: The backward command's description.
        **fields: Any argument of `register_command`, in place of what would be derived.
    """
    derivative = Derivative(forward, rules)
    derived: dict[str, Any] = {
        "inputs": derivative.inputs.declared,
        "outputs": derivative.outputs.declared,
        "reads": derivative.reads(),
        "indices": dict.fromkeys(forward.indices, "g"),
        "body": derivative.body,
        "dtypes": forward.dtypes,
        "elementwise": forward.elementwise,
        "registry": forward.registry,
        "replace": True,
    }
    if forward.formula:
        derived |= {"formula": derivative.formula, "flags": Flags.INPLACE | Flags.NULL_IS_ONES}
    if not forward.elementwise:
        derived["tensor_auto"] = BodySpecs(derivative.body)

    if forward.registry is not BUILTIN:
        slots = derivative.inputs, derivative.outputs
        derived["reference"] = BodyReference(derivative.body, *slots, forward.elementwise)
    derivative.declared = rules, {"masks": masks, "doc": doc, **fields}

    def declaration() -> Rule:
        return masks or derivative.masks()

    declaration.__name__, declaration.__module__ = (
        f"{forward.stem}_backward",
        forward.declared_as[0],
    )
    declaration.__doc__ = doc or f"The gradients of {forward.stem}."
    backward = register_command(**derived | fields)(declaration)
    if not backward.formula:
        register_body_backends(backward)
    return backward


def register_body_backends(command: Command) -> None:
    """Run a command by its body: compiled as `cpu`, and node by node as `cpu_ref`."""
    register_backend(command, "cpu")(BODY_KERNEL)
    register_backend(command, "cpu_ref")(UNFUSED_BODY_KERNEL)


@attrs.frozen
class BodyReference:
    """The exact function of a body. Built-in commands state their own, as a second opinion."""

    body: Body
    inputs: Slots
    outputs: Slots
    elementwise: bool

    def __call__(self, xp: Any, slots: Sequence[Any], /, **params: Any) -> Any:
        """The outputs, in the arithmetic of `xp`."""
        return hook("reference of a body")(self, xp, slots, params)


@attrs.frozen
class BodySpecs:
    """Tensor-auto that traces a body."""

    body: Body

    def __call__(self, inputs: Any, outputs: Any, /, **params: Any) -> Any:
        """The specs of the body's results."""
        return hook("specs of a body")(self.body, inputs, outputs, params)


def rule_for(needed: Mapping[str, Sequence[frozenset[str]]], inputs: Slots) -> Rule:
    """Masks are valid if they ask for a gradient, and each has one of the sets that it needs."""
    unions: dict[frozenset[str], None] = {}
    for reads in dict.fromkeys(reads for choices in needed.values() for reads in choices):
        unions |= dict.fromkeys([reads, *(reads | earlier for earlier in unions)])
    clauses: list[tuple[frozenset[str], str, list[str]]] = []
    for present in sorted(unions, key=len):
        possible = [name for name in needed if any(reads <= present for reads in needed[name])]
        for index, first in enumerate(possible):
            clause = present, first, possible[index + 1 :]
            if not any(other[0] <= present and other[1:] == clause[1:] for other in clauses):
                clauses.append(clause)
    in_order = inputs.declared.index
    rules = [
        needs(" ".join(sorted(present, key=in_order)), gives=first, may_give=" ".join(rest))
        for present, first, rest in clauses
    ]
    return Rule(tuple(clause for rule in rules for clause in rule.clauses))


def derivative_of(backward: Command | None) -> "Derivative | None":
    """The rules that a backward command was derived from, if it was."""
    owner = getattr(backward and backward.body, "__self__", None)
    return owner if isinstance(owner, Derivative) else None


def users_functions(command: Command) -> list[Any]:
    """What a user wrote that a trace of this command, or of its gradients, may run."""
    if command.registry is BUILTIN:
        return []
    functions = []
    for each in (command, command.registry.backward_of(command, derive=False)):
        body = each and each.body
        body = body.definition if isinstance(body, TracedGradients) else body
        if derivative := derivative_of(each):
            functions.append(derivative.declared[0])
        elif body:
            functions.append(body.function if isinstance(body, Definition) else body)
    return functions


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, with underscores after it if it is taken."""
    while name in taken:
        name += "_"
    return name


class Derivative:
    """The rules of one forward command, and all that follows from them."""

    def __init__(self, forward: Command, rules: Rules) -> None:
        self.forward = forward
        self.declared: tuple[Rules, dict[str, Any]] = rules, {}
        """The arguments of `register_derivative`, from which a copy can be made."""
        operands, results = forward.inputs.declared, forward.outputs.declared
        seeds = [f"g_{word}" for word in results]
        seeds[0] = "g" + results[0][len(_stem(results[0])) :]
        self.inputs = Slots.parse([*seeds, *operands, *(word.rstrip("?") for word in results)])
        self.outputs = Slots.parse([f"d{word.rstrip('?')}" for word in operands])
        if not isinstance(rules, Mapping):
            without = {*words(forward.no_gradient), *forward.indices}
            rules = {" ".join(w for w in operands if _stem(w) not in without): rules}
        self.alternatives = {
            tuple(map(_stem, words(names))): [
                self._alternative(rule) for rule in (each if isinstance(each, Sequence) else [each])
            ]
            for names, each in rules.items()
        }
        if unknown := {name for key in self.alternatives for name in key} - {*map(_stem, operands)}:
            raise RegistrationError(f"{forward.name} has no input {unknown.pop()!r} for a rule")

    def _alternative(self, function: Function) -> _Alternative:
        declared = inspect.signature(function).parameters.values()
        arguments = tuple(each.name for each in declared if each.kind is not each.VAR_KEYWORD)
        if len(arguments) < len(declared):
            arguments += tuple(name for name in self.forward.params if name not in arguments)
        slots = {_stem(word): word for word in self.inputs.declared}
        specs = [f"{_stem(word)}_spec" for word in self.forward.inputs.declared]
        known = [*slots, *specs, *self.forward.params]
        for name in arguments:
            if name not in known:
                raise RegistrationError(
                    f"a derivative rule of {self.forward.name} takes {name!r}, "
                    f"but its arguments must be among: {', '.join(known)}"
                )
        return _Alternative(function, arguments, tuple(slots[a] for a in arguments if a in slots))

    def _gradient_slots(self, names: Sequence[str]) -> list[str]:
        return [word for word in self.outputs.declared if _stem(word)[1:] in names]

    def reads(self) -> dict[str, str]:
        """For each group of gradients, the sets of inputs that can serve it."""
        return {
            " ".join(self._gradient_slots(names)): " | ".join(
                dict.fromkeys(" ".join(each.reads) for each in alternatives)
            )
            for names, alternatives in self.alternatives.items()
        }

    def masks(self) -> Rule:
        """A pair of masks is valid if it asks for a gradient, and a rule can give each one."""
        needed = {
            gradient: [frozenset(w for w in each.reads if "?" not in w) for each in alternatives]
            for names, alternatives in self.alternatives.items()
            for gradient in self._gradient_slots(names)
        }
        return rule_for(needed, self.inputs)

    def formula(self, *operands: Any, **params: Any) -> list[Any]:
        """The gradients of one element, from scalars. An input that is not read is None."""
        arity = self.inputs.arity_for(len(operands))
        values = self.inputs.by_name(operands, arity)
        return self._in_slots(dict(self._apply(values | params, self.alternatives)), arity)

    def body(self, inputs: Sequence[Any], outputs: Sequence[Any], **params: Any) -> list[Any]:
        """The gradients in ordinary commands, which can be differentiated again."""
        arity = max(self.inputs.arity_for(len(inputs)), self.outputs.arity_for(len(outputs)))
        first = self.forward.outputs.count(arity)
        operands = inputs[first : first + len(outputs)]
        targets = [given or operand for given, operand in zip(outputs, operands, strict=True)]
        specs = self.forward.inputs.by_name(
            [t if t is None else spec_of(t) for t in targets], arity
        )
        valued = [None if isinstance(value, TensorSpec) else value for value in inputs]
        values = self.inputs.by_name(valued, arity)
        if self.forward.formula:
            self._complete(values, valued[first : first + len(outputs)], params)
        ordinary = {
            names: [each for each in alternatives if not hasattr(each.function, "trace")]
            for names, alternatives in self.alternatives.items()
            if not all(_is_discrete(specs[name]) for name in names)
        }
        arguments = values | params | {f"{name}_spec": spec for name, spec in specs.items()}
        gradients = self._in_slots(dict(self._apply(arguments, ordinary)), arity)
        return list(map(_fitted, gradients, targets))

    def _complete(self, values: dict[str, Any], operands: Sequence[Any], params: Any) -> None:
        """Fill in what a scalar formula did without, but the ordinary rule beside it may read."""
        result = _stem(self.forward.outputs.declared[0])
        if values["g"] is None:
            values["g"] = 1.0
        if values[result] is None and all(operand is not None for operand in operands):
            values[result] = self.forward(*operands, **params)

    def _apply(
        self, arguments: Mapping[str, Any], rules: Mapping[tuple[str, ...], Sequence[_Alternative]]
    ) -> Iterator[tuple[str, Any]]:
        """Each input's gradient, by the first of its rules whose arguments are at hand."""
        optional = {_stem(word) for word in self.inputs.declared if "?" in word}
        optional |= {f"{name}_spec" for name in optional} | self.forward.params.keys()
        for names, alternatives in rules.items():
            for function, taken, _ in alternatives:
                if all(name in optional or _is_present(arguments[name]) for name in taken):
                    result = function(**{name: arguments[name] for name in taken})
                    yield from self._named(names, result)
                    break

    def _named(self, names: Sequence[str], result: Any) -> Iterator[tuple[str, Any]]:
        if len(names) > 1 and not (isinstance(result, tuple | list) and len(result) == len(names)):
            raise RegistrationError(
                f"the derivative rule of {self.forward.name} must return a gradient, or None, "
                f"for each of: {', '.join(names)}"
            )
        return zip(names, result if len(names) > 1 else [result], strict=True)

    def _in_slots(self, gradients: Mapping[str, Any], arity: int) -> list[Any]:
        slots: list[Any] = []
        for word in self.forward.inputs.declared:
            gradient = gradients.get(_stem(word))
            if "*" in word:
                slots += [None] * arity if gradient is None else gradient
            else:
                slots += gradient if isinstance(gradient, tuple | list) else [gradient]
        return slots


def _stem(word: str) -> str:
    return word.rstrip("?*")


def _is_present(value: Any) -> bool:
    return all(map(_is_present, value)) if isinstance(value, tuple) else value is not None


def _is_discrete(spec: Any) -> bool:
    return isinstance(spec, TensorSpec) and spec.dtype not in FLOATS and not spec.weak


def _fitted(gradient: Any, target: Any) -> Any:
    """A gradient in the shape and float type of `target`, whose values are not read."""
    if gradient is None or target is None:
        return gradient
    have, want = spec_of(gradient), spec_of(target)
    if (have.shape, have.dtype, have.weak) == (want.shape, want.dtype, False):
        return gradient
    return builtin("ewsum_backward")(gradient, target, None)[0]
