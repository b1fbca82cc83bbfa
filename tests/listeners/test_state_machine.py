"""Random sequences of operations, beside a plain model of what should happen.

A run fails on a missing warning, on a false one, and on wrong features.
"""

import copy
import random
import re
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count

import numpy
import pytest
import spacy

from spacy_listeners import (
    ListenersError,
    ListenersWarning,
    configure,
    load_head,
    replace_listeners,
    save_head,
)
from spacy_listeners.encoder.encoder import Encoder
from spacy_listeners.encoder.runtimes.runtime import FROM_IDS
from spacy_listeners.listeners.layers.find import listeners_of
from spacy_listeners.repack.compact import write_compact
from spacy_listeners.report.inspect import describe

from ..support.observing import close, shim_of, snapshot_of
from ..support.pipelines import adam, examples, trained

SHARED = "transformer"
HEADS = ["tagger", "morphologizer", "senter"]
TEXT = "the cats eat green fish"  # Each word is one piece.


@dataclass(frozen=True)
class Owned:
    """The model of an encoder."""

    state: int
    features: numpy.ndarray
    frozen: bool = False


@dataclass
class Model:
    encoders: dict  # By the name of their owner. A head that isn't among these listens.
    trained_with: dict  # The state that each head knows.

    def owner(self, head):
        return head if head in self.encoders else SHARED

    def left_behind(self):
        return {h for h in HEADS if self.trained_with[h] != self.encoders[self.owner(h)].state}

    def copy(self):
        return Model(dict(self.encoders), dict(self.trained_with))

    def take_head(self, head, other):
        self.trained_with[head] = other.trained_with[head]
        self.encoders.pop(head, None)
        if head in other.encoders:
            self.encoders[head] = other.encoders[head]


def computed_alone(nlp, owner, **options):
    """The features that an encoder's weights give, with no store, tree or gathering involved."""
    contents = shim_of(nlp, owner).engine.contents()
    snapshot = snapshot_of(nlp, owner)
    settings = replace(snapshot.encoder.options, **options)
    ids = snapshot.windower.mark(contents.splitter(TEXT, numpy.array([len(TEXT)])).ids)
    runtime = Encoder(contents.config, contents.weights, settings, "cpu").runtime
    (states,) = runtime.run(ids, [len(ids)], None, FROM_IDS, [contents.config.n_layers])
    return numpy.asarray(states if isinstance(states, numpy.ndarray) else states.float())[1:-1]


def heads_named(messages):
    found = [re.match(r"The component '(\w+)' was trained on another", str(m)) for m in messages]
    assert all(found), messages
    return {match[1] for match in found}


def warned_about(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ListenersWarning)
        action()
    return heads_named([each.message for each in caught])


class Machine:
    def __init__(self, checkpoint, folder, seed):
        self.random, self.folder, self.states = random.Random(seed), folder, count(1)
        self.nlp = trained(checkpoint, HEADS)
        first = Owned(0, computed_alone(self.nlp, SHARED))
        self.model = Model({SHARED: first}, dict.fromkeys(HEADS, 0))
        self.optimizer = adam(use_averages=True)
        self.saves, self.files, self.earlier = [], [], []
        self.seen = Counter()

    def new_path(self):
        return self.folder / str(next(self.states))

    def move_to(self, nlp):
        self.earlier = [(self.nlp, self.model.copy())]
        self.nlp, self.optimizer = nlp, adam(use_averages=True)

    def train(self, head):
        nlp, model = self.nlp, self.model
        exclude = [name for name in nlp.pipe_names if self.random.random() < 0.25]
        learners = [name for name in HEADS if name not in exclude]
        order = self.random.choice(["in update", "encoder first", "heads first"])

        def step():
            sgd = self.optimizer if order == "in update" else False
            nlp.update(examples(nlp), sgd=sgd, exclude=exclude)
            pipes = nlp.pipeline[:: -1 if order == "heads first" else 1]
            for name, pipe in () if sgd else pipes:
                if name not in exclude:
                    pipe.finish_update(self.optimizer)

        assert warned_about(step) <= model.left_behind()
        for owner in {model.owner(name) for name in learners} - set(exclude):
            if not (old := model.encoders[owner]).frozen:
                features = computed_alone(nlp, owner, precision="fp32")
                assert not close(features, old.features)
                model.encoders[owner] = Owned(next(self.states), features)
        model.trained_with |= {name: model.encoders[model.owner(name)].state for name in learners}

    def freeze(self, head):
        owner, frozen = self.model.owner(head), self.random.random() < 0.4
        configure(self.nlp, owner, frozen=frozen)
        self.model.encoders[owner] = replace(self.model.encoders[owner], frozen=frozen)

    def replace(self, head):
        if head not in self.model.encoders:
            settings = {"frozen_layers": self.random.choice([None, 0, 1])}
            warned = warned_about(lambda: replace_listeners(self.nlp, head, **settings))
            assert warned == self.model.left_behind() & {head}
            self.model.encoders[head] = self.model.encoders[SHARED]

    def configure(self, head):
        owner = self.model.owner(head)
        name, values = self.random.choice(
            [
                ("lora_rank", [None, 2, 3]),
                ("precision", ["fp32", "bf16", "int8"]),
                ("piece_budget", [16, 2048]),
                ("frozen_dropout", [True, False]),
            ]
        )
        frozen = self.model.encoders[owner].frozen
        configure(self.nlp, owner, frozen=frozen, **{name: self.random.choice(values)})

    def save_and_load(self, head):
        path = self.new_path()
        self.random.choice([type(self.nlp).to_disk, write_compact])(self.nlp, path)
        self.saves.append((path, self.model.copy()))
        if self.random.random() < 0.5:
            self.move_to(spacy.load(path))

    def source(self, head):
        if self.saves:
            path, then = self.random.choice(self.saves)
            self.nlp.remove_pipe(head)
            self.nlp.add_pipe(head, source=spacy.load(path, vocab=self.nlp.vocab))
            self.model.take_head(head, then)

    def save_head(self, head):
        save_head(self.nlp, head, path := self.new_path())
        base = dict(snapshot_of(self.nlp).encoder.weights)
        self.files.append((path, head, self.model.copy(), base))

    def load_head(self, _):
        if not self.files:
            return self.save_head(_)
        path, head, then, base = self.random.choice(self.files)
        listens = head not in then.encoders
        if listens:
            fits = then.trained_with[head] == self.model.encoders[SHARED].state
        else:
            fits = base == dict(snapshot_of(self.nlp).encoder.weights)
        try:
            load_head(self.nlp, path)
        except ListenersError:
            assert not fits
        else:
            assert fits or not listens  # A copy may need only a part of its old base.
            self.model.take_head(head, then)

    def duplicate(self, head):
        self.move_to(copy.deepcopy(self.nlp))

    def average(self, head):
        with self.nlp.use_params(self.optimizer.averages):
            self.check(self.nlp, self.model, averaged=True)

    def check(self, nlp, model, averaged=False):
        for each in (each for _, pipe in nlp.pipeline for each in listeners_of(pipe)):
            each.link.wiring.warned.clear()  # Each warning comes only once.
        doc, found = nlp(TEXT, disable=HEADS), {}

        def read():
            for head in HEADS:
                (found[head],) = nlp.get_pipe(head).model.get_ref("tok2vec").predict([doc])

        assert warned_about(read) == model.left_behind()
        reported = [text for text in describe(nlp)["warnings"] if "Nothing listens" not in text]
        assert heads_named(reported) == model.left_behind()
        self.seen[bool(model.left_behind())] += 1
        for owner, encoder in model.encoders.items():
            alone = computed_alone(nlp, owner)
            assert all(close(found[h], alone) for h in HEADS if model.owner(h) == owner)
            if snapshot_of(nlp, owner).encoder.precision != "fp32":
                alone = computed_alone(nlp, owner, precision="fp32")
            assert averaged or close(alone, encoder.features, 1e-4)

    def run(self, n_steps):
        once = [self.freeze, self.replace, self.save_head, self.duplicate, self.average]
        twice = [self.configure, self.save_and_load, self.source, self.load_head]
        for _ in range(n_steps):
            operation = self.random.choice([*once, *twice * 2, *[self.train] * 5])
            head = self.random.choice(HEADS)
            print(operation.__name__, head)  # pytest shows this if the run fails.
            operation(head)
            for nlp, model in [(self.nlp, self.model), *self.earlier]:
                self.check(nlp, model)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_any_sequence_of_operations(bert, seed, tmp_path):
    machine = Machine(bert, tmp_path, seed)
    machine.run(40)
    if seed < 2:  # These runs are known to reach both cases. Others are free not to.
        assert machine.seen[True] and machine.seen[False]
