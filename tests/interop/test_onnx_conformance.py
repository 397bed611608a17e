"""The node tests that the onnx package carries, for the operators that nnc reads."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_models import loaded, saved

import nnc
from nnc.interop.onnx.imports import ATTRIBUTES, TRANSLATIONS

OPERATORS = {
    *("Add", "Sum", "Sub", "Neg", "Mul", "Div", "Reciprocal", "Exp", "Log", "Sqrt"),
    *("Expand", "Size", "Identity", "Constant", "ReduceSum", "ScatterND"),
}


@pytest.fixture(scope="module")
def cases():
    """`(name, model, [(inputs, outputs)])`. Older packages keep files; newer ones make them."""
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    found = []
    for case in every:
        model = case.model or onnx.load(Path(case.model_dir, "model.onnx"))
        if {node.op_type for node in model.graph.node} <= OPERATORS:
            found.append((case, model))
    return found


def data_sets(case):
    def read(folder, side):
        return [numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(folder.glob(f"{side}*"))]

    if case.data_sets:
        return case.data_sets
    return [(read(d, "input"), read(d, "output")) for d in Path(case.model_dir).glob("test_data*")]


def reason_to_refuse(model):
    """What the message must say, judged from the model alone; None if it has to run."""
    types = {info.name: info.type for info in model.graph.input}
    if any(not kind.HasField("tensor_type") for kind in types.values()):
        return "input .*(sequence|optional)"
    for node in model.graph.node:
        if node.op_type == "Div":
            if "INT" in onnx.TensorProto.DataType.Name(types[node.input[0]].tensor_type.elem_type):
                return r"node 0 \(Div.*integer Div"
        elif node.op_type == "ScatterND":
            if any(a.s not in (b"none", b"add", b"mul") for a in node.attribute):
                return r"node 0 \(ScatterND.*reductions"
            if types[node.input[1]].tensor_type.shape.dim[-1].dim_value != 1:
                return r"node 0 \(ScatterND.*several axes"
    return None


def test_every_node_test_passes_or_is_refused_for_a_stated_reason(cases, tmp_path):
    passed = set()
    for case, model in cases:
        if reason := reason_to_refuse(model):
            with pytest.raises(nnc.FormatError, match=reason):
                loaded(tmp_path, model)
            continue
        program = loaded(tmp_path, model)
        again = loaded(tmp_path, saved(tmp_path, program))
        for inputs, outputs in data_sets(case):
            given = {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}
            for results in (program(**given), again(**given)):
                for actual, expected in zip(results.values(), outputs, strict=True):
                    np.testing.assert_allclose(
                        actual, expected, rtol=2e-6, atol=2e-6, strict=True, err_msg=case.name
                    )
        passed |= {node.op_type for node in model.graph.node}
    assert passed == OPERATORS == set(TRANSLATIONS)


def test_no_opset_has_an_attribute_or_a_default_that_the_reader_overlooks():
    unread = {"sparse_value", "value_string", "value_strings"}
    defaults = {"keepdims": 1, "noop_with_empty_axes": 0, "reduction": b"none"}
    for opset in range(13, onnx.defs.onnx_opset_version() + 1):
        for operator in OPERATORS:
            for name, formal in onnx.defs.get_schema(operator, opset).attributes.items():
                assert name in ATTRIBUTES[operator] | unread, (operator, opset)
                if formal.default_value.type:
                    assert onnx.helper.get_attribute_value(formal.default_value) == defaults[name]
