import gc
from functools import cache

import catalogue
import pytest
import spacy
from spacy.lang.en import EnglishDefaults
from spacy.util import fix_random_seed

from spacy_listeners.encoder.runtimes.native import NativeRuntime
from spacy_listeners.encoder.runtimes.networks import PackedNetwork

from .support import cupy
from .support.checkpoints import write_checkpoint

# Loading the 1,300 special cases of English would take half the time of most tests.
EnglishDefaults.tokenizer_exceptions = {
    text: tokens
    for text, tokens in EnglishDefaults.tokenizer_exceptions.items()
    if text.isspace() or text.lower().endswith(("n't", "'s", "'m", "cannot", "ltd."))
}
# Each look-up in a registry would search all installed entry points: a fifth of most tests' time.
catalogue.Registry._get_entry_points = cache(catalogue.Registry._get_entry_points)


@pytest.fixture(autouse=True)
def seed():
    fix_random_seed(0)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a tiny checkpoint."""

    @cache
    def write(family="bert", seed=0, **overrides):
        return write_checkpoint(tmp_path_factory.mktemp(family), family, seed, **overrides)

    return write


@pytest.fixture(scope="session")
def bert(checkpoint):
    return checkpoint("bert")


@pytest.fixture(scope="session")
def other_bert(checkpoint):
    return checkpoint("bert", seed=1)


@pytest.fixture
def gpu(monkeypatch):
    """Runs the test after `spacy.require_gpu()`, on a strict stand-in for CuPy."""
    cupy.install(monkeypatch)
    spacy.require_gpu()
    yield
    spacy.require_cpu()


def watch_layers(monkeypatch, record):
    """Have both runtimes call `record(lengths, height, has_graph)` for each layer on each pack."""
    forward, run = PackedNetwork.forward, NativeRuntime.run

    def through_torch(self, ids, lengths, states, start):
        for height, hidden in enumerate(forward(self, ids, lengths, states, start), start + 1):
            if height:
                record(lengths, height, hidden.requires_grad)
            yield hidden

    def natively(self, ids, lengths, states, start, stops):
        for height in range(max(start, 0) + 1, stops[-1] + 1):
            record(lengths, height, False)
        return run(self, ids, lengths, states, start, stops)

    monkeypatch.setattr(PackedNetwork, "forward", through_torch)
    monkeypatch.setattr(NativeRuntime, "run", natively)


@pytest.fixture
def passes(monkeypatch):
    """Records each pass through a first layer: its window lengths, and if it builds a graph."""
    calls = []
    watch_layers(monkeypatch, lambda lengths, i, graph: i == 1 and calls.append((lengths, graph)))
    return calls


@pytest.fixture
def layers_run(monkeypatch):
    """Records each layer that any encoder runs on a pack: its height, and if it builds a graph."""
    calls = []
    watch_layers(monkeypatch, lambda lengths, height, graph: calls.append((height, graph)))
    return calls


@pytest.fixture
def on_torch(monkeypatch):
    """Has torch predict, as it does on a GPU, where the native runtime would."""
    monkeypatch.setenv("SPACY_LISTENERS_KERNEL", "none")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all that torch and transformers import.
