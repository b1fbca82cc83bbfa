"""Time the encoder alone in int8 beside other runtimes, in turns on the same windows.

Run it under `taskset -c 0`, since the peers get one thread.
"""

import argparse
import tempfile
import time
from functools import partial

import numpy
from tokenizers import Tokenizer

from spacy_listeners.encoder.checkpoint import Checkpoint
from spacy_listeners.encoder.runtimes.native import NativeRuntime
from spacy_listeners.encoder.runtimes.runtime import FROM_IDS
from spacy_listeners.encoder.weights.weight import Weight

from .measure import in_turns, read_workloads
from .runtimes import PEERS

CHECKPOINTS = ("sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base")
OURS = "spacy-listeners"
WINDOW, OVERLAP, PIECE_BUDGET = 256, 32, 2048
PEER_BUDGETS = (64, 128, 256, 512, 1024)


def read_windows(checkpoint):
    """The texts of the pipeline's benchmark, as windows of piece ids."""
    texts = read_workloads()
    del texts["all"]
    tokenizer = Tokenizer.from_file(str(Checkpoint(checkpoint).find("tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(WINDOW, stride=OVERLAP)
    return {
        name: [part.ids for e in map(tokenizer.encode, each) for part in (e, *e.overflowing)]
        for name, each in texts.items()
    }


def batches(windows, budget):
    """The longest first, so that the peer pads little, and up to `budget` pieces at a time."""
    result = [[]]
    for window in sorted(windows, key=len, reverse=True):
        if result[-1] and sum(map(len, result[-1])) + len(window) > budget:
            result.append([])
        result[-1].append(window)
    return result


def run_ours(runtime, windows):
    stops = [getattr(runtime, "network", runtime).config.n_layers]
    return [
        runtime.run(numpy.concatenate(batch), list(map(len, batch)), None, FROM_IDS, stops)[0]
        for batch in batches(windows, PIECE_BUDGET)
    ]


def run_peer(run, budget, windows):
    return list(map(run, batches(windows, budget)))


def speed(run, windows):
    """Pieces a second."""
    start = time.perf_counter()
    run(windows)
    return sum(map(len, windows)) / (time.perf_counter() - start)


def at_best_budget(run, windows):
    """The peer with the size of batch that is fastest on a part of the windows."""
    tries = [partial(run_peer, run, budget) for budget in PEER_BUDGETS]
    tries[0](windows[:4])
    return max(tries, key=lambda each: speed(each, windows[::6]))


def read_encoder(checkpoint):
    config, tensors = Checkpoint(checkpoint).read()
    return config, {name: Weight(tensor) for name, tensor in tensors.items()}


def measure(checkpoint, n_rounds, names=tuple(PEERS)):
    """For each peer, our speed as a ratio to its speed: on sentences, and on documents."""
    ours = partial(run_ours, NativeRuntime(*read_encoder(checkpoint), "int8"))
    workloads, ratios = read_windows(checkpoint), {name: [] for name in names}
    samples = batches(workloads["sentences"][:64], WINDOW)
    with tempfile.TemporaryDirectory() as folder:
        peers = {name: PEERS[name](checkpoint, folder, samples) for name in names}
    for windows in workloads.values():
        ours(windows[:4])
        runs = {OURS: ours} | {name: at_best_budget(run, windows) for name, run in peers.items()}
        speeds = in_turns({name: partial(speed, runs[name], windows) for name in runs}, n_rounds)
        print(checkpoint, "pieces a second:", {name: round(x) for name, x in speeds.items()})
        for name in names:
            ratios[name].append(speeds[OURS] / speeds[name])
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="*", default=CHECKPOINTS)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for checkpoint in args.checkpoints:
        print(measure(checkpoint, args.rounds))
