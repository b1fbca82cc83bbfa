"""Training and scoring on corpora that each have the annotation of only some heads."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.pipeline.textcat import textcat_score
from spacy.training import Corpus, Example

from .finding import find_files


def find_corpora(path: Path) -> list[Path]:
    """The files that spaCy's `Corpus` reads: the file itself, or a folder's `.spacy` files."""
    return find_files(path, lambda file: file.suffix == ".spacy", ".spacy")


def read_separate_corpora(path: Path, options: dict[str, Any], nlp: Language) -> Iterator[Example]:
    """The examples of each `.spacy` file. `options` are for spaCy's `Corpus`.

    A file without any entity was not annotated for entities, even if its tokens are marked `O`,
    as `doc.ents = []` and some converters leave them. Those marks become missing values.
    """
    for file in find_corpora(path):
        examples = list(Corpus(file, **options)(nlp))
        if not any(example.reference.ents for example in examples):
            for example in examples:
                example.reference.set_ents([], default="missing")
        yield from examples


def score_classified(examples: Iterable[Example], **settings: Any) -> dict[str, Any]:
    """`textcat`'s scores, without the documents that have no `cats`. spaCy counts those wrong."""
    return textcat_score([each for each in examples if each.reference.cats], **settings)
