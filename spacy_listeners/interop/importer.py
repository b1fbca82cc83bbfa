"""Converting a pipeline of spacy-transformers or spacy-curated-transformers.

The folder is copied, and only the encoders, their heads' models, the config and the meta are
written anew. So no other component has to be built, or even be installed.
"""

import copy
import pickle
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import srsly
from spacy.util import load_config, registry, set_dot_to_object
from thinc.api import Model

from ..errors import ListenersError
from ..listeners import checksums
from ..listeners.blocks import build, inline
from ..listeners.component import FILENAME
from ..listeners.layers.find import listeners_of
from ..listeners.layers.listener import init_for
from ..listeners.layers.transformer import get_engine
from . import from_curated, from_transformers
from .old import Node, OldListener, read_model, restore

PLUGINS = {module.PLUGIN: module for module in (from_curated, from_transformers)}
FACTORIES = {module.FACTORY: module for module in PLUGINS.values()}

Encoders = dict[str, Model]


def needs_import(folder: Path) -> bool:
    """Whether a saved pipeline has blocks of one of the other plugins."""
    return any(_old_blocks(load_config(folder / "config.cfg")["components"]))


def import_pipeline(folder: Path, new: Path, precision: str) -> list[str]:
    """Fill the folder `new`. Returns a line for each thing that was converted or dropped."""
    config = load_config(folder / "config.cfg")
    resolved = config.interpolate()
    inline(config, resolved, blocks=False)
    encoders: Encoders = {}
    report = []
    for name in config["nlp"]["pipeline"]:
        component = resolved["components"][name]
        with _about(name, folder):
            if plugin := FACTORIES.get(component.get("factory")):
                initialize = resolved.get("initialize", {}).get("components", {})
                old = plugin.shared_encoder(component, initialize.get(name, {}))
                block = old.block | {"precision": precision}
                encoders[name] = build(block)
                read_model(folder / name / "model", old.tree, {})
                get_engine(encoders[name]).adopt(old.read())
                (new / name).mkdir()
                encoders[name].shims[0].to_disk(new / name / FILENAME)
                component = {"factory": "shared_encoder", "model": _filled(block)}
                config.get("initialize", {}).get("components", {}).pop(name, None)
                report.append(f"{name}: the shared encoder")
            elif any(_old_blocks(component)):
                model = _convert_head(folder / name / "model", component, encoders, precision)
                shutil.copytree(folder / name, new / name, ignore=_only(folder / name, "model"))
                model.to_disk(new / name / "model")
                own = any(each.owns_engine for each in listeners_of(model))
                report.append(f"{name}: {'has its own encoder' if own else 'listens'}")
            else:
                continue
        config["components"][name] = component
    if not report:
        raise ListenersError(
            f"{folder} has nothing to import: it uses neither {' nor '.join(PLUGINS)}."
        )
    report += _drop_training_hooks(config)
    done = [path.name for path in new.iterdir()]
    ignore = _only(folder, *done, "config.cfg", "meta.json")
    shutil.copytree(folder, new, ignore=ignore, dirs_exist_ok=True)
    config.to_disk(new / "config.cfg")
    srsly.write_json(new / "meta.json", _convert_meta(srsly.read_json(folder / "meta.json")))
    names = config["nlp"]["pipeline"]
    checksums.write(new, [name for name in names if (new / name / "model").exists()], {})
    return report


def _convert_head(path: Path, component: Any, encoders: Encoders, precision: str) -> Model:
    """Convert the head saved at `path`, edit its config block in place, and return its model."""
    olds: dict[str, OldListener] = {}
    for place, plugin, block in _old_blocks(component):
        if place.split(".")[0] != "model":
            raise ListenersError(f"Its setting {place!r} lies outside `model`, and cannot convert.")
        olds[place] = PLUGINS[plugin].listener(block)

    def block_for(old: OldListener, **changes: str) -> dict[str, Any]:
        if old.encoder is None:
            return old.block | changes
        return old.encoder.block | {"precision": precision, "wrapped_listener": old.block | changes}

    # Set each listener's `upstream` to its block's path, to find the layer that it becomes.
    draft = copy.deepcopy(component)
    for place, old in olds.items():
        set_dot_to_object(draft, place, block_for(old, upstream=place))
    model = build(draft["model"])
    listeners = {each.link.upstream: each for each in listeners_of(model)}
    replaced = {}
    for place, old in olds.items():
        found = listeners[place]
        pooled = found.link.view.rows == "pieces"
        old.pooling.layers = [found.layer.layers[-1].layers[0] if pooled else Node("reduce_mean")]
        replaced[found.outer] = old.tree
    entries = read_model(path, model, replaced)

    for place, old in olds.items():
        found = listeners[place]
        listener = found.layer
        if old.encoder is None:
            engine = get_engine(_upstream(encoders, old.block.get("upstream", "*")))
            found.link.state_id = engine.history.state_id
            init_for(listener, engine)
        else:
            get_engine(found.outer.layers[0]).adopt(old.encoder.read())
            found.outer.initialize()
        for name, tensor in (old.read_mix() if old.read_mix else {}).items():
            listener.layers[0].set_param(name, listener.ops.asarray_f(tensor.tolist()))
        set_dot_to_object(component, place, _filled(block_for(old)))
    restore(model, entries)
    return model


def _upstream(encoders: Encoders, upstream: str) -> Model:
    names = [name for name in encoders if upstream in ("*", name)]
    if len(names) != 1:
        raise ListenersError(
            f"Its listener has upstream = {upstream!r}, which matches {len(names)} of the "
            f"encoders before it ({', '.join(encoders) or 'none'}). Set `upstream` in config.cfg "
            "to the one that it was trained on."
        )
    return encoders[names[0]]


def _old_blocks(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    """The outermost blocks that name an old plugin, each with its place and the plugin."""
    for key, block in section.items():
        if isinstance(block, dict):
            plugins = {str(name).split(".")[0] for k, name in block.items() if k.startswith("@")}
            if plugins & PLUGINS.keys():
                yield prefix + key, plugins.pop(), block
            else:
                yield from _old_blocks(block, f"{prefix}{key}.")


def _drop_training_hooks(config: Any) -> list[str]:
    report = []
    for place, _, block in list(_old_blocks(config)):
        (name,) = (value for key, value in block.items() if key.startswith("@"))
        if place != "training.before_update":
            raise ListenersError(f"[{place}] is {name!r}, which cannot be converted. Remove it.")
        set_dot_to_object(config, place, None)
        report.append(f"[{place}]: dropped {name}. Use spacy-listeners.unfreeze.v1 instead")
    return report


def _convert_meta(meta: dict[str, Any]) -> dict[str, Any]:
    old = re.compile(r"(spacy[-_])?(curated[-_])?transformers(?![\w-])|curated[-_]tokenizers")
    kept = [line for line in meta.get("requirements", []) if not old.match(line)]
    return meta | {"requirements": [*kept, f"spacy-listeners>={version('spacy-listeners')}"]}


def _filled(block: dict[str, Any]) -> dict[str, Any]:
    return registry.fill({"model": block}, validate=False)["model"]


def _only(folder: Path, *names: str) -> Any:
    """For `copytree`: leave out these entries of this folder, but not of its subfolders."""
    return lambda parent, _: names if Path(parent) == folder else ()


@contextmanager
def _about(name: str, folder: Path) -> Iterator[None]:
    if Path(name).name != name or name == "..":
        raise ListenersError(f"The component name {name!r} is not a plain file name. Rename it.")
    try:
        yield
    except ListenersError as error:
        raise ListenersError(f"The component {name!r}: {error}") from error
    except (ValueError, KeyError, TypeError, RuntimeError, pickle.UnpicklingError) as error:
        raise ListenersError(
            f"The component {name!r} cannot be converted. Check that {folder} loads with its old "
            f"plugin, and pass any custom architectures with --code. The cause: {error!r}"
        ) from error
