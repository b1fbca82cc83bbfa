import subprocess
import sys
from importlib.metadata import distribution

import pytest
import spacy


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
        ("import spacy; spacy.blank('en')", ["spacy_listeners.layers", "curated_transformers"]),
        ("import spacy_listeners.encoder.runtimes.encoder", ["spacy", "thinc"]),
        ("import spacy_listeners.registry.architectures", ["transformers", "ray"]),
        ("import spacy_listeners.cli", ["spacy_listeners.layers", "tokenizers", "ray"]),
    ],
)
def test_imports_stay_light(code, absent):
    script = f"{code}; import sys; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
