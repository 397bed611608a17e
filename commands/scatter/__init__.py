"""Updating rows of a tensor by index."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...registry.command import Command
from ...registry.declare import register_command
from ...registry.dtypes import FLOATS, INTEGERS, NUMBERS
from ...registry.errors import DTypeError, ShapeError
from ...registry.inference import SlotSpecs, gradient_specs
from ...registry.rules import Rule, needs
from ...registry.shapes import may_equal, may_stretch
from ...registry.specs import TensorSpec, as_shape
from ..backends import cpu_backends
from ..examples import any_shape, shape_within

if TYPE_CHECKING:
    from random import Random

on_cpu = cpu_backends("nnc.commands.scatter.kernels")


def _check_rows(name: str, target: TensorSpec, indices: TensorSpec, updates: TensorSpec) -> None:
    if not target.shape:
        raise ShapeError(f"input {name} is 0-d, so it has no rows")
    rows = as_shape(indices.shape + target.shape[1:])
    if not may_stretch(updates.shape, rows):
        raise ShapeError(
            f"input updates has shape {updates.shape}, which does not broadcast to {rows}: "
            f"the shape of indices, then of a row of {name}"
        )


def _like_target(kinds: tuple[str, ...], inputs: SlotSpecs, _: SlotSpecs) -> list[TensorSpec]:
    target, indices, updates = map(inputs.required, range(3))
    _check_rows("target", target, indices, updates)
    if target.dtype not in kinds:
        raise DTypeError(f"input target is {target.dtype}, but must be a float")
    if updates.dtype in FLOATS and target.dtype not in FLOATS:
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
    combine: Callable[[Any, Any], Any], onnx: str | None = None, kinds: tuple[str, ...] = NUMBERS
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
    )


_scatter_backward = partial(
    register_command,
    inputs="g target indices updates y",
    outputs="dtarget dindices dupdates",
    tensor_auto=_gradients,
    indices={"indices": "g"},
    reads="g indices",
)
_EITHER_GRADIENT = needs("g indices", gives="dtarget", may_give="dupdates") | needs(
    "g indices", gives="dupdates"
)


@on_cpu
@_scatter(lambda row, update: update, onnx="ScatterND")
def scatter_update_forward() -> None:
    """y = target, with rows `indices` replaced by `updates`. The last duplicate wins."""


@on_cpu
@_scatter_backward()
def scatter_update_backward() -> Rule:
    """dtarget = g with the replaced rows zeroed; dupdates = those rows, for the winners."""
    return _EITHER_GRADIENT


@on_cpu
@_scatter(lambda row, update: row + update, onnx="ScatterND:add")
def scatter_add_forward() -> None:
    """y = target, with `updates` added to rows `indices`. Every duplicate lands, in order."""


@on_cpu
@_scatter_backward()
def scatter_add_backward() -> Rule:
    """dtarget = g, and dupdates = g[indices]."""
    return _EITHER_GRADIENT


@on_cpu
@_scatter(lambda row, update: row - update)
def scatter_sub_forward() -> None:
    """y = target, with `updates` taken from rows `indices`. Every duplicate lands, in order."""


@on_cpu
@_scatter_backward()
def scatter_sub_backward() -> Rule:
    """dtarget = g, and dupdates = -g[indices]."""
    return _EITHER_GRADIENT


@on_cpu
@_scatter(lambda row, update: row * update, onnx="ScatterND:mul")
def scatter_mul_forward() -> None:
    """y = target, with rows `indices` multiplied by `updates`. Every duplicate lands, in order."""


@on_cpu
@_scatter(lambda row, update: row / update, kinds=FLOATS)
def scatter_div_forward() -> None:
    """y = target, with rows `indices` divided by `updates`. Every duplicate lands, in order."""
