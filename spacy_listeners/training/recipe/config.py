"""A complete training config for some heads."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import spacy
from spacy.language import Language
from thinc.api import Config

from ...encoder.checkpoint import Checkpoint
from ...errors import ListenersError, ListenersWarning
from ...heads.kinds import PACES, SPANS_KEY, STOCK, Kind, kind_of, kinds_by_name
from ...io.options import ReadOptions
from ...listeners.component import shared_encoders
from ...words.factory import LEARNED
from ..corpora import READER, GoldCorpus
from .checkpoints import default_checkpoint, read_vocabulary, trimmed_size
from .encoders import COPIES, ENCODER, add_copies, add_encoder, fit_encoder, shorten_context
from .further import HELD_STEPS, Further, add_further, counterpart, further_pace, plan_further
from .language import blank_for, choose_tokenizer, sample_texts
from .schedule import fit_schedule
from .survey import Survey, survey_corpus

SPAN_SIZES = 8, 32
"""A span categorizer sees spans as long as the corpus's longest, within these numbers of tokens."""
DEFAULT_HEADS = ("tagger", "parser", "ner")
DEFAULT_STEPS, DEFAULT_WORDS = 2000, 1_000_000
"""The heads, the steps and the assumed corpus size of a config that is written without --train."""


def make_config(
    *,
    lang: str | None,
    heads: Sequence[str] | None,
    checkpoint: str | None,
    source: str | None,
    steps: int | None,
    train: Path | None,
    dev: Path | None,
    options: ReadOptions,
    copy: str | None,
    stock_heads: bool,
    texts: Path | None,
    whole_vocabulary: bool,
    show: Callable[[str], None],
) -> tuple[Config, list[Further]]:
    """The config, and those heads of the `source` pipeline that it trains further.

    Without a source, the heads share a new encoder. A head added to a source gets its own.
    If `lang`, `heads`, `checkpoint` or `steps` is `None`, it follows from the `train` corpus.
    `show` gets a line for each thing that was inferred.
    """
    _check_origin(checkpoint, source, copy)
    samples = sample_texts(train, options) if train and (checkpoint or not source) else []
    base, is_mixed = (spacy.load(source), False) if source else blank_for(samples, lang, show)
    if source and lang not in (None, base.lang):
        raise ListenersError(f"{source} is a pipeline for {base.lang!r}. Leave out --lang.")
    for encoder in () if checkpoint else shared_encoders(base).values():
        encoder.engine.check_trainable()
    if not checkpoint and not source:
        checkpoint = default_checkpoint(str(base.lang))
        show(f"The encoder is {checkpoint}. --checkpoint sets another")
    splitter = read_vocabulary(checkpoint, samples, str(base.lang), show) if checkpoint else None
    trim_to = splitter and not (source or whole_vocabulary) and trimmed_size(splitter, show)
    survey = survey_corpus(train, base, options, show) if train else None
    if dev:
        survey_corpus(dev, base, options, show)  # Report a faulty file before training does.
    known = kinds_by_name(stock=stock_heads)
    if heads is None:
        heads = _heads_for(survey, base) if survey else DEFAULT_HEADS
    elif survey and source and not checkpoint:
        # spaCy's names, such as "ner", stand for a task. "entity_tagger" asks for a new head.
        tasks = {kind.name for kind in STOCK}
        heads = [name in tasks and counterpart(base, name, survey) or name for name in heads]
    further = _further(base, heads, train, options, checkpoint, copy)
    heads = _complete_heads(base, heads, known, may_be_empty=bool(further))
    kinds = {name: known[name] for name in heads if name in known}
    trained = kinds | {each.name: each.kind for each in further}
    pace = max((kind.pace for kind in trained.values()), key=PACES.index)
    pace = pace if kinds else further_pace(pace)
    if not kinds and all(each.is_held for each in further):
        steps = steps or HELD_STEPS
    classifies = any(kind.reads_documents for kind in trained.values())
    steps = steps or (None if survey else DEFAULT_STEPS)
    schedule = fit_schedule(pace, survey or Survey(n_words=DEFAULT_WORDS), classifies, steps)

    config: dict[str, Any] = {
        "paths": {"train": train and str(train), "dev": dev and str(dev)},
        "system": {"seed": 0, "gpu_allocator": "pytorch"},
        "nlp": {"lang": base.lang, "batch_size": 128},
        "components": {},
        "corpora": _corpora(options),
        "training": schedule.to_config() | {"annotating_components": []},
        "initialize": {"components": {}},
    }
    components = config["components"]
    if source:
        _add_source(config, base, source)
    learns = bool(survey and not source and choose_tokenizer(base, survey.docs, is_mixed, show))
    tokenizer = LEARNED if learns else base.config.interpolate()["nlp"]["tokenizer"]
    config["nlp"]["tokenizer"] = tokenizer
    if tokenizer == LEARNED:  # Without a corpus to judge by, the tokenizer learns what it can.
        config["initialize"]["tokenizer"] = {"learn": learns or not (survey or source)}
    for name in heads:
        _add_head(config, name, kinds.get(name), survey.longest_span if survey else 0)
    if "entity_linker" in heads:
        config["training"]["annotating_components"] += _sentence_makers(base, heads, known)
    if checkpoint:
        outline = Checkpoint(checkpoint).read_outline()
        block = fit_encoder(checkpoint, outline, splitter, kinds.values(), schedule, show)
        if survey and not source and not classifies:
            block |= shorten_context(config, kinds.values(), survey, outline.max_window, show)
        config["paths"]["checkpoint"] = checkpoint
        add_encoder(config, list(kinds), block, outline.width, shared=not source)
        if trim_to:
            _add_trimming(config, trim_to, texts)
    elif kinds:
        add_copies(config, list(kinds), base, pace, copy)
    if further:
        add_further(config, base, further, copy, pace, texts)
    for name, kind in trained.items():
        if survey and kind.needs not in survey.annotations:
            message = f"The corpus has no annotation for {name!r}. Take it out of --pipeline."
            warnings.warn(message, ListenersWarning, stacklevel=1)
    if texts and not (trim_to or further):
        show("--texts is not used, since no vocabulary is trimmed and no head is trained further")
    config["nlp"]["pipeline"] = _order(config["components"], kinds, base)

    filled = spacy.util.load_model_from_config(Config(config), auto_fill=True).config
    filled["components"].update({name: components[name] for name in base.component_names})
    return filled, further


def _check_origin(checkpoint: str | None, source: str | None, copy: str | None) -> None:
    if copy not in (None, *COPIES):
        raise ListenersError(f"--copy is {copy!r}. Write one of: {', '.join(COPIES)}.")
    if copy and (checkpoint or not source):
        raise ListenersError(
            "--copy is for a copy of the encoder in --source. Leave out --checkpoint, or --copy."
        )


def _corpora(options: ReadOptions) -> dict[str, Any]:
    """The `[corpora]` block. Its two readers share nothing, so a user can replace either."""
    both = {"@readers": READER, "train": "${paths.train}", "dev": "${paths.dev}"}
    return {part: both | {"part": part} | asdict(options) for part in ("train", "dev")}


def _heads_for(survey: Survey, base: Language) -> list[str]:
    """The heads for the corpus's annotation that the source lacks, or else the source's own."""
    old = {name: counterpart(base, name, survey) for name in survey.heads()}
    heads = [name for name in old if not old[name]] or list(filter(None, old.values()))
    if not heads:
        raise ListenersError(
            "The corpus has no annotation for a head. It needs tags, morphology, lemmas, "
            f"a parse, entities, `spans[{SPANS_KEY!r}]`, `cats` or sentence starts. For any "
            "other, name the heads with --pipeline."
        )
    return heads


def _further(
    base: Language,
    heads: Sequence[str],
    train: Path | None,
    options: ReadOptions,
    checkpoint: str | None,
    copy: str | None,
) -> list[Further]:
    """A plan for each of the heads that the source has already."""
    if not (names := [name for name in heads if name in base.component_names and name != ENCODER]):
        return []
    if checkpoint or not train:
        raise ListenersError(
            f"The source has a {names[0]!r} already. To train it further, give its corpus with "
            "--train, and no --checkpoint. Or name only the heads to add, with --pipeline."
        )
    examples = list(GoldCorpus(train, options)(base))
    return [plan_further(base, name, examples, copy) for name in names]


def _complete_heads(
    base: Language, names: Sequence[str], known: dict[str, Kind], may_be_empty: bool
) -> list[str]:
    """The components to add, checked, with a sentencizer if an entity linker needs one."""
    heads = [name for name in names if name not in (ENCODER, *base.component_names)]
    for name in heads:
        if name not in known and not base.has_factory(name):
            raise ListenersError(f"{name!r} is not a component. The heads are: {', '.join(known)}.")
    if not known.keys() & heads and not may_be_empty:
        raise ListenersError(f"Put at least one of these in --pipeline: {', '.join(known)}.")
    if "entity_linker" in heads and not _sentence_makers(base, heads, known):
        heads.insert(0, "sentencizer")
    return heads


def _sentence_makers(base: Language, heads: Sequence[str], known: dict[str, Kind]) -> list[str]:
    """The components that set sentence starts, among the source's and the new ones."""
    kinds = {name: kind_of(base, name) for name in base.pipe_names}
    kinds |= {name: known.get(name) for name in heads}
    return [n for n, kind in kinds.items() if n == "sentencizer" or (kind and kind.sets_sentences)]


def _add_source(config: dict[str, Any], base: Language, source: str) -> None:
    """Source every component, frozen, and keep their scores from choosing `model-best`."""
    path = "${paths.source}"
    config["paths"]["source"] = source
    config["nlp"].update(disabled=list(base.disabled))
    config["components"].update({name: {"source": path} for name in base.component_names})
    config["training"]["frozen_components"] = list(base.component_names)
    config["training"]["score_weights"] = dict.fromkeys(base.config["training"]["score_weights"])
    copy = {"@callbacks": "spacy.copy_from_base_model.v1", "tokenizer": path, "vocab": path}
    config["initialize"]["before_init"] = copy


def _add_trimming(config: dict[str, Any], size: int, texts: Path | None) -> None:
    """Have the shared encoder keep `size` pieces, among them those of the raw `texts`."""
    config["components"][ENCODER]["model"]["trim_to"] = size
    if texts:
        config["paths"]["texts"] = str(texts)
        reader = {"@readers": "spacy-listeners.Texts.v1", "path": "${paths.texts}"}
        config["initialize"]["components"][ENCODER] = {"texts": reader}


def _add_head(config: dict[str, Any], name: str, kind: Kind | None, longest_span: int) -> None:
    """Add a component's block. `kind` is `None` for one that is no head, such as a ruler."""
    components, training = config["components"], config["training"]
    block: dict[str, Any] = kind.block() if kind else {"factory": name}
    if block["factory"] == "textcat":
        block["scorer"] = {"@scorers": "spacy-listeners.textcat_scorer.v1"}
    elif block["factory"] in ("parser", "beam_parser"):
        block["min_action_freq"] = 1  # By default spaCy calls every rare relation "dep".
    elif name.startswith("spancat") and "span_finder" in components:
        block["suggester"] = {"@misc": "spacy.preset_spans_suggester.v1", "spans_key": SPANS_KEY}
        training["annotating_components"].append("span_finder")
    elif name.startswith("spancat"):
        suggester = "spacy.ngram_range_suggester.v1"
        size = sorted([*SPAN_SIZES, longest_span])[1]
        block["suggester"] = {"@misc": suggester, "min_size": 1, "max_size": size}
    elif name == "entity_linker":
        config["paths"]["kb"] = "kb"
        loader = {"@misc": "spacy.KBFromFile.v1", "kb_path": "${paths.kb}"}
        config["initialize"]["components"][name] = {"kb_loader": loader}
    # `_add_source` turned off the source's scores. Turn on again those that this head gives too.
    if Language.has_factory(block["factory"]):
        for score in Language.get_factory_meta(block["factory"]).default_score_weights or ():
            training.get("score_weights", {}).pop(score, None)
    components[name] = block


def _order(components: dict[str, Any], kinds: dict[str, Kind], base: Language) -> list[str]:
    """The components' names, in the order in which they run.

    New heads go before a source's component that merges tokens, so that nothing is encoded twice.
    Heads that set or read spans stay after it, because spaCy cannot move spans in a merge.
    """
    names = list(components)
    early = [n for n, kind in kinds.items() if kind.needs != "spans" and n != "entity_linker"]
    merging = [name for name in base.component_names if base.get_pipe_meta(name).retokenizes]
    place = names.index(merging[0]) if merging else len(names)
    moved = [name for name in names[place + 1 :] if name in early]
    return [*names[:place], *moved, *(name for name in names[place:] if name not in moved)]
