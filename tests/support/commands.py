"""Running commands, and writing the files that they take."""

import re

import spacy
from typer.testing import CliRunner

from spacy_listeners.cli import app

from .corpus import examples


def training_config(folder, nlp, components=None, **training):
    """A config for `spacy train`, with a corpus in `folder`."""
    corpus = write_corpus(folder / "corpus.spacy")
    config = nlp.config.copy()
    config["paths"].update(train=corpus, dev=corpus)
    config["training"].update({"max_steps": 4, "eval_frequency": 2, **training})
    config["training"]["optimizer"]["learn_rate"] = 0.01
    config["components"].update(components or {})
    return config


def run(*arguments, fails=None):
    """Run a command and give its output. `fails` is a pattern for the error that it must print."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == (0 if fails is None else 1), result.output
    assert re.search(fails or "", result.stderr, re.DOTALL), result.stderr
    return result.stdout if "-" in arguments else result.output


def spacy_run(*arguments):
    result = CliRunner().invoke(spacy.cli.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def write_corpus(path, copies=1):
    docs = [example.reference for example in examples(spacy.blank("en"))]
    spacy.tokens.DocBin(docs=docs * copies).to_disk(path)
    return str(path)
