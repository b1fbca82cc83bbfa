"""Serve the int8 fixture where torch is missing: `python serve.py FOLDER [ANNOTATED.spacy]`."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy
import spacy
from spacy.tokens import DocBin

from spacy_listeners import ListenersError, load_head, save_head

assert not find_spec("torch") and not find_spec("curated_transformers")
folder = Path(sys.argv[1])
nlp = spacy.load(folder / "pipeline")
expected = json.loads((folder / "expected-int8.json").read_text())
docs = list(nlp.pipe(expected["texts"]))
for head, features in expected["vectors"].items():
    found = nlp.get_pipe(head).model.get_ref("tok2vec").predict(docs)
    assert numpy.allclose(numpy.concatenate(found), features, atol=0.05)

save_head(nlp, "lora", "lora.head")
load_head(nlp, "lora.head")
assert [doc.to_json() for doc in nlp.pipe(expected["texts"])] == [doc.to_json() for doc in docs]

try:
    spacy.blank("en").add_pipe("shared_encoder", config={"model": {"name": "."}}).model.initialize()
except ListenersError as error:
    assert "needs torch" in str(error)
else:
    raise AssertionError("A checkpoint was read without torch.")

for file in sys.argv[2:]:
    (doc,) = DocBin().from_disk(file).get_docs(nlp.vocab)
    assert [token.tag_ for token in doc] == [token.tag_ for token in nlp(doc.text)]
