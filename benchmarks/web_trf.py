"""How often pipelines disagree with en_core_web_trf under its own plugin, on EWT's dev documents.

Each argument is LABEL=FOLDER. en_core_web_sm is added.
"""

import sys
from pathlib import Path

from spacy_listeners.files import megabytes
from spacy_listeners.heads.agreement import observe_in

from .measure import WEB_SM, WEB_TRF, read_documents
from .report import table
from .speed import PYTHONS

INSIDE, BEGIN = 1, 3


def entities(ner):
    """Each as its first token, its end and its label."""
    iobs, found = [*ner["token.ent_iob"], 0], set()
    for start in (i for i, iob in enumerate(iobs) if iob == BEGIN):
        end = next(i for i in range(start + 1, len(iobs)) if iobs[i] != INSIDE)
        found.add((start, end, ner["token.ent_type"][start]))
    return found


def items(heads):
    arcs = zip(heads["parser"]["token.head"], heads["parser"]["token.dep"], strict=True)
    return (
        set(enumerate(heads["tagger"]["token.tag"])),
        set(enumerate(arcs)),
        entities(heads["ner"]),
    )


def row(label, folder, seen, original):
    """A disagreement is 100 less the F score, which for tokens is the share that differs."""
    pairs = zip(items(seen["heads"]), items(original["heads"]), strict=True)
    errors = [f"{100 * len(a ^ b) / (len(a) + len(b)):.1f}%" for a, b in pairs]
    return [label, *errors, f"{megabytes(Path(folder)):.0f}"]


if __name__ == "__main__":
    folders = dict(argument.rsplit("=", 1) for argument in sys.argv[1:])
    texts = list(map(" ".join, read_documents()))
    original = observe_in(str(PYTHONS["spacy-curated-transformers"]), str(WEB_TRF), texts, None)
    rows = [row("The original", WEB_TRF, original, original)]
    for label, folder in (folders | {"en_core_web_sm": WEB_SM}).items():
        seen = observe_in(sys.executable, str(folder), texts, None)
        rows.append(row(label, folder, seen, original))
    header = ["", "Tags", "Labelled arcs", "Entities", "MB"]
    print(table(header, rows))
