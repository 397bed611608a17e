"""The matrix product."""

from typing import TYPE_CHECKING, Any

from ...registry.declare import register_backend, register_command
from ...registry.dtypes import DTYPES, FLOATS
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.shapes import broadcast_shapes, may_equal, may_stretch, pad_shape
from ...registry.specs import Shape, TensorSpec, promote
from ..backends import cpu_backends
from ..examples import any_shape, shape_within

if TYPE_CHECKING:
    from random import Random


def as_matrices(a: Shape, w: Shape) -> tuple[Shape, Shape]:
    """The shapes with a vector `a` as one row, and a vector `w` as one column."""
    return pad_shape(a, 2), w if len(w) > 1 else (*w, 1)


def product_shape(a: Shape, w: Shape) -> Shape:
    """The shape of a @ w."""
    for name, shape in (("a", a), ("w", w)):
        if not shape:
            raise ShapeError(f"input {name} is 0-d, but must be a vector, a matrix or a batch")
    left, right = as_matrices(a, w)
    if not may_equal(left[-1:], right[-2:-1]):
        raise ShapeError(
            f"input a has shape {a}, with rows of {left[-1]}, "
            f"but input w has shape {w}, with columns of {right[-2]}"
        )
    batch = broadcast_shapes(a[:-2], w[:-2])
    if batch is None:
        raise ShapeError(
            f"the batches of input a, {a[:-2]}, and input w, {w[:-2]}, do not broadcast"
        )
    return batch + a[-2:-1] + (w[-1:] if len(w) > 1 else ())


def check_bias(bias: Shape, result: Shape) -> None:
    """Refuse a bias that would enlarge the product."""
    if not may_stretch(bias, result):
        raise ShapeError(f"input bias has shape {bias}, which does not broadcast to {result}")


def _product_spec(inputs: SlotSpecs, _: SlotSpecs) -> list[TensorSpec]:
    shape = product_shape(inputs.required(0).shape, inputs.required(1).shape)
    if inputs[2]:
        check_bias(inputs[2].shape, shape)
    return [TensorSpec(shape, promote(inputs))]


def _reference(xp: Any, slots: Any) -> list[Any]:
    a, w, bias = slots
    return [a @ w if bias is None else a @ w + bias]


def _example(random: "Random") -> tuple[list[TensorSpec | None], dict[str, Any]]:
    batch = any_shape(random)[:2]
    rows, depth, columns = (random.choice([0, 1, 2, 3, 3, 7, 18]) for _ in range(3))
    a = random.choice([(depth,), *[(*shape_within(random, batch), rows, depth)] * 4])
    w = random.choice([(depth,), *[(*shape_within(random, batch), depth, columns)] * 4])
    dtype = random.choice(random.choice([FLOATS, DTYPES]))
    bias = TensorSpec(shape_within(random, product_shape(a, w)), dtype)
    return [TensorSpec(a, dtype), TensorSpec(w, dtype), random.choice([None, bias])], {}


@cpu_backends("nnc.commands.products.multiplying")
@register_command(
    inputs="a w bias?",
    outputs="y",
    aliases=("matmul",),
    dtypes=DTYPES,
    tensor_auto=_product_spec,
    reference=_reference,
    example=_example,
)
def gemm_forward() -> None:
    """The matrix product a @ w, as NumPy's `matmul`, plus a bias that broadcasts to it."""


register_backend(gemm_forward, "blas", priority=-1)("nnc.commands.products.multiplying:blas")
