"""A body gives a whole command."""

from __future__ import annotations

import math
import pickle
import subprocess
import sys
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pytest

import nnc
from nnc import TensorSpec


@pytest.fixture
def define():
    return partial(nnc.define, registry=nnc.Registry())


def read_names(command, wanted):
    plan = nnc.plan_backward(command, wanted)
    return plan.command.inputs.describe(plan.reads)


def test_the_signature_gives_slots_and_parameters(define):
    @define
    def blend(x, y, bias=None, *, weight: float, times=2, kind: Literal["a", "b"] = "a", axes=None):
        """Blends."""
        return x * weight + y if bias is None else x * weight + y + bias

    assert (blend.name, blend.doc) == ("blend_forward", "Blends.")
    assert (str(blend.inputs), str(blend.outputs)) == ("x y bias?", "z")
    assert [blend.params[name].type for name in ("weight", "times")] == [float, int]
    assert blend([1.0], [2.0], weight=3, axes=[0]).tolist() == [5]
    assert blend([1.0], [2.0], bias=[1.0], weight=4).tolist() == [7]
    for params, message in [
        ({}, "weight is missing"),
        ({"weight": 1, "times": 0.5}, "expected int"),
        ({"weight": 1, "kind": "c"}, "none of a, b"),
        ({"weight": 1, "axes": np.ones(2)}, "a tensor goes in a slot"),
    ]:
        with pytest.raises(nnc.ArgumentError, match=message):
            blend([1.0], [2.0], **params)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, scale=2.0: x, r"put it after a \*"),
        (lambda x, **rest: x, "name each parameter"),
        (lambda *, size=1: size, "needs a positional argument"),
    ],
)
def test_a_signature_that_gives_no_command_is_refused(define, function, message):
    with pytest.raises(nnc.RegistrationError, match=message):
        define(function, name="wrong")


def test_tensor_auto_follows_the_body_on_names(define):
    @define
    def weighted_rows(x, w):
        return nnc.reduce_sum(x * w, axes=-1)

    specs = [TensorSpec(("n", 3), "float32"), TensorSpec((3,), "float64")]
    assert weighted_rows.tensor_auto(specs) == (TensorSpec(("n",), "float64"),)
    assert not weighted_rows.elementwise
    assert not weighted_rows.flags
    with pytest.raises(nnc.ShapeError, match="weighted_rows_forward: ewprod_forward: input x1"):
        weighted_rows(np.ones((2, 3)), np.ones(2))


def test_several_outputs_and_repeated_slots(define):
    class Parts(NamedTuple):
        total: object
        product: object

    @define
    def both(*xs):
        return nnc.ewsum(*xs), nnc.ewprod(*xs)

    def named(a, b):
        return Parts(a + b, a * b)

    named.__annotations__["return"] = Parts
    assert (str(both.outputs), str(define(named).outputs)) == ("y0 y1", "total product")
    x = [np.float64([value]) for value in (2, 3, 5)]
    assert [y.item() for y in both(*x)] == [10, 30]
    gradients = nnc.execute(both.backward, [[1.0], [10.0], *x, None, None])
    assert [dx.item() for dx in gradients] == [151, 101, 61]


def test_a_body_that_returns_another_count_is_refused(define):
    @define(outputs="y")
    def pair(x):
        return x, -x

    with pytest.raises(nnc.RegistrationError, match="returned 2 results"):
        pair([1.0])


def test_only_what_is_element_wise_in_every_variant_is_called_so(define):
    weights = np.ones(4)

    def squares(x, *, total=False):
        return nnc.reduce_sum(x * x) if total else x * x

    def by_name(x, *, reduction="none"):
        return squares(x, total=reduction == "sum")

    for function in (squares, by_name, lambda x: x / x.shape[0], lambda x: x * weights):
        assert not define(function, name="other", replace=True).elementwise
    plain = define(lambda x, y=None: x * x if y is None else x * y, name="plain")
    assert plain.elementwise
    assert plain.flags == nnc.Flags.INPLACE


def test_masks_and_reads_come_from_the_traced_gradient(define):
    @define
    def axpy(x, y, *, alpha: float = 1.0):
        return alpha * x + y

    @define
    def ratio(a, b, offset=None):
        return a / b if offset is None else a / b + nnc.ewlog(offset)

    @define
    def growth(x):
        return nnc.ewexp(2 * x)

    assert [read_names(axpy, name) for name in ("dx", "dy")] == ["g", "g"]
    assert [read_names(ratio, name) for name in ("da", "db", "doffset")] == [
        "g, b",
        "g, a, b",
        "g, offset",
    ]
    assert ratio.backward.bitmask(0b00101, 0b001)
    assert not ratio.backward.bitmask(0b00101, 0b010)
    assert not ratio.backward.bitmask(0b00111, 0b100)

    g, spec = np.float32([1, 2]), TensorSpec((1,), "float32")
    assert [d.tolist() for d in nnc.execute(axpy.backward, [g, spec], alpha=3)] == [[9], [1, 2]]
    da, db, doffset = nnc.execute(ratio.backward, [g, spec, np.float32([2, 8])], 0b1)
    assert (da.tolist(), db, doffset) == ([0.75], None, None)
    x = np.float32([0.5, -1])
    from_x, from_y = (
        nnc.execute(growth.backward, slots)[0] for slots in ([g, x], [g, None, growth(x)])
    )
    assert from_x.tolist() == from_y.tolist() == (2 * g * growth(x)).tolist()


def test_a_parameter_that_could_change_the_trace_makes_reads_conservative(define):
    @define
    def repeated(x, *, times: int = 0):
        for _ in range(times):
            x = x * x
        return x

    branching = define(lambda x, *, p=0.0: x * x * p if p else x, name="branching")
    assert read_names(repeated, "dx") == read_names(branching, "dx") == "g, x"
    assert nnc.execute(branching.backward, [[1.0], [2.0]], p=3)[0] == 12
    assert nnc.execute(repeated.backward, [[1.0], [2.0]], times=2)[0] == 32


def test_an_input_may_be_named_as_a_gradient_is(define):
    @define
    def step(y, g):
        return y - 0.5 * g

    assert str(step.backward.inputs) == "g_ y g z"
    assert [d.item() for d in nnc.execute(step.backward, [[4.0]])] == [4, -2]


def test_the_result_is_right_however_it_overlaps_the_inputs(define):
    @define
    def swapped(a, b):
        return b - nnc.reduce_sum(a), a * 2

    a, b = np.float64([1, 2]), np.float64([10, 20])
    swapped(a, b, out=(a, b))
    assert (a.tolist(), b.tolist()) == ([7, 17], [2, 4])

    square = define(lambda x, y: x * y + x, name="square")
    x = np.arange(40000.0).reshape(200, 200)
    expected = x * x.T + x
    assert square(x, x.T, out=x) is x
    assert np.array_equal(x, expected)


def test_a_definition_is_inlined_and_differentiated_in_a_graph(define):
    @define
    def same(x):
        return x

    @define
    def cube(x):
        return x * x * same(x)

    graph = nnc.Graph()
    x = graph.input("x", ("n",), "float64")
    copy = same(x)
    y = cube(x) + copy
    program = graph.compile(y=y, dx=graph.gradients(y, x), dcopy=graph.gradients(y, copy))
    assert not {cube, same} & {node.command for node in program.definition.nodes}
    assert [r.tolist() for r in program(x=[2]).values()] == [[10], [13], [1]]


def test_nested_definitions_are_traced_once(define):
    runs = []

    @define
    def inner(x):
        runs.append(x)
        return x + 1

    outer = inner
    for depth in range(12):
        outer = define(lambda x, *, below=outer: below(x), name=f"level{depth}")
    runs.clear()
    outer(nnc.Graph().input("x", (), "float32"))
    assert len(runs) == 1


def test_a_derivative_may_be_given_or_left_out(define):
    @define(derivative=lambda g, x: 10 * g * x)
    def steep(x):
        return x * x

    @define(derivative=False)
    def flat(x):
        return x * x

    assert flat.backward is None
    assert read_names(steep, "dx") == "g, x"
    graph = nnc.Graph()
    x = graph.input("x", (2,), "float64")
    y = steep(x)
    dx = graph.gradients(y, x)
    assert [r.tolist() for r in graph.compile(y=y, dx=dx)(x=[1, 3]).values()] == [[1, 9], [10, 30]]


def test_any_field_can_be_overridden(define):
    @define(
        name="other",
        dtypes=["float32"],
        no_gradient="b",
        flags=nnc.Flags.NONE,
        rule=lambda inputs, outputs: inputs & 3 == 3 and outputs == 1,
    )
    def product(a, b=None):
        return a * b

    assert (product.name, product.flags) == ("other_forward", nnc.Flags.NONE)
    assert not product.bitmask(0b01, 0b1)
    with pytest.raises(nnc.DTypeError, match="float32"):
        product(np.ones(1), np.ones(1))
    graph = nnc.Graph()
    x = graph.input("x", (), "float32")
    with pytest.raises(nnc.GradientError, match="other_forward: input b has no gradient"):
        graph.gradients(product(x, x), x)


def test_a_changing_float_parameter_traces_nothing_again(define):
    traces = []

    @define
    def decayed(x, *, rate: float = 0.1, step: float = 1):
        traces.append(None)
        if rate < 0:
            raise nnc.ArgumentError("rate is negative")
        return x * (1 - rate) ** step - rate

    x = np.float32([1, 2])
    decayed(x)
    before = len(traces)
    for step in range(1, 30):
        expected = x * (1 - 1 / step) ** step - 1 / step
        assert np.array_equal(decayed(x, rate=1 / step, step=step), expected)
    assert len(traces) == before
    with pytest.raises(nnc.ArgumentError, match="rate is negative"):
        decayed(x, rate=-1)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, *, p=1.0: x * math.sqrt(abs(p)),
        lambda x, *, p=1.0: x + p if p > 0 else x * p,
        lambda x, *, p=1.0: nnc.reduce_sum(x) if p > 2 else x,
        lambda x, *, p=1.0: x * [1, 2, 3, 4, 5][int(p)],
    ],
)
def test_a_body_may_need_the_value_of_a_parameter(define, body):
    command, x = define(body, name="needy"), np.float64([1, 2])
    for p in (1.0, 4.0, -2.0, 1.5, 4.0, 1.0):
        assert np.array_equal(command(x, p=p), body(x, p=p))


def test_the_reference_is_the_body_in_other_arithmetic(define):
    @define
    def spread(x, w, *, shift: float = 1.0):
        return nnc.reduce_sum(nnc.ewexp(x) * w, axes=0) + shift

    x, w = np.float64([[0, 1], [2, 3]]), np.float64([5, 7])
    (y,) = spread.reference(np, [x, w], shift=2.0)
    assert np.allclose(y, (np.exp(x) * w).sum(0) + 2, rtol=1e-14)
    dx, dw = spread.backward.reference(np, [np.ones(2), x, w, None], shift=2.0)
    assert np.allclose(dx, np.exp(x) * w, rtol=1e-14)
    assert np.allclose(dw, np.exp(x).sum(0), rtol=1e-14)


def test_a_replaced_definition_keeps_its_own_gradient(define):
    first = define(lambda x: x * 2, name="scale", derivative=lambda g: g * 2)
    second = define(lambda x: x * 3, name="scale", derivative=lambda g: g * 3, replace=True)
    graph = nnc.Graph()
    x = graph.input("x", (), "float64")
    slopes = {name: graph.gradients(f(x), x) for name, f in [("a", first), ("b", second)]}
    assert graph.compile(**slopes)(x=0) == {"a": 2, "b": 3}


NOTEBOOK = """
import pickle, sys
import numpy as np
import nnc

SCALE = np.float64([1, 10])

@nnc.define(derivative=lambda g: g * 7)
def inner(x):
    return x * SCALE

@nnc.define
def outer(x, *, shift: float = 0.0):
    return inner(x) + shift

assert pickle.loads(pickle.dumps(outer)) is outer
sys.stdout.write(pickle.dumps((outer, outer.backward)).hex())
"""


def test_a_definition_of_the_main_module_pickles_by_value():
    pytest.importorskip("cloudpickle")
    run = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, check=True)
    outer, backward = pickle.loads(bytes.fromhex(run.stdout.decode()))
    assert outer([1.0, 2.0], shift=1).tolist() == [2, 21]
    assert backward is outer.backward
    assert nnc.execute(backward, [[1.0, 2.0], [0.0, 0.0]])[0].tolist() == [7, 14]
    assert not hasattr(nnc, "outer")


def test_a_cell_that_runs_again_replaces_its_definition():
    notebook = {"__name__": "notebook", "nnc": nnc, "registry": nnc.Registry()}
    for factor in (2, 3):
        cell = f"@nnc.define(registry=registry)\ndef scale(x):\n    return {factor} * x"
        exec(compile(cell, f"cell{factor}", "exec"), notebook)
        command = notebook["registry"].get("scale")
        assert command([1.0]) == nnc.execute(command.backward, [[1.0]])[0] == factor


def test_a_python_kernel_can_leave_broadcasting_to_nnc():
    declare = partial(nnc.register_command, elementwise=True, registry=nnc.Registry())
    times = declare(inputs="a b", outputs="y", name="times")(lambda: None)
    backward = declare(inputs="g a b y", outputs="da db", reads="g a b", name="times_backward")(
        lambda: nnc.needs("g a b", gives="da db")
    )

    @nnc.register_backend(backward, broadcast=True)
    def gradients(inputs, outputs):
        (g, a, b, _), (da, db) = inputs, outputs
        assert g.shape == a.shape == b.shape == da.shape == db.shape
        da[...], db[...] = g * b, g * a

    da, db = nnc.execute(times.backward, [1, [[1.0], [2.0]], [10.0, 20.0, 30.0]])
    assert (da.tolist(), db.tolist()) == ([[60], [60]], [3, 3, 3])
    with pytest.raises(nnc.RegistrationError, match="elementwise=True"):
        nnc.register_backend("svd", broadcast=True)


def test_a_body_that_needs_sizes_works_on_names(define):
    @define
    def scaled_sums(x):
        return nnc.reduce_sum(x, axes=0) / math.sqrt(x.shape[0])

    graph = nnc.Graph()
    x = graph.input("x", ("n", "m"), "float32")
    y = scaled_sums(x)
    assert y.shape == ("m",)
    program = graph.compile(y=y, dx=graph.gradients(y, x))
    for rows in (4, 16):
        y, dx = program(x=np.ones((rows, 1), np.float32)).values()
        assert (y.tolist(), dx.tolist()) == ([rows**0.5], [[rows**-0.5]] * rows)


def test_what_a_body_closes_over_is_never_stale(define):
    weights, settings = np.float64([1, 2]), {"shift": 0}

    @define
    def weighted(x):
        return x * (2 * weights) + settings["shift"]

    ruled = define(lambda x: x, name="ruled", derivative=lambda g: g * settings["shift"])
    slope = nnc.jit(nnc.grad(ruled))

    def results():
        x = np.ones(1)
        gradients = [
            nnc.execute(command.backward, [x, x])[0].item() for command in (weighted, ruled)
        ]
        assert weighted.tensor_auto([TensorSpec((1,), "float64")])[0].shape == weights.shape
        return weighted(x).tolist(), gradients, slope(1.0)

    assert results() == ([2, 4], [6, 0], 0)
    weights[0] = 5
    assert results() == ([10, 4], [14, 0], 0)
    settings["shift"] = 1
    assert results() == ([11, 5], [14, 1], 1)
    weights = np.float64([1, 1, 1])
    assert results() == ([3, 3, 3], [6, 1], 1)


def test_a_body_that_draws_random_numbers_draws_at_each_call(define):
    rng = np.random.default_rng(0)
    noisy = define(lambda x: x + rng.random(), name="noisy")
    assert len({noisy(np.zeros(1)).item() for _ in range(4)}) == 4


def test_a_symbol_that_leaks_out_of_a_body_is_refused(define):
    leaked = []
    define(lambda x: leaked.append(x) or x, name="leaky")([1.0])
    for symbol in leaked:
        with pytest.raises(nnc.GraphError, match="leaked"):
            symbol + 1


def test_a_float_parameter_may_be_traced_or_a_symbol(define):
    @define
    def shrunk(x, *, rate: float = 0.5):
        return x * (1 - rate) ** 2

    x = np.float32([4, 8])
    step = nnc.jit(lambda x, rate: shrunk(x, rate=rate))
    assert [step(x, rate).tolist() for rate in (0.5, 3.0)] == [[1, 2], [16, 32]]
    assert step.traces == 1
    assert step(x, np.float64(3)).dtype == np.float32
    assert nnc.grad(lambda rate: shrunk(x, rate=rate).sum())(3.0) == 48
    with pytest.raises(nnc.ShapeError, match="parameter rate is one number"):
        step(x, x)


def test_one_plan_serves_all_sizes_of_an_element_wise_body(define):
    traces = []
    scaled = define(lambda x, w: traces.append(None) or x * w + x, name="scaled")
    for rows in range(2, 6):
        x, w = np.arange(rows * 2.0).reshape(rows, 2), np.float64([1, 2])
        assert np.array_equal(scaled(x, w), x * w + x)
        if rows == 2:
            before = len(traces)
    assert len(traces) == before


def test_an_output_that_the_body_does_not_give_is_refused(define):
    with pytest.raises(nnc.GraphError, match="returned None for output 0"):
        define(lambda x: None, name="forgetful")([1.0])
    times = define(lambda a, b: a * b, name="times")
    slots = [[1.0], [2], [3.0]]
    assert nnc.execute(times.backward, slots) == (None, 2)
    for outputs in (0b01, [np.zeros(1), np.zeros(1)]):
        with pytest.raises(nnc.DTypeError, match="gradient"):
            nnc.execute(times.backward, slots, outputs)


def test_the_huber_loss_passes_the_checker_and_has_the_same_bits_unfused(define):
    @define
    def huber(x, target=None, *, delta: float = 1.0):
        d = abs(x if target is None else x - target)
        return np.where(d <= delta, 0.5 * d * d, delta * (d - 0.5 * delta))

    assert huber.backward.bitmask(0b0011, 0b1)
    x = np.random.default_rng(0).normal(size=999).astype(np.float32)
    for delta in (0.3, 2):
        fused = huber(x, 0.1, delta=delta)
        assert np.array_equal(fused, huber.body.function(x, 0.1, delta=delta))
        assert np.array_equal(fused, huber(x, 0.1, delta=delta, backend="cpu_ref"))
    nnc.verify.check_command(huber, examples=5)


def test_a_traced_parameter_keeps_its_bounds(define):
    @define(params={"beta": nnc.Param(float, 0.5, at_least=0, below=1)})
    def averaged(x, *, beta):
        return x * (1 - beta)

    step, x = nnc.jit(lambda x, beta: averaged(x, beta=beta)), np.float32([8])
    assert [step(x, beta).item() for beta in (0.5, 0.75, np.float32(0.25))] == [4, 2, 6]
    for beta in (-0.5, 1.0):
        with pytest.raises(nnc.ArgumentError, match="parameter beta: it must be"):
            step(x, beta)
