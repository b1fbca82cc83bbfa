"""Train the recipe of `configs/ewt.cfg` with one plugin for each seed, and print its scores."""

import argparse

from .imports import trained_with
from .speed import PYTHONS

N_STEPS = 600

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", choices=PYTHONS)
    parser.add_argument("seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        _, scores = trained_with(arguments.plugin, N_STEPS, seed)
        print(f"Seed {seed}: {scores}", flush=True)
