"""The `entity_tagger` component: named entities with scores, from a tag for each token."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy
import srsly
from numpy.typing import NDArray
from spacy.attrs import ENT_IOB, ENT_TYPE, IS_SPACE
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc, Span, SpanGroup
from spacy.training import Example, validate_get_examples
from spacy.vocab import Vocab
from thinc.api import Model, glorot_uniform_init, to_numpy
from thinc.types import Floats2d

from ...errors import ListenersError
from ...files import check_format
from .tag_set import OUTSIDE, TagSet, get_scheme

FORMAT = 1
SPANS_KEY = "ents"
IOB_INSIDE, IOB_OUTSIDE, IOB_BEGIN = 1, 2, 3
"""spaCy's values of `Token.ent_iob`. 0 is missing."""
UNKNOWN = -1
OUTSIDE_ODDS = 10
"""About how many tokens are outside entities for each one inside, in most corpora."""

_make_tag_set = lru_cache(maxsize=32)(TagSet)


class EntityTagger(TrainablePipe):
    """Sets `doc.ents`, and the same entities with their scores in `doc.spans["ents"]`.

    model: Gives `[tokens, tags]` for each document, as `spacy.Tagger.v2` does: probabilities in
        training, and otherwise logits.

    Whitespace tokens get no tag. They are inside an entity that continues after them.
    """

    def __init__(
        self, vocab: Vocab, model: Model, name: str, scheme: str, scorer: Callable | None
    ) -> None:
        get_scheme(scheme)
        if any(node.attrs.get("softmax_normalize") for node in model.walk()):
            raise ListenersError(f"{name!r} needs logits from its model. Write normalize = false.")
        self.vocab = vocab
        self.model = model
        self.name = name
        self.scorer = scorer
        self.cfg: dict[str, Any] = {"format": FORMAT, "scheme": scheme, "tags": []}

    # Labels

    @property
    def tags(self) -> tuple[str, ...]:
        """The tag of each of the model's outputs, such as `O` and `B-PERSON`."""
        return tuple(self.cfg["tags"])

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({tag[2:] for tag in self.tags if tag != OUTSIDE}))

    @property
    def label_data(self) -> list[str]:
        """What `spacy init labels` writes, and `initialize` takes as `labels`: the tags."""
        return list(self.tags)

    @property
    def _tag_set(self) -> TagSet:
        if not self.tags:
            raise ListenersError(
                f"{self.name!r} has no labels. Initialize it on examples that have `doc.ents`."
            )
        return _make_tag_set(self.tags, self.cfg["scheme"])

    def add_label(self, label: str) -> int:
        """Add the tags of an entity label, before initialization. Gives 1 if it is new, else 0."""
        if not isinstance(label, str) or not label:
            raise ListenersError(f"{label!r} cannot be a label. Pass a string that isn't empty.")
        if label in self.labels:
            return 0
        prefixes = get_scheme(self.cfg["scheme"]).prefixes
        self._set_tags([*(self.tags or [OUTSIDE]), *(f"{prefix}-{label}" for prefix in prefixes)])
        return 1

    def _set_tags(self, tags: Sequence[str]) -> None:
        _make_tag_set(tuple(tags), self.cfg["scheme"])  # This checks them.
        if self.model.maybe_get_dim("nO") not in (None, len(tags)) and self.tags:
            raise ListenersError(
                f"{self.name!r} is initialized, so it cannot take more labels. Add all labels "
                "first, or add another entity_tagger after it for the new ones."
            )
        self.cfg["tags"] = list(tags)
        for label in self.labels:
            self.vocab.strings.add(label)

    def initialize(
        self,
        get_examples: Callable[[], Iterable[Example]],
        *,
        nlp: Language | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        """labels: The tags, in the order of the model's outputs. By default the examples say."""
        if labels is not None:
            self._set_tags(labels)
        else:
            validate_get_examples(get_examples, "EntityTagger.initialize")
            found = {ent.label_ for example in get_examples() for ent in example.reference.ents}
            for label in sorted(found):
                self.add_label(label)
        truths = self.model.ops.alloc2f(1, len(self._tag_set.index))
        self.model.initialize(X=[Doc(self.vocab, ["a"])], Y=[truths])
        if self.model.has_ref("output_layer"):
            self._start_output(self.model.get_ref("output_layer"))

    def _start_output(self, layer: Model) -> None:
        """Start with random weights and a bias towards `O`, where spaCy's tagger has zeros.

        From zeros, the first steps only learn that most tokens are `O`. They move all other tags
        alike, and it then takes hundreds of steps to tell those apart.
        """
        if layer.param_names == ("W", "b") and not layer.get_param("W").any():
            bias = layer.ops.alloc1f(len(self.tags))
            bias[self.tags.index(OUTSIDE)] = math.log(OUTSIDE_ODDS * max(1, len(self.tags) - 1))
            layer.set_param("b", bias)
            layer.set_param("W", glorot_uniform_init(layer.ops, layer.get_param("W").shape))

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
        probabilities = to_numpy(ops.softmax(logits))
        return numpy.split(probabilities, numpy.cumsum([len(doc) for doc in docs])[:-1])

    def set_annotations(self, docs: Sequence[Doc], probabilities: Sequence[NDArray]) -> None:
        """Add entities among the tokens that are neither in an entity already nor blocked."""
        if not len(docs):
            return
        columns = [doc.to_array([IS_SPACE, ENT_IOB]).reshape(-1, 2) for doc in docs]
        is_space, iob = numpy.concatenate(columns).T
        taken = (iob == IOB_INSIDE) | (iob == IOB_BEGIN)
        owners = numpy.arange(len(docs)).repeat([len(doc) for doc in docs])
        free = (~taken & (is_space == 0)).nonzero()[0]
        # The sum rises at each new document and each taken token, and no entity crosses those.
        breaks = numpy.diff((owners + taken.cumsum())[free], prepend=-1) > 0
        entities = self._tag_set.decode(numpy.concatenate(probabilities)[free], breaks)

        places = (free - owners.searchsorted(owners[free])).tolist()
        found: list[list[tuple[Span, float]]] = [[] for _ in docs]
        for first, last, label, score in entities:
            i = owners[free[first]]
            found[i].append((Span(docs[i], places[first], places[last] + 1, label), score))
        for doc, scored in zip(docs, found, strict=True):
            _add_entities(doc, scored)

    # Training

    def get_loss(
        self, examples: Iterable[Example], scores: Sequence[Floats2d]
    ) -> tuple[float, list[Floats2d]]:
        """The cross-entropy and its gradient, summed over the tokens whose tag is known."""
        loss, gradients = 0.0, []
        for example, doc_scores in zip(examples, scores, strict=True):
            truths = self._truths(example)
            known = (truths != UNKNOWN).nonzero()[0]
            gradient = to_numpy(doc_scores) * (truths != UNKNOWN)[:, None]
            loss -= float(numpy.log(gradient[known, truths[known]].clip(1e-30)).sum())
            gradient[known, truths[known]] -= 1
            gradients.append(self.model.ops.asarray2f(gradient))
        return loss, gradients

    def _truths(self, example: Example) -> NDArray:
        """Each token's tag, or `UNKNOWN` if it is whitespace, unannotated or misaligned."""
        doc, index, scheme = example.predicted, self._tag_set.index, get_scheme(self.cfg["scheme"])
        truths = numpy.full(len(doc), UNKNOWN)
        if not len(doc) or not example.reference.has_annotation("ENT_IOB"):
            return truths
        is_word = doc.to_array(IS_SPACE) == 0
        is_outside = numpy.array([iob == IOB_OUTSIDE for iob in example.get_aligned("ENT_IOB")])
        truths[is_word & is_outside] = index[OUTSIDE]
        for entity in example.get_aligned_spans_y2x(example.reference.ents):
            words = entity.start + is_word[entity.start : entity.end].nonzero()[0]
            for word, tag in zip(words, scheme.tags_for(entity.label_, len(words)), strict=False):
                if tag not in index and not scheme.strict:  # Some checkpoints lack a few B- tags.
                    tag = scheme.inner + tag[1:]
                if tag not in index:
                    raise ListenersError(
                        f"{self.name!r} has no tag {tag!r} for the entity {entity.text!r}. Its "
                        f"labels are: {', '.join(self.labels)}. Rename the label in the corpus, "
                        "or train a new entity_tagger."
                    )
                truths[word] = index[tag]
        return truths

    # Loading. The version is checked first, as a newer model might fail in a less clear way.

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> "EntityTagger":
        if "cfg" not in exclude:
            self._check_format(srsly.read_json(Path(path) / "cfg"))
        return super().from_disk(path, exclude=exclude)

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> "EntityTagger":
        if cfg := srsly.msgpack_loads(data).get("cfg"):
            self._check_format(srsly.json_loads(cfg))
        return super().from_bytes(data, exclude=exclude)

    def _check_format(self, cfg: Any) -> None:
        check_format(cfg["format"], FORMAT, f"The saved component {self.name!r}")


def _add_entities(doc: Doc, scored: list[tuple[Span, float]]) -> None:
    """Join new entities to those that are set, which keep their scores or else get 1."""
    blocked = []
    if doc.has_annotation("ENT_IOB"):
        group = doc.spans.get(SPANS_KEY)
        old = zip(group, group.attrs.get("scores", ()), strict=False) if group else ()
        scores = {(span.start, span.end, span.label): float(score) for span, score in old}
        scored = scored + [(e, scores.get((e.start, e.end, e.label), 1.0)) for e in doc.ents]
        scored.sort(key=lambda pair: pair[0].start)
        iob, labels = doc.to_array([ENT_IOB, ENT_TYPE]).reshape(-1, 2).T
        blocked = [doc[i : i + 1] for i in ((iob == IOB_BEGIN) & (labels == 0)).nonzero()[0]]
    spans = [span for span, _ in scored]
    doc.set_ents(spans, blocked=blocked)
    attrs = {"scores": [score for _, score in scored]}
    doc.spans[SPANS_KEY] = SpanGroup(doc, name=SPANS_KEY, spans=spans, attrs=attrs)
