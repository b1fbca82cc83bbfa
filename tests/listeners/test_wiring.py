"""Which encoder a listener reads, and what happens when there is none."""

import numpy
import pytest
import spacy
from spacy.tokens import Doc

from spacy_listeners import ListenersError

from ..support import steps
from ..support.cached import build, trained
from ..support.observing import annotations, close, same, vectors
from ..support.pipelines import PATHS, TEXTS, add_encoder, add_head, initialize, listener
from ..support.steps import reload, train


def tensors(nlp, texts=TEXTS):
    return numpy.concatenate([doc.tensor for doc in nlp.pipe(texts)])


def two_encoders(first, second, upstream):
    nlp = spacy.blank("en")
    add_encoder(nlp, first, "A")
    add_encoder(nlp, second, "B")
    add_head(nlp, "tagger", listener(upstream=upstream))
    return nlp


def test_named_upstream_wins_over_a_later_encoder(bert, other_bert):
    nlp = initialize(two_encoders(bert, other_bert, "A"))
    expected = tensors(build(bert))
    assert same(tensors(nlp), tensors(build(other_bert)))
    assert same(vectors(nlp), expected)
    nlp.replace_listeners("A", "tagger", PATHS)
    assert same(vectors(nlp), expected)


def test_star_with_two_encoders_names_both(bert, other_bert):
    with pytest.raises(ListenersError, match="several encoders: 'A', 'B'"):
        initialize(two_encoders(bert, other_bert, "*"))


def test_star_is_clear_again_once_an_encoder_is_removed(bert, other_bert):
    nlp = two_encoders(bert, other_bert, "*")
    nlp.remove_pipe("B")
    assert same(vectors(initialize(nlp)), tensors(build(bert)))


def test_misspelt_upstream_lists_the_encoders(bert, other_bert):
    with pytest.raises(ListenersError, match="'tagger'.*'a'.*are: 'A', 'B'"):
        initialize(two_encoders(bert, other_bert, "a"))


@pytest.mark.parametrize("upstream", ["*", "transformer"])
def test_encoder_after_its_head(bert, upstream):
    nlp = spacy.blank("en")
    add_head(nlp, "tagger", listener(upstream=upstream))
    add_encoder(nlp, bert)
    with pytest.raises(ListenersError, match="are: 'transformer'.*before the component"):
        initialize(nlp)


@pytest.mark.parametrize("how", ["disable_pipe", "remove_pipe", "load", "source"])
def test_missing_encoder_gives_right_vectors_also_after_saving(bert, how, tmp_path):
    nlp = trained(bert)
    expected = annotations(nlp)
    if how == "load":
        nlp = reload(nlp, tmp_path, disable=["transformer"])
    elif how == "source":
        source, nlp = nlp, spacy.blank("en", vocab=nlp.vocab)
        nlp.add_pipe("tagger", source=source)
    else:
        getattr(nlp, how)("transformer")
    assert annotations(nlp) == annotations(reload(nlp, tmp_path / "again")) == expected


def test_another_encoder_does_not_stand_in_for_a_removed_one(bert, other_bert):
    nlp = initialize(two_encoders(bert, other_bert, "A"))
    nlp.remove_pipe("A")
    assert same(vectors(nlp), tensors(build(bert)))


def test_excluded_encoder_is_an_error(bert, tmp_path):
    nlp = reload(trained(bert), tmp_path, exclude=["transformer"])
    with pytest.raises(ListenersError, match="no encoder to listen to.*replace_listeners"):
        nlp(TEXTS[0])


def test_stated_width_is_checked(bert):
    with pytest.raises(ListenersError, match="width = 768.*width 32"):
        build(bert, tok2vec=listener(width=768))


def test_uninitialized_encoder(bert, tmp_path):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert)
    nlp = reload(nlp, tmp_path)
    with pytest.raises(ListenersError, match="nlp.initialize"):
        nlp(TEXTS[0])
    assert same(tensors(initialize(nlp)), tensors(build(bert)))


def test_retokenizing_between_encoder_and_head(bert):
    nlp = trained(bert)
    nlp.add_pipe("entity_ruler", before="tagger").add_patterns(
        [{"label": "GPE", "pattern": "New York City"}]
    )
    text = ["New York City is very big"]
    unmerged = vectors(nlp, texts=text)
    nlp.add_pipe("merge_entities", before="tagger")
    merged = vectors(nlp, texts=text)
    assert len(merged) == 4
    assert close(merged[0], unmerged[:3].mean(axis=0))
    assert close(merged[1:], unmerged[3:])


def test_derived_docs_get_real_features(bert):
    nlp = trained(bert)
    layer = nlp.get_pipe("tagger").model.get_ref("tok2vec")
    docs = list(nlp.pipe(TEXTS))
    for derived in (docs[1][3:].as_doc(), Doc.from_docs(docs)):
        assert close(layer.predict([derived])[0], nlp(derived.text).tensor)


def test_entity_linker_sees_real_features_before_and_after_replacement(bert):
    nlp = steps.trained(bert, ["entity_linker"])  # This component cannot be pickled.
    model = nlp.get_pipe("entity_linker").model

    def encodings():
        docs = list(nlp.pipe(["dogs visit York", "York is very big"], disable=["entity_linker"]))
        for doc, i in zip(docs, (2, 0), strict=True):
            doc.ents = [spacy.tokens.Span(doc, i, i + 1, "GPE")]
        return model.predict([doc[:].as_doc() for doc in docs])

    before = encodings()
    assert not close(before[0], before[1], 1e-2)
    nlp.replace_listeners("transformer", "entity_linker", PATHS)
    assert same(encodings(), before)


def test_editing_the_tensor_does_not_reach_a_head(bert):
    nlp = trained(bert)
    doc = nlp.get_pipe("transformer")(nlp.make_doc(TEXTS[0]))
    doc.tensor *= 0
    layer = nlp.get_pipe("tagger").model.get_ref("tok2vec")
    assert same(layer.predict([doc])[0], nlp(TEXTS[0]).tensor)


def test_output_from_before_an_update_is_not_used(bert):
    nlp = trained(bert)
    doc = nlp.get_pipe("transformer")(nlp.make_doc(TEXTS[0]))
    train(nlp)
    layer = nlp.get_pipe("tagger").model.get_ref("tok2vec")
    assert same(layer.predict([doc])[0], nlp(TEXTS[0]).tensor)


def test_each_document_is_encoded_once_for_all_heads(bert, passes):
    nlp = build(bert, ["tagger", "parser", "ner"])
    add_head(nlp, "senter", listener("ScalarWeighting", pooling={"@layers": "reduce_max.v1"}))
    initialize(nlp)
    for run in (annotations, lambda nlp: train(nlp, 1)):
        passes.clear()
        run(nlp)
        assert len(passes) == 1


def test_the_listeners_of_spacys_tok2vec_keep_its_tensor(bert, tmp_path):
    nlp = spacy.blank("en")
    tok2vec = nlp.add_pipe("tok2vec", config={"model": {"width": 32, "depth": 1}})
    add_encoder(nlp, bert)
    add_head(nlp, "tagger", {"@architectures": "spacy.Tok2VecListener.v1", "width": 32})
    add_head(nlp, "senter")
    initialize(nlp)
    expected = numpy.concatenate(tok2vec.predict(list(map(nlp.make_doc, TEXTS))))
    for each in (nlp, reload(nlp, tmp_path)):
        assert close(tensors(each), expected)
        assert same(vectors(each, "senter"), tensors(build(bert)))


def test_a_head_that_is_loaded_disabled_finds_its_renamed_encoder(bert, tmp_path):
    nlp = trained(bert, tok2vec=listener(upstream="transformer"))
    nlp.rename_pipe("transformer", "encoder")
    loaded = reload(reload(nlp, tmp_path / "once", disable=["tagger"]), tmp_path / "twice")
    loaded.enable_pipe("tagger")
    assert annotations(loaded) == annotations(nlp)


def test_bytes_link_a_disabled_head_to_its_renamed_and_disabled_encoder(bert, tmp_path):
    nlp = trained(bert, tok2vec=listener(upstream="transformer"))
    expected = annotations(nlp)
    nlp.rename_pipe("transformer", "encoder")
    nlp.select_pipes(disable=["encoder", "tagger"])
    twin = spacy.util.load_model_from_config(nlp.config).from_bytes(nlp.to_bytes())
    for each in (twin, loaded := reload(nlp, tmp_path)):
        each.enable_pipe("encoder")
        each.enable_pipe("tagger")
        assert annotations(each) == expected
    assert loaded.config["components"]["tagger"]["model"]["tok2vec"]["upstream"] == "encoder"
