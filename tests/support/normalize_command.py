"""A user's command in one file, through public names alone. Importing this registers it."""

import numpy as np

import nnc


def normalize_specs(inputs, outputs, eps):
    x, gain = inputs
    if not x.shape:
        raise nnc.ShapeError("input x is 0-d, so it has no last axis")
    if gain and gain.shape != x.shape[-1:]:
        raise nnc.ShapeError(f"input gain has shape {gain.shape}, not {x.shape[-1:]}")
    return [x, nnc.TensorSpec((*x.shape[:-1], 1), x.dtype)]


@nnc.register_command(
    inputs="x gain?",
    outputs="y rms",
    params={"eps": nnc.Param(float, 1e-5)},
    dtypes=["float32", "float64"],
    tensor_auto=normalize_specs,
)
def normalize():
    """rms = sqrt(mean(x**2) + eps) along the last axis, and y = gain * x / rms."""


@nnc.register_backend(normalize)
def normalize_kernel(inputs, outputs, eps):
    (x, gain), (y, rms) = inputs, outputs
    rms[...] = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)
    y[...] = x / rms * (1 if gain is None else gain)


@nnc.register_command(
    inputs="gy grms x gain? y rms",
    outputs="dx dgain",
    reads={"dx": "gy grms x gain rms", "dgain": "gy x rms"},
)
def normalize_backward():
    """The gradients of x and gain."""
    return (
        nnc.needs("gy grms x rms", gives="dx")
        | nnc.needs("gy x gain rms", gives="dgain")
        | nnc.needs("gy grms x gain rms", gives="dx dgain")
    )


@nnc.register_backend(normalize_backward)
def normalize_gradients(inputs, outputs, eps):
    (gy, grms, x, gain, _, rms), (dx, dgain) = inputs, outputs
    unit = x / rms
    if dx is not None:
        g = gy if gain is None else gy * gain
        along = np.mean(g * unit, axis=-1, keepdims=True)
        dx[...] = (g - unit * along) / rms + grms * unit / x.shape[-1]
    if dgain is not None:
        dgain[...] = np.sum(gy * unit, axis=tuple(range(x.ndim - 1)))
