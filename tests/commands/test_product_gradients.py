"""The backward commands of products and pools: their masks, plans, shapes and higher orders."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from sample_tensors import assert_same_bits, factor_shapes, generators, spec

import nnc

rng = np.random.default_rng(0)
PRODUCT_MASKS = [
    (0b11, 0b10),
    (0b11, 0b110),
    (0b101, 0b1),
    (0b101, 0b101),
    (0b111, 0b11),
    (0b111, 0b111),
]
CCV_CALLS = {
    "GEMM": ([(4, 3), (3, 5), (5,)], {}, PRODUCT_MASKS),
    "CONVOLUTION": (
        [(2, 4, 7, 6), (6, 2, 3, 2), (6,)],
        {"strides": 2, "pads": 1, "group": 2},
        PRODUCT_MASKS,
    ),
    "MAX_POOL": ([(2, 3, 7, 5)], {"kernel_shape": 3, "strides": 2}, [(0b111, 0b1)]),
    "AVERAGE_POOL": ([(2, 3, 7, 5)], {"kernel_shape": 3, "strides": 2}, [(0b1, 0b1)]),
}


def kept(values, mask):
    return [value if mask >> slot & 1 else None for slot, value in enumerate(values)]


@pytest.mark.parametrize("name", CCV_CALLS)
def test_ccvs_masks_validate_and_run(name):
    shapes, params, pairs = CCV_CALLS[name]
    forward, backward = f"CCV_NNC_{name}_FORWARD", f"CCV_NNC_{name}_BACKWARD"
    operands = [rng.standard_normal(shape) for shape in shapes]
    assert nnc.validate(forward, inputs=2 ** len(shapes) - 1, outputs=1)
    (y,) = nnc.execute(forward, operands, **params)
    slots = [rng.standard_normal(y.shape), *operands, y]
    expected = nnc.execute(backward, slots, **params)
    for inputs, outputs in pairs:
        assert nnc.validate(backward, inputs=inputs, outputs=outputs)
        for given_outputs in (outputs, kept(map(np.empty_like, operands), outputs)):
            gradients = nnc.execute(backward, kept(slots, inputs), given_outputs, **params)
            for actual, wanted in zip(gradients, kept(expected, outputs), strict=True):
                assert actual is wanted is None or np.array_equal(actual, wanted)


@pytest.mark.parametrize(
    ("name", "wanted", "inputs", "reads"),
    [
        *[(name, 0b001, 0b1111, 0b101) for name in ("gemm", "convolution")],
        *[(name, 0b010, 0b1111, 0b011) for name in ("gemm", "convolution")],
        *[(name, 0b100, 0b1001, 0b001) for name in ("gemm", "convolution")],
        ("max_pool", 0b1, 0b111, 0b111),
        ("average_pool", 0b1, 0b011, 0b001),
    ],
)
def test_plans_keep_the_least_data_alive(name, wanted, inputs, reads):
    plan = nnc.plan_backward(name, wanted=wanted)
    assert (plan.inputs, plan.outputs, plan.reads) == (inputs, wanted, reads)
    shapes, params, _ = CCV_CALLS[name.upper()]
    operands = [rng.standard_normal(shape) for shape in shapes]
    (y,) = nnc.execute(name, operands, **params)
    slots = [y, *operands, y]
    planned = [x if reads >> i & 1 else spec(x) for i, x in enumerate(slots)]
    slot = wanted.bit_length() - 1
    assert_same_bits(
        nnc.execute(f"{name}_backward", kept(planned, inputs), wanted, **params)[slot],
        nnc.execute(f"{name}_backward", slots, **params)[slot],
    )


def summed_to(x, shape):
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


@settings(max_examples=100)
@given(factor_shapes(), generators)
def test_gemms_gradients_for_any_shapes(shapes, rng):
    a, w = (rng.standard_normal(shape) for shape in shapes)
    left, right = np.atleast_2d(a), w if w.ndim > 1 else w[:, None]
    matrix = rng.standard_normal((left @ right).shape)
    g = matrix.reshape(np.shape(a @ w))
    da, dw, dbias = nnc.execute("gemm_backward", [g, a, w])
    expected = [
        summed_to(matrix @ right.swapaxes(-1, -2), left.shape).reshape(a.shape),
        summed_to(left.swapaxes(-1, -2) @ matrix, right.shape).reshape(w.shape),
        summed_to(g, g.shape[-1:]),
    ]
    for actual, wanted in zip((da, dw, dbias), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-12, strict=True)


def test_a_broadcast_batch_is_summed_in_one_product_and_rounded_once():
    a, w = np.ones((1600, 1, 200), "bfloat16"), np.ones((200, 200), "bfloat16")
    tracemalloc.start()
    _, dw, dbias = nnc.execute("gemm_backward", [a, a, spec(w)], 0b110)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert set(dw.ravel().tolist()) == set(dbias.tolist()) == {1600}
    assert peak < len(a) * w.nbytes / 8


def test_a_wider_gradient_keeps_its_digits():
    g = np.full((1, 1, 2049), 1, "float16")
    dw = np.empty((1, 1, 1), "float32")
    nnc.execute("convolution_backward", [g, g], [None, dw])
    assert dw == 2049
    nnc.execute("gemm_backward", [g.mT, g.mT], [None, dw])
    assert dw == 2049


@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("gemm", [(4, 6), (4, 3), (3, 5)], {}),
        ("convolution", [(1, 2, 4), (1, 1, 5), (2, 1, 3)], {}),
        ("max_pool", [(1, 1, 4), (1, 1, 5), (1, 1, 3)], {"kernel_shape": 3}),
        ("average_pool", [(1, 1, 4), (1, 1, 5)], {"kernel_shape": 3}),
    ],
)
def test_a_gradient_of_the_wrong_shape_is_refused(name, shapes, params):
    with pytest.raises(nnc.ShapeError, match=f"{name}_backward.*input g has shape"):
        nnc.execute(f"{name}_backward", list(map(np.ones, shapes)), **params)


def network(x, w, v, format):
    window = {"format": format, "pads": 1}
    y = nnc.convolution(x, w, strides=2, group=2, **window)
    y = nnc.max_pool(y * y, kernel_shape=2, **window)
    y = nnc.average_pool(y * y, kernel_shape=3, strides=2, **window)
    y = nnc.gemm(y, v)
    return nnc.reduce_sum(y * y)


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
def test_derivatives_to_the_third_order_match_differences(format):
    shapes = {"x": (2, 4, 4, 4), "w": (2, 2, 2, 2), "v": (2, 3)}
    point = {name: rng.uniform(-0.7, 0.7, shape) for name, shape in shapes.items()}
    way = {name: rng.uniform(-1, 1, shape) for name, shape in shapes.items()}
    graph = nnc.Graph()
    inputs = [graph.input(name, shape, "float64") for name, shape in shapes.items()]
    orders = [network(*inputs, format)]
    for _ in range(3):
        gradients = graph.gradients(orders[-1], inputs)
        orders.append(
            nnc.ewsum(
                *(nnc.reduce_sum(g * d) for g, d in zip(gradients, way.values(), strict=True))
            )
        )
    program = graph.compile(**{f"order{i}": each for i, each in enumerate(orders)})

    def at(step):
        return np.array(
            list(program(**{name: point[name] + step * way[name] for name in shapes}).values())
        )

    np.testing.assert_allclose(at(0)[1:], ((at(1e-6) - at(-1e-6)) / 2e-6)[:-1], rtol=1e-6)
