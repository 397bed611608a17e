"""Views, dimensions in parameters, weak inputs, and the ways to run a program."""

import itertools
import math
import pickle

import numpy as np
import pytest
from random_graphs import assert_same_bits

import nnc
from nnc.graph.compiling import compile_computation, runner_of
from nnc.registry.dimensions import as_integer

LARGE = 1 << 15


@pytest.fixture
def graph():
    return nnc.Graph()


@pytest.fixture
def copies():
    """The names of the view commands whose kernels have run."""
    return []


@pytest.fixture
def declare_view(copies):
    registry = nnc.Registry()

    def declare(name, view, shape_of, copy=None, **fields):
        def spec(inputs, _, **params):
            return [nnc.TensorSpec(shape_of(inputs[0].shape, **params), inputs[0].dtype)]

        command = nnc.register_command(
            name=name,
            inputs="x",
            outputs="y",
            tensor_auto=spec,
            view=view,
            registry=registry,
            **fields,
        )(lambda: None)

        @nnc.register_backend(command)
        def kernel(inputs, outputs, **params):
            copies.append(name)
            outputs[0][...] = (copy or view)(inputs[0], **params)

        return command

    return declare


@pytest.fixture
def reshaped(declare_view):
    def shape_of(old, shape):
        rest = math.prod(size for size in shape if size != -1)
        return [math.prod(old) // rest if size == -1 else size for size in shape]

    return declare_view(
        "reshaped",
        lambda x, shape: x.reshape(shape) if x.flags.c_contiguous else None,
        shape_of,
        lambda x, shape: x.reshape(shape),
        params={"shape": nnc.Param(lambda shape: tuple(map(as_integer, shape)))},
    )


@pytest.fixture
def flipped(declare_view):
    return declare_view("flipped", lambda x: x[::-1], lambda shape: shape)


def kinds(program, **shapes):
    return [stage.kind for stage in program.plan(shapes).stages]


def test_a_view_copies_nothing_in_any_layout(graph, flipped, copies):
    x = graph.input("x", (4, 3), "float32")
    program = graph.compile(y=flipped(x) - x)
    assert kinds(program) == ["view", "fused"]
    assert program.plan().peak_bytes == program.plan().output_bytes
    base = np.arange(48, dtype=np.float32).reshape(8, 6) ** 2
    layouts = [base[:4, :3], base[4:, 3:], base[::2, ::-2], base[:4, :3].astype(">f4")]
    for array in [*layouts, *layouts, base[:4, :3].copy(), base[4:, 3:].copy()]:
        assert program(x=array)["y"].tolist() == (array[::-1] - array).tolist()
    assert not copies


def test_a_layout_without_a_view_is_copied(graph, declare_view, copies):
    backwards = declare_view(
        "backwards",
        lambda x: x.reshape(-1)[::-1] if x.flags.c_contiguous else None,
        lambda shape: [math.prod(shape)],
        lambda x: x.reshape(-1)[::-1],
    )
    program = graph.compile(y=backwards(graph.input("x", (2, 3), "int32")) + 1)
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    for layout, count in [(array, 0), (np.asfortranarray(array), 1), (array, 1)]:
        assert program(x=layout)["y"].tolist() == [6, 5, 4, 3, 2, 1]
        assert len(copies) == count


def test_a_viewed_tensor_is_not_overwritten(graph, flipped):
    x = graph.input("x", (LARGE,), "float64")
    doubled = nnc.scatter_add(x, [0], 1)
    later = nnc.scatter_add(doubled * 3, [0], 1)
    program = graph.compile(y=flipped(doubled) + later, z=nnc.scatter_add(flipped(x), [0], 5))
    array = np.arange(LARGE, dtype=np.float64)
    results = program(x=array)
    first = np.r_[1, array[1:]]
    assert_same_bits(results["y"], first[::-1] + np.r_[4, 3 * array[1:]])
    assert_same_bits(array, np.arange(LARGE, dtype=np.float64))


def test_outputs_that_are_views_alias_nothing(graph, reshaped, flipped):
    x, c = graph.input("x", (2, 2), "int8"), graph.constant(np.int8([[5, 6], [7, 8]]))
    y = nnc.scatter_add(x, [0], 1)
    symbols = [reshaped(x, (4,)), reshaped(c, (4,)), reshaped(y, (4,)), y, flipped(y), flipped(x)]
    program = graph.compile(**{f"y{i}": symbol for i, symbol in enumerate(symbols)})
    array = np.int8([[1, 2], [3, 4]])
    results = program.run(array)
    assert [result.flat[0] for result in results] == [1, 5, 2, 2, 3, 3]
    everything = [array, *results, *program.run(array), *program.definition.constants.values()]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(everything, 2))
    assert all(result.flags.writeable and result.flags.c_contiguous for result in results)


def test_the_reshape_of_a_result_is_returned_as_it_is(graph, reshaped):
    y = nnc.scatter_add(graph.input("x", (2, 2), "int8"), [0], 1)
    assert kinds(graph.compile(y=reshaped(y, (4,)))) == ["kernel", "view"]


def test_a_view_of_the_wrong_shape_is_refused(graph, declare_view):
    wrong = declare_view("wrong", lambda x: x[1:], lambda shape: shape)
    program = graph.compile(y=-wrong(graph.input("x", (3,), "int8")))
    with pytest.raises(nnc.BackendError, match=r"wrong_forward: its view must be .* \(3,\)"):
        program(x=[1, 2, 3])


def test_a_parameter_gets_its_sizes_from_the_call(graph, reshaped):
    x = graph.input("x", ("n", 2, "m"), "int32")
    n, _, m = x.shape
    y = reshaped(x, (2 * n, m))
    assert y.shape == ("2*n", "m")
    program = graph.compile(y=y, z=reshaped(y, (-1,)))
    for shape in [(3, 2, 4), (1, 2, 5)]:
        array = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        assert_same_bits(program(x=array)["y"], array.reshape(-1, shape[2]))


def test_an_expression_fixes_its_name(graph, reshaped):
    (n,) = nnc.TensorSpec(["n"], "int8").shape
    x = graph.input("x", (2 * n + 2,), "int8")
    program = graph.compile(y=reshaped(x, (n + 1, 2)))
    assert program(x=range(6))["y"].shape == (3, 2)
    with pytest.raises(nnc.ShapeError, match=r"input x: .* 2\*n\+2 is 4"):
        program(x=range(5))


def test_a_name_that_no_input_fixes(graph, reshaped):
    x, other = graph.input("x", (6,), "int8"), graph.input("other", ("k",), "int8")
    program = graph.compile(y=reshaped(x, (other.shape[0], -1)))
    assert program(x=range(6), other=[0, 0])["y"].shape == (2, 3)
    with pytest.raises(nnc.ShapeError, match=r"reshaped_forward: no input .* dimension 'k'"):
        program(x=range(6))


def test_an_expression_that_turns_negative_is_no_request_to_infer(graph, reshaped):
    x = graph.input("x", ("n", 6), "int8")
    program = graph.compile(y=reshaped(x, (x.shape[0] - 2, 6)))
    with pytest.raises(nnc.ShapeError, match="n-2 would be -1"):
        program(x=np.zeros((1, 6), np.int8))


def test_a_weak_input_changes_with_no_new_plan(graph):
    x, k = graph.input("x", (2,), "float32"), graph.input("k", (2,), "int8")
    rate = graph.input("rate", (), "float64", weak=True)
    step = graph.input("step", (), "int64", weak=True)
    program = graph.compile(y=x * rate + step, j=nnc.scatter_add(k, [0], step), same=rate)
    x, k = np.float32([1, 3]), np.int8([1, 2])
    for rate, step in [(0.1, 1), (2, -3), (np.float64(0.3), np.int64(4))]:
        y, j, same = program.run(x, k, rate, step)
        assert_same_bits(y, x * float(rate) + int(step))
        assert (j.dtype, j[0], same.dtype, same) == (np.int8, 1 + step, np.float64, rate)
    assert program.plans_cached == 1
    with pytest.raises(nnc.NumberRangeError, match=r"scatter_add_forward: .* 300 does not fit"):
        program.run(x, k, 1.0, 300)
    with pytest.raises(nnc.DTypeError, match="input step: expected an integer"):
        program.run(x, k, 1.0, 1.5)


def test_run_takes_what_a_call_takes(graph):
    x, _ = graph.input("x", (2,), "int8"), graph.input("unused", (), "int8")
    program = graph.compile(a=-x, b=x)
    assert [y.tolist() for y in program.run([1, 2], None)] == [[-1, -2], [1, 2]]
    assert compile_computation(program.definition).call(np.int8([1, 2]), None)[0][1] == -2
    with pytest.raises(nnc.ArgumentError, match="one operand for each input: x, unused"):
        program.run([1, 2])
    with pytest.raises(nnc.ArgumentError, match="needs input x"):
        program.run(None, None)


@pytest.mark.parametrize("size", [5, LARGE])
def test_a_runner_writes_into_given_outputs_in_place_where_it_says_it_can(graph, flipped, size):
    a, b, c = (graph.input(name, (size,), "float64") for name in "abc")
    first = a * 2 + flipped(c)
    second = nnc.cumsum(first) + b
    program = graph.compile(first=first, second=second, same=flipped(first))
    runner = runner_of(program.definition)
    allowed = [pair for pair in itertools.product(range(3), repeat=2) if runner.may_reuse(*pair)]
    assert {(0, 0), (1, 0), (1, 1), (1, 2)} <= set(allowed)
    assert not {(0, 1), (0, 2)} & set(allowed)
    arrays = np.random.default_rng(0).random((3, size))
    for output, source in allowed:
        inputs, outputs = list(arrays.copy()), list(np.empty((size, 3), ">f8").T)
        outputs[output] = inputs[source]
        runner(tuple(inputs), tuple(outputs))
        for actual, expected in zip(outputs, program.run(*arrays), strict=True):
            assert (actual == expected).all()


def test_cycling_through_many_batch_sizes_plans_each_once(graph):
    program = graph.compile(y=-graph.input("x", ("n",), "int8"))
    for n in [*range(200), *range(200)]:
        program(x=np.zeros(n, np.int8))
    assert program.plans_cached == 200


def test_a_program_whose_command_is_declared_again_does_not_pickle_as_the_new_one(graph):
    def declare(factor):
        command = nnc.register_command(name="redeclared", inputs="x", outputs="y")(lambda: None)
        nnc.register_backend(command)(lambda x, y: np.multiply(x[0], factor, out=y[0]))
        return command

    program = graph.compile(y=declare(2)(graph.input("x", (), "int8")))
    pickled = pickle.dumps(program)
    assert pickle.loads(pickled)(x=1) == {"y": 2}
    declare(3)
    assert program(x=1) == {"y": 2}
    with pytest.raises(nnc.ArgumentError, match="declared again"):
        pickle.dumps(program)
    with pytest.raises(nnc.ArgumentError, match="declared again"):
        pickle.loads(pickled)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_finite_number_does_not_turn_into_inf_or_0(graph, dtype):
    x, number = graph.input("x", (1,), dtype), graph.input("number", (), "float64", weak=True)
    program = graph.compile(y=x / number, constant=x / 100_000)
    runner = runner_of(program.definition)
    array = np.array([50_000], dtype)
    for divisor in (2.0, 100_000, 1e40, 4.0, 100_000.0):
        expected = (
            np.array([float(array[0]) / divisor], dtype),
            (array / np.float64(1e5)).astype(dtype),
        )
        written = array.copy(), array.copy()
        runner((array, np.array(divisor)), written)
        for results in (program.run(array, divisor), written):
            assert_same_bits(results[0], expected[0])
            assert_same_bits(results[1], expected[1])
    assert program.plans_cached == 1


def test_a_runner_refuses_before_it_writes(graph):
    x, index = graph.input("x", (3,), "int8"), graph.input("index", (), "int64")
    number = graph.input("number", (), "int64", weak=True)
    first = -x
    program = graph.compile(a=first, b=nnc.index_select(first, index) + number, c=number)
    runner = runner_of(program.definition)
    outputs = np.int8([7, 7, 7]), np.array(7, np.int8), np.array(7)
    for index, number, error in [(3, 1, nnc.IndexRangeError), (0, 300, nnc.NumberRangeError)]:
        with pytest.raises(error):
            runner((np.int8([1, 2, 3]), np.array(index), np.array(number)), outputs)
        assert all((output == 7).all() for output in outputs)
    runner((np.int8([1, 2, 3]), np.array(2), np.array(5)), outputs)
    assert [output.tolist() for output in outputs] == [[-1, -2, -3], 2, 5]


def test_a_node_that_runs_by_its_body_is_inlined_and_fuses(graph):
    @nnc.define(registry=nnc.Registry(), derivative={"x": lambda g, x: 3 * g * x * x})
    def cube(x, *, shift: float = 0.0):
        return x * x * x + shift

    x = graph.input("x", ("n",), "float32")
    y = cube(x + 1, shift=2.0) * x
    program = graph.compile(y=y, dx=graph.gradients(y, x))
    names = [node.command.name for node in program.definition.nodes]
    (stage,) = program.plan({"x": (2,)}).stages
    assert {"cube_forward", "cube_backward"} <= {names[position] for position in stage.nodes}
    assert [result.tolist() for result in program.run([1, 2])] == [[10, 58], [22, 83]]
