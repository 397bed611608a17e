"""What the passes drop and fuse, and the memory that a call takes."""

import tracemalloc

import numpy as np
import pytest
from random_graphs import assert_same_bits, node_by_node

import nnc
from nnc.runtime.tensors import NUMPY_DTYPES

SIZE = 1 << 18
BYTES = 4 * SIZE


@pytest.fixture
def graph():
    return nnc.Graph()


@pytest.fixture
def x(graph):
    return graph.input("x", (SIZE,), "float32")


def stages(program):
    """Each stage's kind, and the commands that have a part in it."""
    nodes = program.definition.nodes
    return [
        (stage.kind, [nodes[i].command.name.removesuffix("_forward") for i in stage.nodes])
        for stage in program.plan().stages
    ]


def peak_tensors(graph, x, **outputs):
    """The peak of memory in tensors like x, after a check of the results and of the plan."""
    program = graph.compile(**outputs)
    array = np.linspace(1, 2, SIZE, dtype=np.float32)
    array.flags.writeable = False
    expected = node_by_node(graph, [(x, array)], outputs)
    program(x=array)
    tracemalloc.start()
    try:
        results = program(x=array)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    for name in expected:
        assert_same_bits(results[name], expected[name])
    assert abs(peak - program.plan().peak_bytes) < BYTES / 8
    return round(peak / BYTES)


def test_dead_and_repeated_nodes_are_dropped(graph, x):
    nnc.ewlog(x)
    y = nnc.reduce_sum(nnc.ewexp(x) + 1, 0) * nnc.reduce_sum(nnc.ewexp(x) + 1, [0])
    names = [node.command.stem for node in graph.compile(y=y).definition.nodes]
    assert names == ["ewexp", "ewsum", "reduce_sum", "ewprod"]


def test_a_chain_and_its_gradient_are_one_sweep_with_no_temporary(graph, x):
    y = x
    for _ in range(8):
        y = nnc.ewlog(nnc.ewexp(y / x) + 1) * x
    dx = graph.gradients(y, x)
    assert [kind for kind, _ in stages(graph.compile(y=y, dx=dx))] == ["fused"]
    assert peak_tensors(graph, x, y=y, dx=dx) == 2


def test_a_forced_gradient_is_not_computed(graph, x):
    assert stages(graph.compile(dx=graph.gradients(2 / x, x))) == [("fused", ["ewdiv_backward"])]


def test_a_node_that_only_gives_a_shape_does_not_run(graph, x):
    program = graph.compile(n=nnc.size(nnc.scatter_add(nnc.ewexp(x), [SIZE], 1)))
    assert stages(program) == [("kernel", ["size"])]
    assert program(x=np.zeros(SIZE, np.float32)) == {"n": SIZE}


@pytest.mark.parametrize("mean", [False, True])
def test_sums_take_their_terms_from_the_sweep(graph, x, mean):
    w = graph.constant(np.float32(3))
    error = nnc.ewexp(x * w) - x
    loss = nnc.reduce_sum(error * error)
    if mean:  # the backward sweep then waits for a scalar, and the forward one waits with it
        loss = loss / nnc.size(error, dtype="float32")
    assert peak_tensors(graph, x, loss=loss, dw=graph.gradients(loss, w)) == 0


def test_a_sum_reads_a_stored_value_rather_than_compute_it_again(graph, x):
    root = nnc.ewsqrt(x)
    y = root / nnc.reduce_sum(root)
    expected = [("fused", ["ewsqrt"]), ("sum", ["reduce_sum"]), ("fused", ["ewdiv"])]
    assert stages(graph.compile(y=y)) == expected
    assert peak_tensors(graph, x, y=y) == 1


def test_small_operands_are_computed_at_their_own_size(graph, x):
    y = nnc.ewsqrt(x) * nnc.ewexp(graph.constant(np.float32([2]))) + x
    expected = [("fused", ["ewexp"]), ("fused", ["ewsqrt", "ewprod", "ewsum"])]
    assert stages(graph.compile(y=y)) == expected


def test_leading_ones_do_not_split_a_sweep(graph, x):
    y = nnc.ewexp(x) * np.ones((1, 1), np.float32)
    assert len(stages(graph.compile(y=y, dx=graph.gradients(y, x)))) == 1


def test_a_broadcast_is_not_stored(graph, x):
    assert peak_tensors(graph, x, y=nnc.reduce_sum(nnc.broadcast_to(x, (9, 1)) * x, 0)) == 1


def test_kernels_and_sweeps_overwrite_dead_temporaries_but_no_input(graph, x):
    y = x
    for row in range(10):
        y = nnc.ewsqrt(nnc.scatter_add(y, [row], 1))
    assert peak_tensors(graph, x, y=y) == 1


def test_a_tensor_in_a_slot_that_may_not_be_reused_is_not_overwritten(graph):
    y = -graph.input("x", (3,), "int64")
    program = graph.compile(y=nnc.scatter_update(y, [2, 1, 0], y))
    assert program(x=[1, 2, 3])["y"].tolist() == [-3, -2, -1]


def test_a_long_accumulation_does_not_hold_all_its_terms(graph, x):
    y = x
    for row in range(40):
        y = y + nnc.scatter_add(x, [row], 1)
    assert peak_tensors(graph, x, y=y) <= 10


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_round_after_each_node(graph, dtype):
    y = graph.input("x", (), dtype)
    for _ in range(64):
        y = y + 2.0**-12
    assert graph.compile(y=y)(x=1)["y"] == 1


@pytest.mark.parametrize("first", nnc.NUMBERS)
def test_mixed_types_fuse_to_the_same_bits(graph, first):
    inputs, outputs = [], {}
    for dtype in (first, "int8", "uint16", "uint64", "float32"):
        symbol = graph.input(dtype + str(len(inputs)), (2, 70), dtype)
        inputs.append(
            (symbol, (np.arange(140).reshape(2, 70) * 3 - 100).astype(NUMPY_DTYPES[dtype]))
        )
        y = -(inputs[0][0] * symbol + 7)
        outputs |= {f"y{len(inputs)}": y / symbol, f"sum{len(inputs)}": nnc.reduce_sum(y, 1)}
    program = graph.compile(**outputs)
    results = program(**dict(zip(program.inputs, (array for _, array in inputs), strict=True)))
    for name, expected in node_by_node(graph, inputs, outputs).items():
        assert_same_bits(results[name], expected, name)


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 4, 5), (1, 1, 5), (3, 1, 1), (1, 0, 5)])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), ()])
def test_the_gradient_of_a_sum_over_dropped_axes(graph, shape, axes):
    x = graph.input("x", shape, "float64")
    total = nnc.reduce_sum(x * x, axes)
    array = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    dx = graph.compile(dx=graph.gradients(total * total, x))(x=array)["dx"]
    np.testing.assert_array_equal(dx, 4 * array * (array**2).sum(axes, keepdims=True), strict=True)


def test_a_plan_needs_sizes(graph):
    program = graph.compile(y=-graph.input("x", ("n",), "int16"))
    plan = program.plan({"x": (5,)})
    assert (plan.output_bytes, plan.peak_bytes, plan.stages[0].shape) == (10, 10, (5,))
    with pytest.raises(nnc.ShapeError, match=r"input x: .* needs a size in place of 'n'"):
        program.plan()


@pytest.mark.parametrize("shape", [(6, 20), (2, 3, 20), (120,)])
def test_a_reshape_does_not_split_a_sweep(graph, shape):
    x, z = graph.input("x", (3, 2, 20), "float32"), graph.input("z", shape, "float32")
    bias, row = np.float32(range(20)), np.float32(range(shape[-1]))
    outputs = [
        nnc.reshape(nnc.ewexp(x) * x, shape=shape) * z + row,
        nnc.reshape(x + bias, shape=shape) * z + 1,
        nnc.reduce_sum(nnc.reshape(-nnc.reshape(x * 2, shape=(-1, 8)), shape=shape) * z, -1),
    ]
    arrays = [np.random.default_rng(0).random(s.shape, np.float32) for s in (x, z)]
    for y in outputs:
        program = graph.compile(y=y)
        assert len([kind for kind, _ in stages(program) if kind != "view"]) == 1
        expected = node_by_node(graph, zip((x, z), arrays, strict=True), {"y": y})
        for order in "CF":
            (result,) = program.run(*(array.copy(order) for array in arrays))
            assert_same_bits(result, expected["y"])


def test_large_sweeps_that_share_nothing_run_apart(graph, x):
    a, b = (nnc.scatter_add(x, [row], 1) * x.shape[0] for row in (0, 1))
    outputs = {"a": nnc.scatter_add(a + 1, [0], 1), "b": nnc.scatter_add(b + 1, [0], 1)}
    assert [kind for kind, _ in stages(graph.compile(**outputs))].count("fused") == 2
    assert peak_tensors(graph, x, **outputs) == 2


def test_a_widened_value_is_not_stored(graph, x):
    wide = nnc.cast(x, dtype="float64")
    y = nnc.reduce_sum((wide - nnc.reduce_sum(wide)) * wide)
    assert peak_tensors(graph, x, y=y) == 0
