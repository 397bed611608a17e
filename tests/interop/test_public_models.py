"""Models from Hugging Face, against ONNX Runtime. They are downloaded only if NNC_TEST_MODELS=1."""

import os
from pathlib import Path

import numpy as np
import pytest
from fresh_process import run_interpreter
from sample_tensors import assert_same_bits

import nnc

pytestmark = pytest.mark.skipif(
    os.getenv("NNC_TEST_MODELS") != "1", reason="set NNC_TEST_MODELS=1 to download models"
)


@pytest.fixture(scope="module")
def minilm():
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")


def test_minilm_matches_onnx_runtime_and_keeps_its_bits_in_any_batch(minilm):
    import onnxruntime

    model, session = nnc.load(minilm), onnxruntime.InferenceSession(minilm)
    for batch, length in [(1, 1), (3, 17), (2, 70)]:
        ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
        mask = (np.arange(length) <= length - 1 - np.arange(batch)[:, None]).astype("int64")
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        (ours,) = model(**inputs).values()
        np.testing.assert_allclose(ours, session.run(None, inputs)[0], atol=2e-5, strict=True)
        (last,) = model(**{name: x[-1:] for name, x in inputs.items()}).values()
        assert_same_bits(last, ours[-1:])


def test_the_example_embeds_sentences(minilm):
    lines = run_interpreter(Path(__file__).parents[2] / "examples/embed_sentences.py").splitlines()
    itself, similar, unrelated = (float(line.split()[0]) for line in lines[:3])
    assert itself > similar > 0.5 > unrelated
    assert lines[3].endswith("the same bits")
