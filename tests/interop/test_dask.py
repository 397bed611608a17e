"""Dask arrays in, lazy Dask arrays out, with the bits of a call on whole arrays."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from fresh_process import run_interpreter, run_python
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


def declared(registry, name="shift"):
    declare = nnc.register_command(
        inputs="x", outputs="y", name=name, elementwise=True, registry=registry, replace=True
    )
    return declare(lambda: None)


def adding(amount):
    return lambda x, y: np.add(x[0], amount, out=y[0])


@pytest.mark.parametrize("pickled", [False, True])
def test_a_lazy_result_keeps_the_kernel_that_it_was_made_with(pickled):
    x, registry, lazy = da.from_array(A, chunks=5), nnc.Registry(), []
    for amount in range(8):
        if amount % 2 == 0:
            command = declared(registry)
        nnc.register_backend(command, replace=True)(adding(amount))
        lazy.append(command(x))
        assert command(x).name == lazy[-1].name
    if pickled:
        lazy = pickle.loads(pickle.dumps(lazy))
    for amount, actual in enumerate(dask.compute(*lazy)):
        assert_same_bits(actual, A + np.float32(amount))


def test_what_a_kernel_closes_over_is_part_of_the_name():
    x, command, amount = da.from_array(A, chunks=5), declared(nnc.Registry()), np.float32([1])
    nnc.register_backend(command)(adding(amount))
    first = command(x).persist()
    amount += 1
    assert_same_bits((command(x) - first).compute(), (A + 2) - (A + 1))


def test_a_users_kernel_for_a_built_in_command():
    run_python("""
        import dask, dask.array as da, nnc, numpy as np, pickle
        x = da.arange(4.0, chunks=2)
        before = nnc.ewneg(x)
        nnc.register_backend("ewneg", priority=1)(lambda x, y: np.copyto(y[0], 7))
        both = before, nnc.ewneg(x)
        for pair in (both, pickle.loads(pickle.dumps(both))):
            assert [y[1] for y in dask.compute(*pair)] == [-1, 7]
    """)


def test_names_of_built_in_work_are_the_same_in_every_process():
    script = """
        import dask.array as da, nnc, numpy as np
        x = da.arange(12.0, chunks=4)
        for y in (nnc.ewsum(x, 0.5, np.ones(12)), nnc.reduce_sum(nnc.reshape(x, shape=(6, 2)), 0)):
            print(sorted(y.dask.layers))
    """
    assert run_python(script, PYTHONHASHSEED="1") == run_python(script, PYTHONHASHSEED="2")


def test_commands_of_the_main_script_on_the_process_scheduler(tmp_path):
    (tmp_path / "main.py").write_text("""
import dask.array as da, nnc, numpy as np

if __name__ == "__main__":
    @nnc.register_command(inputs="x", outputs="y", elementwise=True)
    def twice():
        return nnc.needs("x", gives="y")

    @nnc.register_backend(twice)
    def kernel(inputs, outputs):
        np.multiply(inputs[0], 2, out=outputs[0])

    @nnc.define(derivative=lambda g: g)
    def odd(x):
        return nnc.twice(x) + 1

    y = odd(nnc.twice(da.arange(4.0, chunks=2)))
    print(y.compute(scheduler="processes", num_workers=1).tolist())
""")
    assert run_interpreter("main.py", cwd=tmp_path) == "[1.0, 5.0, 9.0, 13.0]\n"


@pytest.mark.parametrize("chunks", [(3, 3), (3, 10), (10, 10)])
@pytest.mark.parametrize("least", [0, 7, 9])
def test_an_unknown_size_that_turns_out_to_be_1_broadcasts(chunks, least):
    keys = np.arange(10)
    many, one = (da.from_array(A, chunks=(n, 4)) for n in chunks)
    many, one = (
        many[da.from_array(keys, chunks[0]) >= least],
        one[da.from_array(keys, chunks[1]) == 2],
    )
    assert_same_bits(nnc.ewsub(many, one).compute(), A[least:] - A[2])
    assert_same_bits(nnc.ewsub(one, many).compute(), A[2] - A[least:])
    if chunks[1] == 10:
        assert_same_bits(nnc.ewsub(da.from_array(B, chunks[0]), one).compute(), B - A[2])


def test_unknown_sizes_that_do_not_broadcast_say_so():
    x = da.arange(8.0, chunks=4)
    whole = x.rechunk(-1)
    for other in (x[x > 5], whole[whole > 3]):
        with pytest.raises(nnc.ShapeError, match="compute_chunk_sizes"):
            nnc.ewsum(x[x > 0], other).compute()


def test_an_xarray_that_wraps_a_dask_array_stays_lazy():
    xarray = pytest.importorskip("xarray")
    labelled = xarray.DataArray(da.from_array(A, chunks=4))
    assert_lazy(nnc.ewneg(labelled), -A)
    graph, y, *_ = with_gradients()
    assert_lazy(graph.compile(y=y)(a=labelled, b=B)["y"], graph.compile(y=y)(a=A, b=B)["y"])


def test_refusals_come_at_the_call():
    x = da.from_array(A, chunks=4)
    graph, y, da_, _ = with_gradients(b_shape=(1, 6))
    program = graph.compile(y=y, da=da_)
    assert_program(program, a=x, b=B[:1])
    for call, error, message in [
        (lambda: nnc.svd(x), nnc.ArgumentError, "svd_forward: .*axis 0 of input x apart"),
        (lambda: nnc.reduce_max(x, 1), nnc.ArgumentError, "axis 1 of input x apart"),
        (lambda: nnc.cumsum(x, 0), nnc.ArgumentError, "rechunk that axis"),
        (lambda: nnc.gemm(x.T, x, B[0]), nnc.ArgumentError, "axis 1 of input a apart"),
        (lambda: nnc.reduce_mean(x[x > 1]), nnc.ShapeError, "compute_chunk_sizes"),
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
