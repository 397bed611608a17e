"""Emits a fused pass as one loop of LLVM IR, in explicit vectors, so its values stay in registers.

No instruction has a fast-math flag, so LLVM may neither contract nor reorder the arithmetic.
"""

import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from ..registry.dtypes import HALVES, ITEMSIZE
from .expression import Expression, Instruction, Value
from .inlining import inline_formulas

_FLOAT_TYPES = {"float32": "float", "float64": "double"}
_INTRINSICS = {"abs": "fabs"} | {n: n for n in ("fma", "sqrt", "rint", "floor", "copysign")}
# For floats, for signed integers, and for unsigned ones and bools.
_OPCODES = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "fmod": ("frem", "srem", "urem"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
}


def loop_source(expression: Expression, registers: Sequence[int | None], lanes: int) -> str:
    """A module with `void loop(char** registers, int64 length, uint64 uniform)`.

    Input i is in register i, and is a single value if bit i of `uniform` is set. `registers` has
    the one to write for each output, or None. The length must be at least `lanes`.
    """
    return "\n".join(_Loop(expression, registers, lanes).lines()) + "\n"


class VectorCode(ABC):
    """The lines of one function that computes an expression, `lanes` elements at a time."""

    def __init__(self, expression: Expression, lanes: int) -> None:
        self.expression, self.lanes = expression, lanes
        self.ports = {label: port for port, label in enumerate(expression.inputs.values())}
        self.body: list[str] = []
        self.declarations: dict[str, None] = {}
        self.names = (f"%v{number}" for number in count())

    @abstractmethod
    def _read(self, port: int, dtype: str) -> str:
        """The current vector of an input, as it is stored."""

    def _module(self, arguments: str) -> Iterator[str]:
        yield f"define void @loop({arguments}) #0 {{"
        yield from ("entry:", *self.body, "exit:", "  ret void", "}", *self.declarations)
        yield 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        yield '!0 = !{!"branch_weights", i32 1000, i32 1}'

    def _emit(self, *lines: str) -> None:
        self.body += [f"  {line}" for line in lines]

    def _block(self, label: str, *lines: str) -> None:
        self.body += [f"  br label %{label}", f"{label}:"]
        self._emit(*lines)

    def _branch_if_all(self, tests: str, label: str, otherwise: str) -> None:
        """Leave for `label` if every lane passes, and go on in a block named `otherwise`."""
        lanes = self._value(f"bitcast {self._type('bool')} {tests} to i{self.lanes}")
        passed = self._value(f"icmp eq i{self.lanes} {lanes}, -1")
        self._emit(f"br i1 {passed}, label %{label}, label %{otherwise}, !prof !0")
        self.body.append(f"{otherwise}:")

    def _value(self, text: str) -> str:
        name = next(self.names)
        self._emit(f"{name} = {text}")
        return name

    def _type(self, dtype: str) -> str:
        return f"<{self.lanes} x {'i1' if dtype == 'bool' else stored_type(dtype)}>"

    def _entry(self, item: str, table: str, index: int) -> str:
        address = self._value(f"getelementptr {item}, ptr {table}, i64 {index}")
        return self._value(f"load {item}, ptr {address}")

    def _splat(self, item: str, name: str) -> str:
        vector = f"<{self.lanes} x {item}>"
        one = self._value(f"insertelement {vector} poison, {item} {name}, i64 0")
        zeros = f"<{self.lanes} x i32> zeroinitializer"
        return self._value(f"shufflevector {vector} {one}, {vector} poison, {zeros}")

    def _load(self, port: int, dtype: str) -> str:
        loaded = self._read(port, dtype)
        return self._convert(loaded, "uint8", "bool") if dtype == "bool" else loaded

    def _compute(self, form: Expression) -> list[str]:
        dtypes = form.dtypes
        names = {value: self._constant(x, dtypes[value]) for value, x in form.constants.items()}
        for instruction in form.instructions:
            for value in instruction.operands:
                if value not in names:  # an input is loaded where it is first needed
                    names[value] = self._load(self.ports[form.inputs[value]], dtypes[value])
            names[instruction.results[0]] = self._apply(instruction, names, dtypes)
        return [
            names.get(value) or self._load(self.ports[form.inputs[value]], dtypes[value])
            for value in form.outputs
        ]

    def _constant(self, number: Any, dtype: str) -> str:
        if dtype == "bool":
            return f"splat (i1 {int(bool(number))})"
        bits = f"i{8 * ITEMSIZE[dtype]}"
        splat = f"splat ({bits} {_bits(number, dtype)})"
        return self._value(f"bitcast <{self.lanes} x {bits}> {splat} to {self._type(dtype)}")

    def _apply(self, step: Instruction, names: Mapping[Value, str], dtypes: Sequence[str]) -> str:
        name, dtype, result = step.operation.name, dtypes[step.operands[0]], dtypes[step.results[0]]
        operands = [names[value] for value in step.operands]
        typed = [f"{self._type(dtypes[value])} {names[value]}" for value in step.operands]
        vector = self._type(dtype)
        if name in _OPCODES:
            return self._value(f"{_OPCODES[name][_kind(dtype)]} {typed[0]}, {operands[1]}")
        if name in _INTRINSICS:
            function = f"{vector} @llvm.{_INTRINSICS[name]}.v{self.lanes}f{8 * ITEMSIZE[dtype]}"
            self.declarations[f"declare {function}({', '.join([vector] * len(typed))})"] = None
            return self._value(f"call {function}({', '.join(typed)})")
        if name == "convert":
            return self._convert(operands[0], dtype, result)
        negated = f"sub {vector} zeroinitializer, {operands[0]}"
        return self._value(
            {
                "negate": f"fneg {typed[0]}" if dtype in _FLOAT_TYPES else negated,
                "not": f"xor {typed[0]}, splat (i1 1)",
                "select": f"select {', '.join(typed)}",
                "bitcast": f"bitcast {typed[0]} to {self._type(result)}",
            }[name]
        )

    def _convert(self, name: str, source: str, dtype: str) -> str:
        typed, halves = f"{self._type(source)} {name}", f"<{self.lanes} x half>"
        if dtype == "bool":
            return self._value(f"{_OPCODES['not_equal'][_kind(source)]} {typed}, zeroinitializer")
        if source == "float16":
            half = self._value(f"bitcast {typed} to {halves}")
            return self._value(f"fpext {halves} {half} to {self._type(dtype)}")
        if dtype == "float16":
            half = self._value(f"fptrunc {typed} to {halves}")
            return self._value(f"bitcast {halves} {half} to {self._type(dtype)}")
        if "bfloat16" in (source, dtype):
            return self._widen_bfloat(name) if source == "bfloat16" else self._round_to_bfloat(name)
        return self._value(f"{_conversion(source, dtype)} {typed} to {self._type(dtype)}")

    def _widen_bfloat(self, name: str) -> str:
        words, wide = self._type("uint32"), self._convert(name, "uint16", "uint32")
        bits = self._value(f"shl {words} {wide}, splat (i32 16)")
        return self._value(f"bitcast {words} {bits} to {self._type('float32')}")

    def _round_to_bfloat(self, name: str) -> str:
        words, floats = self._type("uint32"), self._type("float32")
        bits = self._value(f"bitcast {floats} {name} to {words}")
        # Rounding could carry a NaN's payload into its sign.
        is_nan = f"{self._type('bool')} {self._value(f'fcmp uno {floats} {name}, {name}')}"
        bits = self._value(f"select {is_nan}, {words} splat (i32 {0x7FC00000}), {words} {bits}")
        odd = self._value(f"lshr {words} {bits}, splat (i32 16)")
        odd = self._value(f"and {words} {odd}, splat (i32 1)")
        bits = self._value(f"add {words} {bits}, splat (i32 {0x7FFF})")
        bits = self._value(f"add {words} {bits}, {odd}")
        return self._convert(
            self._value(f"lshr {words} {bits}, splat (i32 16)"), "uint32", "uint16"
        )


class _Loop(VectorCode):
    def __init__(self, expression: Expression, registers: Sequence[int | None], lanes: int) -> None:
        super().__init__(expression, lanes)
        self.registers = registers

    def lines(self) -> Iterator[str]:
        self._pointers()
        self._block("each", "%next = phi i64 [0, %entry], [%after, %done]")
        # The last vector overlaps the one before, which is safe as no output is an input.
        self._emit(f"%last = sub i64 %length, {self.lanes}", "%past = icmp sgt i64 %next, %last")
        self._emit("%start = select i1 %past, i64 %last, i64 %next")
        fast = inline_formulas(self.expression, fast=True)
        *results, suffices = self._compute(fast)
        self._store(results)
        if fast.outputs[-1] not in fast.constants:
            self._branch_if_all(suffices, "done", "full_range")
            self._store(self._compute(inline_formulas(self.expression, fast=False)))
        self._block("done", f"%after = add i64 %next, {self.lanes}")
        self._emit("%more = icmp slt i64 %after, %length", "br i1 %more, label %each, label %exit")
        return self._module("ptr %registers, i64 %length, i64 %uniform")

    def _pointers(self) -> None:
        """A single value is read as a vector of copies, at an index that is masked to 0."""
        for port, value in enumerate(self.expression.inputs):
            item = stored_type(self.expression.dtypes[value])
            vector, given = f"<{self.lanes} x {item}>", self._entry("ptr", "%registers", port)
            copies = self._splat(item, self._value(f"load {item}, ptr {given}"))
            spot = self._value(f"alloca {vector}, align 64")
            self._emit(f"store {vector} {copies}, ptr {spot}, align 64")
            single = self._value(f"trunc i64 {self._value(f'lshr i64 %uniform, {port}')} to i1")
            self._emit(f"%input{port} = select i1 {single}, ptr {spot}, ptr {given}")
            self._emit(f"%mask{port} = select i1 {single}, i64 0, i64 -1")
        self.targets = [
            None if each is None else self._entry("ptr", "%registers", each)
            for each in self.registers
        ]

    def _read(self, port: int, dtype: str) -> str:
        item, index = stored_type(dtype), self._value(f"and i64 %start, %mask{port}")
        address = self._value(f"getelementptr {item}, ptr %input{port}, i64 {index}")
        return self._value(f"load <{self.lanes} x {item}>, ptr {address}, align 1")

    def _store(self, results: Sequence[str]) -> None:
        for target, result, value in zip(
            self.targets, results, self.expression.outputs, strict=True
        ):
            dtype = self.expression.dtypes[value]
            if target:
                item = stored_type(dtype)
                stored = self._convert(result, "bool", "uint8") if dtype == "bool" else result
                address = self._value(f"getelementptr {item}, ptr {target}, i64 %start")
                self._emit(f"store <{self.lanes} x {item}> {stored}, ptr {address}, align 1")


def stored_type(dtype: str) -> str:
    """The LLVM type of an element in memory."""
    return _FLOAT_TYPES.get(dtype) or f"i{8 * ITEMSIZE[dtype]}"


def _kind(dtype: str) -> int:
    """The column of `_OPCODES`."""
    return 0 if dtype in _FLOAT_TYPES else 1 if dtype.startswith("int") else 2


def _conversion(source: str, dtype: str) -> str:
    grows = source == "bool" or ITEMSIZE[dtype] > ITEMSIZE[source]
    if dtype in _FLOAT_TYPES:
        return ("fpext" if grows else "fptrunc", "sitofp", "uitofp")[_kind(source)]
    if source in _FLOAT_TYPES:
        return "fptosi" if dtype.startswith("int") else "fptoui"
    if grows:
        return "sext" if source.startswith("int") else "zext"
    return "trunc" if ITEMSIZE[dtype] < ITEMSIZE[source] else "bitcast"


def _bits(number: Any, dtype: str) -> int:
    """A constant's bits. A Python number in a 16-bit float is one that the type holds exactly."""
    if hasattr(number, "tobytes"):
        return int.from_bytes(number.tobytes(), sys.byteorder)
    if dtype not in (*_FLOAT_TYPES, *HALVES):
        return int(number) % (1 << 8 * ITEMSIZE[dtype])
    code = {"float16": ">e", "float64": ">d"}.get(dtype, ">f")
    return int.from_bytes(struct.pack(code, number)[: ITEMSIZE[dtype]])
