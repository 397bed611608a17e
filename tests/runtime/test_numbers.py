"""Python numbers in slots and as parameters."""

import math

import numpy as np
import pytest
from sample_tensors import assert_same_bits

import nnc
from nnc.runtime.kernels import Kernel
from nnc.runtime.runners import PythonRunner
from nnc.runtime.scalars import NumberConverter, range_class

NARROW = ("float16", "bfloat16", "float32")


def halving(dtypes, inputs="x"):
    @nnc.register_command(inputs=inputs, outputs="y", dtypes=dtypes, registry=nnc.Registry())
    def halve():
        """y = x / 2."""

    @nnc.register_backend(halve)
    def _(inputs, outputs):
        assert {x.dtype.name for x in inputs} <= set(dtypes)
        outputs[0][...] = inputs[0] / 2

    return halve


@pytest.mark.parametrize(
    ("dtypes", "number", "dtype", "half"),
    [
        (["float32", "float64"], 1, "float64", 0.5),
        (["float16", "float32"], 1, "float32", 0.5),
        (["float32"], 1.0, "float32", 0.5),
        (["uint8", "int32", "float64"], 4, "int32", 2),
    ],
)
def test_a_number_takes_a_type_that_the_command_takes(dtypes, number, dtype, half):
    halve = halving(dtypes)
    assert_same_bits(halve(number), np.array(half, dtype))
    assert halve.tensor_auto([number])[0].dtype == dtype
    graph = nnc.Graph()
    assert_same_bits(graph.compile(y=halve(graph.constant(number)))()["y"], halve(number))


def test_a_number_that_no_type_of_the_command_holds_is_refused():
    with pytest.raises(nnc.DTypeError, match="input x is a Python float"):
        halving(["int32"])(1.5)
    with pytest.raises(nnc.DTypeError, match="input b is a Python float"):
        halving(nnc.INTEGERS, "a b")(np.int8([2]), 1.5)
    for dtype, number in ("int8", 300), ("float32", 1e300), ("float16", 1e-9):
        with pytest.raises(nnc.NumberRangeError, match=f"input x: .* does not fit {dtype}"):
            halving([dtype])(number)


def test_the_range_of_each_float_type_is_exact():
    edges = [2.0**-25, 2.0**-134, 2.0**-150, 65520.0, 511 * 2.0**119, (2**25 - 1) * 2.0**103]
    numbers = [math.nextafter(edge, to) for edge in edges for to in (0, edge, math.inf)]
    for number in [*numbers, *(-number for number in numbers), 5e-324]:
        rounded = [abs(float(NumberConverter(dtype, str)(number))) for dtype in NARROW]
        assert range_class(number) == sum(value in (0, math.inf) for value in rounded)
    assert [range_class(number) for number in (0, -0.0, math.inf, math.nan)] == [0] * 4


def test_a_kernel_gets_float64_for_a_number_that_would_be_lost():
    @nnc.register_command(inputs="a b", outputs="y", elementwise=True, registry=nnc.Registry())
    def divide():
        """y = a / b."""

    nnc.register_backend(divide)(lambda inputs, outputs: np.divide(*inputs, out=outputs[0]))
    x = np.float16([51200])
    for _ in range(2):
        assert_same_bits(divide(x, 3.1), x / np.float16(3.1))
        assert_same_bits(divide(x, 102400), np.float16([0.5]))


def test_scatters_keep_a_number_that_their_target_cannot_hold():
    assert_same_bits(nnc.scatter_div(np.float16([51200]), 0, 102400), np.float16([0.5]))
    assert_same_bits(nnc.scatter_mul(np.float32([2.0**100]), 0, 2.0**-200), np.float32([2**-100]))
    assert_same_bits(nnc.scatter_add(np.float16([-60000]), 0, 70000), np.float16([10000]))


class Recording(Kernel):
    """Writes its parameter, and counts its plans."""

    def __init__(self, by_value=False):
        self.by_value, self.plans = by_value, 0

    def prepare(self, call, reads):
        def write(inputs, outputs):
            outputs[0][...] = -1 if inputs[1] is None else inputs[1]

        self.plans += 1
        runner = PythonRunner(write, 2, 1, {})
        runner.by_value = self.by_value
        return runner


def with_rate(kernel):
    params = {"rate": nnc.Param(float, None)}
    declare = nnc.register_command(
        inputs="x", outputs="y", name="rated", params=params, formula=abs, registry=nnc.Registry()
    )
    command = declare(lambda: None)
    nnc.register_backend(command, priority=1)(kernel)
    return command


def test_a_new_value_of_a_number_parameter_makes_no_new_plan():
    command, x = with_rate(kernel := Recording()), np.ones(2)
    for rate in (0.5, 1e-300, 7, np.float32(0.25), np.array(3.0), np.int8(2)):
        assert command(x, rate=rate)[0] == command([1.0, 2.0], rate)[0] == rate
    assert kernel.plans == 1
    assert command(x)[0] == command(x, None)[0] == -1
    for bad in ("1", True, [1.0], 10**400):
        with pytest.raises(nnc.ArgumentError, match="parameter rate"):
            command(x, rate=bad)


def test_a_kernel_that_reads_the_value_gets_a_plan_for_each():
    command = with_rate(kernel := Recording(by_value=True))
    assert [command(1.0, rate) for rate in (1.0, 2.0, 1.0, 2.0)] == [1, 2, 1, 2]
    assert kernel.plans == 2
    plain = with_rate(lambda inputs, outputs, rate: outputs[0].fill(rate))
    assert [plain(1.0, rate) for rate in (1.0, 2.0, 1.0)] == [1, 2, 1]


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(
    ("call", "x", "expected"),
    [
        (lambda x: nnc.ewdiv(x, 102400), np.float16([51200]), 0.5),
        (lambda x: nnc.ewdiv(102400, x), np.float16([51200]), 2),
        (lambda x: nnc.ewprod(x, 2.0**-30), np.float16([2**15]), 2**-15),
        (lambda x: nnc.ewprod(2.0**200, x), np.float32([2**-100]), 2.0**100),
        (lambda x: nnc.ewprod(x, 1e300), np.zeros(1, "bfloat16"), 0),
        (lambda x: nnc.ewsum(x, 70000), np.float16([-60000]), 10000),
        (lambda x: nnc.pow(102400, x), np.float16([0.5]), 320),
        (lambda x: nnc.remainder(102401, x), np.float16([2]), 1),
        (lambda x: nnc.leaky_relu(x, 2.0**-30), np.float16([-(2**15)]), -(2**-15)),
        (lambda x: nnc.scatter_div(x, 0, 102400), np.float16([51200]), 0.5),
        (lambda x: nnc.execute("ewdiv_backward", [x, x, 102400], 1)[0], np.float16([51200]), 0.5),
        (lambda x: nnc.execute("ewlog_backward", [102400, x])[0], np.float16([51200]), 2),
        (lambda x: nnc.rmsnorm(x, 2.0**130, epsilon=1), np.float32([2**-30]), 2.0**100),
        (lambda x: nnc.less(x, 1e-10), np.float16([0]), True),
        (lambda x: nnc.equal(x, 1e10), np.float16([np.inf]), False),
    ],
)
def test_a_finite_number_does_not_turn_into_inf_or_zero(call, x, expected, in_graph):
    wanted = np.array([expected], bool if isinstance(expected, bool) else x.dtype)
    if in_graph:
        graph = nnc.Graph()
        found = graph.compile(y=call(graph.input("x", (1,), x.dtype)))(x=x)["y"]
    else:
        found = call(x)
    assert_same_bits(found, wanted)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint32", "uint64"])
@pytest.mark.parametrize("name", ["less", "greater_equal", "equal"])
def test_integers_compare_with_numbers_that_their_type_cannot_hold(name, dtype):
    x = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    compare, traced = getattr(nnc, name), nnc.jit(getattr(np, name))
    for number in (1, 256, -1, 127, -129, 2**40, 255):
        expected = getattr(np, name)(x, number).tolist()
        assert compare(x, number).tolist() == traced(x, number).tolist() == expected
        assert nnc.jit(lambda x, n=number: compare(x, n))(x).tolist() == expected
        assert compare(number, x).tolist() == getattr(np, name)(number, x).tolist()


def test_arithmetic_still_refuses_such_a_number():
    for add in (nnc.ewsum, nnc.jit(nnc.ewsum), nnc.jit(np.add)):
        assert add(np.uint8([1]), 2).tolist() == [3]
        with pytest.raises(nnc.NumberRangeError, match="256 does not fit uint8"):
            add(np.uint8([1]), 256)
