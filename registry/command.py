"""The record of one command."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from operator import index
from typing import TYPE_CHECKING, Any

import attrs

from .backends import Backend, choose_backend
from .calls import Call, Outputs, resolve
from .errors import ArgumentError, Error
from .flags import Flags
from .inference import ALIKE_FOR_ANY_SHAPE, TensorAuto
from .masks import check_slot_count, checked_arity
from .matching import call_key, specs_by_models
from .parameters import Param
from .reads import Reads
from .slots import Slots
from .specs import TensorSpec
from .validators import Validator

if TYPE_CHECKING:
    from random import Random

    from .catalog import Registry

Planner = Callable[[int, int], tuple[int, int, int]]
"""`(wanted, arity) -> (inputs, outputs, reads)`."""
Reference = Callable[..., Sequence[Any]]
"""`(xp, inputs, **params) -> outputs`, in the arithmetic of the module `xp`."""
Example = Callable[["Random"], tuple[Sequence[TensorSpec | None], Mapping[str, Any]]]
"""Draws the input specs and the parameters of a valid call."""
UlpBound = float | Callable[[str, str, int], float] | None
"""A number, or `(output name, dtype, arity) -> number`. 0.5 is correctly rounded."""

_CALLS_KEPT = 512


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Command:
    """All that nnc knows of a command. `register_command` makes one and describes the fields."""

    name: str
    doc: str
    inputs: Slots
    outputs: Slots
    flags: Flags
    validator: Validator
    infer: TensorAuto
    params: Mapping[str, Param]
    reads: Reads
    dtypes: tuple[str, ...]
    backward_name: str | None
    no_gradient: str
    indices: Mapping[str, str]
    inplace: Mapping[str, str]
    elementwise: bool
    output_switch: str | None
    planner: Planner | None
    onnx: str | None
    reference: Reference | None
    domain: Mapping[str, tuple[float, float]]
    ulp: UlpBound
    example: Example | None
    registry: "Registry"
    origin: str
    """The file and line of the declaration."""
    declared_as: tuple[str, str]
    """The module and name of the decorated function, by which the record pickles."""
    backends_by_name: dict[str, Backend] = attrs.field(factory=dict, init=False)
    _calls: dict[object, Call] = attrs.field(factory=dict, init=False)
    _models: dict[object, list[int | TensorSpec | None]] = attrs.field(factory=dict, init=False)

    def __repr__(self) -> str:
        return f"<Command {self.name}({self.inputs}) -> {self.outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        address = (*self.declared_as, self.name if self.registry.is_default else None)
        module, attribute, name = address
        if name is None and getattr(sys.modules.get(module), attribute, None) is not self:
            raise ArgumentError(
                f"{self.name} cannot be pickled: a command of your own Registry "
                "must be declared at the top level of a module"
            )
        return _restore, address

    def __deepcopy__(self, memo: object) -> "Command":
        return self

    @property
    def is_backward(self) -> bool:
        """Whether this command computes another's gradients."""
        return self.name.endswith("_backward")

    @property
    def stem(self) -> str:
        """The name without `_forward` or `_backward`."""
        return self.name.rpartition("_")[0]

    @property
    def variadic(self) -> bool:
        """Whether any slot is repeated."""
        return self.validator.variadic

    @property
    def backward(self) -> "Command | None":
        """The command that computes this one's gradients."""
        return self.registry.find(self.backward_name) if self.backward_name else None

    @property
    def forward(self) -> "Command | None":
        """The command whose gradients this one computes."""
        owners = (c for c in self.registry.loaded() if c.backward_name == self.name)
        return next(owners, None)

    @property
    def backends(self) -> tuple[Backend, ...]:
        """The backends by falling priority, then in the order of registration."""
        return tuple(sorted(self.backends_by_name.values(), key=lambda backend: -backend.priority))

    def backend_for(
        self, dtypes: Iterable[str], name: str | None = None, device: str = "cpu"
    ) -> Backend:
        """The backend that runs a call with these element types."""
        try:
            return choose_backend(self.backends, dtypes, name, device)
        except Error as error:
            raise self.blame(error) from None

    def bitmask(self, inputs: int, outputs: int, arity: int | None = None) -> bool:
        """The bare verdict on two masks, for hot loops."""
        inputs, outputs = index(inputs), index(outputs)
        return inputs >= 0 and outputs >= 0 and self.validator.accepts(inputs, outputs, arity)

    def tensor_auto(
        self, inputs: Sequence[Any], outputs: Outputs = None, **params: Any
    ) -> tuple[TensorSpec | None, ...]:
        """The spec of each output slot, None where it is absent. Arguments are as in `execute`."""
        alike = self.infer in ALIKE_FOR_ANY_SHAPE and not params
        key = call_key(inputs, outputs, True) if alike else None
        if (models := self._models.get(key)) is not None:
            return specs_by_models(models, inputs)
        specs = self.resolve(inputs, outputs, params).outputs
        if key:
            _remember(self._models, key, [spec and _model(spec, inputs) for spec in specs])
        return specs

    def resolve(self, inputs: Sequence[Any], outputs: Outputs, params: Mapping[str, Any]) -> Call:
        """Check a call's masks, parameters, shapes and types, and infer its outputs."""
        key = None if params else call_key(inputs, outputs, False)
        if (call := self._calls.get(key)) is not None:
            return call
        try:
            call = resolve(self, inputs, outputs, params)
        except Error as error:
            raise self.blame(error) from None
        if key:
            _remember(self._calls, key, call)
        return call

    def blame(self, error: Error) -> Error:
        """`error`, with this command's name in front of its message."""
        if not str(error).startswith(f"{self.name}: "):
            error.args = (f"{self.name}: {error}",)
        return error

    def checked_arity(self, arity: Any) -> int:
        """`arity` as this command's count of repeated slots."""
        count = checked_arity(arity, self.name)
        if self.variadic:
            check_slot_count(self.inputs.count(count), f"{self.name}: arity")
            return count
        operands = (self.outputs if self.is_backward else self.inputs).count()
        if count != operands:
            raise ArgumentError(f"{self.name}: its arity is always {operands}, not {count}")
        return 0

    def index_mask(self, arity: int = 0) -> int:
        """The inputs that hold indices."""
        return self.inputs.mask(self.indices, arity) if self.indices else 0

    def gradient_mask(self, arity: int = 0) -> int:
        """The inputs that have a gradient."""
        if self.backward is None:
            return 0
        without = self.inputs.mask(self.no_gradient, arity) | self.index_mask(arity)
        return self.inputs.mask(self.inputs.declared, arity) & ~without

    def reusable_inputs(self, output: int, arity: int = 0) -> int:
        """The inputs whose very tensor the output in slot `output` may be, at no extra memory."""
        if Flags.INPLACE in self.flags:
            return self.inputs.mask(self.inputs.declared, arity)
        reusable = 0
        for outputs, inputs in self.inplace.items():
            if self.outputs.mask(outputs, arity) >> output & 1:
                reusable |= self.inputs.mask(inputs, arity)
        return reusable

    def ulp_bound(self, output: str, dtype: str, arity: int = 0) -> float | None:
        """The most ULP by which the named output may be off, if the command states it."""
        return self.ulp(output, dtype, arity) if callable(self.ulp) else self.ulp


def _model(output: TensorSpec, inputs: Sequence[Any]) -> int | TensorSpec:
    """The input slot that an output equals, as it will at any sizes where the same axes are 1."""
    return inputs.index(output) if output in inputs else output


def _remember(decisions: dict[object, Any], key: object, decision: object) -> None:
    if len(decisions) >= _CALLS_KEPT:
        decisions.clear()
    decisions[key] = decision


def _restore(module: str, attribute: str, default_name: str | None) -> Any:
    declaring = import_module(module)
    if default_name is None:
        return getattr(declaring, attribute)
    return import_module("nnc.registry.catalog").get_command(default_name)
