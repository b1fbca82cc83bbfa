"""The pipelines to learn from, and the places at which their heads read an encoder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import spacy
from spacy.language import Language
from thinc.api import Model, to_numpy

from ...encoder.checkpoint import Checkpoint
from ...engine.engine import Engine
from ...engine.output import TOKEN_VECTORS
from ...errors import ListenersError
from ...files import find_pipeline
from ...heads.kinds import kind_of
from ...interop.from_hub import import_model, is_model
from ...interop.importer import import_pipeline, needs_import
from ...listeners.blocks import in_model_order, our_blocks
from ...listeners.layers.find import listeners_of
from ...listeners.layers.transformer import engines_in, get_engine, is_transformer, nodes_of
from ...training.teaching import carried, encoded
from ..manifest import digest_all
from ..merge import check_alike, one_serves_both
from ..replace import FALLBACK_TEXTS

ENCODER = "transformer"
"""The name of the student's encoder."""


@dataclass
class TeacherFiles:
    name: str
    """The pipeline or model, as the user wrote it."""
    original: Path | None
    """The folder that `name` means, or `None` for a Hub id."""
    folder: Path
    """The pipeline to load: `original`, or its imported copy."""

    @property
    def identity(self) -> str | None:
        """A digest or a commit, by which a resumed job checks that the teacher is unchanged."""
        return digest_all(self.original) if self.original else Checkpoint(self.name).commit


def find_teacher(name: str, lang: str, scratch: Path) -> TeacherFiles:
    """Another plugin's pipeline, or a Hugging Face model for `lang`, is imported into `scratch`."""
    if is_model(name):
        import_model(name, lang, "auto")[0].to_disk(scratch)
        local = Path(name).expanduser()
        return TeacherFiles(name, local if local.exists() else None, scratch)
    folder = find_pipeline(name)
    if not needs_import(folder):
        return TeacherFiles(name, folder, folder)
    scratch.mkdir()
    import_pipeline(folder, scratch, "auto")
    return TeacherFiles(name, folder, scratch)


@dataclass(eq=False)
class Socket:
    """A place at which a head reads an encoder: a listener, a wrapper or an encoder of its own."""

    head: str
    path: str
    """The dotted path of the layer's block in the head's config."""
    node: Model
    """The layer that the block builds."""
    block: dict[str, Any]
    """The config of the student's listener for this place, with output of the same shape."""
    target: int = 0
    """The index of its vectors in a lesson. Sockets that give equal vectors share one index."""


class Teachers:
    """The loaded pipelines. Raises an error if their components don't fit into one pipeline."""

    def __init__(self, folders: Sequence[Path], names: Sequence[str]) -> None:
        """names: The name of each pipeline in error messages."""
        self.pipelines = [spacy.load(folder) for folder in folders]
        check_alike(names, self.pipelines)
        _check_names(names, self.pipelines)
        self.sockets: list[Socket] = []
        self.targets: list[Socket] = []
        """The first socket for each `Socket.target`."""
        self.owners: dict[str, Language] = {}
        """The pipeline of each head."""
        self._samples: list[numpy.ndarray] = []
        self._identities: list[tuple] = []
        for nlp in self.pipelines:
            for socket in _sockets(nlp):
                self._add(socket, nlp)
        if not self.sockets:
            raise ListenersError(
                "No head reads a transformer encoder, so there is nothing to distil. Name a "
                "pipeline that has one, such as en_core_web_trf."
            )

    @property
    def trained_heads(self) -> list[str]:
        """The heads that the student trains. Any other is kept, and reads an imitated input."""
        kinds = {head: kind_of(nlp, head) for head, nlp in self.owners.items()}
        # An entity linker could only be trained with its knowledge base.
        return [h for h, k in kinds.items() if k and k.needs and k.factory != "entity_linker"]

    @property
    def first_engine(self) -> Engine:
        """The engine of the first encoder."""
        pipes = (pipe for nlp in self.pipelines for _, pipe in nlp.components)
        return next(engine for pipe in pipes for engine in engines_in(pipe))

    @property
    def bytes_per_token(self) -> int:
        """The size in a lesson of the targets that have a row for each token."""
        return sum(2 * each[:, 0].size for each in self._samples if each.shape[1] > 1)

    @property
    def bytes_per_document(self) -> int:
        """The size in a lesson of the targets that have one row for each document."""
        return sum(2 * each.size for each in self._samples if each.shape[1] == 1)

    def _add(self, socket: Socket, nlp: Language) -> None:
        docs = encoded(nlp, [nlp.make_doc(FALLBACK_TEXTS[0])])
        (sample,) = rows_of(socket.node.predict(docs))
        socket.block["width"] = sample.shape[2]
        if len(sample) > 1:
            socket.block["n_layers"] = len(sample) - 1
        self.sockets.append(socket)
        self.owners[socket.head] = nlp
        # Compare how the vectors are computed, because a GPU may round two passes differently.
        identity = socket.block, _computation(socket.node)
        if identity in self._identities:
            socket.target = self._identities.index(identity)
            return
        self._identities.append(identity)
        socket.target = len(self.targets)
        self.targets.append(socket)
        self._samples.append(sample)


def rows_of(vectors: Any) -> list[numpy.ndarray]:
    """Any listener's output in one form: `[layers, rows, width]` for each document."""
    return [
        numpy.stack(list(map(to_numpy, each)))
        if isinstance(each, list)
        else numpy.array(to_numpy(each), ndmin=3)
        for each in vectors
    ]


def _check_names(paths: Sequence[str], pipelines: Sequence[Language]) -> None:
    taken: dict[str, tuple[str, Language | None]] = {ENCODER: ("the new encoder", None)}
    for path, nlp in zip(paths, pipelines, strict=True):
        for name in carried(nlp):
            owner, other = taken.setdefault(name, (path, nlp))
            if other is not nlp and not (other and one_serves_both(name, nlp, other)):
                raise ListenersError(
                    f"{path} has a component {name!r}, and that name is taken by {owner}. "
                    "Load it, call `nlp.rename_pipe` or `nlp.remove_pipe`, and save it."
                )


def _computation(node: Model) -> tuple:
    """All that a socket's vectors depend on: its encoder's weights and settings, and its layers."""
    listener = next(iter(listeners_of(node)), None)
    engine: Any = listener.engine if listener else get_engine(node)
    layers = list(listener.layer.walk())[1:] if listener else []
    parameters = [
        (layer.name, [to_numpy(layer.get_param(name)).tobytes() for name in layer.param_names])
        for layer in layers
    ]
    view = listener.link.view if listener else TOKEN_VECTORS
    # `stages[-1]` identifies the encoder: two have the same object only if all weights are equal.
    return engine.snapshot.stages[-1], view, parameters


def _sockets(nlp: Language) -> Iterator[Socket]:
    retokenizer = None
    for name in carried(nlp):
        config = nlp.config.interpolate()["components"][name]
        nodes = _socket_nodes(nlp.get_pipe(name))
        blocks = dict(our_blocks(config, "Listener", "Transformer"))
        if (nodes or blocks) and retokenizer:
            raise ListenersError(
                f"{name!r} cannot be distilled, because {retokenizer!r} changes the tokens before "
                f"it. Remove {retokenizer!r}, and add it to the student afterwards."
            )
        if len(nodes) != len(blocks) or not all(path.startswith("model") for path in blocks):
            raise ListenersError(
                f"{name!r} cannot be distilled, because its listeners are not all both blocks of "
                "its `model` config and layers of its `model`. Make them so, or remove it."
            )
        for node, path in zip(nodes, in_model_order(config, blocks), strict=True):
            yield Socket(name, path, node, _student_block(blocks[path]))
        if nlp.get_pipe_meta(name).retokenizes and name not in nlp.disabled:
            retokenizer = name


def _socket_nodes(head: Any) -> list[Model]:
    outer = [each.outer for each in listeners_of(head)]
    within = {node for each in outer for node in each.walk()}
    return [n for n in nodes_of(head) if n in outer or (is_transformer(n) and n not in within)]


def _student_block(block: Mapping[str, Any]) -> dict[str, Any]:
    """The student's listener for a teacher's block, without a learned layer mix or pooling."""
    listener = block.get("wrapped_listener") or block
    kind = next(
        (k for k in ("Layers", "Document") if f".{k}Listener." in listener["@architectures"]),
        "LastLayer",
    )
    pooling = listener.get("pooling")
    if isinstance(pooling, dict) and not pooling.get("@layers", "").startswith("reduce_"):
        pooling = None
    return {
        "@architectures": f"spacy-listeners.{kind}Listener.v1",
        "upstream": "*",
        "pooling": pooling,
        "grad_factor": 1.0,
        "width": listener.get("width"),
        "linear_map": True,
    }
