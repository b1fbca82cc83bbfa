"""The encoder as a Thinc layer, whose shim passes Thinc's calls on to an engine."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spacy.tokens import Doc
from thinc.api import Model, Shim
from thinc.types import Floats2d

from ...encoder.weights import storage
from ...engine import saving
from ...engine.engine import Engine
from ...engine.output import TOKEN_VECTORS, Backprop, Output, View
from ...engine.settings import device_named
from ...files import write_file


def transformer(engine: Engine) -> Model[list[Doc], list[Floats2d]]:
    """A layer that gives `[tokens, width]`: the mean of each token's pieces in the last layer."""
    return Model("encoder", forward, init=init, dims={"nO": None}, shims=[EncoderShim(engine)])


def get_engine(model: Model) -> Engine:
    (shim,) = model.shims
    return shim.engine  # type: ignore[attr-defined]


def is_transformer(model: Any) -> bool:
    return isinstance(model, Model) and any(isinstance(s, EncoderShim) for s in model.shims)


def nodes_of(component: Any) -> list[Model]:
    """Every layer of a model, or of a pipeline component's model if it has one."""
    model = getattr(component, "model", component)
    return list(model.walk()) if isinstance(model, Model) else []


def engines_in(component: Any) -> list[Engine]:
    """The engines that a component owns: a shared encoder's, or those of a head's wrappers."""
    return [get_engine(node) for node in nodes_of(component) if is_transformer(node)]


def run(model: Model, docs: list[Doc], view: View, *, learn: bool) -> tuple[list[Output], Backprop]:
    """Encode documents with this layer. With `learn`, the callback adds to its gradient."""
    engine = get_engine(model)
    if learn:
        return engine.begin_update(model.ops, docs, view)
    return engine.read(model.ops, docs, view, engine)


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[list[Floats2d], Callable]:
    outputs, backprop_encoder = run(model, docs, TOKEN_VECTORS, learn=is_train)
    shapes = [output.rows.shape for output in outputs]

    def backprop(d_vectors: list[Floats2d]) -> list[Doc]:
        backprop_encoder([d.reshape(shape) for d, shape in zip(d_vectors, shapes, strict=True)])  # type: ignore[misc]
        return []

    return [output.rows[0] for output in outputs], backprop


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    engine = get_engine(model)
    engine.initialize()
    model.set_dim("nO", engine.snapshot.encoder.config.width)


class EncoderShim(Shim):
    """Thinc steps, copies and saves foreign weights through a shim. This one has no state."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(None)
        self.engine = engine

    def finish_update(self, optimizer: Any) -> None:
        self.engine.finish_update(optimizer)

    @contextmanager
    def use_params(self, params: dict) -> Iterator[None]:
        with self.engine.use_params(params):
            yield

    def to_device(self, device_type: str, device_id: int) -> None:
        self.engine.move_to(device_named(device_type, device_id))

    def __deepcopy__(self, memo: dict) -> "EncoderShim":
        return EncoderShim(copy.deepcopy(self.engine, memo))

    def to_bytes(self) -> list[storage.Chunk]:
        """A list of chunks, because Thinc's msgpack limits each value to 4 GiB."""
        return saving.to_chunks(self.engine.contents())

    def from_bytes(self, data: list[bytes]) -> "EncoderShim":
        self.engine.restore(saving.from_chunks(data))
        return self

    def to_disk(self, path: str | Path) -> None:
        write_file(Path(path), self.to_bytes())

    def from_disk(self, path: str | Path) -> "EncoderShim":
        self.engine.restore(saving.from_file(Path(path)))
        return self
