import pytest
from cli_calls import call, report


def test_a_valid_pair_is_echoed_with_its_slots():
    assert call("validate ewdiv --inputs 0b11 --outputs 0b1").splitlines() == [
        "ewdiv_forward: valid",
        "inputs   0b11  a, b",
        "outputs  0b1   y",
    ]


def test_an_invalid_pair_gives_the_reason_and_status_1():
    output = call("validate ewdiv --backward --inputs g,b --outputs 3", 1)
    assert output.startswith("ewdiv_backward: invalid\ninputs   0b0101  g, b\n")
    assert "input y is missing" in output


def test_the_report_has_masks_slots_and_ignored_bits():
    assert report("validate CCV_NNC_EWDIV_FORWARD --inputs 0b1010 --outputs 1") == {
        "command": "ewdiv_forward",
        "valid": True,
        "arity": None,
        "inputs": 0b1010,
        "outputs": 1,
        "input_slots": ["b"],
        "output_slots": ["y"],
        "ignored": [3],
        "reason": "valid",
    }
    assert "ignored  0b1000  bit 3" in call("validate ewdiv --inputs 0b1010 --outputs 1")


@pytest.mark.parametrize(
    "mask",
    [
        *["13", "0b1101", "0B11_01", "0xd", "0XD", "0o15", "+13", " 0b1101\t", "\u00a013\r\n"],
        *["g,b,y", "G,B,Y", " g , b , y ", "y b g", "g,b,y,"],
    ],
)
def test_spellings_of_a_mask(mask):
    assert report(f"validate ewdiv_backward --inputs '{mask}' --outputs 3")["inputs"] == 0b1101


def test_none_is_the_empty_mask():
    assert report("validate ewsum --inputs None --outputs y")["inputs"] == 0


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ("0b12", "is no mask"),
        ("012", "is no mask"),
        ("3.0", "is no mask"),
        ("1,1", "is no mask"),
        ("-1", "negative"),
        ("", "empty"),
        ("a,c", "no slot is named 'c'"),
    ],
)
def test_a_malformed_mask_is_a_wrong_call(mask, cause):
    output = call(["validate", "ewdiv", "--inputs", mask, "--outputs", "1"], 2)
    assert "--inputs" in output
    assert cause in output


def test_arity_demands_the_operand_count():
    call("validate ewprod_backward --inputs 0b111 --outputs 0b1")
    assert "x2" in call("validate ewprod_backward --inputs 0b111 --outputs 0b1 --arity 3", 1)
    assert report("validate ewprod_backward --inputs 'g x* y' --outputs 'dx*' --arity 3")["valid"]
    call("validate ewdiv --inputs 3 --outputs 1 --arity 3", 2)
    call("validate ewsum --inputs 'x*' --outputs 1", 2)


def test_slot_names_tell_the_arity():
    assert report("validate ewprod_backward --inputs g,x0,x1,y --outputs 3")["inputs"] == 0b1111
    assert "y is missing" in call("validate ewprod_backward --inputs g,x0,x1 --outputs dx0", 1)
    assert report("validate ewsum_backward --inputs g,y --outputs 0b111")["inputs"] == 0b10001


def test_the_widest_mask_is_taken_in_decimal_and_reported():
    widest = call(f"validate ewsum --inputs {2**65_536 - 1:#x} --outputs 1 --json")
    digits = widest.split('"inputs": ')[1].split(",")[0]
    assert len(call(f"validate ewsum --inputs {digits} --outputs 1")) < 300


@pytest.mark.parametrize(
    "options",
    [f"--inputs {2**65_536:#x}", "--inputs x999999999999", f"--inputs 1 --arity {10**30}"],
    ids=["mask", "name", "arity"],
)
def test_past_the_slot_limit_is_a_wrong_call(options):
    assert "65,536" in call(f"validate ewsum --outputs 1 {options}", 2)


def test_backward_needs_a_backward_command():
    assert "no backward" in call("validate size --backward --inputs 1 --outputs 1", 2)


@pytest.mark.parametrize(
    ("line", "offer"),
    [
        ("validate ewdiv --backward --inputs 101 --outputs 1", "0b101"),
        ("validate ewdiv --backward --inputs 0101 --outputs 1", "0b0101"),
        ("validate ewdiv --backward --inputs 13 --outputs 1_1", "0b11"),
        ("validate ewsum --inputs 111 --outputs 1", "0b111"),
        ("validate ewsum --inputs 111 --outputs 1 --arity 3", "0b111"),
        ("plan ewdiv --wanted 10", "0b10"),
        ("plan ewdiv --inputs 11", "0b11"),
        ("infer ewdiv_backward 1.0 1.0 1.0 1.0 --outputs 11", "0b11"),
        ("run ewsum_backward 1.0 --outputs 11", "0b11"),
    ],
)
def test_binary_without_its_prefix_is_ambiguous(line, offer):
    assert f"is ambiguous; write {offer} for binary" in call(line, 2)


def test_a_decimal_mask_within_the_slots_stays_decimal():
    assert report("validate ewdiv_backward --inputs 11 --outputs 1", 1)["inputs"] == 11
