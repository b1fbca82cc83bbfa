"""Comparing two pipelines: `observe` each on the same texts, then `compare` the observations.

This file also runs as a script in another plugin's environment, so it imports the rest of the
package only inside functions that the script doesn't call.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import to_numpy
from tqdm import tqdm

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
INPUT = "input vectors"
"""In an exact observation, the name of the vectors that a component's listeners give it."""

Predictions = dict[str, dict[str, list]]
"""For each component and each attribute that it assigns, the values of all tokens or documents."""


class Observation(TypedDict):
    heads: Predictions
    seconds: float
    """The time in `nlp.pipe`, without the first call, which prepares the weights."""


def observe(
    nlp: Language, texts: Sequence[str], only: Collection[str] | None = None, exact: bool = False
) -> Observation:
    """Run the pipeline on the texts, and record what each component predicts.

    only: Run just these components, even the disabled ones among them.
    exact: Run one text at a time, so that not even rounding depends on batches, and also record
        each component's `INPUT` for the first text.
    """
    enabled = nlp.pipe_names
    _enable_only(nlp, enabled if only is None else only)
    try:
        heads: Predictions = {name: {} for name in nlp.pipe_names}
        first, seconds = nlp(texts[0][: None if exact else 200]), 0.0
        for name, pipe in nlp.pipeline if exact else ():
            heads[name][INPUT] = _input_vectors(pipe, first)
        progress = tqdm(texts, unit=" texts", disable=None, leave=False)
        for batch in spacy.util.minibatch(progress, 1 if exact else nlp.batch_size):
            docs, taken = timed_pipe(nlp, batch)
            seconds += taken
            for name, attributes in heads.items():
                for attribute in nlp.get_pipe_meta(name).assigns:
                    found = (value for doc in docs for value in values(doc, attribute))
                    attributes.setdefault(attribute, []).extend(found)
        return {"heads": heads, "seconds": seconds}
    finally:
        _enable_only(nlp, enabled)


def timed_pipe(nlp: Language, texts: Sequence[str | Doc]) -> tuple[list[Doc], float]:
    """The pipeline's documents for the texts, and the seconds that it took to make them."""
    start = time.perf_counter()
    docs = list(nlp.pipe(texts))
    return docs, time.perf_counter() - start


def values(doc: Doc, attribute: str) -> list:
    """A document's values for an attribute such as "token.tag", in a form that JSON can hold."""
    if attribute in TOKEN_ATTRIBUTES:
        return doc.to_array(TOKEN_ATTRIBUTES[attribute]).tolist()
    if attribute == "doc.spans":
        return [sorted([k, s.start, s.end, s.label_] for k in doc.spans for s in doc.spans[k])]
    if attribute == "doc.cats":
        ranked = sorted(doc.cats, key=lambda label: -doc.cats[label])
        if abs(sum(doc.cats.values()) - 1) < 1e-4:  # Of exclusive classes, only the best counts.
            return [ranked[:1]]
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


def changed_heads(before: Predictions, after: Predictions) -> list[str]:
    """The components of `after` that differ from `before` in any value."""
    counts = compare(before, after).items()
    return list(dict.fromkeys(head for (head, _), (same, total) in counts if same != total))


def check_unchanged(
    before: Predictions,
    saved: Language,
    texts: Sequence[str],
    names: Mapping[str, str] | None = None,
) -> None:
    """Check that a pipeline that was saved and loaded repeats an exact observation of the texts.

    names: The name in `saved` of each component of `before`, if some were renamed.
    """
    from ..errors import ListenersError

    before = {(names or {}).get(name, name): each for name, each in before.items()}
    if changed := changed_heads(before, observe(saved, texts, only=before, exact=True)["heads"]):
        raise ListenersError(
            f"After saving and loading, {', '.join(changed)} gave other output, so nothing "
            "was written. Check that a custom component saves all its state and is deterministic."
        )


def _enable_only(nlp: Language, names: Collection[str]) -> None:
    for name in nlp.component_names:
        if (name in names) == (name in nlp.disabled):
            (nlp.enable_pipe if name in names else nlp.disable_pipe)(name)


def _input_vectors(pipe: Any, doc: Doc) -> list:
    from ..listeners.layers.find import listeners_of

    outputs = (listener.outer.predict([doc])[0] for listener in listeners_of(pipe))
    return [[to_numpy(rows).tolist() for rows in output] for output in outputs]


def observe_in(python: str, pipeline: str, texts: Sequence[str], code: Path | None) -> Observation:
    """Load a pipeline in a new process of the interpreter `python`, and `observe` it there."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "messages.json")
        path.write_text(json.dumps([pipeline, texts, code and str(code)]))
        # Running this file directly would put its folder on the path, and shadow other modules.
        script = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
        if not shutil.which(python) or subprocess.run([python, "-c", script, path]).returncode:
            raise OSError(
                f"{python} could not run {pipeline}. Set --python to the interpreter of the "
                "environment that has the pipeline's plugin, or leave out --check."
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
