"""Fits y = height * exp(-rate * t) + floor to noisy points, by gradient descent with momentum."""

import numpy as np

import nnc

TRUTH = {"height": 2.0, "rate": 1.5, "floor": 0.5}
STEP, MOMENTUM = 0.3, 0.9


def training_step() -> nnc.Program:
    """One program gives the loss, and each parameter's next value and velocity."""
    graph = nnc.Graph()
    t = graph.input("t", ("n",), "float32")
    y = graph.input("y", ("n",), "float32")
    parameters = {name: graph.input(name, (), "float32") for name in TRUTH}
    height, rate, floor = parameters.values()

    error = height * nnc.ewexp(-rate * t) + floor - y
    loss = nnc.reduce_sum(error * error) / nnc.size(error, dtype="float32")

    outputs = {"loss": loss}
    gradients = graph.gradients(loss, parameters.values())
    for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True):
        velocity = MOMENTUM * graph.input(f"{name}_velocity", (), "float32") - STEP * gradient
        outputs[f"next_{name}_velocity"] = velocity
        outputs[f"next_{name}"] = parameter + velocity
    return graph.compile(**outputs)


def main() -> None:
    """Print the loss as it falls, and then the parameters."""
    random = np.random.default_rng(0)
    t = random.uniform(0, 4, 2000).astype(np.float32)
    y = TRUTH["height"] * np.exp(-TRUTH["rate"] * t) + TRUTH["floor"]
    y += random.normal(0, 0.02, t.shape).astype(np.float32)

    program = training_step()
    state = dict.fromkeys(TRUTH, 1.0) | {f"{name}_velocity": 0.0 for name in TRUTH}
    for step in range(401):
        results = program(t=t, y=y, **state)
        state = {name: results[f"next_{name}"] for name in state}
        if step % 100 == 0:
            print(f"step {step}: loss {results['loss']:.5f}")
    for name in TRUTH:
        print(f"{name} = {state[name]:.3f}")


if __name__ == "__main__":
    main()
