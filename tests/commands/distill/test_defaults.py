"""What `distill` chooses by itself, which teachers it takes, and what the student is called."""

import shutil
from functools import partial

import numpy
import pytest
import spacy
import srsly
from spacy.training import Example

from spacy_listeners import configure
from spacy_listeners.commands.distill import encoder, job, phases
from spacy_listeners.commands.distill.lessons import Lesson, Lessons
from spacy_listeners.commands.distill.student import Student
from spacy_listeners.commands.distill.teachers import Teachers
from spacy_listeners.commands.manifest import digest_all
from spacy_listeners.training.corpora import GoldCorpus
from spacy_listeners.training.ranks import Ranks
from spacy_listeners.training.teaching import teach_distributions

from ...support.commands import run, spacy_run
from ...support.corpus import SENTENCES
from ...support.fine_tuned import write_classifier
from ...support.heads import HEADS, with_heads
from ...support.observing import snapshot_of
from ...support.paths import OLD
from ...support.pipelines import add_encoder, build
from ...support.steps import adam, train


@pytest.fixture
def distill(tmp_path):
    """Runs the command for a few steps, and gives its output and the student."""
    (tmp_path / "raw.txt").write_text("\n".join(each[0] for each in SENTENCES * 2))

    def command(*arguments, output="out"):
        options = "--texts", tmp_path / "raw.txt", "--steps", 4, "-o", tmp_path / output
        return run("distill", *arguments, *options), spacy.load(tmp_path / output)

    return command


@pytest.fixture
def students(checkpoint, monkeypatch):
    """Tiny checkpoints stand in for the default students, and every teacher counts as wide."""
    monkeypatch.setattr(encoder, "SMALL_WIDTH", 4)
    monkeypatch.setattr(encoder, "ENGLISH", str(checkpoint(hidden_size=8)))
    monkeypatch.setattr(encoder, "MULTILINGUAL", str(checkpoint(hidden_size=16)))
    monkeypatch.setitem(encoder.LICENCES, encoder.ENGLISH, "Apache-2.0")


def test_a_small_teacher_keeps_half_its_layers_and_its_heads(checkpoint, distill, tmp_path):
    build(checkpoint(num_hidden_layers=4), ["tagger"]).to_disk(tmp_path / "in")
    text, nlp = distill(tmp_path / "in")
    assert "Student: the teacher's encoder (layers: 2 of 4" in text and "too little" in text
    assert snapshot_of(nlp).encoder.config.n_layers == 2
    assert nlp.get_pipe_meta("tagger").factory == "tagger"
    _, second = distill(tmp_path / "in", "--layers", 4, output="whole")
    assert snapshot_of(second).encoder.config.n_layers == 4


@pytest.mark.parametrize(("lang", "width"), [("en", 8), ("de", 16)])
def test_a_hub_model_gets_a_student_for_its_language(students, distill, tmp_path, lang, width):
    _, nlp = distill(write_classifier(tmp_path / "hub", "Token"), "--lang", lang)
    assert (nlp.lang, snapshot_of(nlp).encoder.config.width) == (lang, width)
    assert nlp.pipeline[-1][1].labels == ("GPE", "PER")


def test_another_plugins_pipeline_becomes_a_package_of_its_own(students, distill, tmp_path):
    shutil.unpack_archive(OLD["web-trf"], tmp_path, filter="data")
    teacher = tmp_path / "pipeline"
    credit = {"license": "MIT", "author": "Its makers", "sources": [{"name": "A treebank"}]}
    own = {"name": "core_web_trf", "version": "3.8.0", "email": "makers@example.org"}
    srsly.write_json(teacher / "meta.json", srsly.read_json(teacher / "meta.json") | credit | own)
    (teacher / "LICENSE").write_text("The teacher's terms")
    text, nlp = distill(teacher)
    assert nlp.pipe_names == spacy.util.load_config(teacher / "config.cfg")["nlp"]["pipeline"]
    assert nlp.get_pipe_meta("parser").factory == "graph_parser"
    assert "as en_core_web_trf_distilled 1.0.0" in text

    run("compact", tmp_path / "out", tmp_path / "int8", "--precision", "int8")
    spacy_run("package", tmp_path / "int8", tmp_path, "--build", "none")
    package = tmp_path / "en_core_web_trf_distilled-1.0.0"
    meta = srsly.read_json(package / "meta.json")
    assert (meta["license"], meta["email"]) == ("MIT AND Apache-2.0", "")
    assert meta["author"] == "Distilled from the work of Its makers"
    assert meta["description"].startswith("Distilled from en_core_web_trf 3.8.0")
    assert {"en_core_web_trf 3.8.0", "A treebank"} < {each["name"] for each in meta["sources"]}
    assert not [each for each in meta["requirements"] if "transformers" in each or "torch" in each]
    assert (package / "LICENSE").read_text() == "The teacher's terms"


def test_the_name_is_that_of_no_teacher(bert, distill, tmp_path):
    for head, name in [("tagger", "news"), ("senter", "news_distilled")]:
        nlp = build(bert, [head])
        nlp.meta["name"] = name
        nlp.to_disk(tmp_path / head)
    _, student = distill(tmp_path / "tagger", tmp_path / "senter")
    assert student.meta["name"] == "news_distilled_distilled"


def test_rules_go_on_working_with_our_heads(bert, students, distill, tmp_path):
    nlp = build(bert, ["tagger"])
    tags = list(nlp.get_pipe("tagger").labels)
    nlp.add_pipe("attribute_ruler").add([[{"TAG": {"IN": tags}}]], {"LEMMA": "tagged"})
    nlp.to_disk(tmp_path / "in")
    _, student = distill(tmp_path / "in")
    assert student.get_pipe_meta("tagger").factory == "token_tagger"
    assert set(student.get_pipe("tagger").labels) == set(tags)  # Even those that it never gave.
    assert {token.lemma_ for token in student("cats eat fish")} == {"tagged"}


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_head_that_equals_its_teacher_has_nothing_to_learn(bert, tmp_path, request, device):
    """With the teacher's labels alone, it would learn to be surer than its teacher."""
    nlp = with_heads(bert, dropout=0.0)
    train(nlp, 15, adam(0.005))
    nlp.to_disk(tmp_path / "in")
    (tmp_path / "raw.txt").write_text("\n".join(each[0] for each in SENTENCES))
    if device == "gpu":
        request.getfixturevalue("gpu")
    teachers = Teachers([tmp_path / "in"], ["in"])
    Lessons(tmp_path, teachers, tmp_path / "raw.txt", None).write(Ranks(), None)
    student = Student(teachers, encoder.first_encoder(teachers, None, None), is_near=True)
    configure(student.nlp, "transformer", dropout=0.0)
    (lessons,) = phases._batches(student.nlp, tmp_path / "train", 0, None)

    def gradient(head, teach):
        pipe = student.nlp.get_pipe(head)
        student.nlp.get_pipe("transformer").update([Example(each, each) for each in lessons])
        teach(pipe, [Lesson.from_doc(doc).example_for(student.nlp, head) for doc in lessons])
        biases = [node.get_grad("b") for node in pipe.model.walk() if node.has_grad("b")]
        total = sum(float(abs(each).sum()) for each in biases)
        for each in biases:
            each[...] = 0
        return total

    assert set(student.mentors) == set(HEADS)
    for head in ("tagger", "morphologizer", "senter", "textcat", "parser"):
        taught = student.mentors[head], lessons, phases._unless_gold_differs
        soft = gradient(head, lambda pipe, batch, t=taught: teach_distributions(pipe, batch, *t))
        assert soft < gradient(head, lambda pipe, batch: pipe.update(batch)) / 10, head


def test_gold_labels_overrule_a_teachers_distribution():
    teacher = numpy.array([[0.75, 0.25, 0]] * 4)
    _, differs, is_new, is_unknown = truths = numpy.eye(4, 3)
    expected = [[0.75, 0.25, 0], differs, is_new, is_unknown]
    assert numpy.array_equal(phases._unless_gold_differs(None, truths, teacher), expected)


def test_a_job_of_the_first_format_keeps_the_teachers_depth(distill, bert, tmp_path):
    """Its manifest says that nothing was stated, which meant the whole encoder."""
    build(bert, ["tagger"]).to_disk(tmp_path / "in")
    inputs = {"pipelines": [digest_all(tmp_path / "in")], "texts": digest_all(tmp_path / "raw.txt")}
    (tmp_path / "out.work/.work").mkdir(parents=True)
    begun = {"format": 1, **inputs, "train": None, "student": [None, None], "steps": 4}
    srsly.write_json(tmp_path / "out.work/job.json", begun)
    _, nlp = distill(tmp_path / "in")
    assert snapshot_of(nlp).encoder.config == snapshot_of(build(bert)).encoder.config


@pytest.mark.parametrize("version", [2, 3])
def test_the_multilingual_student_is_trimmed_unless_its_job_began_whole(
    students, bert, distill, tmp_path, monkeypatch, version
):
    monkeypatch.setattr(job, "trim_vocabulary", partial(job.trim_vocabulary, size=10))
    monkeypatch.setattr(job, "FORMAT", version)
    _, nlp = distill(write_classifier(tmp_path / "hub", "Token"), "--lang", "de")
    trimmed, whole = (snapshot_of(each).encoder.config.n_pieces for each in (nlp, build(bert)))
    assert (trimmed < whole) == (version == 3)


def test_the_files_are_read_as_stated(bert, tmp_path):
    build(bert, ["tagger"]).to_disk(tmp_path / "in")
    (texts := tmp_path / "raw.data").write_text("id,text\n" + "1,the cats eat\n" * 5, "utf-16-le")
    options = "--input-format", "csv", "--encoding", "utf-16-le", "--steps", 4
    text = run("distill", tmp_path / "in", "--texts", texts, *options, "-o", tmp_path / "out")
    assert "Words: 15 raw" in text


def test_a_student_keeps_the_learned_tokenizer_and_the_expander(bert, tmp_path):
    rows = [
        "1 cats cats NOUN _ _ 0 root _ _",
        "2-3 du _ _ _ _ _ _ _ _",
        "2 de de ADP _ _ 5 case _ _",
        "3 le le DET _ _ 5 det _ _",
        "4 big big ADJ _ _ 5 amod _ SpaceAfter=No",
        "5 fish fish NOUN _ _ 1 nmod _ _",
    ]
    (gold := tmp_path / "gold.conllu").write_text(("\n".join(rows) + "\n\n").replace(" ", "\t") * 4)
    config = {"nlp": {"tokenizer": {"@tokenizers": "spacy-listeners.LearnedTokenizer.v1"}}}
    add_encoder(nlp := spacy.blank("en", config=config), bert, dropout=0.0)
    nlp.add_pipe("token_tagger", "expander", config={"attribute": "words"})
    nlp.initialize(lambda: GoldCorpus(gold)(nlp))
    train(nlp, 10, batch=list(GoldCorpus(gold)(nlp)))
    nlp.to_disk(tmp_path / "in")
    (texts := tmp_path / "raw.txt").write_text("cats du bigfish\n" * 8)
    run("distill", tmp_path / "in", "--texts", texts, "--steps", 8, "-o", tmp_path / "out")
    student = spacy.load(tmp_path / "out")
    doc = student("cats du bigfish")
    assert [token.text for token in doc] == ["cats", "du", "big", "fish"]
    assert [word["text"] for word in doc[1]._.words] == ["de", "le"]
    assert {row["student"] for row in student.meta["distillation"]["heads"]} == {1}


@pytest.mark.parametrize(("head", "has_cues"), [("parser", True), ("entity_tagger", False)])
def test_an_uncased_student_gets_cues_unless_its_head_can_be_exported(
    bert, students, distill, tmp_path, head, has_cues
):
    build(bert, [head]).to_disk(tmp_path / "in")
    _, student = distill(tmp_path / "in")
    assert snapshot_of(student).encoder.config.has_cues == has_cues
    assert student.config["components"]["transformer"]["model"]["cues"] == has_cues
