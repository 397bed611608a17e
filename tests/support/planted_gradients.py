"""User commands with a right gradient, and with gradients that are wrong only in some calls."""

from typing import Any, NamedTuple

import numpy as np

import nnc
from nnc.verify.checking.references import sum_down


class Planted(NamedTuple):
    forward: Any
    right: Any
    """The slope by each input, or by the only one."""
    wrong: dict[str, Any]
    params: Any = None
    inputs: str = "x"


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def huber(x, delta):
    return np.where(abs(x) <= delta, 0.5 * x * x, delta * (abs(x) - 0.5 * delta))


def capped(kink):
    return Planted(
        lambda x: np.clip(x, 0, kink),
        lambda x: (x > 0) & (x < kink),
        {"the kink is forgotten": lambda x: x > 0},
    )


def share(rate):
    if not 0 < rate < 1:
        raise ValueError("the rate must lie between 0 and 1")
    return rate


SLOPES = {
    "tail: softplus": Planted(
        lambda x: np.logaddexp(0, x),
        sigmoid,
        {
            "NaN once exp overflows": lambda x: np.exp(x) / (1 + np.exp(x)),
            "0 below -20": lambda x: np.where(x < -20, 0, sigmoid(x)),
            "0 above 50": lambda x: np.where(x > 50, 0, sigmoid(x)),
        },
    ),
    "tail: naive softplus": Planted(lambda x: np.log(1 + np.exp(x)), sigmoid, {}),
    "tail: softplus from y": Planted(
        lambda x: np.logaddexp(0, x), lambda x: 1 - np.exp(-np.logaddexp(0, x)), {}
    ),
    "tail: tanh": Planted(
        np.tanh,
        lambda x: 1 - np.tanh(x) ** 2,
        {"0 past 6": lambda x: (abs(x) < 6) * (1 - np.tanh(x) ** 2)},
    ),
    "tail: arcsinh": Planted(
        np.arcsinh,
        lambda x: 1 / np.hypot(1, x),
        {
            "clipped at 10,000": lambda x: 1 / np.hypot(1, np.clip(x, -1e4, 1e4)),
            "a sign is lost below -1,000": lambda x: np.where(x < -1e3, 1 / x, 1 / np.hypot(1, x)),
        },
    ),
    "tail: log": Planted(
        lambda x: np.log(abs(x)),
        lambda x: 1 / x,
        {"an epsilon near 0": lambda x: x / (x * x + 1e-12)},
    ),
    "tail: sin": Planted(np.sin, np.cos, {"in float32": lambda x: np.cos(x.astype("f4"))}),
    **{f"kink: at {kink}": capped(kink) for kink in (6, 0.1, 20, 100, 5000)},
    "kink: a dead zone": Planted(
        lambda x: np.sign(x) * np.maximum(abs(x) - 0.01, 0),
        lambda x: abs(x) > 0.01,
        {"it is forgotten": lambda x: 1},
    ),
    "kink: hard swish": Planted(
        lambda x: x * np.clip(x + 8, 0, 16) / 16,
        lambda x: np.where(x > 8, 1, np.where(x < -8, 0, (x + 4) / 8)),
        {
            "below the lower": lambda x: np.where(x > 8, 1, (x + 4) / 8),
            "misplaced": lambda x: np.where(x > 10, 1, np.where(x < -8, 0, (x + 4) / 8)),
        },
    ),
    "kink: at a parameter": Planted(
        lambda x, top: np.minimum(x, top),
        lambda x, top: x < top,
        {"it is forgotten": lambda x, top: 1},
        {"top": nnc.Param(float, 40.0)},
    ),
    "kink: in a difference": Planted(
        lambda a, b: huber(a - b, 30),
        lambda a, b: (np.clip(a - b, -30, 30), np.clip(b - a, -30, 30)),
        {"in one gradient": lambda a, b: (np.clip(a - b, -30, 30), np.minimum(b - a, 30))},
        inputs="a b",
    ),
    "kink: steps": Planted(
        lambda a, b: a // b + a % b, lambda a, b: (1, -(a // b)), {}, inputs="a b"
    ),
    "parameter: Huber": Planted(
        huber,
        lambda x, delta: np.clip(x, -delta, delta),
        {
            "1 is used": lambda x, delta: np.clip(x, -1, 1),
            "1 is used beyond": lambda x, delta: np.where(abs(x) <= delta, x, np.sign(x)),
            "it is capped at 1": lambda x, delta: np.clip(x, -min(delta, 1), min(delta, 1)),
        },
        {"delta": nnc.Param(float, 1.0)},
    ),
    "parameter: a shift": Planted(
        lambda x, scale, shift: np.tanh(scale * x + shift),
        lambda x, scale, shift: scale / np.cosh(scale * x + shift) ** 2,
        {
            "the second is ignored": lambda x, scale, shift: scale / np.cosh(scale * x) ** 2,
            "only when both are set": lambda x, scale, shift: (
                scale / np.cosh(scale * (x + shift)) ** 2
            ),
        },
        {"scale": nnc.Param(float, 1.0), "shift": nnc.Param(float, 0.0)},
    ),
    "parameter: an integer": Planted(
        lambda x, n: x**n,
        lambda x, n: n * x ** (n - 1),
        {"right for 2": lambda x, n: n * x},
        {"n": nnc.Param(int, 2)},
    ),
    "parameter: a switch": Planted(
        lambda x, flip: -x if flip else x,
        lambda x, flip: -1 if flip else 1,
        {"it is ignored": lambda x, flip: 1},
        {"flip": nnc.Param(bool, False)},
    ),
    "parameter: the kernel refuses most": Planted(
        lambda x, rate: x / (1 - share(rate)),
        lambda x, rate: 1 / (1 - share(rate)),
        {"right for a half": lambda x, rate: 1 / rate},
        {"rate": nnc.Param(float, 0.5)},
    ),
    "parameter: required, and mostly refused": Planted(
        lambda x, rate: x * share(rate),
        lambda x, rate: share(rate),
        {"right for a half": lambda x, rate: 1 - rate},
        {"rate": nnc.Param(float)},
    ),
    "parameter: its type refuses most": Planted(
        lambda x, rate: x * rate,
        lambda x, rate: rate,
        {"its default is used": lambda x, rate: 0.1},
        {"rate": nnc.Param(share, 0.1)},
    ),
}


def _leading(values, shape):
    return values.sum(tuple(range(values.ndim - len(shape))))


def _first(values, shape):
    return values[(0,) * (values.ndim - len(shape))][tuple(map(slice, shape))]


def _one_axis(values, shape):
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    return _first(_leading(values, shape).sum(tuple(ones[:1]), keepdims=True), shape)


def _from_the_left(values, shape):
    aligned = values.shape[: len(shape)] == shape
    return _leading(values.T, shape).T if aligned else sum_down(values, shape)


SUMS = {
    "a mean": lambda values, shape: sum_down(values, shape) * np.prod(shape) / max(values.size, 1),
    "only missing axes": lambda values, shape: _first(_leading(values, shape), shape),
    "only axes of 1": lambda values, shape: sum_down(
        values[(0,) * (values.ndim - len(shape))], shape
    ),
    "only one axis of 1": _one_axis,
    "axes are matched from the left": _from_the_left,
    "only when both kinds of axes meet": lambda values, shape: (
        _first if 1 in shape[1:] and len(shape) < values.ndim else sum_down
    )(values, shape),
}
"""Ways to bring a gradient down to its input's shape that are right if nothing is broadcast."""

PRODUCT = Planted(lambda a, b: a * b, lambda a, b: (b, a), {}, inputs="a b")


def declare(planted, slopes=None, sum_last=sum_down, elementwise=True):
    """The forward record, with a backward command that multiplies `g` by the slopes."""
    names = planted.inputs.split()
    shared = {
        "registry": nnc.Registry(),
        "dtypes": ["float32", "float64"],
        "elementwise": elementwise,
    }

    @nnc.register_command(inputs=names, outputs="y", params=planted.params, **shared)
    def example():
        pass

    @nnc.register_backend(example)
    def forward(inputs, outputs, **params):
        outputs[0][...] = planted.forward(*inputs, **params)

    @nnc.register_command(inputs=["g", *names, "y"], outputs=[f"d{x}" for x in names], **shared)
    def example_backward():
        pass

    @nnc.register_backend(example_backward)
    def backward(inputs, outputs, **params):
        g, *operands, _ = inputs
        found = (slopes or planted.right)(*operands, **params)
        for output, slope in zip(outputs, found if len(names) > 1 else [found], strict=True):
            reduce = sum_last if output is outputs[-1] and g.size else sum_down
            output[...] = reduce(np.asarray(g * slope), output.shape)

    return example


def running_sum():
    """Its outputs differ so in size that a small step moves some, and is lost in the others."""
    shared = {"registry": nnc.Registry(), "dtypes": ["float64"]}

    @nnc.register_command(inputs="x", outputs="y", **shared)
    def total():
        pass

    @nnc.register_command(inputs="g x y", outputs="dx", **shared)
    def total_backward():
        pass

    @nnc.register_backend(total)
    def forward(inputs, outputs):
        outputs[0][...] = np.cumsum(inputs[0]).reshape(inputs[0].shape)

    @nnc.register_backend(total_backward)
    def backward(inputs, outputs):
        outputs[0][...] = np.cumsum(inputs[0].ravel()[::-1])[::-1].reshape(inputs[0].shape)

    return total


def wrong_commands(elementwise):
    """By name, a function that declares each faulty command."""
    return {
        **{
            f"{name}, {fault}": lambda planted=planted, slopes=slopes: declare(
                planted, slopes, elementwise=elementwise
            )
            for name, planted in SLOPES.items()
            for fault, slopes in planted.wrong.items()
        },
        **{
            f"broadcast: {name}": lambda way=way: declare(PRODUCT, None, way, elementwise)
            for name, way in SUMS.items()
        },
    }


def right_commands(elementwise):
    return {
        name: lambda planted=planted: declare(planted, elementwise=elementwise)
        for name, planted in {**SLOPES, "broadcast: product": PRODUCT}.items()
    }
