import os
import shutil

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


def test_what_a_killed_writer_left_is_cleared_up(tmp_path, monkeypatch):
    write_folder(tmp_path / "model", "old")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # A killed process deletes nothing.
        with pytest.raises(KeyboardInterrupt), files.updating_pipeline(tmp_path / "model") as new:
            (new / "a").write_text("new")
            raise KeyboardInterrupt
    assert len(os.listdir(tmp_path / "model")) == 3
    files.recover(tmp_path)
    assert contents(tmp_path / "model") == ["old"] * 2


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
