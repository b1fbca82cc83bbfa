"""What all of this package's heads do alike."""

import json
import shutil

import numpy
import pytest
import spacy
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import to_numpy

from spacy_listeners import ListenersError, configure, load_head, replace_listeners, save_head
from spacy_listeners.heads import dense
from spacy_listeners.native.extension import KERNELS, VARIABLE

from ..support.commands import run
from ..support.corpus import examples
from ..support.heads import HEADS, labels_and_scores, output, with_heads
from ..support.paths import FIXTURES
from ..support.pipelines import TEXTS
from ..support.steps import adam, reload, train

MORE_TEXTS = [*TEXTS, "", " ", "\n\nYork  is\nbig. ", "a"]
SCORES = "tag_acc pos_acc lemma_acc sents_f ents_f cats_score dep_las"


@pytest.fixture
def nlp(saved):
    return spacy.load(saved)


def parameters(head):
    nodes = head.model.walk()
    return [n.get_param(p).tolist() for n in nodes for p in n.param_names if n.has_param(p)]


def test_they_learn_their_corpus_and_weigh_their_own_scores(nlp):
    scores = nlp.evaluate(examples(nlp))
    assert {key: scores[key] for key in SCORES.split()} == dict.fromkeys(SCORES.split(), 1)
    assert set(SCORES.split()) <= nlp.config["training"]["score_weights"].keys()
    assert list(nlp.get_pipe_meta("lemmatizer").assigns) == ["token.lemma"]


def test_replaced_sourced_and_from_head_files(nlp, saved, tmp_path):
    expected = output(nlp, MORE_TEXTS)
    sourced, base = spacy.blank("en"), spacy.load(saved, exclude=list(HEADS))
    for name in HEADS:
        save_head(nlp, name, tmp_path / f"{name}.head")
        load_head(base, tmp_path / f"{name}.head")
        replace_listeners(nlp, name)
        sourced.add_pipe(name, source=nlp)
    for other in (base, sourced, reload(sourced, tmp_path / "alone")):
        assert [doc for doc, _ in output(other, TEXTS)] == [
            doc | {"cats": pytest.approx(doc["cats"])} for doc, _ in expected[: len(TEXTS)]
        ]


def test_a_document_without_a_heads_annotation_teaches_it_nothing(nlp):
    before = {name: parameters(nlp.get_pipe(name)) for name in HEADS}
    train(nlp, 2, batch=examples(nlp, only_tags=True))
    assert [name for name in HEADS if parameters(nlp.get_pipe(name)) != before[name]] == ["tagger"]


def test_new_labels_after_training(nlp, tmp_path):
    optimizer = adam(0.01)
    train(nlp, 1, optimizer)
    before = nlp(TEXTS[0]).to_json()
    assert [nlp.get_pipe("tagger").add_label("NEW") for _ in range(2)] == [1, 0]
    assert nlp(TEXTS[0]).to_json() == before
    gold = {"tags": ["A", "B"], "pos": ["ADP", "X"], "lemmas": ["mouse", "go"], "heads": [1, 1]}
    gold |= {"deps": ["new", "ROOT"], "ents": ["B-PET", "O"]}
    reference = Doc(nlp.vocab, ["mice", "went"], **gold)
    reference.cats = {"PET": 1.0}
    train(nlp, 20, optimizer, [Example(nlp.make_doc("mice went"), reference), *examples(nlp)])
    doc = reload(nlp, tmp_path)("mice went")
    assert (doc[0].tag_, doc[0].pos_, doc[0].lemma_, doc[0].dep_) == ("A", "ADP", "mouse", "new")
    assert doc[0].ent_type_ == max(doc.cats, key=doc.cats.get) == "PET"


def test_output_is_the_same_alone_in_a_batch_and_in_a_memory_zone(nlp):
    def tokens(docs):
        return [doc.to_json()["tokens"] for doc in docs]

    with nlp.memory_zone():
        expected = tokens(nlp.pipe(MORE_TEXTS))
    assert tokens(map(nlp, MORE_TEXTS)) == expected
    space = nlp("\n\nYork")[0]
    assert (space.tag_, space.pos_, space.lemma_, space.head.i) == ("_SP", "SPACE", "\n\n", 1)


@pytest.mark.cpu
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_native_layers_give_what_the_trained_ones_give(nlp, monkeypatch, kernel):
    monkeypatch.setenv(VARIABLE, kernel)
    differences = []

    def both(layer, inputs, native=dense._predict_natively):
        found, (expected, _) = native(layer, inputs), dense.forward(layer, inputs, True)
        differences.append(abs(found - expected).max() / abs(expected).max())
        return found

    monkeypatch.setattr(dense, "_predict_natively", both)
    configure(nlp, "transformer", precision="int8")
    list(nlp.pipe(MORE_TEXTS * 30))
    assert len(differences) == 8 and 0 < max(differences) < 0.03


def test_native_prediction_follows_each_change_of_the_weights(nlp):
    configure(nlp, "transformer", precision="int8")
    tagger, docs = nlp.get_pipe("tagger"), [nlp(TEXTS[0])]
    layer, found = tagger.model.layers[1], [tagger.predict(docs)[0].tobytes()]
    for name in "WE":
        layer.set_param(name, layer.get_param(name) * 2)
        found.append(tagger.predict(docs)[0].tobytes())
    layer.inc_grad("b", layer.get_param("b") + 1)
    tagger.finish_update(adam())
    assert len({*found, tagger.predict(docs)[0].tobytes()}) == 4


def test_compacted_in_int8(saved, tmp_path):
    run("compact", saved, tmp_path / "small", "--precision", "int8")
    small = spacy.load(tmp_path / "small")
    as_set = spacy.load(saved, config={"components.transformer.model.precision": "int8"})
    assert output(small, MORE_TEXTS) == output(as_set, MORE_TEXTS)
    assert small.evaluate(examples(small))["dep_las"] == 1
    sizes = [(each / "parser/model").stat().st_size for each in (saved, tmp_path / "small")]
    assert sizes[1] < 0.3 * sizes[0]
    with pytest.raises(ListenersError, match="stored in int8"):
        small.get_pipe("tagger").add_label("NEW")


@pytest.mark.parametrize("name", ["tagger", "parser"])
def test_gradients_match_the_change_in_the_loss(bert, name):
    nlp = with_heads(bert, [name], frozen=True)
    head, batch = nlp.get_pipe(name), examples(nlp)
    head.update(batch)
    nodes = head.model.walk()
    gradients = [(n, p, n.get_grad(p).copy()) for n in nodes for p in n.grad_names]
    assert len(gradients) >= 3
    for node, key, gradient in gradients:
        values, size = node.get_param(key), numpy.linalg.norm(gradient)
        losses = []
        for step in (0.005, -0.005):
            node.set_param(key, values + step * gradient / size)
            losses.append(head.update(batch)[name])
        node.set_param(key, values)
        assert (losses[0] - losses[1]) / 0.01 == pytest.approx(size, rel=0.05, abs=0.02)


def test_training_and_predicting_on_a_gpu(bert, gpu):
    nlp = with_heads(bert)
    first, *_, last = train(nlp, 4, adam(0.002))
    assert all(last[name] < first[name] for name in HEADS)
    nlp.get_pipe("parser").add_label("new")
    assert all(doc.has_annotation("DEP") for doc in nlp.pipe(MORE_TEXTS))
    assert to_numpy(nlp(TEXTS[0]).tensor).shape == (4, 32)


def test_mistakes(nlp):
    with pytest.raises(ListenersError, match="`attribute` is 'pos'. Write one of"):
        nlp.add_pipe("token_tagger", config={"attribute": "pos"})
    with pytest.raises(ListenersError, match="differs from its reference's"):
        nlp.update([Example(nlp.make_doc("a"), Doc(nlp.vocab, ["b"], tags=["X"]))])
    batch = examples(nlp)
    batch[0].reference.cats = {"ANIMAL": 1, "PLACE": 1}
    with pytest.raises(ListenersError, match="exclusive_classes = false"):
        nlp.update(batch)


def test_piece_dropout_changes_training_alone(bert):
    def run_with(rate):
        nlp = with_heads(bert, ["tagger"], dropout=0.0, piece_dropout=rate)
        return nlp(TEXTS[0]).tensor.tolist(), train(nlp, 1)[0]["tagger"]

    (vectors, loss), (same_vectors, other_loss) = run_with(0.0), run_with(0.5)
    assert vectors == same_vectors and loss != other_loss


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("form, tolerance", [("fp32", 1e-4), ("int8", 0.05)])
def test_each_format_loads(tmp_path, version, form, tolerance):
    shutil.unpack_archive(FIXTURES / f"heads-{version}.tar.xz", tmp_path)
    texts, labels, scores = json.loads((tmp_path / "expected.json").read_text())
    found = labels_and_scores(spacy.load(tmp_path / form), texts)
    assert found == (labels, pytest.approx(scores, abs=tolerance))
