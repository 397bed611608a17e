import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import nnc
from nnc.verify import strategies
from nnc.verify.checking.layouts import LAYOUTS
from nnc.verify.formats import differing

commands = st.sampled_from(nnc.list_commands())


@given(commands, st.data())
def test_masks_have_the_verdict_that_is_asked_for(command, data):
    for strategy, verdict in ((strategies.valid_masks, True), (strategies.invalid_masks, False)):
        inputs, outputs, arity = data.draw(strategy(command))
        assert bool(nnc.validate(command, inputs, outputs, arity=arity)) == verdict


def test_the_list_of_masks_is_complete():
    assert {masks[:2] for masks in strategies.mask_list("ewdiv_backward")} == {
        (0b1111, 0b11),
        (0b1101, 0b11),
        (0b0111, 0b01),
        (0b0101, 0b01),
    }


def test_the_masks_of_a_wide_command_are_sampled():
    names = " ".join(f"x{i}{'?' * (i % 2)}" for i in range(70))
    wide = nnc.register_command(inputs=names, outputs="y", name="wide", registry=nnc.Registry())
    command = wide(lambda: None)
    found = strategies.mask_list(command)
    assert len(found) > 100
    assert all(command.bitmask(*masks) for masks in found)


@given(commands, st.data())
def test_tensor_auto_takes_valid_specs_and_both_it_and_execute_refuse_the_others(command, data):
    specs, params = data.draw(strategies.specs(command))
    assert len(command.tensor_auto(specs, **params)) == command.outputs.count(
        command.resolve(specs, None, params).arity
    )
    specs, params = data.draw(strategies.invalid_specs(command))
    with pytest.raises(nnc.Error) as inferring:
        command.tensor_auto(specs, **params)
    with pytest.raises(type(inferring.value)):
        nnc.execute(command, [spec and np.ones(spec.shape, spec.dtype) for spec in specs], **params)


@settings(max_examples=50)
@given(st.sampled_from(nnc.NUMBERS), st.sampled_from([(), (0, 2), (5,), (3, 40)]), st.data())
def test_layouts_keep_the_values(dtype, shape, data):
    array = data.draw(strategies.operands(nnc.TensorSpec(shape, dtype), whole_range=True))
    other = data.draw(strategies.layouts(array))
    assert (array.shape, other.shape, other.dtype.name) == (shape, shape, dtype)
    assert not differing(array, other.astype(dtype)).any()
    assert not np.shares_memory(array, other)


def test_each_layout_is_what_its_name_says():
    laid = {name: layout(np.ones((2, 3))) for name, layout in LAYOUTS.items()}
    assert laid["Fortran-ordered"].strides == (8, 16)
    assert laid["reversed"].strides == (-24, -8)
    assert laid["strided"].strides[1] > 8
    assert not laid["unaligned"].flags.aligned
    assert not laid["byte-swapped"].dtype.isnative


@given(
    st.sampled_from(nnc.FLOATS),
    st.sampled_from([(0, np.inf), (-np.inf, -3), (0.1, 0.3), (-1, 1), (100, np.inf)]),
    st.booleans(),
    st.data(),
)
def test_operands_keep_to_a_domain(dtype, domain, whole, data):
    spec = nnc.TensorSpec((20,), dtype)
    values = data.draw(strategies.operands(spec, domain, whole_range=whole)).astype(float)
    assert ((values >= domain[0]) & (values <= domain[1])).all()


@pytest.mark.parametrize(
    "kind", [np.isnan, np.isinf, lambda x: (x == 0) & np.signbit(x), lambda x: abs(x) == 2.0**-149]
)
def test_the_whole_range_has_special_values(kind):
    arrays = strategies.operands(nnc.TensorSpec((8,), "float32"), whole_range=True)
    with np.errstate(invalid="ignore"):
        quick = settings(max_examples=500, phases=[Phase.generate])
        assert kind(find(arrays, lambda x: kind(x).any(), settings=quick)).any()
