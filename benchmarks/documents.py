"""Entity F on single sentences, and on the same sentences served as documents.

`python -m benchmarks.documents PIPELINE DEV`, where DEV has one sentence for each document, as
WNUT's emerging.dev.conll does. The tokens are the file's in every row.
"""

import sys
from itertools import accumulate
from pathlib import Path

import spacy
from spacy.tokens import Doc
from spacy.training import Example

from spacy_listeners.io.gold import read_gold
from spacy_listeners.words.gaps import with_gaps

from .report import table

SERVINGS = [(1, " "), (10, " "), (10, "\n"), (40, " ")]
"""How many sentences make a document, and what stands between them."""


def example(sentences, gap):
    gold = Doc.from_docs(sentences, exclude=["user_data"])
    ends = accumulate(map(len, sentences[:-1]))
    gold = with_gaps(gold, {end - 1: gap for end in ends})
    words, spaces = [token.text for token in gold], [bool(token.whitespace_) for token in gold]
    return Example(Doc(gold.vocab, words, spaces), gold)


def main(pipeline, dev):
    nlp = spacy.load(pipeline)
    sentences = [doc for _, docs in read_gold(Path(dev), nlp) for doc in docs]
    rows = []
    for size, gap in SERVINGS:
        scores = nlp.evaluate(
            [example(each, gap) for each in spacy.util.minibatch(sentences, size)]
        )
        rows.append([str(size), repr(gap), *(f"{100 * scores[f'ents_{k}']:.1f}" for k in "prf")])
    print(table(["Sentences", "Between them", "P", "R", "F"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
