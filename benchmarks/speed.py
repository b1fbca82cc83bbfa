"""Time this plugin and its peers in turns, and write the results and the docs' tables."""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import torch

from spacy_listeners.encoder.modules.kernels import NO_ACTIVATION, make_kernel
from spacy_listeners.encoder.precision import has_bf16
from spacy_listeners.native.extension import kernel_name

from .report import RESULTS, write_tables

ROOT = Path(__file__).parent.parent
OURS = "spacy-listeners"
PYTHONS = {
    OURS: sys.executable,
    "spacy-transformers": sys.executable,
    "spacy-curated-transformers": ROOT / ".venv-curated/bin/python",
}
PEERS = list(PYTHONS)[1:]
ROBERTA, MINILM = "FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"
PEER_BATCH_SIZES = (4, 16, 64)
VECTORS = torch.backends.cpu.get_cpu_capability()
BF16 = has_bf16("cpu") and VECTORS != "AVX2"  # A CPU that is held to AVX2 still reports bf16.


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
            each("describe")  # Nothing is timed until all are ready.
        yield asks


def in_turns(jobs, n_rounds):
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(n_rounds)]
    runs = {name: [each[name] for each in rounds] for name in jobs}
    return {name: {"median": median(v), "min": min(v), "max": max(v)} for name, v in runs.items()}


def matmul_limit():
    """The best fp32 rate of any of our kernels on a large product, in FLOP/s."""
    x, weight, bias = torch.randn(2048, 3072), torch.randn(768, 3072), torch.randn(768)
    kernel = make_kernel(weight, "fp32")
    seconds = []
    for multiply in [lambda: kernel(x, bias, NO_ACTIVATION), lambda: x @ weight.T] * 15:
        start = time.perf_counter()
        multiply()
        seconds.append(time.perf_counter() - start)
    return 2 * x.numel() * len(weight) / min(seconds)


def measure(checkpoint, n_rounds):
    floats = ["fp32", "bf16"] if BF16 else ["fp32"]
    variants = {name: {"precision": name} for name in [*floats, "int8"]}
    # The peers' windows hold 128 tokens and overlap by 32. On EWT, a token is 1.1 pieces.
    variants["fp32, the peers' windows"] = {"precision": "fp32", "window": 143, "overlap": 35}
    variants["fp32, batch_size 4"] = {"precision": "fp32"}
    speeds, extras = {}, {"batch_sizes": {}, "flops_per_word": {}}
    with contenders(checkpoint, variants) as asks:
        extras["versions"] = {name: asks[name]("describe") for name in ["fp32", *PEERS]}
        for workload in ("sentences", "documents"):
            sizes = {"fp32, batch_size 4": 4} | {
                peer: max(PEER_BATCH_SIZES, key=partial(asks[peer], "pipe", workload))
                for peer in PEERS
            }
            jobs = {
                name: partial(ask, "pipe", workload, sizes.get(name))
                for name, ask in asks.items()
                if workload == "documents" or "windows" not in name  # A sentence fits any window.
            }
            speeds[workload] = in_turns(jobs, n_rounds)
            extras["batch_sizes"][workload] = sizes
            extras["flops_per_word"][workload] = asks["fp32"]("flops_per_word", workload)
        jobs = {name: partial(ask, "latency") for name, ask in asks.items() if "," not in name}
        speeds["latency"] = in_turns(jobs, n_rounds)
    if checkpoint == MINILM:  # In new processes, which have no freed memory to reuse.
        with contenders(checkpoint, dict.fromkeys(["fp32", "no parser"], variants["fp32"])) as asks:
            extras["long_document_mib"] = {
                name: ask("long_document_mib", ["parser"] if name == "no parser" else [])
                for name, ask in asks.items()
            }
    with contenders(checkpoint, {name: variants[name] for name in floats}) as asks:
        jobs = {name: partial(ask, "training") for name, ask in asks.items()}
        in_turns(jobs, 1)  # The first step allocates the optimizer's state.
        speeds["training"] = in_turns(jobs, n_rounds + 2)
        extras["training_peak_mib"] = {name: ask("peak_mib") for name, ask in asks.items()}
    return {"speeds": speeds, **extras}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="*", default=[MINILM, ROBERTA])
    parser.add_argument("--rounds", type=int, default=3)
    model_name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    parser.add_argument("--cpu", default=model_name, help="The results replace those of this name")
    arguments = parser.parse_args()
    results = json.loads(RESULTS.read_bytes())
    results[arguments.cpu] = {
        "cpu": {
            "threads": torch.get_num_threads(),
            "vectors": VECTORS,
            "bf16": BF16,
            "vnni": "vnni" in str(kernel_name()),
            "fp32_flops": matmul_limit(),
        },
        "encoders": {each: measure(each, arguments.rounds) for each in arguments.checkpoints},
    }
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    write_tables(results)
