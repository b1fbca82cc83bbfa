"""Add an ner to the trained EWT pipeline in four ways, and print a table that compares them."""

import hashlib
import resource
import time

import spacy
from spacy.training import Corpus
from spacy.training.initialize import init_nlp
from spacy.training.loop import train

from .measure import in_new_process, resident_mib
from .report import table

BASE = "training/shared/model-best"
HEADS = ["tagger", "morphologizer", "parser"]
SETTINGS = "initialize.after_init.components"
FULL_RATE = {"learn_rate_factor": 0.1}
WAYS = {
    "shared": {SETTINGS: {"transformer": FULL_RATE}, "training.frozen_components": HEADS},
    "frozen": {SETTINGS: {}},
    "copy": {SETTINGS: {"ner": FULL_RATE}},
    "lora": {},
}


def run_training(overrides, folder):
    config = spacy.util.load_config("configs/add_ner.cfg")
    for key, value in overrides.items():
        spacy.util.set_dot_to_object(config, key, value)
    nlp = init_nlp(config)
    start = time.perf_counter()
    train(nlp)
    seconds = time.perf_counter() - start
    nlp.to_disk(folder)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def evaluate(folder):
    nlp = spacy.load(folder)
    resident = resident_mib(nlp)
    ner = nlp.evaluate(Corpus("corpus/wnut17-dev.spacy")(nlp)).get("ents_f")
    examples = list(Corpus("corpus/en_ewt-ud-dev.spacy")(nlp))
    scores = nlp.evaluate(examples)
    digest = hashlib.sha256()
    start, n_words = time.perf_counter(), 0
    for doc in nlp.pipe(example.text for example in examples):
        n_words += len(doc)
        digest.update(doc.tensor.tobytes() + doc.to_array(["HEAD", "DEP"]).tobytes())
    speed = n_words / (time.perf_counter() - start)
    return ner, scores["dep_las"], digest.hexdigest(), *resident, speed


if __name__ == "__main__":
    _, las, parses, *costs = in_new_process(evaluate, BASE)
    rows = [["no ner", "", f"{100 * las:.2f}", "", "", "", *(f"{x:,.0f}" for x in costs)]]
    for way, overrides in WAYS.items():
        folder = f"training/ner-{way}"
        seconds, peak = in_new_process(run_training, overrides, folder)
        ner, las, digest, *costs = in_new_process(evaluate, folder)
        scores = [f"{100 * ner:.1f}", f"{100 * las:.2f}", "yes" if digest == parses else "no"]
        rows.append([way, *scores, *(f"{x:,.0f}" for x in (seconds, peak, *costs))])
    header = ["", "ner F", "LAS", "Parses identical", "Training, s", "Training peak, MiB"]
    print(table([*header, "Loaded, MiB", "In use, MiB", "Words/s"], rows))
