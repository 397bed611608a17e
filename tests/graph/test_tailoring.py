"""Products in programs: constant weights are packed once, and epilogues change no bit."""

import gc
import tracemalloc

import numpy as np
import pytest
from sample_tensors import assert_same_bits, lay_out

import nnc

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def kinds_when_run(function, **inputs):
    """The kinds of the program's stages, whose results must have the bits of the eager ones."""
    graph = nnc.Graph(stabilize=False)
    symbols = {name: graph.input(name, x.shape, x.dtype) for name, x in inputs.items()}
    program = graph.compile(**{f"y{i}": y for i, y in enumerate(function(**symbols))})
    for layout in ("c", "fortran", "mixed"):
        results = program(**{name: lay_out(x, layout) for name, x in inputs.items()})
        for actual, expected in zip(results.values(), function(**inputs), strict=True):
            assert_same_bits(actual, expected)
    return [stage.kind for stage in program.plan().stages]


def finish(y, row, column, full):
    z = nnc.ewsum(nnc.ewprod(y, 0.125), row)
    return [nnc.ewdiv(nnc.ewexp(nnc.ewneg(nnc.ewprod(z, z))), column), nnc.ewsub(z, full)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 9, 1),
        (1, 70, 5000),
        (5, 3, 7),
        (70, 20, 64),
        (50, 600, 300),
        (999, 4, 3),
        (100, 4, 256),
        (20, 5000, 130),
        (3, 0, 4),
    ],
)
def test_a_product_runs_the_steps_that_follow(rows, depth, columns, dtype):
    w, bias, row = (
        normal(*shape, dtype=dtype) for shape in [(depth, columns), [columns], [columns]]
    )

    def layer(x, column, full):
        return finish(nnc.gemm(x, w, bias), row, column, full)

    shapes = {"x": (2, rows, depth), "column": (rows, 1), "full": (1, 2, rows, columns)}
    inputs = {name: normal(*shape, dtype=dtype) for name, shape in shapes.items()}
    assert kinds_when_run(layer, **inputs) == ["kernel"]


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("group", "filters"), [(1, 40), (1, 3), (12, 12), (2, 20)])
def test_a_convolution_runs_them_too(format, group, filters):
    def shape(images, channels, *sizes):
        return (images, *sizes, channels) if format == "NHWC" else (images, channels, *sizes)

    w, row = normal(*shape(filters, 12 // group, 3, 3)), normal(*shape(1, filters, 1, 1)[1:])

    def layer(x, column, full):
        y = nnc.convolution(x, w, row.ravel(), pads=1, group=group, format=format)
        return finish(y, row, column, full)

    x, full = normal(*shape(2, 12, 17, 20)), normal(*shape(2, filters, 17, 20))
    assert kinds_when_run(layer, x=x, column=normal(2, 1, 1, 1), full=full) == ["kernel"]


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float16", lambda x, y: [nnc.ewexp(y)]),
        ("float32", lambda x, y: [nnc.ewsum(y, np.ones(8))]),
        ("float32", lambda x, y: [nnc.ewsum(y, np.ones((3, 8, 8), "float32"))]),
        ("float32", lambda x, y: [nnc.ewexp(y), y]),
        ("float32", lambda x, y: [nnc.reduce_sum(nnc.ewexp(y))]),
        ("float32", lambda x, y: [nnc.ewsum(y, *(np.full(8, i, "float32") for i in range(9)))]),
    ],
)
def test_other_passes_stay_apart(dtype, function):
    kinds = kinds_when_run(lambda x: function(x, nnc.gemm(x, x)), x=normal(8, 8, dtype=dtype))
    assert len(kinds) == 2


@pytest.mark.usefixtures("any_threads")
@pytest.mark.parametrize("columns", [32, 100, 700])
def test_threads_share_a_product_with_its_epilogue(columns):
    w, row = normal(200, columns), normal(columns)
    nnc.set_threads(3)
    inputs = {"x": normal(1000, 200), "column": normal(1000, 1), "full": normal(1000, columns)}
    kinds = kinds_when_run(lambda x, **others: finish(nnc.gemm(x, w), row, **others), **inputs)
    assert kinds == ["kernel"]


def test_products_of_one_kind_keep_their_own_constants():
    first, second = normal(40, 40), normal(40, 40)

    def chain(x):
        y = nnc.gemm(nnc.gemm(nnc.gemm(x, first), second), x)
        return [nnc.gemm(first, nnc.gemm(y, nnc.transpose(first)))]

    graph = nnc.Graph()
    program = graph.compile(y=chain(graph.input("x", (40, 40), "float32"))[0])
    for x in (normal(40, 40), normal(40, 40).T):
        assert_same_bits(program(x=x)["y"], chain(x)[0])
        x += 1
        assert_same_bits(program(x=x)["y"], chain(x)[0])


def test_all_plans_share_one_packed_copy_which_dies_with_the_program():
    graph, w = nnc.Graph(), normal(1000, 2000)
    program = graph.compile(y=nnc.gemm(graph.input("x", ("n", 1000), "float32"), w))
    tracemalloc.start()
    for rows in (1, 2, 30, 31):
        x = normal(rows, 1000)
        assert_same_bits(program(x=x)["y"], nnc.gemm(x, w))
    held, _ = tracemalloc.get_traced_memory()
    del program
    gc.collect()
    left, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert w.nbytes < held < 1.5 * w.nbytes
    assert left < w.nbytes / 2
