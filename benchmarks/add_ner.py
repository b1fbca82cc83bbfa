"""Add an ner to the trained EWT pipeline on each kind of copy, and compare accuracy with cost."""

import resource
import time
from pathlib import Path

import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import train

from spacy_listeners import load_head, save_head
from spacy_listeners.commands.inspect import describe

from .evaluate import report_of
from .measure import in_new_process
from .report import table

BASE = "training/stock/model-best"
TOP = {"learn_rate_factor": 0.3}
COPIES = {
    "frozen": {"frozen": True},
    "top1": {"frozen_layers": 5, **TOP},
    "top2": {"frozen_layers": 4, **TOP},
    "lora": {"lora_rank": 8},
    "full": {"learn_rate_factor": 0.1},
}


def run_training(settings, file):
    """CPU seconds and peak MiB."""
    config = spacy.util.load_config("configs/add_ner.cfg")
    config["initialize"]["after_init"]["components"] = {"ner": settings}
    nlp = init_nlp(config)
    start = time.process_time()
    train(nlp)
    seconds = time.process_time() - start
    save_head(nlp, "ner", file)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def evaluate(file):
    """The ner's F, and the passes that it adds to the base."""
    nlp = spacy.load(BASE, exclude=["tagger", "morphologizer", "parser"])
    load_head(nlp, file)
    scores = report_of(BASE, "corpus/wnut17-dev.spacy", nlp)["scores"]
    return scores["ents_f"], describe(nlp)["passes"] - 1


if __name__ == "__main__":
    rows = []
    for name, settings in COPIES.items():
        file = Path(f"training/heads/{name}.head")
        seconds, peak = in_new_process(run_training, settings, file)
        score, passes = in_new_process(evaluate, file)
        costs = (
            f"{passes:.2f}",
            f"{file.stat().st_size / 1e6:.1f}",
            f"{seconds:.0f}",
            f"{peak:,.0f}",
        )
        rows.append([name, f"{100 * score:.1f}", *costs])
    header = ["Copy", "F", "Added passes", "File, MB", "Training, CPU seconds", "Peak, MiB"]
    print(table(header, rows))
