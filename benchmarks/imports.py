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


def trained_with(plugin, n_steps, seed=0):
    """The folder and the scores of `configs/ewt.cfg` on a plugin. An earlier run is reused."""
    folder = ROOT / "training" / f"{plugin}-{n_steps}-steps-seed-{seed}"
    if not (folder / "model-best").exists():
        config = make_config(plugin, MINILM, {})
        config["paths"].update(train=TRAIN, dev=DEV)
        config["system"]["seed"] = seed
        config["training"].update(max_steps=n_steps, eval_frequency=n_steps)
        folder.mkdir(parents=True, exist_ok=True)
        config.to_disk(folder / "config.cfg")
        spacy(PYTHONS[plugin], "train", folder / "config.cfg", "--output", folder)
    scores = json.loads((folder / "model-last/meta.json").read_bytes())["performance"]
    return folder / "model-last", f"tag {scores['tag_acc']:.2%}, LAS {scores['dep_las']:.2%}"


if __name__ == "__main__":
    for peer in PEERS:
        old, scores = trained_with(peer, N_STEPS)
        # Agreement means little if the original gives every token the same label.
        print(f"\n{peer}: {scores}", flush=True)
        for precision in sys.argv[1:] or ["fp32"]:
            with tempfile.TemporaryDirectory() as new:
                options = ["--check", DEV, "--python", PYTHONS[peer], "--precision", precision]
                spacy(sys.executable, "listeners", "import", old, new, *options)
