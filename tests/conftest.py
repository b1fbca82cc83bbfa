import gc
from functools import cache

import pytest
import spacy
import torch
from spacy.lang.en import EnglishDefaults
from spacy.util import fix_random_seed

from spacy_listeners.encoder.runtimes.packed import PackedNetwork

from .support import cupy
from .support.checkpoints import write_checkpoint

# Loading the 1,300 special cases of English would take half the time of most tests.
EnglishDefaults.tokenizer_exceptions = {
    text: tokens
    for text, tokens in EnglishDefaults.tokenizer_exceptions.items()
    if text.isspace() or text.lower().endswith(("n't", "'s", "'m", "cannot", "ltd."))
}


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


@pytest.fixture
def passes(monkeypatch):
    """Records each pass through a first layer: its window lengths, and if it builds a graph."""
    calls = []
    forward = PackedNetwork.forward

    def record(self, ids, lengths, states, start):
        if start < 1:
            calls.append((lengths, torch.is_grad_enabled()))
        return forward(self, ids, lengths, states, start)

    monkeypatch.setattr(PackedNetwork, "forward", record)
    return calls


@pytest.fixture
def layers_run(monkeypatch):
    """Records each layer that any encoder runs on a pack: its height, and if it builds a graph."""
    calls = []
    forward = PackedNetwork.forward

    def record(self, ids, lengths, states, start):
        for height, hidden in enumerate(forward(self, ids, lengths, states, start), start + 1):
            if height:
                calls.append((height, hidden.requires_grad))
            yield hidden

    monkeypatch.setattr(PackedNetwork, "forward", record)
    return calls


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all that torch and transformers import.
