"""Fine-tuned Hugging Face models, imported with their heads and exported again."""

import pickle
import shutil
import subprocess
import sys
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy
import pytest
import spacy
import srsly
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from spacy.tokens import Doc, DocBin
from spacy.training import Example

import spacy_listeners
from spacy_listeners import ListenersError, ListenersWarning, configure, load_head, save_head
from spacy_listeners.engine.plan import tokens_of
from spacy_listeners.interop.from_hub import import_model
from spacy_listeners.interop.hub_check import compare_with_source

from ..support import pipelines
from ..support.checkpoints import (
    MAX_WINDOW,
    OTHER_TOKENIZERS,
    TOKENIZERS,
    make_model,
    write_checkpoint,
)
from ..support.commands import run, spacy_run
from ..support.corpus import examples
from ..support.fine_tuned import CATS, TAGS, edit, embed, write_classifier, write_sentence_model
from ..support.observing import close, snapshot_of
from ..support.paths import FIXTURES, ROOT
from ..support.pipelines import PATHS, add_encoder, add_head, build
from ..support.steps import adam, reload, train

TEXTS = ["the cats eat fish", "Won't dogs visit New York?!!", "Unbelievably  green\nbread"]
MULTI_LABEL = "multi_label_classification"
WRITERS = {
    "entity_tagger": partial(write_classifier, kind="Token"),
    "textcat": partial(write_classifier, kind="Sequence"),
    "textcat_multilabel": partial(write_classifier, kind="Sequence", problem_type=MULTI_LABEL),
    "text_embedder": partial(write_sentence_model, dense=[(12, "Tanh"), (8, "Identity")]),
}
HEADS = ["entity_tagger", "textcat", "text_embedder"]
PAGE = (ROOT / "docs/hub-models.md").read_text("utf-8")


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """Gives a folder with a `model` for this head, and the `pipeline` that was imported from it."""

    @cache
    def write(head):
        folder = tmp_path_factory.mktemp(head)
        WRITERS[head](folder / "model")
        edit(folder / "model/config.json", _name_or_path=str(folder))
        run("import", folder / "model", folder / "pipeline", "--precision", "fp32")
        return folder

    return write


def load(source):
    return import_model(str(source), "en", "fp32")[0]


def outputs(nlp, head, texts=TEXTS):
    if head == "text_embedder":
        return numpy.stack([doc.vector for doc in nlp.pipe(texts)])
    return numpy.vstack(nlp.get_pipe(head).predict(list(nlp.pipe(texts, disable=[head]))))


def check_parity(nlp, folder, texts=TEXTS, tolerance=1e-4):
    if "text_embedder" in nlp.pipe_names:
        assert close(outputs(nlp, "text_embedder", texts), embed(folder, texts), tolerance)
    else:
        found = compare_with_source(nlp, str(folder), texts)
        assert found.n_texts == len(texts) and found.difference < tolerance
        assert found.n_same == found.n_labels >= len(texts)


def export(nlp, folder, *arguments, **options):
    nlp.to_disk(folder / "saved")
    return run("export", folder / "saved", folder / "exported", *arguments, **options)


def with_vectors(nlp):
    batch = examples(nlp)
    for example, row in zip(batch, numpy.eye(8, dtype="float32"), strict=False):
        example.reference._.text_vector = row
    return batch


# Classifiers


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        *(("Sequence", family) for family in TOKENIZERS | OTHER_TOKENIZERS),
        *(("Token", family) for family in ("bert", "roberta", "xlm-roberta", "deberta-v2")),
    ],
)
def test_classifiers_agree_before_and_after_training(kind, family, tmp_path):
    nlp = load(write_classifier(tmp_path / "model", kind, family))
    check_parity(nlp, tmp_path / "model")
    before = outputs(nlp, nlp.pipe_names[1])
    train(nlp, 2)
    assert not close(outputs(nlp, nlp.pipe_names[1]), before, 1e-3)
    assert f"For{kind}Classification" in export(nlp, tmp_path)
    check_parity(nlp, tmp_path / "exported")
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    model, report = auto.from_pretrained(tmp_path / "exported", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert model.config.architectures == [type(model).__name__]
    assert list(model.config.id2label.values()) == (TAGS if kind == "Token" else CATS)


def test_modernbert_with_a_mean_and_biases(tmp_path):
    settings = {"classifier_pooling": "mean", "classifier_bias": True, "norm_bias": True}
    nlp = load(write_classifier(tmp_path / "model", "Sequence", "modernbert", **settings))
    check_parity(nlp, tmp_path / "model")
    export(nlp, tmp_path)
    check_parity(nlp, tmp_path / "exported")


@pytest.mark.parametrize("head", ["textcat", "textcat_multilabel"])
def test_cats_are_those_of_the_transformers_pipeline(imported, head, tmp_path):
    nlp = spacy.load(imported(head) / "pipeline")
    assert nlp.pipe_names == ["transformer", head]
    export(nlp, tmp_path)
    for folder in (imported(head) / "model", tmp_path / "exported"):
        (theirs,) = transformers.pipeline("text-classification", str(folder), top_k=None)(
            TEXTS[1:2]
        )
        expected = {each["label"]: each["score"] for each in theirs}
        assert nlp(TEXTS[1]).cats == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("labels", "tags", "scheme"),
    [
        ("O I-A I-B", "O I-A I-B", "IO"),
        ("O A B", "O I-A I-B", "IO"),
        ("O BRAND ITEM E_MAIL", "O I-BRAND I-ITEM I-E_MAIL", "IO"),
        ("O B-A I-A L-A U-A", "O B-A I-A L-A U-A", "BILOU-lenient"),
        ("S-A E-A I-A B-A O", "S-A E-A I-A B-A O", "BIOES-lenient"),
        ("O PER-B PER-I E-MAIL-B", "O B-PER I-PER B-E-MAIL", "IOB"),
        ("O B_PER I_PER", "O B-PER I-PER", "IOB"),
        ("o b-PER i-PER", "O B-PER I-PER", "IOB"),
        ("O X_B X_I X_E X_S", "O B-X I-X E-X S-X", "BIOES-lenient"),
        ("B I O", "B-ENTITY I-ENTITY O", "IOB"),
    ],
)
def test_label_schemes(labels, tags, scheme, tmp_path):
    tagger = load(write_classifier(tmp_path, "Token", labels=labels.split())).pipeline[1][1]
    assert (tagger.cfg["scheme"], list(tagger.tags)) == (scheme, tags.split())


def test_b_o_is_outside(tmp_path):
    nlp = load(write_classifier(tmp_path, "Token", labels=["O", "B-O", "I-O", "B-A", "I-A"]))
    tagger = nlp.get_pipe("entity_tagger")
    doc = nlp.make_doc("the cats eat fish")
    rows = [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0.3, 0.3, 0, 0.4, 0]]
    tagger.set_annotations([doc], [numpy.array(rows, "float32")])
    assert [(entity.text, entity.label_) for entity in doc.ents] == [("eat", "A")]
    assert tagger.labels == ("A",)


def test_a_roberta_class_on_xlm_roberta(tmp_path):
    write_classifier(tmp_path, "Sequence", "xlm-roberta")
    edit(tmp_path / "config.json", architectures=["RobertaForSequenceClassification"])
    check_parity(load(tmp_path), tmp_path)


def test_what_may_be_for_pairs(imported, tmp_path):
    source = shutil.copytree(imported("textcat") / "model", tmp_path / "bert-base-QQP")
    edit(source / "config.json", **labelled("bug duplicate support"))
    assert "It reads single texts" in run("import", source, tmp_path / "triage")
    edit(source / "config.json", **labelled("LABEL_0 LABEL_1 LABEL_2"))
    run("import", source, tmp_path / "new", fails="pairs of texts")


def test_advice_on_tokenizer_settings_works_for_import(imported, tmp_path):
    source = shutil.copytree(imported("textcat") / "model", tmp_path / "model")
    edit(source / "tokenizer_config.json", do_lower_case="no")
    run("import", source, tmp_path / "new", fails="in --tokenizer-settings")
    run("import", source, tmp_path / "new", "--tokenizer-settings", '{"do_lower_case": false}')
    nlp = spacy.load(tmp_path / "new")
    assert nlp("Cats").cats != nlp("cats").cats


def test_an_empty_text_is_the_same_alone_and_in_a_batch(imported):
    nlp = spacy.load(imported("textcat") / "pipeline")
    in_batch, _ = nlp.pipe(["", TEXTS[0]])
    assert nlp("").cats == pytest.approx(in_batch.cats, abs=1e-5)
    assert sum(in_batch.cats.values()) == pytest.approx(1)


def test_only_a_token_classifier_gets_short_windows(tmp_path):
    for kind, window in (("Token", 128), ("Sequence", 200)):
        source = write_classifier(tmp_path / kind, kind, max_position_embeddings=200)
        assert snapshot_of(load(source)).windower.size == window


@pytest.mark.parametrize("head", ["entity_tagger", "textcat"])
def test_export_keeps_a_temperature(imported, head, tmp_path):
    nlp = spacy.load(imported(head) / "pipeline")
    nlp.get_pipe(head).cfg["temperature"] = 2.0
    export(nlp, tmp_path)
    check_parity(nlp, tmp_path / "exported")


def test_labels_follow_their_ids_not_the_file(tmp_path):
    labels = [f"L{i}" for i in range(12)]
    write_classifier(tmp_path, "Sequence", labels=labels)
    edit(tmp_path / "config.json", id2label={str(i): labels[i] for i in reversed(range(12))})
    assert list(load(tmp_path).get_pipe("textcat").labels) == labels


# Sentence models


@pytest.mark.parametrize(
    ("options", "lowercase", "prompt"),
    [
        ({}, False, ""),
        ({"mode": "cls_token", "normalize": False}, False, "the price: "),
        ({"family": "roberta", "dense": [(8, "Tanh"), (8, "GELU")]}, True, ""),
        ({"family": "roberta"}, False, 'see "a" 5%: '),
        ({"family": "xlm-roberta"}, True, "Hello\n"),
    ],
)
def test_sentence_models_agree_before_and_after_training(options, lowercase, prompt, tmp_path):
    source = write_sentence_model(tmp_path / "model", **options)
    edit(source / "sentence_bert_config.json", do_lower_case=lowercase, max_seq_length=60)
    whole = {"prompts": {"query": prompt, "other": "a "}, "default_prompt_name": "query"}
    edit(source / "config_sentence_transformers.json", **whole)
    nlp = reload(load(source), tmp_path / "pipeline")
    check_parity(nlp, source, [*TEXTS, "", " "])
    batch = examples(nlp)
    for example in batch:
        example.reference._.text_vector = -nlp(example.text).vector[::-1]
    train(nlp, batch=batch)
    assert not close(outputs(nlp, "text_embedder"), embed(source, TEXTS), 1e-3)
    export(nlp, tmp_path)
    check_parity(nlp, tmp_path / "exported")
    again = load(tmp_path / "exported")
    assert close(outputs(again, "text_embedder"), outputs(nlp, "text_embedder"))
    assert snapshot_of(again).windower.size == 60


def test_each_window_has_the_prompt(bert):
    nlp = build(bert, pieces="raw-text", prompt="the price: ", window=12)
    doc = nlp("cats eat fish\n" * 10)
    windows, counts = snapshot_of(nlp).windower(tokens_of(doc))
    spell = snapshot_of(nlp).windower.splitter.spell
    *full, _ = windows
    assert {tuple(map(spell, each.ids[1:4])) for each in full} == {("the", "price", ":")}
    assert max(len(each.ids) for each in full) <= 12 and counts.tolist() == [1] * len(doc)
    kept = [spell(id_) for each in full for id_ in each.ids[each.positions]]
    assert kept == doc.text.split()
    with pytest.raises(ListenersError, match="Shorten it"):
        configure(nlp, "transformer", prompt="a " * 9)
    with pytest.raises(ListenersError, match='needs pieces = "raw-text"'):
        configure(nlp, "transformer", pieces="whole-text")


@pytest.mark.parametrize("activation", ["gelu", "gelu-norm"])
def test_the_embedder_has_the_right_gradient(bert, activation):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert, dropout=0.0)
    block = {"widths": [6, 4], "activations": [activation, "identity"], "normalize": True}
    model = nlp.add_pipe("text_embedder", config={"model": block}).model
    docs = list(pipelines.initialize(nlp).pipe(TEXTS))
    direction = numpy.random.randn(len(docs), 4).astype("float32")
    model.begin_update(docs)[1](direction)
    x = torch.tensor(model.layers[0].predict(docs))
    W, b, W2, b2 = (torch.tensor(n.get_param(p)) for n in model.layers[1:] for p in "Wb")
    x = torch.nn.functional.gelu(x @ W.requires_grad_().T + b)
    x = torch.nn.functional.layer_norm(x, [6]) if activation == "gelu-norm" else x
    torch.nn.functional.normalize(x @ W2.T + b2).backward(torch.tensor(direction))
    assert close(model.layers[1].get_grad("W"), W.grad.numpy(), 1e-4)


def test_the_embedder_learns_given_vectors(imported):
    nlp = spacy.load(imported("text_embedder") / "pipeline")
    assert "vector_cosine" not in nlp.evaluate(examples(nlp))
    before = nlp.evaluate(with_vectors(nlp))["vector_cosine"]
    train(nlp, 10, adam(0.03), with_vectors(nlp))
    assert nlp.evaluate(with_vectors(nlp))["vector_cosine"] > before + 0.2
    example = Example.from_dict(nlp.make_doc("a"), {})
    example.reference._.text_vector = numpy.ones(3)
    with pytest.raises(ListenersError, match="vectors of width 8"):
        nlp.update([example])


@pytest.mark.filterwarnings("ignore:.*W109")
def test_the_vector_goes_where_the_doc_goes(imported):
    nlp = spacy.load(imported("text_embedder") / "pipeline")
    nlp.vocab.set_vector("cats", numpy.ones(3, "float32"))  # Static vectors don't take over.
    doc, other = nlp.pipe(TEXTS[:2])
    expected = embed(imported("text_embedder") / "model", TEXTS[:2])
    for each in (doc, doc.copy(), pickle.loads(pickle.dumps(doc))):
        assert each.has_vector and close(each.vector, expected[0])
        assert each.vector_norm == pytest.approx(1)
        assert each.similarity(other) == pytest.approx(expected[0] @ expected[1], abs=1e-5)
    stored = DocBin(docs=[doc], store_user_data=True).to_bytes()
    (from_bin,) = DocBin().from_bytes(stored).get_docs(nlp.vocab)
    for each in (from_bin, Doc(nlp.vocab).from_bytes(doc.to_bytes())):
        assert close(each._.text_vector, expected[0])
    part = doc[1:3].as_doc(copy_user_data=True)
    assert part.has_vector and close(part.vector, doc[1:3].vector)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*W109")
def test_the_vector_comes_back_from_other_processes(imported):
    nlp = spacy.load(imported("text_embedder") / "pipeline")
    pairs = nlp.pipe([(text, 0) for text in TEXTS], as_tuples=True, n_process=2, batch_size=1)
    assert close(numpy.stack([doc.vector for doc, _ in pairs]), outputs(nlp, "text_embedder"))


def test_format_1_loads(tmp_path):
    fixtures = FIXTURES
    nlp = spacy.load(fixtures / "format-1/pipeline", enable=["transformer"])
    block = {"widths": [3], "activations": ["tanh"], "normalize": True}
    embedder = nlp.add_pipe("text_embedder", config={"model": block})
    embedder.from_disk(fixtures / "text-embedder-1", exclude=["vocab"])
    assert close(nlp("dogs visit York").vector, numpy.array([-0.20165, 0.35625, 0.91237]), 1e-4)
    embedder.cfg["format"] = 2
    with pytest.raises(ListenersError, match="has format version 2"):
        reload(nlp, tmp_path)
    with pytest.raises(ListenersError, match="has format version 2"):
        embedder.from_bytes(embedder.to_bytes())


# An ordinary pipeline


@pytest.mark.parametrize("head", HEADS)
def test_any_length_and_no_local_path(imported, head):
    folder = imported(head)
    nlp = spacy.load(folder / "pipeline")
    assert snapshot_of(nlp).windower.size == (48 if head == "text_embedder" else MAX_WINDOW)
    start = "the cats eat fish " * 100
    a, b = (outputs(nlp, head, [start + end]) for end in ("dogs visit", "green bread"))
    assert not close(a, b, 1e-6)
    assert len(list(nlp.pipe(["", "\n"]))) == 2
    files = filter(lambda path: path.is_file(), (folder / "pipeline").rglob("*"))
    assert not [file for file in files if folder.name.encode() in file.read_bytes()]


@pytest.mark.parametrize("head", HEADS)
def test_spacy_train_takes_it_as_a_source(imported, head, tmp_path):
    source, corpus = imported(head) / "pipeline", tmp_path / "corpus.spacy"
    nlp = spacy.load(source)
    DocBin(docs=[e.reference for e in with_vectors(nlp)], store_user_data=True).to_disk(corpus)
    block = PAGE.split("```ini")[1].split("```")[0].replace("entity_tagger", head)
    config = tmp_path / "config.cfg"
    config.write_text(block.replace('"ner-pipeline"', srsly.json_dumps(str(source))))
    spacy_run("init", "fill-config", config, config)
    paths = "--paths.train", corpus, "--paths.dev", corpus, "--output", tmp_path
    spacy_run("train", config, *paths, "--training.max_steps", 2)
    after = outputs(spacy.load(tmp_path / "model-last"), head)
    assert close(after, outputs(nlp, head), 0.5) and not close(after, outputs(nlp, head), 1e-4)


@pytest.mark.parametrize("head", HEADS)
def test_replacement_head_files_and_shared_layers(imported, head, layers_run, tmp_path):
    nlp = spacy.load(imported(head) / "pipeline")
    expected = outputs(nlp, head)
    add_head(nlp, "tagger").initialize(lambda: examples(nlp), nlp=nlp)
    spacy_listeners.replace_listeners(nlp, "tagger", frozen_layers=1)
    train(nlp, exclude=["transformer", head])
    layers_run.clear()
    nlp(TEXTS[0])
    assert [height for height, _ in layers_run] == [1, 2, 2]
    assert close(outputs(nlp, head), expected)

    nlp.replace_listeners("transformer", head, PATHS)
    alone = reload(nlp, tmp_path / "alone", exclude=["transformer", "tagger"])
    assert close(outputs(alone, head), expected)
    save_head(nlp, head, tmp_path / "head")
    assert (tmp_path / "head").stat().st_size < 30_000
    base = spacy.load(imported(head) / "pipeline", exclude=[head])
    load_head(base, tmp_path / "head")
    assert close(outputs(base, head), expected)
    export(nlp, tmp_path, "--component", head)
    assert close(outputs(load(tmp_path / "exported"), head), expected)


@pytest.mark.cpu
@pytest.mark.parametrize("head", HEADS)
def test_int8(imported, head, tmp_path):
    folder = imported(head)
    run("import", folder / "model", tmp_path / "int8", "--precision", "int8")
    run("compact", folder / "pipeline", tmp_path / "compact", "--precision", "int8")
    exact = outputs(spacy.load(folder / "pipeline"), head)
    for name in ("int8", "compact"):
        found = outputs(spacy.load(tmp_path / name), head)
        assert close(found, exact, 0.05) and not close(found, exact, 1e-6)


@pytest.mark.slow
@pytest.mark.skipif(bool(find_spec("spacy_transformers")), reason="That plugin needs both")
def test_importing_needs_neither_torch_nor_transformers(imported, tmp_path):
    half = shutil.copytree(imported("textcat") / "model", tmp_path / "bf16")
    tensors = load_file(imported("textcat") / "model/model.safetensors")
    save_file({key: value.bfloat16() for key, value in tensors.items()}, half / "model.safetensors")
    pickled = shutil.copytree(half, tmp_path / "bin", ignore=shutil.ignore_patterns("model.*"))
    torch.save(tensors, pickled / "pytorch_model.bin")
    doc = spacy.load(imported("text_embedder") / "pipeline")(TEXTS[0])
    (tmp_path / "doc").write_bytes(pickle.dumps(doc))
    (tmp_path / "texts.txt").write_text(TEXTS[0])
    script = """
import pickle, sys
sys.modules.update(torch=None, transformers=None)
import spacy
from typer.testing import CliRunner
from spacy_listeners.cli import app

def run(*arguments):
    return CliRunner().invoke(app, ["import", *arguments], catch_exceptions=False).output

stored, docs = pickle.load(open("doc", "rb")).vector, []
for i, source in enumerate(sys.argv[1:]):
    print(run(source, str(i)))
    docs.append(spacy.load(str(i))("the cats eat fish"))
ents, cats, vector, rounded = docs
assert ents.has_annotation("ENT_IOB") and abs(vector.vector - stored).max() < 1e-4
assert all(0 < abs(cats.cats[label] - p) < 0.05 for label, p in rounded.cats.items())
for arguments in (["bin"], ["bf16", "--check", "texts.txt"]):
    assert "spacy-listeners[torch]" in run(*arguments, "new")
assert CliRunner().invoke(app, ["export", "0", "out"], catch_exceptions=False).exit_code == 0
"""
    sources = [*(imported(head) / "model" for head in HEADS), half]
    subprocess.run([sys.executable, "-c", script, *sources], check=True, cwd=tmp_path)


# The commands


def test_a_language_without_spaces_needs_no_other_package(imported, tmp_path):
    run("import", imported("entity_tagger") / "model", tmp_path / "new", "--lang", "th")
    assert [token.text for token in spacy.load(tmp_path / "new")("กา")] == ["ก", "า"]


def test_check_and_lang(imported, tmp_path, monkeypatch):
    (tmp_path / "texts.txt").write_text("dogs visit York\n" + "a " * 100)
    options = "--check", tmp_path / "texts.txt", "--lang", "de", "--precision", "fp32"
    output = run("import", imported("entity_tagger") / "model", tmp_path / "new", *options)
    assert "1 of 2 texts fit" in output and "Equal labels: 3 of 3" in output
    assert spacy.util.load_config(tmp_path / "new/config.cfg")["nlp"]["lang"] == "de"
    run("import", tmp_path / "new", tmp_path / "again", "-l", "de", fails="Leave out --lang")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    source = imported("text_embedder") / "model"
    run("import", source, tmp_path / "again", *options, fails="sentence-transformers, which is not")
    assert not (tmp_path / "again").exists()


DOLLAR_PROMPT = {"prompts": {"a": "$"}, "default_prompt_name": "a"}


def labelled(labels):
    return {"id2label": dict(enumerate(labels.split()))}


@pytest.mark.parametrize(
    ("head", "file", "changes", "message"),
    [
        ("textcat", "config.json", {"problem_type": "regression"}, "regression model"),
        ("textcat", "config.json", labelled("score"), "or a reranker"),
        ("textcat", "config.json", labelled("ENTAILMENT NEUTRAL CONTRADICTION"), "pairs of texts"),
        ("textcat", "config.json", labelled("SUPPORTS REFUTES NEI"), "pairs of texts"),
        ("textcat", "config.json", labelled("different duplicate"), "pairs of texts"),
        ("textcat", "config.json", {"finetuning_task": "glue:mrpc"}, "pairs of texts"),
        ("textcat", "config.json", {"sentence_transformers": {}}, "cross-encoders"),
        ("textcat", "config.json", labelled("a b"), "3 outputs and 2 labels"),
        ("textcat", "config.json", labelled("a a b"), "a name of its own"),
        ("textcat", "config.json", {"id2label": ["a"]}, "malformed"),
        ("textcat", "config.json", {"architectures": ["BertForQuestionAnswering"]}, "question"),
        ("textcat", "config.json", {"architectures": ["BertForMaskedLM"]}, "bare encoder"),
        ("textcat", "config.json", {"architectures": ["MyForSequenceClassification"]}, "own code"),
        ("textcat", "config.json", {"model_type": "bart"}, "family 'bart'"),
        ("entity_tagger", "config.json", labelled("ADJ NOUN VERB X DET"), "Part-of-speech"),
        ("entity_tagger", "config.json", labelled("O B-A M-A E-A S-A"), "not entity tags"),
        ("entity_tagger", "config.json", labelled("O A-B A-M A-E A-S"), "not entity tags"),
        ("entity_tagger", "config.json", labelled("O BPER IPER BORG IORG"), "not entity tags"),
        ("entity_tagger", "config.json", labelled("O begin-A inside-A B C"), "not entity tags"),
        ("entity_tagger", "config.json", labelled("O B_A I_A B_B MISC"), "not entity tags"),
        ("text_embedder", "1_Pooling/config.json", {"pooling_mode": "max"}, "mode is max"),
        ("text_embedder", "1_Pooling/config.json", {"pooling_mode_cls_token": 1}, "and cls_token"),
        ("text_embedder", "2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("text_embedder", "2_Dense/config.json", {"activation_function": "my.Tanh"}, "my.Tanh"),
        ("text_embedder", "config_sentence_transformers.json", {"truncate_dim": 4}, "truncate_dim"),
        ("text_embedder", "config_sentence_transformers.json", DOLLAR_PROMPT, "prompt has a"),
        ("text_embedder", "model_head.pkl", {}, "SetFit"),
    ],
)
def test_what_cannot_be_honoured_is_refused(imported, head, file, changes, message, tmp_path):
    source = shutil.copytree(imported(head) / "model", tmp_path / "model")
    edit(source / file, **changes)
    run("import", source, tmp_path / "new", fails=f"cannot be imported: .*{message}")
    assert not (tmp_path / "new").exists()


def test_unknown_modules_and_tensors_are_refused(imported, tmp_path):
    source = shutil.copytree(imported("text_embedder") / "model", tmp_path / "sentence")
    modules = (source / "modules.json").read_text()
    (source / "modules.json").write_text(modules.replace("models.Dense", "models.LSTM"))
    run("import", source, tmp_path / "new", fails="modules are Transformer, Pooling, LSTM")
    source = shutil.copytree(imported("entity_tagger") / "model", tmp_path / "ner")
    tensors = {k: v.clone() for k, v in load_file(source / "model.safetensors").items()}
    save_file(tensors | {"crf.transitions": torch.ones(5, 5)}, source / "model.safetensors")
    run("import", source, tmp_path / "new", fails="unknown tensor crf.transitions")
    del tensors["classifier.bias"]
    save_file(tensors, source / "model.safetensors")
    run("import", source, tmp_path / "new", fails="classifier.bias is missing")


def test_export_says_which_heads_it_leaves_out(bert, tmp_path):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert)
    classifier = {"@architectures": "spacy-listeners.TextClassifier.v1", "exclusive_classes": True}
    add_head(nlp, "textcat", pipelines.listener("Document"), **classifier)
    add_head(nlp, "entity_tagger")
    pipelines.initialize(nlp).to_disk(tmp_path / "both")
    assert "name it in --component" in run("export", tmp_path / "both", tmp_path / "bare")
    assert "architectures" not in srsly.read_json(tmp_path / "bare/config.json")
    for head, message in (("textcat", "hidden_width = 32"), ("entity_tagger", "reduce_first")):
        run("export", tmp_path / "both", tmp_path / "new", "--component", head, fails=message)
    nlp.remove_pipe("textcat")
    assert "entity_tagger: left out" in export(nlp, tmp_path)


def test_a_bare_encoder_says_once_that_its_head_is_left_out(imported, tmp_path):
    with pytest.warns(ListenersWarning, match="BertForSequenceClassification.*left out") as caught:
        nlp = build(imported("textcat") / "model", ["tagger", "morphologizer"])
    assert [each.category for each in caught].count(ListenersWarning) == 1
    reload(nlp, tmp_path / "pipeline")(TEXTS[0])  # Here a warning would be an error.
    write_checkpoint(tmp_path, "bert")
    make_model("bert", auto=transformers.AutoModelForMaskedLM).save_pretrained(tmp_path)
    build(tmp_path)
    build(imported("text_embedder") / "model")
    with pytest.warns(ListenersWarning, match="Its pooling is left out"):
        build(imported("text_embedder") / "model", heads=[])


# Real models

REAL_TEXTS = [
    "Angela Merkel didn't visit Apple Inc. in Cupertino, so O'Brien flew to São Paulo.",
    "What a dull, overlong mess of a film!",
    "I cannot praise it enough: see https://example.org/a-b for more.",
]


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["dslim/bert-base-NER", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"]
)
def test_real_classifiers(name):
    nlp = load(name)
    check_parity(nlp, name, REAL_TEXTS, 1e-3)
    if "NER" in name:
        filler = "The weather was fine that day. " * 70
        for text, expected in {
            "Thanks @Maria.": ["@Maria"],
            "We met in town(Berlin).": ["town(Berlin"],
            "Dear Maria\n\nPeter called.": ["Maria", "Peter"],
            "New \u200b York is big.": ["New \u200b York"],
            filler + "Maria Lopez flew to Berlin.": ["Maria Lopez", "Berlin"],
        }.items():
            assert [entity.text for entity in nlp(text).ents] == expected
    else:
        assert nlp(REAL_TEXTS[1]).cats["NEGATIVE"] > 0.99
        unsure = "I can't say that I enjoyed a minute of it."
        assert import_model(name, "en", "auto")[0](unsure).cats == nlp(unsure).cats


@pytest.mark.hub
def test_a_real_sentence_model():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    nlp = load(name)
    assert snapshot_of(nlp).windower.size == 256
    check_parity(nlp, Path(hf_hub_download(name, "modules.json")).parent, REAL_TEXTS)
    assert name in nlp.meta["sources"][0]["url"]
