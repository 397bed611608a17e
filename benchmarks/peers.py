"""Calls of PyTorch, JAX and ONNX Runtime on NumPy's arrays, with nnc's number of threads."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import ml_dtypes
import numexpr
import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

import nnc
from benchmarks.cases import Call

THREADS = nnc.info()["threads"]

jax.config.update("jax_enable_x64", True)
torch.set_num_threads(THREADS)
numexpr.set_num_threads(THREADS)


def to_torch(values: Any) -> torch.Tensor:
    """A tensor on the same memory."""
    if values.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def torch_compiled(function: Callable[..., Any], *tensors: Any) -> Call:
    """A call of the function, compiled whole for these shapes."""
    torch.compiler.reset()  # so that no call checks the guards of earlier cells
    return partial(torch.compile(function, dynamic=False, fullgraph=True), *tensors)


def jax_jitted(function: Callable[..., Sequence[Any]], *arrays: Any) -> Call:
    """A call that waits for the function's list of results. The arrays are JAX's beforehand."""
    run = partial(jax.jit(function), *jax.device_put(arrays))

    def call() -> Any:
        results = run()
        results[-1].block_until_ready()
        return results

    return call


def onnx_session(model: str | bytes) -> onnxruntime.InferenceSession:
    """Of a model's path or bytes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options)


def onnx_nodes(
    nodes: Sequence[onnx.NodeProto],
    inputs: dict[str, Any],
    outputs: list[str],
    constants: Mapping[str, Any] | None = None,
) -> Call:
    """A call of ONNX Runtime on a float32 graph of these nodes."""
    describe = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    graph = helper.make_graph(
        nodes,
        "cell",
        [describe(name, shape=values.shape) for name, values in inputs.items()],
        [describe(name, shape=None) for name in outputs],
        [numpy_helper.from_array(values, name) for name, values in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    return partial(onnx_session(model.SerializeToString()).run, outputs, inputs)
