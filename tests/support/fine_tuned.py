"""Tiny classifiers and sentence models with random weights, and what their own libraries give."""

import json

import numpy
import srsly
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from .checkpoints import WIDTH, make_model, write_checkpoint, write_tokenizer

TAGS = ["B-GPE", "O", "I-PER", "I-GPE", "B-PER"]
CATS = ["PLACE", "OTHER", "ANIMAL"]


def write_classifier(folder, kind, family="bert", labels=None, **overrides):
    """`kind` is "Token" or "Sequence"."""
    labels = dict(enumerate(labels or (TAGS if kind == "Token" else CATS)))
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    make_model(family, auto=auto, id2label=labels, **overrides).save_pretrained(folder)
    write_tokenizer(folder, family)
    return folder


def write_sentence_model(folder, family="bert", mode="mean_tokens", dense=(), normalize=True):
    """`dense` has a width and the name of a torch activation for each Dense module."""
    write_checkpoint(folder, family)
    kinds = ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]
    paths = ["", *(f"{i}_{kind}" for i, kind in enumerate(kinds) if i)]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    srsly.write_json(folder / "modules.json", modules)
    edit(folder / "sentence_bert_config.json", max_seq_length=48, do_lower_case=False)
    pooling = {"pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True}
    edit(folder / "1_Pooling/config.json", word_embedding_dimension=WIDTH, **pooling)
    n_inputs = WIDTH
    for path, (width, name) in zip(paths[2:], dense, strict=False):
        function = f"{getattr(torch.nn, name).__module__}.{name}"
        sizes = {"in_features": n_inputs, "out_features": width}
        edit(folder / path / "config.json", bias=True, activation_function=function, **sizes)
        tensors = torch.nn.Linear(n_inputs, width).state_dict(prefix="linear.")
        save_file(tensors, folder / path / "model.safetensors")
        n_inputs = width
    return folder


def edit(path, **changes):
    path.parent.mkdir(exist_ok=True)
    srsly.write_json(path, (srsly.read_json(path) if path.exists() else {}) | changes)


def embed(folder, texts):
    """What sentence-transformers computes from such a folder, with `transformers` alone."""

    def read(name):
        return json.loads((folder / name).read_bytes()) if (folder / name).exists() else {}

    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    whole = read("config_sentence_transformers.json")
    prompt = whole.get("prompts", {}).get(whole.get("default_prompt_name"), "")
    lowercase = read("sentence_bert_config.json")["do_lower_case"]
    vectors = []
    for text in texts:
        ids = tokenizer.encode((prompt + text).lower() if lowercase else prompt + text).ids
        x = model(torch.tensor([ids])).last_hidden_state[0]
        for module in read("modules.json")[1:]:
            settings = read(f"{module['path']}/config.json")
            if module["type"].endswith("Pooling"):
                x = x[0] if settings.get("pooling_mode_cls_token") else x.mean(0)
            elif module["type"].endswith("Dense"):
                tensors = load_file(folder / module["path"] / "model.safetensors")
                activation = getattr(torch.nn, settings["activation_function"].split(".")[-1])()
                x = activation(tensors["linear.weight"] @ x + tensors["linear.bias"])
            else:
                x = x / x.norm()
        vectors.append(x.detach().numpy())
    return numpy.stack(vectors)
