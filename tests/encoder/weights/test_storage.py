"""A loaded pipeline never depends on its files again."""

import gc
import shutil

import pytest
import spacy

from spacy_listeners import load_head, save_head

from ...support.commands import run
from ...support.observing import close, same, vectors
from ...support.pipelines import PATHS, build


@pytest.mark.parametrize("form", ["whole", "fp32", "int8"])
def test_files_may_be_overwritten_while_they_are_served(checkpoint, form, tmp_path):
    nlp = build(checkpoint(seed=71))
    nlp.replace_listeners("transformer", "tagger", PATHS)
    expected, served = vectors(nlp), tmp_path / form
    nlp.to_disk(tmp_path / "whole")
    save_head(nlp, "tagger", tmp_path / "tagger.head")
    if form != "whole":
        run("compact", tmp_path / "whole", served, *["--precision", "int8"] * (form == "int8"))
    untouched = shutil.copytree(served, tmp_path / "untouched")
    del nlp
    gc.collect()  # Equal tensors that are in memory already would be used in place of the files'.
    nlp = spacy.load(served)
    load_head(nlp, tmp_path / "tagger.head")
    for path in filter(lambda path: path.is_file(), [*served.rglob("*"), tmp_path / "tagger.head"]):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    assert close(vectors(nlp), expected, 0.2)
    assert same(vectors(spacy.load(untouched)), vectors(nlp))
