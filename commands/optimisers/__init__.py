"""One step of an optimiser, as PyTorch takes it. `out=` the old tensors updates them in place."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...graph.define import define
from ...registry.catalog import ops
from ...registry.command import Command
from ...registry.dtypes import FLOATS, promote_all
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.shapes import may_equal
from ...registry.specs import TensorSpec
from ..examples import Drawn, any_shape

if TYPE_CHECKING:
    from random import Random

Tensor = Any
Declare = Callable[[Callable[..., Any]], Command]

_LEAST_POSITIVE = {"float32": 2.0**-149, "float64": 5e-324}


def _like_the_state(inputs: SlotSpecs, _: SlotSpecs, **__: Any) -> list[TensorSpec]:
    """Each tensor keeps its own type, so 16-bit weights may have float32 moments."""
    shape = inputs.required(1).shape
    specs = [inputs.required(slot) for slot in range(len(inputs))]
    for slot, spec in enumerate(specs):
        if not may_equal(spec.shape, shape):
            raise ShapeError(f"{inputs.label(slot)} has shape {spec.shape}, but x has {shape}")
    return [TensorSpec(spec.shape, "float64" if spec.weak else spec.dtype) for spec in specs[1:]]


def _in_working_type(*tensors: Tensor) -> list[Tensor]:
    specs = [x.spec for x in tensors]
    dtype = promote_all(["float32", *("float64" if s.weak else s.dtype for s in specs)])
    return [ops.cast(x, dtype=dtype) for x in tensors]


def _optimiser(state: str, params: dict[str, Param], reference: Any, **drawn: Any) -> Declare:
    moments = state.split()

    def example(random: "Random") -> Drawn:
        spec = TensorSpec(any_shape(random), random.choice(FLOATS))
        chosen = {name: random.choice(values) for name, values in drawn.items()}
        return [spec] * (2 + len(moments)), chosen | {"lr": 0.25}

    return define(
        outputs=["y", *(f"new_{name}" for name in moments)],
        inputs=["gradient", "x", *moments],
        params=params,
        tensor_auto=_like_the_state,
        dtypes=FLOATS,
        elementwise=True,
        inplace={"y": "x", **{f"new_{name}": name for name in moments}},
        domain={"velocity": (0, math.inf)} if "velocity" in moments else None,
        reference=reference,
        example=example,
        derivative=False,
    )


def _amount(default: float) -> Param:
    return Param(float, default, at_least=0)


def _plain_sgd(_: Any, slots: Any, **p: Any) -> list[Any]:
    gradient, x, momentum = slots
    gradient = gradient + p["weight_decay"] * x
    momentum = p["beta"] * momentum + (1 - p["dampening"]) * gradient if p["beta"] else gradient
    return [
        x - p["lr"] * (gradient + p["beta"] * momentum if p["nesterov"] else momentum),
        momentum,
    ]


@_optimiser(
    "momentum",
    {
        "lr": _amount(1e-3),
        "beta": _amount(0.0),
        "dampening": Param(float, 0.0),
        "weight_decay": _amount(0.0),
        "nesterov": Param(bool, False),
    },
    _plain_sgd,
    beta=[0.9, 0],
    dampening=[0, 0.25],
    weight_decay=[0, 0.5],
)
def sgd(
    gradient: Tensor,
    x: Tensor,
    momentum: Tensor,
    *,
    lr: float,
    beta: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> tuple[Tensor, Tensor]:
    """Gradient descent with momentum. `beta` is the factor that PyTorch calls momentum.

    With g = gradient + weight_decay * x: new_momentum = beta * momentum + (1 - dampening) * g, and
    y = x - lr * new_momentum. Start from zeros. PyTorch's first step has no dampening.
    """
    gradient, x, momentum = _in_working_type(gradient, x, momentum)
    gradient = gradient + x * weight_decay
    momentum = ops.where(beta != 0, momentum, 0)  # without beta, not even a NaN counts
    momentum = momentum * beta + gradient * (1 - dampening * (beta != 0))
    return x - (gradient + momentum * beta if nesterov else momentum) * lr, momentum


def _adam_step(
    gradient: Tensor, x: Tensor, momentum: Tensor, velocity: Tensor, p: dict[str, Any]
) -> tuple[Tensor, Tensor, Tensor]:
    momentum = momentum * p["beta1"] + gradient * (1 - p["beta1"])
    velocity = velocity * p["beta2"] + gradient * (1 - p["beta2"]) * gradient
    # nnc's own pow has the same bits on every machine, and Python's has not.
    first, second = (1 - ops.pow(p[beta], p["step"]) for beta in ("beta1", "beta2"))
    root = ops.ewsqrt(second)
    rate = ops.cast(ops.ewdiv(root * p["lr"], first), dtype=x.spec.dtype)
    # A positive epsilon must not round to 0, or a gradient of 0 would give 0 / 0.
    least = ops.ewprod(ops.sign(p["epsilon"]), _LEAST_POSITIVE[x.spec.dtype])
    floor = ops.cast(ops.maximum(ops.ewprod(root, p["epsilon"]), least), dtype=x.spec.dtype)
    return x - momentum / (ops.ewsqrt(velocity) + floor) * rate, momentum, velocity


def _plain_adam(xp: Any, slots: Any, decoupled: bool, **p: Any) -> list[Any]:
    gradient, x, momentum, velocity = slots
    gradient = gradient if decoupled else gradient + p["weight_decay"] * x
    x = x - p["lr"] * p["weight_decay"] * x if decoupled else x
    momentum = p["beta1"] * momentum + (1 - p["beta1"]) * gradient
    velocity = p["beta2"] * velocity + (1 - p["beta2"]) * gradient**2
    mean, square = (
        momentum / (1 - p["beta1"] ** p["step"]),
        velocity / (1 - p["beta2"] ** p["step"]),
    )
    return [x - p["lr"] * mean / (xp.sqrt(square) + p["epsilon"]), momentum, velocity]


def _adam(weight_decay: float, decoupled: bool) -> Declare:
    params = {
        "step": Param(float, at_least=1),
        "lr": _amount(1e-3),
        "beta1": Param(float, 0.9, at_least=0, below=1),
        "beta2": Param(float, 0.999, at_least=0, below=1),
        "epsilon": _amount(1e-8),
        "weight_decay": _amount(weight_decay),
    }
    reference = partial(_plain_adam, decoupled=decoupled)
    return _optimiser("momentum velocity", params, reference, step=[1, 7], weight_decay=[0, 0.5])


@_adam(weight_decay=0.0, decoupled=False)
def adam(gradient: Tensor, x: Tensor, momentum: Tensor, velocity: Tensor, **params: Any) -> Any:
    """Adam. `step` counts from 1, and `momentum` and `velocity` start as zeros.

    The weight decay is added to the gradient.
    """
    gradient, x, momentum, velocity = _in_working_type(gradient, x, momentum, velocity)
    return _adam_step(gradient + x * params["weight_decay"], x, momentum, velocity, params)


@_adam(weight_decay=0.01, decoupled=True)
def adamw(gradient: Tensor, x: Tensor, momentum: Tensor, velocity: Tensor, **params: Any) -> Any:
    """As adam, but the weight decay multiplies x by 1 - lr * weight_decay."""
    gradient, x, momentum, velocity = _in_working_type(gradient, x, momentum, velocity)
    decayed = x * (1 - params["lr"] * params["weight_decay"])
    return _adam_step(gradient, decayed, momentum, velocity, params)
