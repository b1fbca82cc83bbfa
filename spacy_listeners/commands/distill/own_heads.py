"""Our heads in place of a teacher's. They are more accurate and faster than copies of spaCy's."""

from typing import Any

from spacy.language import Language

from ...heads.kinds import kind_of, kinds_by_name

OURS = {
    kind.needs: kind
    for name, kind in kinds_by_name().items()
    if name in ("tagger", "morphologizer", "trainable_lemmatizer", "senter", "parser", "ner")
}
"""By the annotation that they learn."""


def own_config(teacher: Language, head: str) -> dict[str, Any] | None:
    """The block of our head for the same work, if the teacher's has a model of spaCy's."""
    old, block = kind_of(teacher, head), teacher.config.interpolate()["components"][head]
    if not old or old.needs not in OURS or old.factory == "entity_linker":
        return None
    if not block["model"]["@architectures"].startswith("spacy."):
        return None
    config = OURS[old.needs].block()
    if old.needs == "dep":
        config["learn_tokens"] = block["learn_tokens"]
    return config


def add_own_head(nlp: Language, name: str, block: Any, teacher: Language) -> None:
    """Add a head with the labels of the teacher's, even those that the lessons lack."""
    config = {key: value for key, value in block.items() if key != "factory"}
    head: Any = nlp.add_pipe(block["factory"], name, config=config)
    kind: Any = kind_of(teacher, name)
    for label in teacher.get_pipe(name).labels if kind.has_labels else ():  # type: ignore[attr-defined]
        head.add_label(label)
