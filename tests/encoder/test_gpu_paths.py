"""The code that GPUs take, forced to run on the CPU: its results, and how many calls it makes."""

from collections import Counter
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy
import pytest
import spacy
import thinc.api
import thinc.compat
import torch
from thinc.api import MPSOps, NumpyOps, set_current_ops
from torch.nn.attention import varlen
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from spacy_listeners import Annotator, ListenersError, ListenersWarning
from spacy_listeners.commands.annotate import cluster
from spacy_listeners.compat import torch_private
from spacy_listeners.encoder import devices
from spacy_listeners.encoder.modules import gpu_attention
from spacy_listeners.encoder.runtimes import on_torch as runtime
from spacy_listeners.encoder.weights import adam as adam_module
from spacy_listeners.encoder.weights.weight import Weight
from spacy_listeners.engine import engine, finite, optimizer, settings
from spacy_listeners.listeners.layers import listener as listener_layer

from ..support.corpus import examples
from ..support.observing import close, same, shim_of, vectors, weights
from ..support.pipelines import build
from ..support.steps import adam, train

TEXTS = [" ".join(["the cats eat fish"] * n) + " big" * (n % 3) for n in (9, 8, 5, 3, 2, 1, 1)] + [
    ""
]


@pytest.fixture
def as_gpu(monkeypatch, on_torch):
    """Call this to have the CPU treated as a GPU from then on."""
    gpu_attention.varlen_works.cache_clear()
    yield lambda: monkeypatch.setattr(devices, "is_gpu", lambda device: True)
    gpu_attention.varlen_works.cache_clear()


def features_and_gradients(checkpoint, **settings):
    nlp = build(checkpoint, dropout=0.0, **settings)
    found = vectors(nlp, texts=TEXTS)
    listener = nlp.get_pipe("tagger").model.get_ref("tok2vec")
    batch = [spacy.training.Example(doc, doc) for doc in map(nlp.make_doc, TEXTS)]
    nlp.get_pipe("transformer").update(batch)
    output, backprop = listener.begin_update([each.predicted for each in batch])
    backprop([numpy.cos(numpy.arange(each.size, dtype="f")).reshape(each.shape) for each in output])
    gradients = shim_of(nlp).engine.gradients
    return found, torch.cat([gradients[name].to_dense().flatten() for name in sorted(gradients)])


def flash_attention(query, key, value, bounds, *_):
    windows = zip(*(x.split(bounds.diff().tolist()) for x in (query, key, value)), strict=True)
    attended = (scaled_dot_product_attention(*(x.transpose(0, 1) for x in qkv)) for qkv in windows)
    return torch.cat([each.transpose(0, 1) for each in attended])


def unsupported(*_):
    raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")


@pytest.mark.parametrize(
    ("family", "kernel"),
    [
        ("bert", flash_attention),
        ("bert", unsupported),
        ("bert", lambda *arguments: flash_attention(*arguments).detach()),
        ("bert", lambda query, *_: query),
        ("modernbert", flash_attention),
        ("modernbert", unsupported),
        ("mpnet", flash_attention),
    ],
    ids=["flash", "old card", "no backward", "wrong result", "local", "local, old card", "bias"],
)
def test_each_way_to_attend_gives_the_same(checkpoint, family, kernel, as_gpu, monkeypatch):
    expected = features_and_gradients(checkpoint(family))
    as_gpu()
    monkeypatch.setattr(varlen, "varlen_attn", spy := MagicMock(side_effect=kernel))
    features, gradients = features_and_gradients(checkpoint(family))
    assert close(features, expected[0], 1e-4)
    torch.testing.assert_close(gradients, expected[1], rtol=1e-3, atol=1e-3)
    assert (spy.call_count > 1) == (kernel is flash_attention and family != "mpnet")


@pytest.mark.parametrize("first", ["training", "inference mode"])
def test_flash_attention_is_probed_outside_any_pass(bert, first, as_gpu, monkeypatch, tmp_path):
    settings = {"gradient_checkpointing": True, "dropout": 0.0, "frozen_layers": 0}
    build(bert, **settings).to_disk(tmp_path)
    as_gpu()
    monkeypatch.setattr(varlen, "varlen_attn", spy := MagicMock(side_effect=flash_attention))
    with torch.inference_mode(first == "inference mode"):
        nlp = spacy.load(tmp_path)
        if first == "inference mode":
            list(nlp.pipe(TEXTS))
    losses = train(nlp, 3)
    assert losses[-1]["tagger"] < losses[0]["tagger"] and spy.call_count > 1


class LikeApple(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is scaled_dot_product_attention and not any(x.requires_grad for x in args[:3]):
            assert not (args[4] if len(args) > 4 else (kwargs or {}).get("dropout_p"))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("family", ["bert", "xlm-roberta-xl"])
def test_frozen_layers_apply_dropout_on_apples_gpu(checkpoint, family, as_gpu, monkeypatch):
    as_gpu()
    monkeypatch.setattr(devices, "is_apple", lambda device: True, raising=False)
    nlp = build(checkpoint(family), frozen_layers=1, frozen_dropout=True)
    before = weights(nlp)
    with LikeApple():
        train(nlp, 2)  # The tagger starts at zero, so its first step teaches the encoder nothing.
    assert not same(weights(nlp), before)


class Calls(TorchFunctionMode):
    """Counts attention, and the reads for which Python would wait for a GPU."""

    READS = ("item", "tolist", "__float__", "__int__", "__bool__", "nonzero", "coalesce", "tensor")

    def __init__(self):
        self.counts = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        self.counts["waits"] += name in self.READS
        self.counts["attention"] += name == "scaled_dot_product_attention"
        return func(*args, **(kwargs or {}))

    def counting(self, kind, function):
        def counted(*arguments, **options):
            self.counts[kind] += 1
            return function(*arguments, **options)

        return counted


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 2}, {"precision": "fp16"}], ids=str)
def test_a_step_makes_few_calls_however_many_documents_and_weights(
    bert, settings, as_gpu, monkeypatch
):
    as_gpu()
    nlp, sgd = (
        build(bert, ["tagger", "parser"], piece_budget=64, **settings),
        adam(use_averages=True),
    )
    batch = examples(nlp) + [spacy.training.Example(d, d) for d in map(nlp.make_doc, TEXTS)]
    train(nlp, 2, sgd, batch)
    calls = Calls()
    monkeypatch.setattr(adam_module, "adamw", calls.counting("optimizer", adam_module.adamw))
    monkeypatch.setattr(Weight, "array", property(calls.counting("waits", Weight.array.fget)))
    for module in (finite, listener_layer):
        monkeypatch.setattr(module, "is_finite", calls.counting("waits", module.is_finite))
    with calls:
        train(nlp, 1, sgd, batch)
    n_layers = shim_of(nlp).engine.snapshot.encoder.config.n_layers
    assert n_layers <= calls.counts["attention"] <= 3 * n_layers
    assert calls.counts["optimizer"] == 1
    assert 0 < calls.counts["waits"] <= 6


def test_packs_are_larger_on_a_gpu(bert, as_gpu, passes):
    list(build(bert, piece_budget=40).pipe(TEXTS))
    assert len(passes) > 2
    as_gpu()
    nlp = build(bert, piece_budget=40)
    passes.clear()
    list(nlp.pipe(TEXTS, batch_size=2))
    assert len(passes) == 1


def test_uploaded_weights_are_not_read_back_to_be_hashed():
    weight = Weight(torch.ones(3))
    assert weight.to("meta").digest == weight.digest  # Nothing can be read from that device.


def test_training_where_tensors_share_no_memory_with_thincs_arrays(bert, monkeypatch):
    def results():
        nlp, sgd = build(bert), adam(use_averages=True)
        train(nlp, 4, sgd)
        with nlp.use_params(sgd.averages):
            averaged = weights(nlp)
        return weights(nlp), averaged

    expected = results()
    for module in (optimizer, engine):
        monkeypatch.setattr(module, "xp2torch", lambda x, **_: torch.tensor(x))
    monkeypatch.setattr(optimizer, "torch2xp", lambda x: x.numpy().copy())
    assert all(map(same, results(), expected))


def test_apples_gpu_is_not_taken_for_a_cpu_or_for_cuda():
    assert (settings.current_device(), settings.device_named("gpu", 1)) == ("cpu", "cuda:1")
    set_current_ops(MPSOps())
    try:
        assert settings.current_device() == settings.device_named("gpu", 0) == "mps:0"
    finally:
        set_current_ops(NumpyOps())


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp16")])
def test_auto_is_half_precision_on_any_cuda_card(has_bf16, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bf16)
    assert devices.resolve_precision("auto", "cuda:0", train=True) == expected
    assert devices.resolve_precision("auto", "cuda:0", train=False) == expected
    assert devices.resolve_precision("auto", "mps:0", train=True) == "fp32"


@pytest.mark.cpu
@pytest.mark.parametrize("grad_factor", [1e-7, 1.0, 1e6])
def test_fp16_keeps_gradients_that_are_out_of_its_range(bert, grad_factor):
    tok2vec = {"@architectures": "spacy-listeners.LastLayerListener.v1", "grad_factor": grad_factor}
    _, expected = features_and_gradients(bert, tok2vec=tok2vec)
    _, found = features_and_gradients(bert, tok2vec=tok2vec, precision="fp16")
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.cpu
def test_fp16_repeats_a_backward_pass_that_overflowed(bert, monkeypatch):
    _, expected = features_and_gradients(bert, precision="fp16")
    monkeypatch.setattr(runtime, "LARGEST_VALUES", (2.0**20, *runtime.LARGEST_VALUES))
    assert torch.equal(features_and_gradients(bert, precision="fp16")[1], expected)

    nlp = build(bert, precision="fp16")
    train(nlp, 1)
    before = weights(nlp)
    monkeypatch.setattr(runtime, "LARGEST_VALUES", (2.0**20,))
    with pytest.warns(ListenersWarning, match="not finite"):
        train(nlp, 1)
    assert same(weights(nlp), before)


@pytest.mark.parametrize(("bf16", "library"), [(True, True), (True, False), (False, True)])
def test_arm_has_bf16_only_where_torch_uses_the_instructions(bf16, library, monkeypatch):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"architecture": "arm64", "bf16": bf16}
    )
    monkeypatch.setattr(torch.backends.mkldnn, "is_acl_available", lambda: library)
    assert torch_private.cpu_has_bf16() == (bf16 and library)


@pytest.mark.parametrize("gpu", [False, True])
def test_an_annotator_takes_a_gpu_before_it_loads(gpu, monkeypatch):
    calls = []
    monkeypatch.setattr(spacy, "require_gpu", lambda: calls.append("gpu"))
    monkeypatch.setattr(spacy, "load", lambda *_, **__: calls.append("load"))
    Annotator("any", gpu=gpu)
    assert calls == ["gpu"] * gpu + ["load"]


@pytest.mark.parametrize(("workers", "size", "gpus", "cpus"), [(None, 2, 1, 4), (4, 4, 0.5, 2)])
def test_annotate_asks_ray_for_gpus(workers, size, gpus, cpus):
    ray = MagicMock()
    resources = [{"CPU": 64}, {"CPU": 8, "GPU": 2}]
    ray.nodes.return_value = [{"Alive": True, "Resources": each} for each in resources]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "thread_limit", lambda: None)
        list(cluster.map_tasks(ray, Annotator, {"gpu": True}, ["task"] * 9, workers))
    asked = SimpleNamespace(**ray.data.from_items().map_batches.call_args.kwargs)
    assert (asked.num_gpus, asked.num_cpus, asked.fn_constructor_kwargs["gpu"]) == (
        gpus,
        cpus,
        True,
    )
    assert ray.data.ActorPoolStrategy.call_args.kwargs["size"] == size


def test_annotate_says_when_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(thinc.compat, "has_gpu", False)
    monkeypatch.setattr(cluster, "import_ray", lambda address: MagicMock())
    with pytest.raises(ListenersError, match="sees no GPU"), cluster.connect(None, gpu=True):
        pass
    with pytest.raises(ListenersError, match="has no GPUs"):
        cluster.share_gpus([], None)
