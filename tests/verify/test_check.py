"""Each kind of false declaration is planted, and must be caught by the property for it."""

import itertools
import math

import numpy as np
import pytest

import nnc
from nnc import Flags, TensorSpec, needs
from nnc.verify import CheckError, check_case, check_command, examine
from nnc.verify.checking.properties import describe
from nnc.verify.checking.references import sum_down


def declare(kernel, rule=None, *, registry=None, name="planted", **declaration):
    declaration = {"inputs": "a b", "outputs": "y", "dtypes": ["float32", "float64"]} | declaration
    register = nnc.register_command(name=name, registry=registry or nnc.Registry(), **declaration)

    def function():
        return rule

    function.__name__ = name
    command = register(function)
    nnc.register_backend(command)(kernel)
    return command


def writes(formula):
    def kernel(inputs, outputs, **params):
        outputs[0][...] = formula(*inputs, **params)

    return kernel


def add(inputs, outputs):
    np.add(*inputs, out=outputs[0])


def add_in_two_steps(inputs, outputs):
    outputs[0][...] = inputs[0]
    np.add(outputs[0], inputs[1], out=outputs[0])


def add_into_an_input(inputs, outputs):
    add(inputs, outputs)
    inputs[1][...] = 0


def accumulate(inputs, outputs):
    outputs[0][...] += inputs[0]


def write_the_first_row(inputs, outputs):
    np.atleast_1d(outputs[0])[:1] = 1


def write_through_reshape(inputs, outputs):
    outputs[0].reshape(-1)[:] = np.ravel(inputs[0] + inputs[1])


def with_a_second_backend(kernel, **declaration):
    command = declare(add, **declaration)
    nnc.register_backend(command, "other")(kernel)
    return command


def with_backward(forward, gradient, **declaration):
    """A command of one input, and its backward command."""
    shared = {"registry": nnc.Registry(), "elementwise": True}
    command = declare(writes(forward), inputs="x", **shared)
    slots = {"inputs": "g x y", "outputs": "dx", "name": "planted_backward"}
    declare(writes(gradient), **slots, **shared, **declaration)
    return command.backward


def counting():
    calls = itertools.count()
    return declare(writes(lambda a, b: a + b + next(calls)))


def forgetful_planner():
    return with_backward(np.square, lambda g, x, y: 2 * g * x, planner=lambda *_: (7, 1, 0b101))


def never(inputs, outputs):
    raise nnc.ShapeError("never")


FALSE_DECLARATIONS = {
    "runs: a valid mask that the kernel cannot take": lambda: declare(add, needs("a", gives="y")),
    "runs: one mask among many": lambda: declare(
        writes(lambda *x: 1 / ([v is None for v in x] != [False, True, False, True, True])),
        inputs="a b? c? d? e?",
    ),
    "runs: tensor-auto refuses all": lambda: declare(add, tensor_auto=never),
    "runs: tensor-auto crashes": lambda: declare(add, tensor_auto=lambda i, o: [i[0].shape[9]]),
    "runs: tensor-auto gives too small a shape": lambda: declare(
        add, tensor_auto=lambda i, o: [TensorSpec((), i[0].dtype)]
    ),
    "tensor_auto: too large a shape": lambda: declare(
        writes(np.sum), inputs="x", reference=lambda xp, s: [xp.sum(s[0])]
    ),
    "tensor_auto: elements that are never written": lambda: declare(write_the_first_row),
    "reference: tensor-auto gives the wrong type": lambda: declare(
        writes(lambda x: x / 3),
        inputs="x",
        tensor_auto=lambda i, o: [TensorSpec(i[0].shape, "int32")],
        reference=lambda xp, s: [s[0] / 3],
    ),
    "inplace: the flag": lambda: declare(add_in_two_steps, flags=Flags.INPLACE),
    "inplace: one pair": lambda: declare(add_in_two_steps, inplace={"y": "b"}),
    "passthrough: the flag": lambda: declare(add, flags=Flags.PASSTHROUGH),
    "output_ones: the flag": lambda: declare(writes(lambda a, b: a > 0), flags=Flags.OUTPUT_ONES),
    "null_is_ones: None is read as zero": lambda: declare(
        writes(lambda a, b: b if a is None else a + b), flags=Flags.NULL_IS_ONES
    ),
    "null_is_ones: None is not handled": lambda: declare(add, flags=Flags.NULL_IS_ONES),
    "reads: a slot is left out": lambda: declare(add, reads="a"),
    "reads: values are used if they are there": lambda: declare(
        writes(lambda a, b: a + b if isinstance(b, np.ndarray) else a), reads="a"
    ),
    "reads: the planner leaves a slot out": forgetful_planner,
    "unchanged: an input is overwritten": lambda: declare(add_into_an_input),
    "repeatable: hidden state": counting,
    "repeatable: the output is added to": lambda: declare(accumulate),
    "layouts: a copy is written to": lambda: declare(write_through_reshape),
    "backends: another function": lambda: with_a_second_backend(writes(np.subtract)),
    "backends: one bit": lambda: with_a_second_backend(
        writes(lambda a, b: np.nextafter(a + b, np.inf)), ulp=0.5
    ),
    "elementwise: neighbours matter": lambda: declare(
        writes(lambda x: np.cumsum(x).reshape(x.shape)), inputs="x", elementwise=True
    ),
    "reference: another function": lambda: declare(add, reference=lambda xp, s: [s[0] - s[1]]),
    "reference: the bound is too tight": lambda: declare(
        writes(lambda a, b: a * (1 / b)),
        elementwise=True,
        reference=lambda xp, s: [s[0] / s[1]],
        ulp=0.5,
    ),
    "derivative: a factor is missing": lambda: with_backward(np.square, lambda g, x, y: g * x),
    "derivative: off by a thousandth": lambda: with_backward(np.exp, lambda g, x, y: 1.001 * g * y),
    "derivative: g is ignored": lambda: with_backward(np.exp, lambda g, x, y: y),
    "derivative: wrong below zero": lambda: with_backward(np.abs, lambda g, x, y: g),
}


@pytest.mark.parametrize("name", FALSE_DECLARATIONS)
def test_a_false_declaration_is_caught(name):
    command = FALSE_DECLARATIONS[name]()
    failures = {failure.property: failure for failure in examine(command, examples=40).failures}
    assert name.partition(":")[0] in failures

    failure = failures[name.partition(":")[0]]
    if failure.case:
        with pytest.raises(Exception) as again:  # noqa: PT011  (what the kernel raised)
            exec(failure.example(), {x.declared_as[1]: x for x in command.registry.loaded()})
        # Up to its first value, which hidden state would change.
        assert describe(again.value).split(" is ")[0] == failure.reason.split(" is ")[0]


def test_the_example_is_shrunk_and_shows_the_same_failure():
    command = declare(add_in_two_steps, flags=Flags.INPLACE)
    (failure,) = examine(command).failures
    assert sum(x.size for x in failure.case.inputs) == 2
    with pytest.raises(CheckError) as again:
        exec(failure.example(), {"planted": command})
    assert str(again.value) == failure.reason


def test_check_command_takes_in_the_backward_command_and_fails_as_an_assertion():
    forward = with_backward(np.square, lambda g, x, y: g * x).forward
    with pytest.raises(AssertionError, match=r"planted_backward fails derivative(.|\n)*Case\("):
        check_command(forward)


@pytest.mark.parametrize(
    ("forward", "gradient"),
    [
        (np.exp, lambda g, x, y: g * y),
        (lambda x: np.maximum(x, 1), lambda g, x, y: g * (x > 1)),
        (np.floor, lambda g, x, y: 0),
        (np.sqrt, lambda g, x, y: g / (2 * y)),
    ],
    ids=["smooth", "kink", "jump", "undeclared domain"],
)
def test_a_true_gradient_passes(forward, gradient):
    found = examine(with_backward(forward, gradient), examples=40)
    assert not found.failures
    assert found.applied["derivative"]


def test_true_flags_pass():
    ones = declare(writes(lambda a, b: 1), flags=Flags.OUTPUT_ONES | Flags.INPLACE, reads="")
    copy = declare(writes(lambda a, b: a), flags=Flags.PASSTHROUGH)
    for command, flag in ((ones, "output_ones"), (copy, "passthrough")):
        found = examine(command, examples=30)
        assert not found.failures
        assert found.applied[flag]


def test_a_command_with_an_optional_input_two_outputs_and_a_parameter_passes():
    def scale(inputs, outputs, power):
        x, weight = inputs
        norm = np.sum(x**2, axis=-1, keepdims=True) ** power
        outputs[0][...] = x * norm * (1 if weight is None else weight)
        if outputs[1] is not None:
            outputs[1][...] = norm

    def gradients(inputs, outputs, power):
        g, gnorm, x, weight, _, _ = inputs
        squares = np.sum(x**2, axis=-1, keepdims=True)
        weighted = g * (1 if weight is None else weight)
        outer = np.sum(weighted * x, axis=-1, keepdims=True) + (0 if gnorm is None else gnorm)
        outputs[0][...] = weighted * squares**power + outer * 2 * power * squares ** (power - 1) * x
        if outputs[1] is not None:
            outputs[1][...] = sum_down(g * x * squares**power, weight.shape)

    def example(random):
        shape = (random.randint(1, 3), random.randint(1, 4))
        return [TensorSpec(shape, "float64"), TensorSpec(shape[1:], "float64")], {}

    command = declare(
        scale,
        inputs="x weight?",
        outputs="y norm?",
        params={"power": nnc.Param(float)},
        tensor_auto=lambda i, o, power: [i[0], TensorSpec((*i[0].shape[:-1], 1), i[0].dtype)],
        example=example,
    )
    backward = declare(
        gradients,
        needs("g x", gives="dx") | needs("g x weight", gives="dx dweight"),
        name="planted_backward",
        inputs="g gnorm? x weight? y norm?",
        outputs="dx dweight?",
        reads="g gnorm x weight",
        registry=command.registry,
    )
    check_command(command, examples=20)
    assert examine(backward, examples=5).applied["derivative"]


def test_values_keep_to_the_domain():
    def kernel(x):
        assert ((x >= 0.1) & (x <= 0.9)).all()
        return x

    check_command(declare(writes(kernel), inputs="x", elementwise=True, domain={"x": (0.1, 0.9)}))
    with pytest.raises(CheckError, match="runs"):
        check_command(declare(writes(kernel), inputs="x", domain={"x": (0.1, math.inf)}))


def test_a_kernel_may_warn_about_odd_values():
    check_command(declare(writes(lambda x: x - np.mean(x)), inputs="x"), examples=40)


def test_a_command_without_a_backend_fails():
    command = nnc.register_command(inputs="x", outputs="y", name="bare", registry=nnc.Registry())
    with pytest.raises(CheckError, match="no backend is registered"):
        check_command(command(lambda: None))


def test_a_parameter_that_cannot_be_drawn_asks_for_an_example():
    with pytest.raises(nnc.ArgumentError, match="example= that gives parameter mode"):
        check_command(declare(add, params={"mode": nnc.Param(str)}))


def test_an_unknown_property_is_refused():
    with pytest.raises(nnc.ArgumentError, match="no property is named 'speed'"):
        check_case(nnc.verify.Case("ewneg", [np.ones(1)], 1), "speed")


def test_a_crash_off_the_default_is_no_refusal():
    kernel = writes(lambda x, scale: x if scale == 1 else x * scale.value)
    with pytest.raises(CheckError, match="runs: AttributeError"):
        check_command(declare(kernel, inputs="x", params={"scale": nnc.Param(float, 1.0)}))


def exp_by_layout(ulps):
    """Like NumPy's, it takes another path where an array is strided or short, or works in place."""

    def kernel(inputs, outputs):
        (x,), (y,) = inputs, outputs
        other_path = x.size % 2 or not x.flags.c_contiguous or np.shares_memory(x, y)
        result = np.exp(x.astype(np.longdouble)).astype(y.dtype)
        for _ in range(ulps * other_path):
            result = np.where(np.isfinite(result), np.nextafter(result, y.dtype.type(0)), result)
        y[...] = result

    return kernel


EXP = {"inputs": "x", "elementwise": True, "flags": Flags.INPLACE}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kernel", "ulp"), [(writes(np.exp), 4), (exp_by_layout(2), 4), (exp_by_layout(2), None)]
)
def test_paths_may_differ_within_the_bound(kernel, ulp, seed):
    command = declare(kernel, **EXP, ulp=ulp, reference=lambda xp, s: [xp.exp(s[0])])
    check_command(command, seed=seed, examples=20)


@pytest.mark.parametrize(("ulps", "bound"), [(1, 0.5), (20, 4)])
def test_paths_may_not_differ_by_more(ulps, bound):
    failures = examine(declare(exp_by_layout(ulps), **EXP, ulp=bound), examples=10).failures
    assert {failure.property for failure in failures} == {"layouts", "elementwise", "inplace"}


@pytest.mark.parametrize("right", [True, False])
def test_bool_inputs_and_outputs(right):
    def kernel(x, mask):
        return (x > 0 if right else x >= 0) & ~mask

    def example(random):
        return [
            TensorSpec((40,), random.choice(["float32", "int8"])),
            TensorSpec((40,), "bool"),
        ], {}

    command = declare(
        writes(kernel),
        inputs="x mask",
        dtypes=nnc.DTYPES,
        elementwise=True,
        example=example,
        tensor_auto=lambda i, o: [TensorSpec(i[0].shape, "bool")],
        reference=lambda xp, s: [(s[0] > 0) & ~s[1]],
        ulp=0,
    )
    failures = examine(command, examples=30).failures
    assert [failure.property for failure in failures] == ([] if right else ["reference"])
    for failure in failures:
        with pytest.raises(CheckError, match="is True, not False"):
            exec(failure.example(), {"planted": command})


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (1.1, False)])
def test_a_bound_is_for_the_most_accurate_reads(factor, passes):
    def gradient(g, x, y):
        if isinstance(x, np.ndarray):
            return g.astype(np.longdouble) / np.cosh(x.astype(np.longdouble)) ** 2
        return g * (1 - y * y) * factor

    backward = with_backward(
        np.tanh,
        gradient,
        rule=needs("g x", gives="dx") | needs("g y", gives="dx"),
        reads="g x | g y",
        reference=lambda xp, s: [s[0] / xp.cosh(s[1]) ** 2],
        ulp=lambda output, dtype, arity: 1 if dtype == "float32" else 4,
    )
    failed = {failure.property for failure in examine(backward, examples=20).failures}
    assert failed == (set() if passes else {"reference", "derivative"})


def test_an_example_may_give_values():
    def example(random):
        return [TensorSpec((3,), "float32"), [2, random.choice([0, 1])]], {}

    command = declare(
        writes(lambda x, order: x[order]),
        dtypes=["float32", "int64"],
        example=example,
        tensor_auto=lambda i, o: [TensorSpec((2,), "float32")],
    )
    check_command(command, examples=10)
