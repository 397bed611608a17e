"""Commands that treat rows apart run block by block, and sums over rows add up across blocks."""

import os
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from sample_tensors import assert_same_bits

import nnc
from nnc.registry.catalog import BUILTIN
from nnc.verify.strategies import cases

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 4, 6)).astype("float32")
W = RNG.normal(size=(6, 5)).astype("float32")
LABELS = RNG.integers(0, 5, (12, 4))


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def by_rows(array, rows=(5, 0, 1, 6)):
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


APART = {
    "gemm": lambda x: nnc.gemm(x, W, W[0]),
    "softmax": lambda x: nnc.softmax(x),
    "layer_norm": lambda x: nnc.layer_norm(x, W[:, 0]),
    "attention": lambda x: nnc.scaled_dot_product_attention(x, x, x, is_causal=True),
    "convolution": lambda x: nnc.max_pool(nnc.convolution(x, X[:2, :, :3]), kernel_shape=2),
    "reductions": lambda x: (
        nnc.cumsum(nnc.reduce_max(x, 1), 1) / nnc.reduce_mean(x, (1, 2))[:, None]
    ),
    "reshape": lambda x: nnc.reshape(nnc.gemm(nnc.reshape(x, shape=(-1, 6)), W), shape=(12, 20)),
    "movement": lambda x: nnc.concat(nnc.transpose(x[:, 1:], (2, 0, 1)), X.T[:, :3].mT, axis=0),
    "pairs": lambda x: nnc.gemm(x[:, 0], nnc.transpose(x[:, 1])),
    "lookup": lambda x: nnc.index_select(W, nnc.argmax(x, 2)),
}


@pytest.mark.parametrize("name", APART)
def test_rows_have_the_bits_of_a_call_on_the_whole(name):
    function = nnc.jit(APART[name])
    lazy, expected = function(by_rows(X)), function(X)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert lazy.npartitions >= 4
    assert_same_bits(lazy.compute(), expected)


@pytest.mark.parametrize(
    "command", [c for c in BUILTIN.commands() if not c.elementwise], ids=lambda c: c.name
)
@settings(max_examples=3, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(data=st.data())
def test_any_command_on_any_chunks_is_right_or_refused(command, data):
    case = data.draw(cases(command))
    slots = [slot for slot, x in enumerate(case.inputs) if getattr(x, "ndim", 0)]
    if not slots or not isinstance(case.outputs, int):
        return
    inputs = [
        np.clip(np.nan_to_num(x), -4, 4).astype("float64")
        if getattr(x, "dtype", "") in nnc.FLOATS
        else x
        for x in case.inputs
    ]
    slot = data.draw(st.sampled_from(slots))
    axis = data.draw(st.integers(0, inputs[slot].ndim - 1))
    lazy = [*inputs[:slot], da.from_array(inputs[slot], chunks={axis: 2}), *inputs[slot + 1 :]]
    expected = nnc.execute(command, inputs, case.outputs, **case.params)
    try:
        results = nnc.execute(command, lazy, case.outputs, **case.params)
    except nnc.Error as error:
        assert "rechunk" in str(error)  # noqa: PT017
        return
    for actual, wanted in zip(dask.compute(*results), expected, strict=True):
        if wanted is not None:
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            tolerance = 1e-9 if wanted.dtype == "float64" else 1e-2
            np.testing.assert_allclose(actual.astype("f8"), wanted.astype("f8"), tolerance, 1e-9)


def test_sums_across_blocks_are_in_float64():
    x = da.from_array(np.float32([[1e8], [1], [-1e8], [1]]), chunks=2)
    assert_same_bits(nnc.reduce_sum(x).compute(), np.float32(2))
    assert_same_bits(nnc.reduce_mean(x, 0).compute(), np.float32([0.5]))
    (gradient,) = nnc.execute("ewsum_backward", [x, nnc.TensorSpec((1,), "float32"), None])
    assert_same_bits(gradient.compute(), np.float32([2]))
    halves = da.from_array(np.float16([6e4, 6e4, -6e4, -5e4]), chunks=2)
    assert_same_bits(nnc.gemm(halves, np.ones(4, "float16")).compute(), np.float16(1e4 + 16))
    assert_same_bits(
        nnc.reduce_sum(da.full(1000, 200, chunks=7, dtype="u1")).compute(), np.uint64(2e5)
    )


def test_results_broadcast_in_dasks_own_operations():
    x = by_rows(X, (4, 4, 4))
    mean = nnc.reduce_mean(x, 0, keepdims=True)
    assert_same_bits((x - nnc.ewneg(mean)).compute(), X + mean.compute())
    assert_same_bits((x * nnc.ewneg(da.from_array(X[:1]))).compute(), X * -X[:1])


def loss(weights, x, labels):
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    scores = np.tanh(x @ weights["w"] + weights["b"]) + weights["table"][labels]
    return nnc.softmax_crossentropy(scores, labels).mean() + (weights["w"] ** 2).sum()


WEIGHTS = {"w": W, "b": W[0], "table": W[1:]}


def assert_step_agrees(actual):
    value, gradients = nnc.value_and_grad(loss)(WEIGHTS, X, LABELS)
    np.testing.assert_allclose(actual[0], value, rtol=1e-6)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(actual[1][name], gradient, rtol=1e-5, atol=1e-6, strict=True)


def test_value_and_grad_is_data_parallel():
    lazy = nnc.value_and_grad(loss)(WEIGHTS, by_rows(X), by_rows(LABELS, (4, 4, 4)))
    assert isinstance(lazy[1]["w"], da.Array)
    assert_step_agrees(dask.compute(*lazy))


def test_a_gradient_takes_memory_for_a_few_blocks():
    x = da.random.default_rng(0).random((100 * 4096, 6), chunks=(4096, 6), dtype="float32")
    tracemalloc.start()
    lazy = nnc.value_and_grad(lambda w, x: np.mean((x @ w) ** 2))(W, x)
    dask.compute(*lazy)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_on_a_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")

    def dies_once(block):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return block
        os._exit(1)

    x = by_rows(X).map_blocks(dies_once, meta=X[:0])
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        lazy = nnc.value_and_grad(loss)(WEIGHTS, x, by_rows(LABELS))
        assert_step_agrees(dask.compute(*lazy, scheduler=client))
        keys = da.arange(8.0, chunks=3)
        many, one = dask.persist(keys[keys > 2], keys[keys == 1], scheduler=client)
        assert nnc.ewsub(many, one).compute(scheduler=client).tolist() == [2, 3, 4, 5, 6]
    assert (tmp_path / "died").exists()
