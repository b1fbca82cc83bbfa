"""Turning the copies that heads hold into encoders of their own, to save or to train them."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from spacy.language import Language
from spacy.util import dot_to_object, set_dot_to_object
from thinc.api import Config

from ..errors import ListenersError, ListenersWarning
from .blocks import build, encoder_block, inline_variables, listener_blocks, our_blocks
from .layers.find import Listener, listeners_of, listening
from .replace import replace_these, swap, wrap_block, wrapped_copy
from .wiring import is_apart, named_by, sources_before, wire


def give_encoders_to_learners(nlp: Language, exclude: Collection[str]) -> None:
    """Replace the listeners of heads that are to train, and have no shared encoder to join."""
    for name, head in nlp.pipeline:
        for listener in listening(head) if name not in exclude else ():
            link = listener.link
            can_join = link.wiring.source in sources_before(nlp, name).values()
            if not can_join and is_apart(nlp, name, link):
                link.announce_copy()
                replace_these(nlp, name, [listener], {})


@contextmanager
def as_saved(nlp: Language, exclude: Collection[str] = ()) -> Iterator[None]:
    """Within this block, the config alone builds a pipeline in which each head has its weights.

    So a head that holds a copy is a replaced head. Afterwards it listens again, and can rejoin.
    """
    for source in sources_before(nlp, None).values():
        source.engine.contents()  # A step that the encoder still owes may leave a head behind.
    wire(nlp)
    configs = nlp.config.interpolate()["components"]
    with ExitStack() as undo:
        for name, head in nlp.components:
            try:
                blocks = listener_blocks(name, head, configs[name]) if name not in exclude else []
            except ListenersError as error:
                if any(is_apart(nlp, name, each.link) for each in listening(head)):
                    warnings.warn(f"{error} It is saved without one.", ListenersWarning, 2)
                continue
            for listener, path, block in blocks:
                if not listener.owns_engine and is_apart(nlp, name, listener.link):
                    listener.link.announce_copy()
                    listener = Listener(listener.layer, wrapped_copy(listener.layer))
                    swap(head, listener.layer, listener.outer)
                    undo.callback(swap, head, listener.outer, listener.layer)
                if (true := _true_block(nlp, name, listener, block)) != block:
                    inline_variables(nlp, name)
                    config = nlp.get_pipe_config(name)
                    undo.callback(set_dot_to_object, config, path, dot_to_object(config, path))
                    set_dot_to_object(config, path, true)
        yield


def _true_block(nlp: Language, head: str, listener: Listener, block: Any) -> dict[str, Any]:
    """The block that builds the listener as it is, and finds its encoder."""
    if listener.owns_engine and listener.engine and "wrapped_listener" not in block:
        return wrap_block(encoder_block(listener.engine.settings), block)
    if source := listener.link.wiring.source:
        sources = sources_before(nlp, head)
        is_clear = named_by(nlp, block.get("upstream", "*"), sources) == [source.name]
        if not listener.owns_engine and source in sources.values() and not is_clear:
            return {**block, "upstream": source.name}
    return block


def prepare_to_load(nlp: Language, saved: Config, exclude: Collection[str]) -> None:
    """Build anew each head that was saved with an own encoder and has none, or the reverse."""

    def differing(config: Config) -> list[str]:
        blocks = config.get("components", {})
        return [
            name
            for name, head in nlp.components
            if name in blocks and name not in exclude and (listeners := listeners_of(head))
            if _n_wrappers(blocks[name]) != sum(each.owns_engine for each in listeners)
        ]

    if differing(saved):  # A variable can hide a wrapper, but interpolating takes time.
        saved = saved.interpolate()
        for name in differing(saved):
            head: Any = nlp.get_pipe(name)
            for listener in listening(head):
                listener.link.attach(None)
            head.model = build(saved["components"][name]["model"])
            nlp.get_pipe_config(name)["model"] = saved["components"][name]["model"]


def _n_wrappers(config: Mapping[str, Any]) -> int:
    return sum(
        bool(block.get("wrapped_listener")) for _, block in our_blocks(config, "Transformer")
    )
