"""Splitting a text into the checkpoint's pieces, and giving each piece to a token."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy
from numpy.typing import NDArray
from tokenizers import Tokenizer

from ..errors import ListenersError

Ints = NDArray[numpy.int64]
WORD_MARKERS = "▁Ġ"


@dataclass(frozen=True)
class Pieces:
    ids: Ints
    tokens: Ints
    """Each piece's token, in rising order. A space after the last token has `n_tokens`."""
    n_tokens: int


class Splitter:
    """Encodes the whole text, and cuts anew only where a piece would cross a token boundary.

    It never changes once built, so copies of an encoder share one.
    """

    def __init__(self, tokenizer_json: str) -> None:
        self.json = tokenizer_json
        self._tokenizer = tokenizer = Tokenizer.from_str(tokenizer_json)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        markers = tokenizer.encode("").ids
        if len(markers) != 2:
            raise ListenersError(
                f"The tokenizer adds {len(markers)} special pieces to a text, and it must add a "
                "start marker and an end marker. Give its tokenizer.json a `post_processor`."
            )
        self.start_id, self.end_id = markers
        tokenizer.post_processor = None  # It would trim the spaces from the offsets.
        tokenizer.encode_special_tokens = True  # "[SEP]" in a text is text.
        if getattr(tokenizer.model, "dropout", None):
            tokenizer.model.dropout = None
        added = tokenizer.get_added_tokens_decoder()
        self._controls = {
            id_
            for id_, token in added.items()
            if token.special and "unk" not in token.content.lower()
        }
        self.n_pieces = max([tokenizer.get_vocab_size(False), *(id_ + 1 for id_ in added)])

    def __call__(self, text: str, token_ends: Ints) -> Pieces:
        """`token_ends` are character offsets. A space between tokens goes with the next one."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        ids = numpy.array(encoding.ids, dtype=numpy.int64)
        offsets = numpy.array(encoding.offsets, dtype=numpy.int64).reshape(-1, 2)
        starts, ends = numpy.maximum.accumulate(offsets).T
        tokens = token_ends.searchsorted(ends)
        crosses = token_ends.searchsorted(starts, "right") < tokens
        for i in crosses.nonzero()[0]:
            # Whitespace in front of a word doesn't make its piece cross.
            crosses[i] = bool(text[starts[i] : token_ends[tokens[i] - 1]].strip())
        if not self._controls.isdisjoint(encoding.ids):
            # A SentencePiece vocabulary holds "<s>" as an ordinary piece too.
            crosses |= numpy.isin(ids, list(self._controls))
        if not crosses.any():
            return Pieces(ids, tokens, len(token_ends))

        # Pieces that share a character, as the bytes of one do, are cut anew together.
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

    def _encode_part(self, text: str, starts_word: bool) -> list[int]:
        tokenizer = self._tokenizer
        if tokenizer.normalizer:
            text = tokenizer.normalizer.normalize_str(text)
        words = [text]
        if tokenizer.pre_tokenizer:
            words = [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
        if words and not starts_word:
            words[0] = words[0].lstrip(WORD_MARKERS)
        ids = []
        for word in filter(None, words):
            for piece in tokenizer.model.tokenize(word):
                if piece.id in self._controls:
                    ids += [p.id for char in piece.value for p in tokenizer.model.tokenize(char)]
                else:
                    ids.append(piece.id)
        return ids


_IN_MEMORY: WeakValueDictionary[str, Splitter] = WeakValueDictionary()


def get_splitter(tokenizer_json: str) -> Splitter:
    """Equal tokenizers are held once."""
    splitter = _IN_MEMORY.get(tokenizer_json) or Splitter(tokenizer_json)
    return _IN_MEMORY.setdefault(tokenizer_json, splitter)
