"""A checkpoint on a Hub that fails or is out of reach. A local server plays the Hub."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import spacy
from huggingface_hub import constants, file_download

from spacy_listeners import ListenersError

from ..support.commands import run
from ..support.fine_tuned import write_classifier
from ..support.observing import same, vectors
from ..support.parity import our_ids, their_ids
from ..support.pipelines import build

NAME = "owner/model"
DROP, CUT = 0, 1
OLD, NEW = "a" * 40, "b" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        revision, _, filename = self.path.partition("/resolve/")[2].partition("/")
        commit = server.branches.get(revision, revision)
        server.requests.append(filename)
        path = server.commits[commit] / filename
        status = server.failures.get(filename, server.status or (200 if path.exists() else 404))
        if status == DROP:
            return
        body = path.read_bytes() if status in (200, CUT) else b""
        self.send_response(200 if status == CUT else status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        if status == 200 or not server.is_mirror:
            self.send_header("X-Repo-Commit", commit)
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET" and status != CUT:
            self.wfile.write(body)
            server.branches.update(server.pushed)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(bert, tmp_path, monkeypatch):
    """Serves a cased checkpoint. `failures` gives a file another status, `DROP` or `CUT`.

    `status` is that of all other files, and the branches in `pushed` move after a download.
    """
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.folder = Path(shutil.copytree(bert, tmp_path / "served"))
    server.failures, server.status, server.is_mirror = {}, None, False
    server.commits, server.branches, server.pushed = {OLD: server.folder}, {"main": OLD}, {}
    server.requests = []
    (server.folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between retries.
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("filename", ["tokenizer_config.json", "added_tokens.json"])
@pytest.mark.parametrize("status", [503, 429, 403, DROP])
def test_only_not_found_means_absent(hub, filename, status):
    hub.failures[filename] = status
    with pytest.raises(ListenersError, match=f"could not be fetched.*For {filename}"):
        our_ids(NAME)
    hub.failures.clear()
    assert our_ids(NAME) == their_ids(hub.folder)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_cached_model_loads_without_retries(hub, monkeypatch, is_mirror):
    hub.is_mirror = is_mirror
    online = vectors(build(NAME))
    for status in (503, 403, "unreachable", "switched off"):
        hub.requests.clear()
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", status == "switched off")
        if status == "unreachable":
            monkeypatch.setattr(Handler, "do_HEAD", lambda self: hub.requests.append(self.path))
        hub.status = status
        assert same(vectors(build(NAME)), online), status
        assert len(hub.requests) <= 1, status


def test_offline_with_a_cache_that_lacks_files(hub, tmp_path, monkeypatch):
    our_ids(NAME)
    next(tmp_path.glob("cache/*/snapshots/*/tokenizer_config.json")).unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ListenersError, match="once while online"):
        our_ids(NAME)
    next(tmp_path.glob("cache/*/snapshots/*/tokenizer.json")).unlink()
    with pytest.raises(ListenersError, match="no tokenizer.json.*only cached files"):
        our_ids(NAME)


def test_a_download_that_is_cut(hub):
    hub.failures["model.safetensors"] = CUT
    with pytest.raises(ListenersError, match="could not be fetched.*For model.safetensors"):
        build(NAME)
    hub.failures.clear()
    assert same(vectors(build(NAME)), vectors(build(hub.folder)))


def test_a_proxy_that_refuses(hub, monkeypatch):
    def refuse(*arguments, **options):
        raise Exception("403 Forbidden")  # Its class depends on the version of the Hub's client.

    monkeypatch.setattr(file_download, "get_hf_file_metadata", refuse)
    with pytest.raises(ListenersError, match="could not be fetched.*403 Forbidden"):
        build(NAME)


def test_import_takes_one_commit_and_records_it(hub, tmp_path):
    write_classifier(hub.folder, "Sequence")
    hub.commits[NEW] = write_classifier(tmp_path / "new", "Sequence", labels=["A", "B"])
    hub.pushed = {"main": NEW}

    def imported(target, *options):
        output = run("import", NAME, tmp_path / target, *options)
        nlp = spacy.load(tmp_path / target)
        (source,) = nlp.meta["sources"]
        assert source["revision"] in output
        return source["revision"], len(nlp("cats").cats)

    assert imported("during a push") == (OLD, 3)
    assert imported("after it") == (NEW, 2)
    assert imported("pinned", "--revision", OLD) == (OLD, 3)
    run("import", hub.folder, tmp_path / "folder", "--revision", OLD, fails="has no revisions")
