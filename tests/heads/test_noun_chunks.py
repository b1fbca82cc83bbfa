"""`doc.noun_chunks` where our parser has the labels of Universal Dependencies."""

import pickle

import pytest
import spacy
from spacy.tokens import Doc, DocBin
from spacy.training import Example

from spacy_listeners.pipeline.noun_chunks import UniversalChunks

from ..support.heads import with_heads
from ..support.steps import adam, reload, train

CATS = """the DET 1 det, cats NOUN 2 nsubj, eat VERB 2 ROOT, old ADJ 4 amod, fish NOUN 2 obj,
in ADP 7 case, the DET 7 det, city NOUN 2 obl"""
CHUNKS = ["the cats", "old fish", "the city"]


def parsed(vocab, table):
    """`table` has each word with its part of speech, its head and its relation."""
    words, pos, heads, deps = zip(*map(str.split, table.split(",")), strict=True)
    return Doc(vocab, list(words), pos=list(pos), heads=list(map(int, heads)), deps=list(deps))


def chunks(doc):
    return [chunk.text for chunk in doc.noun_chunks]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            "Ann PROPN 3 nmod:poss, Lee PROPN 0 flat, 's PART 0 case, cat NOUN 3 ROOT, "
            "and CCONJ 5 cc, I PRON 3 conj",
            ["Ann Lee 's cat", "I"],
        ),
        (
            "un DET 1 det, père NOUN 1 ROOT, très ADV 3 advmod, fier ADJ 1 amod, de ADP 6 case, "
            "son DET 6 det, fils NOUN 3 obl:arg, . PUNCT 1 punct",
            ["un père très fier", "son fils"],
        ),
        ("แมว NOUN 0 ROOT, สอง NUM 2 nummod, ตัว NOUN 0 clf, นี้ DET 0 det", ["แมว สอง ตัว นี้"]),
    ],
)
def test_a_chunk_is_a_noun_with_its_modifiers_on_either_side(table, expected):
    assert chunks(parsed(spacy.vocab.Vocab(get_noun_chunks=UniversalChunks()), table)) == expected


@pytest.fixture(scope="module")
def nlp(bert):
    """Without a morphologizer, and in a language for which spaCy has no iterator."""

    def corpus(nlp):
        gold = parsed(nlp.vocab, CATS)
        return [Example(nlp.make_doc(gold.text), gold)]

    nlp = with_heads(bert, ["parser"], corpus, dropout=0.0)
    nlp.vocab.get_noun_chunks = None
    train(nlp, 15, adam(0.005), corpus(nlp))
    return nlp


def test_chunks_go_where_the_doc_goes(nlp, tmp_path):
    doc = nlp(parsed(nlp.vocab, CATS).text)
    (stored,) = DocBin(docs=[doc]).get_docs(reload(nlp, tmp_path).vocab)
    assert (
        list(map(chunks, [doc, doc.copy(), pickle.loads(pickle.dumps(doc)), stored]))
        == [CHUNKS] * 4
    )
    assert chunks(doc[3:]) == CHUNKS[1:]


@pytest.mark.slow
def test_chunks_survive_n_process(nlp):
    nlp.vocab.get_noun_chunks = None
    assert list(map(chunks, nlp.pipe([parsed(nlp.vocab, CATS).text], n_process=2))) == [CHUNKS]


def test_other_labels_keep_spacys_iterator(nlp, loaded, tmp_path):
    assert loaded("dogs visit York").noun_chunks_iterator is spacy.blank("en").vocab.get_noun_chunks
    table = "sit VERB 0 ROOT, in ADP 0 prep, town NOUN 1 pobj, today NOUN 0 npadvmod"
    assert chunks(parsed(reload(nlp, tmp_path).vocab, table)) == ["town"]
