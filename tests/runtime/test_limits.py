"""A container's CPU quota and memory limit, read from mock cgroup trees."""

import os

import pytest

from nnc.runtime.cpu.limits import usable_cores, usable_memory

HOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
V2 = "30 20 0:26 / {}/my\\040groups rw shared:4 - cgroup2 cgroup2 rw"
V1 = """31 20 0:27 /docker/a {0}/cpu ro - cgroup cgroup rw,cpu,cpuacct
32 20 0:28 /docker/a {0}/memory ro - cgroup cgroup rw,memory
33 20 0:29 /docker/a {0}/cpuset ro - cgroup cgroup rw,cpuset"""
IN_V1 = "5:cpuset:/other\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/"


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "cores", "memory"),
    [
        ("0::/", V2, {"my groups/cpu.max": "150000 100000", "my groups/memory.max": 999}, 2, 999),
        ("0::/", V2, {"my groups/cpu.max": "max 100000", "my groups/memory.max": "max"}, 64, None),
        ("0::/a/b", V2, {"my groups/a/cpu.max": "3 1", "my groups/a/b/cpu.max": "8 1"}, 3, None),
        ("0::/a", V2, {"my groups/a/memory.high": 5, "my groups/b/memory.max": 1}, 64, 5),
        ("0::/../a", V2, {"my groups/cpu.max": "1 1"}, 64, None),
        (IN_V1, V1, {"cpu/cpu.cfs_quota_us": 50, "cpu/cpu.cfs_period_us": 100}, 1, None),
        (IN_V1, V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 64, None),
        (IN_V1, V1, {"memory/memory.limit_in_bytes": 4096}, 64, 4096),
        (IN_V1, V1, {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64, None),
        ("", "", {}, 64, None),
    ],
)
def test_limits(tmp_path, monkeypatch, groups, mounts, files, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {**files, "cgroup": groups, "mountinfo": mounts.format(tmp_path)}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert usable_cores(tmp_path) == cores
    assert usable_memory(tmp_path) == (memory or HOST_MEMORY)


def test_a_system_without_proc_has_the_hosts_memory(tmp_path):
    assert usable_memory(tmp_path) == HOST_MEMORY
