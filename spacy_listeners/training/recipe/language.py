"""A corpus's language, and the tokenizer that finds its words best."""

import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import spacy
from spacy.language import Language
from spacy.tokens import Doc, Span

from ...io.gold import read_gold
from ...io.options import ReadOptions
from ...words.cuts import UNSPACED_LETTER, learn_weights
from ...words.factory import blank
from ...words.tokenizer import LearnedTokenizer, with_gold_words

MIXED = "xx"
"""spaCy's code for several languages, or for one that it doesn't know."""
N_SAMPLES, SAMPLE_LETTERS = 400, 400
MAIN_SHARE = 0.85
"""A corpus is mixed if its main language has less than this share of the text."""
FEWEST_WORDS = 2000
"""With fewer gold words, the held-out ones cannot show which tokenizer is better."""


def sample_texts(path: Path, options: ReadOptions) -> list[str]:
    """Short texts from all over a labelled corpus, read before its language is known."""
    nlp = blank(MIXED, without_rules=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The survey reads the corpus again, and warns then.
        files = read_gold(path, nlp, replace(options, repair=True))
        texts = [doc[:SAMPLE_LETTERS].text[:SAMPLE_LETTERS] for _, docs in files for doc in docs]
    return random.Random(0).sample(texts, min(N_SAMPLES, len(texts)))


def identify(text: str) -> str:
    """The ISO 639 code of a text's language."""
    import py3langid  # Loading its model takes a while.

    return py3langid.classify(text)[0]


def blank_for(
    texts: Sequence[str], lang: str | None, show: Callable[[str], None]
) -> tuple[Language, bool]:
    """A blank pipeline for `lang` or else the texts' language, and whether they mix several."""
    is_mixed = False
    if texts and not lang:
        lang, is_mixed = _find_language(texts, show)
    joined = "".join(texts)
    # spaCy has no rules for most languages without spaces, such as Khmer.
    lacks_spaces = len(UNSPACED_LETTER.findall(joined)) > len(joined) / 10
    return blank(lang or "en", without_rules=lacks_spaces), is_mixed


def _find_language(texts: Sequence[str], show: Callable[[str], None]) -> tuple[str, bool]:
    """spaCy's code for the texts' language, and whether they mix several. `show` says which."""
    groups = defaultdict(list)
    for text in texts:
        groups[identify(text)].append(text)
    # A short text is often taken for a related language, so judge each group again as a whole.
    sizes: dict[str, int] = defaultdict(int)
    for joined in map(" ".join, groups.values()):
        sizes[identify(joined)] += len(joined)
    total = sum(sizes.values())
    others = sorted(sizes, key=sizes.__getitem__, reverse=True)
    code = identify(" ".join(texts))
    if total > SAMPLE_LETTERS * 10 and sizes[others[0]] < MAIN_SHARE * total:
        shares = ", ".join(f"{each} {sizes[each] / total:.0%}" for each in others[:4])
        show(f"The corpus mixes languages ({shares}), so `lang` is {MIXED}. --lang sets another")
        return MIXED, True
    try:
        language = spacy.util.get_lang_class(code)
    except ImportError:
        show(f"The language is {code}, which spaCy lacks, so `lang` is {MIXED}")
        return MIXED, False
    show(f"The language is {language.__name__} ({language.lang}). --lang sets another")
    return str(language.lang), False


def choose_tokenizer(
    nlp: Language, docs: Iterable[Doc], is_mixed: bool, show: Callable[[str], None]
) -> bool:
    """Whether a learned tokenizer beats `nlp`'s rules on the gold documents. `show` says why."""
    sentences = [
        sentence
        for doc in with_gold_words(docs)
        for sentence in (doc.sents if doc.has_annotation("SENT_START") else [doc[:]])
    ]
    random.Random(0).shuffle(sentences)
    n_words = sum(map(len, sentences))
    n_held_out = min(len(sentences) // 5, 2000) if n_words >= FEWEST_WORDS else 0
    held_out = sentences[:n_held_out] or sentences
    by_rules = words_f(nlp.tokenizer, held_out)
    if by_rules == 1:
        return False
    if is_mixed:
        why = "the corpus mixes languages. With --lang, it counts as one"
    elif not n_held_out:
        why = (
            f"the corpus is too small to learn them from. That takes {FEWEST_WORDS:,} words in "
            f"five sentences or more, and it has {n_words:,}"
        )
    else:
        trial = LearnedTokenizer(nlp.vocab)
        trial.set_weights(learn_weights(sentences[n_held_out:]))
        if (learned := words_f(trial, held_out)) > by_rules:
            show(
                "The tokenizer is learned from the corpus. On held-out sentences, its words have "
                f"an F score of {100 * learned:.1f}, against {100 * by_rules:.1f} by rules"
            )
            return True
        why = f"a learned tokenizer does no better ({100 * learned:.1f})"
    show(f"Rules cut the words, with an F score of {100 * by_rules:.1f}, since {why}")
    return False


def words_f(tokenizer: Callable[[str], Doc], passages: Iterable[Span]) -> float:
    """The F score, from 0 to 1, of a tokenizer's words in the text of some gold passages."""
    n_right = n_all = 0
    for passage in passages:
        gold, found = (
            {(t.idx - tokens[0].idx, len(t)) for t in tokens if not t.is_space}
            for tokens in (passage, tokenizer(passage.text))
        )
        n_right += 2 * len(gold & found)
        n_all += len(gold) + len(found)
    return n_right / n_all if n_all else 1.0
