"""`listeners init` on corpora in other languages: the language, the words and the encoder."""

import pytest
import spacy
import srsly
from spacy.cli.train import train as spacy_train
from spacy.matcher import PhraseMatcher
from spacy.tokens import Doc, DocBin
from spacy.training.initialize import init_nlp

from spacy_listeners.training.recipe import checkpoints, encoders
from spacy_listeners.words.factory import LEARNED

from ...support.commands import run
from ...support.made_up_words import ENGLISH, THAI, sentences
from ...support.treebanks import SAMPLES

VOCAB = spacy.blank("xx").vocab
FRENCH = ["nous avons déjà mangé ", "le château est fermé ", "l'|été ", "avec les élèves "]
GERMAN = ["wir haben nicht gegessen ", "und das Schloss ist ", "mit den Kindern ", "gibt|'s "]
KHMER = ["ឆ្មា", "ញ៉ាំ", "ត្រី", "នៅ", "ក្នុង", "ទីក្រុង"]
RULES = {"@tokenizers": "spacy.Tokenizer.v1"}


@pytest.fixture
def init(checkpoint, tmp_path, monkeypatch):
    """Runs `init` on some Docs, and gives the config and the output.

    Tiny encoders stand in for the defaults. The multilingual one reads bytes, so it spells all.
    """
    monkeypatch.setattr(checkpoints, "ENGLISH", str(checkpoint("bert")))
    monkeypatch.setattr(checkpoints, "MULTILINGUAL", str(checkpoint("roberta")))

    def write(docs, *options, fails=None):
        corpus, path = tmp_path / "corpus.spacy", tmp_path / "out.cfg"
        DocBin(docs=docs, store_user_data=True).to_disk(corpus)
        output = run("init", path, "-F", "--train", corpus, "--dev", corpus, *options, fails=fails)
        return fails or spacy.util.load_config(path), output

    return write


def test_a_thai_corpus_trains_on_its_own_words_with_no_option(init, tmp_path):
    config, output = init(sentences(VOCAB, THAI, 250))
    assert "The language is Thai" in output and "tokenizer is learned" in output
    assert "of training on one CPU core" in output
    assert config["paths"]["checkpoint"] == checkpoints.MULTILINGUAL
    assert checkpoints.MULTILINGUAL in output
    steps = {"training.max_steps": 1, "corpora.dev.limit": 5}
    spacy_train(tmp_path / "out.cfg", tmp_path / "trained", overrides=steps)
    nlp = spacy.load(tmp_path / "trained/model-last")
    assert nlp.lang == "th" and [t.text for t in nlp("แมวกินปลา")] == ["แมว", "กิน", "ปลา"]


def test_training_makes_its_examples_with_the_tokenizer_as_learned(init):
    config, _ = init(sentences(VOCAB, THAI, 250))
    nlp = init_nlp(config)
    for corpus in spacy.util.resolve_dot_names(
        config.interpolate(), ["corpora.train", "corpora.dev"]
    ):
        assert all([t.text for t in eg.x] == [t.text for t in eg.y] for eg in corpus(nlp))


def test_a_phrase_matcher_finds_every_term_and_given_words_stay(init):
    docs = sentences(VOCAB, ENGLISH, 150)
    for token in (token for doc in docs for token in doc):
        token.head, token.dep_ = token.doc[0], "obj" if token.i else "ROOT"
    config, _ = init(docs)
    assert config["paths"]["checkpoint"] == checkpoints.ENGLISH
    assert not config["components"]["parser"]["learn_tokens"]
    nlp = init_nlp(config)
    terms = ["e-mail", "well-known", "don't", "gonna", "10 000", "the cats"]
    matcher = PhraseMatcher(nlp.vocab)
    matcher.add("TERM", list(map(nlp.make_doc, terms)))
    assert [span.text for span in matcher(nlp(", ".join(terms)), as_spans=True)] == terms
    assert len(nlp("e-mail")) == 1
    assert len(nlp(Doc(nlp.vocab, ["e", "-", "mail"], [False] * 3))) == 3


@pytest.mark.parametrize(
    ("languages", "n", "lang", "why"),
    [([ENGLISH], 20, "en", "too small"), ([ENGLISH, GERMAN], 100, "xx", "mixes languages")],
)
def test_a_small_or_mixed_corpus_gets_the_rules(init, languages, n, lang, why):
    config, output = init([doc for each in languages for doc in sentences(VOCAB, each, n)])
    assert (config["nlp"]["lang"], config["nlp"]["tokenizer"]) == (lang, RULES)
    assert f"since the corpus {'is ' * (n == 20)}{why}" in output


@pytest.mark.parametrize("words", [THAI, KHMER], ids=["thai", "khmer"])
def test_without_gold_words_any_span_can_be_an_entity(init, tmp_path, words):
    text = "".join(words)
    rows = [{"text": text, "entities": [[0, len(words[0]), "ANIMAL"]]}] * 3
    srsly.write_jsonl(corpus := tmp_path / "a.jsonl", rows)
    run("init", tmp_path / "a.cfg", "--train", corpus, "--dev", corpus)
    nlp = init_nlp(spacy.util.load_config(tmp_path / "a.cfg"))
    assert nlp.pipe_names == ["transformer", "ner"] and len(nlp(text)) > len(words)


def test_an_encoder_that_cannot_spell_the_corpus_is_refused(init, bert):
    advice = f".*Leave out --checkpoint to use {checkpoints.MULTILINGUAL}"
    init(sentences(VOCAB, THAI, 9), "--checkpoint", bert, fails="lacks the pieces" + advice)
    init(
        sentences(VOCAB, FRENCH, 9),
        "-l",
        "xx",
        "--checkpoint",
        bert,
        fails="drops the accents" + advice,
    )
    _, output = init(sentences(VOCAB, GERMAN, 9), "--checkpoint", bert)
    assert "made for another language (en)" in output


def test_a_large_vocabulary_is_trimmed_to_the_corpus_and_the_texts(init, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "MULTILINGUAL_PIECES", 100)
    monkeypatch.setattr(checkpoints, "DEFAULT_SIZE", 211)  # 197 are single characters.
    docs, texts = sentences(VOCAB, ENGLISH, 5), tmp_path / "texts.txt"
    texts.write_text("green york")

    def pieces(*options):
        engine = init_nlp(init(docs, *options)[0]).get_pipe("transformer").engine
        return len(engine.snapshot.windower.splitter.encode_span("green york")[0])

    assert pieces() > pieces("--texts", texts) == pieces("--whole-vocabulary") == 2


@pytest.mark.parametrize("n_source_sentences", [250, 5], ids=["learned", "unlearned"])
def test_a_source_keeps_its_tokenizer(init, tmp_path, n_source_sentences):
    source = init_nlp(init(sentences(VOCAB, THAI, n_source_sentences))[0])
    source.to_disk(tmp_path / "source")
    docs = sentences(VOCAB, ["แมวกิน", "ปลาใหญ่"], 250)
    for doc in docs:
        doc.cats = {"A": 1}
    config, _ = init(docs, "--source", tmp_path / "source")
    assert config["nlp"]["tokenizer"] == LEARNED
    assert init_nlp(config).tokenizer.to_bytes() == source.tokenizer.to_bytes()


def test_multiword_tokens_give_an_expander(init):
    docs = sentences(VOCAB, [*ENGLISH, "du "], 9)
    assert "expander" not in init(docs)[0]["nlp"]["pipeline"]
    for token in (token for doc in docs for token in doc if token.text == "du"):
        token._.words = [{"text": "de"}, {"text": "le"}]
    assert init(docs)[0]["components"]["expander"]["attribute"] == "words"


@pytest.mark.parametrize("is_small", [True, False])
def test_a_parser_gets_few_layers_and_a_small_treebank_short_windows(
    is_small, checkpoint, tmp_path, monkeypatch
):
    name, treebank = str(checkpoint("roberta")), tmp_path / "a.conllu"
    monkeypatch.setitem(encoders.PARSER_LAYERS, name, 1)
    monkeypatch.setattr(encoders, "SHORTEST_WINDOW", 8)
    monkeypatch.setattr(encoders, "LONGEST_WINDOW", 16)
    monkeypatch.setattr(encoders, "SMALL_TREEBANK", 1000 if is_small else 10)
    treebank.write_text(SAMPLES["fr"] * 20, "utf-8")
    run("init", tmp_path / "a.cfg", "--train", treebank, "--dev", treebank, "--checkpoint", name)
    config = spacy.util.load_config(tmp_path / "a.cfg")
    assert config["corpora"]["train"]["passages"] == is_small
    assert config["components"]["transformer"]["model"]["window"] == (16 if is_small else None)
    init_nlp(config).to_disk(tmp_path / "saved")
    encoder = spacy.load(tmp_path / "saved").get_pipe("transformer").engine.snapshot.encoder
    assert encoder.config.n_layers == 1


@pytest.mark.parametrize(
    ("family", "heads", "has_cues"),
    [
        ("bert", "ner", True),
        ("bert", "parser", False),
        ("bert", "entity_tagger", False),
        ("roberta", "ner", False),
    ],
)
def test_an_uncased_encoder_gets_cues_unless_its_head_can_be_exported(
    checkpoint, tmp_path, family, heads, has_cues
):
    run("init", tmp_path / "a.cfg", "--pipeline", heads, "--checkpoint", checkpoint(family))
    model = spacy.util.load_config(tmp_path / "a.cfg")["components"]["transformer"]["model"]
    assert model["cues"] == has_cues


@pytest.mark.parametrize("n_sentences", [1, 3])
def test_entities_in_single_sentences_get_a_short_window(init, n_sentences):
    words, tags = ["we", "visit", "York"] * n_sentences, ["O", "O", "B-CITY"] * n_sentences
    doc = Doc(VOCAB, words, ents=tags, sent_starts=[1, 0, 0] * n_sentences)
    config, output = init([doc] * 5, "--lang", "en")
    is_short = config["components"]["transformer"]["model"]["window"] is not None
    assert is_short == ("single sentences" in output) == (n_sentences == 1)
