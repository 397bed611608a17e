"""The general path from a call to a `Prepared`. Every refusal of a call starts here."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..registry.calls import Call, Outputs
from ..registry.command import Command
from ..registry.errors import Error, ShapeError
from ..registry.flags import Flags
from ..registry.inference import common_shape
from ..registry.masks import bits, mask_of
from ..registry.specs import TensorSpec
from . import overlap
from .kernels import Kernel
from .prepared import Prepared, Result
from .runners import PythonRunner, Runner
from .scalars import NumberConverter, widened
from .tensors import NUMPY_DTYPES, device_of, dtype_of


class FunctionKernel(Kernel):
    """A plain `(inputs, outputs, **params)` function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def prepare(self, call: Call, reads: int) -> Runner:
        runner = PythonRunner(self.function, len(call.inputs), len(call.outputs), call.params)
        runner.by_value = bool(call.command.number_params)
        return runner


def kernel_for(call: Call, backend: str | None = None, device: str = "cpu") -> Kernel:
    """The kernel of the backend that runs this call."""
    indices = set(bits(call.command.index_mask(call.arity)))
    dtypes = [dtype for i, dtype in enumerate(call.input_dtypes()) if dtype and i not in indices]
    dtypes += [spec.dtype for spec in call.outputs if spec]
    kernel = call.command.backend_for(dtypes, backend, device).load()
    return kernel if isinstance(kernel, Kernel) else FunctionKernel(kernel)


def prepare(
    command: Command,
    inputs: Sequence[Any],
    outputs: Outputs,
    backend: str | None,
    params: Mapping[str, Any],
    *,
    one_shape: bool,
    broadcasts: bool,
    widen: bool,
) -> Prepared:
    """Check a call on arrays, and decide all that the next one of its kind can reuse.

    `one_shape` says that all its arrays of rank 1 and up have the same shape, and `broadcasts`
    that they broadcast together. `widen` asks for a wider type where a number needs one.
    """
    given = outputs if isinstance(outputs, list | tuple) else None
    output_specs = outputs if given is None else list(map(_quick_spec, given))
    call = command.resolve(list(map(_quick_spec, inputs)), output_specs, params)
    _check_sizes(call)

    # The caller's inputs are not in slot order if it leaves some out, or a group repeats.
    positions = command.inputs.spread(range(len(inputs)), call.arity)
    operands: list[Any] = [None if position is None else inputs[position] for position in positions]
    reads = call.reads(mask_of(isinstance(operand, TensorSpec) for operand in operands))
    read_slots = [slot for slot in bits(reads) if operands[slot] is not None]
    numbers = {slot: value for slot, value in enumerate(operands) if type(value) in (int, float)}
    call = call._replace(numbers=numbers)

    device = device_of([*inputs, *(given or ())])
    kernel = kernel_for(call, backend, device)
    if widen and not kernel.weak_numbers:
        call = widened(call, {slot: numbers[slot] for slot in read_slots if slot in numbers})
        kernel = kernel_for(call, backend, device)
    runner = kernel.prepare(call, reads)
    may_reuse = kernel.reuse_test(call, runner)

    def separate(arrays: list[Any], written: Sequence[Any]) -> None:
        coincide = Flags.PASSTHROUGH in command.flags
        overlap.separate(arrays, read_slots, written, may_reuse, call.outputs.label, coincide)

    positions += _parameter_positions(call, first=len(inputs))
    any_sizes = broadcasts and _has_full_outputs(call)
    return Prepared(
        runner,
        positions=[-1 if position is None else position for position in positions],
        reads=read_slots,
        numbers=_number_converters(call, kernel).items(),
        results=_results(call, given),
        shape_free=any_sizes and one_shape and runner.shape_free,
        separate=separate,
        may_reuse=may_reuse,
        broadcasts=any_sizes and not one_shape and runner.broadcasts,
    )


def _parameter_positions(call: Call, first: int) -> list[int | None]:
    """Dispatch puts each number parameter after the inputs. The runner gets the floats."""
    return [
        position if isinstance(call.params[name], float) else None
        for position, name in enumerate(call.command.number_params, first)
    ]


def _number_converters(call: Call, kernel: Kernel) -> dict[int, NumberConverter]:
    """For each of the runner's inputs that comes as a Python number, what makes it an array."""
    own_types = [spec.dtype if spec else None for spec in call.inputs]
    dtypes = own_types if kernel.weak_numbers else call.input_dtypes()
    converters = {
        slot: NumberConverter(dtypes[slot], partial(call.inputs.label, slot))
        for slot in call.numbers
    }
    for slot, name in enumerate(call.command.number_params, len(call.inputs)):
        if isinstance(call.params[name], float):
            converters[slot] = NumberConverter("float64", partial(str, name))
    return converters


def _results(call: Call, given: Sequence[Any] | None) -> Sequence[Result | int | None]:
    """For each output slot, what to allocate, or its position among the given arrays."""
    if given is None:
        return [
            Result(spec.shape, NUMPY_DTYPES[spec.dtype]) if spec else None for spec in call.outputs
        ]
    return call.command.outputs.spread(range(len(given)), call.arity)


def _has_full_outputs(call: Call) -> bool:
    """Whether the call is element-wise, and each output has the shape of all its inputs."""
    if not (call.command.elementwise and any(spec and spec.shape for spec in call.inputs)):
        return False
    return {common_shape(call.inputs)} == {spec.shape for spec in call.outputs if spec}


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
