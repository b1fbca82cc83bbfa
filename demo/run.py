"""Train a tagger and an ner on one encoder, then ship the ner alone.

The corpus beside this file is tiny, and both its text and its labels were written by a model.
"""

from pathlib import Path

import spacy
from spacy.cli.train import train
from spacy.tokens import DocBin
from spacy.training.converters import iob_to_docs

HERE = Path(__file__).parent
OUTPUT = HERE.parent / "training" / "demo"
TEXTS = [
    "The orchestra travels to Berlin on Wednesday.",
    "We left Costa Rica in November.",
    "My bicycle needs a new chain.",
    "Bakers in Portugal start work early on Sunday.",
]


def entities(nlp):
    return [[(token.ent_iob_, token.ent_type_) for token in doc] for doc in nlp.pipe(TEXTS)]


OUTPUT.mkdir(parents=True, exist_ok=True)
paths = {}
for split in ("train", "dev"):
    docs = iob_to_docs((HERE / f"{split}.iob").read_text("utf-8"), n_sents=1, no_print=True)
    paths[f"paths.{split}"] = str(OUTPUT / f"{split}.spacy")
    DocBin(docs=docs).to_disk(paths[f"paths.{split}"])
train(HERE / "config.cfg", OUTPUT, overrides=paths)

nlp = spacy.load(OUTPUT / "model-last")
before = entities(nlp)
for head in ("tagger", "ner"):
    nlp.replace_listeners("transformer", head, ["model.tok2vec"])
nlp.to_disk(OUTPUT / "replaced")

alone = spacy.load(OUTPUT / "replaced", exclude=["transformer", "tagger"])
print(f"\nReloaded with only {alone.pipe_names}:")
for doc in alone.pipe(TEXTS):
    print(f"  {doc.text:<48} {[(ent.text, ent.label_) for ent in doc.ents]}")
pairs = list(zip(sum(before, []), sum(entities(alone), []), strict=True))
print(f"Agreement before and after: {sum(a == b for a, b in pairs)} of {len(pairs)} tokens")
