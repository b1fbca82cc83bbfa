"""Checkpoints as they are published, and ones that must be refused."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from spacy_listeners import ListenersError
from spacy_listeners.encoder.modules import blocks

from ..support.checkpoints import make_model, make_tokenizer
from ..support.observing import close, same, snapshot_of, vectors
from ..support.parity import TEXTS, tiny_reference
from ..support.pipelines import build
from ..support.steps import train


@pytest.fixture
def folder(bert, tmp_path):
    return Path(shutil.copytree(bert, tmp_path / "my checkpoint"))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def resave(folder, model, **options):
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, **options)


@pytest.mark.filterwarnings("ignore:.*its head is left out")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_sharded_with_a_task_head(folder, dtype):
    model = make_model("bert", auto=transformers.AutoModelForTokenClassification)
    resave(folder, model.to(dtype), max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert close(vectors(build(folder), texts=TEXTS), tiny_reference(folder)[-1], 1e-4)


def test_pytorch_bin_with_gamma_and_beta(folder, bert):
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    torch.save(tensors, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert same(vectors(build(folder)), vectors(build(bert)))


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_vocabulary_files_in_place_of_tokenizer_json(checkpoint, family, bom, newline, tmp_path):
    folder = Path(shutil.copytree(checkpoint(family), tmp_path / "checkpoint"))
    (folder / "tokenizer.json").unlink()
    for path in map(
        Path, [*make_tokenizer(family).model.save(str(folder)), folder / "config.json"]
    ):
        path.write_text(bom + path.read_text("utf-8"), "utf-8", newline=newline)
    settings = {"do_lower_case": True} if family == "bert" else None
    nlp = build(folder, tokenizer_settings=settings)
    assert same(vectors(nlp), vectors(build(checkpoint(family))))


def test_the_checkpoint_may_change_after_initialization(folder):
    nlp = build(folder)
    before = vectors(nlp)
    path = folder / "model.safetensors"
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert same(vectors(nlp), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "novel"}, "'novel' is not known to transformers"),
        ({"num_hidden_layers": 3}, "3 layers.*weights have 2"),
        ({"num_hidden_layers": 1}, "1 layers.*weights have 2"),
        ({"intermediate_size": 48}, r"\(48, 32\).*\(64, 32\)"),
        ({"vocab_size": 3_000_000}, r"\(3000000, 32\)"),
        ({"num_hidden_layers": 10**9}, "`n_layers` is 1000000000"),
        ({"hidden_size": 16384, "num_hidden_layers": 200}, "billion parameters"),
        ({"num_attention_heads": 5}, "multiple of `n_heads`"),
        ({"position_embedding_type": "relative_key"}, "'relative_key'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "is quantized"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "mish"}, "'mish' is not supported"),
    ],
)
def test_a_config_that_does_not_fit(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ListenersError, match=message):
        build(folder)


@pytest.mark.parametrize(
    ("filename", "absent"),
    [
        ("config.json", "no config.json"),
        ("model.safetensors", "no weights"),
        ("tokenizer.json", "no tokenizer.json"),
    ],
)
def test_a_missing_or_truncated_file(folder, filename, absent):
    (folder / filename).write_bytes((folder / filename).read_bytes()[:-20])
    with pytest.raises(ListenersError, match="(?i)my checkpoint.*download"):
        build(folder)
    (folder / filename).unlink()
    with pytest.raises(ListenersError, match=absent):
        build(folder)


def test_weights_that_are_not_finite(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["embeddings.LayerNorm.bias"][3] = float("nan")
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(ListenersError, match="embeddings.LayerNorm.bias.*NaN"):
        build(folder)


WEIGHT = "encoder.layer.0.output.dense.weight"


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
@pytest.mark.parametrize("filename", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_quantized_weights(checkpoint, tmp_path, family, filename, dtype):
    folder = Path(shutil.copytree(checkpoint(family), tmp_path / "checkpoint"))
    tensors = load_file(Path(checkpoint(family), "model.safetensors"))
    tensors[WEIGHT] = (100 * tensors[WEIGHT]).to(dtype)
    (folder / "model.safetensors").unlink()
    (torch.save if filename.endswith(".bin") else save_file)(tensors, folder / filename)
    with pytest.raises(ListenersError, match=f"is quantized: {WEIGHT}"):
        build(folder)


@pytest.mark.parametrize("extra", ["weight_scale", "lora_A.weight"])
def test_a_layer_with_scales_or_adapters(folder, bert, extra):
    tensors = load_file(Path(bert, "model.safetensors"))
    tensors[WEIGHT.replace("weight", extra)] = torch.ones(1)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(ListenersError, match=f"{extra}, for which a 'bert' layer has no place"):
        build(folder)


def test_a_tokenizer_of_another_model(folder):
    make_tokenizer("roberta").save(str(folder / "tokenizer.json"))
    with pytest.raises(ListenersError, match="vocabulary is for BPE"):
        build(folder)
    with pytest.raises(ListenersError, match="tokenizer has .* pieces"):
        build(folder, tokenizer_settings={"tokenizer_class": "RobertaTokenizer"})


@pytest.mark.parametrize("name", ["nobody/no-such-model", "./no/such/folder"])
def test_an_unknown_name(name, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ListenersError, match="not a folder, and could not be fetched"):
        build(name)


@pytest.mark.parametrize("part", ["", "transformer"])
def test_a_pipeline_is_not_a_checkpoint(bert, tmp_path, part):
    build(bert).to_disk(tmp_path)
    with pytest.raises(ListenersError, match="is a spaCy pipeline.*source =.*listeners export"):
        build(tmp_path / part)


def test_a_broken_link_is_not_an_absent_file(folder):
    (folder / "tokenizer_config.json").symlink_to(folder / "gone")
    with pytest.raises(ListenersError, match="tokenizer_config.json is a link"):
        build(folder)


@pytest.mark.parametrize(
    ("stated", "local_base"),
    [
        ({"local_rope_theta": None}, 50.0),  # transformers 4 reads null as the global base.
        ({"local_rope_theta": 7.0}, 7.0),
        ({"local_rope_theta": 7.0, "rope_parameters": {"sliding_attention": {}}}, 7.0),
    ],
)
def test_modernbert_rotary_bases(checkpoint, tmp_path, stated, local_base):
    folder = Path(shutil.copytree(checkpoint("modernbert"), tmp_path / "checkpoint"))
    bases = {"full_attention": 50.0, "sliding_attention": local_base}
    edit_config(folder, rope_parameters={k: {"rope_theta": base} for k, base in bases.items()})
    expected = tiny_reference(folder)[-1]
    edit_config(folder, **{"rope_parameters": None, "global_rope_theta": 50.0} | stated)
    assert close(vectors(build(folder), texts=TEXTS), expected, 1e-4)


@pytest.mark.parametrize("key", ["embedding_dropout", "mlp_dropout", "attention_dropout"])
def test_modernbert_drops_where_transformers_does(checkpoint, monkeypatch, key, on_torch):
    """With dropout that halves every value in place of drawing, both give the same output."""
    folder = checkpoint("modernbert", **{key: 0.5})

    def first_losses(name, **settings):
        return train(build(name, **settings), 2)

    plain = first_losses(checkpoint("modernbert"))
    assert first_losses(folder, dropout=0.0) == plain != first_losses(folder)
    if key != "attention_dropout":  # That one is drawn within the attention kernel.
        nlp = build(folder)
        for module in snapshot_of(nlp).encoder.torch_runtime.network.modules():
            if isinstance(module, (blocks.Embeddings, blocks.PackedLayer)):
                module.training = True
        monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: x * (1 - self.p))
        monkeypatch.setattr(blocks, "dropout", lambda x, rate, n_pieces: x * (1 - rate))
        assert close(vectors(nlp, texts=TEXTS), tiny_reference(folder)[-1], 1e-4)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_runs_no_code(folder):
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Payload(folder / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(ListenersError, match="something other than tensors"):
        build(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("absolute", [False, True])
def test_an_index_cannot_leave_its_folder(folder, absolute):
    outside = (folder / "model.safetensors").rename(folder.parent / "outside.safetensors")
    index = {"weight_map": {"x": str(outside) if absolute else "../outside.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ListenersError, match="own folder"):
        build(folder)
