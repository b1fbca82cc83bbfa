"""Whatever we write that holds annotation reads back equal."""

import random

import pytest
import spacy
from spacy.tokens import Doc, Span

from spacy_listeners.commands.annotate.job import WRITERS
from spacy_listeners.io.gold import stream_gold
from spacy_listeners.io.results import Result
from spacy_listeners.io.writer import Annotated, OutputColumns
from spacy_listeners.words.multiword import multiword_tokens, set_words

NLP = spacy.blank("xx")
WORDS = [
    "=1+1",
    "@anna",
    "'@x",
    "'",
    "-3",
    "+",
    '"',
    '""',
    "a,b",
    "a;b",
    "🚚",
    "👩‍💻",
    "x\u0301",
    "#",
]
WORDS += ["#", "[1]", "text", "猫", "\\", "a|b", "1.0", "Oslo"]
SPACES = ["\t", "\n", "\r\n", "\n\n", "\u2028", "\xa0"]
LABELS = ["LOC", "=A", "@b", "çöp", "1"]


def random_doc(generator, has_tokens):
    """Tokens as the tokenizer gives them, or else others, with tags and a tree for each half."""
    pick, words, spaces = generator.choice, [], []
    for _ in range(generator.randint(1, 8)):
        gap = [pick(SPACES)] * (generator.random() < 0.3)
        words, spaces = [*words, pick(WORDS), *gap], spaces + ([False] * 2 if gap else [True])
    doc = Doc(NLP.vocab, [*words, pick(WORDS)], [*spaces, False])
    doc = doc if has_tokens else NLP(doc.text)
    shown = [token for token in doc if not token.is_space]
    roots = {0: shown[0], 1: shown[len(shown) // 2]}
    for token in doc if has_tokens else []:
        root = roots[token.i >= roots[1].i]
        token.head, token.dep_ = root, "ROOT" if token == root else pick(["obj", "nmod:poss"])
        token.tag_, token.pos_, token.lemma_ = pick(LABELS), pick(["NOUN", "X"]), pick(WORDS)
        token.set_morph(pick(["", "Case=Nom|Number=Sing"]))
    if has_tokens:  # This finds the sentences of the trees.
        doc.from_array(["HEAD", "DEP"], doc.to_array(["HEAD", "DEP"]))
        set_words(pick(shown), [{"text": pick(WORDS), "head": 1}, {"text": "b"}])

    def span():
        first = generator.randrange(len(shown))
        last = pick([t for t in shown[first:] if (t.i >= roots[1].i) == (first >= len(shown) // 2)])
        return Span(doc, shown[first].i, last.i + 1, pick(LABELS))

    doc.ents = spacy.util.filter_spans([span(), span()])
    doc.spans["sc"], doc.spans["my key"] = [span()], sorted({span(), span()})
    doc.cats = {label: pick([0.0, 1.0, 0.123456]) for label in [*LABELS, 'a "b",\nc']}
    return doc


def written_and_read(docs, path, kinds):
    columns = OutputColumns({"text": "string"}, {kind: Result(kind) for kind in kinds})
    with path.open("wb") as stream:
        writer = WRITERS[path.suffix[1:]](stream, columns)
        items = (Annotated(doc, f"a:{i}", {"text": doc.text}) for i, doc in enumerate(docs))
        writer.write(list(map(writer.encode, items)))
        writer.close()
    return [doc for _, doc in stream_gold(path, NLP)]


@pytest.mark.parametrize("has_tokens", [True, False])
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "spacy"])
def test_a_table_and_a_doc_bin_hold_everything(tmp_path, suffix, has_tokens):
    generator = random.Random(0)
    docs = [random_doc(generator, has_tokens) for _ in range(60)]
    kinds = ["cats", "ents", "spans", *["sents", "tokens"] * has_tokens]
    found = written_and_read(docs, tmp_path / f"a.{suffix}", kinds)
    for read, written in zip(found, docs, strict=True):
        assert read.to_json() == written.to_json()
        assert multiword_tokens(read) == multiword_tokens(written)


def test_conllu_holds_the_words_the_trees_and_the_entities(tmp_path):
    def describe(doc):
        words = [token for token in doc if not token.is_space]
        rows = [
            (t.text, t.tag_, t.pos_, str(t.morph), t.lemma_, t.dep_, t.head.text) for t in words
        ]
        return rows, doc.text, [(span.start_char, span.end_char, span.label_) for span in doc.ents]

    generator = random.Random(1)
    docs = [random_doc(generator, True) for _ in range(60)]
    found = written_and_read(docs, tmp_path / "a.conllu", [])
    for read, written in zip(found, docs, strict=True):
        assert describe(read) == describe(written)


def test_sentences_without_a_parse_read_back(tmp_path):
    doc = spacy.pipeline.Sentencizer()(NLP("@anna came. We left."))
    (found,) = written_and_read([doc], tmp_path / "a.csv", ["sents"])
    assert [each.text for each in found.sents] == ["@anna came.", "We left."]
