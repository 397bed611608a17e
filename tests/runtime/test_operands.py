"""Lists, array subclasses, and pandas and xarray data as operands."""

import collections
import warnings

import numpy as np
import pytest
from sample_tensors import assert_same_bits

import nnc
from nnc.runtime.tensors import device_of

MASKED = np.ma.array([1.0, 9.0], mask=[False, True])


class Metres(np.ndarray):
    def __array_ufunc__(self, *_, **__):
        return NotImplemented


@pytest.mark.parametrize("name", ["scatter_update", "scatter_add", "scatter_sub", "scatter_mul"])
@pytest.mark.parametrize("updates", [[300], (-1,), range(256, 257), [np.int64(300)], [2**63]])
def test_a_list_must_fit_a_scatters_target(name, updates):
    target = np.uint8([1, 2])
    for operand in (target, nnc.Graph().input("x", (2,), "uint8")):
        with pytest.raises(nnc.NumberRangeError, match=r"input updates: .* does not fit uint8"):
            nnc.execute(name, [operand, [0], updates])
    assert nnc.execute(name, [target, [], []])[0].tolist() == [1, 2]
    assert nnc.scatter_update(target, [0, 1], [255, 0]).tolist() == [255, 0]


@pytest.mark.parametrize(
    "operand",
    [
        [[0.0, 0.0], MASKED],
        ([[0.0, 0.0]], [MASKED]),
        [1.0, np.ma.masked],
        [collections.deque([MASKED])],
    ],
)
def test_a_masked_array_is_refused_anywhere_in_a_list(operand):
    with pytest.raises(nnc.DTypeError, match="input x: masked"):
        nnc.reduce_sum(operand)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless += [endless, endless]
    with pytest.raises(nnc.LimitError):
        nnc.ewneg(endless)


def test_kernels_get_plain_arrays():
    @nnc.register_command(inputs="x", outputs="y", registry=nnc.Registry())
    def square():
        """y = x * x."""

    @nnc.register_backend(square)
    def _(inputs, outputs):
        outputs[0][...] = inputs[0]
        outputs[0][...] = outputs[0] * inputs[0]

    with warnings.catch_warnings(action="ignore"):
        x, y = np.matrix([[1.0, 2], [3, 4]]), np.matrix(np.zeros((2, 2)))
    assert square(x, out=y) is y
    assert square(x).tolist() == y.tolist() == [[1, 4], [9, 16]]


def test_a_subclass_with_its_own_arithmetic_is_refused():
    x = np.ones(2).view(Metres)
    for call in (
        lambda: nnc.ewneg(x),
        lambda: nnc.ewneg([[1.0, 2.0], x]),
        lambda: nnc.ewneg([1.0, 2.0], out=x),
        lambda: nnc.Graph().constant(x),
    ):
        with pytest.raises(nnc.DTypeError, match=r"Metres has arithmetic .* np.asarray"):
            call()


def test_pandas_data_is_taken_as_its_values():
    pd = pytest.importorskip("pandas")
    series = pd.Series(np.float32([1, 2]), index=[5, 3])
    mixed = pd.DataFrame({"a": pd.array([1, 2], "Int8"), "b": series.values, "c": [True, False]})
    for operand, expected in [
        (series, np.float32([1, 2])),
        ([series, series], np.float32([[1, 2], [1, 2]])),
        (series.index, np.int64([5, 3])),
        (pd.Series([2**62 + 1], dtype="Int64"), np.int64([2**62 + 1])),
        (pd.Series([1.0, np.nan]), np.array([1, np.nan])),
        (pd.DataFrame(np.eye(2, 3)), np.eye(2, 3)),
        (mixed, np.float32([[1, 1, 1], [2, 2, 0]])),
    ]:
        assert_same_bits(nnc.ewprod(operand, 1), expected)
    for operand, cause in [
        (pd.Series([1, None], dtype="Int64"), "the Series has missing values"),
        (mixed.assign(d=pd.array([1.5, None], "Float64")), "column 'd' has missing values"),
        (mixed.assign(name=["x", "y"]), "column 'name' holds"),
        (pd.Series(pd.to_datetime([0])), "holds datetime64"),
    ]:
        with pytest.raises(nnc.DTypeError, match=f"input x: .*{cause}"):
            nnc.ewneg(operand)
    with pytest.raises(nnc.DTypeError, match="output y"):
        nnc.ewneg(series, out=series)


def test_xarray_data_is_taken_as_its_values():
    xr = pytest.importorskip("xarray")
    x = xr.DataArray(np.float32([1, 2]), dims="t")
    assert_same_bits(nnc.ewsum(x, x.variable), np.float32([2, 4]))
    graph = nnc.Graph()
    program = graph.compile(y=nnc.ewsum(graph.input("x", (2,), "float32"), x))
    assert_same_bits(program(x=x)["y"], np.float32([2, 4]))
    with pytest.raises(nnc.DTypeError, match="input x: a Dataset"):
        nnc.ewneg(x.to_dataset(name="x"))
    pytest.importorskip("dask")
    assert_same_bits(nnc.ewsum(x.chunk(1), x).compute(), np.float32([2, 4]))


def test_a_call_has_the_device_of_its_tensors():
    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

    assert (device_of([1.0, None]), device_of([np.ones(1)])) == ("cpu", "cpu")
    assert device_of([OnGpu(), 2]) == "cuda"
    with pytest.raises(nnc.TensorError, match="cpu and cuda"):
        device_of([OnGpu(), np.ones(1)])
