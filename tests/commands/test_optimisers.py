"""sgd, adam and adamw."""

import numpy as np
import pytest
from sample_tensors import assert_same_bits

import nnc
from nnc.runtime.dispatch import kinds

ADAM = {"beta1": 0.8, "beta2": 0.95, "epsilon": 1e-3, "weight_decay": 0.1}
THEIR_ADAM = {"betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.1}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("SGD", {"dampening": 0.5}, {"dampening": 0.5}),
        ("SGD", {"beta": 0.9, "weight_decay": 0.1}, {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"beta": 0.9, "dampening": 0.3}, {"momentum": 0.9, "dampening": 0.3}),
        ("SGD", {"beta": 0.9, "nesterov": True}, {"momentum": 0.9, "nesterov": True}),
        ("Adam", {}, {}),
        ("Adam", ADAM, THEIR_ADAM),
        ("AdamW", {}, {}),
        ("AdamW", ADAM, THEIR_ADAM),
    ],
)
def test_steps_in_place_follow_pytorch(name, ours, theirs, dtype, tolerance):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 40)).astype(dtype)
    state = [x, *(np.zeros_like(x) for _ in range(1 if name == "SGD" else 2))]
    weight = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    optimiser = getattr(torch.optim, name)([weight], **theirs)
    for step in range(1, 8):
        gradient, lr = random.normal(size=x.shape).astype(dtype), 0.1 / step
        weight.grad, optimiser.param_groups[0]["lr"] = torch.tensor(gradient).double(), lr
        optimiser.step()
        own = {"step": step} if name != "SGD" else {"dampening": 0} if step == 1 else {}
        results = nnc.get_command(name)(gradient, *state, lr=lr, out=state, **ours | own)
        assert all(result is old for result, old in zip(results, state, strict=True))
    np.testing.assert_allclose(x, weight.detach().numpy(), atol=tolerance)


def test_a_schedule_makes_no_new_plan():
    x = np.ones(5, np.float32)
    traces = []

    @nnc.jit
    def update(x, step, lr):
        traces.append(step)
        return nnc.adamw(x, x, x, x, step=step, lr=lr)

    counts = set()
    for step in range(1, 30):
        eager = nnc.adamw(x, x, x, x, step=step, lr=0.5**step)
        for found, expected in zip(update(x, step, 0.5**step), eager, strict=True):
            assert_same_bits(found, expected)
        nnc.sgd(x, x, x, lr=0.5**step, beta=step % 2 * 0.9)
        counts.add(len(kinds))
    assert len(traces) == len(counts) == 1


def test_16_bit_weights_may_have_float32_moments():
    half, zeros = np.float16([1, 1e-4]), np.zeros(2, np.float32)
    y, momentum, velocity = nnc.adam(half, half, zeros, zeros, step=1, lr=0.5)
    assert (y.dtype, momentum.dtype, velocity.dtype) == ("float16", "float32", "float32")
    np.testing.assert_allclose(y, half - 0.5, rtol=1e-3)


@pytest.mark.parametrize(
    ("params", "pattern"),
    [
        ({}, "parameter step is missing"),
        ({"step": 0}, "parameter step: it must be at least 1"),
        ({"step": 1, "lr": np.nan}, "parameter lr"),
        ({"step": 1, "beta2": 1.0}, "parameter beta2: it must be below 1"),
    ],
)
def test_a_bad_setting_is_refused_after_good_ones(params, pattern):
    state = [np.ones(2) for _ in range(3)]
    nnc.adam(np.ones(2), *state, step=1, out=state)
    before = state[0].copy()
    with pytest.raises(nnc.ArgumentError, match=f"adam_forward: {pattern}"):
        nnc.adam(np.ones(2), *state, out=state, **params)
    assert_same_bits(state[0], before)


@pytest.mark.parametrize(("dtype", "epsilon"), [("float32", 1e-50), ("float64", 5e-324)])
def test_a_tiny_epsilon_still_keeps_a_zero_gradient_from_giving_nan(dtype, epsilon):
    x, zeros = np.ones(3, dtype), np.zeros(3, dtype)
    assert_same_bits(nnc.adam(zeros, x, zeros, zeros, step=1, epsilon=epsilon)[0], x)


def test_sgd_without_beta_ignores_the_momentum():
    assert nnc.sgd(2.0, 1.0, np.inf, lr=0.25) == (0.5, 2)


def test_shapes_must_agree():
    with pytest.raises(nnc.ShapeError, match="input gradient has shape"):
        nnc.sgd(np.ones(3), np.ones((2, 3)), np.ones((2, 3)))


def test_ccvs_masks():
    assert nnc.validate("CCV_NNC_SGD_FORWARD", 0b111, 0b11)
    for name in ("ADAM", "ADAMW"):
        assert nnc.validate(name, 0b1111, 0b111)
        assert nnc.get_command(name).backward is None
