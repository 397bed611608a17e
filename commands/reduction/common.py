"""What the declarations of this family share."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.command import Command
from ...registry.dtypes import DTYPES, FLOATS, INTEGERS, dtype_name
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.shapes import may_stretch, pad_shape
from ...registry.specs import Shape, TensorSpec
from ..axes import Axes, as_axes, distinct_axes, reduced_shape
from ..backends import cpu_backends
from ..examples import Drawn, any_shape
from ..gradient_specs import gradients_of

if TYPE_CHECKING:
    from random import Random

on_cpu = cpu_backends("nnc.commands.reduction.kernels")

REDUCTION: dict[str, Any] = {"inputs": "x", "outputs": "y", "dtypes": DTYPES}
AXES = {"axes": Param(as_axes, None), "keepdims": Param(bool, False)}
DTYPE = {"dtype": Param(dtype_name, None)}

reduction_gradients = partial(gradients_of, fits=may_stretch)


def register_gradient(forward: Command, rule: Any) -> Command:
    """Declare a reduction's backward command. Its `g` may be anything that broadcasts to `y`."""
    return register_derivative(forward, rule, tensor_auto=reduction_gradients(forward))


def term_count(shape: Shape, axes: Axes) -> Any:
    """How many elements go into each result."""
    sizes: list[Any] = [shape[axis] for axis in distinct_axes(axes, len(shape))]
    return math.prod(sizes)


def accumulated_type(dtype: str) -> str:
    """NumPy's type for a sum or a product: integers and bool widen to 64 bits."""
    return dtype if dtype in FLOATS else "uint64" if dtype.startswith("uint") else "int64"


def accumulated_spec(
    inputs: SlotSpecs, _: SlotSpecs, axes: Axes, keepdims: bool, dtype: str | None
) -> list[TensorSpec]:
    """The tensor-auto of a sum or a product."""
    x = inputs.required(0)
    return [TensorSpec(reduced_shape(x.shape, axes, keepdims), dtype or accumulated_type(x.dtype))]


def with_kept_axes(result: Any, rank: int, axes: Axes, keepdims: bool) -> Any:
    """A reduction's result or its gradient, in a shape that broadcasts against the input."""
    if keepdims or not result.shape:
        return result
    reduced = distinct_axes(axes, rank)
    sizes = iter(pad_shape(result.shape, rank - len(reduced)))
    return ops.reshape(result, shape=[1 if a in reduced else next(sizes) for a in range(rank)])


def reduction_example(random: "Random", dtypes: Sequence[str] = DTYPES, min_size: int = 0) -> Drawn:
    """An input, and the parameters `axes` and `keepdims`."""
    shape = any_shape(random, min_size=min_size)
    rank = len(shape)
    chosen = tuple(a - random.choice([0, rank]) for a in range(rank) if random.randint(0, 1))
    params = {"axes": random.choice([None, chosen, chosen]), "keepdims": bool(random.randint(0, 1))}
    return [TensorSpec(shape, random.choice(dtypes))], params


def accumulation_example(random: "Random") -> Drawn:
    """A reduction's example, now and then with a `dtype` that makes integers wrap."""
    (x,), params = reduction_example(random)
    wraps = x and x.dtype in INTEGERS and random.randint(0, 1)
    return [x], params | {"dtype": random.choice(INTEGERS) if wraps else None}


def line_example(random: "Random", *switches: str, min_size: int = 0) -> Drawn:
    """An input, the parameter `axis`, and some that are bools."""
    shape = any_shape(random, min_size=min_size)
    params: dict[str, Any] = {name: bool(random.randint(0, 1)) for name in switches}
    params["axis"] = random.choice([None, *range(-len(shape), len(shape))])
    return [TensorSpec(shape, random.choice(DTYPES))], params


def reference_type(x: Any, dtype: str | None) -> Any:
    """The `dtype=` for a reference: floats stay as wide as they come, to be rounded later."""
    return "float64" if (dtype or x.dtype.name) in FLOATS else dtype
