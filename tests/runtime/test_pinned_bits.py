"""The commands of version 0.1 give the bits that commit c7c343b gave."""

import json
from pathlib import Path

import pytest
from fresh_process import answer_of
from pinned_calls import checksums

import nnc

PINNED = json.loads((Path(__file__).parents[1] / "data" / "checksums-0.1.json").read_text())


@pytest.mark.parametrize("level", nnc.info()["cpu_levels"])
def test_at_every_cpu_level(level):
    code = "import nnc, pinned_calls; answer = nnc.info()['cpu_level'], pinned_calls.checksums()"
    assert answer_of(code, NNC_CPU_LEVEL=level) == [level, PINNED]


def test_on_the_portable_backend():
    assert checksums("cpu_ref") == PINNED
