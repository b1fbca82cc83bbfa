"""The new pipeline: the teachers' components, with every head moved onto one encoder."""

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import set_dot_to_object
from thinc.api import Model

from ...heads import dense
from ...heads.base import Head
from ...heads.kinds import kind_of, kinds_by_name
from ...listeners.blocks import build, inline_variables
from ...listeners.configure import configure
from ...listeners.layers.find import listening
from ...listeners.layers.link import link_of
from ...listeners.layers.listener import map_in
from ...listeners.layers.transformer import get_engine, nodes_of
from ...listeners.replace import swap
from ...listeners.wiring import wire
from ...training.teaching import carried
from ..merge import blank_like
from .encoder import Start
from .imitator import FACTORY, Imitator
from .teachers import ENCODER, Socket, Teachers

START_WITH_A_LINEAR_LAYER = (
    "spacy.Tagger.v1",
    "spacy.Tagger.v2",
    "spacy.TransitionBasedParser.v2",
    "spacy-listeners.TextClassifier.v1",
)
"""Architectures whose first layer can absorb a linear map, so that it costs nothing."""
START_WITH_A_NORM = ("spacy-listeners.TokenTagger.v1", "spacy-listeners.GraphParser.v1")
"""Architectures whose first layer can absorb a linear map between normalized vectors."""
REPLACED = ("tagger", "morphologizer", "trainable_lemmatizer", "senter", "parser", "ner")
"""The kinds of head for which ours are more accurate and faster than copies of spaCy's."""
LEARN_RATE_FACTOR = 0.1
"""Saved with the student. Later training at spaCy's default rate then gives its encoder 1e-4."""


class Student:
    """The pipeline in training. It takes the teachers' components, so they are unusable after."""

    def __init__(self, teachers: Teachers, start: Start, is_near: bool) -> None:
        """is_near: Whether the encoder starts from a teacher's, so the teachers' heads are kept."""
        self.start, self.is_near = start, is_near
        self.nlp = nlp = blank_like(teachers.pipelines)
        ours = {} if is_near else {h: _own_block(each, h) for h, each in teachers.owners.items()}
        self.new_heads = [head for head, config in ours.items() if config]
        """The heads that are built anew, as ours, with their teachers' labels."""
        self.sockets = [each for each in teachers.sockets if each.head not in self.new_heads]
        self.disabled = [
            n for each in teachers.pipelines for n in carried(each) if n in each.disabled
        ]
        block: Any = {"@architectures": "spacy-listeners.PretrainedTransformer.v1", "name": None}
        block |= start.settings | {"cues": start.parts[0].has_cues}
        encoder: Any = nlp.add_pipe("shared_encoder", ENCODER, config={"model": block})
        self.engine = get_engine(encoder.model)
        self.engine.adopt(start.parts)
        for socket in self.sockets:
            inline_variables(teachers.owners[socket.head], socket.head)
            self._swap(teachers.owners[socket.head], socket, socket.block)
        for teacher in teachers.pipelines:
            for name in carried(teacher):
                if name in self.new_heads:
                    _add_own_head(nlp, name, ours[name], teacher)
                elif name not in nlp.component_names:  # Teachers may have equal ones.
                    nlp.add_pipe(name, source=teacher)
        self.imitators: list[Imitator] = [
            nlp.add_pipe(FACTORY, f"{FACTORY}_{i}", config={"model": each.block, "target": i})  # type: ignore[misc]
            for i, each in enumerate(teachers.targets)
        ]
        for model in [
            *(each.node for each in self.sockets),
            *(each.model for each in self.imitators),
        ]:
            model.initialize()
            link_of(model).state_id = None  # So that the listener keeps no copy of old weights.
        for head in {socket.head for socket in self.sockets}:
            dense.store_in("fp32", nodes_of(nlp.get_pipe(head)))
        self.tuned = teachers.trained_heads
        """The heads that learn in the second phase."""
        self.mentors = {
            socket.head: _mentor(pipe, socket)
            for socket in self.sockets
            if isinstance(pipe := nlp.get_pipe(socket.head), Head)
            and [each.head for each in self.sockets].count(socket.head) == 1
            and "n_layers" not in socket.block
            and socket.head in self.tuned
        }
        """For each kept head of ours: an unchanged copy, whose probabilities that head learns."""

    def hand_over(self, *, tuned: bool, lessons: Sequence[list[Doc]] = ()) -> None:
        """Copy the imitators' linear maps into the tuned heads, or else into all other heads.

        lessons: For tuned heads, some batches to fit a map on.
        """
        normalized_map = cache(lambda target: self.imitators[target].normalized_map(lessons))
        for socket in self.sockets:
            if (socket.head in self.tuned) == tuned:
                learned = map_in(self.imitators[socket.target].model)
                W, b = (learned.get_param(name).copy() for name in "Wb")
                model = self.nlp.get_pipe_config(socket.head)["model"]
                first = tuned and socket.path == "model.tok2vec" and model["@architectures"]
                if first in START_WITH_A_LINEAR_LAYER:
                    self._absorb(socket, W[0], b[0])
                elif first in START_WITH_A_NORM:
                    self._absorb(socket, *normalized_map(socket.target))
                else:
                    map_in(socket.node).set_param("W", W)
                    map_in(socket.node).set_param("b", b)
                link_of(socket.node).follow(self.engine)

    def finish(self) -> Language:
        """Remove the imitators and the training settings, and give the pipeline to save."""
        nlp = self.nlp
        self.hand_over(tuned=False)
        for each in (each for _, pipe in nlp.components for each in listening(pipe)):
            each.link.follow(self.engine)  # Also a head that the last batches did not teach.
        for imitator in self.imitators:
            nlp.remove_pipe(imitator.name)
        for name in self.disabled:
            nlp.disable_pipe(name)
        configure(nlp, ENCODER, dropout=None, learn_rate_factor=LEARN_RATE_FACTOR)
        nlp.meta.pop("performance", None)
        return nlp

    def _absorb(self, socket: Socket, W: Any, b: Any) -> None:
        """Multiply a map into the head's first layer. Thinc cannot resize, so rebuild the head."""
        kind: Any = kind_of(self.nlp, socket.head)
        changes = {"width": None, "linear_map": False, "grad_factor": kind.grad_factor}
        self._swap(self.nlp, socket, socket.block | changes)
        head: Any = self.nlp.get_pipe(socket.head)
        first = next(node for node in head.model.walk(order="dfs_pre") if "W" in node.param_names)
        message = head.model.to_dict()
        for i, node in enumerate(head.model.walk()):
            if first in node.walk() and node.has_dim("nI"):
                message["nodes"][i]["dims"]["nI"] += W.shape[1] - len(W)
            if node is first:
                own = message["params"][i]
                mapped, rest = own["W"][:, : len(W)], own["W"][:, len(W) :]
                own["W"] = node.ops.xp.concatenate([mapped @ W, rest], axis=1)
                own["b"] = own["b"] + mapped @ b
        head.model = build(self.nlp.get_pipe_config(socket.head)["model"]).from_dict(message)
        socket.node = listening(head)[0].layer
        wire(self.nlp)
        socket.node.initialize()

    @staticmethod
    def _swap(nlp: Language, socket: Socket, block: dict[str, Any]) -> None:
        """Put a new listener in the socket, in the head's model and in its config."""
        old, socket.node = socket.node, build(block)
        swap(nlp.get_pipe(socket.head), old, socket.node)
        for each in listening(old):
            each.link.attach(None)
        set_dot_to_object(nlp.get_pipe_config(socket.head), socket.path, dict(block))


def _own_block(teacher: Language, head: str) -> dict[str, Any] | None:
    """The config of our head for the same work, if the teacher's head has a model of spaCy's."""
    old, block = kind_of(teacher, head), teacher.config.interpolate()["components"][head]
    ours = {kind.needs: kind for name, kind in kinds_by_name().items() if name in REPLACED}
    if not old or old.needs not in ours or old.factory == "entity_linker":
        return None
    if not block["model"]["@architectures"].startswith("spacy."):
        return None
    config = ours[old.needs].block()
    if old.needs == "dep":
        config["learn_tokens"] = block["learn_tokens"]
    return config


def _add_own_head(nlp: Language, name: str, block: Any, teacher: Language) -> None:
    """Add a head with all labels of the teacher's head, even those that the lessons lack."""
    config = {key: value for key, value in block.items() if key != "factory"}
    head: Any = nlp.add_pipe(block["factory"], name, config=config)
    kind: Any = kind_of(teacher, name)
    for label in teacher.get_pipe(name).labels if kind.has_labels else ():  # type: ignore[attr-defined]
        head.add_label(label)


def _mentor(head: Head, socket: Socket) -> Head:
    """A copy of a head that reads the vectors in a lesson's document, and so needs no encoder."""
    target, is_per_document = socket.target, "Document" in socket.block["@architectures"]

    def read_stored(model: Any, docs: list[Doc], is_train: bool) -> tuple[Any, None]:
        rows = [doc.user_data["vectors"][target][0].astype("float32") for doc in docs]
        if is_per_document:
            return model.ops.asarray_f(numpy.concatenate(rows)), None
        return list(map(model.ops.asarray_f, rows)), None

    mentor = copy.copy(head)
    mentor.cfg, mentor.model = copy.deepcopy(head.cfg), head.model.copy()
    listener = list(mentor.model.walk())[list(head.model.walk()).index(socket.node)]
    mentor.model.replace_node(listener, Model("stored", read_stored))
    return mentor
