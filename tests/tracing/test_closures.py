"""What a jitted function closes over counts at each call, however the function uses it."""

import dataclasses
import functools
import random
import types
from collections import UserDict, deque

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnc
from nnc.graph.tracing.fingerprints import fingerprint

X = np.array([1.0, 2.0, 3.0])
WEIGHTS = np.ones(3)


def helper(x):
    return x * WEIGHTS.sum()


class Layer:
    scale = 1.0

    def __init__(self, w):
        self.w = w
        self.history = []

    def __call__(self, x):
        return x * self.doubled * self.scale

    @property
    def doubled(self):
        return self.w * 2


@dataclasses.dataclass(slots=True)
class Slotted:
    w: np.ndarray


def follows(f, *changes):
    """The jitted function agrees with the plain one after each change, and rests between them."""
    jitted = nnc.jit(f)
    previous = jitted(X)
    for change in changes:
        change()
        result, traces = jitted(X), jitted.traces
        assert_array_equal(result, f(X))
        assert not np.array_equal(result, previous)
        previous = jitted(X)
        assert jitted.traces == traces


USES = {
    "directly": lambda w: lambda x: x * w,
    "through a ufunc": lambda w: lambda x: x * np.exp(w),
    "in both ways": lambda w: lambda x: x * w + (w**2).sum(),
    "an element": lambda w: lambda x: x * w[0],
    "a view": lambda w: lambda x: x * w[::-1],
    "a read-only view": lambda w: (lambda v: lambda x: x * v.sum())(np.broadcast_to(w, (2, 3))),
    "in a branch": lambda w: lambda x: x if w[0] > 1 else -x,
    "as the result": lambda w: lambda x: w * 2,
    "in a default": lambda w: lambda x, v=w: x * v.sum(),
    "in a dict": lambda w: (lambda d: lambda x: x * d["a"][0].sum())({"a": [w]}),
    "in a deque": lambda w: (lambda d: lambda x: x * d[0].sum())(deque([w])),
    "in a mapping": lambda w: (lambda d: lambda x: x * d["w"].sum())(UserDict(w=w)),
    "in an object": Layer,
    "in a bound method": lambda w: Layer(w).__call__,
    "in an array's method": lambda w: (lambda total: lambda x: x * total())(w.sum),
    "in slots": lambda w: (lambda o: lambda x: x * o.w.sum())(Slotted(w)),
    "by getattr": lambda w: (lambda o, k: lambda x: x * getattr(o, k).sum())(Slotted(w), "w"),
    "in a namespace": lambda w: (lambda o: lambda x: x * o.w.sum())(types.SimpleNamespace(w=w)),
    "in a partial": lambda w: functools.partial(lambda x, v: x * v.sum(), v=w),
    "in a comprehension": lambda w: lambda x: sum(x * w[i] for i in range(3)),
    "in a jitted helper": lambda w: (lambda g: lambda x: g(x) + 1)(nnc.jit(lambda x: x * w.sum())),
}


@pytest.mark.parametrize("use", USES)
def test_a_change_in_place_counts(use):
    w = np.ones(3)
    follows(USES[use](w), lambda: w.__setitem__(0, 5.0))


def test_a_helper_reads_globals(monkeypatch):
    w = np.full(3, 2.0)
    follows(
        lambda x: helper(x) + 1,
        lambda: monkeypatch.setitem(globals(), "WEIGHTS", w),
        lambda: w.fill(3),
        lambda: monkeypatch.setitem(globals(), "helper", lambda x: -x),
    )


def test_a_users_module_is_read():
    settings = types.ModuleType("settings")
    settings.rate = 1.0
    follows(lambda x: x * settings.rate, lambda: setattr(settings, "rate", 2.0))


def test_a_rebound_variable_counts():
    w = 1.0

    def rebind(value):
        nonlocal w
        w = value

    values = [2.0, 3.0, 4, np.float32(5), np.full(3, 6.0), np.full((2, 3), 7.0)]
    follows(lambda x: x * w, *[functools.partial(rebind, value) for value in values])


def test_containers_and_attributes_count(monkeypatch):
    short, long, table, layer = [1.0], [1.0] * 100, {"a": 1.0}, Layer(X)
    follows(
        lambda x: layer(x) * sum(short) * sum(long) * sum(table.values()),
        lambda: short.append(1.0),
        lambda: short.__setitem__(0, 3.0),
        lambda: long.__setitem__(50, 3.0),
        lambda: table.update(b=1.0),
        lambda: table.update(a=2.0),
        lambda: setattr(layer, "w", X + 1),
        lambda: monkeypatch.setattr(Layer, "scale", 2.0),
        lambda: setattr(layer, "scale", 3.0),
    )


def test_attributes_that_the_code_never_names_do_not_matter():
    layer = Layer(X)
    f = nnc.jit(layer)
    for _ in range(3):
        layer.history.append(f(X))
    assert f.traces == 1


def test_the_functions_own_bookkeeping_is_no_change():
    log, state = [], {"calls": 0, "w": 1.0}

    def f(x):
        log.append(1)
        state["calls"] += 1
        return x * state["w"]

    first, second = nnc.jit(f), nnc.jit(f)
    for x in [X, X[:2]] * 3:
        first(x), second(x)
    assert len(log) == 4
    log.clear()
    first(X)
    assert not log
    state["w"] = 2.0
    assert_array_equal(first(X), X * 2)


def test_what_the_first_call_sets_up_is_watched():
    layer = Layer(None)

    def f(x):
        if layer.w is None:
            layer.w = np.ones(x.shape)
        return layer(x)

    follows(f, lambda: setattr(layer, "w", X))


def test_a_scratch_array_is_read_as_it_was_at_each_use():
    def f(x):
        scratch, total = np.zeros(3), 0
        for value in range(3):
            scratch[:] = value
            total = total + x * scratch
        return total

    jitted = nnc.jit(f)
    for _ in range(2):
        assert_array_equal(jitted(X), X * 3)


def test_a_function_that_writes_its_state_or_draws_is_never_frozen():
    state, generator, batches = np.zeros(3), np.random.default_rng(0), iter(range(9))
    for f in [
        lambda x: x * np.add(state, 1, out=state),
        lambda x: x * generator.normal(),
        lambda x: x * np.random.rand(),
        lambda x: x * random.random(),
        lambda x: x * next(batches),
    ]:
        jitted = nnc.jit(f)
        assert len({jitted(X).tobytes() for _ in range(3)}) == 3


def test_an_array_out_of_reach_is_still_read_where_a_command_takes_it():
    w = np.ones(3)
    hidden = functools.cache(lambda source: source.pop())
    source = type("Source", (), {"pop": lambda self: held.pop()})()
    held = [w]
    hidden(source)
    follows(lambda x: x * hidden(source), lambda: w.fill(2))


def test_a_read_only_array_counts_once_it_is_writable():
    w = np.ones(3)
    w.flags.writeable = False

    def change():
        w.flags.writeable = True
        w[0] = 2

    follows(lambda x: x * w.sum(), change)


def test_what_a_definition_closes_over_counts():
    w, registry = np.ones(3), nnc.Registry()

    @nnc.define(registry=registry)
    def scaled(x):
        return x * w.sum()

    follows(lambda x: registry.get("scaled")(x), lambda: w.fill(2))


def test_a_static_object_is_watched():
    f, settings = nnc.jit(lambda x, s: x * s.w.sum(), static_argnums=1), Slotted(np.ones(3))
    f(X, settings)
    settings.w[0] = 2
    assert_array_equal(f(X, settings), X * 4)


def test_pandas_data_count():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"a": X, "b": [1, 2, 3], "name": ["p", "q", "p"]})
    follows(
        lambda x: table["a"] * x + x * table.b.sum() + (table["name"] == "p") * x,
        lambda: table.loc.__setitem__((0, "a"), 9.0),
        lambda: table.__setitem__("b", [4, 5, 6]),
        lambda: table.loc.__setitem__((1, "name"), "p"),
    )


def test_the_arrays_of_a_librarys_object_count():
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csr_array(np.eye(3))
    follows(lambda x: x * matrix.sum(), lambda: matrix.data.fill(2))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
def test_a_fingerprint_notices_each_bit_of_any_layout(dtype):
    block = np.zeros((4, 5, 7), dtype)
    for view in [block, block.T, block[1:, ::-2], block[..., 1:6], block[1, 2, 3, ...]]:
        seen = {fingerprint(view)}
        for index in np.ndindex(view.shape):
            for value in (1, -0.0 if dtype != "uint8" else 128):
                view[index] = value
                seen.add(fingerprint(view))
            view[index] = 0
        assert len(seen) == 2 * view.size + 1


def test_a_fingerprint_covers_every_part_of_a_large_array():
    block = np.zeros((1001, 67))
    for view in [block, block[:, 1:], block.T[::-1]]:
        seen = {fingerprint(view)}
        for row in range(len(view)):
            view[row, -1] = 1
            seen.add(fingerprint(view))
            view[row, -1] = 0
        assert len(seen) == len(view) + 1
