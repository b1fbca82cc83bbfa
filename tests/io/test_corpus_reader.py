"""`spacy-listeners.Corpus.v1`: what nobody annotated teaches nothing, and a tenth is held out."""

from collections import Counter

import pytest
import spacy
from spacy.tokens import Doc, DocBin, Span
from spacy.training import Example

from spacy_listeners import ListenersError
from spacy_listeners.training.corpora import READER

from ..support.commands import spacy_run
from ..support.pipelines import build

NLP = spacy.blank("en")
NLP.config["corpora"]["train"]["@readers"] = READER


def examples(path, part="train", nlp=NLP, **settings):
    settings = {"train": str(path), "dev": str(path), **settings}
    return list(spacy.registry.readers.get(READER)(part=part, **settings)(nlp))


def write(path, *all_cats):
    docs = [NLP(f"text {i}") for i in range(len(all_cats))]
    for doc, cats in zip(docs, all_cats, strict=True):
        doc.cats = cats
    DocBin(docs=docs).to_disk(path)


def test_a_converters_placeholders_are_missing_annotation(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    (tmp_path / "a.conll").write_text("York\tB-GPE\n-\tO\n\n")
    spacy_run("convert", tmp_path / "a.conll", corpus, "-c", "ner")
    blank = {"lemmas": ["_"] * 2, "deps": ["_"] * 2, "heads": [0, 1], "ents": ["O"] * 2}
    DocBin(docs=[Doc(NLP.vocab, ["a", "-"], tags=["X", "-"], **blank)]).to_disk(corpus / "b.spacy")
    entities, tagged = (example.reference for example in examples(corpus))
    assert len(entities.ents) == 1 and not entities.has_annotation("TAG")
    assert [token.tag_ for token in tagged] == ["X", "-"]
    assert not any(map(tagged.has_annotation, ["LEMMA", "DEP", "ENT_IOB"]))


def test_an_absent_label_is_false_only_where_the_file_lists_no_false_one(tmp_path):
    write(tmp_path / "a.spacy", {"A": 1, "B": 1}, {})
    write(tmp_path / "b.spacy", {"C": 1}, {})
    write(tmp_path / "c.spacy", {"A": 1}, {"B": 0})
    none = {"A": 0, "B": 0, "C": 0}
    expected = [none | {"A": 1, "B": 1}, none, none | {"C": 1}, {}, {"A": 1}, {"B": 0}]
    assert [example.reference.cats for example in examples(tmp_path)] == expected


@pytest.mark.parametrize("head", ["spancat", "span_finder"])
def test_a_file_without_spans_teaches_a_span_head_nothing(bert, tmp_path, head):
    nlp = build(bert, [head])
    docs = list(nlp.tokenizer.pipe(["York is big", "cats eat", "York is far"]))
    docs[0].spans["sc"], docs[2].spans["sc"] = [Span(docs[0], 0, 1, "GPE")], []
    DocBin(docs=docs[:2]).to_disk(tmp_path / "a.spacy")
    DocBin(docs=docs[2:]).to_disk(tmp_path / "b.spacy")
    losses = [nlp.update([each], sgd=False).get(head) for each in examples(tmp_path, nlp=nlp)]
    assert list(map(bool, losses)) == [True, True, False]
    assert ["sc" in each.reference.spans for each in examples(tmp_path)] == [True, True, False]


def test_the_reader_of_raw_texts(tmp_path):
    (tmp_path / "a.txt").write_text("cats\ndogs")
    make = spacy.registry.readers.get("spacy-listeners.Texts.v1")
    assert [each.text for each in make(path=tmp_path)(NLP)] == ["cats", "dogs"]
    assert not list(make(path=None)(NLP))


def test_a_tenth_is_held_out_by_label(tmp_path):
    labels = ["A"] * 100 + ["B"] * 30 + list("CDEFGHIJKL")
    rows = [f"text {i},{label}" for i, label in enumerate(labels)]
    (path := tmp_path / "a.csv").write_text("\n".join(["text,label", *rows, *rows]))
    train, dev = (examples(path, part, dev=None) for part in ("train", "dev"))
    assert len(train) + len(dev) == 2 * len(rows)
    assert not {each.text for each in train} & {each.text for each in dev}
    counts = Counter(max(each.y.cats, key=each.y.cats.get) for each in dev)
    assert counts == {"A": 20, "B": 6}

    def texts(seed):
        return [each.text for each in examples(path, dev=None, seed=seed)]

    assert texts(0) == [each.text for each in train] != texts(1)
    for nlp, seed in ((spacy.blank("en"), 0), (NLP, 1)):
        with pytest.raises(ListenersError, match="would train on the texts that are held out"):
            examples(path, "dev", nlp, dev=None, seed=seed)
    path.write_text("text,label\na,A\nb,B")
    with pytest.raises(ListenersError, match="too few texts.*--paths.dev"):
        examples(path, dev=None)


@pytest.mark.parametrize(("cats", "sizes"), [({"A": 1}, [8, 12]), ({}, [1] * 20)])
def test_a_classifiers_batch_has_several_documents(cats, sizes):
    doc = Doc(NLP.vocab, ["a"] * 80)
    doc.cats = cats
    batcher = spacy.registry.batchers.get("spacy-listeners.batch_by_words.v1")(size=100)
    assert list(map(len, batcher([Example(doc, doc)] * 20))) == sizes
