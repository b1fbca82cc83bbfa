"""Train the text classifier and the entity tagger from `listeners init --train`, and score them.

python -m benchmarks.heads banking77 train.csv [--rows 1500]
python -m benchmarks.heads onestop onestop.jsonl
python -m benchmarks.heads entities train.spacy dev.spacy --steps 400
"""

import argparse
import csv
import random
import time
from pathlib import Path

import numpy
import spacy
import srsly
from spacy.cli.train import train

from spacy_listeners.cli import app
from spacy_listeners.commands.evaluate.categories import calibration
from spacy_listeners.training.readers import make_corpus

from .evaluate import report_of

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"


def banking77(path):
    """Each text, its label and whether it is for development: every tenth row is."""
    with path.open(encoding="utf8", newline="") as stream:
        rows = csv.DictReader(stream)
        return [(row["text"], row["category"], i % 10 == 9) for i, row in enumerate(rows)]


def onestop(path):
    """Likewise. Every fifth article is for development, at both its levels."""
    rows = list(srsly.read_jsonl(path))
    held_out = set(sorted({row["article"].strip() for row in rows})[4::5])
    return [(row["text"], row["level"], row["article"].strip() in held_out) for row in rows]


def write_corpora(rows, folder):
    paths = folder / "train.csv", folder / "dev.csv"
    for is_dev, path in enumerate(paths):
        with path.open("w", encoding="utf8", newline="") as stream:
            part = (row[:2] for row in rows if row[2] == is_dev)
            csv.writer(stream).writerows([("text", "label"), *part])
    return paths


def judged(nlp, examples):
    """Each entity's or best category's score, and whether it is right."""
    docs = nlp.pipe(example.predicted.copy() for example in examples)
    for gold, doc in zip((example.reference for example in examples), docs, strict=True):
        entities = {(ent.start_char, ent.end_char, ent.label_) for ent in gold.ents}
        for ent in doc.ents:
            yield ent._.score, (ent.start_char, ent.end_char, ent.label_) in entities
        if doc.cats:
            best = max(doc.cats, key=doc.cats.get)
            yield doc.cats[best], gold.cats.get(best, 0)


def calibration_error(pairs):
    return calibration(*numpy.array(list(pairs)).T)["error"]


def print_calibration(nlp, head, examples):
    """Each half of the examples is scored with the temperature that the other half gives."""
    head.cfg["temperature"] = 1.0
    before, pairs = calibration_error(judged(nlp, examples)), []
    for half in (0, 1):
        head.calibrate(examples[half::2])
        pairs += judged(nlp, examples[1 - half :: 2])
    print(f"Calibration error {calibration_error(pairs):.3f}, from {before:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["banking77", "onestop", "entities"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=Path("training/heads"))
    parser.add_argument("--head", help="By default `init` chooses")
    parser.add_argument("--steps", help="By default `init` chooses")
    parser.add_argument("--rows", type=int, help="Train on a sample of the texts")
    args = parser.parse_args()
    folder = args.output / f"{args.task}-{args.head or args.rows or 'default'}"
    folder.mkdir(parents=True, exist_ok=True)
    if args.task == "entities":
        corpus, dev = args.paths
    else:
        read = banking77 if args.task == "banking77" else onestop
        rows = read(*args.paths)
        if args.rows:
            sample = random.Random(0).sample([row for row in rows if not row[2]], args.rows)
            rows = sample + [row for row in rows if row[2]]
        corpus, dev = write_corpora(rows, folder)

    config = folder / "config.cfg"
    options = ["--checkpoint", CHECKPOINT, "--train", str(corpus), "--force"]
    options += ["--pipeline", args.head] if args.head else []
    options += ["--steps", args.steps] if args.steps else []
    app(["init", str(config), *options], standalone_mode=False)
    start = time.process_time()
    train(config, folder, overrides={"paths.dev": str(dev)})
    print(f"Training took {time.process_time() - start:.0f} s of CPU time")

    # The last model, because the best is chosen on the same documents that it is scored on.
    nlp = spacy.load(folder / "model-last")
    head = nlp.pipe_names[-1]
    scores = report_of(folder / "model-last", dev, nlp)["scores"]
    size = sum(file.stat().st_size for file in (folder / "model-last" / head).iterdir())
    print(f"The {head} takes {size:,} bytes")
    if args.task == "entities":
        print(", ".join(f"{name} {scores[name]:.1%}" for name in ("ents_p", "ents_r", "ents_f")))
    else:
        print(f"Accuracy {scores['cats_accuracy']:.1%}")
    print_calibration(
        nlp, nlp.get_pipe(head), list(make_corpus(part="dev", train=None, dev=dev)(nlp))
    )


if __name__ == "__main__":
    main()
