import subprocess
import sys
from importlib.metadata import distribution
from importlib.util import find_spec

import pytest
import spacy

from ..support.paths import FIXTURES, ROOT


@pytest.mark.parametrize(
    "entry", distribution("spacy-listeners").entry_points, ids=lambda e: e.name
)
def test_entry_point_resolves(entry):
    if entry.group == "spacy_cli":
        assert entry.load() in [group.typer_instance for group in spacy.cli.app.registered_groups]
        return
    registry = "_entry_point_factories" if entry.group == "spacy_factories" else entry.group[6:]
    assert getattr(spacy.registry, registry).get(entry.name) is entry.load()


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "import spacy; spacy.blank('en')",
            # chardet is not listed, because spaCy imports `requests`, which imports it.
            ["spacy_listeners.listeners.layers", "spacy_listeners.io", "python_calamine"],
        ),
        ("import spacy_listeners.encoder.encoder", ["spacy", "thinc", "torch"]),
        (
            "import spacy_listeners.listeners.architectures",
            ["transformers", "ray", "matplotlib"],
        ),
        ("import spacy_listeners.cli", ["spacy_listeners.listeners.layers", "tokenizers", "ray"]),
    ],
)
@pytest.mark.slow
def test_imports_stay_light(code, absent):
    script = f"{code}; import sys; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.skipif(bool(find_spec("spacy_transformers")), reason="That plugin needs torch")
def test_pipelines_serve_without_torch(tmp_path):
    """`make wheel-test` does this in an environment that really has none."""
    hide = "import sys, runpy; sys.modules.update(torch=None)"
    script = f"{hide}; runpy.run_path({str(ROOT / 'tests/support/serve.py')!r})"
    command = [sys.executable, "-c", script, FIXTURES]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
