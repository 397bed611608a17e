"""Compiles a pass into one loop with llvmlite, once it has run long enough to repay that.

The compiler runs on a thread of its own, and the pass runs its steps until the loop is ready.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

from ...registry.cache import BoundedCache
from ...registry.dtypes import ITEMSIZE
from ...registry.errors import ArgumentError
from ...registry.extras import needs_extra
from ...registry.importing import import_module, importing
from ...scalar.expression import Expression
from .listing import Listing

_WORK_WORTH_COMPILING = 5e9
"""About 0.1 s, as threads.pxd counts work. Importing llvmlite and compiling take as long."""
_FUNCTION = 5
"""The cost of exp, the cheapest loop that is no plain arithmetic."""
_LONG_FORMULA = 12
"""From this cost, even a loop by itself gains, as several vectors overlap their latencies."""
_MOST_STEPS = 400
_MOST_INPUTS = 64
_BYTES_PER_ITERATION = {"v3": 128, "v4": 256}
"""Several vectors at a time hide the latency of a chain, but each takes registers."""


class CompiledLoop(NamedTuple):
    """Machine code, which lives as long as its engine does."""

    address: int
    lanes: int
    engine: Any


class RowForm(NamedTuple):
    """What a loop over rows is compiled for. scalar/llvm_rows.py describes the fields."""

    uniform: int
    sums: bool


_loops: BoundedCache[str, CompiledLoop] = BoundedCache(256)
_compiling = threading.Lock()


@cache
def setting() -> str:
    """When passes are compiled: "off", "auto" or "always"."""
    text = os.environ.get("NNC_LLVM", "").strip().lower()
    settings = {"": "auto", "auto": "auto", "1": "auto", "0": "off", "always": "always"}
    if text not in settings:
        raise ArgumentError(f"NNC_LLVM is {text!r}, but must be 0, auto or always")
    return settings[text]


def is_installed() -> bool:
    """Whether llvmlite can be imported."""
    return find_spec("llvmlite") is not None


def loop_count() -> int:
    """How many compiled loops are kept for later passes."""
    return len(_loops)


def work_before_compiling(listing: Listing, sums: bool = False) -> float:
    """How long a pass must have run before it is compiled; infinite if it never is.

    `sums` says that the loop would also add up the terms, which counts as a step.
    """
    target, steps = listing.target, len(listing.steps) + sums
    possible = target.threaded and target.level in _BYTES_PER_ITERATION
    if not (possible and 0 < steps <= _MOST_STEPS and len(listing.inputs) <= _MOST_INPUTS):
        return float("inf")
    if target.compiles or setting() == "always":
        return 0
    gains = sums or _gains_as_one_loop([step.loop.cost for step in listing.steps])
    return _WORK_WORTH_COMPILING if gains and setting() == "auto" else float("inf")


def _gains_as_one_loop(costs: list[int]) -> bool:
    if len(costs) == 1:
        return costs[0] >= _LONG_FORMULA
    # A chain of many exps and logs waits on its own latency, which separate loops overlap.
    functions = [cost for cost in costs if cost >= _FUNCTION]
    return len(functions) <= 3 or sum(functions) <= 0.6 * sum(costs)


def compile_later(
    listing: Listing, install: Callable[[CompiledLoop], None], form: RowForm | None = None
) -> None:
    """Have a thread compile a listing and hand over the loop, if llvmlite is installed."""

    def work() -> None:
        install(compile_now(listing, form))

    if is_installed():
        with suppress(RuntimeError):  # no thread starts while Python exits
            threading.Thread(target=work, name="nnc-llvm").start()


def compile_now(listing: Listing, form: RowForm | None = None) -> CompiledLoop:
    """The loop of a listing, over a block or else over rows. Passes that do the same share one."""
    with importing(), _compiling:  # a fork waits for this block, so no child finds the lock taken
        lanes = lanes_for(listing.expression, listing.target.level)
        source = _source(listing, form, lanes)
        loop = _loops.get(source)
        if loop is None:
            loop = _machine_code(source, lanes, listing.target.level)
            _loops.keep(source, loop)
        return loop


def _source(listing: Listing, form: RowForm | None, lanes: int) -> Any:
    if form:
        emitter = import_module("nnc.scalar.llvm_rows")
        return emitter.rows_source(listing.expression, len(listing.inputs), *form, lanes)
    # An output that is only an input's copy is not written.
    held = [port.source_register for port in listing.outputs]
    registers = [number if number >= len(listing.inputs) else None for number in held]
    return import_module("nnc.scalar.llvm").loop_source(listing.expression, registers, lanes)


def lanes_for(expression: Expression, level: str) -> int:
    """How many elements one iteration takes."""
    values = [*expression.inputs, *(each.results[0] for each in expression.instructions)]
    widest = max(4, *(ITEMSIZE[expression.dtypes[value]] for value in values))
    return _BYTES_PER_ITERATION[level] // widest


def binding() -> ModuleType:
    """llvmlite, whose import takes longer than most scripts' passes."""
    with needs_extra("llvm"):
        return import_module("llvmlite.binding")


def _machine_code(source: str, lanes: int, level: str) -> CompiledLoop:
    llvm = binding()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(f"x86-64-{level}", jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return CompiledLoop(engine.get_function_address("loop"), lanes, engine)
