"""The packed path on a GPU."""

import pytest
import spacy
import torch

from spacy_listeners.encoder.checkpoint import Checkpoint
from spacy_listeners.encoder.options import Options
from spacy_listeners.encoder.runtimes.encoder import Encoder
from spacy_listeners.encoder.weights.weight import Weight

from .util import PATHS, build, close, reload, train, vectors

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1)])
@pytest.mark.parametrize("train", [False, True])
def test_encoder_equals_the_cpus(bert, precision, tolerance, train):
    checkpoint = Checkpoint(bert)
    config = checkpoint.read_config()
    lengths = [17, 9, 9, 2]
    ids = torch.randint(config.n_pieces, (sum(lengths),))
    d_output = torch.randn(1, len(ids), config.width) / 10

    def run(device, precision):
        weights = {name: Weight(t) for name, t in checkpoint.read_tensors(config).items()}
        encoder = Encoder(config, weights, Options(precision=precision, dropout=0.0), device)
        output = encoder(ids.to(device), lengths, all_layers=False, train=train)
        if not train:
            return output.cpu()
        output.backward(d_output.to(device))
        return encoder.parameters["layers.0.mha.input.weight"].grad.cpu()

    expected = run(torch.device("cpu"), "fp32")
    assert close(run(torch.device("cuda"), precision), expected, tolerance)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_pipeline_trained_on_the_gpu_runs_on_the_cpu(bert, replaced, tmp_path):
    pytest.importorskip("cupy")
    spacy.require_gpu()
    try:
        nlp = build(bert, ["tagger", "parser"], precision="auto")
        if replaced:
            nlp.replace_listeners("transformer", "tagger", PATHS)
        losses = train(nlp, 10)
        expected = vectors(nlp).get()
    finally:
        spacy.require_cpu()
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert close(vectors(reload(nlp, tmp_path)), expected, 0.1)
