"""Entity tags for each word, in the schemes that corpora use, and their standard form IOB2."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from ..errors import ListenersError
from .options import option

MISSING = ("", "-", "_", "-X-")
"""What files write for a tag that nobody annotated."""
LETTERS = frozenset("BIMLEUS")
"""A word's place in its entity: the beginning, inside (I, M), the end (L, E) or alone (U, S)."""
UNNAMED = "ENTITY"
"""The label of entities whose tags are only those letters."""
PREFIXED = re.compile(r"(?P<place>[BIMLEUS])[-_](?P<label>.+)", re.IGNORECASE)
SUFFIXED = re.compile(r"(?P<label>.+)[-_](?P<place>[BIMLEUS])")


def is_entity_tag(value: str) -> bool:
    """Whether the value is O, or a label with its place, as in B-PER, b-per or PER-B."""
    return bool(re.fullmatch(r"O|[BIMLEUS][-_].+|[bi]-[a-z_-]+|\S+[-_][BIMLEUS]", value))


class EntityTags:
    """The scheme of a file's entity tags, as the tags of all its `sentences` show it.

    In IOB2 every entity begins with B. In IOB1 one begins with I, unless it touches one of its
    kind. `repair` allows that in any file.
    """

    def __init__(self, sentences: Iterable[Sequence[str]], repair: bool) -> None:
        pairs = {pair for tags in sentences for pair in pairwise(["O", *tags])}
        tags = {tag for _, tag in pairs}
        self.has_any = any(tags)
        tags -= {"O", *MISSING}
        marked = list(filter(is_entity_tag, tags))
        self.pattern = max(
            PREFIXED, SUFFIXED, key=lambda p: sum(map(bool, map(p.fullmatch, marked)))
        )
        self.has_labels = not (tags <= LETTERS and tags & {"B", "I"})
        self.has_places = bool(marked) or not self.has_labels
        self.may_begin_inside = repair or not any(
            self._parse(tag)[0] == "B" and self._parse(tag)[1] != self._parse(before)[1]
            for before, tag in pairs
        )

    def _parse(self, tag: str) -> tuple[str, str]:
        """The tag's place and its label. Both are empty if it is no tag of an entity."""
        if tag == "O" or tag in MISSING:
            return "", ""
        if not self.has_labels:
            return tag, UNNAMED
        if not self.has_places:
            return "I", tag
        match = self.pattern.fullmatch(tag)
        return (match["place"].upper(), match["label"]) if match else ("", "")

    def to_iob2(self, tags: Sequence[str], where: Callable[[int], str]) -> list[str]:
        """A sentence's tags in IOB2, with "" for a missing one. `where(i)` names tag i's place."""
        found, inside = [], None
        for i, tag in enumerate(tags):
            tag = tag or "O" * self.has_any
            if tag == "O" or tag in MISSING:
                found.append("O" * (tag == "O"))
                inside = None
                continue
            place, label = self._parse(tag)
            if not place:
                raise ListenersError(
                    f"{where(i)}: {tag!r:.60} is not an entity tag such as O, B-PER or I-PER. "
                    "Mend it, or remove the line if it is a header."
                )
            goes_on = place in "IMLE" and label == inside
            if place in "IMLE" and not goes_on and not self.may_begin_inside:
                raise ListenersError(
                    f"{where(i)}: {tag:.60} continues no {label:.60} entity. Mend the tags, or let "
                    f"it begin one with {option('repair')}."
                )
            found.append(f"{'I' if goes_on else 'B'}-{label}")
            inside = label if place in "BIM" else None
        return found
