"""The part of a training config that gives its heads an encoder: a new one, or copies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from spacy.language import Language

from ...encoder.checkpoint import Checkpoint
from ...encoder.config import EncoderConfig
from ...errors import ListenersError
from ...heads.kinds import SMALL_DEPTH, SMALL_WIDTH, Pace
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


def add_encoder(
    config: dict[str, Any],
    heads: Sequence[str],
    checkpoint: str,
    schedule: Schedule,
    shared: bool,
    show: Callable[[str], None],
) -> None:
    """Put a checkpoint's encoder before all the heads, or one inside each of them."""
    _, width, n_layers, _ = Checkpoint(checkpoint).read_outline()
    config["paths"]["checkpoint"] = checkpoint
    parses = any(config["components"][name]["factory"] == "graph_parser" for name in heads)
    n_kept = PARSER_LAYERS.get(checkpoint) if parses else None
    if n_kept:
        show(f"The encoder keeps its lowest {n_kept} of {n_layers} layers, which parse best")
        n_layers = n_kept
    show(_describe_time(width, n_layers, schedule))
    encoder = {
        "@architectures": "spacy-listeners.PretrainedTransformer.v1",
        "name": "${paths.checkpoint}",
        "n_layers": n_kept,
        "learn_rate_factor": schedule.pace.rate_factor(width, n_layers),
        "piece_dropout": schedule.piece_dropout,
    }
    if parses and width <= SMALL_WIDTH:
        # A parser needs a small encoder to learn much, and most of all in its upper layers.
        pace = replace(schedule.pace, encoder_rate=TOP_RATE)
        encoder["learn_rate_factor"] = pace.rate_factor(width, n_layers)
        encoder["layer_decay"] = round(EMBEDDINGS_SHARE ** (1 / n_layers), 2)
        if not schedule.piece_dropout:  # Dropout only slows a run that is too short to overfit.
            encoder["dropout"] = 0.0
    if shared:
        block = {"factory": "shared_encoder", "model": encoder}
        config["components"] = {ENCODER: block, **config["components"]}
        return
    for name in heads:
        model = config["components"][name]["model"]
        model["tok2vec"] = encoder | {"wrapped_listener": model["tok2vec"] | {"width": width}}


def shorten_context(
    config: dict[str, Any], checkpoint: str, survey: Survey, show: Callable[[str], None]
) -> None:
    """For a small treebank, train on short passages, and read text in windows of that size."""
    if not 0 < survey.n_treebank_words <= SMALL_TREEBANK:
        return
    per_sentence = survey.n_treebank_words / survey.n_treebank_sentences
    window = max(SHORTEST_WINDOW, 16 * round(WINDOW_PER_WORD * per_sentence / 16))
    window = min(window, LONGEST_WINDOW, Checkpoint(checkpoint).read_outline()[3])
    config["components"][ENCODER]["model"] |= {"window": window, "overlap": 3 * window // 8}
    config["corpora"]["train"]["passages"] = True
    show(f"The treebank is small, so the encoder reads only {window} pieces at a time")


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
