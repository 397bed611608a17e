"""NumPy's products. Each contraction is one `gemm` between reshaped operands."""

import operator
import string
from collections import Counter
from functools import reduce
from typing import Any

import numpy as np

from ....registry.catalog import ops
from ....registry.errors import ArgumentError, ShapeError
from ....registry.shapes import may_equal, pad_shape
from ..refusals import refusal
from .functions import ViewOf, implements, unsupported
from .operands import (
    Tensor,
    Tensors,
    axes_of,
    common_type,
    converted,
    known,
    permuted,
    product,
    reshaped,
)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Any:
    if not np.iterable(axes):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    left, right = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    if not may_equal(tuple(a.shape[i] for i in left), tuple(b.shape[i] for i in right)):
        raise refusal(f"the axes {left} of {a.shape} and {right} of {b.shape} differ", ShapeError)
    rows = [i for i in range(a.ndim) if i not in left]
    columns = [i for i in range(b.ndim) if i not in right]
    result = ops.gemm(_grouped(a, rows, left), _grouped(b, right, columns))
    return reshaped(result, [a.shape[i] for i in rows] + [b.shape[i] for i in columns])


def _grouped(x: Tensor, *groups: Any) -> Any:
    """`x` with one axis for each group of its axes."""
    sizes = [product(x.shape[axis] for axis in group) for group in groups]
    return reshaped(permuted(x, [axis for group in groups for axis in group]), sizes)


@implements(np.dot)
def dot(a: Tensor, b: Tensor, out: Any = None) -> Any:
    if not a.ndim or not b.ndim:
        return a * b
    return ops.gemm(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Tensor, b: Tensor) -> Any:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def vdot(a: Tensor, b: Tensor) -> Any:
    return ops.gemm(a.ravel(), b.ravel())


@implements(np.linalg.vecdot)
def vecdot(x1: Tensor, x2: Tensor, *, axis: Any = -1) -> Any:
    x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    return ops.gemm(x1[..., None, :], x2[..., None])[..., 0, 0]


@implements(np.outer, np.linalg.outer)
def outer(a: Tensor, b: Tensor, out: Any = None) -> Any:
    return a.ravel()[:, None] * b.ravel()


@implements(np.linalg.matmul)
def matmul(x1: Tensor, x2: Tensor) -> Any:
    return ops.gemm(x1, x2)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Tensors) -> Any:
    return reduce(dot, arrays)


@implements(np.linalg.matrix_power)
def matrix_power(a: Tensor, n: Any) -> Any:
    n = operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise refusal(f"a matrix power needs square matrices, not {a.shape}", ShapeError)
    if n < 0:
        raise unsupported("a negative matrix power")
    if n < 2:
        return a if n else np.triu(np.tril(np.ones_like(a)))
    root = matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@implements(np.kron)
def kron(a: Tensor, b: Tensor) -> Any:
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(pad_shape(a.shape, rank), pad_shape(b.shape, rank), strict=True))
    a = reshaped(a, [size for own, _ in pairs for size in (own, 1)])
    b = reshaped(b, [size for _, own in pairs for size in (1, own)])
    return reshaped(a * b, map(product, pairs))


@implements(np.cross, np.linalg.cross)
def cross(a: Tensor, b: Tensor, *, axis: Any = -1) -> Any:
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise unsupported("a cross product of other than 3-vectors")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in [(1, 2), (2, 0), (0, 1)]]
    return np.stack(parts, axis)


@implements(np.trace)
def trace(
    a: Tensor, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.linalg.svdvals)
def svdvals(x: Tensor) -> Any:
    return ops.svd(x)


@implements(np.linalg.svd)
def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        raise unsupported("numpy.linalg.svd with its factors (nnc.svd gives them)")
    return ops.svd(a)


@implements(np.convolve)
def convolve(a: Tensor, v: Tensor, mode: str = "full") -> Any:
    a, v = np.atleast_1d(a, v)
    if a.ndim > 1 or v.ndim > 1 or mode not in ("full", "same", "valid"):
        raise refusal('numpy.convolve takes vectors, and "full", "same" or "valid"', ArgumentError)
    v, a = sorted([v, a], key=lambda x: known(x.shape[0], "numpy.convolve"))
    reach = len(v) - 1
    pads = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    a, v = [converted(x, common_type(a, v)) for x in (a, v)]
    return ops.convolution(a[None, None], v[None, None, ::-1], pads=pads[mode])[0, 0]


@implements(np.vander)
def vander(x: Tensor, N: Any = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise refusal(f"numpy.vander takes a vector, not shape {x.shape}", ShapeError)
    powers = [np.ones_like(x, np.promote_types(x.dtype, int))]
    count = len(x) if N is None else operator.index(N)
    for _ in range(count - 1):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)[:, :count]


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Tensor, optimize: Any = False, out: Any = None) -> Any:
    """Pairs are contracted smallest first, whatever `optimize` says: it only chooses an order."""
    if not isinstance(subscripts, str):
        raise unsupported("numpy.einsum with lists in place of a string of subscripts")
    inputs, output = _parse_subscripts(subscripts, operands)
    dtype = common_type(*operands)
    terms = [
        _without_repeats(converted(x, dtype), labels)
        for x, labels in zip(operands, inputs, strict=True)
    ]
    sizes: dict[str, Any] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1 and not may_equal((sizes.setdefault(label, size),), (size,)):
                raise refusal(f"subscript {label} is {sizes[label]} and {size}", ShapeError)
    # An axis of size 1 that others stretch takes no part.
    terms = [
        _kept(x, labels, [n != 1 or k not in sizes for k, n in zip(labels, x.shape, strict=True)])
        for x, labels in terms
    ]
    while len(terms) > 1:
        first, second = _cheapest_pair([labels for _, labels in terms], output, sizes)
        right, left = terms.pop(second), terms.pop(first)
        terms.append(_contract(left, right, output + "".join(labels for _, labels in terms)))
    x, labels = _summed(*terms[0], output)
    result = permuted(x, map(labels.index, output))
    is_view = len(operands) == 1 and set(output) == set(inputs[0])
    return ViewOf(operands[0], result) if is_view else result


Term = tuple[Any, str]
"""A symbol, and a letter for each of its axes."""


def _parse_subscripts(subscripts: str, operands: tuple[Any, ...]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with new letters for the ellipses."""
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    words = given.split(",")
    plain = [word.replace("...", "", 1) for word in words]
    malformed = refusal(f"the subscripts {subscripts!r} do not fit the operands", ShapeError)
    if len(words) != len(operands) or set("".join(plain)) - set(string.ascii_letters):
        raise malformed
    spare = [x.ndim - len(word) for x, word in zip(operands, plain, strict=True)]
    dots = "".join(chr(0x100 + axis) for axis in range(max(spare)))
    inputs = [w.replace("...", dots[len(dots) - n :]) for w, n in zip(words, spare, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(k for k, n in Counter("".join(plain)).items() if n == 1))
    output = output.replace("...", dots, 1)
    if (
        [len(labels) for labels in inputs] != [x.ndim for x in operands]
        or len(set(output)) < len(output)
        or not set(dots) <= set(output) <= set("".join(inputs))
    ):
        raise malformed
    return inputs, output


def _without_repeats(x: Tensor, labels: str) -> Term:
    for label in sorted(set(labels)):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            if x.shape[first] != x.shape[last]:
                raise refusal(f"subscript {label} has two sizes in shape {x.shape}", ShapeError)
            x = np.diagonal(x, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return x, labels


def _kept(x: Tensor, labels: str, keep: list[bool]) -> Term:
    axes = [axis for axis in range(x.ndim) if keep[axis]]
    return reshaped(x, [x.shape[axis] for axis in axes]), "".join(labels[axis] for axis in axes)


def _summed(x: Tensor, labels: str, needed: str) -> Term:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    if axes:
        x = x.any(axes) if x.dtype == "bool" else x.sum(axes, x.dtype)
    return x, "".join(label for label in labels if label in needed)


def _cheapest_pair(inputs: list[str], output: str, sizes: dict[str, Any]) -> tuple[int, int]:
    def result_size(pair: tuple[int, int]) -> Any:
        needed = output + "".join(labels for i, labels in enumerate(inputs) if i not in pair)
        kept = [
            sizes.get(label, 1) for label in set(inputs[pair[0]] + inputs[pair[1]]) & set(needed)
        ]
        return product(size if isinstance(size, int) else 1000 for size in kept)

    return min(((i, j) for j in range(len(inputs)) for i in range(j)), key=result_size)


def _contract(left: Term, right: Term, needed: str) -> Term:
    (a, own), (b, other) = _summed(*left, needed + right[1]), _summed(*right, needed + left[1])
    batch = [label for label in own if label in other and label in needed]
    summed = [label for label in own if label in other and label not in needed]
    rows = [label for label in own if label not in other]
    columns = [label for label in other if label not in own]
    sizes = dict(zip(own + other, a.shape + b.shape, strict=True))
    a = _grouped(a, *[[own.index(k) for k in group] for group in (batch, rows, summed)])
    b = _grouped(b, *[[other.index(k) for k in group] for group in (batch, summed, columns)])
    labels = "".join(batch + rows + columns)
    return reshaped(ops.gemm(a, b) if summed else a * b, map(sizes.get, labels)), labels
