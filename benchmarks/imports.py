"""Train a pipeline with each peer, import it, and compare the two on EWT dev."""

import json
import subprocess
import sys
import tempfile

from .speed import MINILM, PEERS, PYTHONS, ROOT

N_STEPS = 60
DEV = "corpus/en_ewt-ud-dev.spacy"


def run(*command, **options):
    subprocess.run(command, cwd=ROOT, check=True, text=True, **options)


for peer in PEERS:
    old = ROOT / "training" / peer
    if not old.exists():
        request = json.dumps(["train_and_save", N_STEPS, str(old)])
        run(
            PYTHONS[peer],
            "-m",
            "benchmarks.contender",
            json.dumps([peer, MINILM, {}]),
            input=request,
        )
    for precision in sys.argv[1:] or ["fp32", "auto"]:
        print(f"\n{peer}, {precision}", flush=True)
        with tempfile.TemporaryDirectory() as new:
            options = ["--check", DEV, "--python", PYTHONS[peer], "--precision", precision]
            run(sys.executable, "-m", "spacy", "listeners", "import", old, new, *options)
