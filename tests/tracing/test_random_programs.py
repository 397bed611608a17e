"""Seeded random NumPy programs agree with PyTorch in value and in every kind of derivative."""

import numpy as np
import pytest

import nnc

torch = pytest.importorskip("torch")
special = pytest.importorskip("scipy.special")

# Each takes two (3, 4) operands to a (3, 4) result. Where one string is given, `xp` is either
# library; a pair is NumPy's spelling and PyTorch's.
STEPS = [
    "a + b",
    "a * b - 0.5",
    "a / (1 + b * b)",
    "a**2 - b**3",
    "(1 + a * a) ** xp.tanh(b)",
    "xp.exp(-abs(a)) * xp.cos(b)",
    "xp.log1p(a * a) + xp.sqrt(1 + b * b)",
    "xp.log(1 + xp.exp(a)) * xp.expm1(xp.sin(b))",
    "xp.logaddexp(a, b)",
    "xp.sinh(a / 2) - xp.cosh(b / 2)",
    "xp.arctan2(a, 2 + b) + xp.arcsinh(b)",
    "xp.hypot(a, 1 + b * b) + xp.log10(1 + a * a)",
    "xp.maximum(a, b + 0.1)",
    "xp.where(a > b, xp.sin(a), b)",
    "xp.clip(a, -0.5, 0.7) * b",
    "a - b.mean(0)",
    "a * b.sum(1)[:, None]",
    "a + xp.amax(b, 0)",
    "a * b.prod(0)",
    "a.cumsum(1) - b.cumprod(0)",
    "a / (1 + xp.linalg.norm(b))",
    "xp.exp(a) / xp.exp(a).sum() + xp.log(xp.exp(b).sum())",
    "a @ b.T @ a / 4",
    "xp.einsum('ij,kj,kl->il', a, b, b) / 4",
    "xp.outer(a[:, 0], b[1])",
    "a.reshape(4, 3).T * b",
    "a[[2, 0, 0]] * b[:, [1, 1, 3, 0]]",
    "a * b[[0, 2, 2, 1], [3, 1, 1, 0]]",
    "xp.concatenate([a[1:], b[:1]])",
    "xp.stack([a, b], 1).reshape(3, 8)[:, 1::2]",
    "xp.roll(a, 1, 1) * xp.flip(b, (0,))",
    "xp.tril(a) + xp.tile(b[0, :2], (3, 2)) * xp.trace(a[:, 1:])",
    ("a * b.var(0) + b.std()", "a * b.var(0, correction=0) + b.std(correction=0)"),
    ("special.expit(a) * special.erf(b)", "xp.sigmoid(a) * xp.erf(b)"),
    ("xp.pad(xp.diff(a), ((0, 0), (1, 0))) + b", "xp.nn.functional.pad(xp.diff(a), (1, 0)) + b"),
]


def random_program(seed, generator):
    """Five seeds in a row use every step once."""
    order = np.random.default_rng(seed // 5).permutation(len(STEPS))[seed % 5 :: 5]
    steps = [(STEPS[i], *generator.integers(made, size=2)) for made, i in enumerate(order, 2)]

    def run(xp, x, y):
        values = [x, y]
        for step, first, second in steps:
            text = step if isinstance(step, str) else step[xp is torch]
            names = {"xp": xp, "special": special, "a": values[first], "b": values[second]}
            result = eval(text, names)
            values.append(result / xp.sqrt(4 + result * result) * 3)
        return sum(xp.sin(value + shift).sum() for shift, value in enumerate(values))

    return run


def derivatives(f, x, v, grad, jvp):
    def slope(x):
        return jvp(f, (x,), (v,))[1]

    def gradient_along(x):
        return sum((g * direction).sum() for g, direction in zip(grad(f)(x), v, strict=True))

    return [
        *jvp(f, (x,), (v,)),
        *grad(f)(x),
        *jvp(grad(f), (x,), (v,))[1],
        *grad(gradient_along)(x),
        jvp(slope, (x,), (v,))[1],
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(10))
def test_a_random_program(seed):
    generator = np.random.default_rng(seed)
    run = random_program(seed, generator)
    x, v = [tuple(pair) for pair in generator.normal(size=(2, 2, 3, 4))]
    found = nnc.jit(lambda x, v: derivatives(lambda x: run(np, *x), x, v, nnc.grad, nnc.jvp))(x, v)
    x, v = [tuple(map(torch.from_numpy, pair)) for pair in (x, v)]
    expected = derivatives(lambda x: run(torch, *x), x, v, torch.func.grad, torch.func.jvp)
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted.numpy(), 1e-10, 1e-10, equal_nan=False)
