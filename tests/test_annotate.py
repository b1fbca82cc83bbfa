import datetime
import json
import os
import signal
import socket
import subprocess
import sys
import time
from decimal import Decimal

import pyarrow.parquet
import pytest
import spacy
from spacy.tokens import Doc, DocBin

from spacy_listeners.annotate import shards
from spacy_listeners.annotate.job import Job
from spacy_listeners.annotate.shard_worker import ShardWorker

from .util import TEXTS, run, trained

RECORDS = [{"text": f"{TEXTS[i % 3]} word{i}", "id": i, "more": {"n": i}} for i in range(60)]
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
from spacy_listeners.annotate.cluster import connect

with connect(None) as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    input()
    rows = ray.data.from_items([{"text": "dogs visit York", "n": 1}, {"text": None, "n": 2}])
    mapped = rows.map_batches(Annotator, fn_constructor_args=[sys.argv[1]], batch_size=2)
    for row in sorted(mapped.take_all(), key=lambda row: row["n"]):
        print(row["error"] or row["doc"].hex())
"""


@pytest.fixture(scope="module")
def pipeline(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    trained(bert, ["tagger", "morphologizer", "parser", "ner"]).to_disk(folder)
    return folder


def command(*arguments):
    return [sys.executable, "-m", "spacy", "listeners", "annotate", *map(str, arguments)]


def annotate(*arguments):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def write_records(path, records=RECORDS):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_docs(folder):
    vocab = spacy.blank("en").vocab
    files = sorted(folder.glob("*.spacy"))
    return [doc for file in files for doc in DocBin().from_disk(file).get_docs(vocab)]


def check_equals_pipe(docs, pipeline, records=RECORDS):
    expected = spacy.load(pipeline).pipe(record["text"] for record in records)
    assert [doc.to_json() for doc in docs] == [doc.to_json() for doc in expected]
    assert [doc.user_data for doc in docs] == [{"id": r["id"], "more": r["more"]} for r in records]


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


def test_old_annotation_gives_way_to_the_pipelines(pipeline, tmp_path):
    nlp, words = spacy.load(pipeline), TEXTS[0].split()
    old = dict.fromkeys(["tags", "deps", "lemmas"], ["old"] * 4)
    doc = Doc(nlp.vocab, words, heads=[3] * 4, ents=["B-OLD"] * 4, morphs=["A=B"] * 4, **old)
    DocBin(docs=[doc, Doc(nlp.vocab)]).to_disk(tmp_path / "in.spacy")
    Job(tmp_path / "out").open({})
    worker = ShardWorker(pipeline, tmp_path, tmp_path / "out")
    worker({"task": [json.dumps([0, *shards.cut(tmp_path / "in.spacy", 2)])]})
    found, empty = read_docs(tmp_path / "out")
    assert found.to_json() == nlp(Doc(nlp.vocab, words, lemmas=old["lemmas"])).to_json()
    assert not len(empty)


def test_a_shard_that_kills_every_worker_ends_the_job(sabotaged, tmp_path):
    source = write_records(tmp_path / "in.jsonl", [{"text": "cats"}, {"text": "poison"}])
    options = "--workers", 1, "--shard-size", 1, "--code", tmp_path / "code.py"
    arguments = command(sabotaged, source, tmp_path / "out", *options)
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=600)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "3 workers died on the shard that starts at number 2" in result.stderr


def test_a_killed_worker_and_then_a_killed_driver(pipeline, sabotaged, tmp_path):
    out, source = tmp_path / "out", write_records(tmp_path / "in.jsonl")
    options = "--workers", 2, "--shard-size", 5, "--code", tmp_path / "code.py"
    arguments = sabotaged, source, out, *options

    driver = subprocess.Popen(command(*arguments))
    wait_for(lambda: driver.poll() is not None or len(list(out.glob("*.spacy"))) == 11)
    (worker,) = (path.suffix[1:] for path in tmp_path.glob("stuck.*"))
    driver.kill()
    assert driver.wait() == -signal.SIGKILL and (tmp_path / "died").exists()
    wait_for(lambda: not is_running(worker))

    (tmp_path / "go").touch()
    (tmp_path / "seen").unlink()
    assert "11 of 12 shards are done" in annotate(*arguments)
    assert (tmp_path / "seen").read_text().split() == ["None", *map(str, range(40, 45))]
    check_equals_pipe(read_docs(out), pipeline)
    assert (out / "rejects.jsonl").read_text() == ""


@pytest.fixture(scope="module")
def mixed_job(pipeline, tmp_path_factory):
    """A job on all three formats, through a cluster that was started separately."""
    folder = tmp_path_factory.mktemp("job")
    (source := folder / "in").mkdir()
    write_records(source / "a.jsonl")
    lines = [b'{"text": "no id"}', b"", b"{broken", b'{"id": "x"}', b'{"text": "caf\xe9"}']
    lines += [b'{"text": "%s"}' % (b"a " * 600_000), b'{"text": "a", "x": "\\ud800"}']
    lines += [b'{"text": "", "big": 100000000000000000000}']
    (source / "b.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))
    columns = {"text": ["cats", None], "day": [datetime.date(2020, 1, 2)] * 2}
    table = pyarrow.table(columns | {"price": [Decimal("1.50")] * 2})
    pyarrow.parquet.write_table(table, source / "c.parquet")
    doc = Doc(spacy.blank("en").vocab, ["new york", "city"], user_data={"from": "me"})
    DocBin(docs=[doc], store_user_data=True).to_disk(source / "d.spacy")

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER, pipeline], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        arguments = pipeline, source, folder / "out", "--shard-size", 25
        printed = annotate(*arguments, "--workers", 2, "--address", address)
        own_rows = cluster.communicate("\n", timeout=600)[0].splitlines()[-2:]
    return arguments, printed, own_rows


def test_every_input_is_a_document_or_a_reject(pipeline, mixed_job):
    (_, _, out, *_), printed, _ = mixed_job
    docs = read_docs(out)
    check_equals_pipe(docs[:60], pipeline)
    assert [doc.user_data for doc in docs[60:]] == [
        {"id": "b.jsonl:1"},
        {"id": "b.jsonl:8", "big": "100000000000000000000"},
        {"id": "c.parquet:1", "day": "2020-01-02", "price": "1.50"},
        {"id": "d.spacy:1", "from": "me"},
    ]
    assert docs[-1][0].text == "new york" and docs[-1].has_annotation("TAG")
    rejects = list(map(json.loads, (out / "rejects.jsonl").read_text().splitlines()))
    reasons = ["not JSON", '"text"', "UTF-8", "E088", "cannot be stored", '"text"']
    assert [r["place"] for r in rejects] == [*(f"b.jsonl:{n}" for n in range(3, 8)), "c.parquet:2"]
    assert all(why in r["reason"] for why, r in zip(reasons, rejects, strict=True))
    assert rejects[0]["input"] == "{broken" and "6 of 70 inputs were rejected" in printed


def test_the_worker_in_a_users_own_dataset(pipeline, mixed_job):
    stored, error = mixed_job[2]
    doc = Doc(spacy.blank("en").vocab).from_bytes(bytes.fromhex(stored))
    assert doc.to_json() == spacy.load(pipeline)("dogs visit York").to_json()
    assert "no string" in error


def test_a_wrong_address_is_refused(pipeline, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        source = write_records(tmp_path / "in.jsonl")
        arguments = command(pipeline, source, tmp_path / "out", "--address", address)
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and f"Cannot join a Ray cluster at {address}" in result.stderr


def test_a_rerun_must_be_the_same_job(bert, mixed_job, tmp_path, monkeypatch):
    monkeypatch.setattr("spacy_listeners.annotate.cluster.connect", None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    pipeline, source, out, *options = mixed_job[0]
    assert "6 of 6 shards are done" in run("annotate", pipeline, source, out, *options)
    run("annotate", pipeline, source, out, fails="--shard-size")
    trained(bert).to_disk(tmp_path / "other")
    run("annotate", tmp_path / "other", source, out, *options, fails="another pipeline")
    write_records(source / "a.jsonl", RECORDS[::-1])
    run("annotate", pipeline, source, out, *options, fails="other input")
    run("annotate", pipeline, source, tmp_path, fails="holds other files")
    run("annotate", pipeline, source, source / "out", fails="lies within")
    pyarrow.parquet.write_table(pyarrow.table({"body": ["a"]}), tmp_path / "a.parquet")
    run("annotate", pipeline, tmp_path / "a.parquet", tmp_path / "new", fails="Rename one of: body")


@pytest.mark.parametrize("size", [1, 7, 300, 1000])
def test_shards_hold_each_entry_once(tmp_path, size):
    texts = [f"é {i}" for i in range(700)]
    lines = (json.dumps({"text": text}, ensure_ascii=False) for text in texts)
    (tmp_path / "a.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    table = pyarrow.table({"text": texts})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=270)
    nlp = spacy.blank("en")
    DocBin(docs=nlp.pipe(texts)).to_disk(tmp_path / "a.spacy")
    for file in tmp_path.iterdir():
        entries = [e for shard in shards.cut(file, size) for e in shards.read(shard, nlp.vocab)]
        assert [e.text if type(e) is Doc else shards.parse(e)["text"] for _, e in entries] == texts
        assert entries[-1][0] == (1399 if file.suffix == ".jsonl" else 700)
