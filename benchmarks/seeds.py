"""Train the recipe of `configs/ewt.cfg` with one plugin for each seed, and print its scores."""

import argparse
import json

from .contender import make_config
from .imports import DEV, TRAIN, spacy
from .speed import MINILM, PYTHONS, ROOT

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", choices=PYTHONS)
    parser.add_argument("seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        folder = ROOT / "training" / f"{arguments.plugin}-{seed}"
        config = make_config(arguments.plugin, MINILM, {})
        config["paths"].update(train=TRAIN, dev=DEV)
        config["system"]["seed"] = seed
        config["training"]["eval_frequency"] = config["training"]["max_steps"]
        folder.mkdir(parents=True, exist_ok=True)
        config.to_disk(folder / "config.cfg")
        spacy(PYTHONS[arguments.plugin], "train", folder / "config.cfg", "--output", folder)
        scores = json.loads((folder / "model-last/meta.json").read_bytes())["performance"]
        print(f"Seed {seed}: tag {scores['tag_acc']:.2%}, LAS {scores['dep_las']:.2%}", flush=True)
