import numpy as np
import pytest

import nnc
from nnc import Param

PARAMS = {
    "count": Param(int),
    "scale": Param(float, 1.0),
    "exact": Param(bool, False),
    "mode": Param(str, None),
    "axes": Param(tuple, ()),
}
DEFAULTS = {"scale": 1.0, "exact": False, "mode": None, "axes": ()}


@pytest.fixture
def received():
    return []


@pytest.fixture
def command(declare, received):
    forward = declare(params=PARAMS)
    for record in forward, declare(name="mine_backward", inputs="g x y", outputs="dx"):
        nnc.register_backend(record)(lambda inputs, outputs, **params: received.append(params))
    return forward


def test_the_kernel_gets_every_parameter_in_its_declared_type(command, received):
    nnc.execute(command, [1.0], count=np.int8(3))
    nnc.execute(command, [1.0], count=3, scale=2, axes=[0, 1], mode="fast")
    assert received == [
        {**DEFAULTS, "count": 3},
        {**DEFAULTS, "count": 3, "scale": 2.0, "axes": (0, 1), "mode": "fast"},
    ]
    assert (type(received[0]["count"]), type(received[1]["scale"])) == (int, float)


def test_the_backward_command_receives_them_too(command, received):
    nnc.execute(command.backward, [1.0, 1.0, 1.0], count=4)
    assert received == [{**DEFAULTS, "count": 4}]


def test_tensor_auto_receives_them(declare):
    command = declare(
        params={"count": Param(int)},
        tensor_auto=lambda inputs, outputs, count: [nnc.TensorSpec((count,), "int8")],
    )
    assert [command.tensor_auto([1], count=n)[0].shape for n in (2, 3)] == [(2,), (3,)]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "parameter count is missing"),
        ({"count": 1.5}, "parameter count: expected int"),
        ({"count": True}, "parameter count: expected int"),
        ({"count": None}, "parameter count: expected int"),
        ({"count": 1, "scale": "2"}, "parameter scale: expected float"),
        ({"count": 1, "scale": 10**400}, "parameter scale"),
        ({"count": 1, "exact": 1}, "parameter exact: expected bool"),
        ({"count": 1, "axes": [[0]]}, "parameter axes: unhashable"),
        ({"count": 1, "cuont": 1}, "no parameter is named 'cuont'"),
    ],
)
def test_bad_parameters_are_refused_before_the_kernel(command, received, params, message):
    nnc.execute(command, [1.0], count=1, exact=True)  # a remembered call must not let 1 pass
    with pytest.raises(nnc.ArgumentError, match=f"mine_forward: {message}"):
        nnc.execute(command, [1.0], **params)
    with pytest.raises(nnc.ArgumentError, match=f"mine_forward: {message}"):
        command.tensor_auto([1.0], **params)
    assert len(received) == 1
