"""The rest of spaCy's surface, and mistakes in configs."""

from itertools import permutations

import pytest
import spacy

from spacy_listeners import ListenersError, replace_listeners
from spacy_listeners.engine import plan

from ..support.cached import build, trained
from ..support.commands import training_config
from ..support.corpus import examples
from ..support.observing import annotations, same, vectors, weights
from ..support.pipelines import TEXTS, add_encoder, add_head, encoder, initialize, listener
from ..support.steps import reload, train

HEADS = ["tagger", "parser", "textcat"]


@pytest.fixture(params=["shared", "replaced"])
def nlp(request, bert):
    nlp = trained(bert, HEADS, listener(upstream="transformer"))
    if request.param == "replaced":
        for head in HEADS:
            nlp.replace_listeners("transformer", head, ["model.tok2vec"])
    return nlp


def test_resume_and_rehearse(nlp, tmp_path):
    optimizer = nlp.resume_training()
    before = vectors(nlp)
    train(nlp, sgd=optimizer)
    after = vectors(nlp)
    assert not same(after, before)
    for _ in range(3):
        assert set(nlp.rehearse(examples(nlp), sgd=optimizer)) >= {"tagger", "parser"}
    assert same(vectors(nlp), after)
    train(nlp, sgd=optimizer)
    assert annotations(reload(nlp, tmp_path)) == annotations(nlp)


def test_rename_pipe(nlp, tmp_path):
    expected = annotations(nlp)
    nlp.rename_pipe("transformer", "encoder")
    nlp.rename_pipe("tagger", "tags")
    assert annotations(nlp) == expected
    loaded = reload(reload(nlp, tmp_path / "once"), tmp_path / "twice")
    assert annotations(loaded) == expected
    for head in loaded.get_pipe("encoder").listening_components:
        loaded.replace_listeners("encoder", head, ["model.tok2vec"])
    assert annotations(reload(loaded, tmp_path / "alone", exclude=["encoder"])) == expected


def test_an_encoder_that_takes_over_a_name_takes_no_trained_listener(bert, other_bert, tmp_path):
    nlp = trained(bert, tok2vec=listener(upstream="transformer"))
    expected = vectors(nlp)
    nlp.rename_pipe("transformer", "old")
    nlp.add_pipe("shared_encoder", "transformer", first=True, config={"model": encoder(other_bert)})
    nlp.get_pipe("transformer").model.initialize()
    assert same(vectors(nlp), expected) and same(vectors(reload(nlp, tmp_path)), expected)


def test_sourcing_under_other_names(nlp, tmp_path):
    nlp.to_disk(tmp_path / "source")
    names = {"encoder": "transformer", "tags": "tagger"}
    components = {k: {"source": str(tmp_path / "source"), "component": v} for k, v in names.items()}
    config = training_config(tmp_path, spacy.blank("en"), components)
    config["nlp"]["pipeline"] = list(names)
    new = spacy.util.load_model_from_config(config)
    assert same(vectors(new, "tags"), vectors(nlp))
    train(new)
    assert not same(vectors(new, "tags"), vectors(nlp))
    assert same(vectors(reload(new, tmp_path / "new"), "tags"), vectors(new, "tags"))


def test_an_excluded_encoder_is_not_stood_in_for_by_its_relative(bert, tmp_path):
    nlp = trained(bert, tok2vec=listener(upstream="transformer"))
    relative = reload(nlp, tmp_path / "relative", vocab=nlp.vocab)
    train(relative)
    nlp.add_pipe("transformer", "relative", source=relative, first=True)
    with pytest.raises(ListenersError, match="are: 'relative'"):
        reload(nlp, tmp_path / "both", exclude=["transformer"])(TEXTS[0])


def test_select_pipes(nlp):
    expected = annotations(nlp)
    with nlp.select_pipes(enable=["transformer", "tagger"]):
        nlp.add_pipe("sentencizer")  # This makes spaCy link again, without the parser.
        nlp.remove_pipe("sentencizer")
        assert not nlp(TEXTS[0]).has_annotation("DEP")
    assert annotations(nlp) == expected
    before = vectors(nlp, "parser")
    train(nlp, exclude=["tagger", "textcat"])
    assert not same(vectors(nlp, "parser"), before)


def test_replacement_works_after_links_were_made_without_the_head(bert):
    nlp = trained(bert, ["tagger", "senter"])
    with nlp.select_pipes(disable=["senter"]):
        initialize(nlp)
    replace_listeners(nlp, "senter")
    assert same(weights(nlp, "senter"), weights(nlp))


def test_evaluate(nlp):
    batch = examples(nlp)
    right = [a.tag == b.tag for eg in batch for a, b in zip(nlp(eg.text), eg.y, strict=True)]
    for batch_size in (1, 3):
        score = nlp.evaluate(batch, batch_size=batch_size)["tag_acc"]
        assert score == pytest.approx(sum(right) / len(right))


def test_error_handlers(bert):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert)
    failures = []
    nlp.set_error_handler(lambda name, pipe, docs, error: failures.append((name, type(error))))
    assert list(nlp.pipe(TEXTS)) == []
    assert failures == [("transformer", ListenersError)]


@pytest.mark.parametrize("encoder_runs", [False, True])
def test_a_handler_that_skips_loses_only_the_batch_that_was_asked_for(
    bert, encoder_runs, monkeypatch
):
    def refuse(doc):
        if "bad" in doc.text:
            raise ValueError(doc.text)
        return tokens_of(doc)

    nlp, tokens_of = trained(bert), plan.tokens_of
    replace_listeners(nlp, "tagger")
    monkeypatch.setattr(plan, "tokens_of", refuse)
    nlp.set_error_handler(lambda *_: None)
    texts = ["bad" if i == 5 else f"cats {i}" for i in range(20)]
    docs = nlp.pipe(texts, batch_size=2, disable=[] if encoder_runs else ["transformer"])
    assert [doc.text for doc in docs] == texts[:4] + texts[6:]


def test_heads_in_any_order(bert, tmp_path):
    trained(bert, HEADS).to_disk(tmp_path)
    expected = annotations(spacy.load(tmp_path))
    for order in permutations(HEADS):
        nlp = spacy.load(tmp_path, config={"nlp.pipeline": ["transformer", *order]})
        replace_listeners(nlp, order[1])
        assert annotations(nlp) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "float16"}, "Write one of: auto, fp32"),
        ({"window": "32"}, "without quotes"),
        ({"window": 10**9}, "from 3 to 16,384"),
        ({"window": 16, "overlap": 14}, "write at most 10"),
        ({"piece_budget": 0}, "`piece_budget` is 0"),
        ({"dropout": 10}, "`dropout` is 10"),
        ({"wrapped_listener": listener()}, "without `wrapped_listener`"),
        ({"wrapped_listener": {"@layers": "reduce_max.v1"}}, "must be a block"),
        (
            {"tok2vec": listener(pooling={"@misc": "spacy.ngram_suggester.v1", "sizes": [1]})},
            "reduce_max.v1",
        ),
        ({"tok2vec": listener(pooling={"@layers": "Linear.v1"})}, "reduce_max.v1"),
        ({"tok2vec": listener(grad_factor="1")}, "without quotes"),
        ({"tok2vec": listener("Layers")}, "'tagger'.*Write.*ScalarWeightingListener"),
        (
            {"tok2vec": {"@architectures": "spacy.Tok2VecListener.v1", "width": 32}},
            "'tagger'.*Write.*LastLayerListener",
        ),
    ],
)
def test_mistakes_in_settings(bert, settings, message):
    with pytest.raises(ListenersError, match=message):
        build(bert, **settings)


def test_a_listener_in_the_place_of_the_encoder():
    with pytest.raises(ListenersError, match="must be spacy-listeners.PretrainedTransformer"):
        spacy.blank("en").add_pipe("shared_encoder", config={"model": listener()})


def test_an_encoder_under_the_wrong_factory(bert):
    nlp = spacy.blank("en")
    nlp.add_pipe("tok2vec", config={"model": encoder(bert)})
    add_head(nlp, "tagger")
    with pytest.raises(ListenersError, match='factory = "shared_encoder"'):
        initialize(nlp)


def test_spacys_own_tok2vec_works_beside_ours(bert):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert)
    nlp.add_pipe("tok2vec")
    add_head(nlp, "tagger")
    add_head(nlp, "senter", {"@architectures": "spacy.Tok2VecListener.v1", "width": 96})
    assert same(vectors(initialize(nlp)), vectors(build(bert)))
