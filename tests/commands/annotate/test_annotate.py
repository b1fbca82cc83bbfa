"""`listeners annotate` with its worker in this process. `test_annotate_on_ray.py` adds Ray."""

import datetime
import gzip
import json
import os
import shutil
import signal
from contextlib import suppress
from decimal import Decimal

import pyarrow.parquet
import pytest
import spacy
import torch
from spacy.tokens import Doc, DocBin, Span
from typer.testing import CliRunner

from spacy_listeners import Annotator
from spacy_listeners.cli import app
from spacy_listeners.commands.annotate import cluster, shards
from spacy_listeners.io.corpus import to_record
from spacy_listeners.io.finding import find_sources

from ...support.commands import run
from ...support.jobs import (
    RECORDS,
    allow_warnings,
    check_equals_pipe,
    map_in_process,
    read_docs,
    read_rejects,
    state_of,
    without_ray,  # noqa: F401
    write_records,
)
from ...support.paths import FIXTURES
from ...support.steps import trained

pytestmark = pytest.mark.usefixtures("without_ray")
HOOKS = []


@spacy.Language.component("test_hooks")
def hooks(doc):
    for hook in HOOKS:
        hook(doc)
    return doc


@pytest.fixture(scope="module")
def pipeline(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    trained(bert, ["tagger", "morphologizer", "parser", "ner"]).to_disk(folder)
    return folder


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    """A pipeline that loads at once. It finds sentences and "York", and calls the `HOOKS`."""
    nlp = spacy.blank("xx")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "GPE", "pattern": "York"}])
    nlp.add_pipe("test_hooks")
    nlp.to_disk(folder := tmp_path_factory.mktemp("rules"))
    return folder


@pytest.fixture
def job(rules, tmp_path):
    """The arguments of a job with four shards. The first and the third have a reject."""
    write_records(tmp_path / "in.jsonl", [{}, *RECORDS[:5], {}, *RECORDS[5:10]])
    yield "annotate", rules, tmp_path / "in.jsonl", tmp_path / "out", "--shard-size", 3
    HOOKS.clear()


def check_whole(out):
    assert [doc.user_data["id"] for doc in read_docs(out)] == list(range(10))
    assert [reject["place"] for reject in read_rejects(out)] == ["in.jsonl:1", "in.jsonl:7"]


def test_every_input_is_a_document_or_a_reject(pipeline, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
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

    printed = run("annotate", pipeline, source, out, "--shard-size", 25)
    docs = read_docs(out)
    check_equals_pipe(docs[:60], pipeline)
    assert [doc.user_data for doc in docs[60:]] == [
        {"id": "b.jsonl:1"},
        {"id": "b.jsonl:8", "big": "100000000000000000000"},
        {"id": "c.parquet:1", "day": "2020-01-02", "price": "1.50"},
        {"id": "d.spacy:1", "from": "me"},
    ]
    assert docs[-1][0].text == "new york" and docs[-1].has_annotation("TAG")
    rejects = read_rejects(out)
    reasons = ["not JSON", '"text"', "UTF-8", "E088", "cannot be stored", '"text"']
    assert [r["place"] for r in rejects] == [*(f"b.jsonl:{n}" for n in range(3, 8)), "c.parquet:2"]
    assert all(why in r["reason"] for why, r in zip(reasons, rejects, strict=True))
    assert rejects[0]["input"] == "{broken" and "6 of 70 inputs were rejected" in printed


def test_the_annotator_adds_its_columns(pipeline):
    rows = Annotator(str(pipeline))({"text": ["dogs visit York", None], "n": [1, 2]})
    doc = Doc(spacy.blank("en").vocab).from_bytes(rows["doc"][0])
    assert doc.to_json() == spacy.load(pipeline)("dogs visit York").to_json()
    assert rows["n"] == [1, 2] and rows["doc"][1] is rows["error"][0] is None
    assert "no string" in rows["error"][1]


def test_the_annotators_batches_have_one_schema(rules):
    from ray.data.block import BlockAccessor

    annotator = Annotator(str(rules))
    for texts in (["a", "b"], ["a", None], [None, None]):
        table = BlockAccessor.batch_to_block(annotator({"text": texts}))
        assert [str(table[name].type) for name in ("doc", "error")] == ["binary", "string"]
        assert table["doc"].null_count == texts.count(None) == 2 - table["error"].null_count


def test_workers_that_die_while_loading_stop_the_job(job, monkeypatch):
    def restart_for_ever(ray, worker, arguments, tasks, n_workers):
        monkeypatch.setattr(spacy, "load", lambda *_, **__: throw(SystemExit()))
        for _ in range(10):
            with suppress(SystemExit):
                yield from map_in_process(ray, worker, arguments, tasks, n_workers)

    monkeypatch.setattr(cluster, "map_tasks", restart_for_ever)
    run(*job, fails="3 workers died while they loaded the pipeline.*lack of memory")


def annotate_old_doc(pipeline, folder, *options):
    """The result for a document that has every kind of annotation, and its words."""
    words = ["dogs", "visit", ".", "York", "is", "big"]
    old = dict.fromkeys(["tags", "deps", "lemmas"], ["old"] * 6)
    doc = Doc(spacy.blank("xx").vocab, words, heads=[5] * 6, morphs=["A=B"] * 6, **old)
    doc.ents = [Span(doc, i, i + 1, "OLD", kb_id="Q0", span_id="old") for i in range(6)]
    doc.spans["old"], doc.cats["OLD"] = [doc[:2]], 1.0
    DocBin(docs=[doc, Doc(doc.vocab)]).to_disk(folder / "in.spacy")
    run("annotate", pipeline, folder / "in.spacy", folder / "out", *options)
    found, empty = read_docs(folder / "out")
    assert not len(empty) and not any(t.ent_kb_id or t.ent_id for t in found)
    return found, words


@pytest.mark.parametrize("name", ["pipeline", "rules"])
def test_a_doc_gets_what_the_pipeline_gives_for_its_tokens(name, request, tmp_path):
    nlp = spacy.load(folder := request.getfixturevalue(name))
    found, words = annotate_old_doc(folder, tmp_path)
    assert found.to_json() == nlp(Doc(nlp.vocab, words)).to_json()


@pytest.mark.parametrize("name", ["pipeline", "rules"])
def test_keeping_annotation_keeps_only_what_the_pipeline_does_not_set(name, request, tmp_path):
    nlp = spacy.load(folder := request.getfixturevalue(name))
    found, words = annotate_old_doc(folder, tmp_path, "--keep-annotation")
    kept = {"tags": ["old"] * 6, "morphs": ["A=B"] * 6} if name == "rules" else {}
    doc = Doc(nlp.vocab, words, lemmas=["old"] * 6, **kept)
    doc.spans["old"], doc.cats["OLD"] = [doc[:2]], 1.0
    assert found.to_json() == nlp(doc).to_json()


def test_a_rerun_must_be_the_same_job(job, pipeline, tmp_path):
    _, rules, source, out, *options = job
    run(*job)
    assert "4 of 4 shards are done" in run(*job)
    run("annotate", rules, source, out, fails="--shard-size")
    run(*job, "--keep-annotation", fails="--keep-annotation")
    run("annotate", pipeline, source, out, *options, fails="another pipeline")
    write_records(source, RECORDS[::-1])
    run(*job, fails="other input")
    run("annotate", rules, source, tmp_path, fails="holds other files")
    run("annotate", rules, tmp_path, tmp_path / "new", fails="lies within")
    pyarrow.parquet.write_table(pyarrow.table({"note": ["a"]}), tmp_path / "a.parquet")
    run(
        "annotate",
        rules,
        tmp_path / "a.parquet",
        tmp_path / "new",
        fails="Name one of 'note' with --text-column",
    )


@pytest.mark.parametrize("keeps_work", [True, False])
def test_a_finished_job_is_not_touched(job, keeps_work):
    first, out = run(*job), job[3]
    if not keeps_work:
        shutil.rmtree(out / ".work")
    before = state_of(out)
    assert first in run(*job) and "2 of 12 inputs were rejected" in first
    assert state_of(out) == before and (out / ".work").exists() == keeps_work
    check_whole(out)


@pytest.mark.parametrize("left", [0, 40, None], ids=["empty", "cut short", "missing"])
def test_a_damaged_shard_is_redone_alone(job, left):
    run(*job)
    shutil.rmtree((out := job[3]) / ".work")
    before, shard = state_of(out), out / "000002.spacy"
    shard.unlink() if left is None else os.truncate(shard, left)
    assert "3 of 4 shards are done" in run(*job)
    check_whole(out)
    assert all(state_of(out)[f"00000{i}.spacy"] == before[f"00000{i}.spacy"] for i in (0, 1, 3))


def test_lost_rejects_are_found_again(job):
    run(*job)
    shutil.rmtree((out := job[3]) / ".work")
    (out / "rejects.jsonl").unlink()
    before = state_of(out)
    assert "2 of 4 shards are done" in run(*job)
    check_whole(out)
    assert before.items() <= state_of(out).items()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_says_how_to_resume(job, number, request):
    # A shell starts a background job with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    HOOKS.append(lambda doc: doc.text.endswith("word6") and signal.raise_signal(number))
    before = signal.getsignal(signal.SIGTERM)
    result = CliRunner().invoke(app, list(map(str, job)))
    assert result.exit_code == 128 + number and signal.getsignal(signal.SIGTERM) == before
    assert result.stderr.count("\n") == 1 and "the same command to resume" in result.stderr
    HOOKS.clear()
    assert "2 of 4 shards are done" in run(*job)
    check_whole(job[3])


def throw(error, cause=None):
    raise error from cause


@pytest.mark.parametrize(
    "fail",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: bytearray(2**60),
        lambda: throw(torch.OutOfMemoryError("CUDA")),
        lambda: throw(ValueError("The look-up failed"), ConnectionError("refused")),
        lambda: open("/no/such/file"),  # noqa: SIM115
    ],
)
def test_the_machines_fault_stops_the_job_and_rejects_nothing(job, fail):
    HOOKS.append(lambda doc: doc.text.endswith("word6") and fail())
    run(*job, fails="starts at number 7 of in.jsonl.*the same command resumes")
    with pytest.raises((RuntimeError, MemoryError, ValueError, OSError)):
        Annotator(str(job[1]))({"text": ["word6"]})
    HOOKS.clear()
    run(*job)
    check_whole(job[3])


def test_a_pipeline_that_breaks_midway_stops_the_job(job):
    def break_for_good(doc):
        if doc.text.endswith("word6"):
            HOOKS.append(lambda doc: throw(KeyError("gone")))

    HOOKS.append(break_for_good)
    run(*job, fails="KeyError")
    HOOKS.clear()
    run(*job)
    check_whole(job[3])


@pytest.mark.parametrize("error", [MemoryError(), ValueError("Only this once")])
def test_a_passing_fault_is_retried(job, error):
    errors = [error]
    HOOKS.append(lambda doc: doc.text.endswith("word6") and errors and throw(errors.pop()))
    run(*job[:-1], 1)
    check_whole(job[3])


def test_a_documents_own_fault_rejects_only_it(job):
    HOOKS.append(lambda doc: doc.text.endswith("word3") and throw(ValueError("too odd")))
    run(*job)
    assert len(read_docs(job[3])) == 9
    assert read_rejects(job[3])[1]["reason"] == "ValueError: too odd"


@allow_warnings
def test_a_jobs_output_serves_as_input(job, tmp_path):
    run(*job)
    printed = run("annotate", job[1], job[3], tmp_path / "again")
    assert "Documents: 10." in printed and "job.json" in printed and "rejects.jsonl" in printed


@allow_warnings
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_released_job_stays_finished_and_resumes(version, tmp_path):
    """A version-1 job goes on as it began: without the .gz file, and keeping old annotation."""
    recorded = FIXTURES / f"format-{version}/job/output"
    out = shutil.copytree(recorded, tmp_path / "out")
    job = FIXTURES / "format-1/pipeline", FIXTURES / "format-1/job/input", out, "--shard-size", 2
    before, n_shards = state_of(out), 4 if version == 1 else 5
    printed = run("annotate", *job)
    assert state_of(out) == before and f"Documents: {n_shards}." in printed
    assert ("Passed over: b.jsonl.gz" in printed) == (version == 1)

    for path in [
        out / "rejects.jsonl",
        *sorted(out.glob("*.spacy"))[1:],
        out / ".work/000001.rejects",
    ]:
        path.unlink()
    assert f"1 of {n_shards} shards are done" in run("annotate", *job)
    found, expected = ([(d.to_json(), d.user_data) for d in read_docs(f)] for f in (out, recorded))
    assert found == expected and read_rejects(out) == read_rejects(recorded)
    assert (out / "job.json").read_bytes() == (recorded / "job.json").read_bytes()


@allow_warnings
@pytest.mark.parametrize(("version", "n_docs"), [(3, 5), (4, 2)])
def test_a_job_on_wrapped_text_resumes_with_the_documents_it_began_with(version, n_docs, tmp_path):
    recorded = FIXTURES / f"wrapped-job/output-{version}"
    out = shutil.copytree(recorded, tmp_path / "out")
    (out / "000000.spacy").unlink()
    run("annotate", FIXTURES / "format-1/pipeline", FIXTURES / "wrapped-job/input.txt", out)
    texts = [doc.text for doc in read_docs(out)]
    assert texts == [doc.text for doc in read_docs(recorded)] and len(texts) == n_docs


@pytest.mark.parametrize("options", [[], ["--keep-annotation"]])
def test_a_stored_documents_old_scores_are_not_shown(rules, tmp_path, options):
    doc = Doc(spacy.blank("xx").vocab, ["York", "sleeps"], heads=[1, 1], deps=["nsubj", "ROOT"])
    doc.ents = [Span(doc, 0, 1, "GPE")]
    doc.ents[0]._.score = doc.user_data["._.", "dep_score", 0, None] = 0.25
    DocBin(docs=[doc], store_user_data=True).to_disk(tmp_path / "in.spacy")
    run("annotate", rules, tmp_path / "in.spacy", tmp_path / "out", *options)
    (found,) = read_docs(tmp_path / "out")
    assert found.ents[0].label_ == "GPE" and 0.25 not in found.user_data.values()


@pytest.mark.parametrize("size", [1, 7, 300, 1000])
def test_shards_hold_each_entry_once(tmp_path, size):
    texts = [f"é {i}" for i in range(min(700, 50 * size))]
    lines = (json.dumps({"text": text}, ensure_ascii=False) for text in texts)
    (tmp_path / "a.jsonl").write_bytes(data := "\r\n\r\n".join(lines).encode("utf-8-sig"))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(data))
    (tmp_path / "b.jsonl").write_bytes(data.replace(b"\r\n", "\n\ufeff".encode()))
    table = pyarrow.table({"text": texts})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=270)
    DocBin(docs=spacy.blank("xx").pipe(texts)).to_disk(tmp_path / "a.spacy")
    (tmp_path / "a.json").write_text(json.dumps([{"text": text} for text in texts]))
    (tmp_path / "c.csv").write_text("text\n" + "\n".join(texts), "utf-16")
    (tmp_path / "d.txt").write_text("\n\n".join(texts), "utf-16")
    read = shards.ShardReader(tmp_path, sources := find_sources(tmp_path))
    for source in sources:
        plan = list(shards.cut(source, tmp_path, size))
        found = {shard: read(shard) for shard in plan[::2] + plan[1::2]}
        entries = [entry for shard in plan for entry in found[shard]]
        assert [e.text if type(e) is Doc else to_record(e)["text"] for _, e in entries] == texts
        last = {"jsonl": 2 * len(texts) - 1, "lines": 2 * len(texts) - 1, "csv": len(texts) + 1}
        assert entries[-1][0] == last.get(source.kind, len(texts))
