"""Counting what a tokenizer does to a corpus, on all cores and in flat memory."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

import numpy
import spacy
from spacy.language import Language
from spacy.tokens import Doc

from ..compat.cores import n_cores
from ..engine.plan import tokens_of
from ..pieces.splitter import Splitter, get_splitter
from ..pieces.windows import DEFAULT_WINDOW, Tokens, even_spans

CHUNK_CHARACTERS = 100_000
N_EXAMPLES = 10
MAX_STRINGS = 100_000
"""A worker starts a new vocabulary after this many. A memory zone would turn the cache off."""


@dataclass
class Census:
    per_token: Counter[int] = field(default_factory=Counter)
    """How many tokens have each number of pieces."""
    per_document: Counter[int] = field(default_factory=Counter)
    n_unknown: int = 0
    """Tokens that have an unknown piece."""
    unknown: list[str] = field(default_factory=list)
    """The first few of them."""
    dropped: list[str] = field(default_factory=list)
    """The first few tokens that have no piece."""
    worst: dict[str, int] = field(default_factory=dict)
    """The few tokens that have the most pieces."""

    def add(self, other: "Census") -> None:
        self.per_token += other.per_token
        self.per_document += other.per_document
        self.n_unknown += other.n_unknown
        self.unknown = _first([*self.unknown, *other.unknown])
        self.dropped = _first([*self.dropped, *other.dropped])
        ranked = sorted([*self.worst.items(), *other.worst.items()], key=lambda pair: -pair[1])
        for token, n_pieces in ranked:
            self.worst[token] = max(n_pieces, self.worst.get(token, 0))
        self.worst = {token: self.worst[token] for token in _first(t for t, _ in ranked)}

    def window_cost(self, size: int) -> tuple[float, int]:
        """The share of documents that fit in one window, and the pieces that the encoder runs."""
        n_whole = n_run = 0
        for length, count in self.per_document.items():
            spans = list(even_spans(length, size, size // 8))
            n_whole += count * (len(spans) <= 1)
            n_run += count * sum(stop - start + 2 for start, stop, _, _ in spans)
        return n_whole / self.per_document.total(), n_run

    def best_window(self, limit: int) -> int:
        """The default, unless a window of up to 512 would keep nearly all documents whole."""
        default = min(DEFAULT_WINDOW, limit)
        fitting = (n for n in (default, 384, 512) if n <= limit and self.window_cost(n)[0] >= 0.95)
        return next(fitting, default)


def percentile(counts: Counter[int], percent: float) -> int:
    values = sorted(counts)
    ranks = numpy.cumsum([counts[value] for value in values])
    return values[ranks.searchsorted(counts.total() * percent / 100)]


def take_census(documents: Iterable[str | Doc], splitter: Splitter, lang: str) -> Census:
    """Texts are tokenized by spaCy's rules for the language. A `Doc` keeps its tokens."""
    _blank(lang)  # An unknown language fails here, and not in a worker.
    total = Census()
    pending: deque[Future[Census]] = deque()
    with ProcessPoolExecutor(n_cores(), initializer=_start, initargs=(splitter.json,)) as pool:
        for chunk in _chunks(documents):
            pending.append(pool.submit(_count, chunk, lang))
            if len(pending) > 2 * n_cores():
                total.add(pending.popleft().result())
        for future in pending:
            total.add(future.result())
    return total


def _chunks(documents: Iterable[str | Doc]) -> Iterator[list[str | Tokens]]:
    chunk: list[str | Tokens] = []
    size = 0
    for document in documents:
        each = document if isinstance(document, str) else tokens_of(document)
        chunk.append(each)
        size += 1 + len(each if isinstance(each, str) else each.text)
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


_splitter: Splitter


def _start(tokenizer_json: str) -> None:
    global _splitter
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    _splitter = get_splitter(tokenizer_json)


@cache
def _blank(lang: str) -> Language:
    return spacy.blank(lang)


def _count(chunk: list[str | Tokens], lang: str) -> Census:
    if len(_blank(lang).vocab.strings) > MAX_STRINGS:
        _blank.cache_clear()
    tokenize = _blank(lang).tokenizer
    texts = [tokens_of(tokenize(each), each) if isinstance(each, str) else each for each in chunk]
    split = [_splitter(each.text, each.ends) for each in texts]
    # One array for the whole chunk. Each text has a spare place, for a space after its last token.
    firsts = numpy.cumsum([0, *(len(each.ends) + 1 for each in texts)])
    owners = numpy.concatenate([p.tokens + first for p, first in zip(split, firsts, strict=False)])
    real = numpy.delete(numpy.arange(firsts[-1]), firsts[1:] - 1)
    counts = numpy.bincount(owners, minlength=firsts[-1])
    is_unknown = numpy.concatenate([pieces.ids for pieces in split]) == _splitter.unknown_id
    unknown = numpy.intersect1d(owners[is_unknown], real)

    def spell(place: int) -> str:
        i = firsts.searchsorted(place, "right") - 1
        text, starts, ends = texts[i]
        return text[starts[place - firsts[i]] : ends[place - firsts[i]]]

    worst: dict[str, int] = {}
    several = real[counts[real] > 1]
    for place in several[(-counts[several]).argsort(kind="stable")]:
        worst.setdefault(spell(place), int(counts[place]))
        if len(worst) == N_EXAMPLES:
            break
    return Census(
        per_token=Counter(counts[real].tolist()),
        per_document=Counter(len(pieces.ids) for pieces in split),
        n_unknown=len(unknown),
        unknown=_first(map(spell, unknown)),
        dropped=_first(map(spell, real[counts[real] == 0])),
        worst=worst,
    )


def _first(tokens: Iterable[str]) -> list[str]:
    return list(islice(dict.fromkeys(tokens), N_EXAMPLES))
