"""What is stated about a command, and what follows from that alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import index
from typing import TYPE_CHECKING, Any

import attrs

from .backends import BODY_KERNEL, Backend, choose_backend
from .cache import BoundedCache
from .errors import ArgumentError, Error
from .flags import Flags
from .inference import TensorAuto
from .masks import check_slot_count, checked_arity
from .parameters import Param, as_number
from .places import Place
from .reads import Reads
from .slots import Slots
from .specs import TensorSpec
from .validators import Validator

if TYPE_CHECKING:
    from random import Random

Planner = Callable[[int, int], tuple[int, int, int]]
"""`(wanted, arity) -> (inputs, outputs, reads)`."""
Reference = Callable[..., Sequence[Any]]
"""`(xp, inputs, **params) -> outputs`, in the arithmetic of the module `xp`."""
Example = Callable[["Random"], tuple[Sequence[TensorSpec | None], Mapping[str, Any]]]
"""Draws the input specs and the parameters of a valid call."""
UlpBound = float | Callable[[str, str, int], float] | None
"""A number, or `(output name, dtype, arity) -> number`. 0.5 is correctly rounded."""

Formula = Callable[..., Any]
"""`(*inputs, **params) -> outputs` of one element, on the scalars of nnc.scalar."""
Body = Callable[..., Sequence[Any]]
"""`(inputs, outputs, **params) -> outputs` in other commands. `outputs` has the given specs."""
View = Callable[..., Any]
"""`(array, **params) -> array`: the result as a view of input 0, or None if it needs a copy."""

_DECISIONS_KEPT = 512


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Declaration:
    """The fields of a `Command`, which `register_command` describes."""

    name: str
    aliases: tuple[str, ...]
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
    stored_in: Mapping[str, str]
    elementwise: bool
    formula: Formula | None
    body: Body | None
    view: View | None
    moves: bool
    selects: bool
    mixes_formats: bool
    takes_list: bool
    output_switch: str | None
    planner: Planner | None
    onnx: str | None
    reference: Reference | None
    domain: Mapping[str, tuple[float, float]]
    ulp: UlpBound
    example: Example | None
    origin: Place
    declared_as: tuple[str, str]
    """The module and name of the decorated function, by which the record pickles."""
    registry: Any
    backends_by_name: dict[str, Backend] = attrs.field(factory=dict, init=False)
    _decided: BoundedCache[object, Any] = attrs.field(
        factory=lambda: BoundedCache(_DECISIONS_KEPT), init=False
    )
    _function: list[Any] = attrs.field(factory=list, init=False)

    def __repr__(self) -> str:
        return f"<Command {self.name}({self.inputs}) -> {self.outputs}>"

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
    def family(self) -> str:
        """The folder of a built-in command, or else the package that declares it."""
        return self.declared_as[0].removeprefix("nnc.commands.").partition(".")[0]

    @property
    def runs_by_body(self) -> bool:
        """Whether the preferred kernel only runs the body, so that a graph may inline it."""
        backends = self.backends
        return bool(backends) and backends[0].source == BODY_KERNEL

    @property
    def number_params(self) -> tuple[str, ...]:
        """The parameters whose float values a kernel takes as 0-d inputs, after the slots."""
        if not (self.formula or self.runs_by_body):
            return ()
        return tuple(name for name, p in self.params.items() if p.type in (float, as_number))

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
