"""The general path from a call to a `Prepared`. Every refusal of a call starts here."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from ..registry.calls import Call, Outputs
from ..registry.command import Command
from ..registry.errors import ArgumentError, Error, ShapeError
from ..registry.flags import Flags
from ..registry.hooks import OPERAND_HOOKS
from ..registry.masks import bits, mask_of
from ..registry.slots import Slots
from ..registry.specs import TensorSpec
from . import overlap
from .kernels import Kernel
from .prepared import Prepared, Result
from .runners import PythonRunner, Runner
from .scalars import NumberConverter
from .tensors import NUMPY_DTYPES, as_input, as_output, dtype_of

_load_handler = cache(resolve_name)


class FunctionKernel(Kernel):
    """A plain `(inputs, outputs, **params)` function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def prepare(self, call: Call, reads: int) -> Runner:
        return PythonRunner(self.function, len(call.inputs), len(call.outputs), call.params)


def kernel_for(call: Call, backend: str | None = None) -> Kernel:
    """The kernel of the backend that runs this call."""
    indices = set(bits(call.command.index_mask(call.arity)))
    dtypes = [dtype for i, dtype in enumerate(call.input_dtypes()) if dtype and i not in indices]
    dtypes += [spec.dtype for spec in call.outputs if spec]
    kernel = call.command.backend_for(dtypes, backend).load()
    return kernel if isinstance(kernel, Kernel) else FunctionKernel(kernel)


def find_hook(inputs: Sequence[Any], outputs: Outputs, backend: str | None) -> Any:
    """The handler that takes over a call with a symbol or a lazy array in it, or None."""
    for marker, handler in OPERAND_HOOKS.items():
        for value in inputs:
            if not hasattr(type(value), marker):
                continue
            if backend is not None or not (outputs is None or isinstance(outputs, int)):
                raise ArgumentError("a call on symbols or lazy arrays takes no out= or backend=")
            return _load_handler(handler)
    return None


def as_operands(command: Command, inputs: Sequence[Any], outputs: Outputs) -> tuple[Any, Any]:
    """The call's inputs and outputs, with every tensor a NumPy array."""
    indices = set(bits(command.index_mask(command.inputs.arity_for(len(inputs)))))
    inputs = _convert(inputs, "input", command.inputs, lambda i, x: as_input(x, i in indices))
    if isinstance(outputs, list | tuple):
        outputs = _convert(outputs, "output", command.outputs, lambda _, x: as_output(x))
    return inputs, outputs


def _convert(
    values: Sequence[Any], side: str, slots: Slots, convert: Callable[[int, Any], Any]
) -> tuple[Any, ...]:
    converted: list[Any] = []
    try:
        for index, value in enumerate(values):
            converted.append(convert(index, value))
    except Error as error:
        names = slots.names(slots.arity_for(len(values)))
        name = names[len(converted)] if len(converted) < len(names) else len(converted)
        raise type(error)(f"{side} {name}: {error}") from None
    return tuple(converted)


def prepare(
    command: Command,
    inputs: Sequence[Any],
    outputs: Outputs,
    backend: str | None,
    params: Mapping[str, Any],
    one_shape: bool,
) -> Prepared:
    """Check a call on arrays. `one_shape`: all its arrays of rank 1 and up have the same shape."""
    given = outputs if isinstance(outputs, list | tuple) else None
    output_specs = outputs if given is None else list(map(_quick_spec, given))
    call = command.resolve(list(map(_quick_spec, inputs)), output_specs, params)
    positions = command.inputs.spread(range(len(inputs)), call.arity)
    by_slot = [None if position is None else inputs[position] for position in positions]
    _check_sizes(call)
    reads = call.reads(mask_of(isinstance(value, TensorSpec) for value in by_slot))
    kernel = kernel_for(call, backend)
    runner = kernel.prepare(call, reads)

    read_slots = [slot for slot in bits(reads) if by_slot[slot] is not None]
    dtypes = call.input_dtypes()
    numbers = [
        (slot, NumberConverter(dtypes[slot], partial(call.inputs.label, slot)))
        for slot, value in enumerate(by_slot)
        if type(value) in (int, float)
    ]
    results: list[Any]
    if given is None:
        results = [spec and Result(spec.shape, NUMPY_DTYPES[spec.dtype]) for spec in call.outputs]
    else:
        results = command.outputs.spread(range(len(given)), call.arity)
    shapes = {value.shape for value in inputs if isinstance(value, np.ndarray) and value.ndim}
    shape_free = (
        one_shape
        and runner.shape_free
        and command.elementwise
        and shapes == {spec.shape for spec in call.outputs if spec}
    )

    reusable = cache(partial(kernel.reusable_inputs, call))

    def may_reuse(output: int, slot: int) -> bool:
        return bool(reusable(output) >> slot & 1)

    def separate(arrays: list[Any], written: Sequence[Any]) -> None:
        coincide = Flags.PASSTHROUGH in command.flags
        overlap.separate(arrays, read_slots, written, may_reuse, call.outputs.label, coincide)

    sources = [-1 if position is None else position for position in positions]
    return Prepared(runner, sources, read_slots, numbers, results, shape_free, separate, may_reuse)


def _quick_spec(value: Any) -> Any:
    try:
        return TensorSpec(value.shape, dtype_of(value)) if isinstance(value, np.ndarray) else value
    except Error:
        return value  # the record refuses it, and names the slot


def _check_sizes(call: Call) -> None:
    for side in (call.inputs, call.outputs):
        for slot, spec in enumerate(side):
            if spec and any(isinstance(size, str) for size in spec.shape):
                raise ShapeError(f"{side.label(slot)} has shape {spec.shape}; running needs sizes")
