"""Emits a phase of a row pass as LLVM IR: a loop over rows, which can also sum each row's terms."""

from collections.abc import Iterator, Sequence

from ..registry.dtypes import HALVES, ITEMSIZE
from .expression import Expression
from .inlining import inline_formulas
from .llvm import VectorCode, stored_type

# The order of a sum, as runtime/cpu/reductions.pxd gives it.
_LANES, _LEAF = 16, 256
_TOTALS = f"<{_LANES} x double>"


def rows_source(
    expression: Expression, first_output: int, uniform: int, sums: bool, lanes: int
) -> str:
    """A module with `void loop(char** ports, int64* row_strides, int64 rows, int64 width)`.

    Bit i of `uniform` says that input i has one value for each row. All other ports are dense along
    a row. With `sums`, an output gets the float64 total of each leaf of each row, at index
    `leaf * rows + row`. Otherwise an output may be the very memory of an input.
    """
    return "\n".join(_RowLoop(expression, first_output, uniform, sums, lanes).lines()) + "\n"


class _RowLoop(VectorCode):
    """Runs each stretch, a leaf or a whole row, in long vectors and then in short, masked ones."""

    def __init__(
        self, expression: Expression, first_output: int, uniform: int, sums: bool, lanes: int
    ) -> None:
        super().__init__(expression, lanes)
        self.first_output, self.uniform = first_output, uniform
        self.sums = range(len(expression.outputs) if sums else 0)
        self.mask: str | None = None
        self.start = ""
        self.rows: dict[int, str] = {}

    def lines(self) -> Iterator[str]:
        outputs = range(len(self.expression.outputs))
        ports = [*self.ports.values(), *(self.first_output + output for output in outputs)]
        data = {port: self._entry("ptr", "%registers", port) for port in ports}
        strides = {port: self._entry("i64", "%strides", port) for port in ports}
        self._block("each_row", "%row = phi i64 [0, %entry], [%next_row, %row_done]")
        for port in ports:
            offset = self._value(f"mul i64 %row, {strides[port]}")
            self.rows[port] = self._value(f"getelementptr i8, ptr {data[port]}, i64 {offset}")
        self._block("stretch", "%first = phi i64 [0, %each_row], [%end, %short_end]")
        self._emit("%place = phi i64 [%row, %each_row], [%next_place, %short_end]")
        limit = self._value(f"add i64 %first, {_LEAF if self.sums else '%width'}")
        is_last = self._value(f"icmp sge i64 {limit}, %width")
        self._emit(f"%end = select i1 {is_last}, i64 %width, i64 {limit}")
        self._vectors("long", "stretch", "%first", ["splat (double -0.0)" for _ in self.sums])
        self.lanes = _LANES
        self._vectors("short", "long_end", "%long_start", [f"%long_sum{i}" for i in self.sums])
        for i in self.sums:
            total = f"getelementptr double, ptr {data[self.first_output + i]}, i64 %place"
            self._emit(f"store double {self._fold(f'%short_sum{i}')}, ptr {self._value(total)}")
        self._emit("%next_place = add i64 %place, %rows")
        self._emit(f"br i1 {is_last}, label %row_done, label %stretch")
        self.body.append("row_done:")
        self._emit("%next_row = add i64 %row, 1", "%more = icmp slt i64 %next_row, %rows")
        self._emit("br i1 %more, label %each_row, label %exit")
        return self._module("ptr %registers, ptr %strides, i64 %rows, i64 %width")

    def _vectors(self, name: str, before: str, first: str, sums: Sequence[str]) -> None:
        """A loop from element `first`, which goes on with the lanes' `sums`."""
        self.start, again = f"%{name}_start", f"%{name}_done"
        self._block(name, f"{self.start} = phi i64 [{first}, %{before}], [%{name}_next, {again}]")
        for i, total in enumerate(sums):
            later = f"[%{name}_added{i}, {again}]"
            self._emit(f"%{name}_sum{i} = phi {_TOTALS} [{total}, %{before}], {later}")
        left = self._value(f"sub i64 %end, {self.start}")
        enough = self._value(f"icmp sge i64 {left}, {self.lanes if name == 'long' else 1}")
        self._emit(f"br i1 {enough}, label %{name}_fast, label %{name}_end")
        self.body.append(f"{name}_fast:")
        self.mask = None if name == "long" else self._first_lanes(left)
        for i, (result, dtype) in enumerate(self._results(name)):
            if sums:
                total = self._added(f"%{name}_sum{i}", result, dtype)
                self._emit(f"%{name}_added{i} = bitcast {_TOTALS} {total} to {_TOTALS}")
            else:
                self._store(self.first_output + i, result, dtype)
        self._emit(f"%{name}_next = add i64 {self.start}, {self.lanes}", f"br label %{name}")
        self.body.append(f"{name}_end:")

    def _first_lanes(self, count: str) -> str:
        count = self._splat("i32", self._value(f"trunc i64 {count} to i32"))
        numbers = ", ".join(f"i32 {lane}" for lane in range(self.lanes))
        mask = self._value(f"icmp slt {self._type('int32')} <{numbers}>, {count}")
        return f"{self._type('bool')} {mask}"

    def _results(self, name: str) -> list[tuple[str, str]]:
        """The outputs and their types, from the fast form if it suffices for every lane."""
        fast = inline_formulas(self.expression, fast=True)
        dtypes = [fast.dtypes[value] for value in fast.outputs[:-1]]
        *results, suffices = self._compute(fast)
        if fast.outputs[-1] in fast.constants:
            self._block(f"{name}_done")
            return list(zip(results, dtypes, strict=True))
        if self.mask:
            bools = self._type("bool")
            suffices = self._value(f"select {self.mask}, {bools} {suffices}, {bools} splat (i1 1)")
        self._branch_if_all(suffices, f"{name}_done", f"{name}_full")
        others = self._compute(inline_formulas(self.expression, fast=False))
        self._block(f"{name}_done")
        return [
            (self._value(f"phi {self._type(t)} [{a}, %{name}_fast], [{b}, %{name}_full]"), t)
            for a, b, t in zip(results, others, dtypes, strict=True)
        ]

    def _added(self, total: str, terms: str, dtype: str) -> str:
        """Add terms to their lanes, in order. Adding -0 changes no total."""
        if dtype in HALVES:
            terms, dtype = self._convert(terms, dtype, "float32"), "float32"
        terms = terms if dtype == "float64" else self._convert(terms, dtype, "float64")
        if self.mask:
            nothing = f"{_TOTALS} splat (double -0.0)"
            terms = self._value(f"select {self.mask}, {_TOTALS} {terms}, {nothing}")
        for first in range(0, self.lanes, _LANES):
            part = self._part(terms, self.lanes, first, _LANES)
            total = self._value(f"fadd {_TOTALS} {total}, {part}")
        return total

    def _fold(self, totals: str) -> str:
        half = _LANES // 2
        while half:
            low, high = (self._part(totals, 2 * half, first, half) for first in (0, half))
            totals = self._value(f"fadd <{half} x double> {low}, {high}")
            half //= 2
        return self._value(f"extractelement <1 x double> {totals}, i64 0")

    def _part(self, name: str, size: int, first: int, count: int) -> str:
        vector = f"<{size} x double>"
        lanes = ", ".join(f"i32 {lane}" for lane in range(first, first + count))
        picked = f"<{count} x i32> <{lanes}>"
        return self._value(f"shufflevector {vector} {name}, {vector} poison, {picked}")

    def _address(self, port: int, item: str) -> str:
        return self._value(f"getelementptr {item}, ptr {self.rows[port]}, i64 {self.start}")

    def _masked(self, verb: str, dtype: str) -> str:
        kind = "f" if dtype in ("float32", "float64") else "i"
        return f"@llvm.masked.{verb}.v{self.lanes}{kind}{8 * ITEMSIZE[dtype]}.p0"

    def _read(self, port: int, dtype: str) -> str:
        item = stored_type(dtype)
        if self.uniform >> port & 1:
            return self._splat(item, self._value(f"load {item}, ptr {self.rows[port]}"))
        vector, address = f"<{self.lanes} x {item}>", self._address(port, item)
        if not self.mask:
            return self._value(f"load {vector}, ptr {address}, align 1")
        function = f"{vector} {self._masked('load', dtype)}"
        self.declarations[f"declare {function}(ptr, i32, {self._type('bool')}, {vector})"] = None
        rest = f"i32 1, {self.mask}, {vector} zeroinitializer"
        return self._value(f"call {function}(ptr {address}, {rest})")

    def _store(self, port: int, result: str, dtype: str) -> None:
        item = stored_type(dtype)
        vector, address = f"<{self.lanes} x {item}>", self._address(port, item)
        result = self._convert(result, "bool", "uint8") if dtype == "bool" else result
        if not self.mask:
            self._emit(f"store {vector} {result}, ptr {address}, align 1")
            return
        function = f"void {self._masked('store', dtype)}"
        self.declarations[f"declare {function}({vector}, ptr, i32, {self._type('bool')})"] = None
        self._emit(f"call {function}({vector} {result}, ptr {address}, i32 1, {self.mask})")
