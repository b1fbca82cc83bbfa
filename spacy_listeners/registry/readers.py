"""The registered corpus reader."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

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
    if path is None:
        raise ListenersError("The corpus has no `path`. Set it, as with --paths.train FOLDER.")
    check_int("buffer", buffer, 0, 10**8)
    check_int("seed", seed, 0, 2**63)
    options: Any = {"gold_preproc": gold_preproc, "max_length": max_length, "augmenter": augmenter}
    return ShardedCorpus(Path(path), buffer, seed, **options)
