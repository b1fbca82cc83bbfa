"""The new pipeline: the teachers' components, with every head moved onto one encoder."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import set_dot_to_object

from ...heads import dense
from ...heads.base import Head
from ...heads.kinds import kind_of
from ...listeners.blocks import build, inline_variables
from ...listeners.configure import configure
from ...listeners.layers.find import listening
from ...listeners.layers.link import link_of
from ...listeners.layers.listener import map_in
from ...listeners.layers.transformer import get_engine, nodes_of
from ...listeners.replace import swap
from ...listeners.wiring import wire
from ..merge import blank_like
from .annotations import learns_from_annotations
from .encoder import Start
from .imitator import FACTORY, Imitator
from .mentor import Mentor
from .own_heads import add_own_head, own_config
from .teachers import ENCODER, Socket, Teachers, carried

START_WITH_A_LINEAR_LAYER = (
    "spacy.Tagger.v1",
    "spacy.Tagger.v2",
    "spacy.TransitionBasedParser.v2",
    "spacy-listeners.TextClassifier.v1",
)
"""Architectures whose first layer can absorb a linear map, so that it costs nothing."""
START_WITH_A_NORM = ("spacy-listeners.TokenTagger.v1", "spacy-listeners.GraphParser.v1")
"""These can absorb a map between normalized vectors."""
LEARN_RATE_FACTOR = 0.1
"""For a student that is trained on later: with spaCy's default rate, its encoder's is 1e-4."""


class Student:
    """Takes the components out of the teachers, which cannot be used afterwards."""

    def __init__(self, teachers: Teachers, start: Start, is_near: bool) -> None:
        """is_near: Whether its vectors start near the teachers', so that their heads suit it."""
        self.start, self.is_near = start, is_near
        self.nlp = nlp = blank_like(teachers.pipelines)
        ours = {} if is_near else {h: own_config(each, h) for h, each in teachers.owners.items()}
        self.new_heads = [head for head, config in ours.items() if config]
        """The heads that are built anew, as ours, with their teachers' labels."""
        self.sockets = [each for each in teachers.sockets if each.head not in self.new_heads]
        self.disabled = [
            n for each in teachers.pipelines for n in carried(each) if n in each.disabled
        ]
        block = {"@architectures": "spacy-listeners.PretrainedTransformer.v1", "name": None}
        block |= start.settings
        encoder: Any = nlp.add_pipe("shared_encoder", ENCODER, config={"model": block})
        self.engine = get_engine(encoder.model)
        self.engine.adopt(start.parts)
        for socket in self.sockets:
            inline_variables(teachers.owners[socket.head], socket.head)
            self._swap(teachers.owners[socket.head], socket, socket.block)
        for teacher in teachers.pipelines:
            for name in carried(teacher):
                if name in self.new_heads:
                    add_own_head(nlp, name, ours[name], teacher)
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
            link_of(model).state_id = None  # It is to follow the encoder, and needs no copy.
        for head in {socket.head for socket in self.sockets}:
            dense.store_in("fp32", nodes_of(nlp.get_pipe(head)))
        self.tuned = [head for head in teachers.owners if learns_from_annotations(nlp, head)]
        """The heads that learn in the second phase. Any other reads what its imitator learned."""
        self.mentors = {
            socket.head: Mentor(pipe, socket)
            for socket in self.sockets
            if isinstance(pipe := nlp.get_pipe(socket.head), Head)
            and [each.head for each in self.sockets].count(socket.head) == 1
            and "n_layers" not in socket.block
            and socket.head in self.tuned
        }
        """For those of our heads that stay. Each gives its teacher's distributions."""

    def hand_over(self, *, tuned: bool, lessons: Sequence[list[Doc]] = ()) -> None:
        """Give each of the tuned heads, or each of the others, the map that its imitator has.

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
        """The pipeline as it is to be saved: without what only distillation needed."""
        nlp = self.nlp
        self.hand_over(tuned=False)
        for each in (each for _, pipe in nlp.components for each in listening(pipe)):
            each.link.follow(self.engine)  # Even one that had nothing to learn lately.
        for imitator in self.imitators:
            nlp.remove_pipe(imitator.name)
        for name in self.disabled:
            nlp.disable_pipe(name)
        configure(nlp, ENCODER, dropout=None, learn_rate_factor=LEARN_RATE_FACTOR)
        nlp.meta.pop("performance", None)
        return nlp

    def _absorb(self, socket: Socket, W: Any, b: Any) -> None:
        """Multiply a map into the head's first layer. Thinc resizes none, so it is built anew."""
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
