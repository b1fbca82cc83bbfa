"""A short, offline timing of a roberta-base-sized encoder with random weights, on a GPU if any.

The peer is the same network in `transformers`, on padded batches of the same windows.
"""

import argparse
import time
from statistics import median

import numpy
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from spacy_listeners.encoder.encoder import Encoder
from spacy_listeners.encoder.families import make_config
from spacy_listeners.encoder.options import Options
from spacy_listeners.encoder.runtimes.networks import random_tensors
from spacy_listeners.encoder.runtimes.runtime import FROM_IDS
from spacy_listeners.encoder.weights.weight import Weight


def compare(device, width, n_layers, n_windows):
    """Our speed as a multiple of the peer's, in prediction and in a forward and backward pass."""
    sizes = {"width": width, "intermediate_width": 4 * width, "n_heads": width // 64}
    config = make_config("roberta", n_layers=n_layers, n_pieces=1000, **sizes)
    weights = {name: Weight(tensor) for name, tensor in random_tensors(config).items()}
    encoder = Encoder(config, weights, Options(), device)
    theirs = transformers.RobertaModel(transformers.RobertaConfig(**config.hf)).to(device)
    generator = numpy.random.default_rng(0)
    lengths = sorted(generator.integers(8, 56, n_windows).tolist(), reverse=True)
    ids = generator.integers(5, 1000, sum(lengths))
    padded = pad_sequence(torch.from_numpy(ids).split(lengths), True, 1).to(device)

    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(encoder.precision)

    def ours(train):
        runtime = encoder.torch_runtime
        (states,) = runtime.run(ids, lengths, None, FROM_IDS, [n_layers], train=train)
        if train:
            runtime.backward([(states, torch.ones_like(states))], {})

    def peer(train):
        theirs.train(train).zero_grad()
        mixed = torch.autocast(padded.device.type, half, bool(half))
        with torch.set_grad_enabled(train), mixed:
            states = theirs(padded, attention_mask=padded != 1).last_hidden_state
        if train:
            states.sum().backward()

    def seconds(function, train):
        start = time.perf_counter()
        function(train)
        if device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def ratio(train):
        return median([seconds(peer, train) / seconds(ours, train) for _ in range(4)][1:])

    return {"prediction": ratio(False), "training": ratio(True)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    device = parser.parse_args().device
    if device != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. Install its CUDA build, or pass --device cpu.")
    print("CPU" if device == "cpu" else torch.cuda.get_device_name(device))
    for name, ratio in compare(device, 768, 12, 64).items():
        print(f"{name}: {ratio:.2f}× transformers")
