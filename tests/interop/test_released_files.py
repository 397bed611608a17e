"""The files that released versions wrote load, and give the bits that they gave then."""

from pathlib import Path

import numpy as np
import pytest
from sample_tensors import assert_same_bits

import nnc

DATA = Path(__file__).parent / "data"


@pytest.fixture
def own_commands():
    """The `relu` of the program that wrote a fixture. It differs from the usual one above 6."""
    registry = nnc.Registry()

    @nnc.register_command(inputs="x", outputs="y", elementwise=True, registry=registry)
    def relu():
        """y = x, kept between 0 and 6."""

    @nnc.register_backend(relu)
    def kernel(inputs, outputs):
        np.clip(inputs[0], 0, 6, out=outputs[0])

    return registry


@pytest.mark.parametrize("path", sorted(DATA.glob("*.onnx")), ids=lambda path: path.stem)
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_released_file_gives_its_bits(path, saved_again, own_commands, tmp_path):
    program = nnc.load(path, registry=own_commands)
    if saved_again:
        program.save(tmp_path / "again.onnx")
        program = nnc.load(tmp_path / "again.onnx", registry=own_commands)
    with np.load(path.with_suffix(".npz")) as arrays:
        results = program(**{name: arrays[name] for name in program.inputs})
        assert {*program.inputs, *results} == set(arrays)
        for name, result in results.items():
            assert_same_bits(result, arrays[name])


def test_a_format_tag_survives():
    program = nnc.load(DATA / "version-0.1.onnx")
    assert program.inputs["a"] == nnc.TensorSpec(("n", 2), "float32", "NHWC")
