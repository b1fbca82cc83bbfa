"""Entities with scores, from a tag for each token."""

import itertools
import json
import re
import tracemalloc

import numpy
import pytest
import spacy
from spacy.tokens import Doc, DocBin, Span
from spacy.training import Example

from spacy_listeners import ListenersError
from spacy_listeners.heads.entity_tagger.tag_set import TagSet

from ..support.commands import spacy_run, training_config
from ..support.corpus import examples
from ..support.observing import annotations
from ..support.paths import FIXTURES
from ..support.pipelines import PATHS, TEXTS, add_encoder, build, initialize, listener
from ..support.steps import reload, train


def tagger_for(tags, scheme):
    """A component that can decode and compute losses. It needs no encoder for that."""
    tok2vec = {"@architectures": "spacy.MultiHashEmbed.v2", "width": 4, "attrs": ["ORTH"]}
    tok2vec |= {"rows": [4], "include_static_vectors": False}
    config = {"scheme": scheme, "model": {"tok2vec": tok2vec}}
    tagger = spacy.blank("en").add_pipe("entity_tagger", config=config)
    tagger.initialize(list, labels=tags)
    return tagger


def decode(tagger, doc, rows):
    """`rows` has each token's probabilities by tag. What is left goes to O."""
    rows = [{"O": 1 - sum(row.values())} | row for row in rows]
    tagger.set_annotations([doc], [numpy.array([[r.get(t, 0) for t in tagger.tags] for r in rows])])
    return scored(doc)


def scored(doc):
    return [(e.text, e.label_, e._.score and round(e._.score, 4)) for e in doc.ents]


@pytest.fixture(scope="module")
def nlp(bert):
    nlp = build(bert, ["entity_tagger"], dropout=0.0)
    train(nlp, 25)
    return nlp


def test_it_learns_and_scores_like_ner(nlp):
    scores = nlp.evaluate(examples(nlp))
    assert scores["ents_f"] == scores["ents_per_type"]["GPE"]["f"] == 1
    assert nlp.get_pipe("entity_tagger").labels == ("GPE",)


def test_it_starts_with_most_tokens_outside_and_the_other_tags_apart():
    tagger = tagger_for(["B-X", "O", "I-X"], "IOB2")
    output = tagger.model.get_ref("output_layer")
    assert output.predict(numpy.zeros((1, 4), "f")).argmax() == 1
    assert len(numpy.unique(output.get_param("W"), axis=0)) == 3


def test_scores_survive_saving_replacement_and_doc_bins(nlp, tmp_path):
    texts = [examples(nlp)[1].text, "", "\n", TEXTS[0]]
    expected = [scored(doc) for doc in nlp.pipe(texts)]
    assert expected[0][0][:2] == ("York", "GPE") and 0.5 < expected[0][0][2] <= 1
    assert scored(nlp("")) == []
    alone = reload(nlp, tmp_path / "a")
    alone.replace_listeners("transformer", "entity_tagger", PATHS)
    alone.remove_pipe("transformer")
    alone = reload(alone, tmp_path / "b").from_bytes(alone.to_bytes())
    assert annotations(alone) == annotations(nlp)
    stored = DocBin().from_bytes(DocBin(docs=alone.pipe(texts), store_user_data=True).to_bytes())
    assert [scored(doc) for doc in stored.get_docs(spacy.blank("en").vocab)] == expected


@pytest.mark.slow
def test_scores_survive_n_process(nlp):
    texts = [each.text for each in examples(nlp)]
    found = [scored(doc) for doc in nlp.pipe(texts, n_process=2, batch_size=2)]
    assert found == [scored(doc) for doc in nlp.pipe(texts, batch_size=2)]


@pytest.mark.parametrize(
    ("scheme", "prefixes", "entity"),
    [
        ("BILOU", "BILU", r"U(.)|B(.)(?:I\2)*L\2"),
        ("BIOES", "BIES", r"S(.)|B(.)(?:I\2)*E\2"),
        ("BILOU-lenient", "BILU", r"[LU](.)|[BI](.)(?:I\2)*(?:L\2)?"),
        ("IOB2", "BI", r"B(.)(?:I\1)*"),
        ("IOB", "BI", r"[BI](.)(?:I\1)*"),
        ("IO", "I", r"I(.)(?:I\1)*"),
    ],
)
def test_decoding_finds_the_likeliest_valid_tags(scheme, prefixes, entity):
    random = numpy.random.default_rng(0)
    tags = random.permutation(["O", *(f"{p}-{label}" for p in prefixes for label in "xy")]).tolist()
    tagger = tagger_for(tags, scheme)
    docs = [Doc(tagger.vocab, ["w"] * n) for n in random.integers(0, 5, 40)]
    tables = [random.dirichlet([0.5] * len(tags), len(doc)) for doc in docs]
    tagger.set_annotations(docs, tables)

    def spell(path):
        return "".join(tags[i].replace("-", "").ljust(2, "_") for i in path)

    def found_in(path):
        return [(m.start() // 2, m.end() // 2, m[0][1]) for m in re.finditer(entity, spell(path))]

    paths = [itertools.product(range(len(tags)), repeat=n) for n in range(5)]
    valid = [[p for p in each if re.fullmatch(f"(?:O_|{entity})*", spell(p))] for each in paths]
    for doc, table in zip(docs, tables, strict=True):
        chances = {path: table[range(len(doc)), path].prod() for path in valid[len(doc)]}
        expected = found_in(max(chances, key=chances.get))
        assert [(e.start, e.end, e.label_) for e in doc.ents] == expected
        for ent, key in (
            zip(doc.ents, expected, strict=True) if scheme in ("BILOU", "BIOES", "IOB2") else ()
        ):
            share = sum(chance for path, chance in chances.items() if key in found_in(path))
            assert ent._.score == pytest.approx(share / sum(chances.values()), abs=0.003)


def test_a_score_is_the_probability_of_the_tags_and_of_ending_there():
    tagger = tagger_for(["O", "B-X", "I-X"], "IOB2")
    doc = Doc(tagger.vocab, ["a", "\n", "b", "c", "d", "\n", "e"], [False] * 7)
    rows = [{"B-X": 0.9}, {}, {"I-X": 0.8}, {"I-X": 0.25}, {}, {"B-X": 1}, {"B-X": 0.6}]
    assert decode(tagger, doc, rows) == [("a\nb", "X", 0.6207), ("e", "X", 0.6)]


def test_entities_that_are_set_and_blocked_tokens_are_kept():
    tagger = tagger_for(["O", "I-X"], "IO")
    doc = Doc(tagger.vocab, list("abcdefg"))
    doc.set_ents([Span(doc, 1, 3, "RULE", kb_id="Q1")], blocked=[doc[4:5]])
    expected = [("a", "X", 0.9), ("b c", "RULE", None)]
    assert decode(tagger, doc, [{"I-X": 0.9}, {}, {}, {}, {"I-X": 0.9}, {}, {}]) == expected
    assert doc.ents[1].kb_id_ == "Q1" and (doc[4].ent_iob_, doc[4].ent_type_) == ("B", "")
    second = tagger_for(["O", "I-Y"], "IO")
    assert decode(second, doc, [{}] * 6 + [{"I-Y": 0.7}]) == [*expected, ("g", "Y", 0.7)]


@pytest.mark.parametrize("name_first", [True, False])
def test_a_preset_address_does_not_cost_the_name_on_the_next_line(name_first):
    tagger = tagger_for(["O", "B-PER", "I-PER", "L-PER", "U-PER"], "BILOU")
    words, ents = ["Anna", "Berg", "\n", "anna@example.com"], [None, None, None, "B-EMAIL"]
    rows = [{"B-PER": 0.99}, {"I-PER": 0.8, "L-PER": 0.19}, {}, {"L-PER": 0.9}]
    if not name_first:
        words, ents = [words[3], "\n", *words[:2]], ents[::-1]
        rows = [{"B-PER": 0.9}, {}, {"I-PER": 0.8, "B-PER": 0.19}, {"L-PER": 0.99}]
    doc = Doc(tagger.vocab, words, ents=ents)
    decode(tagger, doc, rows)
    assert {e.text: e.label_ for e in doc.ents} == {"Anna Berg": "PER", "anna@example.com": "EMAIL"}


def test_an_imported_models_b_o_is_outside():
    tagger = tagger_for(["O", "B-O", "B-X"], "IOB")
    assert decode(tagger, Doc(tagger.vocab, ["a", "b"]), [{"B-O": 0.9}, {"B-X": 0.9}]) == [
        ("b", "X", 0.9)
    ]
    assert tagger.labels == ("X",)


def test_memory_for_decoding_is_linear_in_the_labels():
    def peak(n_labels):
        tags = ["O", *(f"{prefix}-{i}" for i in range(n_labels) for prefix in "BILU")]
        probabilities = numpy.random.default_rng(0).dirichlet([0.5] * len(tags), 20)
        tracemalloc.start()
        TagSet(tags, "BILOU").decode(probabilities, numpy.arange(20) == 0)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(1000) < 12 * peak(100)


def test_the_rest_of_an_overruled_entity_is_none():
    tagger = tagger_for(["O", "B-ORG", "I-ORG"], "IOB")
    doc = Doc(tagger.vocab, ["Apple", "Pay", "Later", "Visa"], ents=["B-APP", "I-APP", "O", "O"])
    rows = [{"B-ORG": 1}, {"I-ORG": 1}, {"I-ORG": 0.9, "B-ORG": 0.09}, {"B-ORG": 0.9}]
    assert decode(tagger, doc, rows) == [("Apple Pay", "APP", None), ("Visa", "ORG", 0.9)]


@pytest.mark.parametrize(
    ("gap", "n_entities"),
    [
        *((gap, 1) for gap in (["\n"], ["\r\n "], ["\u200b"], ["\ufe0f", "\n", "\x00\ufffd"])),
        *((gap, 2) for gap in (["\n\n"], ["\r\n \r\n"], ["\n", "\u200b", "\n"], ["."])),
    ],
)
@pytest.mark.parametrize("scheme", ["IOB", "IOB2"])
def test_what_an_entity_crosses(scheme, gap, n_entities):
    tagger = tagger_for(["O", "B-X", "I-X"], scheme)
    doc = Doc(tagger.vocab, ["New", *gap, "York"])
    found = decode(tagger, doc, [{"B-X": 1}, *[{}] * len(gap), {"I-X": 0.9, "B-X": 0.1}])
    assert len(found) == n_entities and doc[0].ent_type_ == doc[-1].ent_type_ == "X"


@pytest.mark.parametrize("start", [1, 2])
def test_no_entity_crosses_a_sentence_start(start):
    tagger = tagger_for(["O", "I-X"], "IO")
    doc = Doc(tagger.vocab, ["Maria", "\n", "Peter"])
    doc[start].is_sent_start = True
    assert decode(tagger, doc, [{"I-X": 0.9}] * 3) == [("Maria", "X", 0.9), ("Peter", "X", 0.9)]


def two_entities():
    tagger = tagger_for(["O", "I-X"], "IO")
    doc = Doc(tagger.vocab, ["Maria", "Lopez", "left", "Berlin"])
    expected = [("Maria Lopez", "X", 0.72), ("Berlin", "X", 0.6)]
    assert decode(tagger, doc, [{"I-X": 0.9}, {"I-X": 0.8}, {}, {"I-X": 0.6}]) == expected
    return tagger, doc, expected


def test_scores_survive_merging_and_go_where_the_doc_goes():
    _, doc, expected = two_entities()
    spacy.pipeline.merge_entities(doc)
    stored = DocBin(docs=[doc], store_user_data=True).to_bytes()
    copies = [doc, doc.copy(), doc[:].as_doc(copy_user_data=True)]
    copies += DocBin().from_bytes(stored).get_docs(doc.vocab)
    copies.append(Doc(doc.vocab).from_bytes(doc.to_bytes()))
    copies.append(Doc(doc.vocab).from_json(doc.to_json(underscore=["score"])))
    assert len(doc) == 3 and list(map(scored, copies)) == [expected] * 6
    assert scored(Doc.from_docs([doc, doc])) == expected * 2


def test_an_entity_has_its_own_score_or_none():
    tagger, doc, expected = two_entities()
    assert not doc.spans and doc[3:]._.score == doc.ents[1]._.score and doc[:1]._.score is None
    doc.ents = [Span(doc, 0, 2, "RULE"), Span(doc, 2, 3, "X"), doc.ents[1]]
    expected = [("Maria Lopez", "RULE", None), ("left", "X", None), expected[1]]
    assert scored(doc) == expected and doc[:2]._.score is None
    as_json = tagger.finish_doc(doc).to_json(underscore=["score"])
    assert scored(Doc(doc.vocab).from_json(as_json)) == expected
    doc.user_data.clear()
    assert [score for *_, score in decode(tagger, doc, [{"I-X": 0.9}] * 4)] == [None] * 3


def test_a_ruler_does_not_inherit_the_score_of_an_entity_that_was_removed(bert):
    nlp = build(bert, ["entity_tagger"])
    label = nlp.get_pipe("entity_tagger").labels[0]
    ruler = nlp.add_pipe("entity_ruler", first=True)
    ruler.add_patterns([{"label": label, "pattern": "York"}])
    for annotate in (nlp, lambda doc: next(nlp.pipe([doc]))):
        doc = nlp.make_doc("York")
        Span(doc, 0, 1, label)._.score = 0.9
        assert scored(annotate(doc)) == [("York", label, None)]


def test_only_spans_that_are_gone_lose_their_scores():
    tagger, doc, _ = two_entities()
    doc.spans["kept"] = [doc.ents[0]]
    doc.ents = [Span(doc, 2, 4, "RULE", kb_id="Q1")]
    tagger.finish_doc(spacy.pipeline.merge_entities(doc))
    again = Doc(doc.vocab).from_json(doc.to_json(underscore=["score"]))
    assert scored(again) == [("left Berlin", "RULE", None)] and doc.spans["kept"][0]._.score
    doc.ents = []
    assert decode(tagger, doc, [{}, {}, {"I-X": 0.9}]) and not doc.ents[0].kb_id


def test_a_temperature_divides_the_logits(nlp, tmp_path):
    nlp, text = reload(nlp, tmp_path), examples(nlp)[1].text
    tagger = nlp.get_pipe("entity_tagger")
    roots = tagger.predict([nlp(text)])[0] ** 0.5
    tagger.cfg["temperature"] = 2.0
    assert tagger.predict([nlp(text)])[0] == pytest.approx(roots / roots.sum(1)[:, None], abs=1e-5)


def test_a_users_own_group_stays(nlp):
    doc = nlp.make_doc(examples(nlp)[1].text)
    doc.spans["ents"] = [doc[:1]]
    assert nlp(doc).ents and list(doc.spans["ents"]) == [doc[:1]]


def test_only_known_tags_have_a_gradient():
    tagger = tagger_for(["O", "B-X", "I-X", "L-X", "U-X"], "BILOU")

    def taught(words, gold_words, ents):
        example = Example(Doc(tagger.vocab, words), Doc(tagger.vocab, gold_words, ents=ents))
        _, (gradient,) = tagger.get_loss([example], [numpy.full((len(words), 5), 0.2, "f")])
        return [tagger.tags[row.argmin()] if row.any() else None for row in gradient]

    words = ["a", "\n", "b", "c"]
    assert taught(words, words, ["B-X", "I-X", "I-X", "O"]) == ["B-X", None, "L-X", "O"]
    assert taught(words, words, ["B-X", "I-X", None, "O"]) == ["U-X", None, None, "O"]
    assert taught(words, words, None) == [None] * 4
    assert taught(["ab", "c"], list("abc"), ["B-X", "O", "O"]) == [None, "O"]
    assert taught(list("abc"), ["ab", "c"], ["B-X", "O"]) == ["B-X", "L-X", "O"]
    assert taught([], [], None) == []
    with pytest.raises(ListenersError, match="no tag 'U-Y' for the entity 'a'"):
        taught(["a"], ["a"], ["B-Y"])


def test_init_labels(bert, tmp_path):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert)
    nlp.add_pipe("entity_tagger", config={"scheme": "IOB2"})
    config = training_config(tmp_path, nlp)
    config.to_disk(tmp_path / "config.cfg")
    spacy_run("init", "labels", tmp_path / "config.cfg", tmp_path)
    path = tmp_path / "entity_tagger.json"
    assert json.loads(path.read_text()) == ["O", "B-GPE", "I-GPE"]
    path.write_text('["I-GPE", "B-GPE", "B-ORG", "O"]')
    reader = {"@readers": "spacy.read_labels.v1", "path": str(path)}
    config["initialize"]["components"]["entity_tagger"] = {"labels": reader}
    nlp = spacy.training.initialize.init_nlp(config)
    assert nlp.get_pipe("entity_tagger").tags == ("I-GPE", "B-GPE", "B-ORG", "O")
    assert train(nlp, 1)[0]["entity_tagger"] > 0


def test_format_1_loads():
    tagger = tagger_for(["O", "B-X", "I-X", "L-X", "U-X"], "BILOU")
    tagger.from_disk(FIXTURES / "entity-tagger-1", exclude=["vocab"])
    assert tagger.tags == ("I-ORG", "O", "B-PER", "I-PER", "B-ORG")
    doc = tagger(Doc(tagger.vocab, ["dogs", "visit", "New", "York", "today"]))
    assert scored(doc) == [("dogs visit New", "ORG", 0.6337), ("today", "ORG", 0.8573)]


def test_format_2_loads():
    """It has a temperature, a lenient scheme, and the pooling of an imported model."""
    nlp = spacy.load(FIXTURES / "format-1/pipeline", enable=["transformer"])
    tok2vec = {"pooling": {"@layers": "spacy-listeners.reduce_marked.v1"}}
    model = {"@architectures": "spacy.Tagger.v2", "tok2vec": listener(**tok2vec)}
    tagger = nlp.add_pipe("entity_tagger", "marks", config={"model": model})
    tagger.from_disk(FIXTURES / "entity-tagger-2", exclude=["vocab"])
    assert scored(nlp("dogs visit @York in town(Berlin)")) == [("town(Berlin", "X", 0.2421)]


def test_stored_scores_load():
    user_data = {("._.", "score", 0, 4): 0.5, ("._.", "score_label", 0, 4): "GPE"}
    doc = Doc(spacy.blank("en").vocab, ["York"], ents=["B-GPE"], user_data=user_data)
    tagger_for(["O", "I-GPE"], "IO")  # The component registers the extension.
    assert scored(doc) == [("York", "GPE", 0.5)]


def test_mistakes(nlp, bert, tmp_path):
    with pytest.raises(ListenersError, match="`scheme` is 'BIO'. Write one of"):
        tagger_for(["O"], "BIO")
    for tags in (["O", "PER"], ["O", "U-PER"], ["B-PER"]):
        with pytest.raises(ListenersError, match="don't fit the scheme IOB2"):
            tagger_for(tags, "IOB2")
    with pytest.raises(ListenersError, match="List each of them once"):
        tagger_for(["O", "O"], "IOB2")
    blank = spacy.blank("en")
    with pytest.raises(ListenersError, match="normalize = false"):
        blank.add_pipe("entity_tagger", config={"model": {"normalize": True}})
    add_encoder(blank, bert)
    blank.add_pipe("entity_tagger")
    with pytest.raises(ListenersError, match="has no labels"):
        blank.initialize(lambda: examples(blank, only_tags=True))
    newer = initialize(blank)
    newer.get_pipe("entity_tagger").cfg["format"] = 3
    for load in (lambda: reload(newer, tmp_path), lambda: newer.from_bytes(newer.to_bytes())):
        with pytest.raises(ListenersError, match="format version 3"):
            load()
