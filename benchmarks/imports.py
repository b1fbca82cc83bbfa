"""Train a pipeline with each peer, import it, and compare the two on EWT dev."""

import json
import subprocess
import sys
import tempfile

from .contender import make_config
from .speed import MINILM, PEERS, PYTHONS, ROOT

N_STEPS = 150
TRAIN, DEV = "corpus/en_ewt-ud-train.spacy", "corpus/en_ewt-ud-dev.spacy"


def spacy(python, *arguments):
    subprocess.run([python, "-m", "spacy", *arguments], cwd=ROOT, check=True)


def trained_with(peer):
    folder = ROOT / "training" / peer
    if not (folder / "model-best").exists():
        config = make_config(peer, MINILM, {})
        config["paths"].update(train=TRAIN, dev=DEV)
        config["training"].update(max_steps=N_STEPS, eval_frequency=N_STEPS)
        folder.mkdir(parents=True, exist_ok=True)
        config.to_disk(folder / "config.cfg")
        spacy(PYTHONS[peer], "train", folder / "config.cfg", "--output", folder)
    return folder / "model-last"


if __name__ == "__main__":
    for peer in PEERS:
        old = trained_with(peer)
        # Agreement means little if the original gives every token the same label.
        scores = json.loads((old / "meta.json").read_bytes())["performance"]
        print(f"\n{peer}: tag {scores['tag_acc']:.1%}, LAS {scores['dep_las']:.1%}", flush=True)
        for precision in sys.argv[1:] or ["fp32"]:
            with tempfile.TemporaryDirectory() as new:
                options = ["--check", DEV, "--python", PYTHONS[peer], "--precision", precision]
                spacy(sys.executable, "listeners", "import", old, new, *options)
