"""The metrics of the CoNLL 2018 shared task, for a treebank that is parsed from its raw text.

They are defined at https://universaldependencies.org/conll18/evaluation.html. Predicted words are
aligned with gold words by their characters, and each metric is an F score over aligned words.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from typing import Any
from unicodedata import normalize

from spacy.tokens import Doc

from ...io.sentences import Sentence, sentences_of
from .intervals import Counts
from .task import RIGHT, Gold, Task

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
    "MLAS": ("head", "dep", "pos", "morph"),
    "BLEX": ("head", "dep", "lemma"),
}
"""The columns in which an aligned word must be right."""
ON_CONTENT_WORDS = ("CLAS", "MLAS", "BLEX")
ROOT, NO_HEAD = -1, -2
Range = tuple[int, int]
"""A start and an end, in decomposed characters that are not whitespace."""


class Columns:
    """A document's syntactic words, with a list for each column as the metrics compare it."""

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.tokens: list[Range] = []
        self.sentences: list[Range] = []
        self.multiword: list[Range] = []
        self.ranges: list[Range] = []
        """For each word, the range of its token."""
        heads: list[int] = []
        end = 0
        for sentence in sentences:
            first, offset = end, len(heads)
            for token in sentence.tokens:
                start, end = end, end + len(normalize("NFD", "".join(token.text.split())))
                self.tokens.append((start, end))
                self.ranges += [(start, end)] * (token.end - token.start)
                if token.end - token.start > 1:
                    self.multiword.append((start, end))
            self.sentences.append((first, end))
            heads += [
                NO_HEAD if word.head is None else ROOT if word.head == i else offset + word.head
                for i, word in enumerate(sentence.words)
            ]
        self.words = [word for sentence in sentences for word in sentence.words]
        self.values: dict[str, list] = {
            "pos": [word.pos for word in self.words],
            "tag": [word.tag for word in self.words],
            "morph": [_universal_features(word.morph) for word in self.words],
            "lemma": [word.lemma for word in self.words],
            "dep": [word.dep.partition(":")[0].lower() for word in self.words],
            "head": heads,
        }

    def filled(self) -> set[str]:
        """The columns in which some word has a value."""
        names = {name for name, values in self.values.items() if name != "head" and any(values)}
        return names | {"head"} if "dep" in names else names

    def head_of(self, i: int) -> str | None:
        """The form of a word's head. The root has none."""
        head = self.values["head"][i]
        return self.words[head].text if head >= 0 else None

    def function_words(self) -> dict[int, list[int]]:
        """For each word that has any, the function words that depend on it."""
        children: dict[int, list[int]] = {}
        for i, dep in enumerate(self.values["dep"]):
            if dep in FUNCTIONAL:
                children.setdefault(self.values["head"][i], []).append(i)
        return children


@cache
def _universal_features(morph: str) -> str:
    return "|".join(sorted(filter(FEATURES.match, morph.split("|"))))


def align(gold: Columns, found: Columns) -> dict[int, int]:
    """For each predicted word that has one, the index of its gold word.

    Two words are aligned if they are tokens with the same characters. Where either side has a
    multiword token, its words have no characters of their own, so they are aligned by their forms.
    """
    by_range = {each: i for i, each in enumerate(gold.ranges)}
    aligned = {i: by_range[each] for i, each in enumerate(found.ranges) if each in by_range}
    regions: list[list[int]] = []
    for start, end in sorted(gold.multiword + found.multiword):
        if regions and start < regions[-1][1]:
            regions[-1][1] = max(regions[-1][1], end)
        else:
            regions.append([start, end])
    for start, end in regions:
        true_forms, forms = (_forms_within(each, start, end) for each in (gold, found))
        for i, _ in forms:
            aligned.pop(i, None)
        aligned.update(_common_subsequence(forms, true_forms))
    return aligned


def _forms_within(columns: Columns, start: int, end: int) -> list[tuple[int, str]]:
    """The index and the form in lower case of each word that lies within the characters."""
    first = bisect_left(columns.ranges, start, key=lambda each: each[0])
    stop = bisect_right(columns.ranges, end, key=lambda each: each[1])
    return [(i, columns.words[i].text.lower()) for i in range(first, stop)]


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


class Treebank(Task):
    """All the metrics. Its labels and errors are those of LAS."""

    def __init__(self) -> None:
        super().__init__("treebank")
        self.in_gold: set[str] = set()
        self.predicted: set[str] = set()

    def count(self, gold: Gold, doc: Doc) -> dict[str, Counts]:
        truth, found = Columns(gold.sentences), Columns(sentences_of(doc))
        self.in_gold |= truth.filled()
        self.predicted |= found.filled()
        aligned = align(truth, found)
        right = _right_words(truth, found, aligned)
        counts = {
            "Tokens": _count_ranges(truth.tokens, found.tokens),
            "Sentences": _count_ranges(truth.sentences, found.sentences),
        }
        true_content, content = (
            {i for i, dep in enumerate(each.values["dep"]) if dep in CONTENT}
            for each in (truth, found)
        )
        for metric, columns in list(METRICS.items())[2:]:
            words = set(aligned).intersection(*(right[name] for name in columns))
            if metric == "MLAS":
                words = _with_right_function_words(words, truth, found, aligned, right)
            if metric in ON_CONTENT_WORDS:
                counts[metric] = Counts(len(words & content), len(true_content), len(content))
            else:
                counts[metric] = Counts(len(words), len(truth.words), len(found.words))
        if "dep" in self.in_gold & self.predicted:
            self._note_arcs(gold, truth, found, aligned, right)
        return counts

    def _note_arcs(
        self, gold: Gold, truth: Columns, found: Columns, aligned: dict[int, int], right: dict
    ) -> None:
        def note(word: int, outcome: Any, **details: Any) -> None:
            start, end, place = gold.word_places[word]
            self.note_error(gold, (start, end), outcome, place=place, **details)

        true_deps = truth.values["dep"]
        for i, dep in enumerate(found.values["dep"]):
            if i not in aligned:
                self.outcomes[None, dep, "spurious word"] += 1
            elif i in right["head"] and i in right["dep"]:
                self.outcomes[dep, dep, RIGHT] += 1
            else:
                kind = "wrong label" if i in right["head"] else "wrong head"
                heads = {"gold_head": truth.head_of(aligned[i]), "predicted_head": found.head_of(i)}
                outcome = true_deps[aligned[i]], dep, kind
                note(aligned[i], outcome, **heads)
        for i in sorted(set(range(len(true_deps))).difference(aligned.values())):
            note(i, (true_deps[i], None, "missed word"))

    def measures(self) -> list[str]:
        """The metrics whose columns both the file and the pipeline fill."""
        filled = self.in_gold & self.predicted
        return [metric for metric in super().measures() if filled.issuperset(METRICS[metric])]

    def metrics(self) -> dict[str, float | None]:
        """Each F score, or `None` if only the file or only the pipeline fills its columns."""
        one_sided = (self.in_gold ^ self.predicted) - ({"lemma"} - self.in_gold)
        is_fair = {metric: one_sided.isdisjoint(columns) for metric, columns in METRICS.items()}
        return {
            metric: self.totals[metric].fscore if is_fair[metric] else None for metric in METRICS
        }

    def scores(self) -> dict[str, Any]:
        return {}


def _count_ranges(truths: list[Range], found: list[Range]) -> Counts:
    return Counts(len(set(truths).intersection(found)), len(truths), len(found))


def _right_words(truth: Columns, found: Columns, aligned: dict[int, int]) -> dict[str, set[int]]:
    """For each column, the predicted words that have their gold word's value."""
    heads = [head if head == ROOT else aligned.get(head) for head in found.values["head"]]
    right = {}
    for name, values in (found.values | {"head": heads}).items():
        truths = truth.values[name]
        right[name] = {i for i, j in aligned.items() if values[i] == truths[j]}
    # Where gold has no lemma, any lemma is right.
    right["lemma"] |= {i for i, j in aligned.items() if truth.values["lemma"][j] in ("", "_")}
    return right


def _with_right_function_words(
    words: set[int], truth: Columns, found: Columns, aligned: dict[int, int], right: dict
) -> set[int]:
    """Those of the predicted words whose function words are gold's, with the right tags too."""
    true_children, children = truth.function_words(), found.function_words()
    tagged = {i: aligned[i] for i in right["dep"] & right["pos"] & right["morph"]}
    return {
        i
        for i in words
        if [tagged.get(child) for child in children.get(i, ())] == true_children.get(aligned[i], [])
    }
