"""`jit`: when it traces, what it takes and returns, and how it behaves as a function."""

import inspect
import math
import multiprocessing
import pickle
import threading
import weakref
from collections import OrderedDict, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnc

X = np.array([1.0, 2.0, 3.0], np.float32)
Pair = namedtuple("Pair", "first second")


def scaled(x, factor=2.0):
    """Multiplies."""
    return x * factor


@nnc.jit
def decorated(x):
    return x + 1


@nnc.jit
@nnc.grad
def decorated_twice(x):
    return x * x


class Model:
    __hash__ = None

    def __init__(self, weight):
        self.weight = weight

    @nnc.jit
    def predict(self, x):
        return x * self.weight

    @nnc.jit(static_argnums=2)
    def repeated(self, x, times):
        return sum([x] * times) * self.weight


def test_it_traces_once_for_each_shape_and_type():
    f = nnc.jit(scaled)
    arguments = [X, X + 1, X[::-1], X[:2], X.astype(np.float64), X.astype(">f4"), np.float32(3)]
    for x in arguments * 2:
        result = f(x)
        assert_array_equal(result, x * 2.0)
        assert (type(result), result.dtype.name) == (np.ndarray, x.dtype.name)
    assert f.traces == 4


def test_many_shapes_in_turn_are_all_remembered():
    f = nnc.jit(scaled)
    for size in [*range(1, 20)] * 2:
        assert_array_equal(f(np.ones(size)), np.full(size, 2.0))
    assert f.traces == 19


def test_trees_keep_their_containers_and_order():
    def f(tree):
        return tree, {"z": tree["b"].second[0] * 2, "a": None, "plain": (1, "text", True)}

    tree = {
        "b": Pair(X, [X + 1, None, ()]),
        "a": OrderedDict(y=X + 2, x=X + 3),
        "c": defaultdict(list, k=X + 4),
    }
    jitted = nnc.jit(f)
    for _ in range(2):
        assert repr(jitted(tree)) == repr(f(tree))
    tree["a"].move_to_end("y")
    assert repr(jitted(tree)) == repr(f(tree))
    assert jitted.traces == 2


def test_results_share_no_memory_with_anything():
    constant = np.ones(3)
    f = nnc.jit(lambda x: (x, x, constant, np.zeros(2)))
    arrays = [X, constant, *f(X), *f(X)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.writeable for array in arrays)


def test_a_function_may_return_no_array():
    assert nnc.jit(lambda x, n: (None, n + 1))(X, 1) == (None, 2)


def test_keywords_are_traced():
    f = nnc.jit(scaled)
    assert_array_equal(f(X, factor=3.0), X * 3)
    assert_array_equal(f(X, factor=4.0), X * 4)
    assert_array_equal(f(factor=X, x=X), X * X)
    assert f.traces == 2


def test_python_numbers_stay_weak_and_trace_once():
    def step(x, lr, t):
        return x - 0.5 * lr / (1 - 0.9**t) ** 0.5 * x, t + 1, lr / 2

    f = nnc.jit(step)
    for t in range(1, 6):
        result, expected = f(X, 0.1 / t, t), step(X, 0.1 / t, t)
        assert_array_equal(result[0], expected[0], strict=True)
        assert repr(result[1:]) == repr(expected[1:])
    assert f.traces == 1


def test_a_number_that_decides_a_branch_traces_once_for_each_side():
    def f(x, t):
        return x * min(1.0, t / 4) if t > 0 else -x

    jitted = nnc.jit(f)
    for t in [0, 1, 2, 3, 4, 5, -1, 2, 9]:
        assert_array_equal(jitted(X, t), f(X, t))
    assert jitted.traces == 3


def test_a_number_that_decides_a_loop_traces_once_for_each_value():
    f = nnc.jit(lambda x, n: sum(x for _ in range(n)) * np.ones(n)[0] * np.eye(n)[0, 0])
    for n in [1, 2, 3, 2, 1]:
        assert_array_equal(f(X, n), X * n)
    assert f.traces == 3


def test_a_power_of_integers_may_turn_out_a_float():
    f = nnc.jit(lambda x, n: x * 2**n)
    for n in [3, -1, 2, -2]:
        assert_array_equal(f(np.arange(3), n), np.arange(3) * 2**n, strict=True)


def test_a_traced_float_cannot_become_a_plain_one():
    with pytest.raises(nnc.GraphError, match=r"(?s)static_argnums.*math\.sqrt\(lr\)"):
        nnc.jit(lambda x, lr: x * math.sqrt(lr))(X, 4.0)


@pytest.mark.parametrize("static", [{"static_argnums": 1}, {"static_argnames": "factor"}])
def test_static_arguments_go_by_position_or_by_name(static):
    f = nnc.jit(lambda x, factor: x * math.copysign(float(factor), factor), **static)
    for factor in [4.0, 0.0, -0.0, 4.0]:
        for result in f(X, factor), f(X, factor=factor):
            assert result.tobytes() == (X * factor).tobytes()
    assert f.traces == 6


def test_static_values_of_different_types_differ():
    f = nnc.jit(lambda x, kind: (x, repr(kind)), static_argnums=1)
    for kind in [1, 1.0, True, (1, 2), (1.0, 2), [1, 2], abs, np.exp]:
        assert f(X, kind)[1] == repr(kind)


def test_flags_and_text_are_static():
    f = nnc.jit(lambda x, flag, mode: x + 1 if flag is True and mode == "up" else x)
    assert [f(X, *given)[0] for given in [(True, "up"), (False, "up"), (True, "no")]] == [2, 1, 1]


def test_a_static_argument_must_exist():
    with pytest.raises(nnc.ArgumentError, match="no argument 'scale'"):
        nnc.jit(scaled, static_argnames="scale")


def test_other_objects_are_refused_with_the_remedy():
    with pytest.raises(nnc.DTypeError, match="static_argnums"):
        nnc.jit(lambda model: model.weight)(Model(X))
    with pytest.raises(nnc.DTypeError, match="a result"):
        nnc.jit(Model)(X)
    with pytest.raises(nnc.DTypeError, match="masked"):
        nnc.jit(scaled)(np.ma.array(X))


def test_methods_read_their_own_instance():
    first, second = Model(2.0), Model(X.copy())
    for _ in range(2):
        assert_array_equal(first.predict(X), X * first.weight)
        assert_array_equal(second.predict(X), X * second.weight)
        assert_array_equal(second.repeated(X, 2), 2 * X * second.weight)
        first.weight += 1
        second.weight += 1


def test_a_jitted_function_joins_the_trace_or_graph_that_calls_it():
    inner = nnc.jit(scaled)
    inner(X)
    assert_array_equal(nnc.jit(lambda x: inner(x) + inner(X))(X), X * 4)
    graph = nnc.Graph()
    program = graph.compile(y=inner(graph.input("x", ("n",), "float32")))
    assert_array_equal(program(x=X)["y"], X * 2)


def test_it_keeps_the_name_and_signature():
    f = nnc.jit(scaled)
    assert (f.__name__, f.__doc__) == ("scaled", "Multiplies.")
    assert inspect.signature(f) == inspect.signature(scaled)


@pytest.mark.parametrize(
    "f",
    [nnc.jit(scaled), decorated, decorated_twice, nnc.jit(nnc.grad(scaled)), Model(3.0).predict],
)
def test_it_pickles(f):
    expected = f(2.0)
    assert pickle.loads(pickle.dumps(f))(2.0) == expected


def test_it_keeps_no_argument_alive():
    f, x = nnc.jit(scaled), np.ones(3)
    f(x)
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_threads_share_one_function():
    f = nnc.jit(scaled)

    def work(seed):
        for size in np.random.default_rng(seed).integers(1, 12, 200):
            assert_array_equal(
                f(np.full(size, float(seed)), size / 2), np.full(size, seed * size / 2)
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_other_threads_and_forks_get_arrays_while_one_thread_traces():
    started, released = threading.Event(), threading.Event()

    def wait(x):
        started.set()
        released.wait()
        return x

    def check():
        assert type(decorated(X)) is type(nnc.jit(scaled)(X)) is np.ndarray

    tracer = threading.Thread(target=nnc.jit(wait), args=(X,))
    tracer.start()
    try:
        started.wait()
        check()
        child = multiprocessing.get_context("fork").Process(target=check)
        child.start()
        child.join()
        assert child.exitcode == 0
    finally:
        released.set()
        tracer.join()


def test_pandas_data_are_arguments():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"a": [1.0, 2.0], "b": [3, 4]})
    f = nnc.jit(scaled)
    for _ in range(2):
        assert_array_equal(f(table), table.to_numpy() * 2)
        assert_array_equal(f(table["a"]), [2, 4])
    assert_array_equal(nnc.jit(lambda t: t["a"] * t["b"])(dict(table)), [3, 8])
    with pytest.raises(nnc.IndexRangeError, match=r"dict\(table\)"):
        nnc.jit(lambda t: t["a"])(table)


def test_a_power_that_turns_complex_is_refused_in_any_call():
    scaled, x = nnc.jit(lambda x, scale: x * scale**0.5), np.ones(2)
    with pytest.raises(nnc.DTypeError, match="not a real number"):
        scaled(x, -4.0)
    assert_array_equal(scaled(x, 4.0), [2, 2])
    with pytest.raises(nnc.DTypeError, match="not a real number"):
        scaled(x, -4.0)


def assigned(x, number):
    y = x.copy()
    y[0] = number
    return y


@pytest.mark.parametrize(
    "function", [assigned, np.full_like, np.maximum, lambda x, n: np.max(x, initial=n)]
)
def test_a_number_that_does_not_fit_is_refused_and_never_wraps(function):
    x, jitted = np.uint8([1, 2]), nnc.jit(function)
    assert np.array_equal(jitted(x, 200), function(x, 200))
    for number in (300, -1):
        with pytest.raises(nnc.NumberRangeError):
            jitted(x, number)
        with pytest.raises(nnc.NumberRangeError):
            nnc.jit(lambda x, n=number: function(x, n))(x)
