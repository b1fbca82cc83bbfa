"""How a corpus of sentences becomes training documents."""

import json
import re

import pytest
import spacy

from spacy_listeners.training.readers import make_corpus

from ..support.treebanks import SAMPLES, as_conllu, rows_of

NLP = spacy.blank("xx")


@pytest.fixture
def parts(tmp_path):
    """The training and the development documents of one file."""

    def read(name, content, **settings):
        (path := tmp_path / name).write_text(content, "utf-8")
        settings |= {"train": path, "dev": path}
        corpora = (make_corpus(part=part, **settings) for part in ("train", "dev"))
        return [[example.reference for example in corpus(NLP)] for corpus in corpora]

    return read


def test_a_treebank_trains_on_every_gap_with_the_same_trees(parts):
    train, dev = parts("a.conllu", (SAMPLES["zh"] + SAMPLES["fr"]) * 150)

    def gaps(docs, before):
        return {gap for doc in docs for gap in re.findall(rf"{before}(\s*)\S", doc.text)}

    assert gaps(train, "。") == {"", " ", "\n", "\n\n"} and gaps(dev, "。") == {""}
    assert "\n" in gaps(train, "(?:Il|dort|près|du)")
    assert all(len(list(doc.sents)) == 10 for doc in train)
    assert rows_of(as_conllu(train)) == rows_of(as_conllu(dev))


def test_passages_hold_every_sentence_twice_with_its_words(parts):
    train, dev = parts("a.conllu", SAMPLES["fr"] * 40, passages=True)
    assert {len(list(doc.sents)) for doc in train} == {1, 2, 3, 4}
    assert all(len(list(doc.sents)) == 10 for doc in dev)
    assert rows_of(as_conllu(train)) == rows_of(as_conllu(dev + dev))


ROWS = [{"text": f"in New York {n}", "spans": [[3, 11, "LOC"]]} for n in range(100)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "".join(f"in O\nNew B-LOC\nYork I-LOC\n{n} O\n\n" for n in range(100))),
        ("a.jsonl", "\n".join(map(json.dumps, ROWS))),
    ],
    ids=["columns", "rows"],
)
def test_sentences_of_entities_train_alone_and_joined(parts, name, content):
    train, dev = parts(name, content)
    assert len(dev) == 100 and {1, 4} <= {len(doc.ents) for doc in train}
    assert [t.text for d in train for t in d if not t.is_space] == [t.text for d in dev for t in d]
    assert [entity.text for doc in train for entity in doc.ents] == ["New York"] * 100
    for doc in train:
        assert doc.has_unknown_spaces == dev[0].has_unknown_spaces
        assert doc.has_annotation("ENT_IOB", require_complete=True)
        assert {key: tuple(group) for key, group in doc.spans.items()} == dict.fromkeys(
            dev[0].spans, doc.ents
        )
        n_starts = sum(bool(token.is_sent_start) for token in doc[1:])
        assert n_starts == (len(doc.ents) - 1) * (name == "a.conll")


def test_documents_with_categories_are_never_joined(parts):
    rows = [row | {"label": "AB"[n % 2]} for n, row in enumerate(ROWS)]
    train, dev = parts("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert [(doc.text, doc.cats) for doc in train] == [(doc.text, doc.cats) for doc in dev]
