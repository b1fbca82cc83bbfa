import os
from pathlib import Path

import pytest

from spacy_listeners import files


def write_folder(path, text):
    with files.replacing(path) as new:
        new.mkdir()
        for name in "ab":
            (new / name).write_text(text)


def contents(folder):
    return [file.read_text() for file in sorted(folder.iterdir())]


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    def chunks():
        yield b"half"
        raise OSError("No space left")

    files.write_file(tmp_path / "file", [b"o", memoryview(b"ld")])
    with pytest.raises(OSError, match="No space"):
        files.write_file(tmp_path / "file", chunks())
    assert contents(tmp_path) == ["old"]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(("step", "left"), [("rename", "old"), ("replace", "old"), (None, "new")])
def test_a_folder_survives_a_crash_at_any_step(tmp_path, monkeypatch, step, left, killed):
    real = getattr(Path, step or "rename")

    def crash(path, target):
        monkeypatch.setattr(Path, step, real)
        raise KeyboardInterrupt

    write_folder(tmp_path / "model", "old")
    if killed:  # A killed process clears nothing up.
        monkeypatch.setattr(files, "_clear", lambda *_: None)
    if step:
        monkeypatch.setattr(Path, step, crash)
        with pytest.raises(KeyboardInterrupt):
            write_folder(tmp_path / "model", "new")
    else:
        write_folder(tmp_path / "model", "new")
    monkeypatch.undo()
    if killed:
        files.recover(tmp_path)
    assert os.listdir(tmp_path) == ["model"] and contents(tmp_path / "model") == [left] * 2


def test_a_new_folder_spares_files_that_appear_meanwhile(tmp_path):
    with pytest.raises(OSError), files.new_folder(tmp_path / "out"):
        write_folder(tmp_path / "out", "theirs")
    assert contents(tmp_path / "out") == ["theirs"] * 2


def test_no_folder_is_made_for_its_owner_only(tmp_path):
    """On Windows, files keep the permissions of the folder that they were written in."""
    (tmp_path / "plain").mkdir()
    for writing in (files.replacing, files.updating_pipeline):
        with writing(tmp_path / "out") as new:
            new.mkdir(exist_ok=True)
            hidden = next(tmp_path.rglob("*.partial"))
            assert hidden.stat().st_mode == (tmp_path / "plain").stat().st_mode
