"""One call of a command, with its values."""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from keyword import iskeyword
from typing import Any

import attrs
import ml_dtypes  # noqa: F401  (cases spell bfloat16 by name)
import numpy as np

from ...registry.calls import Call
from ...registry.catalog import BUILTIN, DEFAULT, get_command
from ...registry.command import Command
from ...registry.errors import Error
from ...registry.masks import mask_of
from ...registry.specs import TensorSpec
from ...runtime.dispatch import execute
from ...runtime.tensors import Array

Results = Sequence[Array | None]


@attrs.frozen(slots=False, eq=False, repr=False)
class Case:
    """The arguments of one `execute`. Its `repr` is Python that builds it again."""

    command: Command = attrs.field(converter=get_command)
    inputs: Sequence[Any]
    """For each slot an array, a spec or None."""
    outputs: int | Sequence[TensorSpec | None]
    """A mask, or the specs of the arrays to write into, where only those fix the results' shape."""
    params: Mapping[str, Any] = attrs.field(factory=dict)
    backend: str | None = None
    forward: "Case | None" = None
    """For a backward call, the forward call that it belongs to."""

    @cached_property
    def call(self) -> Call:
        """What the declaration makes of these arguments."""
        return self.command.resolve(self.inputs, self.outputs, self.params)

    @cached_property
    def refusal(self) -> str | None:
        """Why tensor-auto or the backends turn the call down. One that crashes is a finding."""
        try:
            return None if self.backends() or not self.command.backends else "no backend takes it"
        except Error as error:
            return str(error)
        except Exception:
            return None

    @property
    def full_shape(self) -> tuple[int, ...]:
        """The shape that an element-wise call runs over."""
        shapes: Any = [spec.shape for spec in (*self.call.inputs, *self.call.outputs) if spec]
        return np.broadcast_shapes(*shapes)

    @property
    def reads(self) -> int:
        """The inputs whose values are declared to be read."""
        return self.call.reads(mask_of(isinstance(x, TensorSpec) for x in self.inputs))

    def backends(self) -> list[str]:
        """The CPU backends that take this call's types."""
        indices = self.command.index_mask(self.call.arity)
        operands = [spec for slot, spec in enumerate(self.call.inputs) if not indices >> slot & 1]
        dtypes = {spec.dtype for spec in (*operands, *self.call.outputs) if spec}
        usable = (b for b in self.command.backends if b.device == "cpu" and dtypes <= {*b.dtypes})
        return [backend.name for backend in usable if backend.is_installed]

    def bound(self, slot: int) -> float | None:
        """The declared bound in ULP of an output that is present."""
        spec, arity = self.call.outputs.required(slot), self.call.arity
        return self.command.ulp_bound(self.command.outputs.names(arity)[slot], spec.dtype, arity)

    def loosest_bound(self) -> float:
        """The greatest bound of any output. Infinite if one has none, or is a sum of gradients."""
        bounds = [0.0]
        for slot, spec in enumerate(self.call.outputs):
            if spec:
                bound = self.bound(slot)
                summed = self.command.elementwise and spec.shape != self.full_shape
                bounds.append(math.inf if bound is None or summed else bound)
        return max(bounds)

    def but(self, **changes: Any) -> "Case":
        """A copy with some fields changed."""
        return attrs.evolve(self, **changes)

    def fresh_inputs(self) -> list[Any]:
        """Copies of the inputs, which a faulty kernel may spoil."""
        return [x.copy() if isinstance(x, np.ndarray) else x for x in self.inputs]

    def blank_outputs(self, byte: int = 0) -> list[Array | None]:
        """Arrays for the results, with every byte set."""
        arrays: list[Any] = [spec and _empty(spec) for spec in self.call.outputs]
        for array in arrays:
            if array is not None:
                array.reshape(-1).view(np.uint8)[:] = byte
        return arrays

    def run(self, inputs: Sequence[Any] | None = None, outputs: Results | None = None) -> Results:
        """Execute the call, on copies of its inputs unless others are given."""
        given: Any = outputs
        if given is None:
            given = self.outputs if isinstance(self.outputs, int) else self.blank_outputs()
        inputs = self.fresh_inputs() if inputs is None else inputs
        with np.errstate(all="ignore"):
            results: Results = execute(
                self.command, inputs, given, backend=self.backend, **self.params
            )
        return results

    def __repr__(self) -> str:
        outputs = bin(self.outputs) if isinstance(self.outputs, int) else _source(self.outputs)
        fields = [
            _command_source(self.command)[0],
            "inputs=[" + "".join(f"\n    {_source(x)}," for x in self.inputs) + "\n]",
            f"outputs={outputs}",
        ]
        optional = {"params": dict(self.params), "backend": self.backend, "forward": self.forward}
        fields += [f"{name}={value!r}" for name, value in optional.items() if value]
        return "Case(" + "".join(f"\n{x}," for x in fields).replace("\n", "\n    ") + "\n)"

    def imports(self) -> list[str]:
        """The lines that the `repr` needs before it."""
        own = [_command_source(case.command)[1] for case in (self.forward, self) if case]
        return [
            "from numpy import array, empty, inf, nan",
            "from nnc import TensorSpec",
            "from nnc.verify import Case, check_case",
            *dict.fromkeys(filter(None, own)),
        ]


def _empty(spec: Any) -> Array:
    return np.empty(spec.shape, spec.dtype)


def _source(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, TensorSpec):
        return f"TensorSpec({value.shape}, {value.dtype!r})"
    if not isinstance(value, np.ndarray):
        return repr(value)
    if not value.size:
        return f"empty({value.shape}, {value.dtype.name!r})"
    with np.errstate(invalid="ignore"):
        numbers = value if value.dtype.kind in "biu" else value.astype(np.float64)
    return f"array({numbers.tolist()}, {value.dtype.name!r})"


def _command_source(command: Command) -> tuple[str, str]:
    """An expression for a command, and the import that it needs."""
    module, name = command.declared_as
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is command
    if command.registry in (BUILTIN, DEFAULT) and (module.startswith("nnc.") or not importable):
        return repr(command.name), ""
    if importable and not all(x.isidentifier() and not iskeyword(x) for x in module.split(".")):
        return name, f"{name} = __import__({module!r}, fromlist=[{name!r}]).{name}"
    if importable:
        return name, f"from {module} import {name}"
    return name, f"# {name} is declared at {command.origin!r}"
