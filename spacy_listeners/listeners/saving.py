"""Preparing a pipeline to be saved or loaded, so that each head keeps its encoder's weights."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import Any

from spacy.language import Language
from spacy.util import dot_to_object, set_dot_to_object
from thinc.api import Config

from ..engine.finite import DIVERGED, is_finite
from ..errors import ListenersError
from .blocks import build, encoder_block, inline_variables, listener_blocks, our_blocks
from .layers.find import Listener, listeners_of, listening
from .layers.transformer import engines_in, nodes_of
from .replace import swap, wrap_block, wrapped_copy
from .wiring import encoders_before, is_apart, named_by, wire

TRANSFORMERS_EXTRA = "spacy-listeners[transformers]"
WITHOUT_COPY = (
    "It needs such a copy, because its encoder has been trained without it or is gone, so nothing "
    "was saved. To save this pipeline, update the component once with the encoder, or remove it."
)


@contextmanager
def as_saved(nlp: Language, exclude: Collection[str] = ()) -> Iterator[None]:
    """Within this block, the config alone builds a pipeline in which each head has its weights.

    For that, a head that holds a copy becomes a replaced head. After the block it holds again.
    """
    _check_parameters(nlp, exclude)
    wire(nlp)
    whole = nlp.config.interpolate()
    with ExitStack() as undo:
        for name, head in nlp.components:
            if name in exclude:
                continue
            try:
                blocks = listener_blocks(nlp, name, whole)
            except ListenersError as error:
                if any(is_apart(nlp, name, each.link) for each in listening(head)):
                    raise ListenersError(f"{error} {WITHOUT_COPY}") from None
                continue
            for listener, path, block in blocks:
                if is_apart(nlp, name, listener.link):
                    listener.link.announce_copy()
                    listener = Listener(listener.layer, wrapped_copy(listener.layer))
                    swap(head, listener.layer, listener.outer)
                    undo.callback(swap, head, listener.outer, listener.layer)
                if (current := _current_block(nlp, name, listener, block)) != block:
                    inline_variables(nlp, name)
                    config = nlp.get_pipe_config(name)
                    undo.callback(set_dot_to_object, config, path, dot_to_object(config, path))
                    set_dot_to_object(config, path, current)
        yield


def _current_block(nlp: Language, head: str, listener: Listener, block: Any) -> dict[str, Any]:
    """The config block that builds the listener as it is now, and links it to the same encoder."""
    if listener.owns_engine and listener.engine and "wrapped_listener" not in block:
        return wrap_block(encoder_block(listener.engine.settings), block)
    shared, encoders = listener.link.shared, encoders_before(nlp, head)
    if shared and shared in encoders.values():
        is_unambiguous = named_by(nlp, block.get("upstream", "*"), encoders) == [shared.name]
        if not (listener.owns_engine or is_unambiguous):
            return {**block, "upstream": shared.name}
    return block


@contextmanager
def loading(nlp: Language, saved: Config, exclude: Collection[str]) -> Iterator[None]:
    """Wraps spaCy's loading of a pipeline that was saved with this config."""
    _rebuild_heads(nlp, saved, exclude)
    # While a ruler loads its patterns, it runs the components before it. A disabled ruler doesn't
    # find its place, and would also run the later ones, which have no weights yet.
    rulers = [name for name in nlp.disabled if getattr(nlp.get_pipe(name), "nlp", None) is nlp]
    with ExitStack() as undo:
        for name in rulers:
            nlp.enable_pipe(name)
            undo.callback(nlp.disable_pipe, name)
        yield
    _check_parameters(nlp, exclude)
    state_requirements(nlp)


def _rebuild_heads(nlp: Language, saved: Config, exclude: Collection[str]) -> None:
    """Build anew each head that was saved with its own encoder and has none, or the reverse."""

    def differing(config: Config) -> list[str]:
        blocks = config.get("components", {})
        return [
            name
            for name, head in nlp.components
            if name in blocks and name not in exclude and (listeners := listeners_of(head))
            if _n_wrappers(blocks[name]) != sum(each.owns_engine for each in listeners)
        ]

    # A config variable can hide a wrapper. Interpolating is slow, so it is done only when in doubt.
    if differing(saved):
        saved = saved.interpolate()
        for name in differing(saved):
            head: Any = nlp.get_pipe(name)
            for listener in listening(head):
                listener.link.attach(None)
            head.model = build(saved["components"][name]["model"])
            nlp.get_pipe_config(name)["model"] = saved["components"][name]["model"]


def _n_wrappers(config: Mapping[str, Any]) -> int:
    blocks = our_blocks(config, "Transformer")
    return sum(bool(block.get("wrapped_listener")) for _, block in blocks)


def _check_parameters(nlp: Language, exclude: Collection[str]) -> None:
    """Refuse to save or load a head whose own parameters have NaN or infinite values."""
    for name, pipe in nlp.components:
        nodes = nodes_of(pipe) if name not in exclude and listeners_of(pipe) else []
        if not is_finite(*(n.get_param(p) for n in nodes for p in n.param_names if n.has_param(p))):
            raise ListenersError(
                f"The parameters of {name!r} are not finite, so it can be neither saved nor "
                f"loaded. {DIVERGED} To keep the other components, exclude this one."
            )


def state_requirements(nlp: Language) -> None:
    """If an encoder runs through `transformers`, tell `spacy package` so, in the meta."""
    engines = [engine for _, pipe in nlp.components for engine in engines_in(pipe)]
    configs = [engine.snapshot.encoder.config for engine in engines if engine.has_weights]
    stated = nlp.meta.get("requirements", [])
    wanted = [line for line in stated if not line.startswith(TRANSFORMERS_EXTRA)]
    if any(config.backend != "packed" for config in configs):
        wanted.append(f"{TRANSFORMERS_EXTRA}>={version('spacy-listeners')}")
    if wanted != stated:
        nlp.meta["requirements"] = wanted
