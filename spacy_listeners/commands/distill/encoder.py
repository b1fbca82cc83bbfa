"""The encoder that the student starts from."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...encoder.checkpoint import Checkpoint
from ...encoder.weights import lora
from ...engine.engine import Engine
from ...engine.origin import Parts, Pretrained, with_cues, with_layers
from ...errors import ListenersError
from ...heads.kinds import SMALL_WIDTH, Kind, kind_of
from ...training.recipe.checkpoints import ENGLISH, MULTILINGUAL
from ...training.recipe.encoders import PARSER_LAYERS, suits_cues
from .teachers import Teachers

INHERITED = ("precision", "pieces", "prompt", "window", "overlap", "piece_budget")
"""The encoder settings that a student inherits when it starts from a teacher's layers."""
LICENCES = dict.fromkeys([ENGLISH, MULTILINGUAL], "Apache-2.0")


@dataclass
class Start:
    """The student's encoder, before it has learned anything."""

    parts: Parts
    checkpoint: str | None
    """A Hub id or a folder, or `None` for the first teacher's encoder."""
    n_layers_before: int
    settings: dict[str, Any]
    credit: dict[str, Any]
    """The checkpoint's entry for the `sources` in the student's meta. Empty without one."""

    def add_cues(self, teachers: Teachers) -> None:
        """Give an uncased encoder cues, if it has to imitate trees or entities."""
        (config, _, splitter), kinds = self.parts, _kinds(teachers)
        needs = {kind.needs for kind in kinds}
        if needs & {"dep", "ents"} and suits_cues(config.family, splitter, kinds):
            self.parts = with_cues(self.parts)

    def __str__(self) -> str:
        config, origin = self.parts[0], self.checkpoint or "the teacher's encoder"
        cut = f" of {self.n_layers_before}" * (config.n_layers < self.n_layers_before)
        return f"{origin} (layers: {config.n_layers}{cut}, width: {config.width})"


def smaller(teachers: Teachers, job_format: int) -> tuple[str | None, int | None]:
    """The default checkpoint and number of layers: a small encoder, or half of a small teacher."""
    config = teachers.first_engine.snapshot.encoder.config
    if config.width <= SMALL_WIDTH:
        return None, max(1, config.n_layers // 2)
    checkpoint = ENGLISH if teachers.pipelines[0].lang == "en" else MULTILINGUAL
    parses = any(kind.needs == "dep" for kind in _kinds(teachers))
    return checkpoint, PARSER_LAYERS.get(checkpoint) if parses and job_format >= 3 else None


def first_encoder(teachers: Teachers, checkpoint: str | None, n_layers: int | None) -> Start:
    """The lowest `n_layers` of a checkpoint, or else of the first teacher's encoder."""
    engine, settings = teachers.first_engine, {}
    credit: dict[str, Any] = {}
    if checkpoint:
        parts, files = Pretrained(checkpoint, None).read(), Checkpoint(checkpoint)
        credit = {"name": Path(checkpoint).name} if files.is_folder else files.credit
        if checkpoint in LICENCES:
            credit["license"] = LICENCES[checkpoint]
    else:
        parts = _parts_of(engine)
        settings = {name: getattr(engine.settings, name) for name in INHERITED}
    n_before = parts[0].n_layers
    if n_layers not in (None, n_before):
        parts = with_layers(parts, n_layers)
    return Start(parts, checkpoint, n_before, settings, credit)


def _kinds(teachers: Teachers) -> list[Kind]:
    """The kinds of the teachers' heads. One has `exports_with` only if its head has that model."""
    kinds = []
    for head, nlp in teachers.owners.items():
        if kind := kind_of(nlp, head):
            model = nlp.config.interpolate()["components"][head]["model"]["@architectures"]
            kinds.append(kind if model == kind.exports_with else replace(kind, exports_with=None))
    return kinds


def _parts_of(engine: Engine) -> Parts:
    if engine.snapshot.encoder.is_rounded:
        raise ListenersError(
            "The first pipeline is stored in int8, so the student cannot start from its "
            "weights. Name the pipeline that it was made from, or set --student."
        )
    contents: Any = engine.contents()
    tensors = {name: weight.tensor for name, weight in lora.merged(contents.weights).items()}
    return contents.config, tensors, contents.splitter
