"""Counting what a tokenizer does to a corpus, on all cores and in constant memory."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice

import numpy
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc

from ..compat.cores import n_threads
from ..encoder.pieces.splitter import Splitter, get_splitter
from ..encoder.pieces.windows import DEFAULT_WINDOW, Tokens, even_spans
from ..engine.plan import tokens_of
from ..errors import ListenersError
from ..words.factory import blank

CHUNK_CHARACTERS = 100_000
N_EXAMPLES = 10
MAX_STRINGS = 100_000
"""A worker starts a new vocabulary after this many strings, so that its memory doesn't grow.

A memory zone would do that too, but it turns the tokenizer's cache off.
"""

Chunk = list[str | Tokens]


@dataclass
class PieceCounts:
    """The counts of pieces in a corpus, or in a part of one."""

    per_token: Counter[int] = field(default_factory=Counter)
    """How many tokens have each number of pieces."""
    per_document: Counter[int] = field(default_factory=Counter)
    """How many documents have each number of pieces."""
    n_unknown: int = 0
    """How many tokens have an unknown piece."""
    unknown: list[str] = field(default_factory=list)
    """The first few tokens that have an unknown piece."""
    dropped: list[str] = field(default_factory=list)
    """The first few tokens that have no piece."""
    worst: dict[str, int] = field(default_factory=dict)
    """The few tokens that have the most pieces."""

    def add(self, other: "PieceCounts") -> None:
        """Take in the counts of a later part of the corpus."""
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
        """The window to advise: the default, unless one up to 512 keeps 95% of documents whole."""
        default = min(DEFAULT_WINDOW, limit)
        fitting = (n for n in (default, 384, 512) if n <= limit and self.window_cost(n)[0] >= 0.95)
        return next(fitting, default)


def percentile(counts: Counter[int], percent: float) -> int:
    """The percentile of values that are given with how often each occurs."""
    values = sorted(counts)
    ranks = numpy.cumsum([counts[value] for value in values])
    return values[ranks.searchsorted(counts.total() * percent / 100)]


def count_pieces(documents: Iterable[str | Doc], splitter: Splitter, lang: str) -> PieceCounts:
    """Count a corpus. A text is tokenized by spaCy's rules for `lang`, and a `Doc` is kept."""
    _blank(lang)  # An unknown language fails here, and not in a worker.
    chunks = _chunks(documents)
    first = list(islice(chunks, 2))
    if len(first) < 2 or n_threads() == 1:
        return _total(_count(chunk, splitter, lang) for chunk in chain(first, chunks))
    pool = ProcessPoolExecutor(n_threads(), initializer=_start, initargs=(splitter.json,))
    try:
        return _total(_count_in(pool, chain(first, chunks), lang))
    except BrokenProcessPool as error:
        raise ListenersError(
            "A worker process was killed. If memory ran out, set OMP_NUM_THREADS=1 to use only one."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _total(parts: Iterable[PieceCounts]) -> PieceCounts:
    total = PieceCounts()
    for part in parts:
        total.add(part)
    return total


def _count_in(
    pool: ProcessPoolExecutor, chunks: Iterable[Chunk], lang: str
) -> Iterator[PieceCounts]:
    """Each chunk's counts, in order. Unlike `pool.map`, this reads only a few chunks ahead."""
    pending: deque[Future[PieceCounts]] = deque()
    n_ahead = 2 * n_threads()
    for chunk in chunks:
        pending.append(pool.submit(_count_in_worker, chunk, lang))
        if len(pending) > n_ahead:
            yield pending.popleft().result()
    for future in pending:
        yield future.result()


def _chunks(documents: Iterable[str | Doc]) -> Iterator[Chunk]:
    """Group the documents into portions of work. A `Doc` becomes its text and offsets."""
    chunk: Chunk = []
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
"""A worker process's own splitter."""


def _start(tokenizer_json: str) -> None:
    """Set up a worker process, which leaves Ctrl-C to its parent and never outlives it."""
    global _splitter
    gc.freeze()  # Garbage collection would otherwise touch, and so copy, the parent's objects.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    _splitter = get_splitter(tokenizer_json)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _count_in_worker(chunk: Chunk, lang: str) -> PieceCounts:
    return _count(chunk, _splitter, lang)


@cache
def _blank(lang: str) -> Language:
    """A pipeline that serves only to find token boundaries, quickly."""
    nlp = blank(lang)
    # Computing a new word's shape, norm and flags would take longer than splitting it.
    nlp.vocab.lex_attr_getters = {}  # type: ignore[attr-defined]
    if isinstance(nlp.tokenizer, Tokenizer):  # The default cache fills up with rare words.
        nlp.tokenizer.max_cache_size = MAX_STRINGS
    return nlp


def _count(chunk: Chunk, splitter: Splitter, lang: str) -> PieceCounts:
    if len(_blank(lang).vocab.strings) > MAX_STRINGS:
        _blank.cache_clear()
    tokenize = _blank(lang).tokenizer
    texts = [tokens_of(tokenize(each), each) if isinstance(each, str) else each for each in chunk]
    split = [splitter(each.text, each.ends) for each in texts]
    # One array for the whole chunk. Each text has a spare place, for a space after its last token.
    firsts = numpy.cumsum([0, *(len(each.ends) + 1 for each in texts)])
    owners = numpy.concatenate([p.tokens + first for p, first in zip(split, firsts, strict=False)])
    real = numpy.delete(numpy.arange(firsts[-1]), firsts[1:] - 1)
    counts = numpy.bincount(owners, minlength=firsts[-1])
    is_unknown = numpy.concatenate([pieces.ids for pieces in split]) == splitter.unknown_id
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
    return PieceCounts(
        per_token=Counter(counts[real].tolist()),
        per_document=Counter(len(pieces.ids) for pieces in split),
        n_unknown=len(unknown),
        unknown=_first(map(spell, unknown)),
        dropped=_first(map(spell, real[counts[real] == 0])),
        worst=worst,
    )


def _first(tokens: Iterable[str]) -> list[str]:
    """The first few distinct tokens."""
    return list(islice(dict.fromkeys(tokens), N_EXAMPLES))
