"""Train the text classifier and the entity tagger from `listeners init --train`, and score them.

python -m benchmarks.heads banking77 train.csv
python -m benchmarks.heads onestop onestop.jsonl
python -m benchmarks.heads entities train.spacy dev.spacy --head entity_tagger --steps 400
"""

import argparse
import csv
import itertools
import time
from pathlib import Path

import spacy
import srsly
from spacy.cli.train import train
from spacy.tokens import DocBin
from spacy.training import Corpus

from spacy_listeners.cli import app

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
BANDS = [0, 0.3, 0.5, 0.7, 0.9, 0.99, 1.01]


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
    nlp = spacy.blank("en")
    labels = sorted({label for _, label, _ in rows})
    parts = DocBin(), DocBin()
    for text, label, is_dev in rows:
        doc = nlp(text)
        doc.cats = {each: float(each == label) for each in labels}
        parts[is_dev].add(doc)
    paths = folder / "train.spacy", folder / "dev.spacy"
    for part, path in zip(parts, paths, strict=True):
        part.to_disk(path)
    return paths


def print_bands(nlp, dev):
    """The precision of the entities in each band of scores."""
    examples = list(Corpus(dev)(nlp))
    found = []
    for example, doc in zip(examples, nlp.pipe(each.predicted for each in examples), strict=True):
        gold = {(ent.start_char, ent.end_char, ent.label_) for ent in example.reference.ents}
        for ent in doc.ents:
            found.append((ent._.score, (ent.start_char, ent.end_char, ent.label_) in gold))
    for low, high in itertools.pairwise(BANDS):
        if band := [right for score, right in found if low <= score < high]:
            print(
                f"{low} to {min(high, 1)}: {len(band)} entities, {sum(band) / len(band):.1%} right"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["banking77", "onestop", "entities"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=Path("training/heads"))
    parser.add_argument("--head", help="By default `init` chooses")
    parser.add_argument("--steps", help="By default `init` chooses")
    args = parser.parse_args()
    folder = args.output / f"{args.task}-{args.head or 'default'}"
    folder.mkdir(parents=True, exist_ok=True)
    if args.task == "entities":
        corpus, dev = args.paths
    else:
        read = banking77 if args.task == "banking77" else onestop
        corpus, dev = write_corpora(read(*args.paths), folder)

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
    scores = nlp.evaluate(Corpus(dev)(nlp))
    size = sum(file.stat().st_size for file in (folder / "model-last" / head).iterdir())
    print(f"The {head} takes {size:,} bytes")
    if args.task == "entities":
        print(", ".join(f"{name} {scores[name]:.1%}" for name in ("ents_p", "ents_r", "ents_f")))
    else:
        print(f"Accuracy {scores['cats_micro_f']:.1%}")
    if head == "entity_tagger":
        print_bands(nlp, dev)


if __name__ == "__main__":
    main()
