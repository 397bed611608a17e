"""The standard operators that say exactly what a node does, so that it loads to the same bits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from ...commands.axes import Axes
from ...commands.movement.padding import margins
from ...commands.products.windows import per_axis, windows_over
from ...registry.catalog import BUILTIN, builtin, ops
from ...registry.command import Command
from ...registry.dimensions import MAX_DIMENSION, maximum
from ...registry.dtypes import FLOATS, HALVES
from ...registry.specs import TensorSpec
from ...runtime.tensors import Array
from . import schemas
from .operators.elementwise import SAME_AS
from .terms import Op, Operand, Sizes, Term
from .values import read_attribute, type_code

_SCATTER_NAMES = {"ScatterND": "none", "ScatterND:add": "add", "ScatterND:mul": "mul"}
"""What `onnx=` says of a command that scatters rows, and the reduction that it means."""


def standard_form(
    command: Command,
    y: Any,
    inputs: Sequence[Any],
    params: Mapping[str, Any],
    opset: int,
) -> Op | None:
    """The node in standard terms, if it has any. Its types are still to be checked."""
    if command.registry is BUILTIN and command.name in _FORMS:
        return _FORMS[command.name](y, *inputs, **params) if inputs or params else None
    if command.onnx is None:
        return None
    if command.onnx in _SCATTER_NAMES and len(inputs) == 3 and all(inputs) and not params:
        return _scatter(_SCATTER_NAMES[command.onnx], y, *inputs)
    return _by_schema(command.onnx, max(opset, schemas.first_opset(command.onnx)), inputs, params)


def _by_schema(
    operator: str, opset: int, inputs: Sequence[Operand | None], params: Mapping[str, Any]
) -> Op | None:
    """Slots are the operator's inputs, and parameters its attributes."""
    formals = schemas.attributes_of(operator, opset)
    if any(formal.required and name not in params for name, formal in formals.items()):
        return None
    for name, value in params.items():
        try:
            kind = schemas.attribute_type(formals[name])
            if read_attribute(helper.make_attribute(name, value, attr_type=kind)) != value:
                return None  # a float attribute is a float32
        except (KeyError, TypeError, ValueError):
            return None
    return Op(operator, *inputs, **params)


def cast(x: Term, dtype: str) -> Term:
    """`x` in that type, with no node if it has it."""
    return x if x.dtype == dtype else Op("Cast", x, to=type_code(dtype))


def reshaped(x: Term, shape: Sequence[Any]) -> Op:
    """`x` in a shape that is spelled out."""
    return Op("Reshape", x, Sizes(shape), allowzero=1)


def _plain(operator: str, y: TensorSpec, *inputs: Operand) -> Op:
    return Op(operator, *inputs)


def _chain(operator: str, y: TensorSpec, first: Operand, *others: Operand) -> Op | None:
    if len(others) > 1 and y.dtype in HALVES:  # nnc rounds these once, not after each operand
        return None
    if operator == "Add" and len(others) > 1 and y.dtype in FLOATS:
        return Op("Sum", first, *others)
    result: Any = first
    for x in others:
        result = Op(operator, result, x)
        result.dtype  # noqa: B018  (found now, so that a long chain needs no recursion)
    return result if others else Op("Identity", first)


def _divide(y: TensorSpec, a: Operand | None, b: Operand) -> Op | None:
    if b.dtype not in FLOATS:  # ONNX truncates
        return None
    return Op("Reciprocal", b) if a is None else Op("Div", a, b)


def _cast(y: TensorSpec, x: Operand, dtype: str) -> Op | None:
    # ONNX leaves a float outside an integer type's range undefined, and nnc saturates.
    saturates = x.dtype in FLOATS and dtype not in (*FLOATS, "bool")
    return None if saturates else Op("Cast", x, to=type_code(dtype))


def _reduce(
    operator: str, y: TensorSpec, x: Operand, axes: Axes, keepdims: bool, **others: Any
) -> Op | None:
    if operator in ("ReduceL2", "ReduceLogSumExp", "ReduceMean") and x.dtype not in FLOATS:
        return None
    if axes is None:
        return Op(operator, x, keepdims=int(keepdims))
    from_front = Sizes([axis % len(x.shape) for axis in axes])
    noop = None if axes else 1
    return Op(operator, x, from_front, keepdims=int(keepdims), noop_with_empty_axes=noop)


def _position(
    operator: str, y: TensorSpec, x: Operand, axis: int | None, keepdims: bool, last: bool
) -> Op | None:
    if axis is None:
        return None
    return Op(operator, x, axis=axis, keepdims=int(keepdims), select_last_index=int(last))


def _cumsum(
    y: TensorSpec, x: Operand, axis: int | None, exclusive: bool, reverse: bool, dtype: Any
) -> Op:
    line = reshaped(x, y.shape) if axis is None else x
    along = Operand.of(axis or 0, "int64")
    return Op("CumSum", line, along, exclusive=int(exclusive), reverse=int(reverse))


def _slice(y: TensorSpec, x: Operand, starts: Any, ends: Any, axes: Axes, steps: Axes) -> Op | None:
    axes = tuple(range(len(starts))) if axes is None else axes
    bounds = []
    for start, end, axis, step in zip(starts, ends, axes, steps or [1] * len(axes), strict=True):
        size: Any = x.shape[axis]
        # Going backwards from before the first element, ONNX takes that one.
        if step < 0 and start not in (None, -1) and maximum(start, -size) != start:
            return None
        first, last = (0, MAX_DIMENSION) if step > 0 else (-1, -MAX_DIMENSION)
        bound = (first if start is None else start, last if end is None else end, axis, step)
        bounds.append([n if isinstance(n, str) else _within_int64(n) for n in bound])
    return Op("Slice", x, *map(Sizes, zip(*bounds, strict=True))) if bounds else Op("Identity", x)


def _within_int64(number: int) -> int:
    return max(-MAX_DIMENSION, min(number, MAX_DIMENSION))


def _pad(y: TensorSpec, x: Operand, pads: Any, axes: Axes, mode: str, value: Any) -> Op | None:
    filler = _element(value, x.dtype) if mode == "constant" else None
    sides = margins(len(x.shape), pads, axes)
    widths = [m.before - m.crop_before for m in sides] + [m.after - m.crop_after for m in sides]
    op = Op("Pad", x, Sizes(widths), filler, mode=mode) if sides else Op("Identity", x)
    op.opset = 19 if mode == "wrap" else op.opset
    return op


def _element(value: Any, dtype: str) -> Term:
    if isinstance(value, str):  # a named dimension
        return cast(Op("Squeeze", Sizes([value])), dtype)
    return Operand.of(ops.fill(value=value, shape=(), dtype=dtype))


def _index_select(y: TensorSpec, x: Operand, indices: Operand, axis: int | None) -> Op:
    line = Op("Reshape", x, Sizes([-1])) if axis is None else x
    return Op("Gather", line, indices, axis=axis or 0)


def _scatter(
    reduction: str, y: TensorSpec, target: Operand, indices: Operand, updates: Operand
) -> Op | None:
    if updates.shape != indices.shape + target.shape[1:]:
        return None
    # ONNX forbids a repeated index when it replaces, and rounds after each update when it does not.
    repeats_differ = reduction == "none" or target.dtype in HALVES
    column = indices.source
    if indices.array is not None:
        if indices.array.max(initial=0) > MAX_DIMENSION:
            return None
        rows = indices.array.astype(np.int64)
        if repeats_differ and _may_repeat(rows, target.shape[0]):
            return None
        column = Operand.of(rows[..., None])
    elif not _is_a_column(indices) or (reduction != "none" and repeats_differ):
        return None
    return Op(
        "ScatterND", target, column, updates, reduction=reduction if reduction != "none" else None
    )


def _is_a_column(indices: Operand) -> bool:
    """Whether these are the indices of a ScatterND that was loaded, less their last axis."""
    reshapes = indices.maker and indices.maker.command is builtin("reshape")
    return bool(reshapes and indices.source and indices.source.shape == (*indices.shape, 1))


def _may_repeat(indices: Array, rows: int | str) -> bool:
    if isinstance(rows, int):
        indices = np.where(indices < 0, indices + rows, indices)
    both_ends = indices.min(initial=0) < 0 <= indices.max(initial=-1)
    return bool(both_ends) or len(np.unique(indices)) < indices.size


def _gemm(y: TensorSpec, a: Operand, w: Operand, bias: Operand | None) -> Op | None:
    if bias is None:
        return Op("MatMul", a, w)
    return None if y.dtype in HALVES else Op("Add", Op("MatMul", a, w), bias)


def _window_attributes(rank: int, params: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a convolution or a pool over `rank` axes, with a number for each axis."""
    attributes: dict[str, Any] = {}
    for name, value in params.items():
        count = {"pads": 2 * rank, "strides": rank, "dilations": rank, "kernel_shape": rank}
        if name in count and value is not None:
            listed = [value] if isinstance(value, int) else list(value)
            attributes[name] = listed * count[name] if len(listed) == 1 else listed
        elif name != "format" and value not in (None, False, "NOTSET"):
            attributes[name] = value if isinstance(value, str) else int(value)
    return attributes


def _window(operator: str, y: TensorSpec, x: Operand, *others: Any, **params: Any) -> Op | None:
    if params["format"] != "NCHW":
        return None
    if params["auto_pad"].startswith("SAME") and max(params["dilations"] or [1]) > 1:
        # ONNX Runtime does not work out such padding, so it is spelled out where sizes allow.
        kernel = (
            others[0].shape[2:] if others else per_axis(params, "kernel_shape", len(y.shape) - 2)
        )
        windows = windows_over(x.shape[2:], kernel, params)
        pads = [axis.before for axis in windows] + [axis.after for axis in windows]
        if all(isinstance(width, int) for width in pads):
            params |= {"pads": pads, "auto_pad": "NOTSET", "ceil_mode": False}
    if params.get("ceil_mode") and params["auto_pad"] == "NOTSET":
        params["pads"] = params["pads"] or 0  # without them, runtimes disagree on an average
    else:
        params.pop("ceil_mode", None)
    op = Op(operator, x, *filter(None, others), **_window_attributes(len(x.shape) - 2, params))
    if "ceil_mode" in op.attributes:  # Earlier opsets keep a window that starts in the padding.
        op.opset = 22
    elif operator == "AveragePool" and "dilations" in op.attributes:
        op.opset = 19
    return op


def _is_float32(number: float) -> bool:
    """Whether a float attribute can hold it."""
    with np.errstate(over="ignore"):
        return float(np.float32(number)) == number


def _along_one_axis(operator: str, y: TensorSpec, x: Operand, axis: Any) -> Op | None:
    axes = [axis] if isinstance(axis, int) else list(axis or ())
    return Op(operator, x, axis=axes[0]) if len(axes) == 1 else None


def _layer_norm(
    y: TensorSpec, x: Operand, scale: Any, bias: Any, axes: Axes, epsilon: float
) -> Op | None:
    rank = len(x.shape)
    chosen = sorted(axis % rank for axis in (range(rank) if axes is None else axes))
    if not (scale and chosen and chosen == [*range(chosen[0], rank)] and _is_float32(epsilon)):
        return None
    return Op("LayerNormalization", x, scale, bias, axis=chosen[0], epsilon=epsilon)


_REDUCTIONS = {
    "logsumexp": "ReduceLogSumExp",
    "reduce_max": "ReduceMax",
    "reduce_mean": "ReduceMean",
    "reduce_min": "ReduceMin",
    "reduce_norm2": "ReduceL2",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}
_BY_STEM: dict[str, Callable[..., Op | None]] = {
    **{command: partial(_plain, operator) for operator, command in SAME_AS.items()},
    **{command: partial(_reduce, operator) for command, operator in _REDUCTIONS.items()},
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "average_pool": partial(_window, "AveragePool"),
    "broadcast_to": lambda y, x, shape: Op("Expand", x, Sizes(shape)),
    "cast": _cast,
    "concat": lambda y, *inputs, axis: Op("Concat", *inputs, axis=axis),
    "convolution": partial(_window, "Conv"),
    "cumsum": _cumsum,
    "data_transfer": partial(_plain, "Identity"),
    "erf": partial(_plain, "Erf"),
    "ewdiv": _divide,
    "ewprod": partial(_chain, "Mul"),
    "ewsum": partial(_chain, "Add"),
    "fill": lambda y, like, value, **_: Op("Expand", _element(value, y.dtype), Sizes(y.shape)),
    "gelu": lambda y, x, approximate: Op("Gelu", x, approximate=approximate),
    "gemm": _gemm,
    "index_select": _index_select,
    "isinf": partial(_plain, "IsInf"),
    "layer_norm": _layer_norm,
    "leaky_relu": lambda y, x, negative_slope: (
        Op("LeakyRelu", x, alpha=negative_slope) if _is_float32(negative_slope) else None
    ),
    "log_softmax": partial(_along_one_axis, "LogSoftmax"),
    "max_pool": partial(_window, "MaxPool"),
    "maximum": partial(_plain, "Max"),
    "minimum": partial(_plain, "Min"),
    "not_equal": lambda y, a, b: Op("Not", Op("Equal", a, b)),
    "pad": _pad,
    "pow": lambda y, a, b: Op("Pow", a, b) if a.dtype == b.dtype else None,
    "remainder": lambda y, a, b: None if y.dtype in FLOATS else Op("Mod", a, b),
    "reshape": lambda y, x, shape: reshaped(x, y.shape),
    "size": lambda y, x, dtype: Op("Size", x),
    "slice": _slice,
    "softmax": partial(_along_one_axis, "Softmax"),
    "transpose": lambda y, x, axes: Op(
        "Transpose", x, perm=[axis % len(x.shape) for axis in axes] if axes else None
    ),
}
_FORMS = {f"{stem}_forward": form for stem, form in _BY_STEM.items()}
"""`(y, *inputs, **params) -> form`, where `y` is the spec of the result."""
