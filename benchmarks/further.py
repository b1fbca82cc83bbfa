"""Train on most labels, then with `init --source` on a file with only the others."""

import argparse
import csv
from pathlib import Path

import spacy
from spacy.cli.train import train
from spacy.tokens import DocBin
from spacy.training import Example
from typer.main import get_command

from spacy_listeners.cli import app
from spacy_listeners.io.gold import read_gold

from .report import table

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def fit(folder, name, corpus, *options):
    """The best pipeline from the two commands. One that is in `folder` already is used again."""
    if not (best := folder / name / "model-best").exists():
        config = folder / f"{name}.cfg"
        arguments = "init", config, "--force", "--train", corpus, *options
        get_command(app).main(list(map(str, arguments)), standalone_mode=False)
        train(config, folder / name)
    return best


def before_and_after(folder, old, new, steps):
    options = ["--steps", steps] if steps else []
    first = fit(folder, "old", old, "--checkpoint", MINILM, *options)
    return {"Before": first, "After": fit(folder, "new", new, "--source", first, *options)}


def intents(folder, source, steps):
    """Every eleventh of Banking77's intents is new, and every tenth row is for scoring."""
    with source.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    late = list(dict.fromkeys(label for _, label in rows))[::11]
    for name, is_late in (("old", False), ("new", True)):
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            kept = (row for i, row in enumerate(rows) if i % 10 and (row[1] in late) == is_late)
            csv.writer(file).writerows([header, *kept])
    results, dev = [], rows[::10]
    for name, path in before_and_after(
        folder, folder / "old.csv", folder / "new.csv", steps
    ).items():
        right = {False: [], True: []}
        for doc, label in spacy.load(path).pipe(map(tuple, dev), as_tuples=True):
            right[label in late].append(max(doc.cats, key=doc.cats.get) == label)
        results.append([name, *(f"{sum(each) / len(each):.1%}" for each in right.values())])
    print(table(["Accuracy", "70 old intents", "7 new intents"], results))


def entities(folder, source, dev, steps, late="location"):
    """Two thirds of WNUT's sentences lack one label, and the other third has only that one."""
    nlp = spacy.blank("en")
    docs, gold = (
        [doc for _, each in read_gold(path, nlp) for doc in each] for path in (source, dev)
    )
    parts = {False: DocBin(), True: DocBin()}
    for i, doc in enumerate(docs):
        is_late = i % 3 == 0
        doc.ents = [span for span in doc.ents if (span.label_ == late) == is_late]
        parts[is_late].add(doc)
    parts[False].to_disk(old := folder / "old.spacy")
    parts[True].to_disk(new := folder / "new.spacy")
    results = []
    for name, path in before_and_after(folder, old, new, steps).items():
        nlp, scores = spacy.load(path), []
        found = list(nlp.pipe(spacy.tokens.Doc(nlp.vocab, [t.text for t in doc]) for doc in gold))
        for is_late in (False, True):

            def getter(doc, _, is_late=is_late):
                return [span for span in doc.ents if (span.label_ == late) == is_late]

            examples = list(map(Example, found, gold))
            scores.append(
                spacy.scorer.Scorer.score_spans(examples, "ents", getter=getter)["ents_f"]
            )
        results.append([name, *(f"{100 * (score or 0):.1f}" for score in scores)])
    print(table(["F", "5 old labels", late], results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="For the corpora and the pipelines")
    parser.add_argument("files", type=Path, nargs="+", help="Banking77's CSV, or WNUT's two files")
    parser.add_argument(
        "--steps", type=int, help="For each training, in place of what `init` chooses"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    measure = intents if len(arguments.files) == 1 else entities
    measure(arguments.folder, *arguments.files, arguments.steps)
