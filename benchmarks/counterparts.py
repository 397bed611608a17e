"""Finds what a command is called in NumPy, PyTorch and JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import torch
from torch.nn import functional

import nnc

Function = Callable[..., Any]

_MODULES = {
    "NumPy": [np],
    "PyTorch": [torch, functional, torch.special],
    "JAX": [jnp, jax.nn, jax.scipy.special],
}
_EPSILON = 1e-5


def _jax_norm(x: Any, scale: Any, bias: Any, axis: int) -> Any:
    return jax.nn.standardize(x, axis, epsilon=_EPSILON) * scale + bias


# Where a peer has no such name, or means something else by it.
_EXCEPTIONS: dict[str, dict[str, Function]] = {
    "equal": {"PyTorch": torch.eq},
    "gelu": {"JAX": partial(jax.nn.gelu, approximate=False)},
    "relu": {"NumPy": lambda x: np.maximum(x, 0)},
    "floor_divide": {"PyTorch": partial(torch.div, rounding_mode="floor")},
    "cast": {
        "NumPy": lambda x, dtype: x.astype(dtype),
        "PyTorch": lambda x, dtype: x.to(getattr(torch, dtype)),
        "JAX": lambda x, dtype: x.astype(dtype),
    },
    "reduce_max": {"PyTorch": torch.amax},
    "reduce_min": {"PyTorch": torch.amin},
    "reduce_norm2": {
        "NumPy": np.linalg.norm,
        "PyTorch": torch.linalg.vector_norm,
        "JAX": jnp.linalg.norm,
    },
    "layer_norm": {
        "PyTorch": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
        "JAX": partial(_jax_norm, axis=1),
    },
    "batch_norm": {
        "PyTorch": lambda x, *affine: functional.batch_norm(x, None, None, *affine, training=True),
        "JAX": partial(_jax_norm, axis=0),
    },
    "group_norm": {"PyTorch": lambda x, *affine, groups: functional.group_norm(x, groups, *affine)},
    "rmsnorm": {
        "PyTorch": lambda x, scale: functional.rms_norm(x, scale.shape, scale, _EPSILON),
        "JAX": lambda x, scale: (
            x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + _EPSILON) * scale
        ),
    },
    "softmax_crossentropy": {
        "PyTorch": partial(functional.cross_entropy, reduction="none"),
        "JAX": lambda x, label: -(label * jax.nn.log_softmax(x)).sum(1),
    },
    "sigmoid_binary_crossentropy": {
        "PyTorch": lambda x, label: functional.binary_cross_entropy_with_logits(
            x, label, reduction="none"
        ).sum(1),
        "JAX": lambda x, label: (jax.nn.softplus(x) - x * label).sum(1),
    },
    "scaled_dot_product_attention": {
        # PyTorch's fused kernel needs axes for the batch and the heads.
        "PyTorch": lambda *qkv: functional.scaled_dot_product_attention(
            *(x[None, None] for x in qkv)
        )[0, 0],
        "JAX": lambda q, k, v: jax.nn.softmax(q @ k.T * q.shape[1] ** -0.5) @ v,
    },
}


def counterparts(command: nnc.Command) -> dict[str, Function]:
    """The function in each library that has one by the command's name or by an alias."""
    names, found = (command.stem, *command.aliases), {}
    for library, modules in _MODULES.items():
        functions = [getattr(m, name) for name in names for m in modules if hasattr(m, name)]
        if functions:
            found[library] = functions[0]
    return found | _EXCEPTIONS.get(command.stem, {})
