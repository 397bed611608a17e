"""Both ends of the probe protocol's text."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnc
from nnc.verify.auditing.external import ProbeError, read_passes
from nnc.verify.auditing.probe import CountError, RowError, serve
from nnc.verify.auditing.protocol import NumberReader, Subject

EWDIV = Subject.of("ewdiv")


def bits(*values):
    return " ".join(map(str, np.array(values, "f4").view("u4")))


def rows_of(*values, count=64):
    return f"{count}\n".encode() + f"{bits(*values)}\n".encode() * count


def answer(text, subject=EWDIV, chunk=1 << 16):
    return b"".join(serve(subject, (text[i : i + chunk] for i in range(0, len(text), chunk))))


def parse(text):
    return read_passes(EWDIV, 64, NumberReader([text]))


INPUT = rows_of(6, 2, 4)
OUTPUT = answer(INPUT)


@pytest.mark.parametrize(
    ("command", "operands", "results"),
    [
        ("ewdiv", (6, 2, 4), (3, 2, -6)),
        ("ewdiv_backward", (6, 2, 4), (3, 2, -6)),
        ("ewsum", (6, 2, 4), (8, 4, 4)),
        ("ewprod", (6, 2, 4), (12, 8, 24)),
        ("ewexp", (0, 4), (1, 4)),
        ("ewlog", (1, 4), (0, 4)),
    ],
)
def test_lines(command, operands, results):
    passes = itertools.product(range(3), range(2), range(128))
    assert answer(rows_of(*operands, count=128), Subject.of(command)).decode() == "".join(
        f"{shape} {repeat} {index} {bits(*results)} 1\n" for shape, repeat, index in passes
    )


def test_float64_keeps_all_64_bits():
    text = b"64 " + b"%d 0 " % (2**63 + 1) * 64
    assert answer(text, Subject.of("ewneg", "float64")).startswith(b"0 0 0 1 %d 1\n" % 2**63)


SPELLINGS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "CR": lambda text: text.replace(b"\n", b"\r"),
    "blanks": lambda text: b"\n " + text.replace(b" ", b" \t ").replace(b"\n", b" \n\n"),
    "one line": lambda text: text.replace(b"\n", b" ").strip(),
    "byte order mark": lambda text: b"\xef\xbb\xbf" + text,
    "no-break spaces": lambda text: text.replace(b" ", "\xa0".encode()),
    "leading zeros": lambda text: text.replace(b" ", b" 00"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_any_white_space_gives_the_clean_result(name):
    for chunk in (1, 7, 1 << 16):
        assert answer(SPELLINGS[name](INPUT), chunk=chunk) == OUTPUT
    passes = parse(SPELLINGS[name](OUTPUT))
    assert len(passes) == 6
    assert all((np.transpose(run.results) == [3, 2, -6]).all() for run in passes)


@pytest.mark.parametrize("count", ["", "0", "63", "-64", "64.0", "0x40", "6_4", "٦٤", "9" * 5000])
def test_bad_count(count):
    with pytest.raises(CountError, match="multiple of 64"):
        answer(count.encode() + INPUT[2:] * bool(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (INPUT[:-12], "only 63 are whole"),
        (INPUT + b"1", "more text follows"),
        (b"64 1 2 3 4 -5 6", "row 2, b: '-5'"),
        (b"64 1 2 4294967296", "row 1, g: '4294967296'"),
        (b"64 1.5", "row 1, a: '1.5'"),
        (b"64 1\0 2", r"row 1, a: '1\\x00'"),
        (b"64 \xff", "row 1, a"),
    ],
)
def test_bad_rows(text, message):
    with pytest.raises(RowError, match=message):
        answer(text)


def test_a_count_past_the_limit_is_refused_before_any_row_is_read():
    chunks = iter([b"%d\n" % (2**24 + 64), b"rows"])
    with pytest.raises(CountError, match="limit of 16777216"):
        next(serve(EWDIV, chunks))
    assert next(chunks) == b"rows"


def test_a_count_at_the_limit_reserves_no_memory():
    tracemalloc.start()
    try:
        with pytest.raises(RowError, match="only 1 are whole"):
            answer(b"%d 1 2 3" % 2**24)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_an_endless_word_is_refused():
    with pytest.raises(CountError):
        next(serve(EWDIV, itertools.repeat(b"0" * 10)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "too little: 0 whole lines, where 384"),
        (OUTPUT[:-3], "too little: 383 whole lines"),
        (OUTPUT + b"0", "too much"),
        (b"starting\n" + OUTPUT, "nonsense: line 1 has 'starting' as shape"),
        (OUTPUT.replace(b"\n1 0 5 ", b"\n1 0 6 "), "line 134 has 6 as index, which must be 5"),
        (OUTPUT.replace(b" 1\n", b" 2\n"), "line 1 has 2 as unchanged"),
        (OUTPUT.replace(b" 1\n", b"\n"), "nonsense: line 2"),
        (b"0 0 0 4294967296", "4294967296 as y, which must be at most 4294967295"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_output(text, message):
    with pytest.raises(ProbeError, match=message):
        parse(text)


def test_a_changed_row_is_read():
    assert [np.count_nonzero(~run.unchanged) for run in parse(OUTPUT[:-2] + b"0")] == [0] * 5 + [1]


def mutations(text):
    pieces = st.binary(max_size=6) | st.text("0123456789 \n\r-+._e", max_size=24).map(str.encode)
    edits = st.tuples(st.integers(0, len(text)), st.integers(0, 40), pieces)
    return edits.map(lambda edit: text[: edit[0]] + edit[2] + text[edit[0] + edit[1] :])


@given(mutations(INPUT) | st.binary(), st.integers(1, 300))
def test_fuzzed_input_is_answered_in_full_or_refused(text, chunk):
    try:
        lines = answer(text, chunk=chunk).splitlines()
    except nnc.Error:
        return
    assert len(text.decode().split()) == 1 + 3 * 64
    assert len(lines) == 6 * 64


@given(mutations(OUTPUT) | st.binary())
def test_fuzzed_output_is_read_in_full_or_refused(text):
    try:
        passes = parse(text)
    except ProbeError:
        return
    numbers = np.array(text.decode().split(), "u8").reshape(6, 64, 7)
    assert np.array_equal([run.results[2].view("u4") for run in passes], numbers[..., 5])
