"""The `graph_parser` component."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.api import Model

from ...errors import ListenersError, check_flag
from ...pipeline.noun_chunks import are_universal, use_universal_chunks
from ...pipeline.scores import store_dep_scores, tidy_dep_scores
from ..base import Head
from ..calibration import Judge
from ..losses import Aim, at_truths
from .decoding import NO_RELATION, ROOT, Parse, decode
from .learning import gold_of_all, parser_loss


class GraphParser(Head):
    """Sets sentences, a tree for each, and `token._.dep_score`. Preset sentences stay.

    model: A `spacy-listeners.GraphParser.v1`.
    learn_tokens: Whether to merge tokens that the corpus has as one word.
    overwrite: Whether to replace arcs that are set. If false, each tree is built around those.
    """

    def __init__(
        self,
        vocab: Vocab,
        model: Model,
        name: str,
        learn_tokens: bool,
        overwrite: bool,
        scorer: Callable | None,
    ) -> None:
        check_flag("learn_tokens", learn_tokens)
        check_flag("overwrite", overwrite)
        if model.name != "graph_parser":
            raise ListenersError(f"The model of {name!r} must be spacy-listeners.GraphParser.v1.")
        super().__init__(vocab, model, name, scorer, labels=[ROOT, NO_RELATION])
        self.learn_tokens, self.overwrite = learn_tokens, overwrite

    @property
    def own_meta(self) -> dict[str, Any]:
        """The fields of `nlp.get_pipe_meta` that depend on this component's settings."""
        return {"retokenizes": self.learn_tokens}

    def is_annotated(self, reference: Doc) -> bool:
        return len(reference) > 0 and reference.has_annotation("DEP")

    def labels_in(self, example: Example) -> Iterable[str]:
        return (token.dep_ for token in example.reference if token.dep and token.head != token)

    def predict(self, docs: Iterable[Doc]) -> Parse:
        docs = list(docs)
        output = self.model.predict(docs) if any(map(len, docs)) else None
        return self._decode(docs, output, self.temperature)

    def _decode(self, docs: list[Doc], output: Any, temperature: float) -> Parse:
        settings = self.outputs, self.learn_tokens, self.overwrite
        return decode(self.model, docs, output, *settings, temperature)

    def judge(self, examples: list[Example]) -> Judge:
        """An arc is right if it has the gold head and label."""
        docs = [example.predicted for example in examples]
        output, gold = self.model.predict(docs), gold_of_all(examples)
        hashes = numpy.array([self.vocab.strings[label] for label in self.outputs], "uint64")
        tokens = numpy.arange(len(gold.offsets))

        def at(temperature: float) -> tuple[NDArray, NDArray]:
            parse = self._decode(docs, output, temperature)
            has_label = (hashes[parse.labels] == gold.relations) | (gold.offsets == 0)
            is_right = (parse.heads == tokens + gold.offsets) & has_label
            is_known = (gold.relations != 0) & ~numpy.isnan(parse.scores)
            return parse.scores[is_known], is_right[is_known]

        return at

    def set_annotations(self, docs: Sequence[Doc], parse: Parse) -> None:
        if not len(parse.joins):
            return
        _merge(docs, parse.joins)
        kept = ~parse.joins
        places = kept.cumsum() - 1
        old = numpy.concatenate([doc.to_array(DEP) for doc in docs])
        strings, labels = docs[0].vocab.strings, parse.labels[kept]
        hashes = numpy.array([strings.add(label) for label in self.outputs], "uint64")
        arcs = numpy.empty((len(old), 2), "uint64")
        arcs[:, 0] = (places[parse.heads] - places)[kept].astype("uint64")
        arcs[:, 1] = numpy.where(labels < 0, old, hashes[labels])
        marks = numpy.where(parse.starts[kept], 1, -1).astype("uint64")
        scores = parse.scores[kept].tolist()
        for doc, ends in zip(docs, pairwise([0, *accumulate(map(len, docs))]), strict=True):
            if len(doc):
                own = slice(*ends)
                doc.from_array([HEAD, DEP], arcs[own])  # type: ignore[arg-type]
                # spaCy derives the starts from the arcs, and can miss where arcs cross.
                doc.from_array([SENT_START], marks[own])  # type: ignore[arg-type]
                store_dep_scores(doc, scores[own])
        self._add_noun_chunks(docs)

    def finish_doc(self, doc: Doc) -> Doc:
        """After the last component, which may have merged tokens, or run in another process."""
        tidy_dep_scores(doc)
        self._add_noun_chunks([doc])
        return doc

    def after_loading(self, before: dict[str, Any]) -> None:
        super().after_loading(before)
        self._add_noun_chunks([Doc(self.vocab)])  # Docs from a `DocBin` then have chunks too.

    def _add_noun_chunks(self, docs: Sequence[Doc]) -> None:
        """If the labels are universal, replace spaCy's iterator, which is made for other labels."""
        for doc in docs if are_universal(tuple(self.outputs)) else ():
            use_universal_chunks(doc)

    def get_loss(
        self, examples: Iterable[Example], output: Any, aim: Aim = at_truths
    ) -> tuple[float, Any]:
        return parser_loss(self.model, list(examples), output, self.outputs, self.learn_tokens, aim)


def _merge(docs: Sequence[Doc], joins: Any) -> None:
    """Merge each token that `joins` with the one before it. spaCy joins their lemmas."""
    edges = numpy.diff(joins, append=False).nonzero()[0].reshape(-1, 2)
    firsts = numpy.cumsum([0, *map(len, docs)])
    owners = firsts.searchsorted(edges[:, 0], "right") - 1
    ranges = zip(owners.tolist(), (edges - firsts[owners, None]).tolist(), strict=True)
    for i, group in groupby(ranges, lambda each: each[0]):
        with docs[i].retokenize() as retokenizer:
            for _, (first, last) in group:
                retokenizer.merge(docs[i][first : last + 1])
