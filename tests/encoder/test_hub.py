"""A checkpoint on a Hub that fails or is out of reach. A local server plays the Hub."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from spacy_listeners import ListenersError, ListenersWarning

from ..support.observing import same, vectors
from ..support.parity import our_ids, their_ids
from ..support.pipelines import build

NAME = "owner/model"
DROP = 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.server.folder / self.path.rsplit("/", 1)[1]
        status = self.server.failures.get(path.name, 200 if path.exists() else 404)
        if status == DROP:
            return
        body = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        if status == 200 or not self.server.is_mirror:
            self.send_header("X-Repo-Commit", "a" * 40)
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(bert, tmp_path, monkeypatch):
    """Serves a cased checkpoint. `failures` gives a file another status, or `DROP`."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.folder = Path(shutil.copytree(bert, tmp_path / "served"))
    server.failures, server.is_mirror = {}, False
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
@pytest.mark.parametrize("switched_off", [False, True])
def test_offline_from_the_cache(hub, monkeypatch, is_mirror, switched_off):
    hub.is_mirror = is_mirror
    online = vectors(build(NAME))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", switched_off)
    monkeypatch.setattr(Handler, "do_HEAD", lambda self: None)
    assert same(vectors(build(NAME)), online)


@pytest.mark.parametrize("lowercase", [False, True])
def test_offline_with_a_cache_that_lacks_the_settings(hub, tmp_path, monkeypatch, lowercase):
    saved = json.loads((hub.folder / "tokenizer.json").read_bytes())
    saved["normalizer"]["lowercase"] = lowercase
    (hub.folder / "tokenizer.json").write_text(json.dumps(saved))
    our_ids(NAME)
    next(tmp_path.glob("cache/*/snapshots/*/tokenizer_config.json")).unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    outcome = pytest.warns(ListenersWarning) if lowercase else pytest.raises(ListenersError)
    with outcome as caught:
        our_ids(NAME)
    assert "once while online" in str(caught[0].message if lowercase else caught.value)
