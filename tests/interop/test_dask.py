"""Dask arrays in, lazy Dask arrays out, with the bits of a call on whole arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import loaded, model, node, tensor
from sample_tensors import assert_same_bits, dtypes, spec
from valid_calls import ELEMENTWISE, forward_calls

import nnc

A = np.random.default_rng(0).uniform(0.5, 2, (10, 6)).astype("float32")
B = A[::-1].copy()


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_lazy(actual, expected):
    """Also holds what the array says of itself against the blocks that it gives."""
    assert isinstance(actual, da.Array)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_same_bits(actual.compute(), expected)
    if actual.ndim:
        last = actual.blocks[(-1,) * actual.ndim]
        assert last.compute().shape == last.shape


def assert_program(program, **inputs):
    actual = program(**inputs)
    expected = program(**dask.compute(inputs)[0])
    assert list(actual) == list(expected)
    for name in expected:
        assert_lazy(actual[name], expected[name])


def with_gradients(a_shape=("n", 6), b_shape=("n", 6)):
    graph = nnc.Graph()
    a, b = graph.input("a", a_shape, "float32"), graph.input("b", b_shape, "float32")
    y = nnc.ewlog(nnc.ewexp(a) + b) / b
    return graph, y, *graph.gradients(y, [a, b])


@pytest.mark.parametrize("name", ELEMENTWISE)
@settings(max_examples=25)
@given(data=st.data())
def test_functions_with_any_shapes_types_and_chunks(name, data):
    call = data.draw(forward_calls(name, data.draw(dtypes)))
    operands = list(call.inputs)
    slots = st.sets(st.integers(0, len(operands) - 1), min_size=1, max_size=3)
    for slot in data.draw(slots):
        chunks = [data.draw(st.integers(2, 4)) for _ in operands[slot].shape]
        operands[slot] = da.from_array(operands[slot], chunks=chunks)
    assert_lazy(nnc.function(name)(*operands), call.run())


def test_numbers_stay_weak_and_none_is_ones():
    x = da.from_array(A.astype("float16"), chunks=4)
    assert_lazy(nnc.ewprod(x, 0.1, [3]), nnc.ewprod(x.compute(), 0.1, [3]))
    assert_lazy(nnc.ewprod(x, 0.1), nnc.ewprod(x.compute(), 0.1))
    assert_lazy(nnc.ewdiv(None, x), nnc.ewdiv(None, x.compute()))


def test_nothing_runs_until_it_is_asked_for_and_then_only_its_blocks():
    seen = []
    source = da.from_array(A, chunks=(5, 3)).map_blocks(
        lambda x: seen.append(x) or x, meta=A[:0, :0]
    )
    graph, y, da_, db = with_gradients()
    results = graph.compile(y=y, da=da_, db=db)(a=nnc.ewneg(source), b=B)
    assert not seen
    assert results["y"].chunks == source.chunks
    dask.compute([result[:5, :3] for result in results.values()])
    assert len(seen) == 1


def test_an_array_far_larger_than_memory():
    y = nnc.ewsum(nnc.ewexp(da.zeros((10**7, 10**6), chunks=(10**4, 10**6), dtype="f4")), 1)
    assert (y.shape, y.dtype, y.npartitions) == ((10**7, 10**6), "float32", 1000)


def test_an_operand_in_memory_counts_as_it_was_at_the_call():
    graph, y, *_ = with_gradients()
    program, b, a = graph.compile(y=y), B.copy(), da.from_array(A, chunks=4)
    total, y = nnc.ewsum(a, b), program(a=a, b=b)["y"]
    b[...] = 0
    assert_lazy(total, A + B)
    assert_lazy(y, program(a=A, b=B)["y"])


def test_unknown_sizes_and_empty_chunks():
    x = da.from_array(A[:, 0], chunks=3)
    chosen, expected = x[x > 1], A[:, 0][A[:, 0] > 1]
    assert_same_bits(nnc.ewprod(chosen, chosen, [2]).compute(), nnc.ewprod(expected, expected, [2]))
    with pytest.raises(nnc.ShapeError, match="compute_chunk_sizes"):
        nnc.ewsum(chosen, expected)
    with pytest.raises(nnc.ShapeError, match="cannot align"):
        nnc.ewsum(chosen, x.rechunk(5)[x.rechunk(5) > 1])
    row = da.from_array(A[:1], chunks=((0, 1), (6,)))
    assert_lazy(nnc.ewsub(da.from_array(A, chunks=4), row), A - A[:1])


@pytest.mark.parametrize(
    ("command", "slots", "outputs"),
    [
        ("ewdiv_backward", [A, B, A, A], None),
        ("ewdiv_backward", [None, spec(A), B, A], None),
        ("ewsub_backward", [A, spec(A), spec(A)], 0b10),
        ("ewsum_backward", [A[:1], spec(A), None], 1),
        ("ewsum_backward", [A[0], spec(A), None], 1),
        ("ewsum_backward", [A[None], spec(A), None], 1),
    ],
)
def test_backward_commands_that_sum_nothing(command, slots, outputs):
    lazy = [da.from_array(x, chunks=4) if isinstance(x, np.ndarray) else x for x in slots]
    pairs = zip(
        nnc.execute(command, lazy, outputs), nnc.execute(command, slots, outputs), strict=True
    )
    for actual, expected in pairs:
        if expected is None:
            assert actual is None
        else:
            assert_lazy(actual, expected)


@pytest.mark.parametrize("shape", [("n", 6), (10, 6)])
def test_a_program_with_gradients(shape):
    graph, y, da_, db = with_gradients(shape, shape)
    program = graph.compile(y=y, da=da_, db=db)
    assert_program(program, a=da.from_array(A, chunks=(3, 4)), b=da.from_array(B, chunks=(9, 1)))
    assert_program(program, a=A.tolist(), b=da.from_array(B, chunks=4))


def test_constants_other_shapes_and_work_on_arrays_in_memory():
    graph = nnc.Graph()
    x, w = graph.input("x", (10, 6), "float32"), graph.input("w", ("k", 6), "float32")
    v, scale = graph.input("v", ("m",), "float64"), graph.input("scale", (), "float32")
    graph.input("unused", (), "int8")
    mean = nnc.reduce_sum(w, axes=0) / nnc.size(w, dtype="float32")
    y = (x * B - mean) * scale * np.float32(0.3) + B[:, :1]
    program = graph.compile(y=y, again=y, same=x, mean=mean, c=graph.constant(2), z=nnc.ewexp(v))
    lazy = {"x": da.from_array(A, chunks=(3, 4)), "v": da.arange(7.0, chunks=2)}
    assert_program(program, **lazy, w=A[:3], scale=0.1)
    assert_program(program, **lazy, w=A[:3], scale=da.from_array(A, chunks=4).max())


def test_a_program_10000_nodes_deep_is_one_task_for_each_block():
    graph = nnc.Graph()
    y = graph.input("x", ("n", 6), "float32")
    for _ in range(10_000):
        y = y + 1
    y = graph.compile(y=y)(x=da.zeros((4, 6), chunks=(2, 6), dtype="float32"))["y"]
    assert len(y.dask) <= 3 * y.npartitions
    assert_lazy(y, np.full((4, 6), 10_000, "float32"))


def test_a_loaded_model_whose_axes_are_an_input(tmp_path):
    nodes = [node("ReduceSum", ["w", "axes"], ["s"]), node("Div", ["x", "s"], ["y"])]
    inputs = [tensor("x", (10, 6)), tensor("axes", (1,), "int64")]
    program = loaded(tmp_path, model(nodes, inputs, [tensor("y", (10, 6))], w=B))
    for axis in (0, 1):
        assert_program(program, x=da.from_array(A, chunks=4), axes=np.int64([axis]))


def scaling(sign):
    command = nnc.register_command(
        inputs="x",
        outputs="y",
        name="scale",
        elementwise=True,
        params={"by": nnc.Param(float)},
        registry=nnc.Registry(),
    )(lambda: None)
    nnc.register_backend(command)(lambda x, y, by: np.multiply(x[0], sign * by, out=y[0]))
    return nnc.function(command)


def test_only_equal_calls_share_their_tasks():
    x = da.from_array(A, chunks=5)
    assert nnc.ewsum(x, 1).name == nnc.ewsum(x, 1).name
    up, down = scaling(1), scaling(-1)
    factors = [2.0, 4.0, 0.0, -0.0, np.float32(2), np.float32(4), B, A]
    lazy = [up(x, by=2), up(x, by=4), down(x, by=2), *(nnc.ewprod(x, f) for f in factors)]
    expected = [A * 2, A * 4, A * -2, *(A * factor for factor in factors)]
    for actual, wanted in zip(dask.compute(*lazy), expected, strict=True):
        assert_same_bits(actual, wanted)


def test_refusals_come_at_the_call():
    x = da.from_array(A, chunks=4)
    graph, y, da_, db = with_gradients(b_shape=(1, 6))
    program = graph.compile(y=y, da=da_)
    assert_program(program, a=x, b=B[:1])
    for call, error, message in [
        (lambda: nnc.reduce_sum(x), nnc.ArgumentError, "reduce_sum_forward: .*not element-wise"),
        (lambda: graph.compile(db=db)(a=x, b=B[:1]), nnc.ShapeError, r"down to \(1, 6\)"),
        (lambda: nnc.ewsum(x, [1, 2]), nnc.ShapeError, "ewsum_forward: input x1"),
        (lambda: nnc.ewdiv(x, None), nnc.MaskError, "ewdiv_forward"),
        (lambda: nnc.ewneg(x > 1), nnc.DTypeError, "input x"),
        (lambda: nnc.ewneg(da.ma.masked_less(x, 1)), nnc.DTypeError, "masked"),
        (lambda: nnc.ewneg(dask.delayed(A)), nnc.DTypeError, "expected a Dask array"),
        (lambda: nnc.ewneg(x, out=A.copy()), nnc.ArgumentError, "out="),
        (lambda: nnc.ewsum(x.astype("int8"), 300), nnc.NumberRangeError, "300"),
        (lambda: program(a=x), nnc.ArgumentError, "needs input b"),
        (lambda: program(a=x, b=B[:1], c=x), nnc.ArgumentError, "no input 'c'"),
        (lambda: program(a=x.T, b=B[:1]), nnc.ShapeError, "input a"),
        (lambda: program(a=x.astype("float64"), b=B[:1]), nnc.DTypeError, "input a"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_on_a_cluster_of_processes():
    distributed = pytest.importorskip("distributed")
    graph, y, da_, db = with_gradients()
    program = graph.compile(y=y, da=da_, db=db)
    expected = [*program(a=A, b=B).values(), nnc.ewprod(A.astype("bfloat16"), 0.1, 3)]
    a, b = da.from_array(A, chunks=(3, 4)), da.from_array(B, chunks=5)
    lazy = [*program(a=a, b=b).values(), nnc.ewprod(a.astype("bfloat16"), 0.1, 3)]
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        actual = client.gather(client.compute(lazy))
        sent = client.submit(program, a=A, b=B).result()
        command = nnc.get_command("ewneg")
        (negated,) = client.submit(nnc.execute, command, [A]).result()
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_bits(ours, theirs)
    assert_same_bits(sent["db"], expected[2])
    assert_same_bits(negated, -A)
