"""Which builds of the loops `setup.py` makes for each platform."""

import runpy
from pathlib import Path

import pytest

cpu_levels = runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))["cpu_levels"]


@pytest.mark.parametrize("platform", ["linux-x86_64", "macosx-10.9-x86_64", "freebsd-14-amd64"])
def test_x86_64_gets_the_vector_levels(platform):
    assert "-march=x86-64-v4" in cpu_levels(platform)["v4"]


def test_a_universal_build_keeps_x86_flags_from_arm():
    levels = cpu_levels("macosx-10.9-universal2")
    assert levels["v3"] == ["-Xarch_x86_64", "-march=x86-64-v3"]


@pytest.mark.parametrize("platform", ["linux-aarch64", "macosx-11.0-arm64"])
def test_other_processors_get_one_build(platform):
    assert cpu_levels(platform) == {"baseline": []}
