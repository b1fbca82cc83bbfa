"""A spaCy tokenizer that learns from its corpus where words start."""

import operator
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

import numpy
import regex
import srsly
from spacy.attrs import NORM, ORTH, intify_attrs
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab

from ..errors import ListenersError, check_flag
from .cuts import CUT, JOIN, N_WEIGHTS, UNSPACED, cut_unspaced, decide, learn_weights, open_gaps

FORMAT = 1


class LearnedTokenizer:
    """Cuts text into the words of the corpus that the pipeline was initialized with.

    Before it has learned, it cuts at whitespace, punctuation and symbols, and gives a token to each
    grapheme cluster of a script without spaces.
    """

    def __init__(self, vocab: Vocab) -> None:
        self.vocab = vocab
        self.rules: dict[str, list[dict[int, str]]] = {}
        """The special cases, as in spaCy's tokenizer. Add one with `add_special_case`."""
        self._special_cases: Any = None
        self.set_weights(None)

    def __call__(self, text: str) -> Doc:
        cuts = open_gaps(text)
        if not self.has_learned:
            cut_unspaced(text, cuts)
        norms = self._apply_special_cases(text, cuts) if self.rules else {}
        decide(text, cuts, self._weights)
        starts = [*compress(range(len(text)), cuts), len(text)]
        parts = [text[start:end] for start, end in pairwise(starts)]
        words = [part if part.isspace() else part.removesuffix(" ") for part in parts]
        doc = Doc(self.vocab, words, spaces=list(map(operator.ne, words, parts)))
        for token in doc if norms else ():
            token.norm_ = norms.get(token.idx, token.norm_)
        return doc

    def pipe(self, texts: Iterable[str], batch_size: int = 1000) -> Iterator[Doc]:
        return map(self, texts)

    def initialize(
        self,
        get_examples: Callable[[], Iterable[Example]],
        *,
        nlp: Language | None = None,
        learn: bool = True,
        pkuseg_model: str | None = None,
        pkuseg_user_dict: str | None = None,
    ) -> None:
        """Learn the examples' words, unless `learn` is false or the tokenizer has learned before.

        Heads that were trained on its words rely on them, so a tokenizer never learns twice.
        The `pkuseg` settings have no effect. spaCy adds them to every config for Chinese.
        """
        check_flag("learn", learn)
        if not learn or self.has_learned:
            return
        docs = with_gold_words(example.reference for example in get_examples())
        # A reader of plain texts makes its references with this tokenizer, and they teach nothing.
        if any([t.text for t in doc] != [t.text for t in self(doc.text)] for doc in docs):
            self.set_weights(learn_weights(docs))

    def set_weights(self, weights: numpy.ndarray | None) -> None:
        """Take the result of `learn_weights`, or `None` to forget what was learned."""
        self.has_learned = weights is not None
        values = numpy.zeros(N_WEIGHTS) if weights is None else weights.reshape(N_WEIGHTS)
        self._weights = bytearray(values.astype(numpy.float32).data)

    def add_special_case(self, string: str, substrings: Iterable[dict]) -> None:
        """Always cut `string` into these tokens. Each is a dict with ORTH, and perhaps NORM."""
        tokens = [intify_attrs(each) for each in substrings]
        texts = [token.get(ORTH, "") for token in tokens]
        are_words = all(text and text == " ".join(text.split()) for text in texts)
        if not string or "".join(texts) != string or not are_words:
            raise ListenersError(
                f"The tokens {texts} are no special case for {string!r}. Their ORTH values must "
                "spell it, with no whitespace but single spaces inside a token."
            )
        if any(token.keys() - {ORTH, NORM} for token in tokens):
            raise ListenersError(f"The special case {string!r} may only set ORTH and NORM.")
        self.rules[string] = tokens
        self._special_cases = None

    def _apply_special_cases(self, text: str, cuts: bytearray) -> dict[int, str]:
        """Set the cuts of each special case that is not part of a longer word or of an address.

        Returns the norms that the special cases give, by their tokens' offsets.
        """
        if self._special_cases is None:
            letter = rf"[\w--[{UNSPACED}]]"
            edge = rf"(?:(?<!{letter})|(?!{letter}))"
            self._special_cases = regex.compile(rf"(?V1){edge}\L<all>{edge}", all=list(self.rules))
        norms = {}
        for match in self._special_cases.finditer(text):
            start, end = match.span()
            if cuts[start] == JOIN or (end < len(text) and cuts[end] == JOIN):
                continue
            cuts[start:end] = bytes(end - start)
            for token in self.rules[match[0]]:
                cuts[start] = CUT
                if NORM in token:
                    norms[start] = token[NORM]
                start += len(token[ORTH])
            if end < len(text):
                following = end + 1 if text[end] == " " and end + 1 < len(text) else end
                cuts[following] = CUT
        return norms

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        weights = numpy.frombuffer(self._weights, numpy.float32).astype("<f2")
        packed = zlib.compress(weights.tobytes()) if self.has_learned else None
        cases = [[[t[ORTH], t.get(NORM)] for t in tokens] for tokens in self.rules.values()]
        return srsly.msgpack_dumps({"format": FORMAT, "weights": packed, "special_cases": cases})

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> "LearnedTokenizer":
        try:
            saved = srsly.msgpack_loads(data)
            if (version := saved["format"]) <= FORMAT:
                packed, cases = saved["weights"], saved["special_cases"]
                self.set_weights(packed and numpy.frombuffer(zlib.decompress(packed), "<f2"))
        except (ValueError, KeyError, TypeError, zlib.error) as error:
            raise ListenersError(
                f"The pipeline's `tokenizer` file is damaged, or is another tokenizer's ({error!r})"
                ". Copy the pipeline again, with the [nlp.tokenizer] block that it was saved with."
            ) from error
        if version > FORMAT:
            raise ListenersError(
                f"The tokenizer was saved in format {version}, and this release reads up to "
                f"{FORMAT}. Upgrade spacy-listeners."
            )
        self.rules = {}
        for case in cases:
            tokens = [{ORTH: text, NORM: norm} if norm else {ORTH: text} for text, norm in case]
            self.add_special_case("".join(text for text, _ in case), tokens)
        return self

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        Path(path).write_bytes(self.to_bytes())

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> "LearnedTokenizer":
        return self.from_bytes(Path(path).read_bytes())


def with_gold_words(docs: Iterable[Doc]) -> list[Doc]:
    """The documents that show where words start in real text.

    If some have annotated tokens, only those count, since a tokenizer may have cut the others.
    """
    spaced = [doc for doc in docs if len(doc) and not doc.has_unknown_spaces]
    attributes = "TAG", "POS", "LEMMA", "DEP"
    return [doc for doc in spaced if any(map(doc.has_annotation, attributes))] or spaced
