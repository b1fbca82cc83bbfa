"""`listeners init --train`: a config that fits its corpus."""

import pytest
import spacy
from spacy.cli.train import train as spacy_train
from spacy.tokens import Doc, DocBin, Span
from spacy.training import Example
from spacy.training.initialize import init_nlp

from ...support.commands import run, spacy_run, write_corpus
from ...support.pipelines import build

VOCAB = spacy.blank("en").vocab
WORDS = ["dogs", "visit", "York"]
ENTS = ["O", "O", "B-GPE"]
TAGS = ["NOUN", "VERB", "PROPN"]
WARNS = pytest.mark.filterwarnings("always::spacy_listeners.errors.ListenersWarning")


def doc(words=WORDS, cats=(), spans=None, **annotation):
    made = Doc(VOCAB, words, **annotation)
    made.cats = dict(cats)
    made.spans.update({spans: [made[:1]]} if spans else {})
    return made


@pytest.fixture
def init(bert, tmp_path):
    """Writes each list of documents to a file, and runs `init` on their folder."""
    (tmp_path / "corpus").mkdir()

    def write(*files, options=("--checkpoint", bert), says="", fails=None):
        for i, docs in enumerate(files):
            DocBin(docs=docs).to_disk(tmp_path / f"corpus/{i}.spacy")
        path, corpus = tmp_path / "out.cfg", tmp_path / "corpus"
        assert says in run("init", path, "-F", "--train", corpus, *options, fails=fails)
        return fails or spacy.util.load_config(path, {"paths.dev": str(corpus)})

    return write


@pytest.mark.parametrize(
    ("docs", "heads"),
    [
        ([doc(ents=ENTS, tags=["-"] * 3, sent_starts=[True, True, False])], ["ner"]),
        ([doc(tags=TAGS, pos=TAGS, ents=["O"] * 3)], ["tagger", "morphologizer"]),
        ([doc(lemmas=WORDS, heads=[1, 1, 1], deps=TAGS)], ["trainable_lemmatizer", "parser"]),
        ([doc(sent_starts=[True, True, False])], ["senter"]),
        ([doc(spans="sc")], ["spancat"]),
        ([doc(cats={"A": 1, "B": 1}), doc(cats={"B": 1})], ["textcat_multilabel"]),
        ([doc(cats={"A": 1, "B": 0}), doc(cats={"B": 1}), doc([])], ["textcat"]),
        ([doc(cats={"A": 1, "B": 0}), doc(cats={"A": 0, "B": 0})], ["textcat_multilabel"]),
        ([doc(cats={"A": 1})], ["textcat_multilabel"]),
    ],
)
def test_the_heads_follow_the_annotation(init, docs, heads):
    assert init(docs)["nlp"]["pipeline"] == ["transformer", *heads]


@WARNS
def test_what_the_user_states_wins(init, bert):
    options = "--checkpoint", bert, "--pipeline", "tagger,parser,ner", "--steps", 2000
    config = init([doc(ents=ENTS)], options=options, says="no annotation for 'parser'")
    assert config["nlp"]["pipeline"] == ["transformer", "tagger", "parser", "ner"]
    assert config["training"]["max_steps"] == 2000


def test_only_new_heads_are_added_to_a_source(init, bert, tmp_path):
    build(bert).to_disk(tmp_path / "source")
    options = "--source", tmp_path / "source"
    config = init([doc(tags=TAGS, ents=ENTS)], options=options)
    assert config["nlp"]["pipeline"] == ["transformer", "tagger", "ner"]
    init([doc(tags=TAGS)], options=options, says="tagger is trained further")


@pytest.mark.parametrize(
    ("n_docs", "length", "cats", "expected"),
    [
        (4, 10, {}, (100, 1, 10, 100)),
        (40, 1000, {}, (300, 1, 134, 1340)),
        (80, 500, {"A": 1}, (4000, 2, 10, 102)),
    ],
)
def test_the_schedule_follows_the_size(init, n_docs, length, cats, expected):
    ents = None if cats else ["B-X"] + ["O"] * (length - 1)
    training = init([doc(["a"] * length, cats, ents=ents)] * n_docs)["training"]
    batch = training["batcher"]["size"], training["accumulate_gradient"]
    warmup = training["optimizer"]["learn_rate"]["warmup_steps"]
    assert (*batch, warmup, training["max_steps"]) == expected
    assert training["max_steps"] % training["eval_frequency"] == 0


def test_a_converted_corpus_of_entities_alone_trains(bert, tmp_path):
    (tmp_path / "a.iob").write_text("dogs|O visit|O York|B-GPE\nYork|B-GPE is|O big|O\n")
    spacy_run("convert", tmp_path / "a.iob", tmp_path, "--n-sents", 2)
    corpus, config = str(tmp_path / "a.spacy"), tmp_path / "out.cfg"
    run("init", config, "--checkpoint", bert, "--train", corpus, "--steps", 2)
    spacy_train(config, tmp_path / "trained", overrides={"paths.dev": corpus})
    run("replace", tmp_path / "trained/model-best", tmp_path / "alone", "--heads", "ner", "--only")
    assert spacy.load(tmp_path / "alone").pipe_names == ["ner"]


@pytest.mark.parametrize("entity_head", ["ner", "entity_tagger"])
def test_each_head_learns_only_from_its_own_corpus(init, bert, entity_head):
    files = {
        entity_head: [doc(ents=ENTS)],
        "tagger": [doc(tags=TAGS, ents=["O"] * 3)],
        "textcat": [doc(cats={"A": 1, "B": 0}, ents=["O"] * 3)],
    }
    options = "--checkpoint", bert, "--pipeline", ",".join(files)
    config = init(*files.values(), options=options)
    nlp = init_nlp(config)
    (corpus,) = spacy.util.resolve_dot_names(config.interpolate(), ["corpora.train"])
    for head, example in zip(files, corpus(nlp), strict=True):
        nlp.update([example], sgd=False)
        for name in files:
            nodes = list(nlp.get_pipe(name).model.walk())
            gradients = [node.get_grad(each) for node in nodes for each in node.grad_names]
            assert any(abs(each).max() > 1e-6 for each in gradients) == (name == head)
            for each in gradients:
                each.fill(0)
    nlp.get_pipe("textcat").model.layers[-1].get_param("b")[0] = 9
    assert nlp.evaluate(corpus(nlp))["cats_micro_p"] == 1


def test_a_table_trains_as_it_is_from_two_commands(bert, tmp_path):
    rows = [f"{word} {i};{word.upper()};x" for i in range(10) for word in ("cats", "dogs")]
    (table := tmp_path / "a.csv").write_text("\n".join(["text;1;y", *rows]))
    options = "init", tmp_path / "out.cfg", "--checkpoint", bert, "--train", table, "--steps", 2
    run(*options, fails="line 1.*--label-column")
    assert "--output trained\n" in run(*options, "--label-column", "1")
    spacy_run("train", tmp_path / "out.cfg", "--output", tmp_path / "trained")
    assert set(spacy.load(tmp_path / "trained/model-best")("cats").cats) == {"CATS", "DOGS"}


def test_a_rare_relation_can_be_predicted(init, bert):
    options = "--checkpoint", bert, "--pipeline", "beam_parser"
    config = init([doc(heads=[1, 1, 1], deps=["nsubj", "ROOT", "obj"])], options=options)
    assert {"nsubj", "obj"} <= set(init_nlp(config).get_pipe("beam_parser").labels)


def test_a_classifier_gets_several_documents_without_a_corpus_to_fit(bert):
    text = run("init", "-", "-p", "textcat", "--checkpoint", bert)
    block = spacy.util.load_config_from_str(text)["training"]["batcher"]
    article = doc(["a"] * 800, {"A": 1})
    batcher = spacy.registry.resolve({"batcher": block})["batcher"]
    assert list(map(len, batcher([Example(article, article)] * 16))) == [8, 8]


@WARNS
def test_mistakes(init, bert, tmp_path):
    init([doc(spans="other")], fails="no annotation for a head.*--pipeline")
    init([], fails="holds no words")
    options = "init", "-", "--checkpoint", bert, "--train"
    run(*options, tmp_path / "nowhere", fails="does not exist")
    (tmp_path / "out.cfg").write_text("[paths]")
    run(*options, tmp_path / "out.cfg", fails="--input-format")
    config = spacy.util.load_config_from_str(run(*options, write_corpus(tmp_path / "a.spacy")))
    assert config["paths"]["train"] == str(tmp_path / "a.spacy")


def test_overlapping_spans_give_only_a_spancat(init):
    made = doc(ents=ENTS)
    made.spans["sc"] = [*made.ents, Span(made, 0, 1, "A"), Span(made, 0, 2, "B")]
    assert init([made])["nlp"]["pipeline"] == ["transformer", "spancat"]
    made.spans["sc"] = list(made.spans["sc"])[1:]
    assert init([made])["nlp"]["pipeline"] == ["transformer", "ner", "spancat"]


def test_the_corpus_is_never_overwritten_and_is_read_as_the_user_says(bert, tmp_path):
    data = "text,label\n" + "the city is big,A\nthe dogs eat,B\n" * 30
    (table := tmp_path / "a.dat").write_text(data, "cp850")
    options = "--checkpoint", bert, "--train", table, "--input-format", "csv", "--encoding", "cp850"
    run("init", table, "-F", *options, fails="would overwrite the input")
    assert table.read_text("cp850") == data
    assert "cp850" in run("init", tmp_path / "out.cfg", *options)
    assert spacy.util.load_config(tmp_path / "out.cfg")["corpora"]["train"]["encoding"] == "cp850"
