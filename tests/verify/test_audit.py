import copy
import io
import itertools
import math

import numpy as np
import pytest

import nnc
from nnc.verify import ErrorMap, audit, exact_answers
from nnc.verify.auditing import reports, samples
from nnc.verify.auditing.protocol import Subject
from nnc.verify.auditing.samples import BATCH, exhaustive, sampled
from nnc.verify.auditing.screening import Screen
from nnc.verify.formats import float_format


def negation(formula=np.negative, **declaration):
    declaration = {"reference": lambda xp, s: [-s[0]], "ulp": 0.5} | declaration

    @nnc.register_command(
        inputs="x", outputs="y", elementwise=True, registry=nnc.Registry(), **declaration
    )
    def negate():
        pass

    @nnc.register_backend(negate)
    def kernel(inputs, outputs, **params):
        with np.errstate(all="ignore"):
            outputs[0][...] = formula(inputs[0], **params)

    return negate


def test_figures_of_a_known_error():
    def two_off(x):
        return np.where(abs(x) < 1e38, -(x.view("u4") + 2).view("f4"), -x)

    report = audit(negation(two_off), samples=4096)
    y = report.outputs["y"]
    assert not report.passed
    assert (y.typical_ulp, y.lost) == (2, 0)
    assert 2 <= y.worst_ulp <= 3  # the second step may be into the next binade
    assert y.worst[0].correct == -y.worst[0].operands["x"] != y.worst[0].result
    assert audit(negation(two_off), samples=4096, max_ulp=3).passed


def test_flushed_subnormals_are_lost():
    flushing = negation(lambda x: np.where(abs(x) < 2.0**-14, x * -0.0, -x))
    y = audit(flushing, dtype="float16", exhaustive=True).outputs["y"]
    assert (y.lost, y.past_bound, y.worst_ulp) == (2 * 1023, 2 * 1023, 1023)
    assert y.lost_share == 1023 / (31 * 1024 - 1)


def test_the_sign_of_zero_is_part_of_correct_rounding():
    report = audit(negation(lambda x: 0 - x), dtype="float16", exhaustive=True)
    assert (report.passed, report.outputs["y"].wrong_zeros) == (False, 1)
    assert audit(negation(lambda x: 0 - x, ulp=1), samples=64).passed


def test_a_difference_between_shapes_fails_within_the_bound():
    command = negation(lambda x: -x if x.shape[0] < 4 else np.nextafter(-x, 0), ulp=math.inf)
    report = audit(command, samples=256)
    assert report.shape_differences > 200
    assert (report.passed, report.repeat_differences, report.changed_inputs) == (False, 0, 0)


def test_a_difference_between_repeats_fails():
    command, calls = negation(), itertools.count()

    @nnc.register_command(
        inputs="g x y",
        outputs="dx",
        elementwise=True,
        reference=lambda xp, s: [-s[0]],
        registry=command.registry,
    )
    def negate_backward():
        pass

    @nnc.register_backend(negate_backward)
    def kernel(inputs, outputs):
        outputs[0][...] = inputs[0] if next(calls) % 2 else -inputs[0]

    report = audit(command, samples=256)
    assert report.repeat_differences > 200
    assert (report.passed, report.shape_differences) == (False, 0)


def test_a_changed_input_fails():
    report = audit(negation(lambda x: np.negative(x, out=x)), samples=256)
    assert (report.passed, report.changed_inputs) == (False, 256)


def test_only_the_domain_is_judged():
    def only_small(x):
        return -np.clip(x, -2, 2)

    assert not audit(negation(only_small), samples=1024).passed
    report = audit(negation(only_small, domain={"x": (-2, 2)}), samples=1024)
    assert report.passed
    assert report.outputs["y"].judged > 800


def test_parameters_reach_the_kernel_and_the_reference():
    command = negation(
        lambda x, by: x * by,
        reference=lambda xp, s, by: [s[0] * by],
        params={"by": nnc.Param(float)},
    )
    assert audit(command, params={"by": 3.0}, samples=256).passed


def test_samples_follow_the_seed_and_come_in_whole_rows():
    first, again, other = (audit("ewdiv", samples=1000, seed=s).as_dict() for s in (0, 0, 1))
    assert first == again != other
    assert first["rows"] == 1024


@pytest.mark.parametrize("dtype", nnc.FLOATS)
def test_samples_cover_every_exponent_the_specials_and_the_edges(dtype):
    form = float_format(dtype)
    x = next(sampled(Subject.of("ewexp", dtype), BATCH, 0))[0]
    exponents = form.bits(abs(x)) >> form.precision - 1
    assert len(np.unique(exponents)) == 2 ** (8 * form.dtype.itemsize - form.precision)
    assert set(form.bits(form.specials())) <= set(form.bits(x))
    for edge in (form.greatest, form.least_normal, form.least):
        around = form.bits(math.log(edge)) - 2 + np.arange(5, dtype=form.unsigned)
        assert set(around) <= set(form.bits(x))


def test_samples_put_a_gradient_of_three_operands_on_the_edge():
    a, b, g = next(sampled(Subject.of("ewdiv"), BATCH, 0))
    db = exact_answers("ewdiv_backward", [g, a, b, None])[1].rounded
    assert np.count_nonzero((abs(db) > np.float32(3.4e38)) & np.isfinite(db)) > 30


def test_exhaustive_float32_is_every_bit_pattern_once():
    ends = [
        (x[0], x[-1]) for x in (batch[0].view("u4") for batch in exhaustive(Subject.of("ewexp")))
    ]
    assert sorted(ends) == [(start, start + BATCH - 1) for start in range(0, 2**32, BATCH)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_other_libraries_lose_the_divisor_gradient(library, dtype):
    pytest.importorskip(library)
    report = audit("ewdiv", target=library, dtype=dtype, samples=4096)
    assert report.outputs["y"].typical_ulp < 0.5
    assert report.outputs["da"].typical_ulp < 0.5
    assert report.outputs["db"].lost_share > 0.05
    assert not report.passed


def test_exp_backward_is_judged_on_the_y_that_the_target_gave():
    assert audit("ewexp", target="numpy", samples=4096).outputs["dx"].worst_ulp <= 0.5


@pytest.mark.parametrize("options", [{"samples": 256}, {"exhaustive": True, "dtype": "float16"}])
def test_plot_is_a_png(options):
    errors, file = ErrorMap(), io.BytesIO()
    errors.save(audit("ewlog", watchers=[errors], **options), file)
    assert file.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("svd", {}, "only element-wise"),
        (negation(reference=None), {}, "reference="),
        ("ewdiv", {"exhaustive": True}, "one input"),
        ("ewexp", {"exhaustive": True, "dtype": "float64"}, "float32 or a 16-bit"),
        ("ewexp", {"dtype": "int32"}, "no float"),
        ("ewexp", {"target": "cuda"}, "no target"),
        ("ewexp", {"target": "numpy", "probe": ["x"]}, "one of"),
        ("ewexp", {"probe": "x y"}, "is a list"),
        ("ewexp", {"probe": []}, "empty"),
        ("ewexp", {"samples": 0}, "positive"),
        ("ewexp", {"max_ulp": math.nan}, "0 or more"),
        ("ewexp", {"backend": "gpu"}, "no backend is named"),
    ],
)
def test_refusals(command, options, message):
    with pytest.raises(nnc.Error, match=message):
        audit(command, **{"samples": 64} | options)


@pytest.mark.parametrize("bound", [None, math.inf])
@pytest.mark.parametrize(
    ("formula", "passes"),
    [
        (lambda x: np.nextafter(-x, -x * 2), True),
        (lambda x: -(x * x) / np.where(x == 0, 1, x), False),
        (lambda x: np.where(abs(x) < 1e-38, 0, -x), False),
        (lambda x: np.where(x > 100, -2 * x, -x), False),
        (lambda x: np.where((x > 5) & (x < 7), 0, -x), False),
        (lambda x: np.where(np.isinf(x), np.nan, -x), True),
    ],
    ids=[
        "last bit",
        "overflows",
        "flushes",
        "wrong tail",
        "a few of ordinary size",
        "only infinities",
    ],
)
def test_with_no_bound_lost_and_far_results_still_fail(formula, passes, bound):
    assert audit(negation(formula, ulp=bound), samples=4096).passed == passes


def test_a_backward_command_that_is_skipped_is_named():
    command = negation()

    @nnc.register_command(inputs="g x y", outputs="dx", elementwise=True, registry=command.registry)
    def negate_backward():
        pass

    skipped = audit(command, samples=64).as_dict()["skipped"]
    assert skipped == "negate_backward was not audited: it declares no reference"
    assert audit("ewexp", samples=64).skipped is None


def test_a_truth_is_audited_as_zero_or_one():
    def is_positive(formula):
        return negation(
            formula,
            reference=lambda xp, s: [s[0] > 0],
            tensor_auto=lambda inputs, outputs: [nnc.TensorSpec(inputs[0].shape, "bool")],
        )

    assert audit(is_positive(lambda x: x > 0), samples=256).passed
    assert not audit(is_positive(lambda x: x >= 0), samples=256).passed


def batches_around(*values):
    starts = np.float32(values).view("u4") // BATCH * BATCH
    return [[(np.arange(BATCH, dtype="u4") + start).view("f4")] for start in starts]


@pytest.fixture(scope="module")
def screens():
    """The intervals that a screen starts from take a while, and depend on the reference alone."""
    return {}


@pytest.mark.parametrize(
    ("place", "fault"),
    [
        (None, None),
        (0.3, lambda y: y * (1 + 2**-21)),
        (1e-30, lambda y: y + 2**-22),
        (-100.0, lambda y: 0),
        (-1e9, lambda y: -y),
        (-1e9, lambda y: 1e-40),
        (88.7, lambda y: np.inf),
        (1e9, lambda y: 3e38),
        (np.nan, lambda y: 1),
    ],
)
def test_the_screen_of_an_exhaustive_audit_misses_no_single_result(
    place, fault, screens, monkeypatch
):
    def kernel(x):
        y = np.exp(x.astype(float)).astype("f4")
        hit = x.view("u4") == np.float32(place or 0).view("u4") + 77
        return np.where(hit, fault(y), y) if fault else y

    def screen(subject, tallies):
        found = copy.copy(screens.get("exp") or screens.setdefault("exp", Screen(subject, [])))
        found._tallies = list(tallies)
        return found

    command = negation(kernel, reference=lambda xp, s: [xp.exp(s[0])], ulp=1)
    batches = batches_around(0.3, 1e-30, -100, -103.5, -1e9, 88.7, 1e9, np.nan, np.inf, 5)
    monkeypatch.setattr(samples, "exhaustive", lambda subject: batches)
    monkeypatch.setattr(reports, "Screen", screen)
    screened = audit(command, exhaustive=True).outputs["y"]
    monkeypatch.setattr(reports, "_screened", reports._in_full)
    full = audit(command, exhaustive=True).outputs["y"]
    for count in ("judged", "fitting", "lost", "past_bound", "wrong_zeros"):
        assert getattr(screened, count) == getattr(full, count)
    assert screened.worst_ulp == pytest.approx(full.worst_ulp, abs=1e-3)
    assert full.past_bound + full.wrong_zeros == (fault is not None)
