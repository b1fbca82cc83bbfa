"""Families that run through the `transformers` extra."""

import shutil
import sys

import pytest
import transformers

from spacy_listeners import ListenersError, configure, replace_listeners
from spacy_listeners.encoder.runtimes import networks
from spacy_listeners.encoder.weights.quantized import dequantize, quantize

from ..support.checkpoints import OTHER_TOKENIZERS, byte_bpe, make_model, wordpiece
from ..support.observing import close, same, shim_of, vectors
from ..support.parity import TEXTS as PLAIN_TEXTS
from ..support.parity import tiny_reference
from ..support.pipelines import TEXTS, build, listener
from ..support.steps import reload, train, trained


@pytest.fixture(scope="module")
def deberta(checkpoint):
    return checkpoint("deberta-v2")


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 2}, {"gradient_checkpointing": True}])
def test_train_replace_and_load_without_the_checkpoint(deberta, tmp_path, settings):
    folder = shutil.copytree(deberta, tmp_path / "checkpoint")
    nlp = trained(folder, ["tagger", "morphologizer"], listener("ScalarWeighting"))
    shutil.rmtree(folder)
    before, other = vectors(nlp), vectors(nlp, "morphologizer")
    replace_listeners(nlp, "tagger", **settings)
    nlp = reload(nlp, tmp_path / "pipeline")
    assert close(vectors(nlp), before)
    losses = train(nlp, 5, exclude=["transformer", "morphologizer"])
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert not close(vectors(nlp), before)
    assert same(vectors(nlp, "morphologizer"), other)


@pytest.mark.parametrize("family", OTHER_TOKENIZERS)
def test_padding_changes_no_output(checkpoint, family):
    nlp = build(checkpoint(family))
    texts = ["the cats eat fish " * 3, "the cats eat fish " * 3 + "and bread", "a"]
    alone = vectors(nlp, texts=texts[:1])
    assert close(vectors(nlp, texts=texts)[: len(alone)], alone, 1e-4)


def test_batches_hold_windows_of_similar_length(deberta, monkeypatch):
    nlp = build(deberta)
    batches = []
    run = networks._run
    monkeypatch.setattr(networks, "_run", lambda m, w: batches.append([*map(len, w)]) or run(m, w))
    list(nlp.pipe(["a", "a " * 30, "a a", "a " * 29]))
    assert batches == [[32, 31], [4, 3]]


@pytest.mark.cpu
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_precision(deberta, precision):
    exact, rounded = (
        vectors(build(deberta, precision=p), texts=TEXTS) for p in ("fp32", precision)
    )
    assert close(exact, rounded, 0.2)
    assert not same(exact, rounded)


def test_int8_multiplies_the_weights_that_compact_would_store(deberta):
    nlp = build(deberta, precision="int8")
    found, engine = vectors(nlp), shim_of(nlp).engine
    stored = dequantize(quantize(engine.contents().weights))
    configure(nlp, "transformer", precision="fp32")
    engine.assign({name: stored[name] for name in stored if ".layer." in name})
    assert close(vectors(nlp), found)


def test_the_error_says_what_to_install(deberta, tmp_path, monkeypatch):
    nlp = build(deberta)
    monkeypatch.setitem(sys.modules, "transformers", None)
    networks.shapes.cache_clear()
    for action in (lambda: build(deberta), lambda: reload(nlp, tmp_path)):
        with pytest.raises(ListenersError, match="`transformers` extra"):
            action()


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (transformers.T5Config(d_model=8, d_ff=8, num_layers=1, num_heads=1), "has a decoder"),
        (transformers.XLNetConfig(d_model=8, d_inner=8, n_layer=1, n_head=1), "in segments"),
    ],
    ids=["t5", "xlnet"],
)
def test_a_refusal_names_the_kinds_that_can_serve(config, reason, tmp_path):
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    wordpiece().save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(ListenersError, match=f"{reason}.*can serve if.*as BERT, RoBERTa"):
        build(tmp_path)


def test_gpt2_is_refused_in_the_users_terms(tmp_path):
    make_model("gpt2", bos_token_id=0, eos_token_id=0).save_pretrained(tmp_path)
    byte_bpe().model.save(str(tmp_path))
    with pytest.raises(ListenersError, match="cannot serve as an encoder.*such as GPT-2"):
        build(tmp_path)


def test_big_bird_runs(checkpoint):
    folder = checkpoint("big_bird")
    assert close(vectors(build(folder), texts=PLAIN_TEXTS), tiny_reference(folder)[-1], 1e-4)


def test_xmod_needs_a_language(checkpoint):
    with pytest.raises(ListenersError, match="`default_language`"):
        build(checkpoint("xmod"))


@pytest.mark.cpu
@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize(
    ("family", "config"), [("deberta", {}), ("xmod", {"default_language": "en_XX"})]
)
def test_training_in_bf16(checkpoint, family, config, checkpointing):
    settings = {"gradient_checkpointing": checkpointing, "dropout": 0.0}
    rounded, exact = (
        [
            step["tagger"]
            for step in train(build(checkpoint(family, **config), precision=p, **settings))
        ]
        for p in ("bf16", "fp32")
    )
    assert rounded[-1] < rounded[0]
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.05)
