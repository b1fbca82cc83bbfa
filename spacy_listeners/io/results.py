"""What a pipeline found in a document, as plain values for a row of a table."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span

from ..pipeline.scores import EXTENSION
from ..words.multiword import multiword_tokens

PLAIN_TEXT = "A broken pipeline fails here, and not once for each document."
"""The text on which a pipeline is tried before it gets any input."""
TOKEN_FIELDS = {"tag": "TAG", "pos": "POS", "morph": "MORPH", "lemma": "LEMMA", "dep": "DEP"}
THRESHOLD = 0.5
"""The score from which a label counts, where a text can have several and the head sets no other."""


@dataclass(frozen=True)
class Result:
    """A column of the output. `kind` says what it holds.

    A classifier's column has that classifier's `labels`, and the score from which one counts.
    """

    kind: str
    labels: tuple[str, ...] = ()
    threshold: float = 0.0

    def of(self, doc: Doc) -> Any:
        if not self.labels:
            return READERS[self.kind](doc)
        scores = {label: doc.cats[label] for label in self.labels if label in doc.cats}
        if self.kind == "labels":
            return [label for label, score in scores.items() if score >= self.threshold]
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or self.kind == "score":
            return best and rounded(scores[best])
        return best if scores[best] >= self.threshold else None


def find_results(nlp: Language, keep_annotation: bool) -> dict[str, Result]:
    """The columns that this pipeline fills: by what its components declare, and by a trial."""
    doc = nlp(PLAIN_TEXT)
    assigns = {each for name in nlp.pipe_names for each in nlp.get_pipe_meta(name).assigns}
    classifiers: dict[str, Any] = {
        name: pipe
        for name, pipe in nlp.pipeline
        if "doc.cats" in nlp.get_pipe_meta(name).assigns and getattr(pipe, "labels", None)
    }
    results = {}
    for name, pipe in classifiers.items():
        is_multilabel = pipe.model.attrs.get("multi_label", False)
        threshold = getattr(pipe, "cfg", {}).get("threshold")
        threshold = THRESHOLD * is_multilabel if threshold is None else threshold
        for kind in ("labels",) if is_multilabel else ("label", "score"):
            column = f"predicted_{kind}" + f"_{name}" * (len(classifiers) > 1)
            results[column] = Result(kind, tuple(pipe.labels), threshold)
    is_set = {
        "cats": doc.cats or "doc.cats" in assigns,
        "ents": doc.has_annotation("ENT_IOB") or "doc.ents" in assigns,
        "spans": doc.spans or "doc.spans" in assigns,
        "sents": doc.has_annotation("SENT_START") and doc[1].is_sent_start is not None,
        "tokens": any(map(doc.has_annotation, TOKEN_FIELDS.values())),
    }
    results |= {kind: Result(kind) for kind, found in is_set.items() if found or keep_annotation}
    return results | ({"vector": Result("vector")} if "doc.vector" in assigns else {})


def rounded(score: Any) -> float | None:
    return None if score is None else round(float(score), 6)


def cats(doc: Doc) -> dict[str, float]:
    return {label: round(float(score), 6) for label, score in doc.cats.items()}


def entities(doc: Doc) -> list[dict[str, Any]]:
    is_scored = Span.has_extension("score")
    return [_describe(span, span._.score if is_scored else None) for span in doc.ents]


def spans(doc: Doc) -> list[dict[str, Any]]:
    """The spans of every group. spaCy's span heads keep their scores in the group's `attrs`."""
    found = []
    for key, group in doc.spans.items():
        scores = list(group.attrs.get("scores", ()))
        for span, score in zip(group, scores + [None] * len(group), strict=False):
            found.append(_describe(span, score) | {"key": key})
    return found


def _describe(span: Span, score: Any) -> dict[str, Any]:
    place = {"text": span.text, "start": span.start_char, "end": span.end_char}
    linked = {"kb_id": span.kb_id_} if span.kb_id else {}
    return place | {"label": span.label_, "score": rounded(score)} | linked


def sentences(doc: Doc) -> list[Span]:
    """The document's sentences, or the whole document as one if none are set."""
    return list(doc.sents) if len(doc) and doc.has_annotation("SENT_START") else [doc[:]]


def tokens(doc: Doc) -> list[dict[str, Any]]:
    """Each token with the attributes that are set. `head` is an index in this list."""
    columns = token_columns(doc)
    rows = list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))
    for i, words in multiword_tokens(doc).items():
        rows[i]["words"] = words
    return rows


def token_columns(doc: Doc) -> dict[str, list[Any]]:
    """The tokens as a list for each attribute that is set, without multiword tokens' words."""
    names = {"text": "ORTH"} | {k: v for k, v in TOKEN_FIELDS.items() if doc.has_annotation(v)}
    array: Any = doc.to_array(["IDX", "LENGTH", "HEAD", *names.values()]).T
    starts, lengths, offsets = array[:3].view("int64")
    strings = {key: doc.vocab.strings[key] for key in set(array[3:].ravel().tolist())}
    columns = {
        name: list(map(strings.get, keys))
        for name, keys in zip(names, array[3:].tolist(), strict=True)
    }
    columns |= {"start": starts.tolist(), "end": (starts + lengths).tolist()}
    if "morph" in columns:
        columns["morph"] = ["" if each == "_" else each for each in columns["morph"]]
    if "dep" in columns:
        columns["head"] = [i + offset for i, offset in enumerate(offsets.tolist())]
        if any(scores := dep_scores(doc)):
            columns["dep_score"] = scores
    return columns


def dep_scores(doc: Doc) -> list[float | None]:
    """Each token's `dep_score`. It is read from `user_data`, since `token._` is slow."""
    data: dict = doc.user_data
    starts = doc.to_array("IDX").tolist()
    scores = (data.get((EXTENSION, "dep_score", start, None)) for start in starts)
    return [None if score is None else round(score * 1e6) / 1e6 for score in scores]


READERS: dict[str, Callable[[Doc], Any]] = {
    "cats": cats,
    "ents": entities,
    "spans": spans,
    "sents": lambda doc: [{"start": s.start_char, "end": s.end_char} for s in sentences(doc) if s],
    "tokens": tokens,
    "vector": lambda doc: doc.vector.tolist(),
}
