"""A whole step of gradient descent on float32 classifiers."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import nnc
from benchmarks.agreement import Tolerance
from benchmarks.cases import Call, Case, Contest
from benchmarks.operands import uniform
from benchmarks.peers import jax_jitted, to_torch, torch_compiled

Shape = tuple[int, ...]

# The batch, then each layer's weights: 3 by 3 filters, or a dense layer's inputs and outputs.
NETWORKS: dict[str, list[Shape]] = {
    "small dense": [(32, 64), (64, 100), (100, 10)],
    "mid-size dense": [(256, 784), (784, 512), (512, 512), (512, 10)],
    "small convolutional": [(32, 1, 8, 8), (16, 1, 3, 3), (32, 16, 3, 3), (2048, 10)],
    "mid-size convolutional": [(32, 3, 32, 32), (32, 3, 3, 3), (32, 32, 3, 3), (32_768, 10)],
}
_RATE = 0.5


class Layers(NamedTuple):
    """One library's functions."""

    relu: Callable[..., Any]
    dense: Callable[..., Any]
    convolution: Callable[..., Any]
    mean_loss: Callable[..., Any]


def _loss(layers: Layers, weights: list[Any], x: Any, labels: Any) -> Any:
    for k in range(0, len(weights), 2):
        w, bias = weights[k : k + 2]
        x = layers.relu(x) if k else x
        if w.ndim == 4:
            x = layers.convolution(x, w, bias)
        else:
            x = layers.dense(x.reshape(len(x), -1), w, bias)
    return layers.mean_loss(x, labels)


def _step(value_and_grad: Callable[..., Any]) -> Callable[..., list[Any]]:
    def step(weights: list[Any], x: Any, labels: Any) -> list[Any]:
        loss, gradients = value_and_grad(weights, x, labels)
        return [loss, *(w - _RATE * g for w, g in zip(weights, gradients, strict=True))]

    return step


def _jax_loss(x: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()


def _peers(weights: list[Any], x: Any, labels: Any) -> dict[str, Call]:
    in_jax = Layers(
        jax.nn.relu,
        lambda x, w, bias: x @ w + bias,
        lambda x, w, bias: jax.lax.conv(x, w, (1, 1), "SAME") + bias[:, None, None],
        _jax_loss,
    )
    in_torch = Layers(
        torch.relu,
        lambda x, w, bias: torch.addmm(bias, x, w),
        partial(torch.conv2d, padding=1),
        torch.nn.functional.cross_entropy,
    )
    tensors, batch = list(map(to_torch, weights)), (to_torch(x), to_torch(labels))
    leaves = [to_torch(w).requires_grad_() for w in weights]
    grad_and_value = torch.func.grad_and_value(lambda *arguments: _loss(in_torch, *arguments))

    def eager() -> list[Any]:
        loss = _loss(in_torch, leaves, *batch)
        pairs = zip(tensors, torch.autograd.grad(loss, leaves), strict=True)
        return [loss, *(w.sub(g, alpha=_RATE) for w, g in pairs)]

    return {
        "JAX": jax_jitted(_step(jax.value_and_grad(partial(_loss, in_jax))), weights, x, labels),
        "PyTorch": eager,
        "torch.compile": torch_compiled(
            _step(lambda *arguments: grad_and_value(*arguments)[::-1]), tensors, *batch
        ),
    }


def _contests(batch: Shape, *shapes: Shape) -> Iterator[Contest]:
    weights = []
    for seed, shape in enumerate(shapes):
        outputs = shape[0] if len(shape) == 4 else shape[1]
        limit = math.sqrt(6 * outputs / math.prod(shape))
        weights += [uniform(s, "float32", seed, -limit, limit) for s in (shape, (outputs,))]
    x, labels = uniform(batch, "float32", len(shapes), -1, 1), np.arange(batch[0]) % 10
    layers = Layers(
        nnc.relu,
        nnc.gemm,
        partial(nnc.convolution, pads=1),
        lambda x, labels: nnc.softmax_crossentropy(x, labels).mean(),
    )
    step = nnc.jit(_step(nnc.value_and_grad(partial(_loss, layers))))
    peers = partial(_peers, weights, x, labels)
    yield Contest("", partial(step, weights, x, labels), peers, Tolerance(1e-3, of_largest=1e-3))


def cases() -> Iterator[Case]:
    """One for each network."""
    for name, shapes in NETWORKS.items():
        yield Case(name, "network", partial(_contests, *shapes))
