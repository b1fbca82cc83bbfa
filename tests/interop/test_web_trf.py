"""The real en_core_web_trf, beside what it says under its own plugin."""

import json

import pytest
import spacy

from spacy_listeners.files import megabytes

from ..fixtures.write_web_trf import RECORD, annotation
from ..support.commands import run
from ..support.paths import WEB_TRF


@pytest.mark.hub
def test_import_and_int8(tmp_path):
    expected = json.loads(RECORD.read_bytes())
    run("import", WEB_TRF, tmp_path / "new", "--precision", "fp32")
    assert annotation(spacy.load(tmp_path / "new")) == expected

    run("compact", tmp_path / "new", tmp_path / "int8", "--precision", "int8")
    found = annotation(spacy.load(tmp_path / "int8"))
    assert sum(a == b for a, b in zip(found, expected, strict=True)) > 0.97 * len(expected)
    assert megabytes(tmp_path / "int8") < 0.27 * megabytes(WEB_TRF)
    assert (tmp_path / "int8/LICENSE").read_bytes() == (WEB_TRF / "LICENSE").read_bytes()
