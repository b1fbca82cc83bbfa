"""Where tokens start: the gaps that rules settle, and the model for the rest (native/c/words.c).

`cuts` has a byte for each character of a text, which says whether a token starts there.
"""

import random
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable
from itertools import accumulate

import numpy
import regex
from spacy.tokens import Doc, Span

from ..errors import ListenersError
from ..native import extension

JOIN, CUT, UNDECIDED = range(3)
SPACE, WHITESPACE, LETTER = 0, 1, 32
N_WEIGHTS = 1 << 19
"""The constants above are those of words.h."""
PASSES = 4

UNSPACED = r"\p{Line_Break=SA}\p{Line_Break=ID}\p{Line_Break=CJ}\p{Hangul}"
"""The scripts in which no space marks the end of a word, or of a name before its particle."""
CLUSTER = regex.compile(r"\s|\p{GCB=RI}{2}[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}]*|\X")
"""A grapheme cluster. Flags are spelt out, because `\\X` takes quadratic time on a run of them."""
UNSPACED_LETTER = regex.compile(rf"(?=[{UNSPACED}])(?=\w)\X")
_DOMAIN = r"\.(?:com|org|net|edu|gov|io)(?![a-zA-Z0-9])"
_LETTER = rf"[\w--[{UNSPACED}]]"
_PATH = rf"(?:(?<=[/=])\w++|{_LETTER}|[!#-'*-/:;=?@~]|\([\w%,.-]{{0,64}}\))++"
MAY_HAVE_ADDRESS = re.compile(rf"@|://|www\.|{_DOMAIN}")
ADDRESS = regex.compile(
    rf"(?<!{_LETTER})(?:"
    rf"(?:[a-zA-Z]{{2,10}}://|www\.){_PATH}"
    rf"|{_LETTER}[{_LETTER}.+-]{{0,63}}+@[{_LETTER}-]{{1,63}}+(?:\.[{_LETTER}-]{{1,63}}+)++"
    rf"|[a-zA-Z0-9][a-zA-Z0-9.-]{{0,63}}{_DOMAIN}(?:/{_PATH})?)",
    regex.VERSION1,
)
"""A URL, an e-mail address or a domain. Its repeats are bounded or possessive, for linear time."""
MARKS = ("Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sm", "Sc", "Sk", "So", "Cc", "Co", "Cn")
"""The Unicode categories that are no part of a word by default."""


def _kind(character: str) -> int:
    """A number for the character's Unicode category, or for its script if that has no case."""
    if character.isspace():
        return SPACE if character == " " else WHITESPACE
    name = unicodedata.category(character)
    if name in MARKS:
        return WHITESPACE + 1 + MARKS.index(name)
    if name == "Lo":
        name = unicodedata.name(character, "").partition(" ")[0]
    return LETTER + zlib.crc32(name.encode()) % 50_000


class CharacterCodes(dict):
    """A table for `str.translate` that computes each character's code when it first occurs."""

    def __init__(self, code_of: Callable[[str], int]) -> None:
        self.code_of = code_of

    def __missing__(self, point: int) -> int:
        return self.setdefault(point, self.code_of(chr(point)))

    def encode(self, text: str) -> bytes:
        """The codes of the text's characters, as uint32."""
        return text.translate(self).encode("utf-32-le", "surrogatepass")


LETTERS = CharacterCodes(lambda character: ord(character.lower()[0]))
KINDS = CharacterCodes(_kind)


def open_gaps(text: str) -> bytearray:
    """Cuts that are JOIN inside each grapheme cluster and address, and UNDECIDED elsewhere."""
    if text.isascii():
        cuts = bytearray([UNDECIDED]) * len(text)
    else:
        cuts = bytearray(len(text))
        for start in accumulate(map(len, CLUSTER.findall(text)[:-1]), initial=0):
            cuts[start] = UNDECIDED
    for match in ADDRESS.finditer(text) if MAY_HAVE_ADDRESS.search(text) else ():
        n_inside = len(match[0].rstrip(".,;:!?'*")) - 1
        cuts[match.start() + 1 : match.start() + 1 + n_inside] = bytes(n_inside)
    return cuts


def cut_unspaced(text: str, cuts: bytearray) -> None:
    """Make each grapheme cluster of a script without spaces a token of its own."""
    for match in UNSPACED_LETTER.finditer(text):
        for edge in match.span():
            if edge < len(text) and cuts[edge] == UNDECIDED:
                cuts[edge] = CUT


def decide(text: str, cuts: bytearray, weights: bytearray) -> None:
    """Let the model settle each UNDECIDED gap. `weights` holds `N_WEIGHTS` float32."""
    _native()(LETTERS.encode(text), KINDS.encode(text), cuts, weights)


def learn_weights(passages: Iterable[Doc | Span]) -> numpy.ndarray:
    """The model's weights for the tokens of some gold passages, `[N_WEIGHTS]` in float16."""
    lessons = []
    for passage in filter(len, passages):
        text, offset = passage.text, passage[0].idx
        gold = bytearray(len(text))
        for token in passage:
            gold[token.idx - offset] = CUT
        lessons.append((LETTERS.encode(text), KINDS.encode(text), open_gaps(text), bytes(gold)))
    weights = bytearray(4 * N_WEIGHTS)
    squares = bytearray(numpy.full(N_WEIGHTS, 0.1, numpy.float32).data)
    generator = random.Random(0)
    for _ in range(PASSES):
        generator.shuffle(lessons)
        for letters, kinds, cuts, right_cuts in lessons:
            _native()(letters, kinds, cuts.copy(), weights, right_cuts, squares)
    return numpy.frombuffer(weights, numpy.float32).astype("<f2")


def _native() -> Callable[..., None]:
    if not extension.C:
        raise ListenersError(f"The learned tokenizer cannot run. {extension.why_no_kernel()}")
    return extension.C.decide_gaps
