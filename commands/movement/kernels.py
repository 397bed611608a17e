"""Most movements are copies between NumPy views, which the tile engine makes."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple, cast

import numpy as np

from ...registry.calls import Call
from ...registry.dtypes import FLOATS
from ...registry.errors import ShapeError
from ...runtime.cpu.copying import copier
from ...runtime.cpu.formula import FormulaKernel
from ...runtime.cpu.levels import Target
from ...runtime.cpu.reducing import Sizes
from ...runtime.kernels import Builds
from ...runtime.runners import Runner
from ...runtime.scalars import NumberConverter
from ...runtime.tensors import Array
from ...scalar.primitives import Scalar
from ..kernels import IdentityKernel, prepared_by
from .padding import Margins, crop_index, margins
from .shapes import format_axes, permutation, source_format
from .slicing import slices
from .view_copies import ViewCopies

View = Callable[[Array], Array] | None

_LOOPS = "nnc.commands.movement.index_loops"


class Copy(NamedTuple):
    """A copy from a view of an input to a view of the output. A view of None is the whole array."""

    copier: Runner
    slot: int | None
    """The input, or None for the output itself."""
    source: View = None
    target: View = None


def _copy(call: Call, target: Target, slot: int, source: View = None, to: View = None) -> Copy:
    dtypes = str(call.input_dtypes()[slot]), call.outputs.required(0).dtype
    return Copy(copier(*dtypes, target), slot, source, to)


def _value(call: Call) -> Array:
    """The parameter `value`, or else zero, in the output's type."""
    dtype, value = call.outputs.required(0).dtype, call.params.get("value", 0)
    if isinstance(value, str):
        raise ShapeError(f"parameter value is the dimension {value}; running needs sizes")
    if dtype not in FLOATS:
        return np.array(int(value), dtype)
    number: Array = NumberConverter(dtype, lambda: "parameter value")(value)
    return number


class _Fill(FormulaKernel):
    def shape(self, call: Call) -> Sizes:
        return cast("Sizes", call.outputs.required(0).shape)

    def evaluate(self, call: Call, operands: Sequence[Scalar | None], params: Any) -> Any:
        return _value(call)


data_transfer_forward = stop_gradient_forward = Builds(IdentityKernel)
fill_forward = stop_gradient_backward = Builds(_Fill)


@prepared_by
def reshape_forward(call: Call, target: Target) -> Runner:
    x = call.inputs.required(0)
    copy = _copy(call, target, 0, to=methodcaller("reshape", x.shape))
    return ViewCopies([copy], 1, target, dense_type=x.dtype)


def _transposer(call: Call, order: tuple[int, ...], target: Target) -> Runner:
    return ViewCopies([_copy(call, target, 0, methodcaller("transpose", order))], 1, target)


@prepared_by
def transpose_forward(call: Call, target: Target) -> Runner:
    rank = len(call.inputs.required(0).shape)
    return _transposer(call, permutation(call.params["axes"], rank), target)


@prepared_by
def format_transform_forward(call: Call, target: Target) -> Runner:
    x = call.inputs.required(0)
    source = source_format(x, call.params["source"])
    return _transposer(call, format_axes(source, call.params["target"], len(x.shape)), target)


def _slicer(call: Call) -> View:
    return itemgetter(slices(len(call.inputs.required(0).shape), **call.params))


@prepared_by
def slice_forward(call: Call, target: Target) -> Runner:
    return ViewCopies([_copy(call, target, 0, _slicer(call))], 1, target)


@prepared_by
def slice_scatter_forward(call: Call, target: Target) -> Runner:
    return ViewCopies([_copy(call, target, 0), _copy(call, target, 1, to=_slicer(call))], 2, target)


@prepared_by
def concat_forward(call: Call, target: Target) -> Runner:
    result = call.outputs.required(0)
    axis = call.params["axis"] % len(result.shape)
    offsets = accumulate((spec.shape[axis] for spec in call.inputs if spec), initial=0)
    places = [itemgetter((*[slice(None)] * axis, slice(*ends))) for ends in pairwise(offsets)]
    copiers = [copier(str(dtype), result.dtype, target) for dtype in call.input_dtypes()]
    copies = [Copy(copiers[slot], slot, None, place) for slot, place in enumerate(places)]
    return ViewCopies(copies, len(copies), target)


@prepared_by
def pad_forward(call: Call, target: Target) -> Runner:
    shape, value, mode = call.inputs.required(0).shape, _value(call), call.params["mode"]
    sides = margins(len(shape), call.params["pads"], call.params["axes"])
    interior = [slice(m.before, m.before + m.kept(n)) for n, m in zip(shape, sides, strict=True)]
    kept = itemgetter(crop_index(shape, sides))
    copies = [_copy(call, target, 0, kept, itemgetter((*interior, ...)))]
    # From the last axis to the first, the margins grow from what is already written.
    for axis in reversed(range(len(shape))):
        for to, origin in _margin_copies(sides[axis], sides[axis].kept(shape[axis]), mode):
            source = itemgetter((*interior[:axis], origin)) if origin else lambda _: value
            copies.append(Copy(copies[0].copier, None, source, itemgetter((*interior[:axis], to))))
    return ViewCopies(copies, 1, target)


def _margin_copies(sides: Margins, size: int, mode: str) -> list[tuple[slice, slice | None]]:
    """The copies within one axis that write its margins, as (to, from). None is the constant."""
    start, end, total = sides.before, sides.before + size, sides.before + size + sides.after
    copies: list[tuple[slice, slice | None]] = []
    if mode == "constant":
        copies = [(slice(0, start), None), (slice(end, total), None)]
    elif mode == "edge" or size == 1:
        copies = [
            (slice(0, start), slice(start, start + 1)),
            (slice(end, total), slice(end - 1, end)),
        ]
    elif size:
        period = size
        if mode == "reflect":
            left, right = min(sides.before, size - 1), min(sides.after, size - 1)
            copies.append((slice(start - left, start), slice(start + left, start, -1)))
            mirror = slice(end - 2, end - 2 - right if end - 2 >= right else None, -1)
            copies.append((slice(end, end + right), mirror))
            start, end, period = start - left, end + right, 2 * (size - 1)
        # The rest repeats what is written, so each copy can be as long as all before it.
        while start or end < total:
            shift = (end - start) // period * period
            left, right = min(start, shift), min(total - end, shift)
            copies.append((slice(start - left, start), slice(start - left + shift, start + shift)))
            copies.append((slice(end, end + right), slice(end - shift, end - shift + right)))
            start, end = start - left, end + right
    return [(to, origin) for to, origin in copies if to.start < to.stop]


def _index_type(call: Call) -> str:
    dtype = call.inputs.required(1).dtype
    return dtype if dtype in ("int32", "uint64") else "int64"


@prepared_by
def index_select_forward(call: Call, target: Target) -> Runner:
    x, axis = call.inputs.required(0), call.params["axis"]
    axis = axis if axis is None else axis % len(x.shape)
    gather: Runner = target.load(_LOOPS).Gather(axis, x.dtype, _index_type(call), target)
    return gather


@prepared_by
def index_add_forward(call: Call, target: Target) -> Runner:
    x_type, _, update_type = call.input_dtypes()
    working = "float32" if x_type == update_type == "float32" else "float64"
    axis = call.params["axis"] % len(call.inputs.required(0).shape)
    load = copier(str(x_type), working, target)
    add: Runner = target.load(_LOOPS).IndexAdd(axis, working, _index_type(call), load, target)
    return add
