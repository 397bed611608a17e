"""float32 gemm and convolution, with the weights as an argument and as a program's constant."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch

import nnc
from benchmarks.agreement import Tolerance
from benchmarks.cases import Call, Case, Contest
from benchmarks.operands import uniform
from benchmarks.peers import onnx_nodes, to_torch

Shape = tuple[int, ...]

GEMMS = [
    *(((n, n), (n, n)) for n in (16, 50, 64, 128, 256, 500, 1024, 2048)),
    ((1, 1024), (1024, 1024)),
    ((8, 768), (768, 3072)),
    ((1000, 1000), (1000, 1)),
    ((126, 384), (384, 1536)),
    ((10_000, 20), (20, 10)),
    ((20, 10_000), (10_000, 30)),
    ((1000, 4, 4), (1000, 4, 4)),
    ((96, 128, 32), (96, 32, 128)),
]
# The images, the filters and the stride. The padding is half of a filter.
CONVOLUTIONS = [
    ((1, 3, 224, 224), (64, 3, 7, 7), 2),
    ((1, 64, 56, 56), (64, 64, 3, 3), 1),
    ((1, 256, 56, 56), (64, 256, 1, 1), 1),
    ((1, 128, 28, 28), (256, 128, 3, 3), 2),
    ((1, 512, 7, 7), (512, 512, 3, 3), 1),
    ((8, 32, 30, 30), (48, 32, 3, 3), 1),
    ((1, 96, 56, 56), (96, 1, 3, 3), 1),
    ((64, 1, 8, 8), (16, 1, 3, 3), 1),
    ((1, 1, 512, 512), (1, 1, 5, 5), 1),
]
_TOLERANCE = Tolerance(1e-4, of_largest=1e-5)


def _contests(
    shapes: tuple[Shape, Shape],
    ours: Callable[..., Any],
    node: onnx.NodeProto,
    in_torch: Callable[..., Any],
    in_numpy: Callable[..., Any] | None = None,
) -> Iterator[Contest]:
    x, w = (uniform(shape, "float32", seed, -1, 1) for seed, shape in enumerate(shapes))

    def peers(inputs: dict[str, Any], constants: dict[str, Any]) -> dict[str, Call]:
        return {
            "ONNX Runtime": onnx_nodes([node], inputs, ["y"], constants),
            "PyTorch": partial(in_torch, to_torch(x), to_torch(w)),
            **({"NumPy": partial(in_numpy, x, w)} if in_numpy else {}),
        }

    yield Contest("function", partial(ours, x, w), lambda: peers({"x": x, "w": w}, {}), _TOLERANCE)
    graph = nnc.Graph()
    program = graph.compile(y=ours(graph.input("x", x.shape, "float32"), w))
    yield Contest(
        "program", lambda: program(x=x)["y"], lambda: peers({"x": x}, {"w": w}), _TOLERANCE
    )


def _gemm(a: Shape, w: Shape) -> Iterator[Contest]:
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    return _contests((a, w), nnc.gemm, node, torch.matmul, np.matmul)


def _convolution(x: Shape, w: Shape, stride: int) -> Iterator[Contest]:
    params = {"strides": [stride] * 2, "pads": [w[-1] // 2] * 4, "group": x[1] // w[1]}
    node = onnx.helper.make_node("Conv", ["x", "w"], ["y"], **params)
    in_torch = partial(torch.conv2d, stride=stride, padding=w[-1] // 2, groups=params["group"])
    return _contests((x, w), partial(nnc.convolution, **params), node, in_torch)


def _text(*shapes: Shape) -> str:
    return " by ".join("x".join(map(str, shape)) for shape in shapes)


def cases() -> Iterator[Case]:
    """Square, thin and batched products, and the usual kinds of convolution."""
    for a, w in GEMMS:
        yield Case(_text(a, w), "gemm", partial(_gemm, a, w), cells=2)
    for x, w, stride in CONVOLUTIONS:
        make = partial(_convolution, x, w, stride)
        yield Case(f"{_text(x, w)}, stride {stride}", "convolution", make, cells=2)
