import os

import pytest

from spacy_listeners.commands.annotate.cluster import size_workers
from spacy_listeners.compat import cores
from spacy_listeners.training import ranks


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has 16 cores. Call it with the process's control groups, and the files that they have."""

    def set_up(own, files):
        (tmp_path / "own").write_text(own)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores._quota.cache_clear()
    yield set_up
    cores._quota.cache_clear()


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
        (
            "2:memory:/a\n1:cpu,cpuacct:/docker/unseen",
            {"cpu,cpuacct/cpu.cfs_quota_us": 200000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
            2,
        ),
    ],
)
def test_a_containers_quota(machine, own, files, expected):
    machine(own, files)
    assert cores.n_cores() == cores.n_threads() == expected


def test_the_quota_is_read_once(machine):
    machine("0::/", {"cpu.max": "400000 100000"})
    assert cores.n_cores() == 4
    machine("0::/", {"cpu.max": "max 100000"})
    assert cores.n_cores() == 4


@pytest.mark.parametrize(("value", "n"), [("3", 3), ("4,2", 4), ("99", 16), ("", 16), ("0", 16)])
def test_omp_num_threads(machine, monkeypatch, value, n):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert cores.n_threads() == n and cores.n_cores() == 16
    assert size_workers([16], 1, 100) == (1, n)


def test_workers_share_the_nodes(machine):
    assert size_workers([8, 4], None, 100) == (12, 1)
    assert size_workers([8, 4], None, 3) == (3, 4)
    assert size_workers([2], 3, 100) == (3, 0)


def test_ranks_share_the_cores_within_the_users_limit(machine, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert ranks.threads_per_rank() == 1
    monkeypatch.setattr(ranks, "torchrun_chose_the_limit", lambda: True)
    assert ranks.threads_per_rank() == 8
