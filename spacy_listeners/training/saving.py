"""A training checkpoint: all weights, the optimizer's state, and how far the job has come."""

import inspect
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import spacy
import srsly
from spacy.language import DEFAULT_CONFIG, Language
from thinc.api import Optimizer, xp2torch

from ..encoder.weights import storage
from ..encoder.weights.weight import Weight
from ..errors import ListenersError
from ..files import check_format, write_file
from ..heads.base import Head
from ..heads.outputs import output_layer
from ..listeners.blocks import our_blocks
from ..listeners.layers.find import listeners_of
from ..listeners.layers.transformer import engines_in, nodes_of
from . import holds
from .parameters import EncoderParameter, Parameters, assign_if_different, state_holders

FORMAT = 3
FILENAME = "checkpoint.safetensors"
STATES = ("mom1", "mom2", "averages")
Block = dict[str, Any]


@dataclass
class Progress:
    """How far a job has come. `seed` fixes the random numbers of all its steps."""

    seed: int
    step: int = 0
    """The number of the next step to take."""
    words: int = 0
    seconds: int = 0
    scores: list[tuple[float, int]] = field(default_factory=list)
    """The score and the step of each evaluation."""
    performance: dict[str, Any] = field(default_factory=dict)
    """All scores of the last evaluation, for the pipeline's meta."""

    @property
    def best_step(self) -> int:
        return max(self.scores, key=lambda pair: pair[0])[1]


def write_checkpoint(
    path: Path,
    job: dict[str, Any],
    progress: Progress,
    nlp: Language,
    parameters: Parameters,
    optimizer: Optimizer,
) -> None:
    """Save all that resuming needs. `job` holds what must not change: see `read_checkpoint`."""
    tensors = {f"weights/{name}": parameter.value for name, parameter in parameters.items()}
    for state in STATES:
        arrays = getattr(optimizer, state) or {}
        for name, parameter in parameters.items():
            if parameter.key in arrays:
                tensors[f"{state}/{name}"] = xp2torch(arrays[parameter.key])
    counts = {name: optimizer.nr_update.get(p.key, 0) for name, p in parameters.items()}
    saved = {"format": FORMAT, "job": job, "progress": asdict(progress), "updates": counts}
    saved["states"] = {name: holder.state_id for name, holder in state_holders(nlp).items()}
    weights = {name: Weight(tensor) for name, tensor in tensors.items()}
    saved["listeners"] = holds.describe(nlp, weights)
    write_file(path, storage.to_chunks({"training": json.dumps(saved, default=float)}, weights))


def read_checkpoint(
    path: Path, job: dict[str, Any], nlp: Language, parameters: Parameters, optimizer: Optimizer
) -> Progress:
    """Restore the parameters and the optimizer, and return the progress.

    `job` holds what must be as it was at saving. The error names a difference by its key.
    A key of `job` that the checkpoint lacks, as one of an earlier release may, is not compared.
    """
    metadata, weights = storage.read_file(path)
    saved = json.loads(metadata["training"])
    check_format(saved["format"], FORMAT, str(path))
    job = json.loads(json.dumps(job))
    _keep_frozen_dropout(nlp, job["settings"], saved["job"]["settings"])
    job["settings"] = without_new_defaults(job["settings"], saved["job"]["settings"], nlp)
    for what, value in job.items():
        if saved["job"].get(what, value) != value:
            raise ListenersError(
                f"{path} was saved with other {what}. Resume with the same, or start anew with "
                "another --output."
            )
    holds.hold_all(nlp)
    for name, parameter in parameters.items():
        assign_if_different(parameter, weights[f"weights/{name}"].tensor)
        optimizer.nr_update[parameter.key] = saved["updates"][name]
        for state in STATES:
            if weight := weights.get(f"{state}/{name}"):
                getattr(optimizer, state)[parameter.key] = parameter.as_array(weight.tensor)
    if "states" not in saved:
        _name_trained_states(nlp, parameters, saved["updates"], saved["progress"])
    for name, state_id in saved.get("states", {}).items():
        state_holders(nlp)[name].state_id = state_id
    holds.restore(nlp, saved.get("listeners", {}), weights)
    progress = Progress(**saved["progress"])
    progress.scores = [(score, step) for score, step in progress.scores]
    return progress


def saved_job(path: Path) -> dict[str, Any]:
    """The `job` that a checkpoint was written with."""
    return json.loads(storage.read_file(path)[0]["training"])["job"]


def fit_head_to(path: Path, head: Head) -> bool:
    """Give a new head the labels and sizes that it has in a checkpoint. Tell if they differed.

    An earlier release may have found other labels in the same corpus. A lemmatizer's labels are
    only in the `model-last` beside the checkpoint.
    """
    job, cfg = saved_job(path), path.parent / "model-last" / head.name / "cfg"
    outputs = job["labels"].get(head.name) if head.labels == tuple(head.outputs) else None
    outputs = srsly.read_json(cfg)[head.OUTPUTS] if cfg.exists() else outputs
    if not outputs or outputs == head.outputs:
        return False
    layer, sizes = output_layer(head.model), job["sizes of weights"]
    prefix = f"{head.name}/{list(nodes_of(head)).index(layer)}/"
    shapes = {name: sizes[prefix + name] for name in layer.param_names if prefix + name in sizes}
    if "b" not in shapes:  # This is another head, which `read_checkpoint` will report.
        return False
    head.cfg[head.OUTPUTS] = outputs[: shapes["b"][0]]  # `model-last` can be a save ahead.
    for name in shapes:
        layer.set_param(name, None)  # Thinc resizes no layer that has parameters.
    for node in head.model.walk():
        if node.has_dim("nO") and layer in node.walk():
            node.set_dim("nO", len(head.outputs), force=True)
    if "E" in shapes:
        layer.set_dim("n_rows", shapes["E"][0], force=True)
    for name, shape in shapes.items():
        layer.set_param(name, layer.ops.alloc_f(tuple(shape)))
    return True


def without_new_defaults(
    block: Block, saved: Block, nlp: Language, defaults: Block = DEFAULT_CONFIG
) -> Block:
    """A copy of `nlp`'s config without keys that `saved` lacks and that have their defaults.

    An earlier release knew fewer settings, so its checkpoint's config can lack keys. `block` and
    `saved` have been through JSON. `defaults` are the enclosing block's defaults for this one.
    """
    defaults = _defaults_of(block, nlp, defaults)
    kept = {}
    for key, value in block.items():
        if isinstance(value, dict) and isinstance(saved.get(key), dict):
            inner = defaults.get(key)
            value = without_new_defaults(
                value, saved[key], nlp, inner if isinstance(inner, dict) else {}
            )
        is_default = key in defaults and value == json.loads(json.dumps(defaults[key], default=str))
        if key in saved or not is_default:
            kept[key] = value
    return kept


def _defaults_of(block: Block, nlp: Language, inherited: Block) -> Block:
    """What spaCy would fill a block with: its function's own defaults, and then the config's."""
    if isinstance(name := block.get("factory"), str) and nlp.has_factory(name):
        # `nlp.factories` would lack those that were registered after the language's own.
        factories, own_name = spacy.registry.factories, nlp.get_factory_name(name)
        function = factories.get(own_name if own_name in factories else name)
        inherited = nlp.get_factory_meta(name).default_config or {}
    elif registry := next((key for key in block if key.startswith("@")), None):
        function = spacy.registry.get(registry[1:], block[registry])
        if inherited.get(registry) != block[registry]:
            inherited = {}
    else:
        return inherited
    arguments = inspect.signature(function).parameters.values()
    own = {each.name: each.default for each in arguments if each.default is not each.empty}
    return own | dict(inherited)


def _keep_frozen_dropout(nlp: Language, config: dict[str, Any], saved: dict[str, Any]) -> None:
    """Turn `frozen_dropout` on again for a job that began when that was the default."""
    for name, pipe in nlp.components:
        old = dict(our_blocks(saved["components"].get(name, {}), "Transformer")).values()
        if old and all(block.setdefault("frozen_dropout", True) for block in old):
            for engine in engines_in(pipe):
                engine.prepare_change({"frozen_dropout": True})()
            for each in (config["components"][name], nlp.get_pipe_config(name)):
                for _, block in our_blocks(each, "Transformer"):
                    block["frozen_dropout"] = True


def _name_trained_states(
    nlp: Language, parameters: Parameters, updates: dict[str, int], progress: dict
) -> None:
    """Format 1 has no state ids. Give one to each encoder that took steps, and to its heads."""
    frozen = nlp.config.interpolate()["training"]["frozen_components"]
    stepped = {
        parameter.engine
        for name, parameter in parameters.items()
        if isinstance(parameter, EncoderParameter) and updates[name]
    }
    for name, pipe in nlp.pipeline:
        for each in listeners_of(pipe):
            if each.engine and each.engine in stepped and name not in frozen:
                each.engine.history.enrol(each.link)
    for engine in stepped:
        engine.history.advance(progress)
