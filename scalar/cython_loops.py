"""Emits the Cython loops of formulas: over a block, in each type, for the C compiler to vectorise.

runtime/cpu/loop_support.pxi has the hand-written routines that they call.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..registry.dtypes import HALVES, ITEMSIZE
from .cython import C_TYPES, HALF_CONVERSIONS, element_function, stored_type
from .expression import Expression
from .formula import Formula, Signature

_LOOP = "(Block* block, char** inputs, char** outputs) noexcept nogil:"
_WORK_PER_COST = 3
"""A loop's cost counts sweeps of one addition, which has time for this many primitives."""
_CHEAP = 8
"""Up to this work, a formula of two operands also has loops in which one is a single value."""
_WORK_PER_HALF_OPERAND = 14
"""Past this, converting 16-bit floats in a loop of its own costs little beside the formula."""


class _Array(NamedTuple):
    """An input or output of a loop. It is `stored` in one type, and the formula sees `dtype`."""

    name: str
    stored: str
    dtype: str
    is_param: bool = False

    @property
    def size_code(self) -> str:
        return "0" if self.is_param else str(ITEMSIZE[self.stored])


def module_source(formulas: Iterable[Formula]) -> str:
    """A module whose `LOOPS` has every loop of these formulas, by name and types."""
    lines = ["# The build writes this file from the formulas.", "", 'include "loop_support.pxi"']
    for formula in formulas:
        for signature in formula.signatures():
            lines += ["", "", *loop_source(formula, signature).splitlines()]
    return "\n".join([*lines, ""])


def loop_source(formula: Formula, signature: Signature, variants: bool = True) -> str:
    """A formula's loop in one type. Its `variants` take 16-bit floats, or widen to float64."""
    loops = _Loops(formula, signature)
    functions = [*loops.plain(), *(loops.variants() if variants else ())]
    return "\n\n\n".join("\n".join(lines) for lines in functions)


class _Loops:
    def __init__(self, formula: Formula, signature: Signature) -> None:
        self.formula = formula
        self.signature = signature
        self.fast, self.test = formula.trace(signature, fast=True)
        self.work = sum(getattr(each.operation, "cost", 1) for each in self.fast.instructions)
        dtypes = (*signature.operands, *["float64"] * signature.params)
        self.inputs = [
            _Array(name, dtype, dtype, name in formula.params)
            for name, dtype in zip(formula.input_names(signature), dtypes, strict=True)
        ]
        results = formula.result_types(signature)
        self.outputs = [_Array(f"out{i}", dtype, dtype) for i, dtype in enumerate(results)]
        self.name = self._name(self.inputs, self.outputs)

    def _name(self, inputs: Sequence[_Array], outputs: Sequence[_Array]) -> str:
        stored = (array.stored for array in (*inputs, *outputs) if not array.is_param)
        arity = f"_of_{len(self.signature.operands)}" if self.formula.arities else ""
        is_mixed = {"float32", "float64"} <= set(self.signature.operands)
        types = stored if is_mixed else dict.fromkeys(stored)
        return f"{self.formula.name}{arity}_{'_'.join(types)}"

    def _element(self, name: str, form: Expression, test: Expression | None = None) -> list[str]:
        return element_function(name, [(x.name, x.dtype) for x in self.inputs], form, test)

    def plain(self) -> Iterator[list[str]]:
        """The formula on one element, and its loop."""
        name, inputs, outputs = self.name, self.inputs, self.outputs
        yield self._element(f"{name}_element", self.fast, self.test)
        if self.test:
            full_range = self.formula.trace(self.signature, fast=False)[0]
            marks = [_Array("out0", "bool", "bool")]
            for suffix, form, arrays in (
                ("test", self.test, marks),
                ("full_range", full_range, outputs),
            ):
                part = f"{name}_{suffix}"
                yield self._element(f"{part}_element", form)
                yield _sweep(part, f"{part}_element", inputs, arrays, tested=False)
                yield [f"cdef void {part}{_LOOP}", f"    {_call(part, inputs, arrays)}"]
        floats = {array.dtype for array in inputs} <= {"float32", "float64"}
        cheap = (
            len(inputs) == 2 and self.work <= _CHEAP and not (self.test or self.signature.params)
        )
        uniform = cheap and (floats or len(self.fast.instructions) == 1)
        redo = f"redo({name}_test, {name}_full_range, {_sizes(inputs, outputs)})"
        if {array.stored for array in (*inputs, *outputs)} == {"float16", "float32"}:
            # Compilers do not find the vector instructions for float16 by themselves.
            convert = "floats_of_halves" if inputs[0].stored == "float16" else "halves_of_floats"
            pointers = f"<{C_TYPES[outputs[0].stored]}*>outputs[0], <{C_TYPES[inputs[0].stored]}*>"
            name = f"{name}_by_vectors"
            yield [f"cdef void {name}{_LOOP}", f"    {convert}({pointers}inputs[0], block.length)"]
        else:
            yield _sweep(name, f"{name}_element", inputs, outputs, bool(self.test), uniform)
            yield (
                _uniform_loop(name, inputs, outputs)
                if uniform
                else self._loop(inputs, outputs, redo)
            )
        yield self._published(name, inputs, outputs, 0b11 if uniform else 0)

    def variants(self) -> Iterator[list[str]]:
        """The loops that convert their operands or results in the same sweep."""
        operands = set(self.signature.operands) - {"bool"}
        # `stage_halves` takes every array of two-byte elements for 16-bit floats.
        short_results = any(ITEMSIZE[array.dtype] == 2 for array in self.outputs)
        if operands == {"float32"} and self.formula.name != "convert" and not short_results:
            for half in HALVES:
                yield from self._in_halves(half)
        if operands == {"float64"} and self.formula.widens:
            inputs = _restored(self.inputs, "float64", "float32")
            name = self._name(inputs, self.outputs)
            # From float32 operands, no product of a few factors leaves the range of float64.
            element = f"{self.name}_element"
            if self.test:
                element = f"{name}_element"
                yield self._element(element, self.fast)
            yield _sweep(name, element, inputs, self.outputs, tested=False)
            yield [f"cdef void {name}{_LOOP}", f"    {_call(name, inputs, self.outputs)}"]
            yield self._published(name, inputs, self.outputs)

    def _in_halves(self, half: str) -> Iterator[list[str]]:
        inputs, outputs = (_restored(side, "float32", half) for side in (self.inputs, self.outputs))
        name = self._name(inputs, outputs)
        staged = f"stage_halves({self.name}, {half == 'bfloat16'}, {_sizes(inputs, outputs)})"
        if self.work > _WORK_PER_HALF_OPERAND * (len(inputs) + len(outputs)):
            yield [f"cdef void {name}{_LOOP}", f"    {staged}"]
        elif half == "bfloat16":
            yield _sweep(name, f"{self.name}_element", inputs, outputs, bool(self.test))
            yield self._loop(inputs, outputs, staged)
        else:
            yield _sweep_by_groups(name, f"{self.name}_element", inputs, outputs, bool(self.test))
            condition = f"block.length < GROUP or not {_call(name, inputs, outputs)}"
            yield [f"cdef void {name}{_LOOP}", f"    if {condition}:", f"        {staged}"]
        yield self._published(name, inputs, outputs, extra_work=6)

    def _loop(self, inputs: list[_Array], outputs: list[_Array], otherwise: str) -> list[str]:
        name = self._name(inputs, outputs)
        call = _call(name, inputs, outputs)
        body = [f"    if not {call}:", f"        {otherwise}"] if self.test else [f"    {call}"]
        return [f"cdef void {name}{_LOOP}", *body]

    def _published(
        self,
        name: str,
        inputs: list[_Array],
        outputs: list[_Array],
        uniform: int = 0,
        extra_work: int = 0,
    ) -> list[str]:
        types = (" ".join(array.stored for array in side) for side in (inputs, outputs))
        uniform |= sum(array.is_param << index for index, array in enumerate(inputs))
        cost = -(-(self.work + extra_work) // _WORK_PER_COST) or 1
        key = f"{self.formula.name}: {' -> '.join(types)}"
        return [f'publish(LOOPS, "{key}", {name}, {cost}, {uniform:#b})']


def _restored(arrays: list[_Array], dtype: str, stored: str) -> list[_Array]:
    return [x._replace(stored=stored) if x.dtype == dtype and not x.is_param else x for x in arrays]


def _sizes(inputs: list[_Array], outputs: list[_Array]) -> str:
    codes = ("".join(array.size_code for array in side) for side in (inputs, outputs))
    return ", ".join([*(f'b"{code}"' for code in codes), "block, inputs, outputs"])


def _header(name: str, inputs: list[_Array], outputs: list[_Array], extra: str = "") -> str:
    arrays = (
        f"double {x.name}" if x.is_param else f"{stored_type(x.stored)}_array {x.name}"
        for x in (*inputs, *outputs)
    )
    return (
        f"cdef inline bint {name}_sweep(Py_ssize_t n, {', '.join(arrays)}{extra}) noexcept nogil:"
    )


def _call(name: str, inputs: list[_Array], outputs: list[_Array], extra: str = "") -> str:
    arguments = [
        f"(<double*>{side}[{i}])[0]" if x.is_param else f"<{stored_type(x.stored)}*>{side}[{i}]"
        for side, arrays in (("inputs", inputs), ("outputs", outputs))
        for i, x in enumerate(arrays)
    ]
    return f"{name}_sweep(block.length, {', '.join(arguments)}{extra})"


def _load(array: _Array, index: str) -> str:
    if array.is_param:
        return array.name
    element = f"{array.name}[{index}]"
    if array.stored == "bool":
        return f"{element} != 0"
    if array.stored in HALVES and array.dtype != array.stored:
        return f"{HALF_CONVERSIONS[array.stored, array.dtype]}({element})"
    return element


def _applied(element: str, arguments: Iterable[str], tested: bool) -> str:
    call = f"{element}({', '.join(arguments)})"
    return f"failed |= not {call}" if tested else call


def _failure_type(inputs: list[_Array]) -> str:
    """As wide as the operands, so that the test needs no shuffles."""
    return "uint64_t" if ITEMSIZE[inputs[0].dtype] == 8 else "uint32_t"


def _sweep(
    name: str,
    element: str,
    inputs: list[_Array],
    outputs: list[_Array],
    tested: bool,
    stepped: bool = False,
) -> list[str]:
    """A function that runs the formula on n elements, and returns whether its test held on all."""
    rounded = [array for array in outputs if array.stored != array.dtype]
    arguments = [_load(x, f"i * {x.name}_step" if stepped else "i") for x in inputs]
    arguments += [f"&{x.name}_wide" if x in rounded else f"{x.name} + i" for x in outputs]
    steps = "".join(f", int {array.name}_step" for array in inputs) if stepped else ""
    return [
        _header(name, inputs, outputs, steps),
        "    cdef Py_ssize_t i",
        *([f"    cdef {_failure_type(inputs)} failed = 0"] if tested else []),
        *(f"    cdef float {array.name}_wide = 0" for array in rounded),
        "    for i in range(n):",
        f"        {_applied(element, arguments, tested)}",
        *(f"        {x.name}[i] = bfloat_of_float({x.name}_wide)" for x in rounded),
        f"    return {'not failed' if tested else 'True'}",
    ]


def _sweep_by_groups(
    name: str, element: str, inputs: list[_Array], outputs: list[_Array], tested: bool
) -> list[str]:
    """The same for float16, which is converted a group at a time. The groups stay in registers."""
    widened, rounded = ([x for x in side if x.stored != x.dtype] for side in (inputs, outputs))
    arguments = [f"{x.name}_wide[i]" if x in widened else _load(x, "start + i") for x in inputs]
    arguments += [
        f"{x.name}_wide + i" if x in rounded else f"{x.name} + start + i" for x in outputs
    ]
    return [
        _header(name, inputs, outputs),
        "    cdef Py_ssize_t group, start, i",
        *(
            ["    cdef uint32_t failed[GROUP]", "    memset(failed, 0, sizeof(failed))"]
            if tested
            else []
        ),
        f"    cdef float[GROUP] {', '.join(f'{x.name}_wide' for x in (*widened, *rounded))}",
        "    for group in range((n + GROUP - 1) // GROUP):",
        "        start = min(group * GROUP, n - GROUP)  # the last group overlaps the one before",
        *(f"        floats_of_halves({x.name}_wide, {x.name} + start, GROUP)" for x in widened),
        "        for i in range(GROUP):",
        f"            {_applied(element, arguments, tested).replace('failed', 'failed[i]')}",
        *(f"        halves_of_floats({x.name} + start, {x.name}_wide, GROUP)" for x in rounded),
        f"    return {'none_set(failed)' if tested else 'True'}",
    ]


def _uniform_loop(name: str, inputs: list[_Array], outputs: list[_Array]) -> list[str]:
    """A step of 0 keeps an operand that is a single value in a register."""
    lines = [f"cdef void {name}{_LOOP}"]
    for uniform, steps in enumerate(("1, 1", "0, 1", "1, 0", "0, 0")):
        lines.append(f"    {'elif' if uniform else 'if'} block.uniform == {uniform:#04b}:")
        lines.append(f"        {_call(name, inputs, outputs, f', {steps}')}")
    return lines
