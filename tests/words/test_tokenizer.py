"""The learned tokenizer, through spaCy's API."""

import pickle
import random

import pytest
import regex
import spacy
import srsly
from spacy.tokens import Doc
from spacy.training import Example

from spacy_listeners import ListenersError
from spacy_listeners.words.factory import blank

from ..support.made_up_words import ENGLISH, THAI, sentences
from ..support.paths import FIXTURES

PARTS = [
    *"ab1.,-'@/ \n\t\r\xa0\x00\x1c\u0301\u200d\u0600İ中กัำ🇫🇷👩🏽",
    *("  ", "http://", "www.", ".com", "e-mail", "don't", "10 000", "แมว"),
]


def taught(words, lang="en"):
    nlp = blank(lang, without_rules=True)
    nlp.initialize(lambda: [Example(doc, doc) for doc in sentences(nlp.vocab, words, 300)])
    return nlp


@pytest.fixture(scope="module")
def nlp():
    return taught(ENGLISH + THAI)


def cut(nlp, text):
    return "|".join(token.text for token in nlp.make_doc(text))


def random_texts(n):
    generator = random.Random(0)
    return ["".join(generator.choices(PARTS, k=generator.randrange(12))) for _ in range(n)]


@pytest.mark.parametrize(("lang", "words"), [("en", ENGLISH), ("th", THAI)])
def test_it_finds_the_words_of_new_sentences(lang, words):
    nlp = taught(words, lang)
    for gold in sentences(nlp.vocab, words, 30, seed=1):
        assert [t.text for t in nlp(gold.text)] == [t.text for t in gold]


def test_marks_that_the_corpus_lacks_are_cut(nlp):
    assert cut(nlp, "«cats» {dogs}? fish😀") == "«|cats|»|{|dogs|}|?|fish|😀"


@pytest.mark.parametrize("has_learned", [True, False])
def test_any_string_joins_back_and_keeps_its_grapheme_clusters(nlp, has_learned):
    nlp = nlp if has_learned else blank("th")
    for text in random_texts(2000):
        doc = nlp.make_doc(text)
        assert doc.text == text and not doc.has_unknown_spaces
        clusters = {match.start() for match in regex.finditer(r"\X", text)}
        for token in doc:
            beside_whitespace = token.is_space or text[token.idx - 1].isspace()
            assert token.idx in clusters or beside_whitespace, text


def test_whitespace_is_cut_as_by_spacy(nlp):
    rules, generator = spacy.tokenizer.Tokenizer(nlp.vocab), random.Random(0)
    for _ in range(500):
        text = "".join(generator.choices(["cats ", "dogs\n", *"  \n\r\t\xa0"], k=5))
        assert [t.text_with_ws for t in nlp(text)] == [t.text_with_ws for t in rules(text)]
        assert cut(nlp, text) == "|".join(t.text for t in rules(text))


@pytest.mark.parametrize("part", ["a", "a.", "a@", "🇫", "\u0301", "www.(", "ก"])
def test_a_long_run_without_spaces(nlp, part):
    text = "@" + part * 30_000  # A search that is quadratic would take minutes.
    assert nlp.make_doc(text).text == text


@pytest.mark.parametrize(
    "address",
    [
        "https://a.example/b-c?d=1&e=f",
        "https://a.example/wiki/Été_(saison)",
        "https://a.example/wiki/แมว",
        "www.a-b.example",
        "example.org",
        "first.last+tag@mail.example",
    ],
)
def test_addresses_stay_whole(nlp, address):
    for each in nlp, blank("th"):
        assert cut(each, f"({address}), {address}.") == f"(|{address}|)|,|{address}|."
    assert cut(blank("zh"), f"见{address}，好") == f"见|{address}|，|好"


def test_special_cases_win_and_are_saved(nlp):
    own = blank("th").from_bytes(nlp.to_bytes())
    own.tokenizer.add_special_case("don't", [{"ORTH": "don't"}])
    own.tokenizer.add_special_case("gimme", [{"ORTH": "gim", "NORM": "give"}, {"ORTH": "me"}])
    own.tokenizer.add_special_case("New York", [{"ORTH": "New York"}])
    for each in own, blank("th").from_bytes(own.to_bytes()):
        assert cut(each, "don't (gimme) gimmes New York") == "don't|(|gim|me|)|gimmes|New York"
        assert each("gimme")[0].norm_ == "give"
    with pytest.raises(ListenersError, match="must spell it"):
        own.tokenizer.add_special_case("ab", [{"ORTH": "a"}])


@pytest.mark.parametrize("lang", ["th", "ja", "ko", "zh", "vi"])
def test_without_gold_words_each_cluster_is_a_token_and_no_package_is_needed(lang):
    nlp = blank(lang)
    nlp.initialize(lambda: [Example(doc, doc) for doc in [nlp("กิน 中文 cats.")]])
    assert cut(nlp, "ที่นี่中文ねこ서울 Việt Nam, 42") == "ที่|นี่|中|文|ね|こ|서|울|Việt|Nam|,|42"


def test_it_learns_once_and_only_from_real_text(nlp):
    whole = [Doc(nlp.vocab, ["don't", "."], [False, False])] * 50
    before = nlp.tokenizer.to_bytes()
    nlp.initialize(lambda: [Example(doc, doc) for doc in whole])
    assert nlp.tokenizer.to_bytes() == before
    new, unknown_spaces = blank("th"), Doc(nlp.vocab, ["e-mail"])
    new.initialize(lambda: [Example(unknown_spaces, unknown_spaces)])
    assert not new.tokenizer.has_learned


def test_it_is_saved_and_pickled_with_the_pipeline(nlp, tmp_path):
    nlp.to_disk(tmp_path)
    for copy in spacy.load(tmp_path), pickle.loads(pickle.dumps(nlp)):
        assert all(cut(copy, text) == cut(nlp, text) for text in random_texts(200))
        assert copy("cats").vocab is copy.vocab


def test_format_1_gives_the_words_that_it_gave():
    nlp = blank("th")
    nlp.tokenizer.from_disk(FIXTURES / "tokenizer-1/tokenizer")
    for text, words in srsly.read_json(FIXTURES / "tokenizer-1/expected.json"):
        assert [token.text for token in nlp(text)] == words


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (srsly.msgpack_dumps({"format": 99}), "format 99.*Upgrade"),
        (srsly.msgpack_dumps({"format": 1, "weights": b"x", "special_cases": []}), "damaged"),
        (spacy.blank("xx").tokenizer.to_bytes(exclude=["vocab"]), "another tokenizer's"),
    ],
    ids=["newer", "damaged", "other"],
)
def test_a_file_that_cannot_be_read(data, message):
    with pytest.raises(ListenersError, match=message):
        blank("th").tokenizer.from_bytes(data)
