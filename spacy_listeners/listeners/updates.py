"""What a pipeline does around spaCy's own training calls."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from spacy.language import Language
from spacy.pipeline import SentenceRecognizer, SpanCategorizer, SpanFinder, TextCategorizer
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import load_meta
from thinc.api import Config, Optimizer

from ..files import find_pipeline
from .layers.find import listeners_of, listening
from .layers.link import Link
from .layers.transformer import engines_in
from .replace import give_encoders_to_learners
from .wiring import encoders_before, wire

LONGEST_WARM_UP = 1_000_000
SPAN_KEYS = "spacy-listeners.span_keys"
"""A key of a gold document's `user_data`: the span groups that its file is annotated for.

The corpus reader sets it, because spaCy cannot mark spans as missing.
"""
Scores = dict[str, dict[str, Any]]
"""For each sourced component that has not learned since: the `performance` of its source."""


@contextmanager
def updating(nlp: Language, exclude: Collection[str], losses: dict[str, float]) -> Iterator[None]:
    """Wraps one call of `nlp.update`, which adds to `losses`."""
    wire(nlp)
    give_encoders_to_learners(nlp, exclude)
    running = {name: pipe for name, pipe in nlp.pipeline if name not in exclude}
    links = {each.link for pipe in running.values() for each in listening(pipe)}
    engines = encoders_before(nlp, None).values()
    for reader in (reader for engine in engines for reader in engine.readers):
        if isinstance(reader, Link):
            reader.is_left_out = reader not in links
    for pipe in running.values():
        # `resume_training` copies a head's model, whose copy of the encoder would waste memory.
        for each in listening(getattr(pipe, "_rehearsal_model", None)):
            each.link.drop_copy()
    before = dict(losses)
    try:
        with _skipping_unannotated(nlp):
            yield
    finally:
        for engine in engines:
            engine.end_batch()  # It is still open if a head has sent no gradient, or has failed.
    for name, pipe in running.items():
        # spaCy cannot save a NaN loss in the meta. Our components skip such a step, and warn.
        if not math.isfinite(losses.get(name, 0)) and (listeners_of(pipe) or engines_in(pipe)):
            losses[name] = before.get(name, 0.0)


def at_working_rate(create: Callable[[], Optimizer]) -> Optimizer:
    """The config's optimizer, at the peak of its warm-up if that starts at zero.

    `nlp.update` doesn't step schedules, so in a plain loop the rate would stay at zero. A loop that
    does step them gets the schedule's rates from its second step on.
    """
    optimizer = create()
    if isinstance(optimizer, Optimizer) and optimizer.learn_rate == 0:
        probe = create()
        for _ in range(LONGEST_WARM_UP):
            probe.step_schedules()
            if probe.learn_rate <= optimizer.learn_rate:
                break
            optimizer.learn_rate = probe.learn_rate
    return optimizer


def evaluate_before_stopping(nlp: Language, config: Config) -> None:
    """Change the config so that training doesn't end before its first evaluation after step 0.

    spaCy saves `model-best` only when it evaluates, so that would be the untrained pipeline.
    """
    stated = config["training"]
    if 0 < stated["max_steps"] < stated["eval_frequency"]:
        nlp.config["training"]["eval_frequency"] = stated["eval_frequency"] = stated["max_steps"]
    if 0 < stated["patience"] <= stated["eval_frequency"]:
        nlp.config["training"]["patience"] = stated["eval_frequency"] + 1


@contextmanager
def _skipping_unannotated(nlp: Language) -> Iterator[None]:
    """Within the block, spaCy's own heads learn only from examples that are annotated for them.

    Otherwise a `textcat` would learn that a text has no category, and a `senter` that only its
    first token starts a sentence. spaCy gives all heads one list, so their `update` is wrapped.
    """
    tests = {
        pipe: test
        for _, pipe in nlp.pipeline
        if (test := _test(pipe)) and "update" not in vars(pipe)
    }
    for head, test in tests.items():
        vars(head)["update"] = partial(_update, head, test)
    try:
        yield
    finally:
        for head in tests:
            del vars(head)["update"]


def _test(head: Any) -> Callable[[Doc], bool] | None:
    """A test of whether a gold document is annotated for the head, or `None` to pass all."""
    if isinstance(head, SpanCategorizer | SpanFinder):
        key = head.cfg["spans_key"]
        return lambda gold: key in gold.user_data.get(SPAN_KEYS, [key])
    if isinstance(head, TextCategorizer) and listeners_of(head):
        return lambda gold: bool(gold.cats)
    if isinstance(head, SentenceRecognizer) and listeners_of(head):
        return lambda gold: len(gold) > 1 and gold.has_annotation("SENT_START")
    return None


def _update(head: Any, test: Callable, examples: Iterable[Example], **options: Any) -> Any:
    options["losses"].setdefault(head.name, 0.0)  # spaCy's logger needs one for each head.
    meant = [each for each in examples if test(each.reference)]
    return type(head).update(head, meant, **options) if meant else options["losses"]


def base_model_scores(config: Config) -> Scores:
    """The scores of the frozen components, if the config has a base model as `init --source` sets.

    `Host.get_pipe` doesn't see them being sourced if the base model has no component of ours.
    """
    callback = config["initialize"].get("before_init") or {}
    if callback.get("@callbacks") != "spacy.copy_from_base_model.v1" or not callback.get("vocab"):
        return {}
    meta = load_meta(find_pipeline(callback["vocab"]) / "meta.json")
    frozen = set(config["training"]["frozen_components"]) & set(meta.get("components", ()))
    return dict.fromkeys(frozen, meta.get("performance", {}))


def restore_scores(nlp: Language, sourced: Scores) -> None:
    """Put sourced components' scores back in the meta, where the corpus could not measure them."""
    performance = nlp.meta.get("performance")
    if not (performance and sourced):
        return
    weights = nlp.config["training"]["score_weights"]
    keys = {n: set(nlp.get_pipe_meta(n).default_score_weights or ()) for n in nlp.component_names}
    taken = set().union(*(each for name, each in keys.items() if name not in sourced))
    for name, old in sourced.items():
        for key in (keys.get(name, set()) - taken) & old.keys() & performance.keys():
            if not performance[key] or weights.get(key) is None:
                performance[key] = old[key]
