import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import spacy
from spacy.tokens import Doc, DocBin
from spacy.training import Corpus
from spacy.training.initialize import init_nlp
from typer.testing import CliRunner

from spacy_listeners import replace_listeners
from spacy_listeners.cli import app
from spacy_listeners.listeners.layers.transformer import engines_in
from spacy_listeners.training.saving import without_new_defaults

from ..support.commands import run, training_config, write_corpus
from ..support.corpus import examples
from ..support.heads import with_heads
from ..support.jobs import allow_warnings
from ..support.observing import close, same, weights
from ..support.pipelines import build

ENV = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
SHARDED = {"@readers": "spacy-listeners.ShardedCorpus.v1", "path": "${paths.train}", "buffer": 0}
ONE_BY_ONE = {"@batchers": "spacy.batch_by_sequence.v1", "size": 1, "get_length": None}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = [*launcher, "-m", "spacy", "listeners", "train", *map(str, arguments)]
    result = subprocess.run(command, env=ENV, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def all_weights(nlp):
    nodes = [node for _, pipe in nlp.pipeline for node in pipe.model.walk()]
    heads = [node.get_param(name).ravel() for node in nodes for name in node.param_names]
    owners = [name for name, pipe in nlp.pipeline if engines_in(pipe)]
    return numpy.concatenate([*heads, *(weights(nlp, name) for name in owners)])


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
def test_two_ranks_equal_one_process_on_the_combined_batches(bert, tmp_path, streamed):
    """With a replaced head, an unannotated batch, and a rank that runs out of batches first."""
    nlp = build(bert, ["tagger", "morphologizer"], dropout=0.0)
    replace_listeners(nlp, "morphologizer", lora_rank=2)
    config = training_config(tmp_path, nlp, dropout=0.0, max_epochs=1, batcher=ONE_BY_ONE)
    # With the default, Adam blows up the rounding noise in gradients that should be zero.
    config["training"]["optimizer"]["eps"] = 1e-3
    docs = [example.reference for example in examples(nlp)]
    docs.insert(1, Doc(nlp.vocab, ["no", "tags"]))
    DocBin(docs=docs).to_disk(config["paths"]["train"])
    if streamed:
        config["corpora"]["train"] = SHARDED
    config.to_disk(tmp_path / "config.cfg")
    (tmp_path / "log.py").write_text(LOG_BATCHES.format(folder=str(tmp_path)))
    torchrun(tmp_path / "config.cfg", "-o", tmp_path / "out", "--code", tmp_path / "log.py")

    seen = [(tmp_path / f"{rank}.log").read_text().splitlines() for rank in range(2)]
    assert sorted(sum(seen, [])) == sorted(doc.text for doc in docs) and len(seen[1]) == 2
    single = init_nlp(config)
    start, sgd = all_weights(single), single.create_optimizer()
    by_text = {eg.text: eg for eg in Corpus(config["paths"]["train"])(single)}
    for step in range(3):
        single.update([by_text[text] for own in seen for text in own[step : step + 1]], sgd=sgd)
    found = all_weights(spacy.load(tmp_path / "out/model-last"))
    assert close(found, all_weights(single)) and not close(found, start, 1e-2)


LOG_BATCHES = """
import os, spacy
update = spacy.Language.update

def logged(nlp, examples, **options):
    with open(os.path.join({folder!r}, os.environ["RANK"] + ".log"), "a") as log:
        print(examples[0].text, file=log)
    return update(nlp, examples, **options)

spacy.Language.update = logged
"""

DIE = """
import os, spacy
update, calls = spacy.Language.update, []

def dying(nlp, examples, **options):
    calls.append(1)
    if os.environ["RANK"] == "1" and len(calls) == 5:
        os._exit(9)
    return update(nlp, examples, **options)

spacy.Language.update = dying
"""


def rich_config(bert, folder):
    """Dropout, shuffling, schedules, averages and unfreezing: all that a checkpoint must hold."""
    nlp = build(bert, ["tagger", "parser", "ner"], frozen_layers=1)
    replace_listeners(nlp, "ner")
    config = training_config(folder, nlp, max_steps=7, batcher=ONE_BY_ONE)
    rate = {"@schedules": "decaying.v1", "base_rate": 0.01, "decay": 0.5}
    config["training"]["optimizer"].update(learn_rate=rate, use_averages=True)
    unfreeze = {"@callbacks": "spacy-listeners.unfreeze.v1", "steps": {"transformer": 1, "ner": 5}}
    config["training"]["before_update"] = unfreeze
    return config


@pytest.mark.slow
def test_a_dead_rank_ends_the_job_and_it_resumes_exactly(bert, tmp_path):
    config = rich_config(bert, tmp_path)
    config["corpora"]["train"] = SHARDED | {"buffer": 3}
    config.to_disk(tmp_path / "config.cfg")
    (tmp_path / "die.py").write_text(DIE)
    arguments = [tmp_path / "config.cfg", "-o", tmp_path / "out"]
    # Without torchrun, which would end the other rank itself.
    command = [sys.executable, "-m", "spacy", "listeners", "train", *arguments]
    env = ENV | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    first, second = (
        subprocess.Popen(
            [*command, "--code", tmp_path / "die.py"],
            env=env | {"RANK": rank, "LOCAL_WORLD_SIZE": "2"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    )
    assert "lost contact" in first.communicate(timeout=300)[1]
    assert (first.returncode, second.wait()) == (1, 9)
    run("train", *arguments, "--resume", fails="other numbers of processes")

    assert "Starting at step 3" in torchrun(*arguments, "--resume")
    torchrun(tmp_path / "config.cfg", "-o", tmp_path / "whole")
    resumed, whole = (spacy.load(tmp_path / name / "model-last") for name in ("out", "whole"))
    assert same(all_weights(resumed), all_weights(whole))


@pytest.mark.slow
def test_one_process_resumes_exactly_and_refuses_another_job(bert, tmp_path):
    path, out = tmp_path / "config.cfg", tmp_path / "out"
    rich_config(bert, tmp_path).to_disk(path)
    run("train", path, "-o", tmp_path / "whole")
    run("train", path, "-o", out, "--resume", "--training.max_steps", 3)
    run("train", path, "-o", out, fails="Add --resume")
    run("train", path, "-o", out, "--resume", "--training.dropout", 0.3, fails="other settings")
    for _ in range(2):  # The second finds nothing left to do.
        run("train", path, "-o", out, "--resume")
        for name in ("model-last", "model-best"):
            resumed, whole = (spacy.load(folder / name) for folder in (out, tmp_path / "whole"))
            assert same(all_weights(resumed), all_weights(whole))
            assert resumed.meta["performance"]["tag_acc"] == whole.meta["performance"]["tag_acc"]
    docs = [example.reference for example in examples(spacy.blank("en"))]
    DocBin(docs=docs * 2).to_disk(tmp_path / "corpus.spacy")
    run("train", path, "-o", out, "--resume", fails="other training data")
    (out / "checkpoint.safetensors").unlink()
    run("train", path, "-o", out, "--resume", fails="a pipeline and no checkpoint")


def test_a_resumed_job_without_another_step_keeps_its_temperature(bert, tmp_path):
    training_config(tmp_path, with_heads(bert, ["ner"])).to_disk(tmp_path / "config.cfg")
    temperatures = []
    for _ in range(2):
        run("train", tmp_path / "config.cfg", "-o", tmp_path / "out", "--resume")
        temperatures.append(spacy.load(tmp_path / "out/model-last").get_pipe("ner").temperature)
    assert temperatures[0] == temperatures[1] != 1


def test_patience(bert, tmp_path):
    config = training_config(tmp_path, build(bert), max_steps=0, patience=4, eval_frequency=1)
    config["training"]["optimizer"]["learn_rate"] = 0.0
    config.to_disk(tmp_path / "config.cfg")
    run("train", tmp_path / "config.cfg", "-o", tmp_path / "out")
    assert "at step 5" in run("train", tmp_path / "config.cfg", "-o", tmp_path / "out", "--resume")


@pytest.fixture
def small_job(bert, tmp_path):
    """The arguments of a quick job, without its --output."""
    training_config(tmp_path, build(bert), batcher=ONE_BY_ONE).to_disk(tmp_path / "config.cfg")
    return "train", tmp_path / "config.cfg"


def test_a_signal_while_a_pipeline_is_replaced_loses_nothing(small_job, tmp_path, monkeypatch):
    out, replace = tmp_path / "out", Path.replace

    def stop_between_renames(path, target):
        if (
            Path(target).match("model-last/config.cfg")
            and (out / "checkpoint.safetensors").exists()
        ):
            signal.raise_signal(signal.SIGTERM)
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop_between_renames)
        result = CliRunner().invoke(app, list(map(str, [*small_job, "-o", out])))
    assert result.exit_code == 143 and "Add --resume" in result.stderr
    early = all_weights(spacy.load(out / "model-last"))

    (out / ".model-best-killed.partial/new").mkdir(parents=True)
    assert "Starting at step 1" in run(*small_job, "-o", out, "--resume")
    assert sorted(os.listdir(out)) == ["checkpoint.safetensors", "model-best", "model-last"]
    run(*small_job, "-o", tmp_path / "whole")
    resumed, whole = (
        all_weights(spacy.load(tmp_path / f / "model-last")) for f in ("out", "whole")
    )
    assert same(resumed, whole) and not same(early, whole)


@allow_warnings
def test_training_names_unread_files_and_notices_changes_behind_links(small_job, tmp_path):
    (data := tmp_path / "data").mkdir()
    (far := tmp_path / "far").mkdir()
    write_corpus(far / "a.spacy")
    (data / "linked").symlink_to(far)
    (data / "more.jsonl").touch()
    job = *small_job, "-o", tmp_path / "out", "--paths.train", data, "--training.max_steps", 1
    assert "Passed over: more.jsonl" in run(*job)
    write_corpus(far / "a.spacy", copies=2)
    run(*job, "--resume", fails="other training data in linked folders")


@pytest.mark.parametrize(
    ("path", "other"),
    [
        ("components.transformer.model.piece_budget", 64),
        ("components.tagger.model.tok2vec.grad_factor", 0.5),
        ("components.tagger.overwrite", True),
        ("components.tagger.scorer", None),
        ("training.accumulate_gradient", 2),
        ("training.optimizer.beta1", 0.5),
    ],
)
def test_a_setting_that_a_checkpoint_lacks_counts_only_if_not_default(bert, path, other):
    nlp = build(bert)
    saved, today, changed = (json.loads(json.dumps(nlp.config)) for _ in range(3))
    block, key = path.rsplit(".", 1)
    del spacy.util.dot_to_object(saved, block)[key]
    spacy.util.dot_to_object(changed, block)[key] = other
    assert without_new_defaults(today, saved, nlp) == saved
    assert without_new_defaults(changed, saved, nlp) == changed
    assert without_new_defaults(saved, today, nlp) != today


def test_a_new_default_of_a_factory_that_was_registered_after_the_language():
    nlp = spacy.blank("en")
    spacy.Language.factory("late", default_config={"size": 1}, func=lambda nlp, name, size: None)
    saved, today = {"factory": "late"}, {"factory": "late", "size": 1}
    assert without_new_defaults(today, saved, nlp) == saved
