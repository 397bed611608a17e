"""Execution agrees with validation and with tensor-auto."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tensors import assert_same_bits, dtypes, spec
from valid_calls import DIFFERENTIABLE, ELEMENTWISE, SCATTERS, UNARY

import nnc

FORWARD = sorted({*DIFFERENTIABLE, *SCATTERS, "size", "svd"})
NAMES = [f"{name}_forward" for name in FORWARD] + [f"{name}_backward" for name in DIFFERENTIABLE]


def masked(mask, arrays):
    return [x if mask >> slot & 1 else None for slot, x in enumerate(arrays)]


def arities(command):
    return range(4) if command.variadic else [0]


@pytest.mark.parametrize("name", NAMES)
def test_exactly_what_validates_runs(name):
    command = nnc.get_command(name)
    params = {"reduce_sum": {"axes": ()}, "broadcast_to": {"shape": 2}}.get(command.stem, {})
    shapes = {"size": [()], "svd": [(2,), (2, 2), (2, 2)]}.get(command.stem)
    ran = 0
    for arity in arities(command):
        slots = [
            np.array([1, 0]) if slot == "indices" else np.full((2, 2), 2.0)
            for slot in command.inputs.names(arity)
        ]
        count = command.outputs.count(arity)
        for inputs, outputs in product(range(1 << len(slots)), range(1 << count)):
            arrays = [np.full(shape, np.nan) for shape in shapes or [(2, 2)] * count]
            call = name, masked(inputs, slots), masked(outputs, arrays)
            counted = inputs | (nnc.Flags.NULL_IS_ONES in command.flags)
            if nnc.validate(name, counted, outputs, arity=arity if command.variadic else None):
                ran += 1
                if counted == 1 and not (inputs or outputs):
                    continue  # no tensor fixes the shape
                results = nnc.execute(*call, **params)
                assert list(map(id, results)) == list(map(id, call[2]))
                assert not any(np.isnan(y).any() for y in results if y is not None)
            else:
                with pytest.raises(nnc.MaskError, match=name):
                    nnc.execute(*call, **params)
                assert all(np.isnan(y).all() for y in arrays)
    assert ran


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=80)
@given(data=st.data())
def test_tensor_auto_accepts_and_refuses_as_execution_does(name, data):
    command = nnc.get_command(name)
    arity = data.draw(st.sampled_from(arities(command)))
    any_shape = st.lists(st.sampled_from([2, 1, 3]), max_size=3).map(tuple)
    usual_shape, usual_type = data.draw(any_shape), data.draw(st.just("float32") | dtypes)

    def tensor(slot):
        change = data.draw(st.integers(0, 11))
        shape = data.draw(any_shape) if change == 11 else usual_shape
        dtype = data.draw(dtypes) if change == 10 else usual_type
        if slot == "indices" and change < 9:
            shape, dtype = shape[:1], "int32"
        return None if change == 9 or slot == "dindices" else np.zeros(shape, dtype)

    inputs = list(map(tensor, command.inputs.names(arity)))
    if inputs and data.draw(st.integers(0, 5)) == 5:
        inputs[data.draw(st.integers(0, len(inputs) - 1))] = data.draw(st.sampled_from([0, 0.0]))
    given_outputs = list(map(tensor, command.outputs.names(arity)))
    outputs = data.draw(st.sampled_from([None, given_outputs, None, 0b1, 0b11, 0b101]))
    options = {"axes": st.none() | st.integers(-2, 2), "keepdims": st.booleans()}
    options |= {"shape": any_shape, "dtype": dtypes}
    params = {param: data.draw(options[param]) for param in command.params}

    def outcome(function, *arguments):
        try:
            return [y if y is None else spec(y) for y in function(*arguments, **params)]
        except nnc.Error as error:
            return type(error), str(error)

    inferred = outcome(command.tensor_auto, inputs, outputs)
    for _ in range(2):  # the second call takes the remembered decision
        assert outcome(nnc.execute, name, inputs, outputs) == inferred


@pytest.mark.parametrize("name", [name for name in ELEMENTWISE if name not in ("ewsum", "ewprod")])
def test_execute_never_looks_at_ignored_slots_and_functions_refuse_them(name):
    inputs = [np.full(2, 2.0)] * (1 if name in UNARY else 2)
    assert_same_bits(nnc.execute(name, [*inputs, object(), "text"])[0], getattr(nnc, name)(*inputs))
    with pytest.raises(nnc.ArgumentError, match=f"{name}_forward"):
        getattr(nnc, name)(*inputs, inputs[0])


def test_outputs_default_to_the_widest_valid_mask():
    x = np.ones(2)
    present = [
        [y is not None for y in nnc.execute("ewdiv_backward", [x, x, x, y])] for y in (x, None)
    ]
    assert present == [[True, True], [True, False]]
    assert len(nnc.execute("svd", [np.eye(2)])) == 3


def test_the_last_slot_of_a_backward_call_is_y():
    g, x0, y = np.ones(3), np.ones(1), np.ones(3)
    dx0, dx1 = nnc.execute("ewsum_backward", [g, x0, y], 0b11)
    assert (dx0.tolist(), dx1.tolist()) == ([3], [1, 1, 1])
    with pytest.raises(nnc.MaskError):
        nnc.execute("ewprod_backward", [g, g, g, g, y], 0b1)
