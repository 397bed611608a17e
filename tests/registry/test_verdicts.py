import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnc

CCV = json.loads((Path(__file__).parents[1] / "data" / "bitmask-verdicts.json").read_text())
BUILT_IN = [command.name for command in nnc.list_commands()]
SMALL_PAIRS = list(itertools.product(range(64), range(16)))


def test_the_data_covers_the_ten_core_commands():
    stems = ("ewsum", "ewprod", "ewdiv", "ewexp", "ewlog")
    assert set(CCV) == {f"{stem}_{way}" for stem in stems for way in ("forward", "backward")}


@pytest.mark.parametrize("name", CCV)
def test_small_verdicts_and_flags_equal_ccvs(name):
    command, expected = nnc.get_command(name), set(map(tuple, CCV[name]["valid_small"]))
    assert {pair for pair in SMALL_PAIRS if nnc.validate(name, *pair)} == expected
    assert {pair for pair in SMALL_PAIRS if command.bitmask(*pair)} == expected
    assert command.flags == CCV[name]["flags"]


@pytest.mark.parametrize("name", CCV)
def test_wide_verdicts_equal_ccvs(name):
    for inputs, outputs, valid in CCV[name]["wide"]:
        pair = int(inputs, 16), int(outputs, 16)
        assert bool(nnc.validate(name, *pair)) is valid, (inputs, outputs)
        assert nnc.get_command(name).bitmask(*pair) is valid, (inputs, outputs)


def test_flags_have_ccvs_values():
    flags = nnc.Flags
    assert [flags.INPLACE, flags.PASSTHROUGH, flags.OUTPUT_ONES, flags.NULL_IS_ONES] == [1, 2, 4, 8]


def test_null_is_ones_does_not_change_a_verdict():
    assert nnc.Flags.NULL_IS_ONES in nnc.get_command("ewexp_backward").flags
    assert not nnc.validate("ewexp_backward", 0b100, 0b1)


def test_bits_past_the_last_slot_are_listed_as_ignored():
    verdict = nnc.validate("ewdiv", 1 << 70 | 0b1011, 0b1)
    assert verdict
    assert verdict.ignored == (3, 70)
    assert nnc.validate("ewsum", 0b1111, 0b1).ignored == ()


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "arities"),
    [
        ("ewsum", 0b111, 0b1, [3]),
        ("ewprod", 0, 0b1, [0]),
        ("ewprod_backward", 0b111, 0b1, [1]),
        ("ewprod_backward", 0b11111, 0b111, [3]),
        ("ewsum_backward", 0b1, 0b111, [3, 4, 5]),
    ],
)
def test_arity_demands_the_operand_count(name, inputs, outputs, arities):
    assert nnc.validate(name, inputs, outputs)
    assert [n for n in range(6) if nnc.validate(name, inputs, outputs, arity=n)] == arities


def test_a_fixed_command_has_one_arity():
    assert nnc.validate("ewdiv_backward", 0b1111, 0b11, arity=2)
    with pytest.raises(nnc.ArgumentError, match="always 2"):
        nnc.validate("ewdiv", 0b11, 0b1, arity=3)


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "fault"),
    [
        ("ewdiv", 0b01, 0b1, "input b is missing"),
        ("ewdiv", 0b11, 0b0, "output y is missing"),
        ("ewdiv", 0b11, 1 << 64 | 1, "output bit 64 is surplus"),
        ("ewdiv_backward", 0b0101, 0b11, "input y is missing"),
        ("ewdiv_backward", 0b1111, 0b01, "input y is surplus"),
        ("ewdiv_backward", 0b1111, 0b10, "output da is missing"),
        ("ewsum", 0b1001, 0b1, "inputs x1, x2 are missing"),
        ("ewsum_backward", 0b0, 0b101, "input g is missing; output dx1 is missing"),
    ],
)
def test_the_reason_names_the_slots_at_fault(name, inputs, outputs, fault):
    assert nnc.validate(name, inputs, outputs).reason.startswith(f"{fault}. A valid pair is")


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_reason_offers_a_pair_that_is_valid(name):
    for pair in itertools.product(range(32), range(8)):
        verdict = nnc.validate(name, *pair)
        if verdict:
            assert verdict.reason == "valid"
        else:
            offered = re.search(r"inputs=(\w+) .* outputs=(\w+)", verdict.reason).groups()
            assert nnc.validate(name, *(int(mask, 2) for mask in offered)), verdict


@given(st.integers(1, 3000), st.data())
def test_a_hole_at_any_width_is_named(width, data):
    hole = data.draw(st.integers(0, width - 1))
    run = (1 << width + 1) - 1
    assert nnc.validate("ewprod", run, 1)
    assert nnc.validate("ewprod", run ^ 1 << hole, 1).reason.startswith(f"input x{hole} is missing")


def test_numpy_integers_are_masks():
    for name in ("ewsum", "ewdiv"):
        assert nnc.validate(name, np.uint64(3), np.int8(1))
        assert nnc.get_command(name).bitmask(np.uint64(3), np.int64(1))


@pytest.mark.parametrize("mask", [-1, 3.0, "0b11", None, True, [1, 1], np.ones(2, int)])
def test_what_is_no_mask_is_refused(mask):
    with pytest.raises(nnc.Error, match="ewdiv_forward: inputs"):
        nnc.validate("ewdiv", mask, 1)
    with pytest.raises(nnc.Error, match="ewdiv_forward: outputs"):
        nnc.validate("ewdiv", 3, mask)


def test_the_bare_verdict_on_a_negative_mask_is_false():
    assert nnc.get_command("ewdiv").bitmask(-1, 1) is False


def test_masks_may_have_65536_slots_and_no_more():
    widest = (1 << 65_536) - 1
    assert nnc.validate("ewsum", widest, 1)
    assert len(nnc.validate("ewsum", widest - 2, 0).reason) < 300
    with pytest.raises(nnc.LimitError, match="65,536"):
        nnc.validate("ewsum", widest + 1, 1)
    with pytest.raises(nnc.LimitError, match="65,536"):
        nnc.validate("ewsum", 1, 1, arity=10**18)
