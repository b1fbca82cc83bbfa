"""Choosing the tenth of a corpus that serves as its development set."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from spacy.tokens import Doc

EVERY = 10


def text_key(doc: Doc, seed: int) -> bytes:
    """A random number for a text. Copies share it, so all or none of them are held out."""
    return hashlib.sha256(f"{seed} {doc.text}".encode()).digest()[:12]


def choose_held_out(files: Iterable[tuple[Path, Iterable[Doc]]], seed: int) -> set[bytes]:
    """The `text_key`s of a tenth of the texts of each file and each label.

    The last text with some label, tag or relation is never held out, so that training sees it.
    """
    places: dict[bytes, int] = {}
    labels: dict[bytes, set[str]] = {}
    for i, (_, docs) in enumerate(files):
        for doc in filter(len, docs):
            places.setdefault(key := text_key(doc, seed), i)
            labels.setdefault(key, set()).update(_labels_of(doc))
    left = Counter(label for each in labels.values() for label in each)

    def stratum(key: bytes) -> tuple[int, str, bytes]:
        rarest = min(labels[key], key=lambda label: (left[label], label), default="")
        return places[key], rarest, key

    held: set[bytes] = set()
    for seen, key in enumerate(sorted(labels, key=stratum)):
        is_due = len(held) * EVERY <= seen - min(EVERY // 2, len(labels) // EVERY)
        if is_due and len(labels) > 1 and all(left[label] > 1 for label in labels[key]):
            held.add(key)
            left.subtract(labels[key])
    return held


def _labels_of(doc: Doc) -> set[str]:
    labels = {f"cat {label}" for label, value in doc.cats.items() if value >= 0.5}
    labels.update(
        f"span {span.label_}" for group in (doc.ents, *doc.spans.values()) for span in group
    )
    for name in ("TAG", "POS", "DEP"):
        labels.update(f"{name} {value}" for value in set(doc.to_array(name).tolist()) - {0})
    return labels
