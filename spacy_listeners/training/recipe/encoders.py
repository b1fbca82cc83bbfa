"""The part of a training config that gives its heads an encoder: a new one, or copies."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from spacy.language import Language

from ...encoder.checkpoint import Outline
from ...encoder.config import EncoderConfig
from ...encoder.families import FAMILIES
from ...encoder.pieces.splitter import Splitter
from ...errors import ListenersError
from ...heads.kinds import SMALL_DEPTH, SMALL_WIDTH, Kind, Pace
from ...listeners.component import shared_encoders
from .checkpoints import MULTILINGUAL
from .schedule import Schedule
from .survey import Survey

ENCODER = "transformer"
COPIES = ("frozen", "top1", "top2", "lora", "full")
"""How much of its copy of a source's encoder a new head trains."""
DEFAULT_COPY = "top1"
LORA_RANK = 8
TOP_RATE, EMBEDDINGS_SHARE = 7e-4, 0.26
"""Under a parser: the peak rate of a small encoder's top layer, and its embeddings' share of it."""
PARSER_LAYERS = {MULTILINGUAL: 6}
"""How many layers a parser keeps, of checkpoints whose top layers were tuned away from syntax."""
SMALL_TREEBANK = 100_000
"""The most words of a treebank that is trained on short passages."""
WINDOW_PER_WORD, SHORTEST_WINDOW, LONGEST_WINDOW = 6, 64, 256
"""Its window's pieces for each word of a mean sentence, which is room for about four sentences."""
WORDS_PER_SECOND = 700
"""How fast one CPU core trains an encoder of the small width and depth, roughly."""


def fit_encoder(
    checkpoint: str,
    outline: Outline,
    splitter: Splitter | None,
    kinds: Collection[Kind],
    schedule: Schedule,
    show: Callable[[str], None],
) -> dict[str, Any]:
    """The block of a checkpoint's encoder, with the settings that suit these kinds of head."""
    family, width, n_layers, _ = outline
    parses = any(kind.factory == "graph_parser" for kind in kinds)
    finds_entities = any(kind.needs == "ents" for kind in kinds)
    n_kept = PARSER_LAYERS.get(checkpoint) if parses else None
    if n_kept:
        show(f"The encoder keeps its lowest {n_kept} of {n_layers} layers, which parse best")
        n_layers = n_kept
    show(_describe_time(width, n_layers, schedule))
    encoder = {
        "@architectures": "spacy-listeners.PretrainedTransformer.v1",
        "name": "${paths.checkpoint}",
        "n_layers": n_kept,
        "cues": bool(finds_entities and splitter and suits_cues(family, splitter, kinds)),
        "learn_rate_factor": schedule.pace.rate_factor(width, n_layers),
        "piece_dropout": schedule.piece_dropout,
    }
    if encoder["cues"]:
        show("The encoder is uncased, so it also gets cues for capitals and whitespace")
    if parses and width <= SMALL_WIDTH:
        # A parser needs a small encoder to learn much, and most of all in its upper layers.
        pace = replace(schedule.pace, encoder_rate=TOP_RATE)
        encoder["learn_rate_factor"] = pace.rate_factor(width, n_layers)
        encoder["layer_decay"] = round(EMBEDDINGS_SHARE ** (1 / n_layers), 2)
        if not schedule.piece_dropout:  # Dropout only slows a run that is too short to overfit.
            encoder["dropout"] = 0.0
    return encoder


def suits_cues(family: str, splitter: Splitter, kinds: Collection[Kind]) -> bool:
    """Whether an encoder is uncased and can take cues, and no head of these could be exported."""
    exports = any(kind.exports_with for kind in kinds)
    return family in FAMILIES and splitter.is_uncased and not exports


def shorten_context(
    config: dict[str, Any],
    kinds: Collection[Kind],
    survey: Survey,
    max_window: int,
    show: Callable[[str], None],
) -> dict[str, int]:
    """The encoder's short window, if the corpus cannot teach it to ignore many other sentences.

    For a small treebank, this also has the config's corpus cut into short passages.
    """
    needs = {kind.needs for kind in kinds}
    if "dep" in needs and 0 < survey.n_treebank_words <= SMALL_TREEBANK:
        config["corpora"]["train"]["passages"] = True
        per_sentence = survey.n_treebank_words / survey.n_treebank_sentences
        window, why = 16 * round(WINDOW_PER_WORD * per_sentence / 16), "The treebank is small"
    elif "ents" in needs and survey.n_entity_sentence_words > survey.n_words / 2:
        window, why = SHORTEST_WINDOW, "The corpus has single sentences"
    else:
        return {}
    window = min(max(window, SHORTEST_WINDOW), LONGEST_WINDOW, max_window)
    show(f"{why}, so the encoder reads a text in short windows, of {window} pieces")
    return {"window": window, "overlap": 3 * window // 8}


def add_encoder(
    config: dict[str, Any], heads: Sequence[str], encoder: dict[str, Any], width: int, shared: bool
) -> None:
    """Put an encoder's block before all the heads, or inside each of them."""
    if shared:
        block = {"factory": "shared_encoder", "model": encoder}
        config["components"] = {ENCODER: block, **config["components"]}
        return
    for name in heads:
        model = config["components"][name]["model"]
        model["tok2vec"] = encoder | {"wrapped_listener": model["tok2vec"] | {"width": width}}


def _describe_time(width: int, n_layers: int, schedule: Schedule) -> str:
    """A line with an estimate of the training time, from the size of the encoder's layers."""
    work = (width / SMALL_WIDTH) ** 2 * n_layers / SMALL_DEPTH
    minutes = schedule.steps * schedule.batch_words * work / WORDS_PER_SECOND / 60
    time = f"{minutes:.0f} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
    time = time if minutes >= 1.5 else "a minute"
    return f"Expect roughly {time} of training on one CPU core, and less on several or on a GPU"


def add_copies(
    config: dict[str, Any], heads: Sequence[str], base: Language, pace: Pace, copy: str | None
) -> None:
    """Add a callback that gives each head a copy of the source's last shared encoder."""
    encoders = shared_encoders(base)
    if not encoders:
        raise ListenersError(
            f"{config['paths']['source']} has no shared encoder to copy. Name the pipeline from "
            "before its listeners were replaced, or set --checkpoint."
        )
    upstream, shared = encoders.popitem()
    settings = copy_settings(copy, shared.engine.snapshot.encoder.config, pace)
    for name in heads:
        config["components"][name]["model"]["tok2vec"]["upstream"] = upstream
    config["initialize"]["after_init"] = {
        "@callbacks": "spacy-listeners.configure.v1",
        "components": {name: dict(settings) for name in heads},
    }


def copy_settings(copy: str | None, encoder: EncoderConfig, pace: Pace) -> dict[str, Any]:
    """The encoder settings for one of `COPIES`, or for the default that fits this encoder."""
    n_top_layers = {"top1": 1, "top2": 2}.get(copy or DEFAULT_COPY)
    if n_top_layers and encoder.n_groups != encoder.n_layers:
        if copy:
            raise ListenersError(
                "The source's layers share their weights, so the top ones cannot learn alone. "
                "Write --copy lora or --copy full."
            )
        return copy_settings("full", encoder, pace)
    copy = copy or DEFAULT_COPY
    settings: dict[str, Any] = {
        "frozen": copy == "frozen",
        "frozen_layers": n_top_layers and max(0, encoder.n_layers - n_top_layers),
        "learn_rate_factor": pace.rate_factor(encoder.width, encoder.n_layers, lora=copy == "lora"),
    }
    if copy == "lora":
        settings["lora_rank"] = LORA_RANK
    if copy != "full":
        settings["frozen_dropout"] = False
    return settings
