"""The record of one command."""

from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, Protocol

from .calls import Call, Outputs, resolve
from .declaration import Declaration
from .errors import Error
from .hooks import hook
from .inference import ALIKE_FOR_ANY_SHAPE
from .patterns import pattern_of
from .specs import TensorSpec

_WIDEST_CALL_KEPT = 64


class Home(Protocol):
    """What a record asks of the registry that holds it."""

    def loaded(self) -> list["Command"]:
        """The commands that have been declared there so far."""

    def backward_of(self, command: "Command", *, derive: bool = True) -> "Command | None":
        """The command that computes the gradients of one of them."""

    def add_later(self, name: str, declare: Callable[[], object]) -> None:
        """Have `declare` add a command when it is first asked for."""


class Command(Declaration):
    """A declaration in a registry: it checks calls, runs them, and knows its partner."""

    __slots__ = ()
    registry: Home

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the command's function. A backward command takes its slots, and returns a tuple."""
        if self.is_backward:
            return hook("execute")(self, arguments, **keywords)
        return self.function(*arguments, **keywords)

    def __deepcopy__(self, memo: object) -> "Command":
        return self

    @property
    def function(self) -> Any:
        """A forward command as a function of its inputs and parameters."""
        if not self._function:
            self._function.append(hook("function")(self))
        return self._function[0]

    @property
    def backward(self) -> "Command | None":
        """The command that computes this one's gradients."""
        return self.registry.backward_of(self)

    @property
    def forward(self) -> "Command | None":
        """The command whose gradients this one computes."""
        owners = (c for c in self.registry.loaded() if c.backward_name == self.name)
        return next(owners, None)

    def tensor_auto(
        self, inputs: Sequence[Any], outputs: Outputs = None, **params: Any
    ) -> tuple[TensorSpec | None, ...]:
        """The spec of each output slot, None where it is absent. Arguments are as in `execute`."""
        alike = self.infer in ALIKE_FOR_ANY_SHAPE and not params
        pattern = pattern_of(inputs, outputs) if alike else None
        # A model is the input whose spec an output has, at any size.
        if (models := self._decided.get(pattern)) is not None:
            return tuple([None if slot is None else inputs[slot] for slot in models])
        specs = self.resolve(inputs, outputs, params).outputs
        if pattern and all(spec in inputs for spec in specs if spec):
            self._decided.keep(pattern, [inputs.index(spec) if spec else None for spec in specs])
        return specs

    def resolve(self, inputs: Sequence[Any], outputs: Outputs, params: Mapping[str, Any]) -> Call:
        """Check a call's masks, parameters, shapes and types, and infer its outputs."""
        key = None if params else _call_key(inputs, outputs)
        call: Call | None = self._decided.get(key)
        if call is not None:
            return call
        try:
            call = resolve(self, inputs, outputs, params)
        except Error as error:
            raise self.blame(error) from None
        if key and not (self.body and self.runs_by_body):  # what a body closes over may change
            self._decided.keep(key, call)
        return call

    def gradient_mask(self, arity: int = 0) -> int:
        """The inputs that have a gradient."""
        if (backward := self.backward) is None:
            return 0
        without = self.inputs.mask(self.no_gradient, arity) | self.index_mask(arity)
        return backward.validator.givable(arity) & ~without


def _call_key(inputs: Sequence[Any], outputs: Outputs) -> object:
    """A key for what was decided about a call on a few specs, or None for any other call."""
    plain = (
        type(outputs) in (int, NoneType)
        and type(inputs) in (list, tuple)
        and len(inputs) <= _WIDEST_CALL_KEPT
        and {TensorSpec, NoneType}.issuperset(map(type, inputs))
    )
    return (outputs, *inputs) if plain else None
