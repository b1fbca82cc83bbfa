"""Properties that hold for any text and any batch."""

from functools import cache

import numpy
import pytest
import spacy
import torch
import transformers
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from spacy.tokens import Doc

from spacy_listeners import replace_listeners
from spacy_listeners.encoder.families import get_family
from spacy_listeners.engine.plan import tokens_of

from ..support import cached
from ..support.checkpoints import WORDS, make_tokenizer
from ..support.observing import close, own_ids, pieces_of
from ..support.pipelines import build, listener

QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
FAMILIES = ["bert", "roberta", "xlm-roberta"]
fragments = st.one_of(
    st.sampled_from(
        [*WORDS, " ", "\n", "\u200b", "\u0301", "😀", "中文", "ﬁ", "!!", "<s>", "[SEP]"]
    ),
    st.text(st.characters(codec="utf-8"), min_size=1, max_size=4),
)
tokenizations = st.lists(st.tuples(fragments, st.booleans()), max_size=12)
pipeline = cache(build)
model_of = cache(transformers.AutoModel.from_pretrained)
tokenizer_of = cache(make_tokenizer)


def make_doc(nlp, tokens):
    return Doc(nlp.vocab, [word for word, _ in tokens], [space for _, space in tokens])


def crosses(doc, start, end):
    """Whether a piece holds more of an earlier token than whitespace."""
    ends = [token.idx + len(token) for token in doc]
    return any(start < cut < end and doc.text[start:cut].strip() for cut in ends)


@pytest.mark.parametrize("family", FAMILIES)
@settings(QUICK, max_examples=200)
@given(tokens=tokenizations)
@example(tokens=[("can", False), ("not", True), (" ", False), ("😀", False)])
def test_any_tokenization(checkpoint, family, tokens):
    nlp = pipeline(checkpoint(family), window=8)
    doc = nlp(make_doc(nlp, tokens))
    assert doc.tensor.shape == (len(tokens), 32)
    assert numpy.isfinite(doc.tensor).all() and doc.tensor.any(axis=1).all()
    pieces = pieces_of(nlp, doc)
    assert (numpy.diff(pieces.tokens) >= 0).all()
    if "<s>" in doc.text or "[SEP]" in doc.text:
        return
    tokenizer = tokenizer_of(family)
    encoding = tokenizer.encode(doc.text, add_special_tokens=False)
    cut = [(start, end) for start, end in encoding.offsets if crosses(doc, start, end)]
    if not cut:
        assert pieces.ids.tolist() == own_ids(tokenizer, doc.text)
    found = iter(pieces.ids)
    for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
        if not any(start <= b and a <= end for a, b in cut):
            assert id_ in found  # In order, among those that were cut anew.


@pytest.mark.parametrize("family", FAMILIES)
@settings(QUICK, max_examples=25)
@given(batch=st.lists(tokenizations, min_size=1, max_size=5), budget=st.sampled_from([1, 20, 999]))
def test_output_depends_on_neither_batch_nor_budget(checkpoint, family, batch, budget):
    alone = pipeline(checkpoint(family), window=8)
    together = pipeline(checkpoint(family), window=8, piece_budget=budget)
    docs = together.pipe(make_doc(together, tokens) for tokens in batch)
    for doc, tokens in zip(docs, batch, strict=True):
        assert close(doc.tensor, alone(make_doc(alone, tokens)).tensor)


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("kind", ["LastLayer", "ScalarWeighting"])
@pytest.mark.parametrize("pooling", ["mean", "sum", "first"])
@settings(QUICK, max_examples=4)
@given(batch=st.lists(tokenizations.filter(lambda t: len(t) > 2), min_size=1, max_size=3))
def test_gradients_equal_autograds(bert, kind, pooling, replaced, batch):
    tok2vec = listener(kind, pooling={"@layers": f"reduce_{pooling}.v1"})
    nlp = cached.build(bert, tok2vec=tok2vec, window=8, overlap=2, piece_budget=20, dropout=0.0)
    if replaced:
        replace_listeners(nlp, "tagger")
    layer = nlp.get_pipe("tagger").model.get_ref("tok2vec")
    encoder = layer.layers[0] if replaced else nlp.get_pipe("transformer").model
    engine = encoder.shims[0].engine
    mix = next((node for node in layer.walk() if node.name == "scalar_weighting"), None)
    shares = torch.tensor([0.3, -1.0, 0.5], requires_grad=True)
    scale = torch.tensor([1.5], requires_grad=True)
    if mix:
        mix.set_param("weights", shares.detach().numpy())
        mix.set_param("scale", scale.detach().numpy())

    docs = [make_doc(nlp, tokens) for tokens in batch]
    d_vectors = [torch.randn(len(doc), 32) for doc in docs]
    nlp.get_pipe("transformer").update([spacy.training.Example(doc, doc) for doc in docs])
    layer.begin_update(docs)[1]([d.numpy() for d in d_vectors])

    model = model_of(bert)
    model.zero_grad()
    pool = {"mean": lambda x: x.mean(0), "sum": lambda x: x.sum(0), "first": lambda x: x[0]}
    for doc, d_doc in zip(docs, d_vectors, strict=True):
        windows, lengths = engine.snapshot.windower(tokens_of(doc))
        rows = {}
        for window in windows:
            output = model(torch.tensor(window.ids)[None], output_hidden_states=True)
            layers = torch.cat(output.hidden_states)
            hidden = (
                scale * (shares.softmax(0)[:, None, None] * layers).sum(0) if mix else layers[-1]
            )
            rows.update(zip(window.rows, hidden[window.positions], strict=True))
        by_token = torch.stack([rows[i] for i in range(len(rows))]).split(lengths.tolist())
        torch.stack([pool[pooling](pieces) for pieces in by_token]).backward(d_doc)

    theirs = dict(model.named_parameters())
    for name in engine.snapshot.encoder.weights:
        expected = torch.cat([theirs[part].grad for part in get_family("bert").hf_names(name)])
        assert torch.allclose(engine.gradients[name].to_dense(), expected, atol=1e-3, rtol=1e-3), (
            name
        )
    if mix:
        assert close(mix.get_grad("weights"), shares.grad.numpy(), 1e-3)
        assert close(mix.get_grad("scale"), scale.grad.numpy(), 1e-3)
