"""Serve the fixtures where torch is missing: `python serve.py FIXTURES [PACKAGE...]`.

Each package holds one of their pipelines.
"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy
import spacy

from spacy_listeners import ListenersError, load_head, save_head

assert not find_spec("torch")
fixtures = Path(sys.argv[1])
CASES = {
    "int8": ("format-2/int8/pipeline", "format-2/int8/expected-int8.json", 0.05),
    "fp32": ("format-1/pipeline", "format-1/expected.json", 1e-4),
}


def check(nlp, precision):
    _, file, tolerance = CASES[precision]
    expected = json.loads((fixtures / file).read_text())
    docs = list(nlp.pipe(expected["texts"]))
    for head, features in expected["vectors"].items():
        found = nlp.get_pipe(head).model.get_ref("tok2vec").predict(docs)
        assert numpy.allclose(numpy.concatenate(found), features, atol=tolerance)
    return [doc.to_json() for doc in docs]


for package in sys.argv[2:]:
    check(spacy.load(package), "int8" if "int8" in package else "fp32")
check(spacy.load(fixtures / CASES["fp32"][0]), "fp32")
nlp = spacy.load(fixtures / CASES["int8"][0])
before = check(nlp, "int8")
save_head(nlp, "lora", "lora.head")
load_head(nlp, "lora.head")
assert check(nlp, "int8") == before

try:
    spacy.blank("en").add_pipe("shared_encoder", config={"model": {"name": "."}}).model.initialize()
except ListenersError as error:
    assert "spacy-listeners[torch]" in str(error)
else:
    raise AssertionError("Training started without torch.")
