"""What a classifier's labels say: their order, their tagging scheme, and if it takes pairs."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ..heads.entity_tagger.tag_set import OUTSIDE, SCHEMES
from .hub_head import Unfit

PAIR_TASKS = r"(?<![a-z])([amqswx]?nli|mrpc|qqp|rte|stsb|paws|fever)(?![a-z])"
PAIR_LABELS = "entail|contradict|refute"
PAIR_ANSWERS = "duplicate|paraphrase|equivalent|similar|is.?next"
"""These show pairs only in a yes-or-no model. Among more labels, "duplicate" is a kind of text."""
SPELLINGS = (
    r"(?P<mark>[A-Za-z])[-_.:/ ](?P<label>.+)",
    r"(?P<label>.+)[-_.:/ ](?P<mark>[A-Za-z])",
    r"(?P<mark>[A-Za-z])(?P<label>)",
)
"""How a tag may be written: as in "B-PER" or "b_PER", as in "PER-B", or as "B" alone."""
ONLY_LABEL = "ENTITY"
"""For a model whose tags name no label."""


def read_labels(hf: Mapping[str, Any]) -> list[str]:
    """The labels in the order of the outputs. Without `id2label`, `transformers` numbers them."""
    if not (by_id := hf.get("id2label")):
        return [f"LABEL_{i}" for i in range(hf.get("num_labels", 2))]
    labels = [str(by_id.get(str(i), "")) for i in range(len(by_id))]
    if not all(labels) or len(set(labels)) < len(labels):
        raise Unfit(
            "its `id2label` must give each id from 0 up a name of its own. Correct its config.json."
        )
    return labels


def is_for_pairs(hf: Mapping[str, Any], name: str) -> bool:
    """Whether a sequence classifier's config, or its name, shows that it takes two texts."""
    labels = read_labels(hf)
    task = str(hf.get("finetuning_task"))
    if labels[0] == "LABEL_0":  # Beside real labels, a name may only tell what it was made from.
        task += f" {PurePath(name).name}"
    words = PAIR_LABELS if len(labels) > 2 else f"{PAIR_LABELS}|{PAIR_ANSWERS}"
    return bool(
        {"sentence_transformers", "sbert_ce_default_activation_function"} & hf.keys()
        or re.search(PAIR_TASKS, task.lower())
        or re.search(words, " ".join(labels).lower())
    )


def read_tags(labels: list[str]) -> tuple[list[str], str]:
    """The labels as `entity_tagger`'s tags, such as "B-PER", and the name of their scheme."""
    named = [label for label in labels if label.upper() != OUTSIDE]
    tags = _respelt(named) if len(named) == len(labels) - 1 else []
    marks = {tag[0] for tag in tags}
    # These schemes aren't strict, so whatever the model marks lies in an entity.
    for name in ("IO", "IOB", "BILOU-lenient", "BIOES-lenient"):
        fits = marks == set(SCHEMES[name].prefixes) or (name, marks) == ("IOB", {"B"})
        if fits and len(set(tags)) == len(named):
            by_label = dict(zip(named, tags, strict=True))
            return [by_label.get(label, OUTSIDE) for label in labels], name
    raise Unfit(
        f"its labels ({', '.join(labels[:8])}{', ...' * (len(labels) > 8)}) are not entity tags, "
        f"which are {OUTSIDE} and labels in the scheme IO, IOB, BILOU or BIOES. Part-of-speech "
        "tags are not supported. If they do stand for entity tags, write those in its `id2label`."
    )


def _respelt(named: list[str]) -> list[str]:
    """The tags for the labels other than `O`, or none if their marks cannot be made out."""
    for spelling in SPELLINGS:
        found = [match for label in named if (match := re.fullmatch(spelling, label))]
        marks = {match["mark"].upper() for match in found}
        if len(found) == len(named) and ("I" in marks or ("B" in marks and found[0]["label"])):
            return [f"{m['mark'].upper()}-{m['label'] or ONLY_LABEL}" for m in found]
    # Two labels that differ only in how they say "begin" and "inside" have marks of another kind.
    stems = {re.sub("begin(ning)?|start", "b", x.lower()).replace("inside", "i") for x in named}
    paired = any(re.sub(place, "i", s) in stems - {s} for s in stems for place in ("^b", "b$"))
    if paired or any(re.search("^[bi][-_]|[-_][bi]$", stem) for stem in stems):
        return []
    return [f"I-{label}" for label in named]  # `transformers` reads these as I- tags too.
