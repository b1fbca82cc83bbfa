"""Recording what each component predicts, to compare two pipelines.

This file also runs as a script in another plugin's environment, so it imports only spaCy.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from tqdm import tqdm

Predictions = dict[str, dict[str, list]]
"""For each component and each attribute that it assigns, the values of all tokens or documents."""

TOKEN_ATTRIBUTES = {
    "token.tag": "TAG",
    "token.pos": "POS",
    "token.morph": "MORPH",
    "token.lemma": "LEMMA",
    "token.head": "HEAD",
    "token.dep": "DEP",
    "token.is_sent_start": "SENT_START",
    "token.ent_iob": "ENT_IOB",
    "token.ent_type": "ENT_TYPE",
    "token.ent_kb_id": "ENT_KB_ID",
}


def observe(nlp: Language, texts: Sequence[str], batch_size: int | None = None) -> dict[str, Any]:
    """Run the texts. Return the `Predictions` under "heads", and the time under "seconds"."""
    heads: Predictions = {name: {} for name in nlp.pipe_names}
    nlp(texts[0][:200])  # The first call prepares the weights.
    start = time.perf_counter()
    progress = tqdm(texts, unit=" texts", disable=None, leave=False)
    for batch in spacy.util.minibatch(progress, batch_size or nlp.batch_size):
        for doc in nlp.pipe(batch):
            for name, attributes in heads.items():
                for attribute in nlp.get_pipe_meta(name).assigns:
                    attributes.setdefault(attribute, []).extend(_values(doc, attribute))
    return {"heads": heads, "seconds": time.perf_counter() - start}


def _values(doc: Doc, attribute: str) -> list:
    """A document's values for an attribute such as "token.tag", in a form that JSON can hold."""
    if attribute in TOKEN_ATTRIBUTES:
        return doc.to_array(TOKEN_ATTRIBUTES[attribute]).tolist()
    if attribute == "doc.spans":
        return [sorted([k, s.start, s.end, s.label_] for k in doc.spans for s in doc.spans[k])]
    if attribute == "doc.cats":
        ranked = sorted(doc.cats, key=lambda label: -doc.cats[label])
        return [ranked[:1] + sorted(label for label in ranked if doc.cats[label] >= 0.5)]
    return []


def compare(before: Predictions, after: Predictions) -> dict[tuple[str, str], tuple[int, int]]:
    """For each component of `after` and each attribute: how many values agree, of how many."""
    counts = {}
    for head, attributes in after.items():
        for attribute, new in attributes.items():
            if old := before[head].get(attribute):
                same = sum(a == b for a, b in zip(old, new, strict=False))
                counts[head, attribute] = same, max(len(old), len(new))
    return counts


def observe_in(python: str, pipeline: str, texts: Sequence[str], code: Path | None) -> Any:
    """Load a pipeline in a new process of the interpreter `python`, and return its `observe`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "messages.json")
        path.write_text(json.dumps([pipeline, texts, code and str(code)]))
        # Run directly, this file would put its folder on the path and shadow other modules.
        script = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
        if not shutil.which(python) or subprocess.run([python, "-c", script, path]).returncode:
            raise OSError(
                f"{python} could not run {pipeline}. Set --python to that of the environment which "
                "has its plugin, or leave out --check."
            )
        return json.loads(path.read_bytes())


if __name__ == "__main__":
    messages = Path(sys.argv[1])
    name, inputs, code_path = json.loads(messages.read_bytes())
    sys.tracebacklimit = 0
    if code_path:
        spacy.util.import_file("python_code", code_path)
    try:
        loaded = spacy.load(name)
    except ValueError as error:
        sys.exit(str(error).split(" This usually happens")[0])  # E002 goes on with other advice.
    messages.write_text(json.dumps(observe(loaded, inputs)))
