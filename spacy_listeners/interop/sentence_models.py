"""The modules of a sentence-transformers model, to and from a `text_embedder`."""

import re
from pathlib import Path
from typing import Any

import srsly
from safetensors.numpy import save_file

from ..encoder.checkpoint import WEIGHT_FILES, Checkpoint, read_weights
from ..engine.snapshot import Snapshot
from .hub_head import HubHead, HubLinear, Unfit, listener_block, name_linear, take_linear

PACKAGE = "sentence_transformers."
POOLINGS = {"cls": "start", "cls_token": "start", "mean": "mean", "mean_tokens": "mean"}
ACTIVATIONS = {
    "identity": "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
}
REQUIRED = {
    "model_type": "SentenceTransformer",
    "truncate_dim": None,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "use_residual": False,
    "module_input_name": "sentence_embedding",
}
"""Settings with their only supported value. Any other value would change the vectors."""
MUST_BE_EMPTY = (
    *("model_args", "tokenizer_args", "config_args", "tokenizer_name_or_path"),
    *("model_kwargs", "processor_kwargs", "config_kwargs", "processing_kwargs"),
)
TRANSFORMER_CONFIGS = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta")
"""Early releases named `sentence_bert_config.json` after the family."""


def read_sentence_model(checkpoint: Checkpoint, modules_file: Path) -> HubHead:
    """Read a model's pooling, Dense modules and settings, without downloading its encoder."""
    whole = _settings(checkpoint, "config_sentence_transformers.json")
    if checkpoint.find("model_head.pkl"):
        raise Unfit(
            "it is a SetFit model, whose classifier is a pickle. To import only its embeddings, "
            "copy the folder without model_head.pkl."
        )
    modules = [each for each in srsly.read_json(modules_file) if _kind(each) != "Dropout"]
    kinds = ", ".join(map(_kind, modules))
    if not re.fullmatch("Transformer, Pooling(, Dense)*(, Normalize)?", kinds):
        raise Unfit(
            f"its modules are {kinds}. Choose a model that has a Transformer, a Pooling, any Dense "
            "and an optional Normalize, in that order."
        )
    folders = [module["path"] for module in modules]
    if folders[0] or not all(re.fullmatch(r"\w+", folder) for folder in folders[1:]):
        raise Unfit(
            "its Transformer must lie in the model's own folder, and each other module right "
            "below it. Save it again with a current sentence-transformers."
        )
    names = (f"sentence_{family}_config.json" for family in TRANSFORMER_CONFIGS)
    encoder = next(filter(None, (_settings(checkpoint, name) for name in names)), {})
    pooling = _settings(checkpoint, f"{folders[1]}/config.json", required=True)
    normalize = kinds.endswith("Normalize")

    width = pooling.get("embedding_dimension") or pooling["word_embedding_dimension"]
    linears, activations = [], []
    for folder in folders[2 : len(folders) - normalize]:
        linear, activation = _read_dense(checkpoint, folder, width)
        linears.append(linear)
        activations.append(activation)
        width = len(linear.bias)
    model = {
        "@architectures": "spacy-listeners.TextEmbedder.v1",
        "widths": [len(linear.bias) for linear in linears],
        "activations": activations,
        "normalize": normalize,
        "tok2vec": listener_block("Document", _pooling(pooling)),
    }
    lowercase = bool(encoder.get("do_lower_case"))
    head = HubHead("text_embedder", {"model": model}, linears, lowercase=lowercase)

    tokenizer = checkpoint.read_json("tokenizer_config.json") or {}
    if window := encoder.get("max_seq_length") or tokenizer.get("model_max_length"):
        head.encoder_settings["window"] = int(window)
    prompts = {name: text for name, text in (whole.get("prompts") or {}).items() if text}
    if prompt := prompts.pop(whole.get("default_prompt_name"), None):
        if not pooling.get("include_prompt", True):
            raise Unfit("its pooling has include_prompt = false. Choose another model.")
        if "$" in prompt:
            raise Unfit("its default prompt has a $, which spaCy's config cannot hold. Remove it.")
        head.encoder_settings["prompt"] = prompt
    if prompts:
        head.notes.append(f"To use another of its prompts, set the encoder's `prompt`: {prompts}")
    measure = whole.get("similarity_fn_name") or "cosine"
    if measure != "cosine" and not (measure == "dot" and normalize):
        head.notes.append(f"It compares vectors by {measure!r}, and doc.similarity is the cosine")
    return head


def _kind(module: dict[str, Any]) -> str:
    """A module's class name. A stock module's package is cut off, as it differs by release."""
    return module["type"].split(".")[-1] if module["type"].startswith(PACKAGE) else module["type"]


def _settings(checkpoint: Checkpoint, filename: str, required: bool = False) -> dict[str, Any]:
    settings = checkpoint.read_json(filename)
    if settings is None and required:
        raise Unfit(f"it lacks the file {filename}. Download or save it again.")
    for key, value in (settings or {}).items():
        if value != REQUIRED.get(key, value) or (key in MUST_BE_EMPTY and value):
            raise Unfit(f"its {filename} has {key} = {value!r}. Choose another model.")
    return settings or {}


def _pooling(settings: dict[str, Any]) -> str:
    flags = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    modes = settings.get("pooling_mode") or [flag.removeprefix("pooling_mode_") for flag in flags]
    mode = (modes if isinstance(modes, str) else " and ".join(modes)) or "mean"
    if mode not in POOLINGS:
        raise Unfit(f"its pooling mode is {mode}. Choose a model that pools by cls or by mean.")
    return POOLINGS[mode]


def _read_dense(checkpoint: Checkpoint, folder: str, n_inputs: int) -> tuple[HubLinear, str]:
    settings = _settings(checkpoint, f"{folder}/config.json", required=True)
    function = settings.get("activation_function", ACTIVATIONS["tanh"])
    activation = function.split(".")[-1].lower()
    if activation not in ACTIVATIONS or not function.startswith("torch."):
        raise Unfit(f"its {folder} has the activation {function}. Choose another model.")
    path = next(filter(None, (checkpoint.find(f"{folder}/{name}") for name in WEIGHT_FILES)), None)
    if path is None:
        raise Unfit(f"it lacks the weights of {folder}. Download or save it again.")
    has_bias = settings.get("bias", True)
    return take_linear(read_weights(path), "linear", n_inputs, has_bias), activation


def write_modules(head: HubHead, snapshot: Snapshot, folder: Path) -> None:
    """Add the files that make an encoder's folder a sentence-transformers model.

    The files have the keys of sentence-transformers 2, which later versions read too.
    """
    model = head.config["model"]
    pooling, activations = model["tok2vec"]["pooling"], model["activations"] or []
    if unknown := set(activations) - ACTIVATIONS.keys():
        raise Unfit(
            f"sentence-transformers has no activation {min(unknown)!r}. Train with another."
        )
    modules = [{"idx": 0, "name": "0", "path": "", "type": f"{PACKAGE}models.Transformer"}]

    def add(kind: str, settings: dict[str, Any] | None = None) -> Path:
        i = len(modules)
        path = folder / f"{i}_{kind}"
        modules.append(
            {"idx": i, "name": str(i), "path": path.name, "type": f"{PACKAGE}models.{kind}"}
        )
        path.mkdir()
        if settings:
            srsly.write_json(path / "config.json", settings)
        return path

    add(
        "Pooling",
        {
            "word_embedding_dimension": snapshot.encoder.config.width,
            "pooling_mode_cls_token": pooling == "start",
            "pooling_mode_mean_tokens": pooling == "mean",
        },
    )
    for linear, activation in zip(head.linears, activations, strict=True):
        sizes = dict(zip(("out_features", "in_features"), linear.weight.shape, strict=True))
        path = add("Dense", sizes | {"bias": True, "activation_function": ACTIVATIONS[activation]})
        save_file(name_linear("linear", linear), path / "model.safetensors", {"format": "pt"})
    if model["normalize"]:
        add("Normalize")
    srsly.write_json(folder / "modules.json", modules)
    # `do_lower_case` is off, since any lowercasing is part of the exported tokenizer.
    encoder = {"max_seq_length": snapshot.windower.size, "do_lower_case": False}
    srsly.write_json(folder / "sentence_bert_config.json", encoder)
    if prompt := head.encoder_settings.get("prompt"):
        whole = {"prompts": {"default": prompt}, "default_prompt_name": "default"}
        srsly.write_json(folder / "config_sentence_transformers.json", whole)
