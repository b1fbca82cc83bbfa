"""The fast kernels give the results of plain torch, and follow the weights."""

import numpy
import pytest
import spacy
import torch
from torch.nn import functional

from spacy_listeners import ListenersError
from spacy_listeners.compat import extras, torch_private
from spacy_listeners.encoder import devices
from spacy_listeners.encoder.modules import dense, dropout, kernels
from spacy_listeners.encoder.modules.blocks import ACTIVATIONS
from spacy_listeners.native import extension

from ..support.marks import x86
from ..support.observing import close, same, vectors, weights
from ..support.parity import TEXTS as PLAIN_TEXTS
from ..support.parity import tiny_reference
from ..support.pipelines import PATHS, TEXTS, build
from ..support.steps import reload, train

pytestmark = pytest.mark.cpu


def cosines(a, b):
    return functional.cosine_similarity(torch.from_numpy(a), torch.from_numpy(b))


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("name", "tolerance"), [("fp32", 1e-5), ("bf16", 0.05)])
def test_every_kernel(name, tolerance, fused, onednn, monkeypatch):
    monkeypatch.setattr(kernels, "WIDE_VECTORS", fused)
    if not onednn:
        monkeypatch.setattr(kernels, "onednn_works", lambda dtype: False)
    weight, bias = torch.randn(48, 64) / 8, torch.randn(48)
    weight[5] = 0
    kernel = kernels.make_kernel(weight, name)
    for n_rows in (2, 300):
        x = torch.randn(n_rows, 64)
        x[0] = 0
        for activation in {*ACTIVATIONS.values(), kernels.NO_ACTIVATION}:
            expected = kernels.activate(functional.linear(x, weight, bias), activation)
            assert close(kernel(x, bias, activation).float(), expected, tolerance)


def test_a_broken_private_operator_is_not_used(monkeypatch):
    monkeypatch.setattr(kernels, "onednn_pack", lambda weight: weight.no_such_method())
    assert not kernels.onednn_works.__wrapped__(torch.float32)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_equal_those_of_transformers(checkpoint, activation):
    folder = checkpoint("bert", hidden_act=activation)
    assert close(vectors(build(folder), texts=PLAIN_TEXTS), tiny_reference(folder)[-1], 1e-5)


@pytest.mark.parametrize("has_bf16", [True, False])
@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_auto_predicts_in_fp32_and_trains_in_bf16_if_the_cpu_has_it(
    checkpoint, family, has_bf16, monkeypatch
):
    monkeypatch.setattr(devices, "has_bf16", lambda device: has_bf16)
    outcomes = {}
    for name in ("auto", "fp32", "bf16"):
        nlp = build(checkpoint(family), precision=name)
        outcomes[name] = vectors(nlp), train(nlp, 2)[-1]["tagger"]
    assert same(outcomes["auto"][0], outcomes["fp32"][0])
    assert outcomes["auto"][1] == outcomes["bf16" if has_bf16 else "fp32"][1]
    assert outcomes["bf16"][1] != outcomes["fp32"][1]


def test_a_cpu_that_is_held_to_avx2_has_no_bf16(monkeypatch):
    monkeypatch.setattr(torch_private, "cpu_has_bf16", lambda: True)
    for capability, expected in (("AVX512", True), ("AVX2", False)):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)  # noqa: B023
        assert devices.has_bf16("cpu") is expected


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("name", ["fp32", "bf16", "int8"])
def test_prepared_weights_follow_training_and_are_never_saved(bert, name, replaced, tmp_path):
    nlp = build(bert, precision=name)
    if replaced:
        nlp.replace_listeners("transformer", "tagger", PATHS)
    owner = "tagger" if replaced else "transformer"
    before = vectors(nlp)
    assert same(weights(reload(nlp, tmp_path), owner), weights(build(bert)))
    for n_steps in (2, 1):  # The tagger starts at zero, so the first step leaves the encoder.
        train(nlp, n_steps)
        assert not close(vectors(nlp), before, 0.1)
        before = vectors(nlp)
        assert same(vectors(reload(nlp, tmp_path)), before)


def test_int8_does_not_depend_on_the_batch(bert):
    nlp = build(bert, precision="int8")
    texts = [*TEXTS, "big " * 200, "!"]
    alone = numpy.concatenate([vectors(nlp, texts=[text]) for text in texts])
    assert close(vectors(nlp, texts=texts), alone, 1e-6)
    assert not close(alone, vectors(build(bert), texts=texts))


@pytest.mark.parametrize("name", ["auto", "fp32", "bf16", "fp16", "int8"])
def test_without_torch_any_precision_predicts_natively(bert, name, monkeypatch, tmp_path):
    expected = vectors(build(bert, precision="int8" if name == "int8" else "fp32"))
    build(bert, precision=name).to_disk(tmp_path)
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    nlp = spacy.load(tmp_path)
    assert same(vectors(nlp), expected)
    with pytest.raises(ListenersError, match=r"^Training needs torch: .*listeners\[torch\]'$"):
        train(nlp)


@pytest.mark.parametrize("name", ["fp32", "int8"])
def test_without_the_extension_torch_predicts(bert, name, monkeypatch, tmp_path):
    nlp = build(bert, precision=name)
    expected = vectors(nlp)
    nlp.to_disk(tmp_path)
    monkeypatch.delenv("SPACY_LISTENERS_KERNEL", raising=False)
    monkeypatch.setattr(extension, "KERNELS", {})
    monkeypatch.setattr(extension, "PROBLEM", "isn't built")
    found = vectors(spacy.load(tmp_path))
    assert close(found, expected, 1e-5 if name == "fp32" else 0.2)
    assert same(found, vectors(build(bert))) == (name == "fp32")
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(ListenersError, match="isn't built. Install spacy-listeners again"):
        spacy.load(tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize(("name", "least"), [("bf16", 0.9995), ("int8", 0.99)])
def test_a_real_checkpoint_stays_close_to_fp32(name, least):
    model = "FacebookAI/roberta-base"
    assert cosines(vectors(build(model, precision=name)), vectors(build(model))).mean() > least


@pytest.fixture
def onednn_calls(monkeypatch):
    """Makes training use oneDNN on any x86 CPU, and lists its calls."""
    calls, real = [], dense.onednn_linear
    monkeypatch.setattr(dense, "ONEDNN_IS_FASTER", True)
    monkeypatch.setattr(dense, "onednn_linear", lambda *args: calls.append(args) or real(*args))
    return calls


def assert_same_with_gradients(found, expected, inputs, tolerance=1e-5):
    learning = [x for x in inputs if x.requires_grad]
    d_y = torch.randn(expected.shape)
    results = [(y, *torch.autograd.grad((y * d_y).sum(), learning)) for y in (found, expected)]
    for a, b in zip(*results, strict=True):
        assert (a - b).abs().max() <= tolerance * b.abs().max()


@x86
@pytest.mark.parametrize("frozen", [None, 0, 1, 2])
def test_the_training_linear_equals_torchs(frozen, onednn_calls):
    shapes = [(1, 7, 5), (3, 5), (3,)]
    inputs = [torch.randn(shape, requires_grad=i != frozen) for i, shape in enumerate(shapes)]
    assert_same_with_gradients(dense.linear(*inputs), functional.linear(*inputs), inputs)
    assert len(onednn_calls) == (2 if frozen in (0, 1) else 3)


@pytest.mark.parametrize("learning", [(0, 3, 4), (3, 4), (0,)])
@pytest.mark.parametrize("way", [pytest.param("onednn", marks=x86), "blas", "bf16"])
def test_the_adapted_linear_equals_autograd(way, learning, onednn_calls):
    torch.manual_seed(0)
    shapes = [(1, 7, 5), (3, 5), (3,), (2, 5), (3, 2)]
    inputs = [torch.randn(shape, requires_grad=i in learning) for i, shape in enumerate(shapes)]
    x, weight, bias, down, up = inputs
    with torch.autocast("cpu", torch.bfloat16, way == "bf16"):
        found = dense.linear(*inputs, plain=way == "blas")
    expected = functional.linear(x, weight, bias) + x @ down.T @ up.T
    assert_same_with_gradients(found, expected, inputs, 0.02 if way == "bf16" else 1e-5)
    assert (found.dtype == torch.bfloat16, bool(onednn_calls)) == (way == "bf16", way == "onednn")


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    x = torch.ones(1001, 99, requires_grad=True)
    y = dropout.dropout(x, 0.25, len(x))
    y.sum().backward()
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert y.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(x.grad, y)


def test_attention_with_dropout_equals_autograd():
    inputs = [torch.randn(2, 3, 7, 4, requires_grad=True) for _ in range(3)]
    query, key, value = inputs
    d_output = torch.randn(2, 3, 7, 4)
    torch.manual_seed(1)
    found = dropout.DroppedAttention.apply(*inputs, 0.3)
    torch.manual_seed(1)
    mask = dropout.draw_mask((2, 3, 7, 7), 0.3)
    expected = ((query @ key.mT / 2).softmax(-1) * mask / 0.7) @ value
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, d_output) for y in (found, expected))
    )


def test_small_batches_are_joined_and_packs_fit_the_budget(bert, passes):
    nlp = build(bert, piece_budget=100)
    passes.clear()
    assert [doc.text for doc in nlp.pipe(TEXTS * 30, batch_size=2)] == TEXTS * 30
    sizes = [sum(lengths) for lengths, _ in passes]
    assert max(sizes) <= 100 and len(sizes) < 30 * len(TEXTS) / 4


def test_a_batch_size_of_one_never_reads_ahead(bert):
    texts = iter(TEXTS)
    next(build(bert).pipe(texts, batch_size=1))
    assert list(texts) == TEXTS[1:]
