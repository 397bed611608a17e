"""The functions, and the decisions that are remembered for each kind of call."""

import inspect
import pickle
import random
import weakref

import numpy as np
import pytest
from fresh_process import answer_of
from sample_tensors import lay_out, spec

import nnc
from nnc import TensorSpec
from nnc.runtime.dispatch import kinds


def lookalike_calls():
    """Calls that differ from each other in as little as a call can."""
    shapes = [(), (1,), (2,), (3,), (0,), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 2)]
    arrays = [np.arange(1.0, np.prod(shape) + 1).reshape(shape) for shape in shapes]
    x, matrix = arrays[2], arrays[-3]
    variants = [x.astype(dtype) for dtype in (*nnc.NUMBERS, "q", bool, complex)]
    variants += [lay_out(x, "swapped"), matrix.T, 2, 2.0, 300, True, None, [1, 2], np.float32(2)]
    variants += [spec(x), TensorSpec((2,), "float32"), TensorSpec((1,), "float64")]
    variants += [TensorSpec((2,), "float64", tag) for tag in ("NCHW", "NHWC")]
    operands = arrays + variants
    for a in operands:
        for b in operands[:: 1 if isinstance(a, np.ndarray) and a.dtype == float else 3]:
            yield "ewsum", [a, b], None, {}
            yield "ewdiv_backward", [x, a, x, b], None, {}
        for outputs in (None, 0, 1, 2, 3, True, 1.0, *([y] for y in arrays), [None, x], [x, None]):
            yield "ewsub_backward", [matrix, a], outputs, {}
            yield "ewneg", [a], outputs, {}
    for count in range(5):
        for outputs in (None, 1, 3, [x], [x, None], [x, x]):
            yield "ewsum", [x] * count, outputs, {}
            yield "ewsum_backward", [x] * count, outputs, {}
    for axes in (None, 0, 1, -1, False, True, 1.0, (), (0,), [1], (0, 1), ((0,), 1), "0", 2**64):
        for keepdims in (False, True, 0, 1):
            yield "reduce_sum", [matrix], None, {"axes": axes, "keepdims": keepdims}
        yield "reduce_sum", [matrix], None, {"keepdims": axes}
        yield "broadcast_to", [1.0], None, {"shape": axes}
    for dtype in ("int8", "int16", "uint8", np.int8, np.uint8, np.dtype("f4"), np.dtype("f8")):
        yield "size", [x], None, {"dtype": dtype}
    for backend in ("cpu", "cpu_ref", "cpu_", "", None):
        yield "ewneg", [x], None, {"backend": backend}


def outcome(name, inputs, outputs, params):
    if isinstance(outputs, list):
        outputs = [y if y is None else np.zeros_like(y) for y in outputs]
    try:
        results = nnc.execute(name, inputs, outputs, **params)
    except nnc.Error as error:
        return type(error), str(error)
    return [y if y is None else (spec(y), y.tobytes()) for y in results]


def forget_decisions():
    """Any registration does so."""
    nnc.register_command(inputs="", outputs="", name="any", registry=nnc.Registry())(lambda: None)


def test_no_call_is_mistaken_for_another():
    first_time = []
    for call in lookalike_calls():
        forget_decisions()
        first_time.append((call, outcome(*call)))
    for seed in range(3):
        for call, expected in first_time:
            assert outcome(*call) == expected, call
        random.Random(seed).shuffle(first_time)


def test_calls_that_differ_only_far_along_their_operands():
    x = [np.ones(2, np.float32)] * 1500
    for last in (np.ones(2, np.float32), np.ones(2), np.ones((3, 2), np.float32)):
        assert spec(nnc.ewsum(*x, last)) == spec(last)


@pytest.fixture
def command():
    @nnc.register_command(
        inputs="x", outputs="y", params={"tag": nnc.Param(repr, None)}, registry=nnc.Registry()
    )
    def tagged():
        """Writes nothing of note."""

    return tagged


def test_equal_parameters_of_different_kinds_reach_the_kernel_apart(command):
    seen = []
    nnc.register_backend(command)(lambda inputs, outputs, tag: seen.append(tag))
    tags = [0, 0.0, -0.0, False, "0", (0,), [0], ((), 0), ((0,),), 2**64, 2**65, -1, b"0", b"1"]
    tags += ["a" * 2000 + end for end in "xy"]
    for tag in tags * 2:
        nnc.execute(command, [1.0], tag=tag)
    assert seen == list(map(repr, tags * 2))


def test_a_new_backend_takes_over_a_remembered_call(command):
    function = nnc.function(command)
    for value, options in enumerate([{}, {"replace": True}, {"name": "other", "priority": 1}]):
        nnc.register_backend(command, **options)(lambda _, y, tag, value=value: y[0].fill(value))
        assert function(1.0) == nnc.execute(command, [1.0])[0] == value


def test_a_replaced_command_takes_over_its_function_and_names():
    code = """
        import nnc
        function = nnc.ewneg
        def calls():
            results = function(2.0), *(nnc.execute(n, [2.0])[0] for n in ("ewneg", "EWNEG"))
            return list(map(float, results))
        before = calls()
        @nnc.register_command(inputs="x", outputs="y", replace=True)
        def ewneg():
            "Fives."
        nnc.register_backend(ewneg)(lambda inputs, outputs: outputs[0].fill(5))
        answer = before, calls()
    """
    assert answer_of(code) == [[-2] * 3, [5] * 3]


def test_an_error_in_a_python_kernel_passes_through(command):
    nnc.register_backend(command)(lambda inputs, outputs, tag: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nnc.execute(command, [1.0])


def test_a_kernel_that_returns_its_result_is_told_to_write_it(command):
    nnc.register_backend(command)(lambda inputs, outputs, tag: -inputs[0])
    with pytest.raises(nnc.BackendError, match=r"tagged_forward.*write"):
        nnc.execute(command, [np.ones(2)])


def test_a_python_kernel_gets_a_copy_of_an_input_that_it_may_not_overwrite(command):
    def kernel(inputs, outputs, tag):
        outputs[0][...] = 0
        outputs[0][...] += inputs[0]

    nnc.register_backend(command)(kernel)
    x = np.arange(3.0)
    assert nnc.execute(command, [x], [x])[0].tolist() == [0, 1, 2]


def test_remembered_calls_keep_no_array_alive():
    forget_decisions()
    x, y = np.ones((3, 300)), np.ones((3, 300))
    results = nnc.ewsum(x, 1.0), nnc.reduce_sum(x), nnc.scatter_add(x, [0], y[0], out=y)
    references = [weakref.ref(array) for array in (x, y, *results)]
    del x, y, results
    assert [reference() for reference in references] == [None] * 5


def test_functions_take_slots_and_parameters_by_name():
    assert nnc.ewsub(b=1, a=3) == nnc.ewsub(3, b=1) == nnc.ewsub(3, 1, out=None) == 2
    assert nnc.ewdiv(b=4) == 0.25
    assert nnc.broadcast_to(shape=2, x=1).tolist() == [1, 1]


def test_functions_describe_themselves_and_pickle():
    signature = "(x, axes=None, keepdims=False, dtype=None, *, out=None, backend=None)"
    assert str(inspect.signature(nnc.reduce_sum)) == signature
    assert str(inspect.signature(nnc.ewsum)) == "(*x, out=None, backend=None)"
    assert nnc.ewdiv.__doc__ == nnc.get_command("ewdiv").doc
    assert pickle.loads(pickle.dumps(nnc.ewdiv))(1, 4) == 0.25


def test_array_subclasses_give_plain_arrays(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(2, 3))
    assert nnc.ewsum(mapped, 2, out=mapped) is mapped
    y = nnc.ewneg(mapped)
    assert type(y) is np.ndarray
    assert (y == -2).all()


def test_bfloat16_needs_no_import_by_the_caller():
    code = """
        import nnc
        y = nnc.size([1, 2, 3], "bfloat16")
        answer = y.dtype.name, float(nnc.ewsum(y, 0.5))
    """
    assert answer_of(code) == ["bfloat16", 3.5]


def test_a_user_defined_dtype_is_not_taken_for_an_absent_slot():
    b = np.array([2.0, 2.0])
    scaled = b.view(np._core._multiarray_umath._get_sfloat_dtype()(1.0))
    assert nnc.ewdiv(None, b).tolist() == [0.5, 0.5]
    with pytest.raises(nnc.DTypeError):
        nnc.ewdiv(scaled, b)


def test_one_plan_serves_every_size_of_a_broadcast():
    forget_decisions()
    x = np.arange(3000.0).reshape(50, 60)
    for rows in range(2, 50):
        for columns in range(2, 60):
            a, b = x[:rows, :1], x[0, :columns]
            assert (nnc.ewsub(a, b) == a - b).all()
    assert len(kinds) == 1


def test_dtypes_and_numpy_numbers_as_parameters_are_remembered():
    forget_decisions()
    for dtype in (np.int8, np.dtype("int8")):
        nnc.size(1.0, dtype=dtype)
    nnc.reduce_sum([1], axes=np.int64(0))
    assert len(kinds) == 3
