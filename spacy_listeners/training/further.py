"""Training a head further, on a corpus that may have other labels. `init --source` sets this up."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy
import spacy
from numpy.typing import NDArray
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.training import Example
from spacy.util import minibatch, resolve_dot_names
from thinc.api import to_numpy

from ..errors import ListenersError
from ..heads.base import Head
from ..heads.document_network import ACTIVATIONS
from ..heads.entity_tagger.tag_set import OUTSIDE
from ..heads.kinds import ANNOTATIONS, Kind, kind_of
from ..heads.outputs import output_layer
from ..listeners.component import shared_encoders
from ..listeners.configure import configure_components
from ..listeners.layers.find import listening

GROWING = ("cats", "ents", "dep")
"""The annotations for which spaCy's own heads can take new labels after training."""
NEW_TAG_MARGIN = 3.0
SAMPLE_TEXTS, JUMBLED_TEXTS = 1000, 128
STAND_INS = 256
"""How many stand-ins go with each batch."""
KEPT, MOVED = 0.7, 0.5
"""How much of its vector a stand-in keeps, and how far it moves as a share of its length."""
TEMPERATURE = 2
Found = list[tuple[int, int, str]]
"""Spans by their first token, their end and their label."""


def make_extend(*, heads: dict[str, str], components: dict[str, dict[str, Any]]) -> Callable:
    """For `[initialize.after_init]`: give sourced heads the training corpus's new labels.

    heads: For each head, the component whose encoder it trains: its own name, or the shared one's.
    components: Encoder settings, as for `spacy-listeners.configure.v1`.
    """
    return partial(extend_heads, heads, components)


def make_rehearse(*, source: str, labels: dict[str, list[str]]) -> Callable:
    """For a corpus's `augmenter`: add the entities and spans that the pipeline `source` finds.

    labels: For each of its heads, the labels to add. The corpus must not be annotated for them.
    """
    return Rehearsal(source, labels)


def extend_heads(
    heads: Mapping[str, str], components: Mapping[str, Mapping[str, Any]], nlp: Language
) -> Language:
    """The work of `extend.v1`."""
    config, settings = nlp.config.interpolate(), dict(components)
    (corpus,) = resolve_dot_names(config, [config["training"]["train_corpus"]])
    examples, held = list(corpus(nlp)), {}
    for name, owner in heads.items():
        lacking = compare_labels(nlp, name, examples)[1]
        if isinstance(pipe := nlp.get_pipe(name), Head):
            pipe.keeps_temperature = bool(lacking - {"ROOT", "dep"})
        if lacking and kind_to_train(nlp, name).reads_documents:
            held[name], settings[owner] = lacking, {"frozen": True}
            if owner == name and listening(nlp.get_pipe(name)):
                del settings[owner]  # The shared encoder doesn't learn, so it needs no copy.
    configure_components(settings, nlp)
    for name in heads:
        add_labels(nlp, name, examples)
        if name in held:
            hold_labels(nlp, nlp.get_pipe(name), held[name], examples)
    return nlp


def kind_to_train(nlp: Language, name: str) -> Kind:
    """The kind of a component that is to be trained further."""
    kind = kind_of(nlp, name)
    if not kind or not kind.needs or name == "entity_linker":
        raise ListenersError(f"The source's {name!r} is not a head that `init` can train further.")
    return kind


def compare_labels(nlp: Language, name: str, examples: Sequence[Example]) -> tuple[set, set]:
    """The labels that only the examples have, and those that only the head has."""
    kind, pipe = kind_to_train(nlp, name), nlp.get_pipe(name)
    if not kind.has_labels:
        return set(), set()
    found = {label for each in examples for label in ANNOTATIONS[kind.needs or ""](each.y, pipe)}
    known = set(pipe.labels)  # type: ignore[attr-defined]
    if kind.needs == "morph":
        known = {feature for label in known for feature in label.split("|")}
    return found - known - {"ROOT", "S" * (kind.needs == "sent_start")}, known - found


def add_labels(nlp: Language, name: str, examples: Sequence[Example]) -> None:
    """Give the head the labels of the examples, or say why it cannot take them."""
    pipe: Any = nlp.get_pipe(name)
    if isinstance(pipe, Head):
        n_old = len(pipe.outputs)
        pipe.add_labels_from(examples)
        if kind_to_train(nlp, name).needs == "ents" and OUTSIDE in pipe.outputs[:n_old]:
            _start_as_outside(pipe, n_old)
        return
    new = sorted(compare_labels(nlp, name, examples)[0])
    can_grow = kind_to_train(nlp, name).needs in GROWING and "resize_output" in pipe.model.attrs
    if new and not can_grow:
        raise ListenersError(
            f"{name!r} is spaCy's own head, which cannot take the new labels {', '.join(new[:5])}. "
            "Train a new pipeline on both corpora, with --checkpoint in place of --source."
        )
    for label in new:
        pipe.add_label(label)


def _start_as_outside(tagger: Head, n_old: int) -> None:
    """Let the new tags start just below "O". From zero, so rare a tag takes long to catch up."""
    layer, outside = output_layer(tagger.model), tagger.outputs.index(OUTSIDE)
    for name, margin in (("W", 0), ("b", NEW_TAG_MARGIN)):
        values = layer.get_param(name).copy()
        values[n_old:] = values[outside] - margin
        layer.set_param(name, values)


class Rehearsal:
    """An augmenter that adds what the heads of the saved pipeline `source` find, for `labels`."""

    def __init__(self, source: str, labels: dict[str, list[str]]) -> None:
        self.source = source
        self.labels = labels
        self._found: dict[tuple[str, int], Found] = {}

    @cached_property
    def teacher(self) -> Language:
        return spacy.load(self.source)

    def __call__(self, nlp: Language, example: Example) -> Iterator[Example]:
        gold = example.reference
        for name in self.labels:
            key = self.teacher.get_pipe(name).cfg.get("spans_key")  # type: ignore[attr-defined]
            if key in gold.spans:
                known = {(span.start, span.end, span.label_) for span in gold.spans[key]}
                new = (each for each in self._find(name, key, gold) if each not in known)
                gold.spans[key].extend([Span(gold, *each) for each in new])
            elif key is None and gold.has_annotation("ENT_IOB"):
                spans = (Span(gold, *each) for each in self._find(name, key, gold))
                free = [span for span in spans if all(token.ent_iob_ == "O" for token in span)]
                gold.set_ents(free, default="unmodified")
        yield example

    def _find(self, name: str, key: str | None, gold: Doc) -> Found:
        """What one head finds in the gold tokens. A development set asks at every evaluation."""
        words, spaces = [t.text for t in gold], [bool(t.whitespace_) for t in gold]
        if (place := (name, hash((*words, *spaces)))) not in self._found:
            doc = Doc(self.teacher.vocab, words, spaces)
            for each in (*shared_encoders(self.teacher), name):
                doc = self.teacher.get_pipe(each)(doc)
            spans = doc.ents if key is None else doc.spans.get(key, ())
            wanted = (span for span in spans if span.label_ in self.labels[name])
            self._found[place] = [(span.start, span.end, span.label_) for span in wanted]
        return self._found[place]


def hold_labels(nlp: Language, pipe: Any, lacking: set[str], examples: Sequence[Example]) -> None:
    """Keep a classifier on a frozen encoder from forgetting the labels that its corpus lacks.

    Their rows of the output layer stay as they are, and so does a hidden layer. But rows that learn
    only from other texts would claim the old labels' texts too. So each step also learns from
    stand-ins for those: vectors that the head itself gives to the old labels.
    """
    model = pipe.model
    *hidden, output = model.layers[1:]
    rows = [i for i, label in enumerate(pipe.labels) if label in lacking]
    kept = [(layer, slice(None)) for layer in hidden] + [(output, rows)]
    values = [(n, p, part, n.get_param(p)[part].copy()) for n, part in kept for p in "Wb"]
    examples = [each for each in examples if each.reference.cats]
    # Texts to which no label applies show by themselves where the new labels end.
    has_negatives = not all(any(each.reference.cats.values()) for each in examples)
    pipe.finish_update = partial(_finish_update, pipe.finish_update, values)
    pipe.score = partial(_score, pipe.score)
    if not (model.attrs["multi_label"] and has_negatives):
        stand_ins = _StandIns(nlp, pipe, rows, [each.text for each in examples])
        pipe.get_loss = partial(_get_loss, pipe.get_loss, stand_ins, isinstance(pipe, Head))


def _finish_update(finish_update: Any, values: list, *arguments: Any) -> None:
    finish_update(*arguments)
    for layer, name, part, value in values:
        layer.get_param(name)[part] = value


def _score(score: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
    """spaCy's mean over the labels would count 0 for each one that the corpus lacks."""
    scores = score(*arguments, **options)
    if "cats_micro_f" in scores:
        scores.update(cats_score=scores["cats_micro_f"], cats_score_desc="micro F")
    return scores


def _get_loss(get_loss: Any, stand_ins: "_StandIns", is_mean: bool, *arguments: Any) -> Any:
    """Our head's gradient is the mean over its batch, and that of spaCy's is the sum."""
    stand_ins.add_gradient(1 if is_mean else len(arguments[0]))
    return get_loss(*arguments)


class _StandIns:
    """Vectors in place of the texts of the output layer's `rows`, which are not at hand.

    Each is a vector of the corpus that is moved along an old row, until the head would surely give
    it that label. The rows that the head finds likeliest for the vector are chosen most often,
    since their texts are the ones at risk.
    """

    def __init__(self, nlp: Language, pipe: Any, rows: list[int], texts: list[str]) -> None:
        self.random = numpy.random.default_rng(0)
        self.is_multilabel, self.output = pipe.model.attrs["multi_label"], pipe.model.layers[-1]
        self.rows = rows
        # Some encoders' vectors all lie far from zero. Random words show where their middle is.
        words = sorted(filter(str.isalpha, nlp.vocab.strings))
        jumble = [" ".join(each) for each in self.random.choice(words, (JUMBLED_TEXTS, 10))]
        self.middle = _vectors(nlp, pipe, jumble).mean(axis=0)
        step = -(-len(texts) // SAMPLE_TEXTS)
        self.vectors = _vectors(nlp, pipe, texts[::step]) - self.middle
        W = to_numpy(self.output.get_param("W"))
        trained = W[abs(W).max(axis=1) > 0]  # A new label's row is still zero.
        directions = W[rows] - (0 if self.is_multilabel else trained.mean(axis=0))
        self.directions = directions / numpy.linalg.norm(directions, axis=1, keepdims=True).clip(
            1e-9
        )
        logits = to_numpy(
            self.output.predict(self.output.ops.asarray2f(self.vectors + self.middle))
        )
        self.preferences = logits[:, rows] / TEMPERATURE
        self.weight = len(rows) / (len(W) - len(rows))

    def add_gradient(self, scale: float) -> None:
        """Lower the other labels' scores on some stand-ins, as if each label had as many texts.

        scale: The weight that the corpus's batch has in the gradient.
        """
        chosen = self.random.integers(len(self.vectors), size=STAND_INS)
        vectors, preferences = self.vectors[chosen], self.preferences[chosen]
        rows = (preferences + self.random.gumbel(size=preferences.shape)).argmax(axis=1)
        lengths = numpy.linalg.norm(vectors, axis=1, keepdims=True)
        X = self.middle + KEPT * vectors + MOVED * lengths * self.directions[rows]
        ops = self.output.ops
        logits, backprop = self.output.begin_update(ops.asarray2f(X))
        gradient = ops.sigmoid(logits) if self.is_multilabel else ops.softmax(logits)
        gradient[:, self.rows] = 0
        backprop(gradient * (scale * self.weight / STAND_INS))


def _vectors(nlp: Language, pipe: Any, texts: list[str]) -> NDArray:
    """What a classifier's output layer reads for these texts, `[texts, width]`."""
    model, parts = pipe.model, []
    listener, *hidden, _ = model.layers
    for batch in minibatch(texts, 64):
        docs = list(map(nlp.make_doc, batch))
        for encoder in shared_encoders(nlp).values() if listening(pipe) else ():
            docs = list(encoder.pipe(docs))
        X = listener.predict(docs)
        for layer in hidden:
            X = ACTIVATIONS[model.attrs["activation"]][0](model.ops, layer.predict(X))
        parts.append(to_numpy(X))
    return numpy.concatenate(parts)
