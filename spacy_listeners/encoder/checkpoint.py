"""Reading a Hugging Face checkpoint, from the Hub or a folder. Only `.bin` weights need torch."""

import json
import pickle
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ..compat.extras import check_torch
from ..errors import ListenersError, ListenersWarning
from .config import EncoderConfig
from .families import FAMILIES, get_family, parse_config
from .hub import CheckpointFiles
from .shapes import shapes

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
TASK_CLASS = r"\w+(Classification|ForQuestionAnswering|ForMultipleChoice)\w*"
QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quantization")


class Outline(NamedTuple):
    family: str
    width: int
    n_layers: int
    max_window: int


class Checkpoint(CheckpointFiles):
    """The config and weights of a checkpoint. `pieces/loading.py` reads the tokenizer."""

    @property
    def credit(self) -> dict[str, str | None]:
        """A Hub model's entry for the `sources` in a pipeline's meta."""
        url = f"https://huggingface.co/{self.name}/tree/{self.commit}"
        return {"name": self.name, "url": url, "revision": self.commit}

    def check(self) -> None:
        """Refuse what `config.json` alone rules out, before anything large is downloaded."""
        hf = self._read_config()
        if key := next(filter(hf.get, QUANTIZATION_KEYS), None):
            raise self._quantized(f"its config.json has `{key}`")
        if str(hf.get("model_type")) in FAMILIES:
            self._parse(hf)
        else:
            check_torch(f"The model family {hf.get('model_type')!r}")
            from .other_families import check_family

            check_family(hf, self.name)

    def read(self) -> tuple[EncoderConfig, dict[str, NDArray]]:
        """The encoder's config, and its weights in fp32. Task heads are left out."""
        self.check()
        hf = self._read_config()
        if str(hf.get("model_type")) not in FAMILIES:
            from .other_families import read_model

            self.read_all_tensors()  # Only to check the shards' names and the number formats.
            return read_model(hf.get("model_type"), self)
        config = self._parse(hf)
        return config, self._read_tensors(config)

    def read_all_tensors(self) -> dict[str, NDArray]:
        """All tensors, a task head's too. They may be mapped to the files, so copy any to keep."""
        files = map(read_weights, self._weight_files())
        tensors = {_modern_name(name): tensor for file in files for name, tensor in file.items()}
        for name, tensor in tensors.items():
            if re.search("weight|_packed_params", name) and not is_float(tensor):
                raise self._quantized(f"{name} is stored in integers or in 8 bits")
        return tensors

    def warn_of_head(self) -> None:
        """Warn that a fine-tuned head is left out. A head from pretraining gets no warning."""
        if found := re.search(TASK_CLASS, str(self._read_config().get("architectures"))):
            advice = " To keep it, run `listeners import` on it." * ("Classification" in found[0])
            warnings.warn(
                f"{self.name!r} is a {found[0]}. Only its encoder is used, and its head is left "
                f"out.{advice}",
                ListenersWarning,
                stacklevel=2,
            )

    def read_outline(self) -> Outline:
        """The encoder's family and sizes, without fetching any weights."""
        hf = self._read_config()
        family = str(hf.get("model_type"))
        if family not in FAMILIES:
            width, depth = hf.get("hidden_size", 768), hf.get("num_hidden_layers", 12)
            return Outline(family, width, depth, hf.get("max_position_embeddings", 512))
        config = self._parse(hf)
        return Outline(family, config.width, config.n_layers, config.max_window)

    def _read_config(self) -> dict[str, Any]:
        hf = self.read_json("config.json")
        if hf is None and (self.find("config.cfg") or self.find("encoder.safetensors")):
            raise ListenersError(
                f"{self.name!r} is a spaCy pipeline or a part of one, not a Hugging Face "
                'checkpoint. To use its encoder, write `source = "PIPELINE"` in the component\'s '
                "block. Or run `python -m spacy listeners export PIPELINE FOLDER`, and name that "
                "folder."
            )
        if hf is None:
            raise ListenersError(
                f"The checkpoint {self.name!r} has no config.json. "
                "Name a Hub model, or a folder that `save_pretrained` wrote."
            )
        return hf

    def _parse(self, hf: dict[str, Any]) -> EncoderConfig:
        try:
            return parse_config(hf)
        except ListenersError as error:
            raise ListenersError(f"In the config.json of {self.name!r}: {error}") from error
        except KeyError as error:
            raise ListenersError(f"Add {error} to the config.json of {self.name!r}.") from error
        except (TypeError, AttributeError) as error:
            raise ListenersError(
                f"A value in the config.json of {self.name!r} has the wrong type ({error}). "
                "Mend it or download it again."
            ) from error

    def _read_tensors(self, config: EncoderConfig) -> dict[str, NDArray]:
        family = get_family(config.family)
        theirs = {n.removeprefix(family.prefix): t for n, t in self.read_all_tensors().items()}
        n_layers = 0
        while family.hf_names(f"layers.{n_layers}.ffn.output.weight")[0] in theirs:
            n_layers += 1
        if n_layers != config.n_groups:
            raise self._mismatch(f"{config.n_groups} layers, but its weights have {n_layers}")
        tensors = {}
        for name, shape in shapes(config).items():
            parts = family.hf_names(name)
            expected = (shape[0] // len(parts), *shape[1:])
            for part in parts:
                found = tuple(theirs[part].shape) if part in theirs else "no such tensor"
                if found != expected:
                    raise self._mismatch(
                        f"{part} of shape {expected}, but its weights have {found}"
                    )
            # `concatenate` copies, so no tensor stays mapped to a file that may change.
            tensors[name] = numpy.concatenate([theirs.pop(part) for part in parts], dtype="float32")
            if not numpy.isfinite(tensors[name]).all():
                raise ListenersError(
                    f"{parts[0]} in the checkpoint {self.name!r} holds NaN or infinite values. "
                    "Download or export it again."
                )
        # An unread tensor in a layer, such as an adapter, would have changed the layer's output.
        # Only rotary frequencies (`inv_freq`) may be left, since the config determines them.
        layers = family.hf_names("layers.0.ffn.output.weight")[0].partition(".0.")[0]
        if unread := [n for n in theirs if n.startswith(layers) and not n.endswith("inv_freq")]:
            raise ListenersError(
                f"The checkpoint {self.name!r} has the tensor {min(unread)}, for which a "
                f"{config.family!r} layer has no place. Use the model before it was quantized, "
                "or merge its adapters into its weights."
            )
        return tensors

    def _quantized(self, evidence: str) -> ListenersError:
        return ListenersError(
            f"The checkpoint {self.name!r} is quantized: {evidence}. Use the model that it was "
            "made from. `listeners compact --precision int8` then makes the pipeline as small."
        )

    def _mismatch(self, detail: str) -> ListenersError:
        return ListenersError(
            f"The config.json of {self.name!r} calls for {detail}. "
            "Use the config.json that was saved with these weights."
        )

    def _weight_files(self) -> list[Path]:
        for filename in WEIGHT_FILES:
            if path := self.find(filename):
                return [path]
            if index := self.read_json(f"{filename}.index.json"):
                shards = dict.fromkeys(index.get("weight_map", {}).values())
                return [self._shard(shard) for shard in shards]
        raise ListenersError(
            f"The checkpoint {self.name!r} has no weights: there is no "
            f"{' or '.join(WEIGHT_FILES)}, whole or in shards. Add the file, or name another one."
            + self.offline_note
        )

    def _shard(self, filename: str) -> Path:
        if not isinstance(filename, str) or re.search(r"[/\\:]", filename):
            raise ListenersError(
                f"The index of {self.name!r} names the shard {filename!r}, which is not a plain "
                "file name. Shards must lie in the checkpoint's own folder."
            )
        path = self.find(filename)
        if path is None:
            raise ListenersError(
                f"The checkpoint {self.name!r} lacks its shard {filename}. Add it."
                + self.offline_note
            )
        return path


def _modern_name(name: str) -> str:
    """Early checkpoints call a layer norm's weight and bias gamma and beta."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


def read_weights(path: Path) -> dict[str, NDArray]:
    """The tensors of one weight file, by name. Their memory may be mapped to the file.

    Floats of 16 bits or more keep their values. Any other tensor fails `is_float`.
    """
    try:
        return _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, TypeError) as error:
        raise ListenersError(
            f"{path} is damaged, or holds something other than tensors. Download it again "
            "(in a git clone, with `git lfs pull`), or save it as safetensors."
        ) from error


def is_float(tensor: NDArray) -> bool:
    return tensor.dtype.kind == "f"


def _read_safetensors(path: Path) -> dict[str, NDArray]:
    """The `safetensors` package checks the file, but cannot give bf16 to numpy."""
    with safe_open(path, "numpy") as file:
        names = file.keys()
    whole = numpy.asarray(numpy.memmap(path, "uint8", "r"))
    start = 8 + int(whole[:8].view("<u8")[0])
    header = json.loads(whole[8:start].tobytes())
    tensors = {}
    for name in names:
        entry = header[name]
        data = whole[start:][slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":  # A bf16 number is the upper half of an fp32 number.
            data = (data.view("<u2").astype("uint32") << 16).view("float32").reshape(entry["shape"])
        elif entry["dtype"] in FLOATS:
            data = data.view(FLOATS[entry["dtype"]]).reshape(entry["shape"])
        tensors[name] = data
    return tensors


def _read_pickle(path: Path) -> dict[str, NDArray]:
    check_torch(f"Reading {path.name}")
    import torch

    def as_array(value: Any) -> NDArray:
        if torch.is_tensor(value) and value.is_floating_point() and value.element_size() > 1:
            return value.detach().float().numpy()
        return numpy.zeros(0, "uint8")

    tensors = {**torch.load(path, map_location="cpu", weights_only=True)}
    return {name: as_array(tensors.pop(name)) for name in list(tensors)}
