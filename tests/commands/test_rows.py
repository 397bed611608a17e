"""The row commands: known answers, masks, refusals, and PyTorch's results and gradients."""

import numpy as np
import pytest
from sample_tensors import LAYOUTS, assert_same_bits, lay_out

import nnc

INF, NAN = np.inf, np.nan
f32 = np.float32


def gradient(name, x, **params):
    y = nnc.get_command(name)(x, **params)
    return nnc.execute(f"{name}_backward", [np.ones_like(y), x, y], **params)[0]


KNOWN = {
    "log_softmax": (lambda: nnc.log_softmax(f32([20, 0])), [-2.0611537e-09, -20]),
    "logsumexp'": (lambda: gradient("logsumexp", f32([3e8, 3e8])), [0.5, 0.5]),
    "crossentropy": (
        lambda: nnc.softmax_crossentropy(f32([0, 0, -INF]), f32([0.5, 0.5, 0])),
        0.6931472,
    ),
    "masked attention": (
        lambda: nnc.scaled_dot_product_attention(*[np.ones((2, 2), f32)] * 3, [False, False]),
        np.zeros((2, 2)),
    ),
    "layer_norm": (
        lambda: nnc.layer_norm(f32([10000000, 10000001, 10000003])),
        [-1.0690415, -0.26726037, 1.3363019],
    ),
    "rmsnorm": (lambda: nnc.rmsnorm(f32([3e20, 4e20])), [0.84852815, 1.1313709]),
    "norm2": (lambda: nnc.reduce_norm2(f32([3, 4]) * 2**70), 5.902958e21),
    "norm2'": (lambda: gradient("reduce_norm2", f32([3, 4]) * 2**70), [0.6, 0.8]),
    "norm2' at 0": (lambda: gradient("reduce_norm2", f32([0, 0])), [0, 0]),
    "softmax' near 1": (
        lambda: nnc.execute("softmax_backward", [f32([1, 0]), None, nnc.softmax(f32([20, 0]))])[0],
        [2.0611537e-09, -2.0611537e-09],
    ),
    "crossentropy' near 0": (
        lambda: nnc.execute("softmax_crossentropy_backward", [f32(1), None, f32([60, 0]), 0], 1)[0],
        [-8.756511e-27, 8.756511e-27],
    ),
}


@pytest.mark.parametrize("case", KNOWN)
def test_known_answers(case):
    call, expected = KNOWN[case]
    np.testing.assert_allclose(call(), f32(expected), rtol=2e-7, strict=True)


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_infinities_nan_and_empty_rows(dtype):
    def check(found, expected):
        assert found.dtype == dtype
        np.testing.assert_array_equal(found.astype(float), expected)

    x = np.array([[0, -INF], [-INF, -INF], [INF, 1], [NAN, 1], [INF, INF]], dtype)
    check(nnc.softmax(x), [[1, 0]] + [[NAN, NAN]] * 4)
    check(nnc.log_softmax(x), [[0, -INF]] + [[NAN, NAN]] * 4)
    check(nnc.logsumexp(x, -1), [0, -INF, INF, NAN, INF])
    check(nnc.reduce_norm2(x, -1), [INF, INF, INF, NAN, INF])
    check(nnc.softmax_crossentropy(x[[0, 0]], [0, 1]), [0, INF])
    check(nnc.sigmoid_binary_crossentropy(x[[1, 4, 4]], [[0, 0], [1, 1], [1, 0]]), [0, 0, INF])
    for empty in (x[:0], x[:, :0]):
        for name in ("softmax", "log_softmax", "layer_norm", "rmsnorm", "batch_norm"):
            check(nnc.get_command(name)(empty), empty.astype(float))
    check(nnc.logsumexp(x[:1, :0], 1), [-INF])
    check(nnc.reduce_norm2(x[:1, :0], 1), [0])
    check(nnc.softmax_crossentropy(x[:0], np.zeros(0, int)), [])
    check(nnc.scaled_dot_product_attention(x[:1], x[:0], x[:0]), [[0, 0]])


def test_integers_give_float64():
    assert_same_bits(nnc.softmax([3, 3]), np.array([0.5, 0.5]))
    assert_same_bits(nnc.reduce_norm2(np.int8([-96, -128])), np.array(160.0))
    assert_same_bits(nnc.logsumexp(2), np.array(2.0))


X = np.linspace(-2, 3, 24).reshape(2, 4, 3) ** 2
REFUSALS = [
    (lambda: nnc.softmax(X, 3), "softmax_forward: parameter axis: .* no axis 3"),
    (lambda: nnc.logsumexp(X, (0, -3)), "names an axis twice"),
    (lambda: nnc.layer_norm(X, np.ones(4)), "input scale has shape .4,."),
    (lambda: nnc.layer_norm(X[0], None, X), "input bias has shape"),
    (lambda: nnc.rmsnorm(X, epsilon=-1), "parameter epsilon: it must be at least 0"),
    (lambda: nnc.group_norm(X, groups=3), "3 does not divide the 4 channels"),
    (lambda: nnc.group_norm(X, groups=0), "parameter groups"),
    (lambda: nnc.group_norm(X, np.ones(3), groups=2), "input scale .* 4 channels"),
    (lambda: nnc.batch_norm(X, mean=np.ones(4)), "input mean"),
    (lambda: nnc.batch_norm([[1.0]], None, None, [0.0], [1.0], training=True), "one value"),
    (lambda: nnc.softmax_crossentropy(X[0], [0.0, 1, 2, 0]), "input label is float64.4."),
    (lambda: nnc.softmax_crossentropy(X[0], [0, 1]), "a class for each row"),
    (lambda: nnc.softmax_crossentropy(1.0, 0), "input x is 0-d"),
    (lambda: nnc.sigmoid_binary_crossentropy(X[0, :, :1], X[0, :, 0]), "input label"),
    (lambda: nnc.scaled_dot_product_attention(X, X[..., :2], X), "input k has 2 features"),
    (lambda: nnc.scaled_dot_product_attention(X, X, X[:, :2]), "input v has 2 positions"),
    (lambda: nnc.scaled_dot_product_attention(X, X, X, [1, 0, 1, 1]), "input mask is int64"),
    (lambda: nnc.scaled_dot_product_attention(X, X, X, [True] * 3), "input mask has shape"),
    (lambda: nnc.execute("softmax_backward", [X[0], None, X]), "input g has shape"),
]


@pytest.mark.parametrize(("call", "pattern"), REFUSALS, ids=[case[1] for case in REFUSALS])
def test_refusals(call, pattern):
    with pytest.raises(nnc.Error, match=pattern):
        call()


@pytest.mark.parametrize("label", [3, -1, -100])
def test_a_bad_label_leaves_the_outputs_unwritten(label):
    outputs = np.zeros(4), np.zeros((4, 3))
    with pytest.raises(nnc.IndexRangeError, match=f"softmax_crossentropy.*label holds {label}"):
        nnc.softmax_crossentropy(X[0], [0, 1, 2, label], out=outputs)
    assert not outputs[0].any()
    assert not outputs[1].any()


NORM_PAIRS = [(0b110011001, outputs) for outputs in (0b1, 0b11, 0b101, 0b111)]
CCV_CALLS = {
    "REDUCE_NORM2": ([X], {}, [1], [(0b111, 1)]),
    "SOFTMAX": ([X], {}, [1], [(0b101, 1)]),
    "SOFTMAX_CROSSENTROPY": ([X[0], np.array([0, 1, 2, 0])], {}, [0b10, 0b11], [(0b101001, 1)]),
    "SIGMOID_BINARY_CROSSENTROPY": ([X, X / 9], {}, [0b10, 0b11], [(0b101001, 1)]),
    "LAYER_NORM": ([X, X[0, 0], X[0, 1]], {}, [1, 0b111], NORM_PAIRS),
    "GROUP_NORM": ([X, X[0, :, 0], X[0, :, 1]], {"groups": 2}, [1, 0b111], NORM_PAIRS),
    "RMSNORM": ([X, X[0, 0]], {}, [0b11], [(0b101101, 1), (0b101101, 0b11)]),
}


@pytest.mark.parametrize("name", CCV_CALLS)
def test_ccvs_calls_give_what_the_full_ones_give(name):
    inputs, params, forward, backward = CCV_CALLS[name]
    results = nnc.execute(name, inputs, **params)
    slots = [np.cos(results[0]), *[None] * (len(results) - 1), *inputs, *results]
    gradients = nnc.execute(f"{name}_BACKWARD", slots, **params)
    calls = [(name, inputs, outputs, results) for outputs in forward]
    for mask, outputs in backward:
        present = [x if mask >> slot & 1 else None for slot, x in enumerate(slots)]
        calls.append((f"CCV_NNC_{name}_BACKWARD", present, outputs, gradients))
    for command, operands, outputs, full in calls:
        for slot, found in enumerate(nnc.execute(command, operands, outputs, **params)):
            assert (found is not None) == bool(outputs >> slot & 1)
            if found is not None:
                np.testing.assert_allclose(found, full[slot], atol=1e-14, strict=True)


def test_plans_keep_little_alive():
    assert nnc.plan_backward("softmax").reads == 0b101
    assert nnc.plan_backward("layer_norm", outputs=0b1).reads == 0b11001
    assert nnc.plan_backward("layer_norm", "dbias", outputs=0b1).reads == 0b1


LABELS = np.array([[0, 4, 2], [1, 1, 3]])
MASK = np.array([[True, False, True, True], [False] * 4, [False, True, True, False]])
TRAINING = {"epsilon": 1.0, "training": True, "momentum": 0.5, "return_statistics": True}
ATTENTION = [(2, 2, 3, 5), (2, 1, 4, 5), (2, 2, 4, 6)]
# Each has nnc's call, PyTorch's (given torch.nn.functional), and the shapes of the float inputs.
PEERS = {
    "softmax": (lambda x: nnc.softmax(x, 1), lambda f, x: f.softmax(x, 1), [(2, 5, 3)]),
    "log_softmax": (nnc.log_softmax, lambda f, x: f.log_softmax(x, -1), [(3, 19)]),
    "logsumexp": (
        lambda x: nnc.logsumexp(x, (0, 2)),
        lambda f, x: x.logsumexp((0, 2)),
        [(2, 5, 3)],
    ),
    "reduce_norm2": (
        lambda x: nnc.reduce_norm2(x, 0, True),
        lambda f, x: x.norm(dim=0, keepdim=True),
        [(5, 3)],
    ),
    "layer_norm": (
        lambda x, w, b: nnc.layer_norm(x, w, b, (1, 2)),
        lambda f, x, w, b: f.layer_norm(x, (5, 3), w, b),
        [(2, 5, 3), (5, 3), (5, 3)],
    ),
    "layer_norm's statistics": (
        lambda x: nnc.ewprod(*nnc.layer_norm(x, epsilon=0.5, return_statistics=True)[1:]),
        lambda f, x: x.mean(1, True) / (x.var(1, correction=0, keepdim=True) + 0.5).sqrt(),
        [(2, 5)],
    ),
    "rmsnorm": (nnc.rmsnorm, lambda f, x, w: f.rms_norm(x, (7,), w, 1e-5), [(3, 7), (7,)]),
    "group_norm": (
        lambda x, w, b: nnc.group_norm(x, w, b, 2),
        lambda f, x, w, b: f.group_norm(x, 2, w, b),
        [(2, 6, 3), (6,), (6,)],
    ),
    "group_norm, channels last": (
        lambda x: nnc.group_norm(x, groups=3, axis=-1),
        lambda f, x: f.group_norm(x.mT, 3).mT,
        [(2, 4, 6)],
    ),
    "batch_norm": (
        nnc.batch_norm,
        lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True),
        [(4, 3, 2), (3,), (3,)],
    ),
    "batch_norm, inference": (
        lambda x, w, b, m, v: nnc.batch_norm(x, w, b, m, nnc.ewexp(v)),
        lambda f, x, w, b, m, v: (x - m) / (v.exp() + 1e-5).sqrt() * w + b,
        [(4, 3), *[(3,)] * 4],
    ),
    "batch_norm's running statistics": (
        lambda x, m, v: nnc.ewprod(*nnc.batch_norm(x, None, None, m, v, **TRAINING)[1:]),
        lambda f, x, m, v: (
            (m + x.mean(0)) * (v + x.var(0)) / 4 * x.mean(0) / (x.var(0, False) + 1).sqrt()
        ),
        [(4, 3), (3,), (3,)],
    ),
    "batch_norm's statistics in inference": (
        lambda x, m, v: nnc.ewprod(
            *nnc.batch_norm(x, None, None, m, v, 1, 9.0, return_statistics=True)
        ),
        lambda f, x, m, v: (x - m) / (v + 9) * m * v * m,
        [(4, 3), (3,), (3,)],
    ),
    "classes": (
        lambda x: nnc.softmax_crossentropy(x, LABELS),
        lambda f, x: f.cross_entropy(x.mT, x.new_tensor(LABELS).long(), reduction="none"),
        [(2, 3, 5)],
    ),
    "distribution": (
        lambda x, p: nnc.softmax_crossentropy(x, nnc.ewexp(p)),
        lambda f, x, p: f.cross_entropy(x, p.exp(), reduction="none"),
        [(3, 5), (3, 5)],
    ),
    "softmax of a loss": (
        lambda x: nnc.softmax_crossentropy(x, LABELS, return_softmax=True)[1],
        lambda f, x: f.softmax(x, -1),
        [(2, 3, 5)],
    ),
    "binary": (
        lambda x, p: nnc.sigmoid_binary_crossentropy(x, nnc.sigmoid(p)),
        lambda f, x, p: f.binary_cross_entropy_with_logits(x, p.sigmoid(), reduction="none").sum(1),
        [(3, 5), (3, 5)],
    ),
    "attention": (
        lambda *x: nnc.scaled_dot_product_attention(*x, scale=0.3),
        lambda f, *x: f.scaled_dot_product_attention(*x, scale=0.3),
        [*ATTENTION, (3, 4)],
    ),
    "causal attention": (
        lambda *x: nnc.scaled_dot_product_attention(*x, is_causal=True),
        lambda f, *x: f.scaled_dot_product_attention(*x, is_causal=True),
        ATTENTION,
    ),
    "masked attention": (
        lambda *x: nnc.scaled_dot_product_attention(*x, MASK),
        lambda f, *x: f.scaled_dot_product_attention(*x, x[0].new_tensor(MASK).bool()),
        ATTENTION,
    ),
}


def operands_of(case, dtype):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(dtype) for shape in PEERS[case][2]]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("case", PEERS)
def test_values_and_two_orders_of_gradients_against_pytorch(case, dtype, tolerance):
    torch = pytest.importorskip("torch")
    ours, theirs, _ = PEERS[case]
    values, graph = operands_of(case, dtype), nnc.Graph()
    symbols = [graph.input(f"x{i}", x.shape, dtype) for i, x in enumerate(values)]
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in values]
    found, wanted = [[ours(*symbols)]], [[theirs(torch.nn.functional, *tensors)]]
    for _ in range(2):
        found.append(graph.gradients(sum(nnc.reduce_sum(nnc.sin(y)) for y in found[-1]), symbols))
        total = sum(y.sin().sum() for y in wanted[-1])
        wanted.append(torch.autograd.grad(total, tensors, create_graph=True))
    flat = [y for order in found for y in order]
    results = graph.compile(**{f"y{i}": y for i, y in enumerate(flat)}).run(*values)
    assert_same_bits(ours(*values), results[0])
    for result, tensor in zip(results, (y for order in wanted for y in order), strict=True):
        expected = tensor.detach().numpy()
        assert (result.dtype, result.shape) == (dtype, expected.shape)
        np.testing.assert_allclose(result, expected, atol=tolerance * max(abs(expected).max(), 1))


@pytest.mark.parametrize("case", PEERS)
def test_bits_do_not_depend_on_layout(case):
    values = operands_of(case, "float32")
    for layout in LAYOUTS:
        found = PEERS[case][0](*(lay_out(x, layout) for x in values))
        assert_same_bits(found, PEERS[case][0](*values))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "rmsnorm"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rows_bits_do_not_depend_on_the_batch_or_threads(name, dtype):
    x = np.random.default_rng(0).normal(size=(200, 777)).astype(dtype) * 9
    command, threads = nnc.get_command(name), nnc.info()["threads"]
    nnc.set_threads(3)
    try:
        whole = command(x)
    finally:
        nnc.set_threads(threads)
    assert_same_bits(command(x[7]), whole[7])
    assert_same_bits(command(x.T.copy().T[:3]), whole[:3])
    assert_same_bits(command(x, out=x), whole)


def test_batch_norm_updates_its_running_statistics_as_pytorch_does():
    torch = pytest.importorskip("torch")
    mean, variance, y = np.arange(4.0), np.arange(1.0, 5), np.empty_like(X)
    theirs = [torch.tensor(x) for x in (X, mean, variance)]
    expected = torch.nn.functional.batch_norm(*theirs, training=True, momentum=0.3)
    nnc.batch_norm(
        X, None, None, mean, variance, training=True, momentum=0.3, out=(y, mean, variance)
    )
    for found, wanted in zip((y, mean, variance), (expected, *theirs[1:]), strict=True):
        np.testing.assert_allclose(found, wanted.numpy(), rtol=1e-13)


def test_named_dimensions():
    graph = nnc.Graph()
    x = graph.input("x", ("n", 4, "m"), "float64")

    def network(x):
        x = nnc.batch_norm(nnc.group_norm(nnc.layer_norm(x), groups=2))
        x = nnc.scaled_dot_product_attention(x, x, nnc.softmax(x), is_causal=True)
        return nnc.reduce_sum(nnc.softmax_crossentropy(x, nnc.argmax(x, -1)))

    dx = graph.gradients(network(x), x)
    program = graph.compile(dx=dx, ddx=graph.gradients(nnc.reduce_norm2(dx), x))
    for value in (X, X[:1, :, :2]):
        assert_same_bits(program(x=value)["dx"], nnc.grad(network)(value))


def test_a_huge_gradient_keeps_a_share_that_float32_cannot_hold():
    g, x, share = f32(1e38), f32([0, -170]), float(f32(1e38)) * np.exp(-170.0)
    for name, inputs, expected in [
        ("logsumexp", [g, x], [g, share]),
        ("softmax_crossentropy", [g, None, x, 0], [-share, share]),
        ("sigmoid_binary_crossentropy", [g, None, x, f32([0, 0])], [g / 2, share]),
    ]:
        np.testing.assert_allclose(nnc.execute(f"{name}_backward", inputs, 1)[0], expected, 5e-7)
