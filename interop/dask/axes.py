"""Along which axes each command treats its elements apart, so that it can run block by block.

A signature labels axes as `einsum` does. Axes with one label are cut into blocks together, and an
axis with None must stay whole. A label that an output lacks is summed over, if the command sums.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ...commands.movement.padding import margins
from ...graph.builder import Builder
from ...graph.nodes import Node
from ...registry.catalog import BUILTIN, builtin
from ...registry.specs import Shape

Labels = tuple[Hashable | None, ...]


class Signature(NamedTuple):
    """The labels of each input and output slot."""

    inputs: Sequence[Labels]
    outputs: Sequence[Labels]
    sums: bool = False
    """Whether the results of the blocks add up to the result of the whole."""


def signature_of(node: Node, graph: Builder) -> Signature | None:
    """None for a command that needs all of its inputs whole."""
    inputs, outputs = (
        [graph.specs[value].shape if value else () for value in side]
        for side in (node.inputs, node.outputs)
    )
    command = node.command
    if command.elementwise:
        return Signature([*map(_from_end, inputs)], [*map(_from_end, outputs)], command.is_backward)
    rule = _RULES.get(command.stem) if command.registry is BUILTIN else None
    if rule is None or command.is_backward:
        return None
    signature = rule(*outputs[:1], *inputs, **node.params)
    # Each block would add a bias or a target again.
    if command.stem == "gemm" and node.inputs[2]:
        return signature._replace(sums=False)
    if command.stem == "index_add" and not _is_zeros(node.inputs[0], graph):
        return signature._replace(sums=False)
    return signature


def _is_zeros(value: int, graph: Builder) -> bool:
    maker = graph.producers[value]
    return bool(maker and maker.command is builtin("fill") and maker.params["value"] == 0)


def _from_end(shape: Shape) -> Labels:
    return tuple(range(-len(shape), 0))


def _listed(axes: Any, rank: int) -> set[int]:
    """Axes counted from the end, as labels are. None is all of them."""
    axes = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return {axis % rank - rank for axis in axes}


def _along(axes: Any, y: Shape, *inputs: Shape) -> Signature:
    """A command that works along some axes, and broadcasts along the others."""
    whole = _listed(axes, len(y))
    *labels, result = (
        tuple(None if label in whole else label for label in _from_end(shape))
        for shape in (*inputs, y)
    )
    return Signature(labels, [result])


def _reduction(sums: bool) -> Callable[..., Signature]:
    def rule(y: Shape, x: Shape, keepdims: bool, **params: Any) -> Signature:
        reduced = _listed(params.get("axes", params.get("axis")), len(x))
        kept = [None if label in reduced else label for label in _from_end(x)]
        result = kept if keepdims else [label for label in kept if label is not None]
        return Signature([_from_end(x)], [tuple(result)], sums)

    return rule


def _reshape(y: Shape, x: Shape, shape: Any) -> Signature:
    """Two axes go together if as many elements lie before each: both cut the same memory."""

    def labels(sizes: Any) -> Labels:
        return tuple(None if n == 1 else math.prod(sizes[:axis]) for axis, n in enumerate(sizes))

    shared = {*labels(x)} & {*labels(y)} - {0}
    before, after = (tuple(n if n in shared else None for n in labels(s)) for s in (x, y))
    return Signature([before], [after])


def _slice(y: Shape, *inputs: Shape, starts: Any, axes: Any, **_: Any) -> Signature:
    return _along(range(len(starts)) if axes is None else axes, y, *inputs)


def _pad(y: Shape, x: Shape, pads: Any, axes: Any, **_: Any) -> Signature:
    sides = margins(len(x), pads, axes)
    return _along([axis for axis, widths in enumerate(sides) if any(widths)], y, x)


def _selected(x: Shape, indices: Shape, axis: int | None) -> tuple[Labels, Labels, Labels]:
    """The labels of a tensor, of indices into one of its axes, and of what they select."""
    chosen = tuple(("index", position) for position in range(len(indices)))
    if axis is None:
        return (None,) * len(x), chosen, chosen
    before, after = _from_end(x)[: axis % len(x)], _from_end(x)[axis % len(x) + 1 :]
    return (*before, None, *after), chosen, (*before, *chosen, *after)


def _index_select(y: Shape, x: Shape, indices: Shape, axis: int | None) -> Signature:
    source, chosen, selected = _selected(x, indices, axis)
    return Signature([source, chosen], [selected])


def _index_add(y: Shape, x: Shape, indices: Shape, updates: Shape, axis: Any) -> Signature:
    target, chosen, selected = _selected(x, indices, axis)
    return Signature([target, chosen, selected[len(selected) - len(updates) :]], [target], True)


def _gemm(y: Shape, a: Shape, w: Shape, bias: Shape) -> Signature:
    rows, columns = ("row",) * (len(a) > 1), ("column",) * (len(w) > 1)
    result = (*_from_end(y[: len(y) - len(rows + columns)]), *rows, *columns)
    left, right = (*_from_end(a[:-2]), *rows, "term"), (*_from_end(w[:-2]), "term", *columns)
    return Signature([left, right, result[len(result) - len(bias) :]], [result], True)


def _batch(shape: Shape) -> Labels:
    return ("batch", *[None] * len(shape[1:]))[: len(shape)]


def _images(y: Shape, *inputs: Shape, **_: Any) -> Signature:
    return Signature([*map(_batch, inputs)], [_batch(y)])


def _convolution(y: Shape, x: Shape, *weights: Shape, **_: Any) -> Signature:
    return Signature([_batch(x), *[(None,) * len(w) for w in weights]], [_batch(y)])


_RULES: dict[str, Callable[..., Signature]] = {
    **dict.fromkeys(("reduce_sum", "reduce_mean"), _reduction(sums=True)),
    **dict.fromkeys(
        ("argmax", "argmin", "reduce_max", "reduce_min", "reduce_prod"), _reduction(sums=False)
    ),
    **dict.fromkeys(
        ("broadcast_to", "data_transfer", "fill", "stop_gradient"),
        lambda y, x, **_: _along((), y, x),
    ),
    **dict.fromkeys(("average_pool", "average_pool_transpose", "max_pool"), _images),
    **dict.fromkeys(("max_pool_tangent", "max_pool_transpose"), _images),
    **dict.fromkeys(("convolution", "convolution_transpose"), _convolution),
    **dict.fromkeys(("slice", "slice_scatter"), _slice),
    "concat": lambda y, *inputs, axis: _along(axis, y, *inputs),
    "convolution_filter": lambda y, x, g, **_: Signature(
        [_batch(x), _batch(g)], [(None,) * len(y)], True
    ),
    "cumsum": lambda y, x, axis, **_: (
        Signature([(None,) * len(x)], [(None,)]) if axis is None else _along(axis, y, x)
    ),
    "gemm": _gemm,
    "index_add": _index_add,
    "index_select": _index_select,
    "pad": _pad,
    "reshape": _reshape,
    "transpose": lambda y, x, axes: Signature(
        [_from_end(x)],
        [_from_end(x)[::-1] if axes is None else tuple(_from_end(x)[a] for a in axes)],
    ),
}
"""`(y, *inputs, **params) -> signature`, from the shapes. An absent input has the shape ()."""
