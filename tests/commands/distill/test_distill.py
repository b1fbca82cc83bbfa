import hashlib
import random
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy
import pytest
import spacy
from spacy.language import Language
from spacy.tokens import Doc, DocBin, Span

from spacy_listeners import replace_listeners
from spacy_listeners.commands.distill import imitator, job, lessons, phases, teachers
from spacy_listeners.listeners.layers.find import listening
from spacy_listeners.listeners.layers.transformer import engines_in
from spacy_listeners.training import teaching

from ...support.commands import run, write_corpus
from ...support.corpus import SENTENCES, examples
from ...support.heads import with_heads
from ...support.observing import annotations, same, snapshot_of, vectors, weights
from ...support.pipelines import TEXTS, add_encoder, add_head, build, encoder, initialize, listener
from ...support.steps import adam, reload, train, trained


@pytest.fixture(scope="module")
def wide(checkpoint):
    """A student that differs from `bert` in its tokenizer, width and depth."""
    return checkpoint("roberta", seed=2, hidden_size=48, num_hidden_layers=1)


@pytest.fixture(scope="module")
def data(bert, other_bert, tmp_path_factory):
    """Raw text, gold data, and two teachers: one with a shared encoder, and one replaced."""
    folder = tmp_path_factory.mktemp("distill")
    generator = random.Random(0)
    lines = (" ".join(s[0] for s in generator.choices(SENTENCES, k=2)) for _ in range(60))
    (folder / "raw.txt").write_text("\n".join(lines))
    write_corpus(folder / "gold.spacy")
    syntax, entities = build(bert, ["tagger", "parser"]), build(other_bert, ["ner"])
    replace_listeners(entities, "ner", lora_rank=2)
    entities.remove_pipe("transformer")
    for name, nlp in {"syntax": syntax, "entities": entities}.items():
        train(nlp, 40)
        nlp.to_disk(folder / name)
    return folder


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(phases, "BATCH_WORDS", 60)
    monkeypatch.setattr(lessons, "SHARD_WORDS", 150)


def distill(data, output, *arguments, fails=None):
    """Run the command. Give the student, and its report by head and measure."""
    options = () if "--texts" in arguments else ("--texts", data / "raw.txt")
    text = run("distill", *arguments, *options, "--output", output, fails=fails)
    if fails:
        assert not output.exists()
        return text
    nlp = spacy.load(output)
    return nlp, {(row["head"], row["measure"]): row for row in nlp.meta["distillation"]["heads"]}


def saved(nlp, folder):
    nlp.to_disk(folder)
    return folder


def contents(folder):
    return {f: hashlib.sha256(f.read_bytes()).digest() for f in folder.rglob("*") if f.is_file()}


def test_an_unrelated_student_learns_two_pipelines_from_raw_text(data, wide, tmp_path):
    before = contents(data)
    teachers = data / "syntax", data / "entities"
    options = "--student", wide, "--dev", data / "gold.spacy", "--steps", 60
    nlp, report = distill(data, tmp_path / "out", *teachers, *options)
    assert nlp.pipe_names == ["transformer", "tagger", "parser", "ner"]
    assert [len(engines_in(pipe)) for _, pipe in nlp.pipeline] == [1, 0, 0, 0]
    assert snapshot_of(nlp).encoder.config.width == 48
    factories = [nlp.get_pipe_meta(name).factory for name in nlp.pipe_names[1:]]
    assert factories == ["token_tagger", "graph_parser", "entity_tagger"]
    assert "temperature" in nlp.get_pipe("parser").cfg
    assert not any(each.layer.layers for _, pipe in nlp.pipeline for each in listening(pipe))
    scores, theirs = nlp.evaluate(examples(nlp)), spacy.load(teachers[0])
    for head, measure in [("tagger", "tag_acc"), ("parser", "dep_las"), ("ner", "ents_f")]:
        assert report[head, measure]["student"] == pytest.approx(scores[measure])
        assert scores[measure] > 0.9
    assert report["parser", "dep_las"]["teacher"] == theirs.evaluate(examples(theirs))["dep_las"]
    assert contents(data) == before
    assert [each.name for each in tmp_path.iterdir()] == ["out"]

    train(nlp, 1)  # It is an ordinary pipeline.
    replace_listeners(nlp, "ner")
    assert annotations(reload(nlp, tmp_path / "again")) == annotations(nlp)


def test_our_own_heads_and_their_temperatures_carry_over(data, bert, wide, tmp_path):
    teacher = with_heads(bert, dropout=0.0)
    train(teacher, 30, adam(0.005))
    teacher.get_pipe("parser").cfg["temperature"] = 1.5
    run("compact", saved(teacher, tmp_path / "teacher"), tmp_path / "int8", "--precision", "int8")
    options = "--student", wide, "--dev", data / "gold.spacy", "--steps", 40
    nlp, report = distill(data, tmp_path / "out", tmp_path / "int8", *options)
    assert not any(each.layer.layers for _, pipe in nlp.pipeline for each in listening(pipe))
    for key in [("tagger", "tag_acc"), ("lemmatizer", "lemma_acc"), ("parser", "dep_las")]:
        assert report[key]["student"] > 0.9
    assert nlp.get_pipe("parser").temperature == 1.5


def test_more_steps_bring_a_smaller_student_nearer_to_its_teacher(data, tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "FITTING_BATCHES", 2)
    arguments = data / "syntax", "--layers", 1, "--texts", data / "raw.txt", "--steps", 40
    lines = run("distill", *arguments, "-o", tmp_path / "out").splitlines()
    explained = [float(x.split("explains ")[1].split("%")[0]) for x in lines if "explains" in x]
    assert 100 - explained[-1] < (100 - explained[0]) / 2
    assert snapshot_of(spacy.load(tmp_path / "out")).encoder.config.n_layers == 1
    assert any("tag_acc, against the teacher" in line for line in lines)
    assert any(re.search(r"heads: 11 of 20 steps, \d+ min left", line) for line in lines)


def test_gold_data_overrules_the_teacher_for_the_heads_that_it_is_meant_for(
    data, tmp_path, monkeypatch
):
    monkeypatch.setattr(phases, "TUNE", phases.Pace(0.02, 0.02, 1))  # The teacher is very sure.
    words = ["fish", "chase", "bread"]
    tags = spacy.load(data / "syntax")(" ".join(words))
    wanted = ["ADV" if token.tag_ != "ADV" else "ADJ" for token in tags]
    docs = [Doc(tags.vocab, words, [True, True, False], tags=wanted)] * 60
    new_label = Doc(tags.vocab, ["cats"], tags=["NEW"])
    DocBin(docs=[*docs, new_label]).to_disk(tmp_path / "tags.spacy")
    options = "--train", tmp_path / "tags.spacy", "--texts", data / "raw.txt", "--steps", 60
    text = run("distill", data / "syntax", *options, "-o", tmp_path / "out")
    assert "tagger has gold annotation in its own labels for 180 words" in text
    assert "parser has gold annotation in its own labels for 0 words" in text
    assert [token.tag_ for token in spacy.load(tmp_path / "out")(docs[0].text)] == wanted


@Language.factory("own_head", default_config={})
def own_head(nlp, name, model: object):
    return OwnHead(nlp.vocab, model, name)


class OwnHead(spacy.pipeline.TrainablePipe):
    def predict(self, docs):
        return self.model.predict(docs)

    def set_annotations(self, docs, scores):
        pass

    def initialize(self, get_examples, nlp=None):
        self.model.initialize()


def test_every_kind_of_head_and_listener_is_served(data, bert, wide, tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    add_encoder(nlp, bert)
    first = {"@layers": "reduce_first.v1"}
    add_head(nlp, "morphologizer", listener("ScalarWeighting"))
    add_head(nlp, "senter", encoder(bert))
    add_head(nlp, "entity_tagger", listener(pooling=first))
    add_head(nlp, "tagger", listener("Layers"), **{"@architectures": "test.LayersTagger.v1"})
    sides = {"right": listener(), "left": encoder(wide, wrapped_listener=listener())}
    model = {"@architectures": "test.TwoInputTagger.v1", **sides}
    nlp.add_pipe("tagger", "second_tagger", config={"model": model})
    classifier = {"@architectures": "spacy-listeners.TextClassifier.v1", "exclusive_classes": True}
    add_head(nlp, "textcat", listener("Document"), **classifier)
    for factory in ("span_finder", "spancat", "trainable_lemmatizer", "entity_linker"):
        add_head(nlp, factory)
    nlp.add_pipe("text_embedder")
    nlp.add_pipe("own_head", config={"model": listener("Layers")})
    initialize(nlp)
    replace_listeners(nlp, "own_head")
    train(nlp, 10, exclude=["own_head"], annotates=["sentencizer"])
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "FOOD", "pattern": "bread"}])
    nlp.disable_pipe("spancat")

    options = "--student", wide, "--steps", 8, "--train", data / "gold.spacy"
    student, report = distill(data, tmp_path / "out", saved(nlp, tmp_path / "in"), *options)
    assert student.component_names == ["transformer", "sentencizer", *nlp.component_names[2:]]
    assert student.disabled == ["spancat"]
    assert [name for name, pipe in student.components if engines_in(pipe)] == ["transformer"]
    assert {head for head, _ in report} == set(nlp.component_names[2:-1])
    assert report["own_head", "cosine of its input"]["student"] > 0.8
    assert report["second_tagger", "tag_acc"]["student"] > 0.8
    assert vectors(student, "own_head").shape == vectors(nlp, "own_head").shape
    assert student("bread", disable=["entity_tagger"]).ents[0].label_ == "FOOD"
    assert len(student("")) == 0


def test_two_classifiers_each_learn_from_their_own_teacher(data, bert, tmp_path):
    teachers = []
    for name, word in [("a", "York"), ("b", "fish")]:
        nlp = spacy.blank("en")
        add_encoder(nlp, bert, dropout=0.0)
        model = {"@architectures": "spacy-listeners.TextClassifier.v1", "exclusive_classes": True}
        add_head(nlp, "textcat", listener("Document"), name, **model)
        batch = examples(nlp)
        for each in batch:
            each.reference.cats = {
                "yes": float(word in each.text),
                "no": float(word not in each.text),
            }
        nlp.initialize(lambda batch=batch: batch)
        train(nlp, 40, adam(0.003), batch)
        assert nlp.evaluate(batch)["cats_micro_f"] == 1
        teachers.append(saved(nlp, tmp_path / name))
    student, _ = distill(data, tmp_path / "out", *teachers, "--steps", 40)
    for text, expected in [
        ("York is very big dogs visit York", "a"),
        ("the cats eat fish green dogs chase a fish", "b"),
    ]:
        says_yes = [
            h for h in "ab" if student(text, disable=list({"a", "b"} - {h})).cats["yes"] > 0.5
        ]
        assert says_yes == [expected]


@pytest.fixture(scope="module")
def unbroken_students():
    return {}


@pytest.mark.parametrize(
    ("method", "calls", "is_near"),
    [("_teach", 2, True), ("_backpropagate", 5, True), ("_backpropagate", 10, True)]
    + [("_backpropagate", 8, False)],
)
def test_a_resumed_job_equals_an_unbroken_one(
    data, wide, tmp_path, monkeypatch, unbroken_students, method, calls, is_near
):
    start = ("--layers", 1) if is_near else ("--student", wide)
    arguments = data / "syntax", *start, "--steps", 12, "--train", data / "gold.spacy"
    if is_near not in unbroken_students:
        unbroken_students[is_near], _ = distill(data, tmp_path / "unbroken", *arguments)
    unbroken = unbroken_students[is_near]
    owner = lessons.Lessons if method == "_teach" else phases
    original, seen = getattr(owner, method), []

    def failing(*arguments):
        seen.append(None)
        if len(seen) == calls + 1:
            raise OSError("The power is cut")
        return original(*arguments)

    monkeypatch.setattr(owner, method, failing)
    distill(data, tmp_path / "out", *arguments, fails="power is cut")
    distill(data, tmp_path / "out", *arguments, "--steps", 14, fails="started with other --steps")
    n_before = len(seen)
    resumed, _ = distill(data, tmp_path / "out", *arguments)
    assert same(weights(resumed), weights(unbroken))
    for head in ("tagger", "parser"):
        assert resumed.get_pipe(head).model.to_bytes() == unbroken.get_pipe(head).model.to_bytes()
    if method == "_backpropagate":
        assert len(seen) - n_before <= 12 - calls + 2


@pytest.mark.slow
def test_two_processes_share_a_job(data, tmp_path):
    nlp = spacy.load(data / "syntax")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = ["--texts", data / "raw.txt", "--steps", "20", "-o", tmp_path / "out"]
    subprocess.run(
        [*launch, "-m", "spacy", "listeners", "distill", data / "syntax", *options], check=True
    )
    student = spacy.load(tmp_path / "out")
    assert not same(weights(student), weights(nlp))
    assert student.evaluate(examples(student))["tag_acc"] > 0.9


def test_equal_components_are_kept_once_and_credits_carry_over(data, tmp_path):
    def teacher(name, licence, **config):
        nlp = spacy.load(data / name)
        nlp.add_pipe("sentencizer", last=True, config=config | {"overwrite": False})
        nlp.meta.update(name=name, license=licence)
        return saved(nlp, tmp_path / f"{name}-{len(config)}")

    first, second = teacher("entities", "MIT"), teacher("syntax", "CC-BY-4.0")
    other = teacher("syntax", "", punct_chars=[";"])
    distill(data, tmp_path / "out", first, other, fails="'sentencizer', and that name is taken")
    nlp, _ = distill(data, tmp_path / "out", first, second, "--steps", 4)
    assert nlp.pipe_names == ["transformer", "ner", "sentencizer", "tagger", "parser"]
    assert (nlp.meta["name"], nlp.meta["license"]) == ("entities_distilled", "MIT AND CC-BY-4.0")


def test_the_report_says_when_its_texts_show_little(data, tmp_path):
    (tmp_path / "raw.txt").write_text("The cats eat fish\n" * 8)
    options = "--texts", tmp_path / "raw.txt", "--steps", 4, "-o", tmp_path / "out"
    text = run("distill", data / "entities", *options)
    assert "ner has no score" in text and "says little" in text
    (row,) = spacy.load(tmp_path / "out").meta["distillation"]["heads"]
    assert (row["words"], row["student"]) == (4, None)


def retokenizing(nlp):
    nlp.add_pipe("merge_entities", before="ner")


def other_tokenizer(nlp):
    nlp.tokenizer.add_special_case("gimme", [{"ORTH": "gim"}, {"ORTH": "me"}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda nlp: nlp.rename_pipe("ner", "tagger"),
            "'tagger', and that name is taken.*rename_pipe",
        ),
        (other_tokenizer, "different tokenizers.*Copy"),
        (retokenizing, "'ner' cannot be distilled, because 'merge_entities'"),
    ],
)
def test_teachers_that_do_not_fit_are_refused_before_any_work(data, tmp_path, change, message):
    change(nlp := spacy.load(data / "entities"))
    distill(data, tmp_path / "out", data / "syntax", saved(nlp, tmp_path / "in"), fails=message)
    assert not (tmp_path / "out.work").exists()


def test_bad_arguments_are_refused_before_any_work(data, checkpoint, tmp_path, monkeypatch):
    doc = Doc(spacy.blank("en").vocab, ["York"])
    doc.ents = [Span(doc, 0, 1, "OTHER_SCHEME")]
    DocBin(docs=[doc]).to_disk(other := tmp_path / "other.spacy")
    (tmp_path / "short.txt").write_text("cats")
    teacher = data / "entities"
    run("compact", teacher, tmp_path / "int8", "--precision", "int8")
    for arguments, message in [
        ([teacher, saved(spacy.blank("de"), tmp_path / "de")], "language 'en'.*'de'"),
        ([tmp_path / "de"], "nothing to distil"),
        ([teacher, "--layers", 9], "from 1 to"),
        ([teacher, "--layers", 1, "--student", checkpoint("albert")], "cannot be taken apart"),
        ([tmp_path / "int8", "--layers", 1], "int8.*--student"),
        ([teacher, "--train", other], "other.spacy has no annotation"),
        ([teacher, "--dev", other], "other.spacy has no annotation"),
        ([teacher, "--texts", tmp_path / "short.txt"], "too little text"),
        ([teacher, "--student", checkpoint()], "493 words.*too little.*--steps"),
        ([teacher, tmp_path / "absent"], "neither a folder"),
        (["en_core_web_absent"], "spacy download en_core_web_absent --no-deps"),
        ([teacher, "--texts", tmp_path], "lies within"),
    ]:
        distill(data, tmp_path / "out", *arguments, fails=message)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    distill(data, tmp_path / "out", teacher, fails="room for only 0 MB")
    assert not (tmp_path / "out.work").exists()


def test_the_stated_space_is_enough(data, tmp_path):
    teachers = job.Teachers([data / "syntax"], ["syntax"])
    each = lessons.Lessons(tmp_path, teachers, data / "raw.txt", data / "gold.spacy")
    each.write(job.Ranks(), None)
    assert 0 < job.megabytes(tmp_path) * 1e6 < each.n_bytes()


def test_passages_hold_all_the_text_and_are_bounded():
    text = "One two three. " * 300 + "and so on " * 400
    passages = list(teaching.passages(spacy.blank("en")(text), random.Random(0)))
    assert " ".join(passages).split() == text.split()
    lengths = sorted(len(each.split()) for each in passages)
    assert lengths[0] < 10 and lengths[-1] <= 2 * teaching.LONGEST_PASSAGE


@pytest.mark.parametrize("kind", ["LastLayer", "Layers", "Document"])
def test_a_linear_map_has_the_gradient_of_its_output(bert, kind):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert, dropout=0.0)
    block = listener(
        kind, linear_map=True, width=5, **({"n_layers": 4} if kind == "Layers" else {})
    )
    model = nlp.add_pipe("own_head", config={"model": block}).model
    initialize(nlp)
    docs = list(nlp.pipe([*TEXTS, ""]))
    output, backprop = model.begin_update(docs)
    assert (
        numpy.shape(output[-1])
        == {"LastLayer": (0, 5), "Layers": (5, 0, 5), "Document": (5,)}[kind]
    )
    backprop(output)  # The gradient of half the sum of squares.
    (mapping,) = model.layers
    step = numpy.random.normal(0, 1e-3, mapping.get_param("W").shape).astype("float32")

    def loss(W):
        mapping.set_param("W", W)
        return sum((numpy.array(each, "float64") ** 2).sum() for each in model.predict(docs)) / 2

    W = mapping.get_param("W")
    slope = (loss(W + step) - loss(W - step)) / 2
    assert slope == pytest.approx((mapping.get_grad("W") * step).sum(), rel=1e-2)


def test_a_map_from_few_documents_beats_the_mean_on_others():
    generator = numpy.random.default_rng(0)
    X = generator.normal(size=(1200, 256))
    Y = X[:, :8] + 1.5 * generator.normal(size=(1200, 8))
    W, b = imitator._fit(X[:200], Y[:200])
    assert ((X[200:] @ W.T + b - Y[200:]) ** 2).mean() < Y[200:].var()


def test_targets_are_told_apart_by_their_weights_and_not_by_rounding(bert, tmp_path, monkeypatch):
    """A GPU may round each pass differently, and a resumed job must find the same targets."""
    nlp = trained(bert, ["tagger", "senter", "morphologizer"])
    replace_listeners(nlp, "senter")
    replace_listeners(nlp, "morphologizer")
    train(nlp, 1, exclude=["transformer", "tagger", "senter"])
    nlp.to_disk(tmp_path)
    rows_of = teachers.rows_of
    monkeypatch.setattr(
        teachers, "rows_of", lambda v: [r + numpy.random.rand() for r in rows_of(v)]
    )
    assert [each.target for each in teachers.Teachers([tmp_path], ["it"]).sockets] == [0, 0, 1]
