"""Each device gives the CPU's results. The bodies run on the CPU too, so they cannot go stale.

`make gpu-check` runs these where there is a GPU.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy
import pytest
import spacy
import torch
from thinc.api import to_numpy
from transformers import AutoModel, RobertaModel

from benchmarks import device as benchmark
from spacy_listeners import configure, replace_listeners
from spacy_listeners.encoder.checkpoint import Checkpoint
from spacy_listeners.encoder.encoder import Encoder
from spacy_listeners.encoder.options import Options
from spacy_listeners.encoder.runtimes.on_torch import TorchRuntime
from spacy_listeners.encoder.runtimes.runtime import FROM_IDS
from spacy_listeners.encoder.weights.weight import Weight
from spacy_listeners.listeners.layers.find import listeners_of

from ..support.corpus import examples
from ..support.heads import HEADS, labels_and_scores, with_heads
from ..support.observing import close, vectors
from ..support.pipelines import PATHS, TEXTS, build
from ..support.steps import adam, reload, train

pytestmark = pytest.mark.parametrize("device", ["cpu", *["cuda:0"][: torch.cuda.device_count()]])


@pytest.fixture
def on_device(device):
    """A context in which spaCy uses the device."""

    @contextmanager
    def using():
        if device != "cpu":
            spacy.require_gpu()
        try:
            yield
        finally:
            spacy.require_cpu()

    return using()


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1), ("fp16", 0.02)]
)
@pytest.mark.parametrize("learn", [False, True])
def test_the_runtime_equals_that_of_transformers(device, bert, precision, tolerance, learn):
    config, tensors = Checkpoint(bert).read()
    lengths = [17, 9, 9, 2]
    ids = numpy.random.randint(config.n_pieces, size=sum(lengths))
    d_output = torch.randn(len(ids), config.width) / 10
    theirs = AutoModel.from_pretrained(bert)
    windows = torch.from_numpy(ids).split(lengths)
    expected = torch.cat([theirs(window[None]).last_hidden_state[0] for window in windows])

    weights = {name: Weight(tensor) for name, tensor in tensors.items()}
    options = Options(precision=precision, dropout=0.0)
    runtime = Encoder(config, weights, options, device).torch_runtime
    (output,) = runtime.run(ids, lengths, None, FROM_IDS, [config.n_layers], train=learn)
    assert close(output.detach().float().cpu(), expected.detach(), tolerance)
    if learn:
        gradients = {}
        runtime.backward([(output, d_output.to(device))], gradients)
        expected.backward(d_output)
        their_gradient = theirs.encoder.layer[0].output.dense.weight.grad
        assert close(gradients["layers.0.ffn.output.weight"].cpu(), their_gradient, tolerance)


@pytest.mark.cpu
@pytest.mark.parametrize("replaced", [False, True])
def test_a_pipeline_that_trained_on_the_device_runs_on_the_cpu(on_device, bert, replaced, tmp_path):
    with on_device:
        nlp = build(bert, ["tagger", "parser"], precision="auto")
        if replaced:
            nlp.replace_listeners("transformer", "tagger", PATHS)
        losses = train(nlp, 4)
        layer = nlp.get_pipe("tagger").model.get_ref("tok2vec")
        expected = numpy.concatenate(list(map(to_numpy, layer.predict(list(nlp.pipe(TEXTS))))))
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert close(vectors(reload(nlp, tmp_path)), expected, 0.1)


def test_our_heads_learn_on_the_device_and_say_the_same_on_the_cpu(on_device, bert, tmp_path):
    with on_device:
        nlp = with_heads(bert)
        first, *_, last = train(nlp, 12, adam(0.005))
        nlp.evaluate(examples(nlp))  # This fits the temperatures.
        labels, scores = labels_and_scores(nlp, TEXTS[:2])
        nlp.to_disk(tmp_path)
    assert all(last[name] < first[name] for name in HEADS)
    on_cpu = labels_and_scores(spacy.load(tmp_path), TEXTS[:2])
    assert on_cpu == (labels, pytest.approx(scores, abs=0.02))


def features(nlp, head):
    (listener,) = listeners_of(nlp.get_pipe(head))
    return to_numpy(listener.outer.predict([nlp(TEXTS[0])])[0])


def test_a_head_that_sits_out_on_the_device_keeps_its_encoder(on_device, bert, tmp_path):
    with on_device:
        nlp = with_heads(bert, ["tagger", "parser"])
        train(nlp)
        before = features(nlp, "tagger")
        train(nlp, exclude=["tagger"])
        assert close(features(nlp, "tagger"), before, 1e-3)
        assert not close(features(nlp, "parser"), before, 1e-2)
        nlp.to_disk(tmp_path)
    assert close(features(spacy.load(tmp_path), "tagger"), before, 1e-2)


@pytest.mark.parametrize("stand_in", [False, True])
def test_adapters_merge_on_the_device_and_train_on(on_device, bert, stand_in, request):
    if stand_in:
        request.getfixturevalue("gpu")
    with on_device:
        nlp = build(bert, ["tagger", "morphologizer"], frozen=True)
        shared, sgd = features(nlp, "morphologizer"), adam(use_averages=True)
        replace_listeners(nlp, "tagger", lora_rank=2, frozen=False)
        train(nlp, 3, sgd)
        adapted = features(nlp, "tagger")
        configure(nlp, "tagger", lora_rank=None)
        assert close(features(nlp, "tagger"), adapted, 1e-3) and not close(adapted, shared, 1e-2)
        train(nlp, 1, sgd)
        assert not close(features(nlp, "tagger"), adapted, 1e-2)
        assert close(features(nlp, "morphologizer"), shared)


def test_the_benchmark_of_gpu_check_gives_the_peers_time_over_ours(device, monkeypatch):
    """On this clock, a pass of ours takes one second, and one of the peer's three."""
    clock = [0]

    def takes(seconds, function):
        def timed(*arguments, **options):
            clock[0] += seconds
            return function(*arguments, **options)

        return timed

    monkeypatch.setattr(TorchRuntime, "run", takes(1, TorchRuntime.run))
    monkeypatch.setattr(RobertaModel, "forward", takes(3, RobertaModel.forward))
    monkeypatch.setattr(benchmark, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    found = benchmark.compare(device, width=64, n_layers=1, n_windows=4)
    assert found == {"prediction": 3, "training": 3}
