"""Running `listeners annotate` without Ray, and reading what it writes."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest
import spacy
from spacy.tokens import DocBin

from spacy_listeners.commands.annotate import cluster

from .pipelines import TEXTS

RECORDS = [{"text": f"{TEXTS[i % 3]} word{i}", "id": i, "more": {"n": i}} for i in range(60)]
LOADED = {}
allow_warnings = pytest.mark.filterwarnings("always::spacy_listeners.errors.ListenersWarning")


def map_in_process(ray, worker, arguments, tasks, n_workers):
    """Stands in for `cluster.map_tasks`, with one real worker in this process."""
    work = worker(**arguments)
    for task in tasks:
        result = work({"task": [task]})
        if result["error"][0]:
            raise cluster.failed(result["error"][0])
        yield result["size"][0]


def load_rules_once(name, load=spacy.load, **options):
    """Loading is most of a job's time. The pipelines without a model never change, so keep them."""
    if not Path(name).name.startswith(("rules", "blank")) or any(options.values()):
        return load(name, **options)
    if str(name) not in LOADED:
        LOADED[str(name)] = load(name)
    return LOADED[str(name)]


@pytest.fixture
def without_ray(monkeypatch):
    monkeypatch.setattr(cluster, "import_ray", lambda address: None)
    monkeypatch.setattr(cluster, "connect", lambda address, gpu: nullcontext())
    monkeypatch.setattr(cluster, "map_tasks", map_in_process)
    monkeypatch.setattr(spacy, "load", load_rules_once)


def write_records(path, records=RECORDS):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_docs(folder):
    vocab = spacy.blank("xx").vocab
    files = sorted(folder.glob("*.spacy"))
    return [doc for file in files for doc in DocBin().from_disk(file).get_docs(vocab)]


def read_rejects(folder):
    return list(map(json.loads, (folder / "rejects.jsonl").read_text().splitlines()))


def check_equals_pipe(docs, pipeline, records=RECORDS):
    expected = spacy.load(pipeline).pipe(record["text"] for record in records)
    assert [doc.to_json() for doc in docs] == [doc.to_json() for doc in expected]
    assert [doc.user_data for doc in docs] == [{"id": r["id"], "more": r["more"]} for r in records]


def state_of(folder):
    """Changes if any file below the folder is written, even with the same bytes."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        f.relative_to(folder).as_posix(): (f.stat().st_ino, f.stat().st_mtime_ns) for f in files
    }
