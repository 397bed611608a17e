"""Linear algebra."""

from typing import TYPE_CHECKING, Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.declare import register_backend, register_command
from ...registry.dimensions import minimum
from ...registry.dtypes import FLOATS, NUMBERS
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.rules import Rule, needs
from ...registry.specs import TensorSpec
from ..examples import any_shape
from ..gradient_specs import gradients_of

if TYPE_CHECKING:
    from random import Random


def _factor_specs(inputs: SlotSpecs, _: SlotSpecs) -> list[TensorSpec]:
    x = inputs.required(0)
    if len(x.shape) < 2:
        raise ShapeError(f"input x has shape {x.shape}, but must be a matrix or a batch of them")
    *batch, rows, columns = x.shape
    rank = minimum(rows, columns)
    dtype = x.dtype if x.dtype in FLOATS else "float64"
    return [TensorSpec((*batch, *end), dtype) for end in ([rank], [rows, rank], [rank, columns])]


def _example(random: "Random") -> tuple[list[TensorSpec], dict[str, Any]]:
    return [TensorSpec(any_shape(random, min_rank=2)[:4], random.choice(NUMBERS))], {}


@register_command(
    inputs="x",
    outputs="s u? vh?",
    tensor_auto=_factor_specs,
    output_switch="compute_uv",
    # The factors are fixed only up to signs, so only the singular values have a reference.
    reference=lambda xp, s: [xp.linalg.svd(s[0], compute_uv=False), None, None],
    example=_example,
)
def svd_forward() -> Rule:
    """The singular values s of each matrix, and the reduced factors: x = u @ diag(s) @ vh."""
    return needs("x", gives="s") | needs("x", gives="s u vh")


register_backend(svd_forward, "cpu")("nnc.commands.linalg.kernels:svd")


def _singular_value_gradient(g: Any, x: Any) -> Any:
    _, u, vh = ops.svd(ops.cast(x, dtype="float64"), compute_uv=True)
    return ops.gemm(u * ops.reshape(g, shape=(*g.shape[:-1], 1, g.shape[-1])), vh)


_G_AND_X = 0b1001

register_derivative(
    svd_forward,
    _singular_value_gradient,
    masks=needs("g x", without="g_u g_vh", gives="dx"),
    planner=lambda wanted, arity: (_G_AND_X, 0b1, _G_AND_X),
    tensor_auto=gradients_of(svd_forward),
    doc="dx = u @ diag(g) @ vh, the gradient of the singular values. The factors have none.",
)
