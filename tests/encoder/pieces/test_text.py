"""Any text: every token gets one finite vector, from the checkpoint's own pieces."""

import numpy
import pytest
import spacy
from spacy.tokens import Doc
from spacy.training import Example
from tokenizers import Tokenizer

from spacy_listeners import ListenersError, get_output
from spacy_listeners.engine.plan import tokens_of

from ...support.checkpoints import MAX_WINDOW, make_tokenizer, write_checkpoint
from ...support.observing import close, own_ids, pieces_of, same, snapshot_of, vectors, weights
from ...support.pipelines import TEXTS, add_encoder, build, examples, listener
from ...support.steps import adam, reload, train

BLANK = ["", "  ", "\n\n", "\u200b"]
CONTROL = ["a [SEP] b", "<s>old</s> price", "<pad>", "<mask>", "[CLS]"]
OWN_PIECES = [
    "See " + "aB3/" * 75 + " and then more words.",
    "中文" * 100 + " more words",
    "\ufeffHello",
    "co\u00adoperate",
    "a\x00b \x07 the\x1b",
    "One line.\r\nTwo",
    "10\u00a0km",
    "the \ufe0f cats \u0301 eat\nfish ",
]
CROSSING = ["Won't", "isn't", "Meal!!", "cannot"]


@pytest.fixture(scope="module", params=["bert", "roberta", "xlm-roberta"])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def nlp(checkpoint, family):
    return build(checkpoint(family), ["tagger", "parser", "ner"])


@pytest.mark.parametrize(
    "text", BLANK + CONTROL + OWN_PIECES + CROSSING, ids=lambda t: repr(t[:12])
)
def test_one_finite_vector_for_each_token(nlp, text):
    for doc in (nlp(text), *nlp.pipe([text, text])):
        assert doc.tensor.shape == (len(doc), 32)
        assert numpy.isfinite(doc.tensor).all()
        assert doc.tensor.any(axis=1).all()


@pytest.mark.parametrize("pooling", [None, {"@layers": "reduce_max.v1"}])
def test_training_on_odd_texts(checkpoint, family, pooling):
    nlp = build(checkpoint(family), tok2vec=listener("ScalarWeighting", pooling=pooling))
    start, optimizer = weights(nlp), adam()
    for texts in (BLANK[:1], BLANK, BLANK + CONTROL + OWN_PIECES + CROSSING):
        docs = [nlp.make_doc(text) for text in texts]
        nlp.update([Example.from_dict(d, {"tags": ["NOUN"] * len(d)}) for d in docs], sgd=optimizer)
    assert numpy.isfinite(weights(nlp)).all()
    assert not same(weights(nlp), start)


@pytest.mark.parametrize("text", OWN_PIECES, ids=lambda t: repr(t[:12]))
def test_the_checkpoints_own_pieces(nlp, family, text):
    assert pieces_of(nlp, nlp.make_doc(text)).ids.tolist() == own_ids(make_tokenizer(family), text)


def test_nothing_is_truncated(nlp):
    first, second = (nlp(OWN_PIECES[0].replace("words", word)).tensor for word in ("cats", "dogs"))
    assert not close(first[-2], second[-2], 0.01)


@pytest.mark.parametrize("text", CONTROL)
def test_control_strings_are_text(nlp, family, text):
    added = make_tokenizer(family).get_added_tokens_decoder()
    for doc in (nlp.make_doc(text), Doc(nlp.vocab, text.split())):
        ids = pieces_of(nlp, doc).ids
        assert len(ids) >= 5 and not set(ids) & set(added)


def test_a_dropped_token_has_its_own_vector_and_moves_no_other(bert):
    nlp = build(bert)
    plain, broken, alone = (nlp(text).tensor for text in ("the cats", "the\ncats", "\n"))
    assert close(broken[[0, 2]], plain)
    assert close(broken[1], alone[0])
    assert not any(close(broken[1], row, 0.01) for row in plain)


@pytest.mark.parametrize("text", CROSSING)
def test_tokens_that_share_a_piece_can_be_told_apart(nlp, text):
    doc = nlp(text)
    assert set(pieces_of(nlp, doc).tokens) == set(range(len(doc)))
    assert not close(doc.tensor[-2], doc.tensor[-1], 0.01)


@pytest.fixture(scope="module")
def raw(checkpoint, family, tmp_path_factory):
    nlp = build(checkpoint(family), pieces="raw-text")
    train(nlp, 1)
    keep = {"components.transformer.keep": "last-layer"}
    return reload(nlp, tmp_path_factory.mktemp("raw"), config=keep)


def test_raw_text_has_the_tokenizers_ids(raw, family):
    windower = snapshot_of(raw).windower
    for text in [*BLANK, *OWN_PIECES[2:], *CROSSING, "I cannot  won't\n\nisn't!! "]:
        windows, _ = windower(tokens_of(raw.make_doc(text)))
        ids = [id_ for window in windows for id_ in window.ids[1:-1]]
        assert ids == own_ids(make_tokenizer(family), text)
    for text in CONTROL:
        (window,), _ = windower(tokens_of(Doc(raw.vocab, text.split())))
        assert not set(window.ids[1:-1]) & set(make_tokenizer(family).get_added_tokens_decoder())


def test_raw_text_gives_a_shared_piece_to_each_of_its_tokens(raw):
    doc = raw("the cannot " * 50)  # Several windows.
    pieces, tokens, layers = get_output(doc)
    assert [piece.lstrip("Ġ▁") for piece in pieces[-3:]] == ["the", "cannot", "cannot"]
    assert tokens[-3:].tolist() == [147, 148, 149]
    assert same(doc.tensor[1::3], doc.tensor[2::3]) and close(layers[0, -3:], doc.tensor[-3:])
    for doc in raw.pipe(BLANK + CONTROL + OWN_PIECES + CROSSING):
        assert doc.tensor.any(axis=1).all()
        assert set(get_output(doc).tokens) == set(range(len(doc)))


def test_a_cut_piece_gains_no_word_boundary(checkpoint):
    nlp = build(checkpoint("xlm-roberta"))
    ids = pieces_of(nlp, nlp.make_doc("the cannot")).ids
    assert "".join(map(make_tokenizer("xlm-roberta").id_to_token, ids)) == "▁the▁cannot"


def test_a_leading_space_belongs_to_its_own_word(nlp):
    assert pieces_of(nlp, nlp.make_doc("a cats eat fish")).tokens.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("n_pieces", "n_windows"), [(13, 1), (14, 1), (15, 2), (100, 9)])
def test_windows_are_well_formed(bert, n_pieces, n_windows):
    nlp = build(bert, window=16, overlap=3)
    doc = nlp.make_doc("the " * n_pieces)
    pieces = pieces_of(nlp, doc)
    windows, _ = nlp.get_pipe("transformer").engine.snapshot.windower(tokens_of(doc))
    assert len(windows) == n_windows
    for window in windows:
        assert len(window.ids) <= 16
        assert window.ids.tolist() == [2, *pieces.ids[: len(window.ids) - 2], 3]
        assert 0 < window.positions.min() <= window.positions.max() < len(window.ids) - 1
    assert numpy.concatenate([window.rows for window in windows]).tolist() == list(range(n_pieces))


def test_each_window_is_encoded_as_a_text_of_its_own(bert):
    nlp = build(bert, window=8, overlap=2)
    words = ["the", "cats", "eat", "fish", "and", "dogs", "chase", "a", "green", "city"]
    whole, left, right = (nlp(" ".join(part)).tensor for part in (words, words[:6], words[4:]))
    assert close(whole, numpy.concatenate([left[:5], right[1:]]))


def test_the_largest_window_works_and_a_larger_one_is_refused(checkpoint, family):
    doc = build(checkpoint(family), window=MAX_WINDOW)("a" + " the" * (MAX_WINDOW - 3))
    assert doc.tensor.any(axis=1).all()
    with pytest.raises(ListenersError, match=f"`window` is 65.*at most {MAX_WINDOW}"):
        build(checkpoint(family), window=MAX_WINDOW + 1)


def test_padding_and_truncation_are_switched_off(bert, tmp_path):
    write_checkpoint(tmp_path, "bert")
    tokenizer = make_tokenizer("bert")
    tokenizer.enable_padding(length=20)
    tokenizer.enable_truncation(4)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert same(vectors(build(tmp_path)), vectors(build(bert)))


def test_empty_documents_in_mid_batch(bert):
    heads = ["tagger", "parser", "ner", "spancat", "span_finder", "textcat", "senter"]
    nlp = build(bert, heads)
    batch = examples(nlp)
    batch.insert(2, Example.from_dict(nlp.make_doc(""), {}))
    for _ in range(2):
        nlp.update(batch)
        first, empty, last = nlp.pipe([TEXTS[0], "", TEXTS[1]])
        assert len(empty) == 0
        assert [t.tag_ for t in (*first, *last)] == [t.tag_ for s in TEXTS[:2] for t in nlp(s)]
        for head in nlp.get_pipe("transformer").listening_components:
            nlp.replace_listeners("transformer", head, ["model.tok2vec"])


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_real_tokenizers(name):
    nlp = spacy.blank("en")
    add_encoder(nlp, name).model.initialize()
    tokenizer = Tokenizer.from_pretrained(name)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    for text in OWN_PIECES:
        doc = Doc(nlp.vocab, text.strip(" ").split(" "))
        assert pieces_of(nlp, doc).ids.tolist() == own_ids(tokenizer, doc.text)
    for text in CONTROL:
        ids = pieces_of(nlp, Doc(nlp.vocab, text.split())).ids
        assert not set(ids) & set(tokenizer.get_added_tokens_decoder())
    for doc in nlp.pipe(BLANK + CONTROL + OWN_PIECES[2:] + CROSSING):
        assert numpy.isfinite(doc.tensor).all() and doc.tensor.any(axis=1).all()
