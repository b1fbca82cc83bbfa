"""The part of a config that trains heads of the source further."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.training import Example

from ...engine.engine import Engine
from ...errors import ListenersError
from ...heads.base import Head
from ...heads.kinds import CLASSIFIER_PACE, Kind, Pace, kind_of, kinds_by_name
from ...listeners.component import shared_encoders
from ...listeners.layers.find import listeners_of
from ..further import add_labels, compare_labels, kind_to_train
from .encoders import copy_settings
from .survey import Survey

HELD_STEPS = 600
"""The steps for a held classifier. With many more, its new labels claim the old labels' texts."""
FURTHER_PACE = Pace(heads_rate=1e-3, encoder_rate=1.5e-4, epochs=3)
"""For trained heads that read tokens. At a new head's higher rates, they forget more."""


@dataclass(frozen=True)
class Further:
    """A head of the source, and how its labels differ from the corpus's."""

    name: str
    kind: Kind
    engine: Engine
    new: list[str]
    """The labels that only the corpus has."""
    lacking: list[str]
    """The labels that only the head has."""
    is_ours: bool

    @property
    def is_held(self) -> bool:
        """Whether this is a classifier whose old weights stay, as some labels have no texts."""
        return self.kind.reads_documents and bool(self.lacking)

    @property
    def imitates(self) -> bool:
        """Whether the source teaches this head on other texts than the corpus."""
        # spaCy's textcat takes only one true label, so the source would teach against new labels.
        unlearns_new = self.kind.name == "textcat" and self.new and not self.is_ours
        return not (self.is_held or unlearns_new)

    def describe(self) -> str:
        words = f"{self.name} is trained further"
        if self.new:
            words += (
                f", with new labels: {', '.join(self.new[:10])}{', ...' * (len(self.new) > 10)}"
            )
        if self.lacking and self.kind.needs in ("cats", "ents", "spans"):
            words += f". It keeps the {len(self.lacking):,} labels that the corpus lacks"
        return words


def counterpart(base: Language, wanted: str, survey: Survey) -> str | None:
    """The source's head that does the job of the head `wanted`, whatever it is called there."""
    if wanted in base.component_names:
        return wanted
    names = []
    for name, pipe in base.components:
        kind = kind_of(base, name)
        if kind and kind.needs == kinds_by_name()[wanted].needs and name != "entity_linker":
            is_exclusive = pipe.model.attrs.get("multi_label") is False  # type: ignore[attr-defined]
            names += [] if is_exclusive and survey.is_multilabel else [name]
    if len(names) > 1:
        raise ListenersError(
            f"The corpus could be for {' or '.join(map(repr, names))}. Name one with --pipeline."
        )
    return names[0] if names else None


def plan_further(base: Language, name: str, examples: list[Example], copy: str | None) -> Further:
    """Check that the head can learn from the examples. This adds their labels to the head."""
    kind, listeners = kind_to_train(base, name), listeners_of(base.get_pipe(name))
    if not listeners or not (engine := listeners[0].engine):
        raise ListenersError(
            f"The source's {name!r} has no encoder of this package, so `init` cannot train it "
            "further. Use spaCy's own `source` setting in a config."
        )
    engine.check_trainable()
    new, lacking = compare_labels(base, name, examples)
    further = Further(
        name, kind, engine, sorted(new), sorted(lacking), isinstance(base.get_pipe(name), Head)
    )
    can_hold = base.get_pipe(name).model.name == "text_classifier"  # type: ignore[attr-defined]
    if further.is_held and not (can_hold and copy in (None, "frozen")):
        fix = "Leave out --copy, or add" if can_hold else "Add"
        raise ListenersError(
            f"{name!r} would forget the labels that the corpus lacks, such as "
            f"{further.lacking[0]!r}. {fix} texts with every label."
        )
    add_labels(base, name, examples)
    return further


def further_pace(pace: Pace) -> Pace:
    """The pace if no head is new, given the pace that the heads would have if they were."""
    return pace if pace is CLASSIFIER_PACE else FURTHER_PACE


def add_further(
    config: dict[str, Any],
    base: Language,
    heads: list[Further],
    copy: str | None,
    pace: Pace,
    texts: Path | None,
) -> None:
    """Unfreeze the heads in a config that sources them, and have the source teach them too.

    copy: How much of its encoder each head trains. texts: Raw text for the source to teach on.
    """
    training, owners = config["training"], {each.name: _owner(base, each, heads) for each in heads}
    settings = {owners[each.name]: _encoder_settings(each, heads, copy, pace) for each in heads}
    config["initialize"]["after_init"] = {
        "@callbacks": "spacy-listeners.extend.v1",
        "heads": owners,
        "components": config["initialize"].get("after_init", {}).get("components", {}) | settings,
    }
    config["paths"]["texts"] = texts and str(texts)
    learners = {*owners, *owners.values()}
    training["frozen_components"] = [n for n in training["frozen_components"] if n not in learners]
    config["nlp"]["disabled"] = [n for n in config["nlp"]["disabled"] if n not in learners]
    # A score on the new corpus cannot show what a head forgets, and may be best before training.
    # With a weight of 0 the log still shows the score, and `model-best` is the last evaluation.
    for name in owners:
        for score, weight in (base.get_pipe_meta(name).default_score_weights or {}).items():
            training["score_weights"].pop(score, None)
            if weight:
                training["score_weights"][score] = 0.0

    source = {"source": "${paths.source}"}
    labels = {h.name: h.lacking for h in heads if h.lacking and h.kind.needs in ("ents", "spans")}
    if labels:
        augmenter = {"@augmenters": "spacy-listeners.rehearse.v1", "labels": labels}
        config["corpora"]["train"]["augmenter"] = augmenter | source
    if imitating := [each.name for each in heads if each.imitates]:
        words = training["batcher"]["size"]
        callback = {"@callbacks": "spacy-listeners.imitate.v1", "heads": imitating, "words": words}
        training["before_update"] = callback | source
        training["dropout"] = 0.0


def _encoder_settings(head: Further, heads: list[Further], copy: str | None, pace: Pace) -> dict:
    """The settings for `copy`. By default a new entity label trains all but the embeddings.

    The source taught every layer to ignore such entities, so training the top layer isn't enough.
    """
    encoder = head.engine.snapshot.encoder.config
    if copy is None and any(each.new and each.kind.needs == "ents" for each in heads):
        settings = copy_settings("full", encoder, pace) | {"frozen_layers": 0}
    else:
        settings = copy_settings(copy, encoder, pace)
    # With dropout, a head could never match the source, and would drift in trying.
    return settings | {"dropout": 0.0} if head.imitates else settings


def _owner(base: Language, head: Further, heads: list[Further]) -> str:
    """The component whose encoder a head trains: the shared one, unless other heads read that."""
    for name, encoder in shared_encoders(base).items():
        if encoder.engine is head.engine:
            readers = {
                other
                for other, pipe in base.components
                if any(each.engine is head.engine for each in listeners_of(pipe))
            }
            together = {each.name for each in heads if not each.kind.reads_documents}
            if readers == {head.name} or readers <= together:
                return name
    return head.name
