"""The registered corpus readers, and the batcher and the scorer that go with them."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.training import Example

from ..errors import ListenersError, check_flag, check_int, check_number
from ..heads.text_classifier.scoring import score_categories
from ..io.corpus import read_corpus
from ..io.options import ReadOptions
from .corpora import DocBinCorpus, GoldCorpus, SplitCorpus, batch_by_words
from .sharded import ShardedCorpus


def make_corpus(
    *,
    part: str,
    train: str | Path | None,
    dev: str | Path | None = None,
    seed: int = 0,
    text_column: str | int | None = None,
    label_column: str | int | None = None,
    label_separator: str | None = None,
    repair: bool = False,
    input_format: str | None = None,
    encoding: str | None = None,
    passages: bool = False,
    gold_preproc: bool = False,
    max_length: int = 0,
    limit: int = 0,
    augmenter: Callable | None = None,
) -> Callable:
    """Read the `part` "train" or "dev" from labelled files of any kind.

    Without `dev`, a tenth of `train` is held out, which `seed` chooses.
    """
    if part not in ("train", "dev"):
        raise ListenersError(f'The corpus\'s `part` is {part!r}. Write "train" or "dev".')
    check_int("seed", seed, 0, 2**63)
    check_flag("repair", repair)
    check_flag("passages", passages)
    text, label = (None if each is None else str(each) for each in (text_column, label_column))
    settings: Any = {
        "options": ReadOptions(text, label, label_separator, repair, input_format, encoding),
        "is_training": part == "train",
        "passages": passages,
        "gold_preproc": gold_preproc,
        "max_length": max_length,
        "limit": limit,
        "augmenter": augmenter,
    }
    if dev is None:
        return SplitCorpus(_required(train), part == "dev", seed, **settings)
    return GoldCorpus(_required(dev if part == "dev" else train), **settings)


def make_sharded_corpus(
    *,
    path: str | Path | None,
    buffer: int = 1000,
    seed: int = 0,
    gold_preproc: bool = False,
    max_length: int = 0,
    augmenter: Callable | None = None,
) -> Callable:
    """Stream a folder of `.spacy` files, shuffled anew in each epoch unless `buffer` is 0."""
    check_int("buffer", buffer, 0, 10**8)
    check_int("seed", seed, 0, 2**63)
    options: Any = {"gold_preproc": gold_preproc, "max_length": max_length, "augmenter": augmenter}
    return ShardedCorpus(_required(path), buffer, seed, **options)


def make_separate_corpora(
    *,
    path: str | Path | None,
    gold_preproc: bool = False,
    max_length: int = 0,
    augmenter: Callable | None = None,
) -> Callable:
    """Read a folder of `.spacy` files, each for only the annotation that it has."""
    options: Any = {"gold_preproc": gold_preproc, "max_length": max_length, "augmenter": augmenter}
    # Return the bound method, in which `files_of` finds no files. Stored checkpoints of `listeners
    # train` list none for this reader, and would not resume otherwise.
    return DocBinCorpus(_required(path), **options).__call__


def make_texts(*, path: str | Path | None) -> Callable:
    """Read the raw texts of a file or a folder, as examples without annotation."""

    def read(nlp: Language) -> Iterator[Example]:
        for each in read_corpus(Path(path)) if path else ():
            doc = nlp.tokenizer(each if isinstance(each, str) else each.text)
            yield Example(doc, doc)

    return read


def make_batcher(*, size: int, tolerance: float = 0.2, min_documents: int = 8) -> Callable:
    """Batch by words as spaCy does, but give a classifier at least `min_documents` in a batch."""
    check_int("size", size, 1, 10**9)
    check_number("tolerance", tolerance, 0, 100)
    check_int("min_documents", min_documents, 1, 10**6)
    return partial(batch_by_words, size=size, tolerance=tolerance, min_documents=min_documents)


def make_textcat_scorer() -> Callable:
    """Score `textcat` on only the documents that have `cats`, and the labels that occur."""
    return score_categories


def _required(path: str | Path | None) -> Path:
    if path is None:
        raise ListenersError("The corpus has no path. Set it, as with --paths.train FILE.")
    return Path(path)
