"""Check `listeners evaluate` against other scorers, and measure its time and memory.

python -m benchmarks.evaluate scores PIPELINE DATA      beside spaCy, scikit-learn and udeval
python -m benchmarks.evaluate suspects PIPELINE CSV     with 5% of the labels swapped
python -m benchmarks.evaluate speed PIPELINE DATA       beside nlp.pipe
python -m benchmarks.evaluate memory PIPELINE DATA      on the file, and on ten times the file
python -m benchmarks.evaluate intervals                 how often they cover the truth
"""

import csv
import random
import sys
import tempfile
import time
from pathlib import Path

import spacy
from spacy.scorer import Scorer

from spacy_listeners.commands.evaluate.report import Candidate, evaluate
from spacy_listeners.io.options import DEFAULTS
from spacy_listeners.io.sentences import sentences_of
from spacy_listeners.training.readers import make_corpus

from . import measure


def report_of(pipeline, data, nlp=None):
    """The command's report. `nlp` is the pipeline, if it is loaded already."""
    return evaluate([Candidate(str(pipeline), nlp or spacy.load(pipeline))], Path(data), DEFAULTS)


def conll_scores(pipeline, data, nlp=None):
    """The CoNLL 2018 metrics that the pipeline has, in percent."""
    metrics = report_of(pipeline, data, nlp)["conll"]
    return {name: round(100 * value, 2) for name, value in metrics.items() if value is not None}


def flat(scores, prefix=""):
    found = {}
    for key, value in scores.items():
        if isinstance(value, dict):
            found |= flat(value, f"{prefix}{key}.")
        elif isinstance(value, float):
            found[prefix + key] = value
    return found


def print_largest_gap(peer, ours, theirs):
    ours, theirs = flat(ours), flat(theirs)
    gaps = {key: abs(ours[key] - theirs[key]) for key in ours.keys() & theirs.keys()}
    key = max(gaps, key=gaps.get)
    print(f"{len(gaps)} scores beside {peer}: the largest gap is {100 * gaps[key]:.4f}, in {key}")


def scores(pipeline, data):
    from sklearn.metrics import accuracy_score, f1_score

    from tests.support.udeval import as_conllu, official_scores

    nlp = spacy.load(pipeline)
    report = report_of(pipeline, data, nlp)
    print({key: round(100 * each["value"], 2) for key, each in report["intervals"].items()})
    examples = list(make_corpus(part="dev", train=None, dev=data)(nlp))
    for example, doc in zip(examples, nlp.pipe(each.x for each in examples), strict=True):
        example.predicted = doc
    print_largest_gap("the training log's scorers", report["scores"], Scorer(nlp).score(examples))
    pairs = [(example.reference, example.predicted) for example in examples]
    if report["conll"]:
        predicted = "".join(as_conllu(sentences_of(doc)) for _, doc in pairs)
        official = official_scores(Path(data).read_text("utf-8"), predicted)
        print_largest_gap("udeval", report["conll"], official)
    elif "cats_accuracy" in report["scores"]:
        labels = list(pairs[0][1].cats)
        by_spacy = Scorer.score_cats(examples, "cats", labels=labels, multi_label=False)
        print_largest_gap("spaCy's scorer", report["scores"], by_spacy)
        best = [[max(d.cats, key=d.cats.get) for d in docs] for docs in zip(*pairs, strict=True)]
        theirs = {f"cats_{each}_f": f1_score(*best, average=each) for each in ("micro", "macro")}
        theirs["cats_accuracy"] = accuracy_score(*best)
        print_largest_gap("scikit-learn", report["scores"], theirs)
    else:  # Each span that either side has is one case, with the label "" where a side lacks it.
        sides = [
            {(i, e.start, e.end): e.label_ for i, doc in enumerate(docs) for e in doc.ents}
            for docs in zip(*pairs, strict=True)
        ]
        spans = sorted(sides[0].keys() | sides[1].keys())
        columns = [[side.get(span, "") for span in spans] for side in sides]
        labels = sorted({*columns[0], *columns[1]} - {""})
        theirs = {"ents_f": f1_score(*columns, labels=labels, average="micro")}
        print_largest_gap("scikit-learn", report["scores"], theirs)


def suspects(pipeline, data):
    """`data` has a header, and then a text and its label in each row."""
    with open(data, encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    labels, nlp = sorted({label for _, label in rows}), spacy.load(pipeline)
    for seed in range(3):
        rng, changed = random.Random(seed), [[" ".join(t.split()), label] for t, label in rows]
        swapped = rng.sample(range(len(rows)), len(rows) // 20)
        for i in swapped:
            changed[i][1] = rng.choice([label for label in labels if label != rows[i][1]])
        with tempfile.TemporaryDirectory() as folder:
            with open(path := Path(folder, "swapped.csv"), "w", encoding="utf-8", newline="") as f:
                csv.writer(f).writerows([header, *changed])
            top = report_of(pipeline, path, nlp)["errors"][: len(swapped)]
        hits = sum(int(error["place"].split()[-1]) - 2 in swapped for error in top)
        print(f"Seed {seed}: {hits} of the top {len(swapped)} suspects are swapped")


def speed(pipeline, data):
    """CPU time, with the pipeline loaded."""
    nlp = spacy.load(pipeline)
    texts = [each.reference.text for each in make_corpus(part="dev", train=None, dev=data)(nlp)]
    nlp(texts[0])
    start = time.process_time()
    n_words = sum(map(len, nlp.pipe(texts)))
    middle = time.process_time()
    report_of(pipeline, data, nlp)
    plain, ours = middle - start, time.process_time() - middle
    print(f"{n_words:,} words: {ours:.1f} s, {ours / plain:.2f} times nlp.pipe's {plain:.1f} s")


def memory(pipeline, data):
    """The peak of a new process that loads the pipeline and evaluates it."""
    with tempfile.TemporaryDirectory() as folder:
        text, larger = Path(data).read_text("utf-8"), Path(folder, Path(data).name)
        body = text.partition("\n")[2] if larger.suffix == ".csv" else text
        larger.write_text(text + body * 9, "utf-8")
        small, large = (measure.in_new_process(peak_megabytes, pipeline, f) for f in (data, larger))
    print(f"{small:.0f} MB, and on ten times the file {large:.0f} MB: {large / small:.2f} times")


def peak_megabytes(pipeline, data):
    report_of(pipeline, data)
    return measure.memory("VmHWM") / 1e6


def intervals():
    from tests.support.simulation import SCENARIOS, coverage

    for name, scenario in SCENARIOS.items():
        score, difference = coverage(*scenario, n_trials=10_000)
        print(f"{name}: {score:.1%} for a score, {difference:.1%} for a difference")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (scores, suspects, speed, memory, intervals)}
    if len(sys.argv) < 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    checks[sys.argv[1]](*sys.argv[2:])
