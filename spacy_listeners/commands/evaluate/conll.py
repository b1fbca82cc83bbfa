"""The metrics of the CoNLL 2018 shared task, for a treebank that is parsed from its raw text.

They are defined at https://universaldependencies.org/conll18/evaluation.html. Predicted words are
aligned with gold words by their characters, and each metric is an F score over aligned words.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from unicodedata import normalize

from spacy.tokens import Doc

from ...io.sentences import Sentence, sentences_of
from .intervals import Counts
from .task import RIGHT, GoldDoc, TaskScorer

FUNCTIONAL = {"aux", "case", "cc", "clf", "cop", "det", "mark"}
CONTENT = {
    *("acl", "advcl", "advmod", "amod", "appos", "ccomp", "compound", "conj", "csubj", "dep"),
    *("discourse", "dislocated", "expl", "fixed", "flat", "goeswith", "iobj", "list", "nmod"),
    *("nsubj", "nummod", "obj", "obl", "orphan", "parataxis", "reparandum", "root", "vocative"),
    "xcomp",
}
FEATURES = re.compile(
    "(Abbr|Animacy|Aspect|Case|Definite|Degree|Evident|Foreign|Gender|Mood|Number|NumType|Person"
    "|Polarity|Polite|Poss|PronType|Reflex|Tense|VerbForm|Voice)="
)
METRICS = {
    "Tokens": (),
    "Sentences": (),
    "Words": (),
    "UPOS": ("pos",),
    "XPOS": ("tag",),
    "UFeats": ("morph",),
    "AllTags": ("pos", "tag", "morph"),
    "Lemmas": ("lemma",),
    "UAS": ("head",),
    "LAS": ("head", "dep"),
    "CLAS": ("head", "dep"),
    "MLAS": ("head", "dep", "pos", "morph", "function words"),
    "BLEX": ("head", "dep", "lemma"),
}
"""The columns in which an aligned word must be right."""
ON_CONTENT_WORDS = ("CLAS", "MLAS", "BLEX")
PLAIN_COLUMNS = ("pos", "tag", "morph", "dep")
ROOT = -1
Range = tuple[int, int]
"""A start and an end, in decomposed characters that are not whitespace."""


class ScoredWord(NamedTuple):
    """A syntactic word as the metrics compare it. `head` is an index in the document's words."""

    token: Range
    form: str
    pos: str
    tag: str
    morph: str
    lemma: str
    dep: str
    head: int


class Analysis:
    """One side's reading of a document: the gold one, or the predicted one."""

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.words: list[ScoredWord] = []
        self.sentences: set[Range] = set()
        self.function_words: dict[int, list[int]] = {}
        """For each word that has any, the function words that depend on it."""
        end = 0
        for sentence in sentences:
            first, offset = end, len(self.words)
            for token in sentence.tokens:
                start, end = end, end + len(normalize("NFD", "".join(token.text.split())))
                for i, word in enumerate(sentence.words[token.start : token.end], token.start):
                    head = ROOT if word.head is None or word.head == i else offset + word.head
                    dep = word.dep.partition(":")[0].lower()
                    if dep in FUNCTIONAL:
                        self.function_words.setdefault(head, []).append(offset + i)
                    cells = word.text, word.pos, word.tag, _universal(word.morph), word.lemma
                    self.words.append(ScoredWord((start, end), *cells, dep, head))
            self.sentences.add((first, end))
        self.tokens = Counter(word.token for word in self.words)
        """The number of words in each token."""

    def filled(self) -> set[str]:
        """The columns in which some word has a value."""
        columns = zip(ScoredWord._fields, zip(*self.words, strict=True), strict=False)
        names = {name for name, values in columns if any(values) and name != "head"}
        return names | {"head", "function words"} if "dep" in names else names

    def head_form(self, word: ScoredWord) -> str | None:
        return None if word.head == ROOT else self.words[word.head].form

    def forms_within(self, start: int, end: int) -> list[tuple[int, str]]:
        """The index and the form in lower case of each word that lies within the characters."""
        first = bisect_left(self.words, start, key=lambda word: word.token[0])
        stop = bisect_right(self.words, end, key=lambda word: word.token[1])
        return [(i, self.words[i].form.lower()) for i in range(first, stop)]


@cache
def _universal(morph: str) -> str:
    return "|".join(sorted(filter(FEATURES.match, morph.split("|"))))


def align_words(truth: Analysis, found: Analysis) -> dict[int, int]:
    """For each predicted word that has one, the index of its gold word.

    Two words are aligned if they are tokens with the same characters. Where either side has a
    multiword token, its words have no characters of their own, so they are aligned by their forms.
    """
    by_token = {word.token: i for i, word in enumerate(truth.words)}
    aligned = {i: by_token[w.token] for i, w in enumerate(found.words) if w.token in by_token}
    regions: list[list[int]] = []
    for start, end in sorted(t for t, n in (truth.tokens | found.tokens).items() if n > 1):
        if regions and start < regions[-1][1]:
            regions[-1][1] = max(regions[-1][1], end)
        else:
            regions.append([start, end])
    for region in regions:
        forms = found.forms_within(*region)
        for i, _ in forms:
            aligned.pop(i, None)
        aligned.update(_common_subsequence(forms, truth.forms_within(*region)))
    return aligned


def _common_subsequence(a: list[tuple[int, str]], b: list[tuple[int, str]]) -> tuple[Range, ...]:
    """The pairs of indices in a longest common subsequence of the two lists' forms."""
    best: list[tuple] = [()] * (len(b) + 1)  # For the rest of `a`, and each rest of `b`.
    for index, form in reversed(a):
        later = best.copy()
        for k in reversed(range(len(b))):
            if form == b[k][1]:
                best[k] = (index, b[k][0]), *later[k + 1]
            else:
                best[k] = max(best[k + 1], later[k], key=len)
    return best[0]


def _wrong_columns(
    truth: Analysis, found: Analysis, aligned: dict[int, int]
) -> dict[int, set[str]]:
    """For each aligned predicted word, the columns in which it differs from its gold word."""
    wrong: dict[int, set[str]] = {}
    for i, j in aligned.items():
        word, true = found.words[i], truth.words[j]
        wrong[i] = {name for name in PLAIN_COLUMNS if getattr(word, name) != getattr(true, name)}
        if true.lemma not in (word.lemma, "", "_"):  # Where gold has no lemma, any lemma is right.
            wrong[i].add("lemma")
        if true.head != (ROOT if word.head == ROOT else aligned.get(word.head)):
            wrong[i].add("head")
    tagged = {i: j for i, j in aligned.items() if wrong[i].isdisjoint(("dep", "pos", "morph"))}
    for i, j in aligned.items():
        children = [tagged.get(child) for child in found.function_words.get(i, ())]
        if children != truth.function_words.get(j, []):
            wrong[i].add("function words")
    return wrong


class ConllScorer(TaskScorer):
    """All the metrics. Its labels and errors are those of LAS."""

    def __init__(self) -> None:
        super().__init__("treebank")
        self.in_gold: set[str] = set()
        self.predicted: set[str] = set()
        """The columns that the file has filled so far, and those that the pipeline has."""

    def count(self, gold: GoldDoc, doc: Doc) -> dict[str, Counts]:
        truth, found = sides = Analysis(gold.sentences), Analysis(sentences_of(doc))
        self.in_gold |= (annotated := truth.filled())
        self.predicted |= found.filled()
        aligned = align_words(truth, found)
        wrong = _wrong_columns(truth, found, aligned)
        if "dep" in annotated & self.predicted:
            self._note_arcs(gold, truth, found, aligned, wrong)

        n_words = [len(side.words) for side in sides]
        n_content = [sum(word.dep in CONTENT for word in side.words) for side in sides]
        kinds = Counter((frozenset(wrong[i]), found.words[i].dep in CONTENT) for i in wrong)
        counts = {
            "Tokens": Counts.of_sets(set(truth.tokens), set(found.tokens)),
            "Sentences": Counts.of_sets(truth.sentences, found.sentences),
        }
        for metric, columns in METRICS.items():
            if "head" in columns and "head" not in annotated:
                continue
            on_all = metric not in ON_CONTENT_WORDS
            kept = ((bad, n) for (bad, is_content), n in kinds.items() if on_all or is_content)
            right = sum(n for bad, n in kept if bad.isdisjoint(columns))
            counts.setdefault(metric, Counts(right, *(n_words if on_all else n_content)))
        return counts

    def _note_arcs(
        self, gold: GoldDoc, truth: Analysis, found: Analysis, aligned: dict[int, int], wrong: dict
    ) -> None:
        strays = (word for i, word in enumerate(found.words) if i not in aligned)
        self.outcomes.update((None, word.dep, "spurious word") for word in strays)
        partners = {j: i for i, j in aligned.items()}
        for j, true in enumerate(truth.words):
            i, (start, end, place) = partners.get(j), gold.word_places[j]
            details: dict[str, Any] = {"place": place, "gold_head": truth.head_form(true)}
            if i is None:
                self.note_error(gold, (start, end), (true.dep, None, "missed word"), **details)
            elif wrong[i].isdisjoint(METRICS["LAS"]):
                self.outcomes[true.dep, true.dep, RIGHT] += 1
            else:
                word, kind = found.words[i], "wrong head" if "head" in wrong[i] else "wrong label"
                details["predicted_head"] = found.head_form(word)
                self.note_error(gold, (start, end), (true.dep, word.dep, kind), **details)

    def measures(self) -> list[str]:
        """The metrics whose columns both the file and the pipeline fill."""
        filled = self.in_gold & self.predicted
        return [metric for metric in super().measures() if filled.issuperset(METRICS[metric])]

    def metrics(self) -> dict[str, float | None]:
        """Each F score, or `None` if only the file or only the pipeline fills its columns."""
        one_sided = (self.in_gold ^ self.predicted) - ({"lemma"} - self.in_gold)
        fair = (metric for metric in self.totals if one_sided.isdisjoint(METRICS[metric]))
        return dict.fromkeys(METRICS) | {metric: self.totals[metric].fscore for metric in fair}

    def scores(self) -> dict[str, Any]:
        return {}
