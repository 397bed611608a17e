import itertools

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnc
from nnc import TensorSpec


def f32(*shape, format=None):
    return TensorSpec(shape, "float32", format)


def infer(name, inputs, outputs=None, **params):
    return nnc.get_command(name).tensor_auto(inputs, outputs, **params)


def summed_dtype(*operands):
    specs = [TensorSpec((2,), o) if isinstance(o, str) else o for o in operands]
    return infer("ewsum", specs)[0].dtype


@pytest.mark.parametrize("count", [2, 3])
def test_promotion_equals_numpys(count):
    for dtypes in itertools.product(nnc.NUMBERS, repeat=count):
        try:
            expected = np.result_type(*map(np.dtype, dtypes))
        except np.exceptions.DTypePromotionError:
            # NumPy has no answer; ours treats bfloat16 as the float32 that holds it.
            assert "bfloat16" in dtypes
            expected = np.result_type(*(np.dtype(d.replace("bfloat16", "float32")) for d in dtypes))
        assert summed_dtype(*dtypes) == expected.name, dtypes


@pytest.mark.parametrize("dtype", nnc.NUMBERS)
def test_python_numbers_are_weak(dtype):
    assert summed_dtype(dtype, 1) == dtype
    assert summed_dtype(1.5, dtype) == (dtype if dtype in nnc.FLOATS else "float64")


def test_numbers_alone_and_numpy_scalars():
    assert (summed_dtype(1, 2), summed_dtype(1, 2.0)) == ("int64", "float64")
    assert summed_dtype("float32", np.float64(1)) == "float64"


@pytest.mark.parametrize("name", ["ewexp", "ewlog", "ewsqrt", "ewdiv"])
def test_integers_alone_give_float64(name):
    assert infer(name, [TensorSpec((2,), "int8")] * 2) == (TensorSpec((2,), "float64"),)


SHAPES = st.lists(st.sampled_from([0, 1, 1, 2, 3]), max_size=3).map(tuple)


@given(st.lists(SHAPES, min_size=1, max_size=4))
def test_shapes_broadcast_as_in_numpy(shapes):
    specs = [f32(*shape) for shape in shapes]
    try:
        expected = np.broadcast_shapes(*shapes)
    except ValueError:
        with pytest.raises(nnc.ShapeError, match=r"ewsum_forward: input x\d has shape"):
            infer("ewsum", specs)
    else:
        assert infer("ewsum", specs) == (f32(*expected),)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((2, "n", 2), (1, 2), (2, "n", 2)),
        (("n",), ("n",), ("n",)),
        (("n",), (5,), (5,)),
        (("n",), (0,), (0,)),
        (("n", 1), ("m",), ("n", "m")),
        (("n",), ("m",), ("m|n",)),
        (("m|n",), ("n",), ("m|n",)),
    ],
)
def test_named_dimensions_broadcast(first, second, expected):
    assert infer("ewdiv", [f32(*first), f32(*second)]) == (f32(*expected),)
    assert infer("ewdiv", [f32(*second), f32(*first)]) == (f32(*expected),)


def test_names_do_not_hide_a_clash_of_sizes():
    with pytest.raises(nnc.ShapeError, match="input b"):
        infer("ewdiv", [f32("n", 2), f32("n", 3)])


def test_names_pass_through_other_commands():
    assert infer("reduce_sum", [f32("n", 3, "m")], axes=-1, keepdims=True) == (f32("n", 3, 1),)
    assert infer("svd", [f32("b", 4, 3)]) == (f32("b", 3), f32("b", 4, 3), f32("b", 3, 3))


def test_a_format_tag_is_carried_to_the_outputs():
    tagged = f32(1, 3, format="NHWC")
    assert infer("ewdiv", [f32(3), tagged]) == (tagged,)
    assert infer("ewdiv_backward", [f32(1, 3), f32(3), tagged, f32(1, 3)]) == (
        f32(3, format="NHWC"),
        tagged,
    )


def test_two_format_tags_are_an_error():
    with pytest.raises(nnc.ShapeError, match="input b is NHWC, but another slot is NCHW"):
        infer("ewdiv", [f32(2, format="NCHW"), f32(2, format="NHWC")])
    with pytest.raises(nnc.ShapeError, match="output y is CHWN"):
        infer("ewexp", [f32(2, format="NCHW")], [f32(2, format="CHWN")])


def test_a_gradient_is_like_its_given_array_else_its_input_else_g():
    g, half = f32(4, 3), TensorSpec((3,), "float16")
    given = TensorSpec((1, 3), "float64")
    assert infer("ewdiv_backward", [g, half, g], [given]) == (given, None)
    assert infer("ewdiv_backward", [g, half, g]) == (half, None)
    assert infer("ewdiv_backward", [g, None, half]) == (g, None)


def test_an_absent_g_has_the_shape_that_the_rest_broadcast_to():
    assert infer("ewdiv_backward", [None, None, f32(3), f32(4, 1)]) == (f32(4, 3), f32(3))


def test_outputs_default_to_the_widest_valid_mask():
    x = f32(2)
    assert infer("ewdiv_backward", [x, x, x, x]) == (x, x)
    assert infer("ewdiv_backward", [x, x, x]) == (x, None)
    assert infer("ewsum_backward", [x]) == (x,)
    assert infer("ewsum_backward", [x, None, None, None, None]) == (x, x, x)
    assert infer("ewsum_backward", [x, None, None, None, None], 0b1) == (x, None, None)


def test_a_sum_of_nothing_takes_its_spec_from_the_output():
    assert infer("ewsum", [], [f32(2)]) == (f32(2),)
    with pytest.raises(nnc.ShapeError, match="no tensor fixes"):
        infer("ewsum", [])


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "error", "message"),
    [
        ("ewdiv", [f32(2), None], None, nnc.MaskError, "input b is missing"),
        ("ewexp", [f32(2)], [f32(1, 2)], nnc.ShapeError, "output y has shape"),
        ("ewexp", [f32(2)], [TensorSpec((2,), "float64")], nnc.DTypeError, "output y is float64"),
        ("ewexp", [np.ones(2, complex)], None, nnc.DTypeError, "input x: dtype 'complex128'"),
        ("ewexp", ["text"], None, nnc.DTypeError, "input x"),
        ("ewexp", f32(2), None, nnc.ArgumentError, "must be a list"),
        ("ewneg_backward", [TensorSpec((2,), "int8")], None, nnc.DTypeError, "for floats"),
        ("ewneg_backward", [f32(2)], [f32(3)], nnc.ShapeError, "output dx"),
    ],
)
def test_refusals_name_the_command_and_the_slot(name, inputs, outputs, error, message):
    with pytest.raises(error, match=f"^{nnc.get_command(name).name}: .*{message}"):
        infer(name, inputs, outputs)


def test_a_remembered_answer_is_not_given_for_another_call():
    for size in [*range(600), *range(3)]:
        assert infer("ewsub_backward", [f32(size)], 0b10) == (None, f32(size))
        assert infer("ewsub_backward", [f32(size)], 0b01) == (f32(size), None)


def test_a_remembered_broadcast_serves_only_its_like():
    shapes = [
        (),
        *((n,) for n in (0, 1, 3, "n", "m|n")),
        *itertools.product((1, 3, 4, "n"), repeat=2),
    ]
    forward, backward = nnc.get_command("ewdiv"), nnc.get_command("ewdiv_backward")

    def outcome(function, *arguments):
        try:
            return tuple(function(*arguments))
        except nnc.ShapeError as error:
            return str(error)

    for a, b in itertools.product([f32(*shape) for shape in shapes], repeat=2):
        other = TensorSpec(b.shape, "int32", "NCHW")
        calls = [(forward, [a, b]), (forward, [a, other]), (forward, [other, other])]
        calls += [(backward, [g, a, x, a]) for g in (a, None) for x in (b, other)]
        for command, inputs in calls:
            afresh = outcome(lambda c, specs: c.resolve(specs, None, {}).outputs, command, inputs)
            assert outcome(command.tensor_auto, inputs) == afresh


def test_specs_are_hashable_values():
    spec = TensorSpec([np.int64(2), "n"], np.dtype(">f4"), "NCHW")
    assert {spec: 1}[f32(2, "n", format="NCHW")] == 1
    assert str(spec) == "float32[2,n]@NCHW"
    with pytest.raises(AttributeError):
        spec.dtype = "int8"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (((-1,), "float32"), nnc.ShapeError),
        (((2.0,), "float32"), nnc.ShapeError),
        (((True,), "float32"), nnc.ShapeError),
        ((("",), "float32"), nnc.ShapeError),
        (("nm", "float32"), nnc.ShapeError),
        (((2,), "complex64"), nnc.DTypeError),
        (((2,), "float32", "NWHC"), nnc.ShapeError),
        (((1,) * 65, "float32"), nnc.LimitError),
        (((2**63,), "float32"), nnc.LimitError),
    ],
)
def test_malformed_specs_are_refused(arguments, error):
    with pytest.raises(error):
        TensorSpec(*arguments)


def test_the_limits_themselves_are_allowed():
    spec = f32(2**63 - 1, *[1] * 63)
    assert infer("ewsum", [spec] * 1000) == (spec,)
    with pytest.raises(nnc.LimitError, match="65,536"):
        infer("ewsum", [f32(1)] * 65_537)
