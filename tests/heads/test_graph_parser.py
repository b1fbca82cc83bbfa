"""Any text gets one tree for each sentence, and any gold parse is learned as far as it goes."""

import itertools
import random
from collections import Counter

import numpy
import pytest
from spacy.tokens import Doc, Span
from spacy.training import Example

from spacy_listeners.heads.graph_parser import decoding
from spacy_listeners.heads.graph_parser.trees import ARC_SCALE, find_trees
from spacy_listeners.native.extension import VARIABLE
from spacy_listeners.words.multiword import TREEBANK

from ..support.heads import with_heads
from ..support.steps import adam, train

PARTS = ["cats", " eat", " York", "-", "fish", ".", " ", "  ", "\n", "\n\n", " won't", " a", "\t"]


def root_of(heads, word):
    """`None` if the way up from the word is a cycle."""
    for _ in heads:
        word = heads[word]
    return word if heads[word] == word else None


def is_tree(heads):
    roots = {root_of(heads, word) for word in range(len(heads))}
    return len(roots) == 1 and None not in roots


@pytest.mark.parametrize("kernel", ["plain", "none"])
@pytest.mark.parametrize("n", range(1, 7))
def test_the_decoder_against_brute_force(monkeypatch, kernel, n):
    monkeypatch.setenv(VARIABLE, kernel)
    trees = numpy.array([h for h in itertools.product(range(n), repeat=n) if is_tree(h)])
    generator, words, count = numpy.random.default_rng(n), numpy.arange(n), 100
    queries, keys = generator.normal(size=(2, count * n, 19)).astype("float32")
    up, down = generator.normal(size=(2, count * n, 5)).astype("float32")
    offsets = (words - words[:, None]).clip(-2, 2) + 2
    rows, starts = numpy.arange(count * n), numpy.arange(count + 1) * n
    heads, chances = find_trees([queries, keys, up, down], rows, starts, rows * 0 - 1, 2.0)
    for start in starts[:-1]:
        own = slice(start, start + n)
        scores = queries[own] @ keys[own].T * ARC_SCALE
        scores += up[own][words[:, None], offsets] + down[own][words, offsets]
        best = trees[scores[words, trees].sum(axis=1).argmax()]
        assert (heads[own] - start).tolist() == best.tolist()
        odds = numpy.exp(scores / 2)
        assert chances[own] == pytest.approx(odds[words, best] / odds.sum(axis=1), rel=1e-3)


@pytest.fixture(scope="module")
def wild(bert):
    """A parser with random weights, so that it joins, splits and crosses arcs at will."""
    nlp = with_heads(bert, ["parser"])
    for layer in nlp.get_pipe("parser").model.layers[1:]:
        layer.set_param("W", layer.get_param("W") * 20)
    return nlp


def check_sound(doc):
    assert [token.i for sentence in doc.sents for token in sentence] == list(range(len(doc)))
    for sentence in doc.sents:
        assert is_tree([token.head.i - sentence.start for token in sentence])
        assert sorted(token.i for token in sentence.root.subtree) == [t.i for t in sentence]
    for token in doc:
        assert [t.i for t in token.children] == [t.i for t in doc if t.head == token != t]
        assert token.dep_ and (token.dep_ == "ROOT") == (token.head == token)
        assert token._.dep_score is None or 0 <= token._.dep_score <= 1


@pytest.mark.parametrize("longest", [5, 256])
def test_any_text_gives_a_sound_doc(wild, monkeypatch, longest):
    monkeypatch.setattr(decoding, "LONGEST_SENTENCE", longest)
    generator = random.Random(0)
    texts = ["".join(generator.choices(PARTS, k=generator.randrange(30))) for _ in range(80)]
    docs = list(map(wild.make_doc, texts))
    for doc in docs:
        for token in doc[1:]:
            token.is_sent_start = generator.choice([None] * 6 + [True, False, False])
    given = [{t.idx: t.is_sent_start for t in doc if t.is_sent_start is not None} for doc in docs]
    n_tokens = sum(map(len, docs))
    for doc, text, marks in zip(wild.pipe(docs), texts, given, strict=True):
        check_sound(doc)
        starts = {sentence.start_char for sentence in doc.sents}
        assert doc.text == text and marks == {place: place in starts for place in marks}
    assert sum(map(len, docs)) < n_tokens


def test_without_overwrite_arcs_that_are_set_stay(wild, monkeypatch):
    monkeypatch.setattr(wild.get_pipe("parser"), "overwrite", False)
    words = "the cats eat fish dogs visit York a big fish".split()  # noqa: SIM905
    heads = [4, None, 2, None, 2, None, None, 7, None, 7]
    deps = [
        None if head is None else "mine" if head != i else "ROOT" for i, head in enumerate(heads)
    ]
    doc = wild(Doc(wild.vocab, words, heads=heads, deps=deps))
    check_sound(doc)
    for token, head, dep in zip(doc, heads, deps, strict=True):
        assert (token._.dep_score is None) == (head is not None)
        assert head is None or (token.head.i, token.dep_) == (head, dep)
    before = doc.to_json(underscore=["dep_score"])
    assert wild(doc).to_json(underscore=["dep_score"]) == before


def with_random_presets(doc, generator):
    """Entities, blocked tokens, sentence marks and arcs, with no regard for each other."""
    for token in doc[1:]:
        token.is_sent_start = generator.choice([None] * 8 + [True, False])
    cuts = sorted(generator.sample(range(len(doc) + 1), min(len(doc) + 1, 6)))
    spans = [Span(doc, *ends, "MINE") for ends in zip(cuts[::2], cuts[1::2], strict=False)]
    doc.set_ents(spans[:2], blocked=spans[2:], default="unmodified")
    for token in generator.sample(list(doc), min(len(doc), generator.choice([0, 0, 0, 3]))):
        token.head, token.dep_ = doc[generator.randrange(token.i + 1)], "mine"
    return doc


@pytest.fixture(scope="module")
def wild_heads(bert):
    """With random weights, each of these heads sets many sentence starts or entities."""
    nlp = with_heads(bert, ["senter", "ner", "parser"])
    for _, head in nlp.pipeline[1:]:
        for layer in head.model.layers[1:]:
            layer.set_param("W", layer.get_param("W") * 50)
    nlp.get_pipe("parser").learn_tokens = False
    return nlp


@pytest.mark.parametrize("order", ["ner parser", "parser ner", "ner senter parser", "senter ner"])
def test_conflicting_presets_win_and_nothing_else_cuts_an_entity_or_an_emoji(wild_heads, order):
    generator, parts, counts = random.Random(0), [*PARTS, " 👩‍💻", "\u200b"], Counter()
    texts = ["".join(generator.choices(parts, k=generator.randrange(25))) for _ in range(60)]
    docs = [with_random_presets(wild_heads.make_doc(text), generator) for text in texts]
    presets = [doc.copy() for doc in docs]
    for name in ["transformer", *order.split()]:
        docs = list(wild_heads.get_pipe(name).pipe(docs))
    for doc, preset in zip(docs, presets, strict=True):
        if "parser" in order:
            check_sound(doc)
        own = [(e.start, e.end) for e in doc.ents if e.label_ == "MINE"]
        assert own == [(e.start, e.end) for e in preset.ents]
        assert all((e._.score is None) == (e.label_ == "MINE") for e in doc.ents)
        for token, before in zip(doc, preset, strict=True):
            if before.ent_iob:
                assert (token.ent_iob, token.ent_type) == (before.ent_iob, before.ent_type)
            if before.is_sent_start is not None and not preset.has_annotation("DEP"):
                assert token.is_sent_start == before.is_sent_start
            if token.is_sent_start and not before.is_sent_start:
                assert token.ent_iob_ != "I" and token.text[0] not in "\u200d💻"
                counts["starts"] += 1
        counts["entities"] += len(doc.ents) - len(own)
    assert counts["starts"] > 10 and counts["entities"] > 10


def test_a_score_belongs_to_its_arc(loaded):
    doc = loaded("the cats eat fish dogs visit York")
    scores = [token._.dep_score for token in doc]
    assert all(scores)
    again = Doc(doc.vocab).from_json(doc.to_json(underscore=["dep_score"]))
    joined = Doc.from_docs([again, doc], exclude=["tensor"])
    assert [token._.dep_score for token in joined] == scores * 2
    doc[3].dep_, doc[6].head = "other", doc[4]
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[:2])
    expected = [None, scores[2], None, *scores[4:6], None]
    assert [token._.dep_score for token in doc] == expected
    written = loaded.get_pipe("parser").finish_doc(doc).to_json(underscore=["dep_score"])
    values = [each["value"] for each in written["underscore_token"]["dep_score"]]
    assert list(filter(None, values)) == list(filter(None, expected))


def test_a_long_text_without_a_full_stop(bert):
    nlp = with_heads(bert, ["parser"])
    doc = nlp("cats eat fish " * 1000)
    assert max(map(len, doc.sents)) <= decoding.LONGEST_SENTENCE
    assert sum(token.head == token for token in doc) == len(list(doc.sents))
    assert [s.text for s in nlp("cats eat\n\nfish eat").sents] == ["cats eat\n\n", "fish eat"]


def treebank(nlp):
    """One arc crosses another, spaCy splits "e-mails", and it leaves "du" whole."""
    words = ["e-mails", "come", "d", "u", "York", "today", "that", "bite"]
    spaces = [word != "d" for word in words]
    gold = {"heads": [1, 1, 4, 2, 1, 1, 7, 0], "pos": ["NOUN", *["X"] * 7]}
    gold["deps"] = ["nsubj", "ROOT", "case", "fixed", "obl", "advmod", "nsubj", "acl"]
    reference = Doc(nlp.vocab, words, spaces, lemmas=["e-mail", *words[1:]], **gold)
    return [Example(nlp.make_doc(reference.text), reference)]


def test_it_learns_crossing_arcs_and_joins_tokens(bert):
    nlp = with_heads(bert, ["morphologizer", "lemmatizer", "parser"], treebank, dropout=0.0)
    train(nlp, 30, adam(0.005), treebank(nlp))
    text = treebank(nlp)[0].text
    doc = nlp(text)
    assert (doc[0].text, doc[0].lemma_, len(doc.tensor)) == ("e-mails", "e-mail", 7)
    assert [token.head.i for token in doc] == [1, 1, 3, 1, 1, 6, 0]
    assert doc[2].dep_ == "case" and all(token._.dep_score > 0.8 for token in doc)
    assert next(doc.noun_chunks)[-1].text == "e-mails"
    for mark in (
        lambda doc: doc.set_ents([Span(doc, 2, 3, "THING")]),
        lambda doc: doc.spans.update(mine=[doc[2:4]]),
    ):
        mark(doc := nlp.make_doc(text))
        assert [span.text for span in nlp(doc).ents or doc.spans["mine"]][0].startswith("mails")
    given = nlp.make_doc(text)
    given.user_data[TREEBANK] = {}
    assert [token.text for token in nlp(given)[:3]] == ["e", "-", "mails"]


def test_gold_with_cycles_and_gaps_is_learned_as_far_as_it_goes(bert):
    def broken(nlp):
        words = ["the", "cats", "eat", " ", "fish"]
        parses = [([1, 0, 1, 2, 3], ["a"] * 5), ([None] * 4 + [2], [None] * 4 + ["a"])]
        golds = [Doc(nlp.vocab, words, heads=heads, deps=deps) for heads, deps in parses]
        golds[0] = Doc.from_docs([golds[0]] * 60)
        return [Example(nlp.make_doc(gold.text), gold) for gold in golds]

    nlp = with_heads(bert, ["parser"], broken, dropout=0.0)
    train(nlp, 25, adam(0.005), broken(nlp))
    doc = nlp(broken(nlp)[1].text)
    check_sound(doc)
    assert doc[-1].head.text == "eat"
