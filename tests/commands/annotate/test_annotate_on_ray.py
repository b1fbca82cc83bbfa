"""What only real processes can show. `test_annotate.py` has the rest."""

import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
import spacy
from spacy.tokens import Doc

from spacy_listeners.compat.cores import n_cores

from ...support.commands import run
from ...support.jobs import check_equals_pipe, read_docs, write_records
from ...support.steps import trained

pytestmark = pytest.mark.slow
SABOTAGE = """
import os, pathlib, time, spacy

@spacy.Language.component("sabotage")
def sabotage(doc):
    folder = pathlib.Path({folder!r})
    with open(folder / "seen", "a") as seen:
        print(doc.user_data.get("id"), file=seen)
    if doc.text.endswith("word12") and not (folder / "died").exists():
        (folder / "died").touch()
        os.kill(os.getpid(), 9)
    if doc.text == "poison":
        os.kill(os.getpid(), 9)
    while doc.text.endswith("word41") and not (folder / "go").exists():
        (folder / f"stuck.{{os.getpid()}}").touch()
        time.sleep(0.1)
    return doc
"""
CLUSTER = """
import sys
from spacy_listeners import Annotator
from spacy_listeners.commands.annotate.cluster import connect

with connect(None) as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    input()
    rows = ray.data.read_json(sys.argv[2], lines=True)
    mapped = rows.map_batches(Annotator, fn_constructor_args=[sys.argv[1]], batch_size=1)
    for row in sorted(mapped.take_all(), key=lambda row: row["n"]):
        print(row["error"] or row["doc"].hex())
"""


@pytest.fixture(scope="module")
def pipeline(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    trained(bert, ["tagger", "morphologizer", "parser", "ner"]).to_disk(folder)
    return folder


def start(*arguments):
    command = [sys.executable, "-m", "spacy", "listeners", *map(str, arguments)]
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell's background jobs ignore Ctrl-C, and so would their children.
    hear = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, env=env, start_new_session=True, preexec_fn=hear, **pipes)


def finish(process, code=0):
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == code and "Traceback" not in printed, printed
    return printed


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture
def sabotaged(pipeline, tmp_path):
    nlp = spacy.load(pipeline)
    config = nlp.config.copy()
    config["nlp"]["pipeline"] = [*nlp.pipe_names, "sabotage"]
    config["components"]["sabotage"] = {"factory": "sabotage"}
    nlp.to_disk(tmp_path / "pipeline")
    config.to_disk(tmp_path / "pipeline/config.cfg")
    (tmp_path / "code.py").write_text(SABOTAGE.format(folder=str(tmp_path)))
    return tmp_path / "pipeline"


@pytest.fixture
def cluster(pipeline, tmp_path):
    """A cluster that was started separately: its process and its address."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    rows = [{"text": "dogs visit York", "n": 1}, {"text": None, "n": 2}]
    command = [sys.executable, "-c", CLUSTER, pipeline, write_records(tmp_path / "own.jsonl", rows)]
    with subprocess.Popen(command, env=env, **pipes) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield process, address


def test_a_joined_cluster_runs_a_job_and_a_users_own_dataset(
    pipeline, sabotaged, cluster, tmp_path
):
    """The job's second shard kills every worker."""
    process, address = cluster
    source = write_records(tmp_path / "in.jsonl", [{"text": "cats"}, {"text": "poison"}])
    options = "--workers", 1, "--shard-size", 1, "--code", tmp_path / "code.py"
    driver = start("annotate", sabotaged, source, tmp_path / "out", *options, "--address", address)
    assert "starts at number 2 of in.jsonl: 3 workers died" in finish(driver, 1)
    assert [doc.text for doc in read_docs(tmp_path / "out")] == ["cats"]

    stored, error = process.communicate("\n", timeout=600)[0].splitlines()[-2:]
    doc = Doc(spacy.blank("en").vocab).from_bytes(bytes.fromhex(stored))
    assert doc.to_json() == spacy.load(pipeline)("dogs visit York").to_json()
    assert "no string" in error


def test_a_killed_worker_and_then_a_stopped_driver(pipeline, sabotaged, tmp_path):
    """The driver is killed, then terminated, then interrupted. No process outlives it."""
    out, source = tmp_path / "out", write_records(tmp_path / "in.jsonl")
    options = "--workers", 2, "--shard-size", 5, "--code", tmp_path / "code.py"
    arguments = "annotate", sabotaged, source, out, *options

    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        driver = start(*arguments)
        wait_for(
            lambda driver=driver: (
                driver.poll() is not None
                or (len(list(out.glob("*.spacy"))) == 11 and any(tmp_path.glob("stuck.*")))
            )
        )
        assert driver.poll() is None, driver.stdout.read()
        (stuck,) = tmp_path.glob("stuck.*")
        others = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
        assert int(stuck.suffix[1:]) in others and (tmp_path / "died").exists()
        if number == signal.SIGKILL:
            driver.kill()
            assert driver.wait() == -number
            driver.stdout.close()
            wait_for(lambda stuck=stuck: not is_running(stuck.suffix[1:]))
        else:  # A terminal sends Ctrl-C to the whole group.
            (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
            assert "Run the same command to resume" in finish(driver, 128 + number)
            wait_for(lambda others=others: not any(map(is_running, others)))
        stuck.unlink()

    (tmp_path / "go").touch()
    (tmp_path / "seen").unlink()
    assert "11 of 12 shards are done" in finish(start(*arguments))
    assert (tmp_path / "seen").read_text().split() == ["None", *map(str, range(40, 45))]
    check_equals_pipe(read_docs(out), pipeline)
    assert (out / "rejects.jsonl").read_text() == ""


def test_a_wrong_address_is_refused(pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        arguments = pipeline, write_records(tmp_path / "in.jsonl"), tmp_path / "out"
        refusal = f"Cannot join a Ray cluster at {address}"
        run("annotate", *arguments, "--address", address, fails=refusal)


@pytest.mark.skipif(n_cores() < 2, reason="`pieces` starts no workers on one core")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_of_pieces_outlives_it(bert, tmp_path, number):
    os.mkfifo(tmp_path / "texts")
    process = start("pieces", bert, tmp_path / "texts")
    with (tmp_path / "texts").open("w") as pipe:  # While this is open, the command cannot finish.
        print("the cats eat fish\n" * 15_000, file=pipe, flush=True)
        wait_for(lambda: len(psutil.Process(process.pid).children(recursive=True)) > 1)
        workers = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.send_signal(number)
        printed = finish(process, 128 + number if number == signal.SIGTERM else -number)
    assert ("Stopped. Run the command again" in printed) == (number == signal.SIGTERM)
    wait_for(lambda: not any(map(is_running, workers)))
