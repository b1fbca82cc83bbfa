"""A saved pipeline tells `spacy package` whether it needs torch."""

import json

import pytest

from ..support.pipelines import build


@pytest.mark.parametrize(("family", "n_extras"), [("modernbert", 0), ("deberta-v2", 1)])
def test_only_other_families_require_the_extra(checkpoint, family, n_extras, tmp_path):
    nlp = build(checkpoint(family))
    nlp.meta["requirements"] = ["spacy-listeners[transformers]>=0.1", "regex"]
    nlp.to_disk(tmp_path)
    first, *extras = json.loads((tmp_path / "meta.json").read_text())["requirements"]
    assert first == "regex" and len(extras) == n_extras
    assert all(each.startswith("spacy-listeners[transformers]>=0.1.") for each in extras)
