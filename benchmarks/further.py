"""Train a pipeline, train it further with `init --source`, and score what it kept and learned."""

import argparse
import csv
from pathlib import Path

import spacy
from spacy.cli.train import train
from spacy.scorer import Scorer
from spacy.tokens import Doc, DocBin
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


def before_and_after(folder, old, steps, **corpora):
    """The pipeline for the corpus `old`, and that one trained further on each other corpus."""
    options = ["--steps", steps] if steps else []
    source = fit(folder, "old", old, "--checkpoint", MINILM, *options)
    yield "Before", spacy.load(source)
    for name, corpus in corpora.items():
        yield name.capitalize(), spacy.load(fit(folder, name, corpus, "--source", source))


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
    for name, nlp in before_and_after(folder, folder / "old.csv", steps, after=folder / "new.csv"):
        right = {False: [], True: []}
        for doc, label in nlp.pipe(map(tuple, dev), as_tuples=True):
            right[label in late].append(max(doc.cats, key=doc.cats.get) == label)
        results.append([name, *(f"{sum(each) / len(each):.1%}" for each in right.values())])
    print(table(["Accuracy", "70 old intents", "7 new intents"], results))


def entities(folder, source, dev, steps, late="location"):
    """Two thirds of WNUT's sentences lack one label, and the other third has only that one."""
    docs, gold = (read(path, spacy.blank("en")) for path in (source, dev))
    for i, doc in enumerate(docs):
        doc.ents = [span for span in doc.ents if (span.label_ == late) == (i % 3 == 0)]
    old = write(folder / "old.spacy", [doc for i, doc in enumerate(docs) if i % 3])
    new = write(folder / "new.spacy", docs[::3])
    few = write(folder / "few.spacy", [doc for doc in docs[::3] if doc.ents][:60])
    results = []
    for name, nlp in before_and_after(folder, old, steps, few=few, after=new):
        found = nlp.pipe(Doc(nlp.vocab, [token.text for token in doc]) for doc in gold)
        examples, scores = list(map(Example, found, gold)), []
        for is_late in (False, True):

            def getter(doc, _, is_late=is_late):
                return [span for span in doc.ents if (span.label_ == late) == is_late]

            scores.append(Scorer.score_spans(examples, "ents", getter=getter)["ents_f"])
        results.append([name, *(f"{100 * (score or 0):.1f}" for score in scores)])
    print(table(["F", "5 old labels", late], results))


def trees(folder, source, dev, steps, late="reviews"):
    """EWT without one genre, and then 300 sentences of that genre."""
    for name, path in (("train", source), ("dev", dev)):
        sentences = path.read_text("utf-8").strip().split("\n\n")
        old = [each for each in sentences if f"sent_id = {late}" not in each]
        new = [each for each in sentences if f"sent_id = {late}" in each]
        for part, kept in (("old", old), ("new", new[:300] if name == "train" else new)):
            (folder / f"{part}-{name}.conllu").write_text("\n\n".join(kept) + "\n\n", "utf-8")
    old, new = folder / "old-train.conllu", folder / "new-train.conllu"
    results = []
    for name, nlp in before_and_after(folder, old, steps, after=new):
        for part in ("old", "new"):
            gold = read(folder / f"{part}-dev.conllu", nlp)
            scores = nlp.evaluate(Example(nlp.make_doc(doc.text), doc) for doc in gold)
            row = (f"{100 * scores[key]:.1f}" for key in ("dep_las", "tag_acc", "lemma_acc"))
            results.append([f"{name}, {part} genres", *row])
    print(table(["", "LAS", "Tags", "Lemmas"], results))


def read(path, nlp):
    return [doc for _, docs in read_gold(path, nlp) for doc in docs]


def write(path, docs):
    DocBin(docs=docs).to_disk(path)
    return path


if __name__ == "__main__":
    measures = {each.__name__: each for each in (intents, entities, trees)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path, help="For the corpora and the pipelines")
    parser.add_argument(
        "files", type=Path, nargs="+", help="Banking77's CSV, or WNUT's or EWT's train and dev"
    )
    parser.add_argument("--steps", type=int, help="For the first training")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    measures[arguments.measure](arguments.folder, *arguments.files, arguments.steps)
