"""A cell for each registered element-wise command, reduction and row, and one for its gradient."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import ml_dtypes
import numpy as np
import torch

import nnc
from benchmarks.agreement import Tolerance
from benchmarks.cases import Call, Case, Contest
from benchmarks.counterparts import Function, counterparts
from benchmarks.operands import uniform
from benchmarks.peers import jax_jitted, to_torch
from benchmarks.recipes import RECIPES

SHAPES = [(6, 20), (200, 300), (1500, 1000)]

# Where the defaults are missing or do no work, and where the usual values give NaN or overflow.
_PARAMS = {
    "cast": {"dtype": "float16"},
    "clamp": {"min": -1, "max": 1},
    "group_norm": {"groups": 4},
}
_RANGES = {"pow": (0.5, 2), "reduce_prod": (0.99, 1.01)}
_USUAL_RANGE = -3, 3
_PER_COLUMN = ("scale", "bias")
"""The optional inputs that are given."""


def _is_timed(command: nnc.Command) -> bool:
    if command.is_backward or command.stem in {recipe.command for recipe in RECIPES}:
        return False
    if not (command.elementwise or command.family in ("reduction", "rows")):
        return False
    required = {name for name, param in command.params.items() if param.required}
    return bool(counterparts(command)) and required <= _PARAMS.get(command.stem, {}).keys()


def _slots(command: nnc.Command) -> list[str]:
    names = str(command.inputs).split()
    given = [name for name in names if name[-1] != "?" or name[:-1] in _PER_COLUMN]
    return [name.rstrip("?*") for name in given for _ in range(2 if name[-1] == "*" else 1)]


def _operand(command: nnc.Command, slot: str, shape: tuple[int, ...], dtype: str, seed: int) -> Any:
    if slot == "condition":
        return uniform(shape, "float32", seed, -1, 1) > 0
    low, high = _RANGES.get(command.stem, _USUAL_RANGE)
    least, most = command.domain.get(slot, (-math.inf, math.inf))
    shape = shape[1:] if slot in _PER_COLUMN else shape
    return uniform(shape, dtype, seed, max(low, least + 0.05), min(high, most))


def _with_gradients(vjp: Function, function: Function, varied: list[int]) -> Function:
    """`(g, *operands) -> [y, *gradients]` in nnc or JAX, whose `vjp` are called alike."""

    def both(g: Any, *operands: Any) -> list[Any]:
        def of_varied(*values: Any) -> Any:
            given = dict(zip(varied, values, strict=True))
            return function(*(given.get(k, operand) for k, operand in enumerate(operands)))

        y, pull_back = vjp(of_varied, *(operands[k] for k in varied))
        return [y, *pull_back(g)]

    return both


def _torch_with_gradients(function: Function, varied: list[int], *arrays: Any) -> Call:
    g, *operands = map(to_torch, arrays)
    leaves = [operands[k].requires_grad_() for k in varied]
    return lambda: [y := function(*operands), *torch.autograd.grad(y, leaves, g)]


def _contests(stem: str, shape: tuple[int, int], dtype: str, axis: int | None) -> Iterator[Contest]:
    command = nnc.get_command(stem)
    slots = _slots(command)
    operands = [_operand(command, slot, shape, dtype, seed) for seed, slot in enumerate(slots)]
    bound = {}
    for library, function in {"nnc": nnc.function(stem), **counterparts(command)}.items():
        along = {} if axis is None else {"dim" if library == "PyTorch" else "axis": axis}
        bound[library] = partial(function, **_PARAMS.get(stem, {}), **along)
    ours = bound.pop("nnc")
    bounds = max(16 * float(ml_dtypes.finfo(dtype).eps), 1e-4 if dtype == "float32" else 1e-10)
    # In 16 bits, a peer's rounding on the way can cross a step of floor_divide or remainder.
    tolerance = Tolerance(bounds, of_largest=bounds / 10, share=0.98 if "16" in dtype else 1)

    def forward() -> dict[str, Call]:
        makers = {
            "NumPy": lambda f: partial(f, *operands),
            "PyTorch": lambda f: partial(f, *map(to_torch, operands)),
            "JAX": lambda f: jax_jitted(lambda *values: [f(*values)], *operands),
        }
        return {library: makers[library](function) for library, function in bound.items()}

    yield Contest("forward", partial(ours, *operands), forward, tolerance)
    if not command.backward:
        return
    varied = [k for k, slot in enumerate(slots) if slot not in ("condition", "label")]
    y = np.asarray(ours(*operands))
    arrays = [uniform(y.shape, y.dtype.name, len(slots), -1, 1), *operands]

    def backward() -> dict[str, Call]:
        makers = {
            "PyTorch": lambda f: _torch_with_gradients(f, varied, *arrays),
            "JAX": lambda f: jax_jitted(_with_gradients(jax.vjp, f, varied), *arrays),
        }
        return {library: makers[library](bound[library]) for library in makers if library in bound}

    jitted = nnc.jit(_with_gradients(nnc.vjp, ours, varied))
    yield Contest("with gradients", partial(jitted, *arrays), backward, tolerance)


def cases() -> Iterator[Case]:
    """For the commands that a peer has, but those of the core."""
    for command in filter(_is_timed, nnc.list_commands()):
        takes_axis = {"axis", "axes"} & {*command.params} and len(_slots(command)) == 1
        wanted = ["float32", "float64", *(["bfloat16"] if command.elementwise else [])]
        dtypes = [dtype for dtype in wanted if dtype in command.dtypes]
        for shape, dtype, axis in itertools.product(
            SHAPES, dtypes, (0, 1) if takes_axis else [None]
        ):
            name = f"{command.stem}{'' if axis is None else f' over axis {axis}'}, {dtype}"
            make = partial(_contests, command.stem, shape, dtype, axis)
            yield Case(name, f"{math.prod(shape):,}", make, 2 if command.backward else 1)
