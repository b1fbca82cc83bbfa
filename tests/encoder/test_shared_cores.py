"""When torch's idle threads are made to sleep. The kernel's counts are scripted, never timed."""

import os

import pytest
import torch

from spacy_listeners.compat import openmp
from spacy_listeners.encoder.runtimes import on_torch, shared_cores

from ..support.observing import same, vectors
from ..support.pipelines import build

pytestmark = pytest.mark.skipif(not openmp.is_supported(), reason="needs Linux and GNU OpenMP")


@pytest.fixture
def watch(monkeypatch, request):
    """A new watch that looks before each pass. Its `share` is how much threads wait."""
    request.getfixturevalue("on_torch")
    watch, totals = shared_cores.CoreWatch(), [0, 0]
    watch.share = 0.0

    def thread_times():
        totals[:] = totals[0] + 100, totals[1] + 100 * watch.share
        return {"1": tuple(totals)}

    monkeypatch.setattr(openmp, "thread_times", thread_times)
    monkeypatch.setattr(on_torch, "WATCH", watch)
    monkeypatch.setattr(shared_cores, "INTERVAL", 0)
    monkeypatch.setattr(shared_cores, "SHORTEST_HOLD", 60)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    yield watch
    watch._hold_until = 0


def test_threads_sleep_only_while_cores_are_shared(bert, watch):
    nlp = build(bert)
    watch.share = 0.1
    alone, environment = vectors(nlp), dict(os.environ)
    assert same(vectors(nlp), alone) and watch._holder is None
    for _ in range(2):
        watch.share = 0.5
        assert same(vectors(nlp), alone)
        holder = watch._holder
        vectors(nlp)
        assert holder.is_alive() and watch._holder is holder and dict(os.environ) == environment
        watch._hold_until = 0
        holder.join(60)
        assert not holder.is_alive()


@pytest.mark.parametrize(("share", "goes_on"), [(0.5, False), (1.0, True)])
def test_waking_up_alone_does_not_keep_threads_asleep(watch, share, goes_on):
    watch.share = 1.0
    watch.before_pass()
    watch.before_pass()
    watch._hold_until -= 1
    end, watch.share = watch._hold_until, share
    watch.before_pass()
    assert (watch._hold_until > end) == goes_on


@pytest.mark.parametrize("name", ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"])
def test_the_users_own_setting_stands(watch, name, monkeypatch):
    monkeypatch.setenv(name, "active")
    watch.share = 1.0
    watch.before_pass()
    watch.before_pass()
    assert watch._holder is None
