"""Time the encoder alone in int8, beside CTranslate2 in int8, in turns on the same windows."""

import argparse
import multiprocessing.pool
import tempfile
import time
from functools import partial
from itertools import product
from statistics import median

import ctranslate2
import numpy
import torch
from tokenizers import Tokenizer

from spacy_listeners.encoder.checkpoint import Checkpoint
from spacy_listeners.encoder.runtimes.native import NativeRuntime, thread_limit
from spacy_listeners.encoder.runtimes.runtime import FROM_IDS
from spacy_listeners.encoder.weights.weight import Weight

from .measure import in_turns, read_workloads

CHECKPOINTS = ("sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base")
OURS, PEER = "spacy-listeners", "CTranslate2"
WINDOW, OVERLAP, PIECE_BUDGET = 256, 32, 2048
PEER_BUDGETS = (64, 128, 256, 512, 1024, 2048)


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


def run_peer(encoder, budget, windows):
    """With several workers, the peer needs as many callers: its Python API blocks."""
    parts = batches(windows, budget)
    if encoder.num_encoders == 1:
        return list(map(encoder.forward_batch, parts))
    with multiprocessing.pool.ThreadPool(encoder.num_encoders) as pool:
        return pool.map(encoder.forward_batch, parts, chunksize=1)


def speed(run, windows):
    """Pieces a second."""
    start = time.perf_counter()
    run(windows)
    return sum(map(len, windows)) / (time.perf_counter() - start)


def latency(run, windows):
    """The median milliseconds for one window."""
    return median(1000 * len(window) / speed(run, [window]) for window in windows)


def served(run, requests, n_processes, seconds=1.5):
    """The pieces a second that so many processes serve between them, on the same cores."""

    def serve():
        start, n_pieces, i = time.perf_counter(), 0, 0
        while (elapsed := time.perf_counter() - start) < seconds:
            request, i = requests[i % len(requests)], i + 1
            run(request)
            n_pieces += sum(map(len, request))
        speeds.put(n_pieces / elapsed)

    context = multiprocessing.get_context("fork")
    speeds = context.SimpleQueue()
    processes = [context.Process(target=serve) for _ in range(n_processes)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return sum(speeds.get() for _ in processes)


def compare(runtime, peer_folder, workloads, n_rounds, throughput_only):
    ours, n_threads = partial(run_ours, runtime), thread_limit()
    make_peer = partial(ctranslate2.Encoder, str(peer_folder), compute_type="int8")
    peers = {
        "one worker": make_peer(inter_threads=1, intra_threads=n_threads),
        "a worker for each core": make_peer(inter_threads=n_threads, intra_threads=1),
    }
    # Loading the peer changes OpenMP's number of threads, which torch reports and ours follows.
    torch.set_num_threads(n_threads)
    tries = {
        f"{name}, {budget} pieces": partial(run_peer, peers[name], budget)
        for name, budget in product(peers, PEER_BUDGETS)
    }
    for run in (ours, *tries.values()):
        run(workloads["sentences"][:4])
    results = {"kernel": runtime.kernel.name, "threads": thread_limit()}
    for name, windows in workloads.items():
        best = max(tries, key=lambda each: speed(tries[each], windows[::4]))
        jobs = {OURS: partial(speed, ours, windows), PEER: partial(speed, tries[best], windows)}
        results[name] = in_turns(jobs, n_rounds) | {"peer's settings": best}
    if throughput_only:
        return results
    sentences = workloads["sentences"][:64]
    runs = {OURS: ours, PEER: partial(run_peer, peers["one worker"], WINDOW)}
    jobs = {name: partial(latency, run, sentences) for name, run in runs.items()}
    results["latency_ms"] = in_turns(jobs, n_rounds)
    return results | {"two_processes": share_cores(runtime, workloads, n_rounds)}


def share_cores(runtime, workloads, n_rounds):
    """What two processes serve together, as a ratio to one process."""
    sentences, results = workloads["sentences"], {}
    for name, requests in {
        "sentences": [[s] for s in sentences],
        "batches": [sentences[:64]],
    }.items():
        jobs = {n: partial(served, partial(run_ours, runtime), requests, n) for n in (1, 2)}
        speeds = in_turns(jobs, n_rounds)
        results[name] = speeds[2] / speeds[1]
    return results


def read_encoder(checkpoint):
    config, tensors = Checkpoint(checkpoint).read()
    return config, {name: Weight(tensor) for name, tensor in tensors.items()}


def measure(checkpoint, n_rounds, throughput_only=False):
    runtime = NativeRuntime(*read_encoder(checkpoint), "int8")
    with tempfile.TemporaryDirectory() as folder:
        converter = ctranslate2.converters.TransformersConverter(checkpoint)
        converter.convert(folder, quantization="int8", force=True)
        return compare(runtime, folder, read_windows(checkpoint), n_rounds, throughput_only)


def report(checkpoint, results):
    print(f"{checkpoint}, {results['kernel']}, {results['threads']} threads")
    for name in ("sentences", "documents"):
        ours, peer, settings = results[name].values()
        print(f"  {name}: {ours:,.0f} pieces/s, {ours / peer:.2f}x {PEER} ({settings})")
    if "latency_ms" not in results:
        return
    ours, peer = results["latency_ms"].values()
    print(f"  one sentence: {ours:.2f} ms, {PEER} {peer:.2f} ms")
    for name, ratio in results["two_processes"].items():
        print(f"  two processes, {name}: together {ratio:.2f}x one")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="*", default=CHECKPOINTS)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for checkpoint in args.checkpoints:
        report(checkpoint, measure(checkpoint, args.rounds))
