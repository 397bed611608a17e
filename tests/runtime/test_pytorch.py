"""Tensors through DLPack, and life beside PyTorch."""

import numpy as np
import pytest
from fingerprints import checksums, reference_fingerprint, results
from fresh_process import answer_of
from sample_tensors import assert_same_bits, ordinary, spec

import nnc

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [name for name in nnc.NUMBERS if name != "bfloat16"])
def test_tensors_of_any_type_and_layout(dtype):
    whole = torch.from_numpy(ordinary(np.random.default_rng(0), (6, 40), dtype))
    for t in (whole, whole.T, whole[1::2, 3::3], whole[0].expand(3, 40), whole[2, 3], whole[:0]):
        y = nnc.ewprod(t, t)
        assert type(y) is np.ndarray
        assert_same_bits(y, nnc.ewprod(t.numpy(), t.numpy()))
        assert nnc.get_command("ewprod").tensor_auto([t, t]) == (spec(y),)


def test_tensors_are_shared_and_can_be_written():
    t = torch.arange(6.0).reshape(2, 3)
    view = t.T
    assert nnc.ewneg(view, out=view) is view
    nnc.scatter_add(t, torch.tensor([1, 1]), torch.ones(3), out=t)
    assert t.tolist() == [[0, -1, -2], [-1, -2, -3]]


def test_autograd_learns_of_a_write():
    weight, saved = torch.ones(4, requires_grad=True), torch.ones(4)
    loss = (weight * saved).sum()
    with pytest.raises(nnc.IndexRangeError):
        nnc.scatter_add(saved, [9], 1, out=saved)
    loss.backward(retain_graph=True)
    part = saved[1:]
    assert nnc.execute("ewsub_backward", [torch.ones(3)], [part, None])[0] is part
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert nnc.ewneg(t := torch.ones(2), out=t) is t


def test_overlap_between_a_tensor_and_an_array():
    t = torch.arange(40_000.0).reshape(200, 200)
    expected = (t + t.T).numpy()
    assert_same_bits(nnc.ewsum(t, t.T, out=t.numpy()), expected)
    with pytest.raises(nnc.TensorError, match="overlaps itself"):
        nnc.ewneg(t, out=t[0].expand(200, 200))


def test_results_go_to_pytorch_and_outlive_their_array():
    t = torch.from_dlpack(nnc.ewneg(np.ones(10_000)))
    nnc.ewsum(np.ones(10_000), 5)
    assert (t == -1).all()


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (lambda: torch.ones(2, requires_grad=True), r"gradients.*detach\(\)"),
        (lambda: torch.ones(2, dtype=torch.complex64).conj().imag, r"negated.*resolve_neg\(\)"),
        (lambda: torch.ones(2, dtype=torch.bfloat16), "bfloat16.*ml_dtypes"),
        (lambda: torch.ones(2, dtype=torch.complex64), "complex"),
        (lambda: torch.ones(2, device="meta"), "CPU"),
        (lambda: torch.ones(2).to_sparse(), "DLPack"),
    ],
)
def test_tensors_that_cannot_be_shared_are_refused(make, pattern):
    with pytest.raises(nnc.Error, match=f"ewneg_forward: input x: .*{pattern}"):
        nnc.ewneg(make())
    with pytest.raises(nnc.Error, match=f"ewneg_forward: output y: .*{pattern}"):
        nnc.ewneg(np.ones(2, np.float32), out=make())


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors", "ignore:.*data pointer")
def test_tensors_without_memory_are_refused():
    t = torch.arange(5.0)
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(7)[2:]
    zeros, freed = torch._efficientzerotensor(7), torch.ones(7)[2:]
    freed.untyped_storage().resize_(0)
    for empty in (zeros[:5], zeros[2:], fake, freed, torch.masked.masked_tensor(t, t > 1)):
        with pytest.raises(nnc.TensorError, match=r"input x: .* no memory"):
            nnc.ewneg(empty)
        with pytest.raises(nnc.TensorError, match=r"input x: .* no memory"):
            nnc.ewneg([empty])
        with pytest.raises(nnc.TensorError, match=r"output y: .* no memory"):
            nnc.ewneg(t, out=empty)
    assert nnc.ewneg(torch.empty(0)).shape == (0,)


def test_the_advice_for_bfloat16_works():
    t = torch.tensor([1.5, -3], dtype=torch.bfloat16)
    assert nnc.ewneg(t.view(torch.int16).numpy().view("bfloat16")).tolist() == [-1.5, 3]


def test_flush_to_zero_neither_changes_results_nor_is_changed():
    expected, tiny, zero = reference_fingerprint(), np.float32([1e-40]), np.float32([0])

    def flushes():
        return (tiny * np.float32(1)).view(np.uint32)[0] == 0

    if not torch.set_flush_denormal(True):
        pytest.skip("this processor has no flush-to-zero mode")
    try:
        assert flushes()
        nnc.set_threads(4)
        flushed, from_number = results(), nnc.ewsum(zero, 1e-40)
        assert flushes()
    finally:
        torch.set_flush_denormal(False)
    assert checksums(flushed) == expected
    assert_same_bits(from_number, tiny)
    assert not flushes()


@pytest.mark.parametrize("order", ["with_torch(), with_nnc()", "with_nnc(), with_torch()"])
def test_pytorch_imported_before_or_after(order):
    code = f"""
        def with_torch():
            import torch
            assert torch.ones(1 << 20).mul(2).sum() == 1 << 21
        def with_nnc():
            import fingerprints
            return fingerprints.fingerprint()
        answer = [*filter(None, [{order}]), with_nnc()]
    """
    assert answer_of(code, OMP_NUM_THREADS="3") == [reference_fingerprint()] * 2
