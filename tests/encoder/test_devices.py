"""Each device gives the CPU's results. The bodies run on the CPU too, so they cannot go stale.

`make gpu-check` runs these where there is a GPU.
"""

import numpy
import pytest
import spacy
import torch
from thinc.api import to_numpy

from benchmarks.device import compare
from spacy_listeners.encoder.checkpoint import Checkpoint
from spacy_listeners.encoder.encoder import Encoder
from spacy_listeners.encoder.options import Options
from spacy_listeners.encoder.runtimes.runtime import FROM_IDS
from spacy_listeners.weights.weight import Weight

from ..support.observing import close, vectors
from ..support.pipelines import PATHS, TEXTS, build
from ..support.steps import reload, train

pytestmark = pytest.mark.parametrize("device", ["cpu", *["cuda:0"][: torch.cuda.device_count()]])


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1), ("fp16", 0.02)]
)
@pytest.mark.parametrize("learn", [False, True])
def test_the_runtime_equals_that_of_transformers(device, bert, precision, tolerance, learn):
    from transformers import AutoModel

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


@pytest.mark.parametrize("replaced", [False, True])
def test_a_pipeline_that_trained_on_the_device_runs_on_the_cpu(device, bert, replaced, tmp_path):
    if device != "cpu":
        spacy.require_gpu()
    try:
        nlp = build(bert, ["tagger", "parser"], precision="auto")
        if replaced:
            nlp.replace_listeners("transformer", "tagger", PATHS)
        losses = train(nlp, 10)
        layer = nlp.get_pipe("tagger").model.get_ref("tok2vec")
        expected = numpy.concatenate(list(map(to_numpy, layer.predict(list(nlp.pipe(TEXTS))))))
    finally:
        spacy.require_cpu()
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert close(vectors(reload(nlp, tmp_path)), expected, 0.1)


def test_the_benchmark_of_gpu_check_runs(device):
    assert set(compare(device, width=64, n_layers=1, n_windows=4)) == {"prediction", "training"}
