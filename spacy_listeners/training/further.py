"""Training a head further, so that it keeps what it knew. `init --source` sets this up.

The *source* is the pipeline before this training. What the new corpus doesn't annotate is taught
from the source: on the corpus by `Rehearsal`, and on other text by `Imitation`.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import spacy
from spacy.language import Language
from spacy.matcher import PhraseMatcher
from spacy.tokens import Doc, Span
from spacy.training import Example, dont_augment
from spacy.util import resolve_dot_names

from ..compat.msgpack import cached_msgpack_hooks
from ..errors import ListenersError, check_int
from ..heads.base import Head
from ..heads.entity_tagger.component import EntityTagger
from ..heads.entity_tagger.tag_set import OUTSIDE
from ..heads.kinds import ANNOTATIONS, Kind, kind_of
from ..heads.outputs import output_layer
from ..io.corpus import read_texts
from ..listeners.component import shared_encoders
from ..listeners.configure import configure, configure_components
from ..listeners.layers.find import listening
from ..listeners.layers.transformer import engines_in
from .stand_ins import hold_labels
from .teaching import (
    aim_at,
    encoded,
    example_from,
    passages,
    record_heads,
    teach_distributions,
    use_int8,
)

GROWING = ("cats", "ents", "dep")
"""The annotations for which spaCy's own heads can take new labels after training."""
NEW_TAG_MARGIN = 3.0
SWAPPED = 0.5
"""The share of words that are swapped in a text of the corpus, before the source teaches on it."""


def make_extend(*, heads: dict[str, str], components: dict[str, dict[str, Any]]) -> Callable:
    """For `[initialize.after_init]`: give sourced heads the training corpus's new labels.

    heads: For each head, the component whose encoder it trains: its own name, or the shared one's.
    components: Encoder settings, as for `spacy-listeners.configure.v1`.
    """
    return partial(_extend_heads, heads, components)


def _extend_heads(heads: Mapping[str, str], components: Mapping, nlp: Language) -> Language:
    examples, settings, held = _gold_examples(nlp), dict(components), {}
    for name, owner in heads.items():
        pipe: Any = nlp.get_pipe(name)
        lacking, kind = compare_labels(nlp, name, examples)[1], kind_to_train(nlp, name)
        if isinstance(pipe, Head):
            pipe.keeps_temperature = bool(lacking - {"ROOT", "dep"})
        if lacking and kind.needs in ("ents", "spans") and pipe.scorer:
            pipe.scorer = partial(_score_on_gold, pipe.scorer, pipe.cfg.get("spans_key"), lacking)
        if lacking and kind.reads_documents:
            held[name], settings[owner] = lacking, {"frozen": True}
            if owner == name and listening(pipe):
                del settings[owner]  # The shared encoder doesn't learn, so the head needs no copy.
    configure_components(settings, nlp)
    for name in heads:
        add_labels(nlp, name, examples)
        if name in held:
            hold_labels(nlp, nlp.get_pipe(name), held[name], examples, _raw_texts(nlp))
    return nlp


def _gold_examples(nlp: Language) -> list[Example]:
    """The training corpus, without the spans that a `Rehearsal` adds to it."""
    config = nlp.config.interpolate()
    (corpus,) = resolve_dot_names(config, [config["training"]["train_corpus"]])
    if isinstance(getattr(corpus, "augmenter", None), Rehearsal):
        corpus.augmenter = dont_augment
    return list(corpus(nlp))


def _raw_texts(nlp: Language) -> list[str]:
    """The passages of the file in `paths.texts`, if the config has one."""
    path, generator = nlp.config.interpolate()["paths"].get("texts"), random.Random(0)
    docs = map(nlp.make_doc, read_texts(Path(path)) if path else ())
    return [each for doc in docs for each in passages(doc, generator) if each.strip()]


def _score_on_gold(
    score: Callable, spans_key: str | None, lacking: set[str], examples: Any, **options: Any
) -> dict[str, Any]:
    """A head's scores, without those of its old labels that the examples aren't annotated for."""
    pairs = [(each.predicted, each.reference) for each in examples]
    marked = (gold.spans.get(spans_key, ()) if spans_key else gold.ents for _, gold in pairs)
    unknown = lacking - {span.label_ for spans in marked for span in spans}
    for doc, _ in pairs:
        if spans_key in doc.spans:
            doc.spans[spans_key] = [s for s in doc.spans[spans_key] if s.label_ not in unknown]
        elif any(entity.label_ in unknown for entity in doc.ents):
            doc.ents = [entity for entity in doc.ents if entity.label_ not in unknown]
    return score(examples, **options)


# Labels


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
    """Start each new tag's logit just below that of "O". From zero, a rare tag learns slowly."""
    layer, outside = output_layer(tagger.model), tagger.outputs.index(OUTSIDE)
    for name, margin in (("W", 0), ("b", NEW_TAG_MARGIN)):
        values = layer.get_param(name).copy()
        values[n_old:] = values[outside] - margin
        layer.set_param(name, values)


# Learning from the source


@dataclass(kw_only=True)
class Rehearsal:
    """For a corpus's `augmenter`: add the entities and spans that the pipeline `source` finds.

    Where a corpus marks only products, every person in it is "outside any entity". A head that
    learned that would forget people.

    labels: For each head, the labels to add. The corpus must not be annotated for them.
    """

    source: str
    labels: dict[str, list[str]]

    @cached_property
    def teacher(self) -> Language:
        return spacy.load(self.source)

    def __call__(self, nlp: Language, example: Example) -> Iterator[Example]:
        gold = example.reference
        for name, labels in self.labels.items():
            head: Any = self.teacher.get_pipe(name)
            doc, key = head(*encoded(self.teacher, [gold])), head.cfg.get("spans_key")
            found = doc.spans.get(key, ()) if key else doc.ents
            spans = [Span(gold, s.start, s.end, s.label_) for s in found if s.label_ in labels]
            if key in gold.spans:
                gold.spans[key].extend([span for span in spans if span not in [*gold.spans[key]]])
            elif key is None and gold.has_annotation("ENT_IOB"):
                free = [span for span in spans if all(token.ent_iob_ == "O" for token in span)]
                gold.set_ents(free, default="unmodified")
        yield example


class Imitation:
    """For `[training.before_update]`: teach `heads` what `source` predicts for other texts.

    Each step gets about `words` words, from `paths.texts` and from the corpus. The corpus's texts
    have words swapped for random ones, so that the source's mistakes don't outweigh their gold.
    """

    def __init__(self, *, source: str, heads: list[str], words: int) -> None:
        check_int("words", words, 1, 10**6)
        self.source, self.heads, self.n_words = source, heads, words
        self.texts: list[tuple[str, float]] = []
        """Each text, with the share of its words to swap."""

    def _prepare(self, nlp: Language) -> None:
        """Load the source and the texts. Not in `__init__`, which spaCy calls several times."""
        self.teacher = spacy.load(self.source)
        for name, pipe in self.teacher.components:
            self.teacher.disable_pipe(name)  # `record_heads` still runs the heads that it is given.
            if engines_in(pipe):  # A frozen encoder has no dropout, and keeps no graph.
                configure(self.teacher, name, frozen=True, frozen_dropout=False)
        use_int8(self.teacher)
        examples = list(filter(len, _gold_examples(nlp)))
        self.n_words = min(self.n_words, sum(map(len, examples)))
        raw = self._without_new_names(nlp, examples, _raw_texts(nlp))
        self.texts = [(each.text, SWAPPED) for each in examples] + [(text, 0) for text in raw]
        self.words = sorted(filter(str.isalpha, self.teacher.vocab.strings))
        for name in self.heads:
            head, lacking = nlp.get_pipe(name), compare_labels(nlp, name, examples)[1]
            if isinstance(head, EntityTagger) and lacking:
                is_open = [tag == OUTSIDE or tag[2:] in lacking for tag in head.tags]
                targets = partial(_among_unmarked_tags, head.model.ops.xp.asarray(is_open))
                head.get_loss = partial(self._entity_loss, head.get_loss, name, targets)  # type: ignore[method-assign]

    def _without_new_names(
        self, nlp: Language, examples: list[Example], texts: list[str]
    ) -> list[str]:
        """The texts that name no entity of a new label, which the source would mislabel."""
        known = {label for head in self.heads for label in self.teacher.pipe_labels.get(head, ())}
        names = {e.text for each in examples for e in each.reference.ents if e.label_ not in known}
        matcher = PhraseMatcher(nlp.vocab, "LOWER")
        matcher.add("new", list(map(nlp.make_doc, names)))
        return [text for text in texts if not (names and matcher(nlp.make_doc(text)))]

    def _entity_loss(
        self, get_loss: Any, name: str, targets: Any, examples: Any, scores: Any, aim: Any = None
    ) -> Any:
        """On the corpus, learn the source's probabilities for the labels that it lacks.

        `Rehearsal` adds only the source's best guesses, which would move its close decisions.
        """
        if aim is None:
            docs = encoded(self.teacher, (each.predicted for each in examples))
            unlabelled = [Example(doc, doc) for doc in docs]
            aim = aim_at(self.teacher.get_pipe(name), unlabelled, docs, targets)
        return get_loss(examples, scores, aim)

    @cached_msgpack_hooks()
    def __call__(self, nlp: Any, info: Mapping[str, Any]) -> None:
        if not self.texts:
            self._prepare(nlp)
        docs: list[Doc] = []
        while sum(map(len, docs)) < self.n_words:
            docs.append(self._swapped(nlp, *random.choice(self.texts)))
        # A parser that merges tokens runs apart, so that the other heads get the same tokens.
        merging = [[name] for name in self.heads if self.teacher.get_pipe_meta(name).retokenizes]
        records: dict[str, list[bytes]] = {}
        for group in filter(None, [[n for n in self.heads if [n] not in merging], *merging]):
            records |= record_heads(self.teacher, encoded(self.teacher, docs), group)
        teachers_docs = encoded(self.teacher, docs)
        frozen = nlp.config["training"]["frozen_components"]
        encoders = [each for name, each in shared_encoders(nlp).items() if name not in frozen]
        for encoder in encoders:
            encoder.update([Example(doc, doc) for doc in docs])
        for name in self.heads:
            examples = [example_from(record, nlp, name) for record in records[name]]
            self._teach(nlp.get_pipe(name), kind_to_train(nlp, name), examples, teachers_docs)
        for encoder in encoders:
            encoder.engine.end_batch()

    def _teach(self, head: Any, kind: Kind, examples: list[Example], docs: list[Doc]) -> None:
        teacher: Any = self.teacher.get_pipe(head.name)
        if isinstance(head, Head):
            old = [head.outputs.index(OUTSIDE)] if kind.needs == "ents" else slice(None)
            targets = partial(_with_room_for_new_labels, old)
            return teach_distributions(head, examples, teacher, docs, targets)
        if kind.needs == "ents" and set(head.labels) - set(teacher.labels):
            for each in examples:  # A token outside the old entities may have a new label.
                each.reference.set_ents(list(each.reference.ents), default="missing")
        head.update(examples, losses={})

    def _swapped(self, nlp: Language, text: str, share: float) -> Doc:
        """The text with words that the source has seen. Stop words stay, to keep the syntax."""
        doc = nlp.make_doc(text)
        words = [
            random.choice(self.words)
            if token.is_alpha and not token.is_stop and random.random() < share
            else token.text
            for token in doc
        ]
        return Doc(doc.vocab, words, [bool(token.whitespace_) for token in doc])


def _among_unmarked_tags(is_open: Any, probabilities: Any, truths: Any, teacher: Any) -> Any:
    """The truths, with the teacher's probabilities in place of the tags that gold leaves open.

    is_open: `[tags]`, true for "O" and for the tags of labels that the corpus lacks.
    """
    shares = (teacher + 1e-30) * is_open
    weights = (truths * is_open).sum(axis=1, keepdims=True)
    return truths * ~is_open + weights * shares / shares.sum(axis=1, keepdims=True)


def _with_room_for_new_labels(old: Any, probabilities: Any, truths: Any, teacher: Any) -> Any:
    """The teacher's probabilities, of which the new labels take the share that they have now.

    The teacher doesn't know the new labels, so it must teach neither for them nor against them.
    old: The columns that a new label may take from, such as that of the tag "O".
    """
    new = probabilities * ~teacher.any(axis=0)
    shares = new / (new.sum(axis=1) + (probabilities - new)[:, old].sum(axis=1) + 1e-30)[:, None]
    taken = shares * teacher[:, old].sum(axis=1, keepdims=True)
    teacher[:, old] *= 1 - shares.sum(axis=1, keepdims=True)
    is_known = truths.sum(axis=1) > 0
    truths = truths.copy()
    truths[is_known] = (teacher + taken)[is_known]
    return truths
