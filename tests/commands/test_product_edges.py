"""Random products between unreadable pages, where a vector that runs past an array would crash."""

import ctypes
import mmap

import numpy as np
import pytest
from fresh_process import answer_of
from sample_tensors import assert_same_bits

import nnc
from nnc.commands.products.multiplying import MatrixProduct
from nnc.runtime.cpu.levels import Target, supported_levels

SIZES = [1, 1, 1, 2, 3, 5, 8, 13, 16, 31, 49, 65, 127, 260, 530, 1000, 4100]
pytestmark = pytest.mark.usefixtures("any_threads")


def fenced(x, rng):
    """A copy with its axes in any order and direction, that touches an unreadable page."""
    pages = x.nbytes // mmap.PAGESIZE + 1
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        address = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert not ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0)
    start = rng.choice([mmap.PAGESIZE, (pages + 1) * mmap.PAGESIZE - x.nbytes])
    order = rng.permutation(x.ndim) if rng.random() < 0.5 else np.arange(x.ndim)
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.transpose(order).shape)
    copy = copy.transpose(np.argsort(order))
    copy = copy[tuple(slice(None, None, rng.choice([1] * 5 + [-1])) for _ in x.shape)]
    copy[...] = x
    return copy


def check_a_product(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice(SIZES, 4)
    while sizes.prod() > 3e6 or sizes.prod() / sizes.min() > 3e5:
        sizes = rng.choice(SIZES, 4)
    batches, rows, depth, columns = sizes.tolist()
    dtype = rng.choice(["float32", "float32", "float64", "float16", "int16"])
    shapes = [(rng.choice([batches, 1]), rows, depth), (rng.choice([batches, 1]), depth, columns)]
    shapes += [[], [(columns,)], [(rows, 1)]][rng.integers(3)]
    operands = [(rng.standard_normal(shape) * 3).astype(dtype) for shape in shapes]
    expected = nnc.gemm(*operands)
    exact = nnc.gemm(*(x.astype(float) for x in operands), backend="blas")
    if dtype != "int16":
        np.testing.assert_allclose(expected, exact, rtol=1e-3, atol=1e-2)
    call = nnc.get_command("gemm").resolve(operands, None, {})
    for level in supported_levels()[-2:]:
        nnc.set_threads(int(rng.integers(1, 5)))
        y, *inputs = (fenced(x, rng) for x in [np.zeros_like(expected), *operands])
        constants = int(rng.choice([0, 0, 1, 2, 3]))
        runner = MatrixProduct(Target(level, True)).tailor(call, 0b111, constants, None)
        runner((*inputs, None)[:3], (y,))
        assert_same_bits(y, expected)


def check_a_convolution(seed):
    rng = np.random.default_rng(seed)
    group, channels, filters = (int(rng.choice([1, 1, 3, 5, 17, 40])) for _ in range(3))
    group = 1 if channels * filters > 100 else group
    kernel, sizes = rng.integers(1, 4, 2), rng.integers(3, 20, 2)
    x = rng.standard_normal((rng.integers(1, 3), group * channels, *sizes), np.float32)
    w = rng.standard_normal((group * filters, channels, *kernel), np.float32)
    params = {"group": group, "pads": rng.integers(2), "strides": rng.integers(1, 3, 2)}
    y = nnc.convolution(x, w, **params)
    nnc.set_threads(int(rng.integers(1, 5)))
    for function, first, second, more in [
        (nnc.convolution, x, w, {}),
        (nnc.convolution_transpose, y, w, {"output_size": sizes}),
        (nnc.convolution_filter, x, y, {"kernel_shape": kernel}),
    ]:
        expected = function(first, second, **params, **more)
        out = fenced(np.zeros_like(expected), rng)
        function(fenced(first, rng), fenced(second, rng), out=out, **params, **more)
        assert_same_bits(out, expected)


def test_products():
    for seed in range(300):
        check_a_product(seed)


def test_convolutions():
    for seed in range(60):
        check_a_convolution(seed)


def test_a_networks_gradients_have_the_same_bits_at_every_level():
    code = """
        import hashlib, numpy as np, nnc
        rng, answer = np.random.default_rng(0), []
        def loss(x, w, depthwise, v):
            y = nnc.convolution(nnc.convolution(x, w, pads=1), depthwise, group=19, strides=2)
            y = nnc.max_pool(y * y, kernel_shape=2) + nnc.average_pool(y, kernel_shape=2)
            return nnc.reduce_sum((y @ v) ** 2)
        for dtype in ("float32", "float64"):
            shapes = [(2, 3, 9, 221), (19, 3, 3, 3), (19, 1, 3, 3), (109, 5)]
            inputs = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
            gradients = nnc.grad(loss, argnums=(0, 1, 2, 3))(*inputs)
            answer += [hashlib.sha256(each.tobytes()).hexdigest() for each in gradients]
    """
    first, *others = (answer_of(code, NNC_CPU_LEVEL=level) for level in supported_levels())
    assert all(other == first for other in others)
