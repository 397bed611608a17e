"""Trains a small convolutional network on scikit-learn's 8 by 8 digits.

The weights come out with the same bits on any number of threads and at any CPU level.
"""

import hashlib

import numpy as np
from sklearn.datasets import load_digits

import nnc

SHAPES = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "dense": (10, 512)}
EPOCHS, BATCH, HELD_OUT = 12, 32, 357


def logits(weights, images):
    """Two convolutions, a pool and a dense layer."""
    x = nnc.relu(nnc.convolution(images, weights["conv1"], weights["conv1 bias"], pads=1))
    x = nnc.relu(nnc.convolution(x, weights["conv2"], weights["conv2 bias"], pads=1))
    x = nnc.max_pool(x, kernel_shape=2, strides=2)
    return x.reshape(len(x), -1) @ weights["dense"].T + weights["dense bias"]


def loss(weights, images, labels):
    """The mean cross-entropy."""
    return nnc.softmax_crossentropy(logits(weights, images), labels).mean()


@nnc.jit
def train_step(state, images, labels, step, rate):
    """One step of Adam. `step` and `rate` change at each call, and it is traced once."""
    weights = {name: weight for name, (weight, _, _) in state.items()}
    gradients = nnc.grad(loss)(weights, images, labels)
    return {name: nnc.adam(gradients[name], *state[name], step=step, lr=rate) for name in state}


def initial_weights(random):
    """He's uniform initialisation, and biases of zero."""
    weights = {}
    for name, shape in SHAPES.items():
        limit = np.sqrt(6 / np.prod(shape[1:]))
        weights[name] = random.uniform(-limit, limit, shape).astype(np.float32)
        weights[f"{name} bias"] = np.zeros(shape[0], np.float32)
    return weights


def main() -> None:
    """Print the accuracy on held-out images, and a checksum of the weights."""
    random, digits = np.random.default_rng(0), load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    held_out, training = np.split(random.permutation(len(labels)), [HELD_OUT])

    weights = initial_weights(random)
    state = {name: (w, np.zeros_like(w), np.zeros_like(w)) for name, w in weights.items()}
    batches = np.concatenate([random.permutation(training) for _ in range(EPOCHS)])
    batches = batches.reshape(-1, BATCH)
    for done, batch in enumerate(batches):
        rate = 0.01 * (1 - done / len(batches))
        state = train_step(state, images[batch], labels[batch], done + 1, rate)

    weights = {name: weight for name, (weight, _, _) in state.items()}
    guesses = logits(weights, images[held_out]).argmax(axis=1)
    checksum = hashlib.sha256(b"".join(weight.tobytes() for weight in weights.values()))
    print(f"accuracy = {np.mean(guesses == labels[held_out]):.4f}")
    print(f"traces = {train_step.traces}")
    print(f"checksum = {checksum.hexdigest()[:16]!r}")


if __name__ == "__main__":
    main()
