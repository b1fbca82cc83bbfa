"""What a config trains through: the corpus reader and a batcher."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Corpus, Example
from spacy.training.batchers import minibatch_by_words

from ..errors import ListenersError
from ..io.finding import find_doc_bins, find_files, find_sources
from ..io.gold import GoldReader
from ..io.kinds import InputFile
from ..io.options import DEFAULTS, ReadOptions
from .documents import as_documents, as_passages
from .held_out import choose_held_out, text_key

READER = "spacy-listeners.Corpus.v1"


class GoldCorpus(Corpus):
    """Examples from the labelled files at `path`. `settings` are for spaCy's `Corpus`.

    is_training: Join sentences and vary their gaps, as `as_documents` does.
    passages: In training, also cut a treebank's documents, as `as_passages` does.
    """

    def __init__(
        self,
        path: Path,
        options: ReadOptions = DEFAULTS,
        is_training: bool = False,
        passages: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(path, **settings)
        self.options = options
        self.is_training = is_training
        self.passages = passages
        self.reader = GoldReader()

    @cached_property
    def sources(self) -> list[InputFile]:
        return find_sources(self.path, self.options, labelled=True)

    def __call__(self, nlp: Language) -> Iterator[Example]:
        # spaCy's `Corpus.__call__` looks only for .spacy files, and warns when it finds none.
        make = self.make_examples_gold_preproc if self.gold_preproc else self.make_examples
        docs: Iterable[Doc] = islice(self.references(nlp), self.limit or None)
        # With either of these settings, spaCy would cut the documents into sentences again.
        if self.is_training and not (self.gold_preproc or self.max_length):
            docs = as_passages(as_documents(docs)) if self.passages else as_documents(docs)
        for example in make(nlp, docs):
            yield from self.augmenter(nlp, example)

    def references(self, nlp: Language) -> Iterator[Doc]:
        """The gold documents, in the order of their files."""
        return (doc for _, docs in self.reader.read_all(self.sources, nlp) for doc in docs)


class DocBinCorpus(GoldCorpus):
    """Reads only the `.spacy` files of a folder."""

    @cached_property
    def sources(self) -> list[InputFile]:
        if self.path.is_dir():
            return [InputFile(file, "spacy") for file in find_doc_bins(self.path)]
        return find_sources(self.path)


class SplitCorpus(GoldCorpus):
    """With `is_dev`, the tenth of a corpus that is held out, and else the other nine tenths."""

    def __init__(self, path: Path, is_dev: bool, seed: int, **settings: Any) -> None:
        super().__init__(path, **settings)
        self.is_dev = is_dev
        self.seed = seed
        self._held_out: set[bytes] = set()

    def references(self, nlp: Language) -> Iterator[Doc]:
        other = nlp.config.interpolate()["corpora"].get("train", {})
        if self.is_dev and (other.get("@readers"), other.get("seed", 0)) != (READER, self.seed):
            raise ListenersError(
                f"[corpora.train] doesn't use {READER} with the `seed` of [corpora.dev], so it "
                "would train on the texts that are held out. Set --paths.dev."
            )
        if not self._held_out:
            self._held_out = choose_held_out(self.reader.read_all(self.sources, nlp), self.seed)
        if not self._held_out:
            raise ListenersError(
                f"{self.path} has too few texts of each label to hold some out. Set --paths.dev."
            )
        for doc in super().references(nlp):
            if (text_key(doc, self.seed) in self._held_out) == self.is_dev:
                yield doc


def files_of(corpus: Any) -> list[Path]:
    """The files that a corpus reads, or none for a custom reader. A warning names skipped files."""
    if isinstance(corpus, GoldCorpus):
        return [source.file for source in corpus.sources]
    if isinstance(corpus, Corpus):
        return find_files(corpus.path, lambda file: file.name.endswith(".spacy"), ".spacy")
    return []


def batch_by_words(
    examples: Iterable[Example], size: int, tolerance: float, min_documents: int
) -> Iterator[list[Example]]:
    """Batches of about `size` words, and of at least `min_documents` where there are categories.

    A classifier gets one label from a document, however long. A batch of one document would teach
    the encoder to give that label to everything.
    """

    def is_short(batch: list[Example]) -> bool:
        return len(batch) < min_documents and any(each.reference.cats for each in batch)

    # A full batch is yielded one turn late, so that an epoch's last few documents can join it.
    full: list[Example] = []
    rest: list[Example] = []
    for batch in minibatch_by_words(examples, size, tolerance):
        rest += batch
        if not is_short(rest):
            if full:
                yield full
            full, rest = rest, []
    if full or rest:
        yield full + rest
