"""A user's command, declared in one file, works everywhere that a built-in one does."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from fresh_process import run_nnc, run_python

FILE = Path(find_spec("normalize_command").origin)


def with_the_command(script):
    run_python(f"""
        import numpy as np, nnc, normalize_command
        from nnc import TensorSpec
        {script}""", FILE.parent)  # fmt: skip


def cli(*arguments):
    return run_nnc("--load", FILE, *arguments)


def test_it_validates_infers_plans_and_runs():
    with_the_command("""
        assert nnc.validate("normalize", 0b01, 0b11) and nnc.validate("NORMALIZE", 0b11, 0b11)
        assert "input x is missing" in nnc.validate("normalize", 0b10, 0b11).reason

        x = TensorSpec(("n", 4), "float32", "NHWC")
        specs = nnc.get_command("normalize").tensor_auto([x, TensorSpec((4,), "float32")])
        assert specs == (x, TensorSpec(("n", 1), "float32", "NHWC"))

        plan = nnc.plan_backward("normalize", "dgain")
        assert (plan.inputs, plan.outputs, plan.reads) == (0b101111, 0b10, 0b100101)
        plan = nnc.plan_backward("normalize", inputs=0b01)
        assert (plan.inputs, plan.outputs, plan.reads) == (0b100111, 0b01, 0b100111)

        y, rms = nnc.normalize([[3.0, -3.0]], eps=16)
        assert (y.tolist(), rms.tolist()) == ([[0.6, -0.6]], [[5.0]])
        assert nnc.normalize([[3.0, -3.0]], gain=[5.0, 10.0], eps=16)[0].tolist() == [[3, -6]]
    """)


def test_following_its_plans_gives_the_derivatives():
    with_the_command("""
        random = np.random.default_rng(0)
        x, gy, grms, gain = (random.normal(size=s) for s in [(3, 4), (3, 4), (3, 1), 4])

        def loss(operands):
            y, rms = nnc.normalize(*operands, eps=0.5)
            return np.sum(y * gy) + np.sum(rms * grms)

        def differences(operands, slot):
            def moved(step):
                return loss([v + step if i == slot else v for i, v in enumerate(operands)])
            shape = operands[slot].shape
            steps = 1e-6 * np.eye(operands[slot].size).reshape(-1, *shape)
            return np.reshape([(moved(h) - moved(-h)) / 2e-6 for h in steps], shape)

        for operands, wanted in [([x, gain], 1), ([x, gain], 2), ([x, gain], 3), ([x, None], 1)]:
            plan = nnc.plan_backward("normalize", wanted, inputs=1 if operands[1] is None else 3)
            slots = [gy, grms, *operands, *nnc.normalize(*operands, eps=0.5)]
            passed = [
                value if plan.reads >> i & 1
                else TensorSpec(value.shape, value.dtype) if plan.inputs >> i & 1
                else None
                for i, value in enumerate(slots)
            ]
            gradients = nnc.execute(plan.command, passed, plan.outputs, eps=0.5)
            for slot in (0, 1):
                if wanted >> slot & 1:
                    assert np.allclose(gradients[slot], differences(operands, slot), atol=1e-7)
    """)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["list"], "normalize_backward"),
        (["show", "normalize"], "eps: default 1e-05"),
        (["validate", "normalize", "--inputs", "x", "--outputs", "y,rms"], "_forward: valid"),
        (["infer", "normalize", "float32[n,4]"], "y: float32[n,4]\nrms: float32[n,1]"),
        (["plan", "normalize", "--wanted", "dgain"], "0b100101  gy, x, rms"),
        (["plan", "normalize", "--inputs", "x"], "0b100111  gy, grms, x, rms"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_it_shows_in_the_command_line(arguments, expected):
    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout


def test_it_runs_in_the_command_line(tmp_path):
    path = tmp_path / "rms.npy"
    done = cli("run", "normalize", "[3.,-3.]", "--param", "eps=16", "-o", f"rms={path}", "--json")
    assert list(json.loads(done.stdout)["outputs"]) == ["rms"]
    assert np.load(path).tolist() == [5]
