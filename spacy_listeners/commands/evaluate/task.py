"""What all tasks share: counts by label, the commonest confusions, and examples of errors."""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spacy.scorer import PRFScore
from spacy.tokens import Doc

from ...io.sentences import Sentence
from .intervals import Counts

MAX_EXAMPLES = 500
"""How many of a task's errors, and how many changed documents, a report holds."""
MAX_CONFUSIONS = 20
CONTEXT, MAX_TEXT = 60, 300
"""How many characters are shown on each side of an error, and of the error's own text."""
RIGHT = "right"


@dataclass
class GoldDoc:
    """A gold document. `sentences` are its syntactic words, if it is from a CoNLL file."""

    place: str
    doc: Doc
    sentences: Sequence[Sentence] = ()
    is_treebank: bool = False

    @cached_property
    def text(self) -> str:
        return self.doc.text

    @cached_property
    def word_places(self) -> list[tuple[int, int, str]]:
        """For each word of `sentences`: its token's start and end in `text`, and its place."""
        places, end, file = [], 0, self.place.rpartition(",")[0]
        for sentence in self.sentences:
            for token in sentence.tokens:
                while self.text[end : end + 1].isspace():
                    end += 1
                start, end = end, end + len(token.text)
                for word in sentence.words[token.start : token.end]:
                    places.append((start, end, f"{file}, line {word.line}"))
        return places

    def excerpt(self, start: int, end: int) -> dict[str, Any]:
        """Some characters of the text, with their context and their place in the file."""
        place, text = self.place, self.text
        if self.sentences:
            word = max(bisect_right(self.word_places, start, key=lambda each: each[0]) - 1, 0)
            place = self.word_places[word][2]
        return {
            "place": place,
            "start": start,
            "end": end,
            "before": text[max(start - CONTEXT, 0) : start],
            "text": text[start:end][:MAX_TEXT] + "…" * (end - start > MAX_TEXT),
            "after": text[end : end + CONTEXT],
        }


class TaskScorer:
    """Scores one kind of annotation for one pipeline, a document at a time.

    known: The labels that the pipeline's components list for this annotation, if they list any.
    """

    has_labels = True

    def __init__(self, name: str, known: Collection[str] = ()) -> None:
        self.name = name
        self.known = known
        self.outcomes: Counter[tuple[str | None, str | None, str]] = Counter()
        """The numbers of items by gold label, predicted label, and `RIGHT` or a kind of error."""
        self.totals: dict[str, PRFScore] = defaultdict(PRFScore)
        self._errors: list[tuple[float, int, dict[str, Any]]] = []
        self._n_errors = 0

    def count(self, gold: GoldDoc, doc: Doc) -> dict[str, Counts]:
        """Compare a predicted document with gold. Gives the counts for each of the measures."""
        raise NotImplementedError

    def add(self, gold: GoldDoc, doc: Doc) -> dict[str, Counts]:
        """`count` a document, and add the counts to `totals`."""
        counts = self.count(gold, doc)
        for measure, (right, n_gold, n_predicted) in counts.items():
            self.totals[measure] += PRFScore(tp=right, fp=n_predicted - right, fn=n_gold - right)
        return counts

    def measures(self) -> list[str]:
        """The measures to show with intervals. There are none if the file had nothing to score."""
        return [measure for measure, total in self.totals.items() if total.tp + total.fn]

    def scores(self) -> dict[str, Any]:
        """The task's scores under spaCy's keys."""
        return {measure: total.fscore for measure, total in self.totals.items()}

    def note_error(
        self,
        gold: GoldDoc,
        characters: tuple[int, int],
        outcome: tuple[str | None, str | None, str],
        sureness: float = 0,
        **details: Any,
    ) -> None:
        """Count an error. The surest errors are kept as examples, and among equals the first."""
        truth, predicted, kind = outcome
        self.outcomes[outcome if self.has_labels else (None, None, kind)] += 1
        self._n_errors += 1
        is_full = len(self._errors) == MAX_EXAMPLES
        if not is_full or sureness > self._errors[0][0]:
            error = {"task": self.name, "kind": kind, "gold": truth, "predicted": predicted}
            entry = sureness, -self._n_errors, error | gold.excerpt(*characters) | details
            (heapq.heapreplace if is_full else heapq.heappush)(self._errors, entry)

    def errors(self) -> list[dict[str, Any]]:
        return [error for *_, error in sorted(self._errors, reverse=True)]

    def by_label(self) -> dict[str, PRFScore]:
        table: dict[Any, PRFScore] = defaultdict(PRFScore)
        for (truth, predicted, kind), n in self.outcomes.items():
            if kind == RIGHT:
                table[truth].tp += n
            else:
                table[truth].fn += n
                table[predicted].fp += n
        return {label: each for label, each in table.items() if label}

    def unknown_labels(self) -> dict[str, int]:
        """The gold labels that the pipeline neither lists nor ever predicted, with their counts."""
        table = self.by_label() if self.known else {}
        unknown = {k: v.fn for k, v in table.items() if k not in self.known and not v.tp + v.fp}
        return dict(Counter(unknown).most_common())

    def knows_no_label(self) -> bool:
        in_gold = {label for label, each in self.by_label().items() if each.tp + each.fn}
        return bool(in_gold) and in_gold == self.unknown_labels().keys()

    def report(self) -> dict[str, Any]:
        """The task's entry in the report. The weakest labels come first."""
        labels = [
            {"label": label, **each.to_dict(), "gold": each.tp + each.fn}
            for label, each in self.by_label().items()
        ]
        kinds: Counter[str] = Counter()
        confusions: Counter[tuple[str, str]] = Counter()
        for (truth, predicted, kind), n in self.outcomes.items():
            if kind != RIGHT:
                kinds[kind] += n
            if truth and predicted and truth != predicted:
                confusions[truth, predicted] += n
        return {
            "name": self.name,
            "measures": self.measures(),
            "labels": sorted(labels, key=lambda row: (not row["gold"], row["f"], -row["gold"])),
            "confusions": [
                {"gold": truth, "predicted": predicted, "count": n}
                for (truth, predicted), n in confusions.most_common(MAX_CONFUSIONS)
            ],
            "unknown_labels": self.unknown_labels(),
            "error_kinds": dict(kinds.most_common()),
            "errors_left_out": kinds.total() - len(self._errors),
        }
