"""However tensors overlap, the result is as if the inputs had been copied first."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    any_bits,
    assert_same_bits,
    assert_written,
    dtypes,
    floats,
    generators,
    lay_out,
    layouts,
    ordinary,
    shapes,
    small_shapes,
)
from valid_calls import DIFFERENTIABLE, ELEMENTWISE, SCATTERS, forward_calls

import nnc


def place(rng, memory, like, others):
    """A view of `memory` with the shape and type of `like`: anywhere, or as one of `others` is."""
    twins = [x for x in others if (x.shape, x.dtype) == (like.shape, like.dtype)]
    if twins and rng.random() < 0.3:
        twin = twins[rng.integers(len(twins))]
        return twin if rng.random() < 0.5 else twin[...]
    unit = like.itemsize if rng.random() < 0.8 else 1
    strides, step = [0] * like.ndim, like.itemsize * int(rng.integers(1, 3))
    for axis in rng.permutation(like.ndim):
        strides[axis] = step * int(rng.choice([1, 1, -1]))
        step *= max(like.shape[axis], 1)
    if rng.random() < 0.15:
        strides = [unit * int(rng.integers(-6, 7)) for _ in strides]
    lowest = sum(min(s * max(n - 1, 0), 0) for n, s in zip(like.shape, strides, strict=True))
    offset = unit * int(rng.integers(12)) - lowest
    return np.ndarray(like.shape, like.dtype, memory, offset, strides)


def addresses(view):
    """The address of each byte of each element."""
    found = view.ctypes.data + np.arange(view.itemsize)
    for size, stride in zip(view.shape, view.strides, strict=True):
        found = np.add.outer(np.arange(size) * stride, found)
    return found.ravel()


def assert_as_if_copied(rng, name, inputs, params):
    """Move the call's operands and outputs into one piece of memory, and run it there."""
    command, placed = nnc.get_command(name), []
    results = nnc.execute(name, inputs, **params)
    largest = max(8 * int(np.prod(np.maximum(x.shape, 1))) for x in (*inputs, *results[:1]))
    memory = any_bits(rng, 16 * largest + 2048, "uint8")
    indices = 1 + command.is_backward if name.startswith("scatter") else None
    for slot, x in enumerate(inputs):
        placed.append(x if slot == indices else place(rng, memory, x, placed))
    outputs = []
    for y in results:
        others = [x for x in placed if x.base is memory] + [x for x in outputs if x is not None]
        outputs.append(None if y is None else place(rng, memory, y, others))

    before = memory.copy()
    expected = nnc.execute(name, [x.copy() for x in placed], **params)
    written = [addresses(y) for y in outputs if y is not None]
    if nnc.Flags.PASSTHROUGH in command.flags:
        distinct = {(y.shape, a.tobytes()): a for y, a in zip(outputs, written, strict=True)}
        written = list(distinct.values())
    written = np.concatenate(written) - memory.ctypes.data
    if len(np.unique(written)) < len(written):
        with pytest.raises(nnc.TensorError, match=f"{command.name}: output .* overlaps"):
            nnc.execute(name, placed, outputs, **params)
    else:
        nnc.execute(name, placed, outputs, **params)
        for output, y in zip(outputs, expected, strict=True):
            if y is not None:
                assert_same_bits(output, y)
        before[written] = memory[written]
    assert np.array_equal(memory, before)


SIZES = small_shapes | st.sampled_from([(300,), (9001,), (70, 70), (3, 1100), (17, 17, 17)])


@pytest.mark.parametrize("name", sorted({*DIFFERENTIABLE, *SCATTERS}))
@settings(max_examples=50)
@given(data=st.data(), rng=generators)
def test_forward_commands(name, data, rng):
    dtype = data.draw(floats if name == "scatter_div" else dtypes)
    call = data.draw(forward_calls(name, dtype, SIZES))
    assert_as_if_copied(rng, name, call.inputs, call.params)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@settings(max_examples=50)
@given(data=st.data(), dtype=floats, rng=generators)
def test_backward_commands(name, data, dtype, rng):
    call = data.draw(forward_calls(name, dtype, SIZES))
    y = call.run()
    assert_as_if_copied(rng, f"{name}_backward", [y, *call.inputs, y], call.params)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("name", ELEMENTWISE)
@settings(max_examples=25)
@given(data=st.data(), dtype=floats, rng=generators)
def test_in_place_equals_out_of_place(name, direction, data, dtype, rng):
    call = data.draw(forward_calls(name, dtype, shapes, any_bits))
    slots = call.inputs
    if direction == "backward":
        slots = [any_bits(rng, call.run().shape, dtype), *slots, call.run()]
    expected = nnc.execute(f"{name}_{direction}", slots)
    slots = [lay_out(x, data.draw(layouts)) for x in slots]
    free, outputs = data.draw(st.permutations(range(len(slots)))), []
    for y in expected:
        slot = next((slot for slot in free if slots[slot].shape == y.shape), None)
        free = [other for other in free if other != slot]
        outputs.append(lay_out(y, "c") if slot is None else slots[slot])
    nnc.execute(f"{name}_{direction}", slots, outputs)
    for output, y in zip(outputs, expected, strict=True):
        assert_written(output, y)


@pytest.mark.parametrize("shift", [1, -1, 5000, -5000])
def test_shifted_views_on_threads(shift):
    x = ordinary(np.random.default_rng(0), 300_000, "float32")
    low, high = x[: -abs(shift)], x[abs(shift) :]
    expected = low - high
    assert_same_bits(nnc.ewsub(low, high, out=high if shift > 0 else low), expected)


def test_the_same_memory_as_another_type():
    x = np.arange(5000, dtype=np.int64)
    assert_same_bits(nnc.ewsqrt(x, out=x.view(np.float64)), np.sqrt(np.arange(5000)))
    x = np.arange(5000.0)
    assert_same_bits(nnc.ewneg(x, out=x.view(x.dtype.newbyteorder())), -np.arange(5000.0))


def test_a_row_broadcast_over_its_own_matrix():
    x = np.arange(60_000.0).reshape(200, 300)
    expected = x - x[0] - x[1, 1]
    nnc.ewsub(x, np.broadcast_to(x[0], x.shape), out=x)
    assert_same_bits(nnc.ewsub(x, x[1, 1, ...], out=x), expected + 1)


def test_a_scatter_into_its_own_indices():
    x = np.array([1, 2, 0, 1])
    assert nnc.scatter_add(x, x, x, out=x).tolist() == [1, 4, 2, 1]


def test_passthrough_outputs_may_be_one_tensor():
    g, out = np.arange(3.0), np.zeros(3)
    nnc.execute("ewsum_backward", [g], [g, out, g, out[...]])
    assert g.tolist() == out.tolist() == [0, 1, 2]
    with pytest.raises(nnc.TensorError, match="overlaps"):
        nnc.execute("ewsum_backward", [g], [out, out[::-1]])


@pytest.mark.parametrize("count", [3, 40, 200])
def test_many_interleaved_outputs(count):
    g, out = np.arange(4.0), np.zeros((5, count))
    for clash in (out[1:, 0], out[0, count - 1 :: -1][:1], out[:4, 1][::-1]):
        with pytest.raises(nnc.TensorError, match="overlaps"):
            nnc.execute("ewsum_backward", [g], [*out[:4].T, clash])
    with pytest.raises(nnc.TensorError, match="overlaps"):
        nnc.execute("ewsum_backward", [g], [out.ravel()[k::count][:4] for k in range(count + 1)])
    assert not out.any()
    out[1:, 2] = g
    nnc.execute("ewsum_backward", [out[1:, 2]], list(out[:4].T))
    assert (out[:4] == g[:, None]).all()


@settings(max_examples=200)
@given(rng=generators, count=st.integers(2, 6), width=st.integers(1, 3), pitch=st.integers(4, 24))
def test_windows_on_one_matrix(rng, count, width, pitch):
    """Windows may run over the end of a row, so they can meet where their columns seem not to."""
    memory = ordinary(rng, 12 * pitch, "float64")

    def window():
        start = int(rng.integers(6 * pitch))
        view = memory[start : start + 3 * pitch].reshape(3, pitch)[:, :width]
        return view[:: rng.choice([1, -1])]

    slots, outputs = [window() for _ in range(count + 2)], [window() for _ in range(count)]
    expected = nnc.execute("ewprod_backward", slots)
    written = np.concatenate(list(map(addresses, outputs)))
    if len(np.unique(written)) < len(written):
        with pytest.raises(nnc.TensorError, match="overlaps"):
            nnc.execute("ewprod_backward", slots, outputs)
    else:
        assert_same_bits(nnc.execute("ewprod_backward", slots, outputs), expected)
