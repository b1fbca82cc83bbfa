"""Runs each page's code, config and command blocks in order, on a tiny encoder."""

import ast
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from importlib.metadata import distribution
from pathlib import Path

import pytest
import spacy
import typer
from spacy.training.initialize import init_nlp
from spacy.training.loop import train
from thinc.api import Config

import spacy_listeners
from spacy_listeners.cli import app
from spacy_listeners.training.recipe import checkpoints

from ..support.commands import run, spacy_run, write_corpus
from ..support.fine_tuned import write_classifier, write_sentence_model
from ..support.paths import OLD, ROOT
from ..support.steps import trained

PAGES = {
    page: page.read_text("utf-8")
    for page in sorted(ROOT.glob("*.md")) + sorted(ROOT.glob("docs/*.md"))
}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
HUB_IDS = (
    "sentence-transformers/all-MiniLM-L6-v2|FacebookAI/roberta-base|google-bert/bert-base-cased"
)
NOT_RUN = r"^(pip|make|ray|torchrun) |spacy (project|download)|-m benchmarks|HEAD:|OLD NEW"
"""These need a network, a cluster or a large corpus, or have tests of their own."""
IN_LOCAL_RAY = """
import sys
from spacy_listeners.commands.annotate.cluster import connect
with connect(None):
    exec(sys.argv[1])
"""


@pytest.fixture(scope="module")
def workspace(checkpoint, tmp_path_factory):
    """What the pages assume that a reader has."""
    folder = tmp_path_factory.mktemp("reader")
    trained(checkpoint(), ["tagger", "parser", "ner"]).to_disk(folder / "my-pipeline")
    for name in ("train.spacy", "dev.spacy"):
        write_corpus(folder / name, copies=4)
    run("init", folder / "config.cfg", "--checkpoint", checkpoint())
    (folder / "texts.jsonl").write_text('{"text": "dogs visit York"}\n' * 3)
    (folder / "texts.csv").write_text("id,text\n1,dogs visit York\n")
    rows = (f"{pet}s eat {i} fish,{pet}\n" for pet in ("cat", "dog") for i in range(10))
    (folder / "labelled.csv").write_text("text,label\n" + "".join(rows))
    shutil.copy(folder / "labelled.csv", folder / "test.csv")
    shutil.copytree(ROOT / "demo", folder / "demo")
    return folder


def call_service(block):
    """Start the tutorial's service on a free port, and send it the text of the `curl` line."""
    start, curl = map(shlex.split, block.splitlines())
    # A folder stands in for the installed package. Its ruler finds what two steps could not teach.
    nlp = spacy.load("packages/en_places-1.0.0/en_places/en_places-1.0.0")
    nlp.add_pipe("entity_ruler", first=True).add_patterns([{"label": "X", "pattern": "Lisbon"}])
    nlp.to_disk("en_places")
    with subprocess.Popen([sys.executable, start[1], "0"], stdout=subprocess.PIPE) as service:
        try:
            port = int(service.stdout.readline())
            for body, status in [(curl[2].encode(), 200), (b"\xff", 400)] * 2:
                connection = HTTPConnection("127.0.0.1", port, timeout=60)
                connection.request("POST", "/", body)
                with connection.getresponse() as response:
                    assert response.status == status
                    assert status == 400 or {"text": "Lisbon", "label": "X"} in json.load(response)
        finally:
            service.kill()


def run_commands(block):
    if "curl " in block:
        return call_service(block)
    for line in block.splitlines():
        words = shlex.split(line.replace("--build wheel", "--build none"), comments=True)
        if re.search(NOT_RUN, line):
            continue
        if words[0] == "mkdir":
            Path(words[1]).mkdir()
        elif words[0] == "cd":
            os.chdir(words[1])  # The test's monkeypatch goes back.
        elif "--workers" in words:  # Ray's threads would upset the tests that fork.
            subprocess.run([sys.executable, *words[1:]], check=True)
        else:
            assert words[:3] == ["python", "-m", "spacy"]
            limit = ["--training.max_steps", 2] * (words[3] == "train")
            spacy_run(*words[3:], *limit, *["--steps", 4] * ("distill" in words))


def run_python(block, names):
    if named := re.match(r"# (\w+\.py)\n", block):
        Path(named[1]).write_text(block)
        if "serve_forever" not in block:
            spacy.util.import_file("python_code", named[1])
    elif "import ray" in block:
        subprocess.run([sys.executable, "-c", IN_LOCAL_RAY, block], check=True)
    else:
        exec(block, names)


def run_config(block):
    """Put the block into config.cfg, and train a step."""
    sections = re.findall(r"^\[(.*)\]", block, re.MULTILINE)
    parents = {name[:i] for name in sections for i, letter in enumerate(name) if letter == "."}
    headers = "".join(f"[{name}]\n" for name in sorted(parents - set(sections)))
    changes = Config().from_str(headers + block, interpolate=False)
    config = spacy.util.load_config("config.cfg").merge(changes)
    for name, component in changes.get("components", {}).items():
        if "source" in component:
            config["components"][name] = component
    if config["training"]["before_update"]:  # Only what is frozen can be unfrozen.
        frozen = {name: {"frozen": True} for name in config["training"]["before_update"]["steps"]}
        callback = {"@callbacks": "spacy-listeners.configure.v1", "components": frozen}
        config["initialize"]["after_init"] = callback
    config["paths"]["train"] = config["paths"]["train"] or "train.spacy"
    config["paths"]["dev"] = config["paths"]["dev"] or "dev.spacy"
    config["training"]["max_steps"] = 1
    train(init_nlp(config))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem == "annotate"))
        for page, text in PAGES.items()
        if BLOCK.search(text)
    ],
)
def test_blocks_run(page, workspace, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "reader"))
    monkeypatch.syspath_prepend(Path.cwd())
    for default in ("ENGLISH", "MULTILINGUAL"):
        monkeypatch.setattr(checkpoints, default, str(checkpoint()))
    if "listeners init config.cfg" in PAGES[page]:
        Path("config.cfg").unlink()
    names = {"spacy": spacy, "nlp": spacy.load("my-pipeline")}
    text = PAGES[page]
    if "dslim/bert-base-NER" in text:  # These folders stand in for the Hub ids of the same names.
        write_classifier(Path("dslim/bert-base-NER"), "Token")
    if "en_core_web_trf " in text:
        shutil.unpack_archive(OLD["web-trf"], filter="data")
        Path("pipeline").rename("en_core_web_trf")
    if page.stem == "hub-models":
        write_sentence_model(Path("sentence-transformers/all-MiniLM-L6-v2"))
    else:
        text = re.sub(HUB_IDS, str(checkpoint()), text)
    for language, block in BLOCK.findall(text):
        if language == "sh":
            run_commands(block)
        elif language == "python":
            run_python(block, names)
        elif language != "text":
            assert language == "ini"
            run_config(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(file.read_text("utf-8")) for file in ROOT.glob("spacy_listeners/**/*.py"))
    texts = [str(n.value) for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant)]
    ours = PAGES[ROOT / "docs/troubleshooting.md"].split("## Other")[0]
    quotes = re.findall(r"^\| `(.*?)` \|", ours, re.MULTILINE)
    assert quotes and not [quote for quote in quotes if not any(quote in text for text in texts)]


def test_every_name_option_and_setting_is_documented():
    manual = " ".join(text for page, text in PAGES.items() if page.parent.name == "docs")
    names = set(spacy_listeners.__all__)
    for entry in distribution("spacy-listeners").entry_points:
        names.add(entry.name.removeprefix("spacy-listeners."))
        if entry.group != "spacy_cli":
            names |= inspect.signature(entry.load()).parameters.keys()
    for name, command in typer.main.get_command(app).commands.items():
        names |= {name, *(each for p in command.params for each in p.opts if each[0] == "-")}
    assert not [name for name in names if not re.search(rf"(?<!\w){name}(?!\w)", manual)]
