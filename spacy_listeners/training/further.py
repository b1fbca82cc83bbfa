"""The registered functions with which `init --source` trains a head further."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..heads.further import extend_heads
from .rehearsal import Rehearsal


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
