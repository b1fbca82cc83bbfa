"""The registered corpus readers, and the scorer that goes with separate corpora."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..data.separate import read_separate_corpora, score_classified
from ..data.sharded import ShardedCorpus
from ..errors import ListenersError, check_int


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
    """Read a folder of `.spacy` files, where one without any entity isn't annotated for them."""
    options = {"gold_preproc": gold_preproc, "max_length": max_length, "augmenter": augmenter}
    return partial(read_separate_corpora, _required(path), options)


def make_textcat_scorer() -> Callable:
    """Score `textcat` on only the documents that have `cats`."""
    return score_classified


def _required(path: str | Path | None) -> Path:
    if path is None:
        raise ListenersError("The corpus has no `path`. Set it, as with --paths.train FOLDER.")
    return Path(path)
