"""Commands with Python kernels work in graphs from their declarations alone."""

import numpy as np
import pytest

import nnc
from nnc import Flags


@pytest.fixture
def graph():
    return nnc.Graph()


@pytest.fixture
def x(graph):
    return graph.input("x", (2,), "float64")


@pytest.fixture
def calls():
    return []


@pytest.fixture
def declare(calls):
    registry = nnc.Registry()

    def declare(name, compute, **fields):
        command = nnc.register_command(name=name, registry=registry, **fields)(lambda: None)

        @nnc.register_backend(command)
        def kernel(inputs, outputs, **params):
            calls.append((command.name, inputs, outputs))
            for output, values in zip(outputs, compute(*inputs, **params), strict=True):
                if output is not None:
                    output[...] = values

        return command if command.is_backward else nnc.function(command)

    return declare


def test_optional_slots_and_parameters(graph, x, declare, calls):
    affine = declare(
        "affine",
        lambda x, bias, gain: [gain * x + (0 if bias is None else bias)],
        inputs="x bias?",
        outputs="y",
        params={"gain": nnc.Param(float, 1.0)},
    )
    declare(
        "affine_backward",
        lambda g, x, bias, y, gain: [gain * g, g],
        inputs="g x? bias? y?",
        outputs="dx? dbias?",
        reads="g",
    )
    y = affine(affine(x, gain=3), x, gain=5)
    results = graph.compile(y=y, dx=graph.gradients(y, x))(x=[1, 2])
    assert [values.tolist() for values in results.values()] == [[16, 32], [16, 16]]
    backward_inputs = [inputs for name, inputs, _ in calls if name == "affine_backward"]
    assert [inputs[1:3] for inputs in backward_inputs] == [(x.spec, x.spec), (x.spec, None)]


def test_equal_parameters_that_differ_in_sign_make_two_nodes(graph, x, declare):
    params = {"by": nnc.Param(float)}
    scale = declare("scale", lambda x, by: [x * by], inputs="x", outputs="y", params=params)
    results = graph.compile(a=scale(x, 0.0), b=scale(x, -0.0))(x=[1, 1])
    assert np.signbit([results["a"][0], results["b"][0]]).tolist() == [False, True]


def test_an_unused_output_gets_a_gradient_of_zeros(graph, x, declare):
    powers = declare("powers", lambda x: [x**2, x**3], inputs="x", outputs="square cube")
    declare(
        "powers_backward",
        lambda g2, g3, x, *_: [2 * x * g2 + 3 * x**2 * g3],
        inputs="g2 g3 x square cube",
        outputs="dx",
    )
    square, cube = powers(x)
    program = graph.compile(one=graph.gradients(cube, x), both=graph.gradients(square + cube, x))
    assert [values.tolist() for values in program(x=[1, 2]).values()] == [[3, 12], [5, 16]]


def test_an_input_without_a_gradient_is_named(graph, x, declare):
    gate = declare("gate", lambda x, m: [x * m], inputs="x mask", outputs="y", no_gradient="mask")
    declare(
        "gate_backward", lambda g, x, m, y: [g * m, 0], inputs="g x? mask y?", outputs="dx dmask?"
    )
    dx = graph.gradients(gate(x, [0.0, 1.0]), x)
    assert graph.compile(dx=dx)(x=[5, 6])["dx"].tolist() == [0, 1]
    with pytest.raises(nnc.GradientError, match="gate_forward: input mask has no gradient"):
        graph.gradients(gate(x, x), x)


def test_passthrough_drops_the_node_where_shapes_agree(graph, x, declare, calls):
    same = declare("same", lambda x, _: [x], inputs="x like", outputs="y", flags=Flags.PASSTHROUGH)
    assert graph.compile(y=same(-x, x))(x=[1, 2])["y"].tolist() == [-1, -2]
    assert not calls
    assert graph.compile(y=same(x, np.ones((1, 2))))(x=[1, 2])["y"].tolist() == [[1, 2]]
    assert len(calls) == 1


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_null_is_ones_drops_the_seed(graph, x, declare, calls, seed):
    square = declare("square", lambda x: [x * x], inputs="x", outputs="y")
    declare(
        "square_backward",
        lambda g, x, y: [2 * x * (1 if g is None else g)],
        inputs="g x y?",
        outputs="dx",
        reads="g x",
        flags=Flags.NULL_IS_ONES,
    )
    program = graph.compile(dx=graph.gradients(square(x) + 1, x, seed))
    assert program(x=[1, 3])["dx"].tolist() == [2 * (seed or 1), 6 * (seed or 1)]
    ((_, inputs, _),) = calls
    assert (inputs[0] is None) == (seed != 2)
    assert len(program.plan().stages) == 1 + (seed == 2)


def test_output_ones_become_none_unless_they_give_the_shape(graph, x, declare, calls):
    ones = declare("ones", lambda x: [1], inputs="x", outputs="y", flags=Flags.OUTPUT_ONES)
    ratio = declare(
        "ratio",
        lambda a, b: [(1 if a is None else a) / b],
        inputs="a b",
        outputs="y",
        flags=Flags.NULL_IS_ONES,
    )
    assert graph.compile(y=ratio(ones(x), x))(x=[2, 4])["y"].tolist() == [0.5, 0.25]
    assert [name for name, *_ in calls] == ["ratio_forward"]
    assert graph.compile(y=ratio(ones(x), 4))(x=[2, 4])["y"].tolist() == [0.25, 0.25]


@pytest.mark.parametrize("flags", [Flags.NONE, Flags.INPLACE])
def test_only_an_inplace_kernel_overwrites_and_never_an_input(graph, x, declare, calls, flags):
    double = declare("double", lambda x: [2 * x], inputs="x", outputs="y", flags=flags)
    kept = double(x)
    results = graph.compile(kept=kept, y=double(double(kept)))(x=np.array([1.0, 2]))
    assert [values.tolist() for values in results.values()] == [[2, 4], [8, 16]]
    in_place = [inputs[0] is outputs[0] for _, inputs, outputs in calls]
    assert in_place == [False, False, flags == Flags.INPLACE]


def test_a_program_follows_a_new_backend(graph, x):
    command = nnc.register_command(name="late", inputs="x", outputs="y", registry=nnc.Registry())(
        lambda: None
    )
    program = graph.compile(y=nnc.function(command)(x))
    with pytest.raises(nnc.BackendError, match="late_forward"):
        program(x=[1, 2])
    for priority in (1, 2):
        register = nnc.register_backend(command, f"b{priority}", priority=priority)
        register(lambda inputs, outputs, fill=priority: outputs[0].fill(fill))
        assert program(x=[1, 2])["y"].tolist() == [priority] * 2
