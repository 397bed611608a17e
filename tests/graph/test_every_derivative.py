"""Each built-in command's forward mode and second derivatives, against differences."""

from random import Random

import numpy as np
import pytest

import nnc
from nnc.registry.catalog import BUILTIN

# One has a gradient of zero by declaration. The other's reads its factors, which have none.
EXEMPT = {"stop_gradient", "svd"}
COMMANDS = [c for c in BUILTIN.commands() if c.backward and c.stem not in EXEMPT]
STEP = 1e-6


def draw_call(command, seed):
    """Operands in float64, away from zero, and parameters."""
    rng = np.random.default_rng(seed)
    if command.example:
        specs, params = command.example(Random(seed))
    else:
        shapes = [(2, 3), (3,), (2, 1)][: command.inputs.count(2)]
        specs, params = [nnc.TensorSpec(shape, "float64") for shape in shapes], {}
    operands = []
    for slot, spec in enumerate(specs):
        if not isinstance(spec, nnc.TensorSpec):
            operands.append(None if spec is None else np.asarray(spec))
        elif slot and spec.dtype in nnc.INTEGERS:  # indices or labels
            operands.append(np.zeros(spec.shape, "int64"))
        elif spec.dtype == "bool":
            operands.append(rng.random(spec.shape) < 0.5)
        else:
            operands.append(rng.uniform(0.3, 1.7, spec.shape))
    return operands, {name: "float64" if name == "dtype" else v for name, v in params.items()}


def check_call(command, operands, params):
    """Whether the call had anything to differentiate."""
    rng, graph = np.random.default_rng(0), nnc.Graph()
    possible = command.gradient_mask(command.inputs.arity_for(len(operands)))
    point = {
        f"x{slot}": x
        for slot, x in enumerate(operands)
        if x is not None and x.dtype == np.float64 and x.size and possible >> slot & 1
    }
    symbols = {name: graph.input(name, x.shape, x.dtype) for name, x in point.items()}
    if not symbols:
        return False
    y = command(*(symbols.get(f"x{slot}", x) for slot, x in enumerate(operands)), **params)
    wrt, vectors = list(symbols.values()), [rng.normal(size=x.shape) for x in point.values()]
    # With a seed that varies, the backward command is differentiated by it too.
    first = graph.gradients(np.sin(y * rng.normal(size=y.shape)), wrt)
    derived = [*graph.jvp([y, *first], wrt, vectors), *graph.vjp(first, vectors, wrt)]
    plain, program = (
        graph.compile(**{f"y{i}": symbol for i, symbol in enumerate(outputs)})
        for outputs in ([y, *first], derived)
    )
    above, below = (
        plain.run(*(np.asarray(x + step * v) for x, v in zip(point.values(), vectors, strict=True)))
        for step in (STEP, -STEP)
    )
    slopes = [(a - b) / (2 * STEP) for a, b in zip(above, below, strict=True)]
    for actual, slope in zip(program(**point).values(), [*slopes, *slopes[1:]], strict=True):
        assert actual.shape == slope.shape
        tolerance = 1e-5 * (1 + np.abs(slope).max(initial=0))
        np.testing.assert_allclose(actual, slope, atol=tolerance, equal_nan=False)
    return True


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.stem)
def test_both_modes_and_second_derivatives(command):
    checked = (check_call(command, *draw_call(command, seed)) for seed in range(20))
    assert sum(1 for _ in zip(range(2), filter(None, checked), strict=False)) == 2
