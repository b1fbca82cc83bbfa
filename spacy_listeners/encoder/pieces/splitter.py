"""Splitting a text into the checkpoint's pieces, and giving each piece to a token."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy
from numpy.typing import NDArray
from tokenizers import Tokenizer, models

from ...errors import ListenersError

Ints = NDArray[numpy.int64]
WORD_MARKERS = "▁Ġ"


@dataclass(frozen=True)
class Pieces:
    """A text's pieces, without markers. Each piece belongs to one token."""

    ids: Ints
    tokens: Ints
    """Each piece's token, in rising order. A space after the last token has `n_tokens`."""
    n_tokens: int


class Splitter:
    """A checkpoint's tokenizer, with the ways of aligning its pieces to spaCy's tokens.

    A splitter never changes once built, so the copies of an encoder share one.
    """

    def __init__(self, tokenizer_json: str) -> None:
        self.json = tokenizer_json
        self._tokenizer = tokenizer = Tokenizer.from_str(tokenizer_json)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        markers = tokenizer.encode("").ids
        marked = tokenizer.encode("a").ids
        if markers != [*marked[:1], *marked[-1:]] or len(markers) != 2:
            raise ListenersError(
                "This checkpoint cannot serve as an encoder: its tokenizer doesn't put one marker "
                "at each end of a text, as BERT's does with [CLS] and [SEP]. Models for writing "
                "text, such as GPT-2, have no such markers, and see only what is left of a word. "
                "Choose an encoder. If this is one, give its tokenizer.json a `post_processor`."
            )
        self.start_id, self.end_id = markers
        self._post_processor = tokenizer.post_processor
        tokenizer.post_processor = None  # A post-processor would trim spaces from the offsets.
        tokenizer.encode_special_tokens = True  # A typed "[SEP]" is split like any word.
        if getattr(tokenizer.model, "dropout", None):
            tokenizer.model.dropout = None
        added = tokenizer.get_added_tokens_decoder()
        self._controls = {
            id_
            for id_, token in added.items()
            if token.special and "unk" not in token.content.lower()
        }
        self.n_pieces = max([tokenizer.get_vocab_size(False), *(id_ + 1 for id_ in added)])

    @cached_property
    def unknown_id(self) -> int | None:
        """The id of the piece that stands for unknown text. Byte-level tokenizers have none."""
        model = json.loads(self.json)["model"]
        return model["unk_id"] if "unk_id" in model else model["vocab"].get(model["unk_token"])

    @property
    def is_uncased(self) -> bool:
        """Whether capitals get the pieces of small letters."""
        return self._tokenizer.encode("The").ids == self._tokenizer.encode("the").ids

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.json.encode()).hexdigest()

    def spell(self, id_: int) -> str:
        """The piece as its vocabulary writes it, such as "##ing"."""
        return str(self._tokenizer.id_to_token(id_))

    def __call__(self, text: str, token_ends: Ints) -> Pieces:
        """Split a text, cutting anew each piece that would cross a token boundary.

        `token_ends` has the character offset at which each token ends, `[tokens]`. A space
        between two tokens goes with the second.
        """
        ids, starts, ends = self._encode(text)
        first_tokens, tokens = _token_ranges(text, starts, ends, token_ends)
        crosses = first_tokens < tokens
        if controls := self._controls_among(ids.tolist()):
            crosses |= numpy.isin(ids, list(controls))
        if not crosses.any():
            return Pieces(ids, tokens, len(token_ends))

        # Pieces that hold bytes of the same character form a group, which is split again whole.
        bounds = numpy.r_[0, (starts[1:] >= ends[:-1]).nonzero()[0] + 1, len(ids)]
        new_ids: list[int] = []
        new_tokens: list[int] = []
        done = 0
        for group in numpy.unique(bounds.searchsorted(crosses.nonzero()[0], "right")):
            first, stop = bounds[group - 1], bounds[group]
            new_ids += ids[done:first].tolist()
            new_tokens += tokens[done:first].tolist()
            start, end = starts[first], ends[stop - 1]
            marked = str(self._tokenizer.id_to_token(ids[first]))[0] in WORD_MARKERS
            while start < end:
                token = token_ends.searchsorted(start, "right")
                cut = min(end, token_ends[token]) if token < len(token_ends) else end
                part = self._encode_part(text[start:cut], marked or text[start].isspace())
                new_ids += part
                new_tokens += [int(token)] * len(part)
                start, marked = cut, False
            done = stop
        new_ids += ids[done:].tolist()
        new_tokens += tokens[done:].tolist()
        return Pieces(
            numpy.array(new_ids, numpy.int64), numpy.array(new_tokens, numpy.int64), len(token_ends)
        )

    def split_raw(self, text: str, token_ends: Ints) -> tuple[Ints, Ints, Ints]:
        """Split a text without regard to its tokens.

        Returns the ids, and the first and the last token of each piece, all `[pieces]`.
        """
        ids, starts, ends = self._encode(text)
        if self._controls_among(ids.tolist()):
            parts = [self._as_text(id_) for id_ in ids.tolist()]
            ids = numpy.array([id_ for part in parts for id_ in part], numpy.int64)
            sizes = list(map(len, parts))
            starts, ends = starts.repeat(sizes), ends.repeat(sizes)
        return ids, *_token_ranges(text, starts, ends, token_ends)

    def encode_span(self, text: str) -> tuple[Ints, Ints]:
        """The ids and character offsets that `transformers` gives, without the markers."""
        encoding = self._post_processor.process(self._tokenizer.encode(text))
        ids, offsets = (numpy.array(x, numpy.int64) for x in (encoding.ids, encoding.offsets))
        return ids[1:-1], offsets[1:-1]

    def encode_token(self, text: str, after_space: bool) -> list[int]:
        """The ids that spacy-curated-transformers gives for one token."""
        model = self._tokenizer.model
        if isinstance(model, models.WordLevel):  # Single characters, whitespace included.
            return self._encode_part(text, True)
        if text.isspace():
            return []
        text = " " * int(after_space) + text
        if isinstance(model, models.WordPiece):
            return [id_ for word in self._words(text) for id_ in _known_prefix(model, word)]
        return self._encode_part(text, True)

    def _words(self, text: str) -> list[str]:
        tokenizer = self._tokenizer
        if tokenizer.normalizer:
            text = tokenizer.normalizer.normalize_str(text)
        if tokenizer.pre_tokenizer:
            return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
        return [text]

    def _encode_part(self, text: str, starts_word: bool) -> list[int]:
        tokenizer = self._tokenizer
        words = self._words(text)
        if words and not starts_word:
            words[0] = words[0].lstrip(WORD_MARKERS)
        pieces = (piece for word in filter(None, words) for piece in tokenizer.model.tokenize(word))
        return [id_ for piece in pieces for id_ in self._as_text(piece.id)]

    def _controls_among(self, ids: list[int]) -> set[int]:
        """The markers and the like among `ids`. With SentencePiece, a typed "<s>" gives one."""
        found = self._controls.intersection(ids)
        return found and found - {self.unknown_id}

    def _as_text(self, id_: int) -> list[int]:
        """Spell out a control piece such as "<s>", so that a text cannot pass for a marker."""
        if not self._controls_among([id_]):
            return [id_]
        return [p.id for char in self.spell(id_) for p in self._tokenizer.model.tokenize(char)]

    def _encode(self, text: str) -> tuple[Ints, Ints, Ints]:
        """The tokenizer's ids, and the characters at which each piece starts and ends."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        offsets = numpy.array(encoding.offsets, dtype=numpy.int64).reshape(-1, 2)
        starts, ends = numpy.maximum.accumulate(offsets).T
        return numpy.array(encoding.ids, dtype=numpy.int64), starts, ends


def _token_ranges(text: str, starts: Ints, ends: Ints, token_ends: Ints) -> tuple[Ints, Ints]:
    """The first and the last token that each piece covers, not counting its leading whitespace."""
    last = token_ends.searchsorted(ends)
    first = numpy.minimum(token_ends.searchsorted(starts, "right"), last)
    for i in (first < last).nonzero()[0]:
        start = ends[i] - len(text[starts[i] : ends[i]].lstrip())
        first[i] = min(token_ends.searchsorted(start, "right"), last[i])
    return first, last


def _known_prefix(model: Any, word: str) -> list[int]:
    """Split a word as curated-tokenizers does: only the rest that has no piece becomes unknown.

    `tokenizers` would make the whole word one unknown piece.
    """
    ids: list[int] = []
    start = 0
    while start < len(word):
        prefix = model.continuing_subword_prefix if start else ""
        for end in range(min(len(word), start + model.max_input_chars_per_word), start, -1):
            if (id_ := model.token_to_id(prefix + word[start:end])) is not None:
                break
        else:
            return [*ids, model.token_to_id(model.unk_token)]
        ids.append(id_)
        start = end
    return ids


_IN_MEMORY: WeakValueDictionary[str, Splitter] = WeakValueDictionary()


def get_splitter(tokenizer_json: str) -> Splitter:
    """The splitter for the contents of a `tokenizer.json`. Equal tokenizers share one."""
    splitter = _IN_MEMORY.get(tokenizer_json) or Splitter(tokenizer_json)
    return _IN_MEMORY.setdefault(tokenizer_json, splitter)
