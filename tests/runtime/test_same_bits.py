"""A result's bits depend on nothing but its operands."""

import math
from pathlib import Path

import numpy as np
import pytest
from fingerprints import fingerprint, reference_fingerprint
from fresh_process import answer_of, run_interpreter
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import (
    LAYOUTS,
    any_bits,
    assert_same_bits,
    generators,
    lay_out,
    ordinary,
    shapes_within,
    tiled_shapes,
)
from valid_calls import ELEMENTWISE, UNARY, axes_of

import nnc

OTHER_LEVELS = [level for level in nnc.info()["cpu_levels"] if level != nnc.info()["cpu_level"]]


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 64])
def test_backends_and_thread_counts(threads):
    nnc.set_threads(threads)
    assert fingerprint("cpu") == reference_fingerprint()


@pytest.mark.parametrize("level", nnc.info()["cpu_levels"])
def test_cpu_levels(level):
    code = """
        import nnc, fingerprints
        answer = nnc.info()["cpu_level"], fingerprints.fingerprint()
    """
    assert answer_of(code, NNC_CPU_LEVEL=level) == [level, reference_fingerprint()]


@pytest.mark.parametrize("level", OTHER_LEVELS)
def test_known_answers_at_the_other_cpu_levels(level):
    folder = Path(__file__).parents[1] / "commands"
    files = folder / "test_known_answers.py", folder / "test_conversions.py"
    options = "-q", "-p", "no:cacheprovider"
    assert " passed" in run_interpreter("-m", "pytest", *options, *files, NNC_CPU_LEVEL=level)


@pytest.mark.parametrize("dtype", nnc.FLOATS)
@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_position_length_and_neighbours(name, direction, dtype):
    """Extreme values go through a careful loop, and so may their ordinary neighbours."""
    rng, length = np.random.default_rng(0), 1500
    count = 1 if name in UNARY else 4 if name in ("ewsum", "ewprod") else 2
    count += 2 * (direction == "backward")
    slots = [
        np.concatenate([abs(ordinary(rng, 1000, dtype)), any_bits(rng, 500, dtype)])
        for _ in range(count)
    ]
    command = f"{name}_{direction}"
    whole = np.array(nnc.execute(command, slots))
    parts = [slice(n, 2 * n + 1) for n in range(0, 70, 3)]
    parts += [slice(1000), slice(None, None, -7), rng.permutation(length)]
    for part in parts:
        assert_same_bits(nnc.execute(command, [x[part] for x in slots]), whole[:, part])
    singly = [nnc.execute(command, [x[i] for x in slots]) for i in range(900, length)]
    assert_same_bits(np.array(singly).T, whole[:, 900:])
    for layout in LAYOUTS:
        assert_same_bits(nnc.execute(command, [lay_out(x, layout) for x in slots]), whole)


@settings(max_examples=120)
@given(data=st.data(), shape=tiled_shapes(1_000_000), rng=generators)
def test_sums_in_any_layout_on_any_threads(data, shape, rng):
    x, axes = rng.standard_normal(shape), data.draw(axes_of(len(shape)))
    expected = nnc.reduce_sum(x, axes, backend="cpu_ref")
    for layout in ("c", "fortran", data.draw(st.sampled_from(LAYOUTS))):
        nnc.set_threads(data.draw(st.sampled_from([2, 1, 3, 16])))
        assert_same_bits(nnc.reduce_sum(lay_out(x, layout), axes), expected)


@settings(max_examples=60)
@given(data=st.data(), shape=tiled_shapes(), rng=generators)
def test_a_broadcast_gradient_is_the_sum_of_the_full_one(data, shape, rng):
    nnc.set_threads(data.draw(st.sampled_from([2, 1, 5])))
    g = lay_out(rng.standard_normal(shape), data.draw(st.sampled_from(LAYOUTS)))
    a, b = (rng.standard_normal(data.draw(shapes_within(shape))) for _ in range(2))
    full = nnc.execute("ewdiv_backward", [g, *np.broadcast_arrays(a, b, g)])
    for dx, terms in zip(nnc.execute("ewdiv_backward", [g, a, b, g]), full, strict=True):
        (expected,) = nnc.execute("ewsum_backward", [terms, dx, None], backend="cpu_ref")
        assert_same_bits(dx, expected)


@pytest.mark.parametrize("threads", [1, 2, 5, 16])
@pytest.mark.parametrize("shape", [(1, 40), (3, 33), (1000, 16), (50,)])
def test_scatters_add_in_index_order(shape, threads):
    rng = np.random.default_rng(0)
    target, indices = rng.standard_normal(shape), rng.integers(-shape[0], shape[0], 20_000)
    updates = rng.standard_normal((len(indices), *shape[1:])) * math.pi
    nnc.set_threads(threads)
    y = nnc.scatter_add(target, indices, updates)
    np.add.at(target, indices, updates)
    assert_same_bits(y, target)
