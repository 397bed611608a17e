"""Small ONNX models, written with the onnx package alone."""

import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import nnc

node = helper.make_node


def tensor(name, shape=(2, 3), dtype="float32"):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def model(nodes, inputs=None, outputs=None, opset=18, version=2, **initializers):
    """By default it has the input x, float32[2,3], and an output y of no declared type."""
    graph = helper.make_graph(
        nodes,
        "test",
        [tensor("x")] if inputs is None else inputs,
        [onnx.ValueInfoProto(name="y")] if outputs is None else outputs,
        [numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("nnc", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def loaded(folder, contents, **options):
    path = folder / "model.onnx"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    return nnc.load(path, **options)


def parsed(folder, text, opset=18, **options):
    """The program of a model in ONNX's text form. It may call functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "nnc": 2]>'
    return loaded(folder, onnx.parser.parse_model(header + text), **options)


def saved(folder, program):
    """The model that a program saves as, once ONNX's own checker has passed it."""
    program.save(folder / "saved.onnx")
    found = onnx.load(folder / "saved.onnx")
    onnx.checker.check_model(found, full_check=True)
    return found


def operators(found):
    return [".".join(filter(None, [n.domain, n.op_type])) for n in found.graph.node]


def in_onnx_runtime(found, **inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        found.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))
