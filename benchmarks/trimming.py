"""What trimming the vocabulary costs a trained pipeline, in LAS.

`python -m benchmarks.trimming PIPELINE DEV.conllu`, for a pipeline in fp32. Trimming keeps every
piece of the training set, so a whole vocabulary would have learned the same, and left its other
rows as they were. This gives those rows back, and scores both forms in int8. No seed differs.
"""

import sys
from dataclasses import replace
from pathlib import Path

import spacy

from spacy_listeners import configure
from spacy_listeners.encoder.pieces.trimming import TABLE
from spacy_listeners.encoder.weights.weight import Weight
from spacy_listeners.engine.origin import Pretrained

from .evaluate import conll_scores


def restore_vocabulary(nlp):
    engine = nlp.get_pipe("transformer").engine
    trained = engine.contents()
    config, tensors, splitter = Pretrained(nlp.config["paths"]["checkpoint"], None).read()
    ids = {splitter.spell(i): i for i in range(splitter.n_pieces)}
    kept = [ids[trained.splitter.spell(i)] for i in range(trained.splitter.n_pieces)]
    table = tensors[TABLE].copy()
    table[kept] = trained.weights[TABLE].array
    whole = {
        "config": replace(trained.config, n_pieces=config.n_pieces),
        "weights": {**trained.weights, TABLE: Weight(table)},
    }
    engine.restore(trained._replace(splitter=splitter, **whole))


def main(folder, dev):
    for name in ("Trimmed", "Whole"):
        nlp = spacy.load(folder)
        if name == "Whole":
            restore_vocabulary(nlp)
        configure(nlp, "transformer", precision="int8")
        n_pieces = nlp.get_pipe("transformer").engine.contents().splitter.n_pieces
        print(f"{name}, {n_pieces:,} pieces: LAS {conll_scores(folder, Path(dev), nlp)['LAS']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
