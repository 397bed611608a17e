"""Each pair of masks with which ccv calls a command is valid under ccv's name, and runs."""

import json
import math
from pathlib import Path
from random import Random

import numpy as np
import pytest

import nnc

CALLS = json.loads((Path(__file__).parents[1] / "data" / "ccv-calls.json").read_text())


def pairs(direction):
    listed = [(name, *pair) for name, entry in CALLS.items() for pair in entry[direction]]
    return pytest.mark.parametrize(("name", "inputs", "outputs"), listed)


def only(mask, slots):
    return [slot if int(mask, 0) >> index & 1 else None for index, slot in enumerate(slots)]


def drawn_calls(command, mask):
    """Three of the command's examples that have floats, elements, and the inputs in `mask`."""
    rng, found, count = np.random.default_rng(0), [], command.inputs.count()
    for seed in range(2000):
        specs, params = [nnc.TensorSpec((2, 3), "float32")] * count, {}
        if command.example:
            specs, params = command.example(Random(seed))
        specs = only(mask, [*specs, *[None] * count][:count])
        present = [spec for spec in specs if spec]
        if (
            len(present) == int(mask, 0).bit_count()
            and present[0].dtype in ("float32", "float64")
            and all(math.prod(spec.shape) for spec in present)
            and command.tensor_auto(specs, **params)[0].dtype in ("float32", "float64", "int64")
        ):
            # Integers become 0, which is a valid index or class.
            arrays = [s and np.asarray(rng.uniform(0.1, 0.9, s.shape), s.dtype) for s in specs]
            found.append((arrays, params))
        if len(found) == 3:
            return found
    raise AssertionError(f"the examples of {command.name} do not reach the inputs {mask}")


def assert_agrees(results, expected, mask):
    for result, wanted in zip(results, only(mask, expected), strict=True):
        assert (result is None) == (wanted is None)
        if wanted is not None:
            np.testing.assert_allclose(result, wanted, 1e-3, 1e-4, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_names_and_slots(name):
    command, entry = nnc.get_command(f"CCV_NNC_{name}_FORWARD"), CALLS[name]
    assert command is nnc.get_command(name) is nnc.get_command(entry["name"])
    assert " ".join(command.inputs.names(0)) == entry["inputs"]
    assert " ".join(command.outputs.names(0)) == entry["outputs"]
    assert bool(command.backward) == bool(entry["backward"])


@pairs("forward")
def test_forward(name, inputs, outputs):
    ccv_name = f"CCV_NNC_{name}_FORWARD"
    assert nnc.validate(ccv_name, int(inputs, 0), int(outputs, 0))
    for arrays, params in drawn_calls(nnc.get_command(name), inputs):
        results = nnc.execute(ccv_name, arrays, int(outputs, 0), **params)
        assert_agrees(results, nnc.execute(ccv_name, arrays, **params), outputs)


@pairs("backward")
def test_backward_gives_what_it_does_with_every_slot(name, inputs, outputs):
    forward, ccv_name = nnc.get_command(name), f"CCV_NNC_{name}_BACKWARD"
    assert nnc.validate(ccv_name, int(inputs, 0), int(outputs, 0))
    every_input = max((pair[0] for pair in CALLS[name]["forward"]), key=len)
    for arrays, params in drawn_calls(forward, every_input):
        results, rng = nnc.execute(forward, arrays, **params), np.random.default_rng(1)
        seeds = only(inputs, [np.asarray(rng.normal(size=y.shape), y.dtype) for y in results])
        slots = [*seeds, *arrays, *results]
        expected = nnc.execute(ccv_name, slots, int(outputs, 0), **params)
        # As in ccv, the given outputs fix the shapes that no input does.
        given = only(outputs, [np.empty_like(array) for array in arrays])
        assert_agrees(
            nnc.execute(ccv_name, only(inputs, slots), given, **params), expected, outputs
        )
