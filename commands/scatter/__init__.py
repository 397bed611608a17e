"""Updating rows of a tensor by index."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...graph.derivatives import Derivative, Rules, register_derivative
from ...registry.command import Command
from ...registry.declare import register_command
from ...registry.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS
from ...registry.errors import DTypeError, ShapeError
from ...registry.inference import SlotSpecs, gradient_specs
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.shapes import may_equal, may_stretch
from ...registry.specs import TensorSpec, as_shape
from ..backends import cpu_backends
from ..examples import any_shape, shape_within
from ..gradient_specs import gradients_of
from . import rules

if TYPE_CHECKING:
    from random import Random

on_cpu = cpu_backends("nnc.commands.scatter.kernels")


def _check_rows(
    name: str, target: TensorSpec, indices: TensorSpec, updates: TensorSpec, slot: str = "updates"
) -> None:
    if not target.shape:
        raise ShapeError(f"input {name} is 0-d, so it has no rows")
    rows = as_shape(indices.shape + target.shape[1:])
    if not may_stretch(updates.shape, rows):
        raise ShapeError(
            f"input {slot} has shape {updates.shape}, which does not broadcast to {rows}: "
            f"the shape of indices, then of a row of {name}"
        )


def _kind(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def _like_target(kinds: tuple[str, ...], inputs: SlotSpecs, _: SlotSpecs) -> list[TensorSpec]:
    target, indices, updates = map(inputs.required, range(3))
    _check_rows("target", target, indices, updates)
    if target.dtype not in kinds:
        raise DTypeError(f"input target is {target.dtype}, but must be a float")
    if _kind(updates.dtype) > _kind(target.dtype):
        raise DTypeError(f"input updates is {updates.dtype}, but target is {target.dtype}")
    return [target]


def _gradients(inputs: SlotSpecs, outputs: SlotSpecs) -> list[TensorSpec]:
    g, indices = inputs.required(0), inputs.required(2)
    dtarget, dindices, dupdates = gradient_specs(inputs, outputs, g.shape)
    if not may_equal(dtarget.shape, g.shape):
        raise ShapeError(f"input g has shape {g.shape}, but target has {dtarget.shape}")
    if not (inputs[3] or outputs[2]):
        dupdates = TensorSpec(indices.shape + g.shape[1:], dupdates.dtype)
    _check_rows("g", g, indices, dupdates)
    _check_rows("g", g, indices, inputs[3] or dupdates)
    if not may_equal((inputs[1] or g).shape, g.shape):
        raise ShapeError(f"input g has shape {g.shape}, but target has {inputs.required(1).shape}")
    return [dtarget, dindices, dupdates]


def _example(kinds: tuple[str, ...], random: "Random") -> tuple[list[TensorSpec], dict[str, Any]]:
    dtype = random.choice(kinds)
    target = (random.randint(1, 4), *any_shape(random)[:2])
    indices = any_shape(random)[:2]
    return [
        TensorSpec(target, dtype),
        TensorSpec(indices, random.choice(INTEGERS)),
        TensorSpec(shape_within(random, indices + target[1:]), dtype),
    ], {}


def _one_by_one(combine: Callable[[Any, Any], Any], xp: Any, slots: list[Any]) -> list[Any]:
    target, indices, updates = slots
    y = xp.array(target)
    rows = xp.broadcast_to(updates, indices.shape + y.shape[1:])
    for position in xp.ndindex(indices.shape):
        y[indices[position], ...] = combine(y[indices[position], ...], rows[position])
    return [y]


def _scatter(
    combine: Callable[[Any, Any], Any],
    onnx: str | None = None,
    kinds: tuple[str, ...] = NUMBERS,
    **fields: Any,
) -> Callable[[Callable[..., Any]], Command]:
    return register_command(
        inputs="target indices updates",
        outputs="y",
        tensor_auto=partial(_like_target, kinds),
        indices={"indices": "target"},
        inplace={"y": "target"},
        stored_in={"updates": "target"},
        onnx=onnx,
        reference=partial(_one_by_one, combine),
        example=partial(_example, kinds),
        **fields,
    )


def _scatter_backward(
    forward: Command, derivative: Rules, reads: Any = "g indices"
) -> Callable[[Callable[..., Any]], Command]:
    """A kernel computes these gradients. Higher derivatives go through the rules."""
    return register_command(
        inputs="g target indices updates y",
        outputs="dtarget dindices dupdates",
        tensor_auto=_gradients,
        indices={"indices": "g"},
        reads=reads,
        body=Derivative(forward, derivative).body,
    )


_FACTOR_READS = {"dtarget": "g indices updates", "dupdates": "g target indices updates"}
_FACTOR_GRADIENTS = needs("g indices updates", gives="dtarget") | needs(
    "g target indices updates", gives="dupdates", may_give="dtarget"
)
_EITHER_GRADIENT = needs("g indices", gives="dtarget", may_give="dupdates") | needs(
    "g indices", gives="dupdates"
)


@on_cpu
@_scatter(lambda row, update: update, onnx="ScatterND", kinds=DTYPES, dtypes=DTYPES, selects=True)
def scatter_update_forward() -> None:
    """y = target, with rows `indices` replaced by `updates`. The last duplicate wins."""


@on_cpu
@_scatter_backward(scatter_update_forward, rules.UPDATE)
def scatter_update_backward() -> Rule:
    """dtarget = g with the replaced rows zeroed; dupdates = those rows, for the winners."""
    return _EITHER_GRADIENT


@on_cpu
@_scatter(lambda row, update: row + update, onnx="ScatterND:add", moves=True)
def scatter_add_forward() -> None:
    """y = target, with `updates` added to rows `indices`. Every duplicate lands, in order."""


@on_cpu
@_scatter_backward(scatter_add_forward, rules.ADD)
def scatter_add_backward() -> Rule:
    """dtarget = g, and dupdates = g[indices]."""
    return _EITHER_GRADIENT


@on_cpu
@_scatter(lambda row, update: row - update, moves=True)
def scatter_sub_forward() -> None:
    """y = target, with `updates` taken from rows `indices`. Every duplicate lands, in order."""


@on_cpu
@_scatter_backward(scatter_sub_forward, rules.SUB)
def scatter_sub_backward() -> Rule:
    """dtarget = g, and dupdates = -g[indices]."""
    return _EITHER_GRADIENT


@on_cpu
@_scatter(lambda row, update: row * update, onnx="ScatterND:mul")
def scatter_mul_forward() -> None:
    """y = target, with rows `indices` multiplied by `updates`. Every duplicate lands, in order."""


@on_cpu
@_scatter_backward(scatter_mul_forward, rules.MUL, _FACTOR_READS)
def scatter_mul_backward() -> Rule:
    """Each gradient is g times the other factors of its row, with no division."""
    return _FACTOR_GRADIENTS


@on_cpu
@_scatter(lambda row, update: row / update, kinds=FLOATS)
def scatter_div_forward() -> None:
    """y = target, with rows `indices` divided by `updates`. Every duplicate lands, in order."""


@on_cpu
@_scatter_backward(scatter_div_forward, rules.DIV, _FACTOR_READS)
def scatter_div_backward() -> Rule:
    """dtarget = g over its row's divisors, and dupdates = -(g * y)[indices] / updates."""
    return _FACTOR_GRADIENTS


def _states(inputs: SlotSpecs, _: SlotSpecs, reverse: bool) -> list[TensorSpec]:
    start, indices, factors, terms = map(inputs.required, range(4))
    _check_rows("start", start, indices, factors, "factors")
    _check_rows("start", start, indices, terms, "terms")
    if start.dtype not in FLOATS:
        raise DTypeError(f"input start is {start.dtype}, but must be a float")
    return [TensorSpec(indices.shape + start.shape[1:], start.dtype)]


def _scanned(xp: Any, slots: list[Any], reverse: bool) -> list[Any]:
    start, indices, *operands = slots
    states, y = xp.array(start), xp.zeros(indices.shape + start.shape[1:])
    factors, terms = (xp.broadcast_to(operand, y.shape) for operand in operands)
    for at in list(xp.ndindex(indices.shape))[:: -1 if reverse else 1]:
        y[at] = states[indices[at]]
        states[indices[at]] = y[at] * factors[at] + terms[at]
    return [y]


def _scan_example(random: "Random") -> tuple[list[TensorSpec], dict[str, Any]]:
    specs, _ = _example(FLOATS, random)
    return [*specs, specs[-1]], {"reverse": random.random() < 0.5}


@on_cpu
@register_command(
    inputs="start indices factors terms",
    outputs="y",
    params={"reverse": Param(bool, False)},
    tensor_auto=_states,
    indices={"indices": "start"},
    reference=_scanned,
    example=_scan_example,
)
def scatter_scan_forward() -> None:
    """For each index in order, y = that row's state; then state = state * factor + term.

    The states begin as `start`, and are kept in float64. scatter_mul's higher derivatives use it.
    """


register_derivative(
    scatter_scan_forward,
    rules.scan_gradients,
    indices={"indices": "start"},
    tensor_auto=gradients_of(scatter_scan_forward),
)
