"""Making a pipeline of a fine-tuned Hugging Face model, with its head."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.training import Example
from thinc.api import Model
from tokenizers import Tokenizer, normalizers

from ..encoder.checkpoint import Checkpoint
from ..encoder.pieces.loading import read_splitter
from ..encoder.pieces.splitter import Splitter, get_splitter
from ..engine.origin import Parts
from ..engine.settings import MAX_WINDOW
from ..errors import ListenersError
from ..files import PACKAGE_NAME
from ..listeners.layers.transformer import get_engine
from ..words.factory import blank
from .classifiers import check_classifier, read_classifier
from .hub_head import HubHead, Unfit
from .sentence_models import read_sentence_model

ENCODER = "transformer"
LEARN_RATE_FACTOR = 0.03
"""With spaCy's default rate of 1e-3, the encoder trains on at 3e-5, as is usual in fine-tuning."""


def is_model(source: str) -> bool:
    """Whether this is a Hugging Face folder, or looks like a Hub id and names no pipeline."""
    folder = Path(source).expanduser()
    if folder.exists():
        has = {name for name in ("config.cfg", "config.json") if (folder / name).is_file()}
        return has == {"config.json"} or (folder / "modules.json").is_file()
    is_package = PACKAGE_NAME.fullmatch(source) or (source.isidentifier() and find_spec(source))
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source)) and not is_package


def import_model(
    source: str,
    lang: str,
    precision: str,
    revision: str | None = None,
    tokenizer_settings: Mapping[str, Any] | None = None,
) -> tuple[Language, list[str]]:
    """A pipeline of a shared encoder and the model's head, and a few lines that describe it.

    source: A Hub id or a folder.
    revision: For a Hub id, a branch, a tag or a commit.
    """
    nlp = blank(lang)
    checkpoint = Checkpoint(source, revision)
    if revision and checkpoint.is_folder:
        raise ListenersError(f"{source} is a folder, which has no revisions. Leave out --revision.")
    head, parts = _read(checkpoint, tokenizer_settings)
    limit = min(parts[0].max_window, MAX_WINDOW)
    window = min(head.encoder_settings.get("window", limit), limit)
    block = {
        "@architectures": "spacy-listeners.PretrainedTransformer.v1",
        "name": None,  # Initializing from the checkpoint would lose the head.
        "precision": precision,
        "learn_rate_factor": LEARN_RATE_FACTOR,
        "pieces": "raw-text",
        **head.encoder_settings,
        "window": window,
    }
    encoder = nlp.add_pipe("shared_encoder", ENCODER, config={"model": block}).model  # type: ignore[attr-defined]
    get_engine(encoder).adopt(parts)
    _add_head(nlp, head)
    nlp.meta["requirements"] = [f"spacy-listeners>={version('spacy-listeners')}"]
    if not checkpoint.is_folder:
        nlp.meta["sources"] = [checkpoint.credit]
        head.notes.append(f"It comes from the commit {checkpoint.commit}")

    name, component = nlp.pipeline[-1]
    labels = getattr(component, "labels", ())
    sets = nlp.get_pipe_meta(name).assigns[0]  # type: ignore[index]
    return nlp, [
        f"{ENCODER}: the shared encoder, with windows of {window} pieces",
        f"{name}: sets {sets}" + f", with the labels {', '.join(labels)}" * bool(labels),
        *head.notes,
    ]


def linear_layers(model: Model) -> list[Model]:
    """The layers of a head's model that `HubHead.linears` describes."""
    return (
        [model.get_ref("output_layer")] if "output_layer" in model.ref_names else model.layers[1:]
    )


def _read(checkpoint: Checkpoint, settings: Mapping[str, Any] | None) -> tuple[HubHead, Parts]:
    """Read the head and the encoder. Small files come first, so a refusal downloads no weights."""
    try:
        hf, head = checkpoint.read_json("config.json"), None
        if modules := checkpoint.find("modules.json"):
            head = read_sentence_model(checkpoint, modules)
        elif hf is not None:
            check_classifier(hf, checkpoint.name)
        checkpoint.check()
        splitter = read_splitter(checkpoint, settings)
        config, tensors = checkpoint.read()
        head = head or read_classifier(config, checkpoint.read_all_tensors())
    except Unfit as reason:
        raise ListenersError(
            f"{checkpoint.name!r} cannot be imported: {reason}{checkpoint.offline_note}"
        ) from None
    except ListenersError as error:
        if "tokenizer_settings" in str(error):  # The message names a config setting.
            error.args = (f"{error} `import` takes them as JSON, in --tokenizer-settings.",)
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise ListenersError(
            f"{checkpoint.name!r} cannot be imported: something that describes its head is missing "
            f"or malformed ({error!r}). Download or save it again."
        ) from error
    # `transformers` may have recorded the folder that the model was loaded from.
    hf = {key: value for key, value in config.hf.items() if key != "_name_or_path"}
    config = replace(config, hf_json=json.dumps(hf))
    return head, (config, tensors, _lowercasing(splitter) if head.lowercase else splitter)


def _lowercasing(splitter: Splitter) -> Splitter:
    tokenizer = Tokenizer.from_str(splitter.json)
    own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
    tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return get_splitter(tokenizer.to_str())


def _add_head(nlp: Language, head: HubHead) -> None:
    component = nlp.add_pipe(head.factory, head.name, config=head.config)
    examples = [Example.from_dict(nlp.make_doc("a"), {})]
    labels = {"labels": head.labels} if head.labels else {}
    component.initialize(lambda: examples, nlp=nlp, **labels)  # type: ignore[attr-defined]
    for layer, linear in zip(linear_layers(component.model), head.linears, strict=True):  # type: ignore[attr-defined]
        for name, tensor in zip("Wb", linear, strict=True):
            layer.set_param(name, layer.ops.xp.array(tensor))
    if head.factory == "entity_tagger":
        component.share_classifier()  # type: ignore[attr-defined]
