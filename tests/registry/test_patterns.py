"""Tensor-auto answers a call of a known pattern as it would a first one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnc
from nnc import TensorSpec

sizes = st.sampled_from([0, 1, 1, 2, 3, "n", 2**40])
specs = st.builds(TensorSpec, st.lists(sizes, max_size=2), st.sampled_from(["float32", "int8"]))


def outcome(function):
    try:
        return function()
    except nnc.Error as error:
        return str(error)


@pytest.mark.parametrize(("name", "slots"), [("ewdiv", 2), ("ewprod", 3), ("ewdiv_backward", 4)])
@given(data=st.data())
@settings(max_examples=300)
def test_remembered_answers_are_right(name, slots, data):
    command = nnc.get_command(name)
    inputs = data.draw(st.lists(specs | st.none(), min_size=slots, max_size=slots))
    expected = outcome(lambda: command.resolve(inputs, None, {}).outputs)
    assert outcome(lambda: command.tensor_auto(inputs)) == expected


def test_a_known_pattern_is_still_refused_past_the_limit():
    command = nnc.get_command("ewexp")
    command.tensor_auto([TensorSpec((2, 3), "float32")])
    with pytest.raises(nnc.LimitError):
        command.tensor_auto([TensorSpec((2**40, 2**40), "float32")])
