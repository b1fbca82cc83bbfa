"""Time this plugin and its peers in turns."""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

from spacy_listeners.encoder.devices import has_bf16

from .measure import ROOT, in_turns
from .report import machine, table

OURS = "spacy-listeners"
PYTHONS = {
    OURS: sys.executable,
    "spacy-transformers": sys.executable,
    "spacy-curated-transformers": ROOT / ".venv-curated/bin/python",
}
PEERS = list(PYTHONS)[1:]
ROBERTA, MINILM = "FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"
PEER_BATCH_SIZES = (4, 16, 64)
TRIED = {"sentences": 128, "documents": 20}
"""How many texts choose a peer's batch size."""
BF16 = has_bf16("cpu")


@contextmanager
def contenders(checkpoint, variants):
    """A function for each contender, which runs a workload in its process and waits for it."""

    def ask(process, *request):
        print(json.dumps(request), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    plugins = {name: (OURS, settings) for name, settings in variants.items()}
    plugins |= {peer: (peer, {}) for peer in PEERS}
    with ExitStack() as stack:
        asks = {}
        for name, (plugin, settings) in plugins.items():
            arguments = json.dumps([plugin, checkpoint, settings])
            command = [PYTHONS[plugin], "-m", "benchmarks.contender", arguments]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
            asks[name] = partial(ask, process)
        for each in asks.values():
            each("is_ready")  # Nothing is timed until all are ready.
        yield asks


def best_batch_size(ask, workload):
    """A peer's fastest, tried on a part of the workload."""
    return max(PEER_BATCH_SIZES, key=lambda size: ask("pipe", workload, size, TRIED[workload]))


def measure(checkpoint, n_rounds):
    """For each column, each contender's figure."""
    floats = ["fp32", "bf16"] if BF16 else ["fp32"]
    variants = {name: {"precision": name} for name in [*floats, "int8"]}
    columns = {}
    with contenders(checkpoint, variants) as asks:
        for workload in ("sentences", "documents"):
            sizes = {peer: best_batch_size(asks[peer], workload) for peer in PEERS}
            jobs = {name: partial(asks[name], "pipe", workload, sizes.get(name)) for name in asks}
            columns[workload] = in_turns(jobs, n_rounds)
        columns["latency"] = in_turns({n: partial(asks[n], "latency") for n in asks}, n_rounds)
    with contenders(checkpoint, {name: variants[name] for name in floats}) as asks:
        jobs = {name: partial(ask, "training") for name, ask in asks.items()}
        in_turns(jobs, 1)  # The first step allocates the optimizer's state.
        columns["training"] = in_turns(jobs, n_rounds)
        return columns, {name: ask("peak_mib") for name, ask in asks.items()}


def rows_of(checkpoint, columns, peaks):
    """The better peer's figures, and then each of ours as a ratio to them."""
    best = {key: max(speeds[peer] for peer in PEERS) for key, speeds in columns.items()}
    peak = min(peaks[peer] for peer in PEERS)
    figures = [f"{1000 / x:.0f} ms" if key == "latency" else f"{x:,.0f}" for key, x in best.items()]
    yield [f"**{checkpoint.split('/')[-1]}**, peer", *figures, f"{peak:,.0f} MiB"]
    for name in (name for name in columns["documents"] if name not in PEERS):
        ratios = [f"{x[name] / best[key]:.1f}×" if name in x else "" for key, x in columns.items()]
        yield [name, *ratios, f"{peaks[name] / peak:.2f}×" if name in peaks else ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="*", default=[ROBERTA, MINILM])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rows = [row for each in args.checkpoints for row in rows_of(each, *measure(each, args.rounds))]
    header = ["", "Sentences", "Documents", "Latency", "Training", "Training's peak"]
    print(f"{table(header, rows)}\n\n{machine()} Rounds: {args.rounds}.")
