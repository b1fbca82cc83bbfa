import pytest
import spacy

from ..support.heads import with_heads
from ..support.steps import adam, train


@pytest.fixture(scope="session")
def saved(bert, tmp_path_factory):
    """The folder of a pipeline with all of our heads, which knows its tiny corpus by heart."""
    nlp = with_heads(bert, dropout=0.0)
    train(nlp, 30, adam(0.005))
    nlp.to_disk(folder := tmp_path_factory.mktemp("heads"))
    return folder


@pytest.fixture(scope="session")
def loaded(saved):
    """That pipeline, for tests that leave it unchanged."""
    return spacy.load(saved)
