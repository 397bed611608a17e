"""The gradients of the matrix product."""

import math
from typing import Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.shapes import may_equal, may_stretch, pad_shape
from ...registry.specs import Shape, TensorSpec, spec_of
from .gradients import gradient_specs_for, wide_enough
from .matrices import as_matrices, check_bias, gemm_forward, product_shape


def _gradient_specs(inputs: SlotSpecs, outputs: SlotSpecs) -> list[TensorSpec]:
    """A factor that nothing gives a shape has the batches of g, and a bias is one row."""
    g = inputs.required(0).shape
    a, w, bias = (
        spec.shape if (spec := inputs[1 + slot] or outputs[slot]) else None for slot in range(3)
    )
    if a is None and w:
        a = (*g, w[0]) if len(w) == 1 else w[-2:-1] if len(g) < len(w) else (*g[:-1], w[-2])
    if w is None and a:
        batch = g[:-1] if len(a) == 1 else g[:-2]
        w = a[-1:] if len(g) < len(a) else (*batch, a[-1], g[-1])
    if a is not None and w is not None:
        product = product_shape(a, w)
        given = inputs[1] and inputs[2]
        if not (may_equal(product, g) if given else _lacks_only_batches(product, g, a, w)):
            raise ShapeError(f"input g has shape {g}, but the product of {a} and {w} has {product}")
    bias = g[-1:] if bias is None else bias
    check_bias(bias, g)
    return gradient_specs_for(inputs, outputs, [a or (), w or (), bias])


def _lacks_only_batches(product: Shape, g: Shape, a: Shape, w: Shape) -> bool:
    rank = (len(a) > 1) + (len(w) > 1)
    return may_stretch(product, g) and may_equal(product[::-1][:rank], g[::-1][:rank])


def _summed_product(left: Any, right: Any, target: Shape) -> Any:
    """left.T @ right, also summed over the batches that `target` lacks, which join the terms."""
    rank = max(len(left.shape), len(right.shape), len(target))
    shapes = pad_shape(left.shape, rank), pad_shape(right.shape, rank)
    wanted = pad_shape(target, rank)
    summed = [a for a in range(rank - 2) if wanted[a] == 1 != shapes[0][a] == shapes[1][a]]
    order = (*(a for a in range(rank - 2) if a not in summed), *summed, rank - 2, rank - 1)

    def folded(x: Any, shape: Shape) -> Any:
        batch = (1 if axis in summed else shape[axis] for axis in range(rank - 2))
        terms = math.prod(shape[axis] for axis in (*summed, rank - 2))
        moved = ops.transpose(_reshaped(x, shape), axes=order)
        return ops.reshape(moved, shape=(*batch, terms, shape[-1]))

    if summed:
        left, right = folded(left, shapes[0]), folded(right, shapes[1])
    product = gemm_forward(_swapped(left), right)
    surplus = len(product.shape) - len(target)
    if all(size == 1 for size in product.shape[: max(surplus, 0)]):
        return _reshaped(product, product.shape[max(surplus, 0) :])
    return product


def _reshaped(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else ops.reshape(x, shape=shape)


def _swapped(x: Any) -> Any:
    rank = len(x.shape)
    return ops.transpose(x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _as_matrix(g: Any, a: Shape, w: Shape) -> Any:
    """g with the axes that vectors took away from the product."""
    shape = g.shape if len(w) > 1 else (*g.shape, 1)
    return _reshaped(g, shape if len(a) > 1 else (*shape[:-1], 1, shape[-1]))


def _a_gradient(g: Any, w: Any, a_spec: TensorSpec) -> Any:
    left, right = as_matrices(a_spec.shape, spec_of(w).shape)
    g = _as_matrix(wide_enough(g, w, a_spec), a_spec.shape, w.shape)
    da = _summed_product(_swapped(g), _swapped(_reshaped(w, right)), left)
    return da if len(a_spec.shape) > 1 else ops.reshape(da, shape=(*da.shape[:-2], da.shape[-1]))


def _w_gradient(g: Any, a: Any, w_spec: TensorSpec) -> Any:
    left, right = as_matrices(spec_of(a).shape, w_spec.shape)
    g = _as_matrix(wide_enough(g, a, w_spec), a.shape, w_spec.shape)
    dw = _summed_product(_reshaped(a, left), g, right)
    return dw if len(w_spec.shape) > 1 else ops.reshape(dw, shape=dw.shape[:-1])


register_derivative(
    gemm_forward,
    {"a": _a_gradient, "w": _w_gradient, "bias": lambda g: g},
    tensor_auto=_gradient_specs,
    doc="g @ w.T, a.T @ g and g, each summed down to its input's shape.",
)
