"""The learned tokenizer: its words on a treebank, and its share of a pipeline's time.

python -m benchmarks.words LANG TRAIN.conllu DEV.conllu [--pipeline FOLDER]

A multiword token that its words don't spell counts as one word. Times are CPU times, so set
OMP_NUM_THREADS=1.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import spacy
from spacy.training import Example

from spacy_listeners.io.gold import read_gold
from spacy_listeners.training.recipe.language import words_f
from spacy_listeners.words.factory import blank

from .measure import in_turns


def read(path, nlp):
    return [doc for _, docs in read_gold(path, nlp) for doc in docs]


def seconds(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def seconds_for(process, texts):
    return seconds(lambda: list(process(texts)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lang")
    parser.add_argument("train", type=Path)
    parser.add_argument("dev", type=Path)
    parser.add_argument("--pipeline", help="A trained pipeline, to run with the learned tokenizer")
    options = parser.parse_args()

    rules, learned = blank(options.lang), blank(options.lang, without_rules=True)
    examples = [Example(doc, doc) for doc in read(options.train, learned)]
    learning = seconds(lambda: learned.initialize(lambda: examples))
    docs = read(options.dev, rules)
    for name, nlp in {"Rules": rules, "Learned": learned}.items():
        print(f"{name}: words F {100 * words_f(nlp.tokenizer, [doc[:] for doc in docs]):.2f}")
    size = len(learned.tokenizer.to_bytes()) / 1e6
    print(f"Learning takes {learning:.1f} s, and the result {size:.2f} MB")

    jobs = {"tokenizer": learned.pipe, "rules": rules.pipe}
    if options.pipeline:
        nlp = spacy.load(options.pipeline)
        nlp.tokenizer = type(learned.tokenizer)(nlp.vocab).from_bytes(learned.tokenizer.to_bytes())
        jobs["pipeline"] = nlp.pipe
    sample = docs[:: max(1, len(docs) // 30)]
    for name, parts in {
        "Documents": sample,
        "Sentences": [s for d in sample for s in d.sents],
    }.items():
        texts = [part.text for part in parts]
        times = in_turns({key: partial(seconds_for, job, texts) for key, job in jobs.items()}, 3)
        per_word = {key: round(1e6 * each / sum(map(len, parts)), 1) for key, each in times.items()}
        print(f"{name}: microseconds a word {per_word}")
        if options.pipeline:
            print(f"{name}: the tokenizer takes {times['tokenizer'] / times['pipeline']:.1%}")


if __name__ == "__main__":
    main()
