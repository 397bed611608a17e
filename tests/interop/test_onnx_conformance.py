"""The node tests that the onnx package carries. One that loads must be right, also once saved."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_models import loaded, saved
from sample_tensors import assert_same_bits

import nnc
from nnc.interop.onnx.operators import OPERATORS

LIMITS = (
    "nnc lacks operators",
    "nnc has no element type",
    "nnc has only dense tensors",
    "of the standard opset",
    "nnc has the reductions none, add and mul",
    "training_mode is true",
    "runtimes disagree",
    r"\(MaxPool.*no result to give the name",
)
"""The refusals that the manual states."""

BEYOND_THEIR_NODES = r"test_logsoftmax_small_log_probability_.*_expanded"
"""These expect digits that their own nodes round away: ONNX's reference fails them too."""
ROUNDED_AT_EACH_STEP = r"test_attention_4d_causal_fp16"
"""These expect a softmax with each step in float16. nnc rounds once, and is two units away."""


@pytest.fixture(scope="module")
def cases():
    """Older packages keep files; newer ones make the cases."""
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    return [(case, case.model or onnx.load(Path(case.model_dir, "model.onnx"))) for case in every]


def data_sets(case):
    def read(folder, side):
        return [onnx.load_tensor(path) for path in sorted(folder.glob(f"{side}*"))]

    def arrays(side):
        return [
            numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in side
        ]

    folders = [] if case.data_sets else Path(case.model_dir).glob("test_data*")
    pairs = case.data_sets or [(read(each, "input"), read(each, "output")) for each in folders]
    return [(arrays(inputs), arrays(outputs)) for inputs, outputs in pairs]


def check(case, model, folder):
    program = loaded(folder, model)
    for inputs, outputs in data_sets(case):
        given = {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}
        results = program(**given)
        for actual, expected in zip(results.values(), outputs, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.name not in nnc.FLOATS:
                np.testing.assert_array_equal(actual, expected)
                continue
            # The package's own runner allows bfloat16 two units in the last place.
            rtol = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))
            np.testing.assert_allclose(actual.astype("f8"), expected.astype("f8"), rtol, case.atol)
        if len(model.graph.node) > 1:  # an operator's body, whose own test saves the same nodes
            continue
        again = loaded(folder, saved(folder, program.specialise(**given)))(**given)
        for name, result in results.items():
            assert_same_bits(again[name], result)


def test_every_node_test_passes_or_meets_a_stated_limit(cases, tmp_path):
    passed, failed, operators = 0, [], set()
    for case, model in cases:
        if re.match(f"{BEYOND_THEIR_NODES}|{ROUNDED_AT_EACH_STEP}", case.name):
            continue
        try:
            check(case, model, tmp_path)
        except Exception as error:
            if not (isinstance(error, nnc.FormatError) and re.search("|".join(LIMITS), str(error))):
                failed.append(f"{case.name}: {error!r:.300}")
        else:
            passed += 1
            operators |= {node.op_type for node in model.graph.node}
    print(f"{passed} of the {len(cases)} node tests of onnx {onnx.__version__} pass")
    assert not failed, "\n".join(failed)
    assert operators >= OPERATORS.keys()


def test_no_opset_has_an_attribute_that_a_translation_overlooks():
    unread = {"sparse_value", "value_string", "value_strings"}
    for opset in range(7, onnx.defs.onnx_opset_version() + 1):
        for name, operator in OPERATORS.items():
            if onnx.defs.has(name, opset):
                attributes = onnx.defs.get_schema(name, opset).attributes
                assert attributes.keys() <= operator.keywords | unread, (name, opset)
