"""The one general path: it checks a call's masks, parameters, shapes and types."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import attrs

from .declaration import Declaration
from .dtypes import DTYPES, FLOATS, INTEGERS, ITEMSIZE
from .errors import ArgumentError, DTypeError, Error, MaskError, ShapeError
from .flags import Flags
from .inference import ALIKE_FOR_ANY_SHAPE, SlotSpecs
from .masks import bits, check_slot_count, checked_mask, mask_of, run
from .parameters import bind_params
from .reasons import explain
from .shapes import check_extent, may_equal
from .slots import Slots
from .specs import TensorSpec, promote, spec_of

Outputs = Sequence[Any] | int | None
"""Tensors to write into, a mask of the outputs to make, or None for the widest valid mask."""

_SPEC_OR_NONE = frozenset({TensorSpec, type(None)})


class Call(NamedTuple):
    """A call that has passed every check that needs no values."""

    command: Declaration
    arity: int
    inputs: SlotSpecs
    outputs: SlotSpecs
    input_mask: int
    """The present inputs, with slot 0 among them if `None` there stands for ones."""
    output_mask: int
    params: Mapping[str, Any]
    wide: int = 0
    """The slots whose Python number the type of the others cannot hold."""
    numbers: Mapping[int, int | float] = MappingProxyType({})
    """The Python numbers by slot, in an eager call. A runner that reads them is `by_value`."""

    def reads(self, specs_only: int = 0) -> int:
        """The inputs whose values are read, when those in `specs_only` have none."""
        valued = self.input_mask & ~specs_only
        return self.command.reads.needed(self.input_mask, valued, self.output_mask, self.arity)

    def input_dtypes(self) -> list[str | None]:
        """The type in which each input reaches the kernel. Python numbers get theirs here."""
        if not (self.wide or any(spec.weak for spec in self.inputs if spec)):
            return [spec.dtype if spec else None for spec in self.inputs]
        indices = set(bits(self.command.index_mask(self.arity)))
        # A formula's condition is not mixed with the numbers that it chooses between.
        conditions = self.command.no_gradient if self.command.formula else ""
        apart = indices.union(bits(self.command.inputs.mask(conditions, self.arity)))
        operands = [spec for slot, spec in enumerate(self.inputs) if slot not in apart]
        number = _number_type(self.command, operands) or promote(operands)
        results = [spec for spec in self.outputs if spec]
        if number not in FLOATS and results and all(spec.dtype in FLOATS for spec in results):
            number = promote(results)
        dtypes = [
            None if not spec else number if spec.weak and slot not in indices else spec.dtype
            for slot, spec in enumerate(self.inputs)
        ]
        for slot in bits(self.wide):
            dtypes[slot] = _widest(FLOATS if number in FLOATS else INTEGERS, self.command) or number
        return dtypes

    @property
    def is_predicate(self) -> bool:
        """Whether a formula gives only bools, so that an integer of any size has a meaning."""
        results = {spec.dtype for spec in self.outputs if spec}
        return self.command.formula is not None and results == {"bool"}


def resolve(
    command: Declaration, inputs: Sequence[Any], outputs: Outputs, params: Mapping[str, Any]
) -> Call:
    """Check a call and infer its outputs. Errors do not name the command: the caller adds it."""
    if not isinstance(inputs, list | tuple):
        raise ArgumentError(
            f"inputs must be a list with an entry for each slot, not {type(inputs).__name__}"
        )
    given: Sequence[Any] = ()
    wanted = None
    if isinstance(outputs, list | tuple):
        given, wanted = outputs, mask_of(entry is not None for entry in outputs)
    elif getattr(outputs, "ndim", 0):
        raise ArgumentError("outputs must be a list of arrays or a mask, not a bare array")
    elif outputs is not None:
        wanted = checked_mask(outputs, "outputs")
    check_slot_count(max(len(inputs), len(given)), "the call")

    arity = max(
        command.inputs.arity_for(len(inputs)),
        command.outputs.arity_for(len(given) or (wanted or 0).bit_length()),
    )
    if wanted is None and not arity and command.is_backward and command.outputs.groups:
        # A list that names no forward input still asks for one gradient, if it can have it.
        arity = int(command.validator.widest(_input_mask(command, inputs, 1), 1) is not None)
    input_mask = _input_mask(command, inputs, arity)
    output_mask = _checked_outputs(command, input_mask, wanted, arity)

    input_specs = _specs(inputs, "input", command.inputs, arity)
    given_specs = _specs(given, "output", command.outputs, arity)
    _check_dtypes(command, input_specs)
    bound = bind_params(command.params, params)
    inferred = command.infer(_operands(command, input_specs), given_specs, **bound)
    tag = None if command.mixes_formats else _format_tag(input_specs, given_specs)
    output_specs = _settle_outputs(inferred, tag, given_specs, output_mask)
    for side in (input_specs, output_specs):
        for slot, spec in enumerate(side):
            if spec and len(spec.shape) > 1:
                check_extent(spec.shape, partial(side.label, slot))
    return Call(command, arity, input_specs, output_specs, input_mask, output_mask, bound)


def _input_mask(command: Declaration, inputs: Sequence[Any], arity: int) -> int:
    mask = mask_of(entry is not None for entry in command.inputs.spread(inputs, arity))
    if not mask & 1 and Flags.NULL_IS_ONES in command.flags:
        return mask | min(command.inputs.count(arity), 1)
    return mask


def _checked_outputs(command: Declaration, inputs: int, outputs: int | None, arity: int) -> int:
    validator = command.validator
    if outputs is None:
        outputs = validator.widest(inputs, arity)
    if outputs is None:
        outputs = run(command.outputs.count(arity))
    if not validator.accepts(inputs, outputs, arity):
        raise MaskError(explain(validator, inputs, outputs, arity))
    return outputs


def _specs(values: Sequence[Any], side: str, slots: Slots, arity: int) -> SlotSpecs:
    specs: list[TensorSpec | None] = []
    try:
        for value in slots.spread(values, arity):
            specs.append(None if value is None else spec_of(value))  # noqa: PERF401
    except Error as error:
        raise type(error)(f"{side} {slots.names(arity)[len(specs)]}: {error}") from None
    return SlotSpecs.of(specs, side, slots, arity)


def _check_dtypes(command: Declaration, inputs: SlotSpecs) -> None:
    if command.dtypes == DTYPES and not command.indices:
        return
    indices = set(bits(command.index_mask(inputs.arity)))
    for slot, spec in enumerate(inputs):
        allowed = INTEGERS if slot in indices else command.dtypes
        if spec and spec.dtype not in allowed and (slot in indices or not spec.weak):
            raise DTypeError(
                f"{inputs.label(slot)} is {spec.dtype}, but must be one of {', '.join(allowed)}"
            )


def _widest(kinds: Sequence[str], command: Declaration) -> str | None:
    taken = (dtype for dtype in kinds if dtype in command.dtypes)
    return max(taken, key=lambda dtype: (ITEMSIZE[dtype], dtype == "bfloat16"), default=None)


def _number_type(command: Declaration, operands: Sequence[TensorSpec | None]) -> str | None:
    """The type of Python numbers, where the command does not take the one that they default to."""
    tensors = [spec for spec in operands if spec and not spec.weak]
    usual = promote(operands)
    if usual in command.dtypes or not any(operands) or (tensors and promote(tensors) == usual):
        return None
    return (usual not in FLOATS and _widest(INTEGERS, command)) or _widest(FLOATS, command) or usual


def _typed_numbers(command: Declaration, inputs: SlotSpecs) -> SlotSpecs:
    """`inputs`, with Python numbers as tensors if the command's types leave them no choice."""
    indices = set(bits(command.index_mask(inputs.arity)))
    operands = [None if slot in indices else spec for slot, spec in enumerate(inputs)]
    numbers = {slot: spec for slot, spec in enumerate(operands) if spec and spec.weak}
    dtype = _number_type(command, operands) if numbers else None
    if dtype is None:
        return inputs
    if dtype not in command.dtypes:
        slot = next((slot for slot in numbers if numbers[slot].dtype == dtype), min(numbers))
        raise DTypeError(
            f"{inputs.label(slot)} is a Python {'float' if dtype in FLOATS else 'int'}, "
            f"but must be one of {', '.join(command.dtypes)}"
        )
    typed = (TensorSpec((), dtype) if slot in numbers else spec for slot, spec in enumerate(inputs))
    return SlotSpecs.of(typed, inputs.side, inputs.slots, inputs.arity)


def _operands(command: Declaration, inputs: SlotSpecs) -> SlotSpecs:
    """What tensor-auto sees. The shared forward functions would promote indices with the rest."""
    inputs = _typed_numbers(command, inputs)
    if not command.indices or command.is_backward or command.infer not in ALIKE_FOR_ANY_SHAPE:
        return inputs
    indices = command.index_mask(inputs.arity)
    specs = [
        attrs.evolve(spec, weak=True) if spec and indices >> slot & 1 else spec
        for slot, spec in enumerate(inputs)
    ]
    return SlotSpecs.of(specs, inputs.side, inputs.slots, inputs.arity)


def _settle_outputs(
    inferred: Sequence[TensorSpec | None], tag: str | None, given: SlotSpecs, wanted: int
) -> SlotSpecs:
    if (
        not isinstance(inferred, list | tuple)
        or len(inferred) != len(given)
        or not _SPEC_OR_NONE.issuperset(map(type, inferred))
    ):
        raise ShapeError(f"tensor-auto must return a list of {len(given)} specs, one per output")
    specs: list[TensorSpec | None] = [None] * len(given)
    for slot in bits(wanted):
        spec, target = inferred[slot], given[slot]
        if spec and target and not may_equal(spec.shape, target.shape):
            raise ShapeError(
                f"{given.label(slot)} has shape {target.shape}, but the result has {spec.shape}"
            )
        if spec and target and spec.dtype != target.dtype:
            raise DTypeError(
                f"{given.label(slot)} is {target.dtype}, but the result is {spec.dtype}"
            )
        if spec and (spec.weak or (tag and not spec.format)):
            spec = attrs.evolve(spec, format=spec.format or tag, weak=False)
        specs[slot] = spec
    return SlotSpecs.of(specs, given.side, given.slots, given.arity)


def _format_tag(*sides: SlotSpecs) -> str | None:
    tag = None
    for side in sides:
        for slot, spec in enumerate(side):
            if spec and spec.format and tag not in (None, spec.format):
                raise ShapeError(f"{side.label(slot)} is {spec.format}, but another slot is {tag}")
            tag = tag or (spec.format if spec else None)
    return tag
