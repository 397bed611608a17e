"""Passes along the same rows run as one, with the bits of the separate nodes."""

import math
import random

import numpy as np
import pytest
from random_graphs import assert_same_bits, node_by_node
from sample_tensors import LAYOUTS, blank, lay_out, native

import nnc
from nnc.graph.compiling import runner_of
from nnc.runtime.tensors import NUMPY_DTYPES


@pytest.fixture
def graph():
    return nnc.Graph(stabilize=False)


def softmax(x, axes=-1):
    exponentials = nnc.ewexp(x - nnc.reduce_max(x, axes, keepdims=True))
    return exponentials / nnc.reduce_sum(exponentials, axes, keepdims=True)


def normalized(x, axes=-1):
    centred = x - nnc.reduce_mean(x, axes, keepdims=True)
    return centred / nnc.ewsqrt(nnc.reduce_mean(centred * centred, axes, keepdims=True) + 1e-5)


def kinds(program):
    return [stage.kind for stage in program.plan().stages]


def checked(graph, outputs, layouts=("c",), seed=0):
    """The program, after a comparison with its nodes on inputs in these layouts."""
    program = graph.compile(**outputs)
    rng = np.random.default_rng(seed)
    arrays = [
        rng.uniform(-4, 4, spec.shape).astype(NUMPY_DTYPES[spec.dtype])
        for spec in program.inputs.values()
    ]
    symbols = [nnc.Symbol(graph, value) for value in graph.inputs.values()]
    expected = node_by_node(graph, zip(symbols, arrays, strict=True), outputs)
    for layout in layouts:
        results = program.run(*(lay_out(array, layout) for array in arrays))
        for name, result in zip(outputs, results, strict=True):
            assert_same_bits(result, expected[name], (name, layout))
    return program


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "shape",
    [
        (700, 2),
        (900, 10),
        (33, 16),
        (5, 7, 100),
        (30, 768),
        (3, 4097),
        (9, 8191),
        (8, 20_001),
        (50,),
    ],
)
def test_a_softmax_is_one_stage_with_no_temporary(graph, shape, dtype):
    program = checked(graph, {"y": softmax(graph.input("x", shape, dtype))}, LAYOUTS)
    assert kinds(program) == ["rows"]
    assert program.plan().peak_bytes == program.plan().output_bytes


@pytest.mark.parametrize("shape", [(40, 5), (6, 9, 300)])
def test_a_norm_and_its_gradients(graph, shape):
    x, g = (graph.input(name, shape, "float32") for name in "xg")
    scale, bias = (graph.input(name, shape[-1:], "float32") for name in ("scale", "bias"))
    y = normalized(x + 1) * scale + bias
    dx, dscale, dbias = graph.gradients(y, [x, scale, bias], g)
    assert kinds(checked(graph, {"y": y, "dx": dx}, LAYOUTS)) == ["rows"]
    program = checked(graph, {"dx": dx, "dscale": dscale, "dbias": dbias})
    assert kinds(program).count("rows") == 1
    assert set(kinds(program)) == {"rows", "sum"}


@pytest.mark.parametrize("shape", [(4, 6, 5, 3), (3, 6, 70, 41)])
def test_rows_of_several_axes_and_reshapes_between_the_passes(graph, shape):
    x, scale = graph.input("x", shape, "float32"), graph.input("scale", (6, 1, 1), "float32")
    groups = normalized(nnc.reshape(x, shape=(shape[0], 3, 2, -1)), (2, 3))
    y = nnc.reshape(groups * nnc.reshape(scale, shape=(3, 2, 1)), shape=shape)
    assert [kind for kind in kinds(checked(graph, {"y": y}, LAYOUTS)) if kind != "view"] == ["rows"]

    total = nnc.reshape(nnc.reduce_sum(x * x, (1, 2, 3)), shape=(-1, 1, 1, 1))
    program = checked(graph, {"y": x / total, "total": total, "square": x * x}, LAYOUTS)
    assert ("rows" in kinds(program)) == (math.prod(shape[1:]) < 8192)


def test_a_result_that_is_read_across_rows_ends_the_group(graph):
    x = graph.input("x", (40, 40), "float64")
    totals = nnc.reduce_sum(softmax(x) * x, 1)
    outputs = {"y": x / totals, "z": x * nnc.transpose(softmax(x))}
    assert kinds(checked(graph, outputs))[0] == "rows"


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((30, 20), 0), ((2, 1 << 17), -1), ((0, 5), -1), ((8, 130, 300), (1, 2)), ((4, 5, 6), 1)],
)
def test_what_does_not_fuse_by_rows_is_still_right(graph, shape, axes):
    y = normalized(graph.input("x", shape, "float32"), axes)
    assert "rows" not in kinds(checked(graph, {"y": y}))


def test_integers_and_extremes(graph):
    x = graph.input("x", (50, 300), "int16")
    spread = nnc.reduce_max(x * x, -1, keepdims=True) - nnc.reduce_min(x * 3, -1, keepdims=True)
    y = nnc.reduce_sum(x * spread, -1, keepdims=True) - x
    assert kinds(checked(graph, {"y": y, "spread": spread}, LAYOUTS)) == ["rows"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(70, 9), (20, 3000)])
def test_given_outputs_of_any_layout_and_in_place(graph, shape, layout):
    x = graph.input("x", shape, "float32")
    y = softmax(x) * x
    program = graph.compile(y=y, top=nnc.reduce_max(y, -1), total=nnc.reduce_sum(y * y, -1))
    runner = runner_of(program.definition)
    array = np.random.default_rng(0).uniform(-4, 4, shape).astype(np.float32)
    outputs = [blank(spec.shape, spec.dtype, layout) for spec in program.outputs.values()]
    outputs[0][...] = array
    assert runner.may_reuse(0, 0)
    runner((outputs[0],), tuple(outputs))
    for actual, expected in zip(outputs, program.run(array), strict=True):
        assert_same_bits(native(actual), expected)


def test_threads_change_no_bit(graph):
    program = graph.compile(y=normalized(softmax(graph.input("x", (3, 401, 500), "float32"))))
    array = np.random.default_rng(0).uniform(-4, 4, (3, 401, 500)).astype(np.float32)
    before = nnc.info()["threads"]
    try:
        results = [(nnc.set_threads(count), program(x=array)["y"])[1] for count in (1, 3)]
    finally:
        nnc.set_threads(before)
    assert_same_bits(*results)


@pytest.mark.parametrize("seed", range(60))
def test_random_work_on_rows(graph, seed):
    rng = random.Random(seed)
    side = rng.choice([3, 20])
    full = (rng.choice([1, 2, side]), side, rng.choice([1, side, side, 300, 2500]))
    shapes = [full, full, (*full[:2], 1), full[2:], (full[0], 1, full[2])]
    dtypes = rng.choice([["float32"], ["float64"], ["float16", "float32"]])
    pool = [graph.input(f"x{i}", shape, rng.choice(dtypes)) for i, shape in enumerate(shapes)]
    inputs = list(pool)

    def pick():
        return pool[-1] if rng.random() < 0.6 else rng.choice(pool)

    def reduced(x):
        axes = rng.choice([(-1,), (-1,), (-1,), tuple(range(x.ndim))[-2:], (0,)])
        function = rng.choice([nnc.reduce_sum, nnc.reduce_max, nnc.reduce_min, nnc.reduce_mean])
        kept = function(x, axes, keepdims=True)
        return nnc.reshape(function(x, axes), shape=kept.shape) if rng.random() < 0.3 else kept

    moves = [
        lambda x: x + pick(),
        lambda x: x * pick() / 4,
        lambda x: x / (x * x + 1),
        lambda x: nnc.reshape(-nnc.reshape(x, shape=(-1, x.shape[-1])), shape=x.shape),
        lambda x: nnc.reshape(-nnc.reshape(x, shape=(x.shape[-1], -1)), shape=x.shape),
        lambda x: x + nnc.reduce_sum(x, -1) if set(x.shape) == {side} else x,
        lambda x: x - reduced(x),
        reduced,
        softmax,
    ]
    for _ in range(3 + seed // 4):
        move = rng.choice(moves)
        pool.append(move(pick()))  # a later move may pick this one
    results = [pool[-1], *rng.choices(pool, k=2), *graph.gradients(pool[-1], inputs[: seed % 4])]
    layouts = ["c", rng.choice(LAYOUTS)]
    checked(graph, {f"y{i}": y for i, y in enumerate(results)}, layouts, seed)


def test_independent_work_on_other_rows_fuses_too(graph):
    inputs = [graph.input(f"x{rows}", (rows, 30), "float32") for rows in (5, 6, 7)]
    tops = [nnc.reduce_max(x, -1, keepdims=True) for x in inputs]
    outputs = {
        f"y{i}": softmax(x - top) for i, (x, top) in enumerate(zip(inputs, tops, strict=True))
    }
    assert kinds(checked(graph, outputs)) == ["rows"] * 3
