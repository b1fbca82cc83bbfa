"""The `entity_tagger` component: named entities with scores, from a tag for each token."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.attrs import ENT_IOB
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.api import Model, Optimizer, glorot_uniform_init, to_numpy
from thinc.types import Floats2d

from ...errors import ListenersError
from ...pipeline.scores import drop_stale_scores, tidy_scores
from ...words.alignment import UNKNOWN, align
from ..base import Head
from ..calibration import Judge, tempered
from ..losses import Aim, at_truths, cross_entropy_by_document
from ..outputs import output_layer
from ..words import IOB_OUTSIDE
from .pooling import share_classifier
from .tag_set import OUTSIDE, TagSet, get_scheme
from .tokens import EntityTokens

OUTSIDE_ODDS = 10
"""About how many tokens are outside entities for each one inside, in most corpora."""

_make_tag_set = lru_cache(maxsize=32)(TagSet)


class EntityTagger(Head):
    """Sets `doc.ents`, and each entity's probability in `span._.score`.

    model: Gives `[tokens, tags]` for each document, as `spacy.Tagger.v2` does: probabilities in
        training, and otherwise logits.
    """

    FORMAT = 2
    OUTPUTS = "tags"

    def __init__(
        self, vocab: Vocab, model: Model, name: str, scheme: str, scorer: Callable | None
    ) -> None:
        get_scheme(scheme)
        if any(node.attrs.get("softmax_normalize") for node in model.walk()):
            raise ListenersError(f"{name!r} needs logits from its model. Write normalize = false.")
        super().__init__(vocab, model, name, scorer, scheme=scheme)

    def is_annotated(self, reference: Doc) -> bool:
        return reference.has_annotation("ENT_IOB")

    # Labels

    @property
    def tags(self) -> tuple[str, ...]:
        """The tag for each of the model's outputs, such as `O` and `B-PERSON`."""
        return tuple(self.outputs)

    @property
    def labels(self) -> tuple[str, ...]:
        no_labels = {""} if get_scheme(self.cfg["scheme"]).strict else {"", OUTSIDE}  # As in `B-O`.
        return tuple(sorted({tag[2:] for tag in self.outputs} - no_labels))

    def labels_in(self, example: Example) -> Iterable[str]:
        return (entity.label_ for entity in example.reference.ents)

    def outputs_for(self, label: str) -> list[str]:
        prefixes = get_scheme(self.cfg["scheme"]).prefixes
        return [OUTSIDE, *(f"{prefix}-{label}" for prefix in prefixes)]

    @property
    def _tag_set(self) -> TagSet:
        self.check_labels()
        return _make_tag_set(self.tags, self.cfg["scheme"])

    def initialize_model(self, docs: list[Doc], zeros: Any) -> None:
        """Start with random weights and a bias towards `O`, where spaCy's tagger has zeros.

        From zeros, the first steps only learn that most tokens are `O`. Those steps move all other
        tags alike, and hundreds more are then needed to tell the tags apart.
        """
        outside = self._tag_set.index[OUTSIDE]
        super().initialize_model(docs, zeros)
        layer, bias = output_layer(self.model), self.model.ops.alloc1f(len(self.tags))
        bias[outside] = math.log(OUTSIDE_ODDS * max(1, len(self.tags) - 1))
        layer.set_param("b", bias)
        if not layer.get_param("W").any():
            layer.set_param("W", glorot_uniform_init(layer.ops, layer.get_param("W").shape))
        self.share_classifier()

    def finish_update(self, sgd: Optimizer) -> None:
        super().finish_update(sgd)
        self.share_classifier()

    def share_classifier(self) -> None:
        """Update the copy of the output layer that a `reduce_marked` pooling keeps."""
        share_classifier(self.model, self._tag_set.index[OUTSIDE])

    # Predicting

    def predict(self, docs: Iterable[Doc]) -> list[NDArray]:
        """Each document's probabilities, `[tokens, tags]`, before any decoding.

        So `tags[i]` for `i` in `argmax(axis=1)` is each token's own best tag.
        """
        docs, ops = list(docs), self.model.ops
        n_tags = len(self._tag_set.index)
        if not any(map(len, docs)):
            return [numpy.zeros((0, n_tags), "float32") for _ in docs]
        logits = ops.xp.concatenate([each for each in self.model.predict(docs) if len(each)])
        probabilities = to_numpy(ops.softmax(logits, temperature=self.temperature))
        return [probabilities[a:b] for a, b in pairwise(accumulate(map(len, docs), initial=0))]

    def set_annotations(self, docs: Sequence[Doc], probabilities: Sequence[NDArray]) -> None:
        """Add the entities of the best tags that leave preset entities and blocked tokens alone."""
        if any(map(len, docs)):
            tokens = EntityTokens(docs)
            rows = numpy.concatenate(probabilities)[tokens.tagged]
            self._tag_set.leave_out(
                rows, tokens.is_taken[tokens.tagged], tokens.new_lines | tokens.breaks
            )
            tokens.add_entities(self._tag_set.decode(rows, tokens.breaks))

    def start_doc(self, doc: Doc) -> None:
        """Drop the scores of entities that were removed, before a ruler can set them again."""
        drop_stale_scores(doc, self.labels)

    def finish_doc(self, doc: Doc) -> Doc:
        """After the last component, which may be a ruler that replaced entities."""
        tidy_scores(doc, self.labels)
        return doc

    # Training

    def get_loss(
        self, examples: Iterable[Example], scores: Sequence[Floats2d], aim: Aim = at_truths
    ) -> tuple[float, list[Floats2d]]:
        """The cross-entropy and its gradient, summed over the tokens whose tag is known."""
        truths = numpy.concatenate(list(map(self._truths, examples)))
        return cross_entropy_by_document(scores, truths, aim)

    def judge(self, examples: list[Example]) -> Judge:
        """An entity is right if the reference has it. Those on unannotated tokens don't count."""
        docs = [example.predicted for example in examples]
        tokens = EntityTokens(docs)
        found = numpy.concatenate(self.predict(docs))[tokens.tagged]
        truths = numpy.concatenate([self._truths(each, strict=False) for each in examples])
        truths = truths[tokens.tagged]
        tags = numpy.where(truths == UNKNOWN, self.tags.index(OUTSIDE), truths)
        gold = self._tag_set.decode(
            1.0 * (tags[:, None] == numpy.arange(len(self.tags))), tokens.breaks
        )
        right = set(zip(gold.firsts, gold.lasts, gold.labels, strict=True))
        fitted = self.temperature

        def at(temperature: float) -> tuple[NDArray, NDArray]:
            entities = self._tag_set.decode(tempered(found, temperature / fitted), tokens.breaks)
            keys = zip(entities.firsts, entities.lasts, entities.labels, strict=True)
            is_known = truths[entities.firsts] != UNKNOWN
            return entities.scores[is_known], numpy.array([key in right for key in keys])[is_known]

        return at

    def _truths(self, example: Example, strict: bool = True) -> NDArray:
        """Each token's tag, or `UNKNOWN` if it is invisible, unannotated or misaligned.

        strict: Whether a tag that the head lacks is an error, and not unknown.
        """
        doc, index, scheme = example.predicted, self._tag_set.index, get_scheme(self.cfg["scheme"])
        truths = numpy.full(len(doc), UNKNOWN)
        if not len(doc):
            return truths
        alignment, tagged = align(example), EntityTokens([doc]).tagged
        first, last = alignment.first[tagged], alignment.last[tagged]
        n_others = numpy.append(0, (example.reference.to_array(ENT_IOB) != IOB_OUTSIDE).cumsum())
        truths[tagged[n_others[first] == n_others[last + 1]]] = index[OUTSIDE]
        for entity in example.reference.ents:
            own = slice(last.searchsorted(entity.start), first.searchsorted(entity.end))
            words = tagged[own]
            if not len(words) or first[own][0] < entity.start or last[own][-1] >= entity.end:
                continue  # The entity's edges are not those of tokens, so its tags stay unknown.
            for word, tag in zip(words, scheme.tags_for(entity.label_, len(words)), strict=False):
                if tag not in index and not scheme.strict:  # Some checkpoints lack a few B- tags.
                    tag = scheme.inner + tag[1:]
                if tag not in index and strict:
                    raise ListenersError(
                        f"{self.name!r} has no tag {tag!r} for the entity {entity.text!r}. Its "
                        f"labels are: {', '.join(self.labels)}. Rename the label in the corpus, "
                        "or train a new entity_tagger."
                    )
                truths[word] = index.get(tag, UNKNOWN)
        return truths
