"""In any sequence of operations, a head that learns nothing keeps its output."""

import copy
import random
from collections import Counter
from itertools import count

import numpy
import pytest
import spacy
from spacy.training import Example

from spacy_listeners import configure, load_head, replace_listeners, save_head
from spacy_listeners.commands.compact import write_compact
from spacy_listeners.commands.inspect import describe
from spacy_listeners.encoder.encoder import Encoder
from spacy_listeners.encoder.runtimes.runtime import FROM_IDS
from spacy_listeners.listeners.component import shared_encoders
from spacy_listeners.listeners.layers.find import listeners_of

from ..support.cached import trained
from ..support.observing import close, same
from ..support.pipelines import examples, listener
from ..support.steps import adam

NEEDS = {"tagger": "TAG", "morphologizer": "POS", "senter": "SENT_START"}
TEXT = "the cats eat green fish"  # Each word is one piece.
SETTINGS = [
    ("lora_rank", [None, 2, 3]),
    ("precision", ["fp32", "bf16", "int8"]),
    ("piece_budget", [16, 2048]),
    ("frozen_dropout", [True, False]),
]


def computed_alone(engine):
    """The features that an encoder's weights give, with no store, tree or gathering involved."""
    contents, snapshot = engine.contents(), engine.snapshot
    ids = snapshot.windower.mark(contents.splitter(TEXT, numpy.array([len(TEXT)])).ids)
    runtime = Encoder(contents.config, contents.weights, snapshot.encoder.options, "cpu").runtime
    (states,) = runtime.run(ids, [len(ids)], None, FROM_IDS, [contents.config.n_layers])
    return numpy.asarray(states if isinstance(states, numpy.ndarray) else states.float())[1:-1]


def heads(nlp):
    """Each head's name, by its factory."""
    factories = {nlp.get_pipe_meta(name).factory: name for name in nlp.component_names}
    return {factory: factories[factory] for factory in NEEDS}


def outputs(nlp):
    doc = nlp(TEXT, disable=heads(nlp).values())
    return {head: nlp.get_pipe(name).model.predict([doc])[0] for head, name in heads(nlp).items()}


class Machine:
    def __init__(self, checkpoints, folder, seed):
        self.random, self.folder, self.numbers = random.Random(seed), folder, count()
        tok2vec = listener(upstream=self.random.choice(["*", "transformer"]))
        self.saves, self.files, self.earlier, self.seen = [], [], [], Counter()
        for checkpoint in checkpoints:
            self.nlp = trained(checkpoint, list(NEEDS), tok2vec)
            self.expected = outputs(self.nlp)
            self.nlp.to_disk(path := self.new_path())
            self.saves.append((path, dict(self.expected)))

    def new_path(self):
        return self.folder / str(next(self.numbers))

    def some(self, names, share=0.25):
        return [name for name in names if self.random.random() < share]

    def listener(self, head):
        return listeners_of(self.nlp.get_pipe(heads(self.nlp)[head]))[0]

    def move_to(self, nlp):
        self.earlier, self.nlp = [(self.nlp, dict(self.expected))], nlp

    def train(self, _):
        nlp, optimizer = self.nlp, adam(use_averages=True)
        exclude, unannotated = self.some(nlp.pipe_names), self.some(NEEDS)
        order = self.random.choice(["in update", "encoder first", "heads first"])
        attributes = [each for head, each in NEEDS.items() if head not in unannotated]
        batch = []
        for each in examples(nlp):
            gold = each.predicted.copy()
            if attributes:
                gold.from_array(attributes, each.reference.to_array(attributes))
            batch.append(Example(each.predicted, gold))
        for _ in range(2):
            nlp.update(batch, sgd=order == "in update" and optimizer, exclude=exclude)
            pipes = nlp.pipeline[:: -1 if order == "heads first" else 1]
            for name, pipe in () if order == "in update" else pipes:
                if name not in exclude:
                    pipe.finish_update(optimizer)
        now = outputs(nlp)
        for head, name in heads(nlp).items():
            if head not in unannotated and name not in (*exclude, *nlp.disabled):
                assert not same(now[head], self.expected[head])
                self.expected[head] = now[head]

    def freeze(self, _):
        for name in self.some(shared_encoders(self.nlp), 0.7):
            configure(self.nlp, name, frozen=self.random.random() < 0.4)

    def disable(self, _):
        name = self.random.choice(self.nlp.component_names)
        (self.nlp.enable_pipe if name in self.nlp.disabled else self.nlp.disable_pipe)(name)

    def rename(self, _):
        if names := self.nlp.pipe_names:  # spaCy cannot rename a disabled component.
            self.nlp.rename_pipe(self.random.choice(names), f"name{next(self.numbers)}")

    def remove_encoder(self, _):
        for name in self.some(shared_encoders(self.nlp), 0.5):
            self.nlp.remove_pipe(name)

    def replace(self, head):
        if not self.listener(head).owns_engine:
            settings = {"frozen_layers": self.random.choice([None, 0, 1])}
            replace_listeners(self.nlp, heads(self.nlp)[head], **settings)

    def configure(self, head):
        """This may change the output, but only of the heads that read the configured encoder."""
        owners = {pipe.engine: name for name, pipe in shared_encoders(self.nlp).items()}
        engine = self.listener(head).engine
        owner = heads(self.nlp)[head] if self.listener(head).owns_engine else owners.get(engine)
        if owner:
            name, values = self.random.choice(SETTINGS)
            changes = {"frozen": engine.settings.frozen, name: self.random.choice(values)}
            configure(self.nlp, owner, **changes)
            now = outputs(self.nlp)
            self.expected |= {
                each: now[each] for each in NEEDS if self.listener(each).engine is engine
            }

    def save_and_load(self, _):
        path = self.new_path()
        self.random.choice([type(self.nlp).to_disk, write_compact])(self.nlp, path)
        self.saves.append((path, dict(self.expected)))
        self.move_to(spacy.load(path))

    def through_bytes(self, _):
        fresh = spacy.util.load_model_from_config(self.nlp.config)
        self.move_to(fresh.from_bytes(self.nlp.to_bytes()))

    def duplicate(self, _):
        self.move_to(copy.deepcopy(self.nlp))

    def source(self, head):
        path, then = self.random.choice(self.saves)
        source = spacy.load(path, vocab=self.nlp.vocab)
        self.nlp.remove_pipe(heads(self.nlp)[head])
        self.nlp.add_pipe(heads(source)[head], f"name{next(self.numbers)}", source=source)
        for name in self.some(shared_encoders(source), 0.4):
            self.nlp.add_pipe(name, f"name{next(self.numbers)}", source=source, first=True)
        self.expected[head] = then[head]

    def through_a_file(self, head):
        name = heads(self.nlp)[head]
        save_head(self.nlp, name, path := self.new_path())
        before = self.listener(head).engine.settings
        load_head(self.nlp, path)
        after = self.listener(head).engine.settings
        if (after.precision, after.piece_budget) != (before.precision, before.piece_budget):
            self.expected[head] = outputs(self.nlp)[head]  # It takes these over from its base.

    def check(self, nlp, expected):
        assert [head for head, now in outputs(nlp).items() if not same(now, expected[head])] == []
        assert not describe(nlp)["errors"]
        for name in heads(nlp).values():
            (each,) = listeners_of(nlp.get_pipe(name))
            assert close(each.outer.predict([nlp.make_doc(TEXT)])[0], computed_alone(each.engine))
            self.seen[each.link.state] += 1

    def run(self, n_steps):
        once = [self.freeze, self.replace, self.configure, self.remove_encoder, self.duplicate]
        once += [self.through_bytes, self.through_a_file]
        twice = [self.disable, self.rename, self.save_and_load]
        for _ in range(n_steps):
            operation = self.random.choice([*once, *twice * 2, *[self.source, self.train] * 5])
            head = self.random.choice(list(NEEDS))
            print(operation.__name__, head)  # pytest shows this if the run fails.
            operation(head)
            for nlp, expected in [(self.nlp, self.expected), *self.earlier]:
                self.check(nlp, expected)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_any_sequence_of_operations(bert, other_bert, seed, tmp_path):
    machine = Machine([other_bert, bert], tmp_path, seed)
    machine.run(30)
    if seed < 2:  # These runs are known to meet heads that listen, hold a copy, and own one.
        assert len(machine.seen) == 3
