"""Embeds sentences with MiniLM, and shows that neither batch nor threads change a bit.

It needs `pip install huggingface_hub "tokenizers>=1"`, and downloads 90 MB on its first run.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nnc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat sleeps on the sofa.",
    "A kitten is napping on the couch.",
    "Interest rates rose again this quarter.",
]

model = nnc.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()


@nnc.jit
def embed(ids, mask):
    """The mean of each sentence's tokens, at unit length."""
    tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    total = (tokens["last_hidden_state"] * mask[..., None].astype("float32")).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def main():
    encoded = tokenizer.encode_batch(SENTENCES)
    ids = np.int64([each.ids for each in encoded])
    mask = np.int64([each.attention_mask for each in encoded])
    together = embed(ids, mask)
    for sentence, similarity in zip(SENTENCES, together @ together[0], strict=True):
        print(f"{similarity:5.2f}  {sentence}")

    nnc.set_threads(1)
    alone = np.concatenate([embed(ids[[row]], mask[[row]]) for row in range(len(ids))])
    same = alone.tobytes() == together.tobytes()
    print(f"one by one, on one thread: {'the same bits' if same else 'different bits'}")


if __name__ == "__main__":
    main()
