"""The native runtime beside its peers, each pair in turns in one run.

It times fp32 beside torch, int8 beside other runtimes, also with both held to AVX2, and the start
of a process without torch beside a blank pipeline. Run it under `taskset -c 0`. It needs the assets
of `project.yml`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from spacy_listeners.encoder.options import Options
from spacy_listeners.encoder.runtimes.native import NativeRuntime
from spacy_listeners.encoder.runtimes.on_torch import TorchRuntime
from spacy_listeners.files import megabytes

from . import encoders
from .measure import ROOT, in_new_process, in_turns
from .report import machine, publish, table

ENVIRONMENT = ROOT / "training/serving"
ONLY_AVX2 = {
    "SPACY_LISTENERS_KERNEL": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
HELD_TO_AVX2 = ("CTranslate2", "OpenVINO")
"""The peers that obey those variables. ONNX Runtime has no such setting."""
PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], flush=True)"
STARTS = {
    "ours": "import spacy, sys; spacy.load(sys.argv[1])('We left Lisbon on Monday.')",
    "blank": "import spacy; spacy.blank('en')",
}


def beside_torch(checkpoint, n_rounds):
    config, weights = encoders.read_encoder(checkpoint)
    ratios = []
    runtimes = {
        "ours": NativeRuntime(config, weights, "fp32"),
        "torch": TorchRuntime(config, weights, Options(precision="fp32"), "cpu", []),
    }
    runs = {name: partial(encoders.run_ours, each) for name, each in runtimes.items()}
    for windows in encoders.read_windows(checkpoint).values():
        for run in runs.values():
            run(windows[:4])
        jobs = {name: partial(encoders.speed, run, windows) for name, run in runs.items()}
        ours, theirs = in_turns(jobs, n_rounds).values()
        ratios.append(ours / theirs)
    return {"torch": ratios}


def plain_python():
    """A Python without torch, which Thinc would import. It finds this package in the checkout."""
    if not ENVIRONMENT.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([ENVIRONMENT / "bin/pip", "install", "--quiet", ROOT], check=True)
        subprocess.run([ENVIRONMENT / "bin/pip", "uninstall", "-qy", "spacy-listeners"], check=True)
    return ENVIRONMENT / "bin/python"


def first_result(python, code, pipeline):
    """The seconds that a new process takes to run the code, and its peak MiB."""
    began = time.perf_counter()
    command = [python, "-c", f"{code}; {PEAK}", pipeline]
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has bytecode.
    with subprocess.Popen(command, cwd=ROOT, env=cached, stdout=subprocess.PIPE) as process:
        peak = int(process.stdout.readline()) / 1024
        return time.perf_counter() - began, peak


def beside_blank(pipeline, n_rounds=7):
    python = plain_python()
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "int8")
        compact = ["listeners", "compact", Path(pipeline).absolute(), small, "--precision", "int8"]
        subprocess.run([python, "-m", "spacy", *compact], cwd=ROOT, check=True, capture_output=True)
        rounds = [
            [first_result(python, code, small) for code in STARTS.values()] for _ in range(n_rounds)
        ]
        size = megabytes(small)
    ours, blank = (median(each[i][0] for each in rounds) for i in (0, 1))
    return (
        f"A new process gives its first result from {size:.0f} MB in int8 in {ours / blank:.2f} "
        f"times the time of a blank pipeline, and in {rounds[-1][0][1]:.0f} MiB."
    )


def rows_of(title, compare, args, *more):
    """A row for each peer. It runs in a new process, since libraries read settings only once."""
    found = [in_new_process(compare, each, args.rounds, *more) for each in args.checkpoints]
    for peer in found[0]:
        cells = (" / ".join(f"{ratio:.2f}×" for ratio in each[peer]) for each in found)
        yield [f"{title}, to {peer}", *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipeline", default="training/shared/model-best", help="One on MiniLM")
    parser.add_argument("--checkpoints", nargs="*", default=encoders.CHECKPOINTS)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    start = beside_blank(args.pipeline)
    rows = [*rows_of("fp32", beside_torch, args), *rows_of("int8", encoders.measure, args)]
    os.environ.update(ONLY_AVX2)
    rows += rows_of("int8 with AVX2", encoders.measure, args, HELD_TO_AVX2)
    header = ["Sentences / documents", *(each.split("/")[-1] for each in args.checkpoints)]
    publish("serving", f"{table(header, rows)}\n\n{start} {machine()}")
