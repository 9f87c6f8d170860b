"""A container's limits count, in both versions of cgroups."""

import os

import pytest

from tarfold.shards import machine

VERSIONS = {
    "0::/pod/job": {
        "pod/cpu.max": "250000 100000",
        "pod/job/cpu.max": "max 100000",
        "pod/job/memory.max": "1000",
        "pod/job/memory.stat": "anon 300\nfile 500\nshmem 100",
    },
    "4:cpu,cpuacct:/job\n3:memory:/job": {
        "cpu/job/cpu.cfs_quota_us": "250000",
        "cpu/job/cpu.cfs_period_us": "100000",
        "cpu/cpu.cfs_quota_us": "-1",
        "memory/job/memory.limit_in_bytes": "1000",
        "memory/job/memory.stat": "total_rss 400\ntotal_cache 500",
    },
}


@pytest.mark.parametrize("membership", VERSIONS)
def test_the_lowest_limit_counts(tmp_path, monkeypatch, membership):
    for name, text in {"self": membership, **VERSIONS[membership]}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    for affinity, cpus in ((96, 3), (2, 2)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid, count=affinity: range(count))
        assert machine.available_cpus() == cpus
    assert machine.available_memory() == 600
