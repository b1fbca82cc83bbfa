"""What was read from a labelled file, as the commands print it."""

from collections import Counter
from dataclasses import dataclass, field

from spacy.tokens import Doc

from .options import listed

SHOWN_LABELS = 12
TOKEN_LABELS = {"Tags": "TAG", "Parts of speech": "POS", "Relations": "DEP"}


@dataclass
class Reading:
    """A file's format and columns, and a tally of the documents that were added."""

    format: str = ""
    columns: str = ""
    n_docs: int = 0
    labels: dict[str, Counter[str]] = field(default_factory=dict)
    """For each kind of annotation, how often each label occurs."""
    example: str = ""

    def add(self, place: str, doc: Doc) -> None:
        self.n_docs += 1
        true = [label for label, value in doc.cats.items() if value >= 0.5]
        spans = [span for group in doc.spans.values() for span in group]
        spans = [] if spans == list(doc.ents) else spans
        found = {
            "Categories": true or ["(none)"] * bool(doc.cats),
            "Entities": [span.label_ for span in doc.ents],
            "Spans": [span.label_ for span in spans],
        }
        for kind, attribute in TOKEN_LABELS.items():
            found[kind] = [doc.vocab.strings[x] for x in doc.to_array(attribute).tolist() if x]
        for kind, labels in found.items():
            self.labels.setdefault(kind, Counter()).update(labels)
        if not self.example and any(found.values()):
            marked = [f"{x.text!r:.40} is {x.label_!r:.40}" for x in (spans or doc.ents)[:4]]
            tags = [f"{t.text!r:.20} is {t.pos_ or t.tag_ or t.dep_!r:.20}" for t in doc[:4]]
            notes = [listed(true, 5)] * bool(true) + marked
            self.example = f"{place}: {_short(doc.text)!r} has {', '.join(notes or tags)}"

    def __str__(self) -> str:
        lines = [f"{self.format}. Documents: {self.n_docs:,}"]
        lines += [f"Columns: {self.columns}"] * bool(self.columns)
        for kind, counts in self.labels.items():
            shown = [f"{label!r:.40} {n:,}" for label, n in counts.most_common(SHOWN_LABELS)]
            more = f" and {len(counts) - len(shown):,} more" * (len(counts) > len(shown))
            lines += [f"{kind}: {', '.join(shown)}{more}"] * bool(counts)
        return "\n  ".join(lines + [f"Example, {self.example}"] * bool(self.example))


def _short(text: str) -> str:
    return text[:80] + "…" * (len(text) > 80)
