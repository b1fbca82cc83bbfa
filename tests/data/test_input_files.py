"""Every input file is read, or named in a message. All commands share the reader."""

import gzip
import json

import pyarrow.parquet
import pytest
import spacy

from spacy_listeners import ListenersError, ListenersWarning
from spacy_listeners.data.corpus import read_texts

from ..support.commands import run
from ..support.jobs import allow_warnings, read_docs, without_ray  # noqa: F401

RECORDS = [{"text": "café, cats"}, {"text": "dogs"}]


def line(text):
    return json.dumps({"text": text}).encode() + b"\n"


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    spacy.blank("xx").to_disk(folder := tmp_path_factory.mktemp("blank"))
    return folder


@pytest.fixture
def folder(tmp_path):
    """Holds the texts "a" to "f", and seven things that are not read."""
    (data := tmp_path / "data").mkdir()
    (far := tmp_path / "far").mkdir()
    (data / "a.jsonl").write_bytes(line("a"))
    (data / "b.jsonl.gz").write_bytes(gzip.compress(line("b")))
    (data / "c.ndjson").write_bytes(line("c"))
    (data / "d").symlink_to(far)
    (far / "d.JSONL").write_bytes(line("d"))
    (data / "e.json.gz").write_bytes(gzip.compress(line("e")) + gzip.compress(line("f")))
    (far / "loop").symlink_to(data)
    (data / "twice").symlink_to(far)
    (data / "gone.jsonl").symlink_to(tmp_path / "nowhere")
    (data / "info.json").write_text(json.dumps({"rows": 6}, indent=1))
    for name in (".hidden.jsonl", "g.jsonl.zst", "h.csv"):
        (data / name).write_bytes(line("unread"))
    return data


def check_names(message):
    names = ".hidden.jsonl (hidden)", "d/loop (a link", "g.jsonl.zst", "gone.jsonl (a broken link)"
    for name in (*names, "h.csv", "info.json (JSON that is indented", "twice (a link"):
        assert name in message


def test_each_file_of_a_folder_is_read_or_named(folder):
    with pytest.warns(ListenersWarning) as caught:
        assert read_texts(folder) == list("abcdef")
    check_names(str(caught[0].message))


@allow_warnings
@pytest.mark.usefixtures("without_ray")
def test_the_commands_read_or_name_each_file(folder, bert, blank, tmp_path):
    check_names(run("annotate", blank, folder, tmp_path / "out"))
    assert [doc.text for doc in read_docs(tmp_path / "out")] == list("abcdef")
    check_names(printed := run("pieces", bert, folder))
    assert "6 documents" in printed


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps(RECORDS).encode(), "is a JSON array"),
        ("a.jsonl", json.dumps(RECORDS, indent=2).encode("utf-8-sig"), "is a JSON array"),
        ("a.jsonl", b'[\n{"text": "a"},\n{"text": "b"}\n]', "is a JSON array"),
        ("a.json", json.dumps(RECORDS[0], indent=2).encode(), "is JSON that is indented"),
        ("a.jsonl", '{"text": "a"}\n'.encode("utf-16-le"), "is UTF-16"),
        ("a.txt", "cats\r\ndogs".encode("utf-16-be"), "is UTF-16"),
        ("a.txt", "猫\n犬\n".encode("utf-16-le"), "is UTF-16"),
        ("a.txt", "猫".encode("utf-16"), "is UTF-16"),
        ("a.txt.gz", gzip.compress("cats".encode("utf-32-le"), mtime=0), "UTF-32"),
        ("a.csv", b"text\ncats\n", "is a CSV table"),
        ("a.tsv.gz", gzip.compress(b"id\ttext\n", mtime=0), "is a TSV table"),
        ("a.jsonl", b"id;text\n1;cats\n", "is a CSV table"),
        ("a.jsonl", b"cats\ndogs\n", "rename it to .txt"),
        ("a.jsonl", gzip.compress(line("a"), mtime=0), "end its name in .gz"),
        ("a.jsonl.gz", line("a"), "is not gzip"),
        ("a.jsonl.gz", gzip.compress(line("a"), mtime=0)[:-9], "is cut short"),
        ("a.txt", b"PK\x03\x04\x14\0", "is a zip archive"),
        ("a.jsonl", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.spacy", line("a"), "is not a DocBin"),
        ("a.parquet", line("a"), "is not Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_called_what_it_is(blank, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ListenersError, match=f"{name} .*{message}"):
        read_texts(tmp_path / name)
    run("annotate", blank, tmp_path / name, tmp_path / "out", fails=message)
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("first", [b"[1]", b"[broken", b"id,text", b"\0\0\0\0"])
def test_a_bad_first_line_costs_only_itself(blank, tmp_path, first):
    (tmp_path / "a.jsonl").write_bytes(first + b"\n" + line("a"))
    assert "1 of 2 inputs" in run("annotate", blank, tmp_path / "a.jsonl", tmp_path / "out")


def test_files_that_were_joined_with_their_boms(tmp_path):
    bom = "\ufeff".encode()
    (tmp_path / "a.jsonl").write_bytes(bom + line("a") + bom + b"\r\n" + bom + bom + line("b"))
    (tmp_path / "b.txt").write_bytes(bom + b"c\n" + bom + b"[d]\n")
    assert read_texts(tmp_path) == ["a", "b", "c", "[d]"]


def test_parquet_serves_every_command(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a", "b"]}), tmp_path / "a.parquet")
    assert read_texts(tmp_path / "a.parquet") == ["a", "b"]
