"""Lemmas as edits that count letters."""

import random
import shutil

import pytest
import spacy
from spacy.tokens import Doc
from spacy.training import Example

from spacy_listeners.heads.token_tagger.component import CODECS
from spacy_listeners.heads.token_tagger.lemmas import apply_edit, edit_between, spelled_edit_between

from ..support.corpus import examples
from ..support.paths import FIXTURES


@pytest.mark.parametrize("edit", [edit_between, spelled_edit_between])
def test_an_edit_makes_its_lemma(edit):
    generator = random.Random(0)
    for _ in range(500):
        form, lemma = ("".join(generator.choices('abAB"ßİΣ', k=k)) for k in (4, 3))
        assert apply_edit(edit(form, lemma), form) == lemma


def test_words_share_an_edit_whatever_letters_it_cuts():
    pairs = [("evlerde", "ev"), ("Kitaplarım", "kitap"), ("İşlerin", "iş")]
    assert len({edit_between(*pair) for pair in pairs}) == 1
    assert edit_between("is", "be") == edit_between("Are", "be")
    edit = edit_between("Cities", "city")
    assert (apply_edit(edit, "PONIES"), apply_edit(edit, "is")) == ("pony", "")


def test_a_name_keeps_its_spelling():
    edit = edit_between("London", "London")
    forms = ["McDonald", "iPhone", "paris", "ROME"]
    assert [apply_edit(edit, form) for form in forms] == ["McDonald", "iPhone", "Paris", "Rome"]


@pytest.mark.parametrize(
    ("tokens", "word", "lemma", "taught"),
    [
        (["20 000"], "20 000", "20 000", ["20 000"]),
        (["20", "000"], "20 000", "20 000", [None, None]),
        (["20", "000"], "20 000", "20000", [None, None]),
        (["e", "-", "mails"], "e-mails", "e-mail", ["e", "-", "mail"]),
        (["cats"], "cats", "_", [None]),
    ],
)
def test_what_the_parts_of_a_word_are_taught(tokens, word, lemma, taught):
    vocab = spacy.vocab.Vocab()
    labels = CODECS["lemma"].encode(Example(Doc(vocab, tokens), Doc(vocab, [word], lemmas=[lemma])))
    assert [e and apply_edit(e, form) for e, form in zip(labels, tokens, strict=True)] == taught


def test_a_lemmatizer_of_format_1_learns_further_in_its_own_labels(tmp_path):
    shutil.unpack_archive(FIXTURES / "heads-1.tar.xz", tmp_path)
    nlp = spacy.load(tmp_path / "fp32")
    assert nlp.get_pipe("lemmatizer").add_labels_from(examples(nlp)) == 0
