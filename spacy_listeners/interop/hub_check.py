"""Comparing an imported pipeline with the library that its model was made for."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy
import torch
from numpy.typing import NDArray
from spacy.language import Language
from spacy.tokens import Doc
from tqdm import tqdm

from ..encoder.hub import CheckpointFiles
from ..errors import ListenersError
from ..heads.entity_tagger.tag_set import OUTSIDE


class Agreement(NamedTuple):
    library: str
    n_texts: int
    """The number of texts that fit one window. Longer ones are not compared."""
    difference: float
    """The largest difference in any probability, or in any element of a vector."""
    n_labels: int
    """The number of tokens or texts that got a label, or 0 for a model that gives vectors."""
    n_same: int


def compare_with_source(
    nlp: Language,
    source: str,
    texts: Sequence[str | Doc],
    tokenizer_settings: Mapping[str, Any] | None = None,
) -> Agreement:
    """Run a pipeline from `import_model`, and the model `source` in fp32, on the texts."""
    (_, encoder), (factory, head) = nlp.pipeline
    snapshot = encoder.engine.snapshot  # type: ignore[attr-defined]
    prompt = encoder.engine.settings.prompt or ""  # type: ignore[attr-defined]
    library = "sentence-transformers" if factory == "text_embedder" else "transformers"
    try:
        module = import_module(library.replace("-", "_"))
    except ImportError as error:
        raise ListenersError(
            f"For this model, --check compares with {library}, which is not installed. Install "
            "it, or leave out --check."
        ) from error
    (origin,) = nlp.meta.get("sources") or [{}]
    options = CheckpointFiles(source, origin.get("revision")).loading_options()
    if factory == "text_embedder":
        model = module.SentenceTransformer(source, device="cpu", **options).float()
        tokenizer = model.tokenizer
    else:
        task = "Token" if factory == "entity_tagger" else "Sequence"
        auto = getattr(module, f"AutoModelFor{task}Classification")
        model = auto.from_pretrained(source, dtype=torch.float32, **options)
        settings = dict(tokenizer_settings or {})
        kind = getattr(module, settings.pop("tokenizer_class", "AutoTokenizer"))
        tokenizer = kind.from_pretrained(source, **options, **settings)

    n_texts, difference, n_labels, n_same = 0, 0.0, 0, 0
    for doc in nlp.pipe(tqdm(texts, unit=" texts", disable=None, leave=False), disable=[factory]):
        encoding = tokenizer(prompt + doc.text, return_tensors="pt", verbose=False)
        if not len(doc) or encoding.input_ids.shape[1] > snapshot.windower.size:
            continue
        ours = head.predict([doc])  # type: ignore[attr-defined]
        if factory == "text_embedder":
            theirs = model.encode([doc.text], show_progress_bar=False)
        else:
            with torch.no_grad():
                logits = model(**encoding).logits
            is_multilabel = factory == "textcat_multilabel"
            theirs = (logits.sigmoid() if is_multilabel else logits.softmax(-1)).numpy()
        if factory == "entity_tagger":
            marked = theirs[0].argmax(axis=1) != head.tags.index(OUTSIDE)  # type: ignore[attr-defined]
            chosen = _chosen_pieces(doc, encoding.encodings[0], marked)
            pairs = numpy.array(list(chosen), int).reshape(-1, 2)
            ours, theirs = ours[0][pairs[:, 0]], theirs[0][pairs[:, 1]]
        n_texts += 1
        difference = max(difference, float(abs(ours - theirs).max(initial=0)))
        if factory != "text_embedder":
            same = (_decisions(ours, factory) == _decisions(theirs, factory)).all(axis=1)
            n_labels, n_same = n_labels + len(same), n_same + int(same.sum())
    return Agreement(library, n_texts, difference, n_labels, n_same)


def _decisions(scores: NDArray, factory: str) -> NDArray:
    return scores >= 0.5 if factory == "textcat_multilabel" else scores.argmax(1, keepdims=True)


def _chosen_pieces(doc: Doc, encoding: Any, marked: NDArray) -> Iterator[tuple[int, int]]:
    """Index pairs of each word and its first piece not tagged `O`, or else its first piece."""
    text, offsets, words = doc.text, encoding.offsets, encoding.word_ids
    for token in doc:
        piece = encoding.char_to_token(token.idx)
        if piece is not None and not token.is_space:
            # A word's first piece may be only the marker for the space before it.
            while words[piece - 1] == words[piece] and not text[slice(*offsets[piece - 1])].strip():
                piece -= 1
            stop = piece + 1
            while words[stop] is not None and offsets[stop][0] < token.idx + len(token):
                stop += 1
            yield token.i, piece + int(marked[piece:stop].argmax())
