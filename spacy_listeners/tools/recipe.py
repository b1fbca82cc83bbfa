"""A complete training config for stock heads."""

from collections.abc import Sequence
from typing import Any

import spacy
from spacy.language import Language
from thinc.api import Config

from ..encoder.checkpoint import Checkpoint
from ..encoder.families import FAMILIES
from ..encoder.runtimes.padded import import_transformers
from ..errors import ListenersError
from ..pipeline.component import shared_encoders

ENCODER = "transformer"
HEADS_RATE = 1e-3
LONGEST_SPAN = 8
SENTENCE_MAKERS = {"parser", "senter", "sentencizer"}
STOCK_HEADS: dict[str, dict[str, Any]] = {
    "tagger": {},
    "morphologizer": {},
    "senter": {},
    "trainable_lemmatizer": {},
    "parser": {"hidden_width": 128, "maxout_pieces": 3, "use_upper": False},
    "ner": {"use_upper": False},
    "spancat": {},
    "spancat_singlelabel": {},
    "span_finder": {},
    "textcat": {},
    "textcat_multilabel": {},
    "entity_linker": {},
}
"""With what differs from spaCy's default model block."""


def make_config(
    lang: str | None, heads: Sequence[str], checkpoint: str | None, source: str | None, steps: int
) -> Config:
    """New heads share a new encoder. Added to a `source` pipeline, each has its own."""
    base = spacy.load(source) if source else spacy.blank(lang or "en")
    if source and lang not in (None, base.lang):
        raise ListenersError(f"{source} is a pipeline for {base.lang!r}. Leave out --lang.")
    heads = [name for name in heads if name != ENCODER]
    _check_heads(base, heads)
    sourced = base.component_names
    earlier = {base.get_pipe_meta(name).factory for name in base.pipe_names}
    if "entity_linker" in heads and not SENTENCE_MAKERS & {*earlier, *heads}:
        heads.insert(0, "sentencizer")

    config = _skeleton(base, steps)
    components = config["components"]
    tok2vec: dict[str, Any] = {"@architectures": "spacy-listeners.LastLayerListener.v1"}
    if source:
        _add_source(config, base, source)
    if checkpoint:
        family, width, _ = Checkpoint(checkpoint).read_outline()
        if family not in FAMILIES:
            import_transformers(family)  # So that it fails now, and not in training.
        config["paths"]["checkpoint"] = checkpoint
        encoder = {
            "@architectures": "spacy-listeners.PretrainedTransformer.v1",
            "name": "${paths.checkpoint}",
            "learn_rate_factor": _rate_factor(width),
        }
        if source:
            tok2vec = encoder | {"wrapped_listener": tok2vec | {"width": width}}
        else:
            components[ENCODER] = {"factory": "shared_encoder", "model": encoder}
    elif encoders := shared_encoders(base):
        tok2vec["upstream"], shared = encoders.popitem()
        width = shared.source.engine.snapshot.encoder.config.width
        settings = {
            "frozen": False,
            "frozen_layers": None,
            "learn_rate_factor": _rate_factor(width),
        }
        config["initialize"]["after_init"] = {
            "@callbacks": "spacy-listeners.configure.v1",
            "components": {name: dict(settings) for name in heads if name in STOCK_HEADS},
        }
    elif source:
        raise ListenersError(
            f"{source} has no shared encoder to copy. Name the pipeline from before its listeners "
            "were replaced, or set --checkpoint."
        )
    else:
        raise ListenersError(
            "Set --checkpoint to a Hub id or a folder, such as FacebookAI/roberta-base or the "
            "much faster sentence-transformers/all-MiniLM-L6-v2."
        )
    for name in heads:
        _add_head(config, name, tok2vec)
    config["nlp"]["pipeline"] = list(components)

    filled = spacy.util.load_model_from_config(Config(config), auto_fill=True).config
    filled["components"].update({name: components[name] for name in sourced})
    return filled


def _check_heads(base: Language, heads: Sequence[str]) -> None:
    for name in heads:
        if name in base.component_names:
            raise ListenersError(f"The source has a {name!r} already. Name only the heads to add.")
        if not base.has_factory(name):
            raise ListenersError(
                f"{name!r} is not a component. The stock heads are: {', '.join(STOCK_HEADS)}."
            )
    if not STOCK_HEADS.keys() & heads:
        raise ListenersError(f"Put at least one of these in --pipeline: {', '.join(STOCK_HEADS)}.")


def _skeleton(base: Language, steps: int) -> dict[str, Any]:
    return {
        "paths": {"train": None, "dev": None},
        "system": {"seed": 0, "gpu_allocator": "pytorch"},
        "nlp": {"lang": base.lang, "batch_size": 128},
        "components": {},
        "training": {
            "max_steps": steps,
            "eval_frequency": max(1, steps // 10),
            "patience": steps // 2 + 1,
            "annotating_components": [],
            "batcher": {"@batchers": "spacy.batch_by_words.v1", "size": 1000, "tolerance": 0.2},
            "optimizer": {
                "@optimizers": "Adam.v1",
                "learn_rate": {
                    "@schedules": "warmup_linear.v1",
                    "initial_rate": HEADS_RATE,
                    "warmup_steps": steps // 20,
                    # `spacy assemble` and `debug data` cannot resolve a variable here.
                    "total_steps": steps + 1,
                },
            },
        },
        "initialize": {"components": {}},
    }


def _add_source(config: dict[str, Any], base: Language, source: str) -> None:
    """All of it is frozen, and none of its scores chooses the best model."""
    path = "${paths.source}"
    config["paths"]["source"] = source
    config["nlp"].update(tokenizer=base.config.interpolate()["nlp"]["tokenizer"])
    config["nlp"].update(disabled=list(base.disabled))
    config["components"].update({name: {"source": path} for name in base.component_names})
    config["training"]["frozen_components"] = list(base.component_names)
    config["training"]["score_weights"] = dict.fromkeys(base.config["training"]["score_weights"])
    copy = {"@callbacks": "spacy.copy_from_base_model.v1", "tokenizer": path, "vocab": path}
    config["initialize"]["before_init"] = copy


def _add_head(config: dict[str, Any], name: str, tok2vec: dict[str, Any]) -> None:
    components, training = config["components"], config["training"]
    block: dict[str, Any] = {"factory": name}
    if name in STOCK_HEADS:
        block["model"] = {**STOCK_HEADS[name], "tok2vec": tok2vec}
    if name.startswith("spancat") and "span_finder" in components:
        block["suggester"] = {"@misc": "spacy.preset_spans_suggester.v1", "spans_key": "sc"}
        training["annotating_components"].append("span_finder")
    elif name.startswith("spancat"):
        suggester = "spacy.ngram_range_suggester.v1"
        block["suggester"] = {"@misc": suggester, "min_size": 1, "max_size": LONGEST_SPAN}
    elif name == "entity_linker":
        config["paths"]["kb"] = "kb"
        loader = {"@misc": "spacy.KBFromFile.v1", "kb_path": "${paths.kb}"}
        config["initialize"]["components"][name] = {"kb_loader": loader}
        training["annotating_components"] += sorted(SENTENCE_MAKERS & components.keys())
    if Language.has_factory(name):  # A score that the source has too counts again.
        for score in Language.get_factory_meta(name).default_score_weights or ():
            training.get("score_weights", {}).pop(score, None)
    components[name] = block


def _rate_factor(width: int) -> float:
    """Wider encoders need lower rates: 3e-4 for MiniLM, 8e-5 for base models, 2e-5 for large."""
    return 0.3 if width <= 384 else 0.08 if width <= 768 else 0.02
