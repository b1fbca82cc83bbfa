"""The part of a config that trains heads of the source further."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from spacy.language import Language
from spacy.training import Example

from ...engine.engine import Engine
from ...errors import ListenersError
from ...heads.kinds import Kind, kind_of, kinds_by_name
from ...listeners.component import shared_encoders
from ...listeners.layers.find import listeners_of
from ..further import add_labels, compare_labels, kind_to_train
from .survey import Survey

HELD_STEPS = 600
"""For a classifier on a frozen encoder. With many more, its new labels take texts from the old."""


@dataclass(frozen=True)
class Further:
    """A head of the source, and how its labels differ from the corpus's."""

    name: str
    kind: Kind
    engine: Engine
    new: list[str]
    lacking: list[str]

    @property
    def is_held(self) -> bool:
        """Whether its encoder stays frozen, because the old labels have no texts to hold them."""
        return self.kind.reads_documents and bool(self.lacking)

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
    needs = kinds_by_name()[wanted].needs
    names = [name for name in _heads_needing(base, needs, survey) if name != "entity_linker"]
    if wanted in base.component_names or len(names) < 2:
        return wanted if wanted in base.component_names else next(iter(names), None)
    raise ListenersError(
        f"The corpus could be for {' or '.join(map(repr, names))}. Name one with --pipeline."
    )


def _heads_needing(base: Language, needs: str | None, survey: Survey) -> Iterator[str]:
    for name in base.component_names:
        if (kind := kind_of(base, name)) and kind.needs == needs:
            is_exclusive = base.get_pipe(name).model.attrs.get("multi_label") is False  # type: ignore[attr-defined]
            if not (is_exclusive and survey.is_multilabel):
                yield name


def plan_further(base: Language, name: str, examples: list[Example], copy: str | None) -> Further:
    """Check that the head can learn from the examples. It is left with their labels."""
    kind, listeners = kind_to_train(base, name), listeners_of(base.get_pipe(name))
    if not listeners or not (engine := listeners[0].engine):
        raise ListenersError(
            f"The source's {name!r} has no encoder of this package, so `init` cannot train it "
            "further. Use spaCy's own `source` setting in a config."
        )
    engine.check_trainable()
    new, lacking = compare_labels(base, name, examples)
    further = Further(name, kind, engine, sorted(new), sorted(lacking))
    if further.is_held and base.get_pipe(name).model.name != "text_classifier":  # type: ignore[attr-defined]
        raise ListenersError(
            f"{name!r} would forget the labels that the corpus lacks, such as "
            f"{further.lacking[0]!r}. Add texts with every label."
        )
    if further.is_held and copy not in (None, "frozen"):
        raise ListenersError(
            f"{name!r} would forget the labels that the corpus lacks, such as "
            f"{further.lacking[0]!r}. Leave out --copy, or add texts with every label."
        )
    add_labels(base, name, examples)
    return further


def add_further(
    config: dict[str, Any], base: Language, heads: list[Further], settings: list[dict[str, Any]]
) -> None:
    """Unfreeze the heads, each with its encoder's `settings`, in a config that sources them."""
    training, owners = config["training"], {each.name: _owner(base, each, heads) for each in heads}
    components = config["initialize"].get("after_init", {}).get("components", {})
    config["initialize"]["after_init"] = {
        "@callbacks": "spacy-listeners.extend.v1",
        "heads": owners,
        "components": components | dict(zip(owners.values(), settings, strict=True)),
    }
    training["patience"] = 0  # The score starts high, and dips before the new labels raise it.
    learners = {*owners, *owners.values()}
    training["frozen_components"] = [n for n in training["frozen_components"] if n not in learners]
    config["nlp"]["disabled"] = [n for n in config["nlp"]["disabled"] if n not in learners]
    labels = {h.name: h.lacking for h in heads if h.lacking and h.kind.needs in ("ents", "spans")}
    for name in owners:
        for score, weight in (base.get_pipe_meta(name).default_score_weights or {}).items():
            training["score_weights"].pop(score, None)
            # A rehearsed head is scored against its own old output, which would make step 0 the
            # best. With no weight, its score is still shown, and the latest step is the best.
            if weight and name in labels:
                training["score_weights"][score] = 0.0
    rehearse = {"@augmenters": "spacy-listeners.rehearse.v1", "source": "${paths.source}"}
    for corpus in config["corpora"].values() if labels else ():
        corpus["augmenter"] = rehearse | {"labels": labels}


def _owner(base: Language, head: Further, heads: list[Further]) -> str:
    """The shared encoder, if no other head would change with it. Or else the head, with a copy."""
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
