"""Convert a WNUT 17 file into one document for each sentence.

Most of the training set's sentences end with a line that holds only a tab. `spacy convert` doesn't
take that for a boundary, and silently joins them.
"""

import argparse
from itertools import groupby
from pathlib import Path

import spacy
from spacy.tokens import Doc, DocBin

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", type=Path)
parser.add_argument("destination", type=Path)
args = parser.parse_args()

vocab = spacy.blank("en").vocab
docs = DocBin()
rows = (line.split() for line in args.source.read_text("utf-8-sig").split("\n"))
for is_sentence, sentence in groupby(rows, key=bool):
    if is_sentence:
        words, tags = zip(*sentence, strict=True)
        docs.add(Doc(vocab, list(words), ents=list(tags)))
docs.to_disk(args.destination)
print(f"{args.destination}: {len(docs)} sentences")
