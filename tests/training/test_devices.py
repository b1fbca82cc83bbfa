"""`listeners train` on the stand-in for a GPU."""

import spacy

from ..support.commands import run, training_config
from ..support.pipelines import TEXTS, build, initialize


def test_a_job_with_a_layer_on_the_cpu_resumes(bert, gpu, tmp_path):
    nlp = build(bert)
    model = {"@architectures": "spacy.TextCatBOW.v3", "exclusive_classes": True, "length": 64}
    nlp.add_pipe("textcat", config={"model": model | {"ngram_size": 1, "no_output_layer": False}})
    training_config(tmp_path, initialize(nlp), max_steps=2).to_disk(tmp_path / "config.cfg")
    arguments = "train", tmp_path / "config.cfg", "--output", tmp_path / "out"
    run(*arguments)
    assert "Starting at step 3" in run(*arguments, "--resume", "--training.max_steps", 4)
    assert spacy.load(tmp_path / "out/model-last")(TEXTS[0]).cats
