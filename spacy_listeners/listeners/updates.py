"""What a pipeline does around spaCy's own training calls."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from spacy.language import Language
from thinc.api import Optimizer

from .copies import give_encoders_to_learners
from .layers.find import listeners_of, listening
from .layers.link import Link
from .layers.transformer import engines_in
from .layers.turns import LEFT_OUT, UNANNOTATED
from .unannotated import sparing_span_heads
from .wiring import sources_before, wire

LONGEST_WARM_UP = 1_000_000


@contextmanager
def updating(nlp: Language, exclude: Collection[str], losses: dict[str, float]) -> Iterator[None]:
    """For one call of `nlp.update`, which adds to `losses`."""
    wire(nlp)
    give_encoders_to_learners(nlp, exclude)
    running = {name: pipe for name, pipe in nlp.pipeline if name not in exclude}
    links = {each.link for pipe in running.values() for each in listening(pipe)}
    engines = [source.engine for source in sources_before(nlp, None).values()]
    for reader in (reader for engine in engines for reader in engine.readers):
        if isinstance(reader, Link):
            reader.wiring.turns.reason = UNANNOTATED if reader in links else LEFT_OUT
    before = dict(losses)
    with sparing_span_heads(nlp):
        yield
    for engine in engines:
        if engine.has_weights:
            engine.gradients()  # This ends the batch, which waits for heads that sat it out.
    for name, pipe in running.items():
        # Our components skip such a step and say so, and spaCy could not save NaN in a meta.
        if not math.isfinite(losses.get(name, 0)) and (listeners_of(pipe) or engines_in(pipe)):
            losses[name] = before.get(name, 0.0)


def start_anew(nlp: Language) -> None:
    """After `resume_training`: which heads take turns is open again."""
    for _, pipe in nlp.components:
        for each in listening(pipe):
            each.link.wiring.turns.forget()
        for each in listening(getattr(pipe, "_rehearsal_model", None)):
            if each.link.wiring.source:  # Or it would keep weights in memory that it never reads.
                each.link.wiring.held = None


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
