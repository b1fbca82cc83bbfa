import pytest
import spacy
import transformers

from spacy_listeners import replace_listeners

from ..support.checkpoints import OTHER_TOKENIZERS, TOKENIZERS
from ..support.commands import run
from ..support.observing import close, vectors
from ..support.parity import TEXTS, our_ids, reference, their_ids
from ..support.pipelines import build
from ..support.steps import train


def exported_vectors(folder):
    model, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert all(key.startswith("pooler.") for key in report["missing_keys"])
    assert not report["unexpected_keys"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer(TEXTS, padding=True, return_tensors="pt").input_ids.shape[0] == len(TEXTS)
    return reference(model, tokenizer.backend_tokenizer.from_file(f"{folder}/tokenizer.json"))[-1]


@pytest.mark.parametrize("family", TOKENIZERS | OTHER_TOKENIZERS)
def test_transformers_loads_it_with_equal_output(checkpoint, family, tmp_path):
    nlp = build(checkpoint(family))
    train(nlp, 2)
    nlp.to_disk(tmp_path / "pipeline")
    run("export", tmp_path / "pipeline", tmp_path / "hf")
    expected = vectors(nlp, texts=TEXTS)
    assert close(exported_vectors(tmp_path / "hf"), expected, 1e-4)
    again = build(tmp_path / "hf")
    assert close(vectors(again, texts=TEXTS), expected)
    assert our_ids(tmp_path / "hf") == their_ids(tmp_path / "hf") == our_ids(checkpoint(family))


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_sentence_pairs_keep_their_segments(checkpoint, family, tmp_path):
    build(checkpoint(family)).to_disk(tmp_path / "pipeline")
    run("export", tmp_path / "pipeline", tmp_path / "hf")
    pair = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")("a", "a")
    assert pair.get("token_type_ids") == ([0, 0, 0, 1, 1] if family == "bert" else None)


def test_a_copy_is_exported_with_its_adapters_merged(bert, tmp_path):
    nlp = build(bert, ["tagger", "morphologizer"], frozen=True)
    replace_listeners(nlp, "tagger", lora_rank=2, frozen=False)
    train(nlp)
    nlp.to_disk(tmp_path / "pipeline")
    run("export", tmp_path / "pipeline", tmp_path / "own", "--component", "tagger")
    run("export", tmp_path / "pipeline", tmp_path / "shared")
    own, shared = (exported_vectors(tmp_path / name) for name in ("own", "shared"))
    assert close(own, vectors(nlp, texts=TEXTS), 1e-4)
    assert close(shared, vectors(nlp, "morphologizer", TEXTS), 1e-4)
    assert not close(own, shared, 1e-2)
    arguments = tmp_path / "pipeline", tmp_path / "new", "--component", "morphologizer"
    run("export", *arguments, fails="no such model")
    run("export", *arguments[:3], "nothing", fails="transformer, tagger")


def test_a_pipeline_without_an_encoder(tmp_path):
    spacy.blank("en").to_disk(tmp_path / "pipeline")
    run("export", tmp_path / "pipeline", tmp_path / "hf", fails="no spacy-listeners encoder")
    assert not (tmp_path / "hf").exists()
