"""A definition is checked and audited with its body as the exact reference."""

import numpy as np
import pytest

import nnc
from nnc.verify import CheckError, audit, check_command, examine


def define(function, **options):
    return nnc.define(function, registry=nnc.Registry(), **options)


def huber(x, target=None, *, delta: float = 1.0):
    d = abs(x if target is None else x - target)
    return np.where(d <= delta, 0.5 * d * d, delta * (d - 0.5 * delta))


def softplus(x):
    return np.log(1 + np.exp(x))


def multiply_add(a, b, c):
    return a * b + c


def masked(x, mask):
    return np.where(mask, 2 * x, 0)


def inside(x, *, low=0.0, high=1.0):
    return (x > low) & (x < high)


def centred(x):
    return x - x.mean(axis=-1, keepdims=True)


def straight_through(x):
    return x + nnc.stop_gradient(np.round(x) - x)


@pytest.mark.parametrize("body", [huber, softplus, masked, inside, centred, straight_through])
def test_a_definition_passes_the_check(body):
    command = define(body)
    for record in filter(None, (command, command.backward)):
        found = examine(record, examples=10)
        assert not found.failures, "\n\n".join(map(str, found.failures))
        assert found.applied["reference"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("body", [huber, softplus, multiply_add, masked, inside])
def test_a_definition_passes_the_audit(body, dtype):
    report = audit(define(body), dtype=dtype, samples=8192)
    assert report.passed, report.as_dict()
    assert report.skipped is None


def test_the_audit_shows_what_a_body_loses():
    report = audit(define(softplus, stabilize=False), samples=4096)
    assert not report.passed
    assert min(report.outputs[name].lost_share for name in ("y", "dx")) > 0.15


def test_a_stated_bound_is_held_against_the_body():
    assert not audit(define(multiply_add, ulp=1), samples=4096).passed
    with pytest.raises(CheckError, match="ULP off"):
        check_command(define(multiply_add, ulp=0.5), examples=10)


def test_a_wrong_derivative_rule_is_found():
    def capped(x, *, top=6.0):
        return np.clip(x, 0, top)

    def rule(g, x):
        return np.where((x > 0) & (x < 6), g, 0)

    check_command(define(capped, derivative=rule), examples=6, params={"top": 6.0})
    with pytest.raises(CheckError, match="capped_backward fails derivative"):
        check_command(define(capped, derivative=rule), examples=6)
