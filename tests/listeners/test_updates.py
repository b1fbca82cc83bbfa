"""What the pipeline does around spaCy's training."""

import pytest
import spacy
import srsly
from spacy.tokens import DocBin
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as train_loop

from ..support.cached import build, trained
from ..support.commands import run, training_config
from ..support.observing import same, weights
from ..support.pipelines import examples
from ..support.steps import reload


@pytest.mark.parametrize("resume", [False, True])
def test_a_plain_loop_learns_though_the_config_warms_up(bert, resume, tmp_path):
    nlp = build(bert)
    schedule = {"initial_rate": 0.01, "warmup_steps": 50, "total_steps": 100}
    nlp.config["training"]["optimizer"]["learn_rate"] = {
        "@schedules": "warmup_linear.v1",
        **schedule,
    }
    nlp = reload(nlp, tmp_path)
    optimizer = nlp.resume_training() if resume else None
    losses = [nlp.update(examples(nlp), sgd=optimizer)["tagger"] for _ in range(6)]
    assert losses[-1] < 0.95 * losses[0] and not same(weights(nlp), weights(build(bert)))


def test_a_loop_that_steps_the_schedule_gets_its_rates(bert):
    nlp = build(bert)
    schedule = {"initial_rate": 0.01, "warmup_steps": 50, "total_steps": 100}
    nlp.config["training"]["optimizer"]["learn_rate"] = {
        "@schedules": "warmup_linear.v1",
        **schedule,
    }
    optimizer = nlp.create_optimizer()
    assert optimizer.learn_rate == 0.01
    optimizer.step_schedules()
    assert optimizer.learn_rate == pytest.approx(0.01 / 50)


@pytest.mark.parametrize("way", ["init", "init on a plain pipeline", "by hand"])
def test_sourced_heads_keep_their_scores(bert, way, tmp_path):
    source = trained(bert, ["ner"])
    if "plain" in way:
        source = spacy.blank("en")
        source.add_pipe("ner")
        source.initialize(lambda: examples(source))
    old = {"ents_f": 0.75, "ents_per_type": {"GPE": {"f": 0.75}}}
    source.meta["performance"] = old | {"tag_acc": 2.0}
    source.to_disk(folder := tmp_path / "source")
    sourced = {name: {"source": str(folder)} for name in source.pipe_names}
    config = training_config(tmp_path, build(bert, ["ner", "tagger"]), sourced)
    corpus = config["paths"]["train"]
    DocBin(docs=[each.y for each in examples(source, only_tags=True)]).to_disk(corpus)
    (out := tmp_path / "out").mkdir()
    if way == "by hand":
        train_loop(init_nlp(config), out)
    else:
        own = ["--checkpoint", bert] if "plain" in way else []
        run("init", tmp_path / "config.cfg", "-p", "tagger", "--source", folder, "--steps", 2, *own)
        paths = "--paths.train", corpus, "--paths.dev", corpus
        run("train", tmp_path / "config.cfg", "--output", out, *paths)
    scores = srsly.read_json(out / "model-best/meta.json")["performance"]
    assert {key: scores[key] for key in old} == old and scores["tag_acc"] <= 1
