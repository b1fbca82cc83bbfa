"""Jobs that release 0.1.3 began, with heads to which today's code would give other labels.

The archive has the inputs of both commands, and what they had written when they were stopped. Of
`trained/model-last`, it keeps only the heads' `cfg` files. The heads' tables of features started at
zero, so that the archive is small.
"""

import shutil

import pytest
import spacy
import srsly

from spacy_listeners.heads.token_tagger.lemmas import is_spelled

from ..support.commands import run
from ..support.paths import FIXTURES


@pytest.fixture(autouse=True)
def jobs(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "jobs-0.1.3.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_training_goes_on_with_the_labels_that_it_began_with():
    heads = "morphologizer", "trainable_lemmatizer"
    before = {head: srsly.read_json(f"trained/model-last/{head}/cfg")["labels"] for head in heads}
    arguments = "train", "config.cfg", "--output", "trained", "--resume"
    assert "Starting at step 4" in run(*arguments, "--training.max_steps", 4)
    assert "Starting at step 5" in run(*arguments)
    nlp = spacy.load("trained/model-last")
    for head, labels in before.items():
        assert nlp.get_pipe(head).outputs[: len(labels)] == labels
    assert nlp("cats du York").has_annotation("LEMMA")


def test_a_student_goes_on_with_its_new_lemmatizer():
    options = "--texts", "raw.txt", "--student", "bert", "--steps", 4, "--output", "student"
    said = run("distill", "teacher", "--train", "misaligned.conllu", *options)
    assert "3 of 4 steps are done already" in said
    edits = spacy.load("student").get_pipe("trainable_lemmatizer").outputs
    assert all(map(is_spelled, edits)) and '["lower", "", " ", "", ""]' in edits
