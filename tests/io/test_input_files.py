"""Every input file is read, or named in a message. All commands share the reader."""

import gzip
import json
import os
import textwrap
import zipfile
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
import spacy
from typer.testing import CliRunner

from spacy_listeners import ListenersError, ListenersWarning
from spacy_listeners.cli import app
from spacy_listeners.io import workbook
from spacy_listeners.io.corpus import read_texts
from spacy_listeners.io.gold import stream_gold
from spacy_listeners.io.options import ReadOptions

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
    """Holds the texts "a" to "i", and ten things that are not read."""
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
    (data / "g.txt").write_text("g")
    (data / "h.tsv").write_text("id\tText\n1\th")
    (data / "part-00000").write_bytes(line("i"))
    (data / "sizes.csv").write_text("file,rows\na,1")
    for name in (".hidden.jsonl", "g.jsonl.zst", "README.txt", "_SUCCESS"):
        (data / name).write_bytes(line("unread"))
    return data


def check_names(message):
    names = ".hidden.jsonl (hidden)", "d/loop (a link", "g.jsonl.zst", "gone.jsonl (a broken link)"
    for name in (*names, "README.txt", "_SUCCESS", "info.json (is JSON", "sizes.csv (", "twice ("):
        assert name in message


def test_each_file_of_a_folder_is_read_or_named(folder):
    with pytest.warns(ListenersWarning) as caught:
        assert read_texts(folder) == list("abcdefghi")
    check_names(str(caught[0].message))


@allow_warnings
@pytest.mark.usefixtures("without_ray")
def test_the_commands_read_or_name_each_file(folder, bert, blank, tmp_path):
    check_names(run("annotate", blank, folder, tmp_path / "out"))
    assert [doc.text for doc in read_docs(tmp_path / "out")] == list("abcdefghi")
    check_names(printed := run("pieces", bert, folder))
    assert "9 documents" in printed


CSV = 'id,text\n1,"café, cats"\n2,dogs\n'
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", JSONL.encode()),
        ("part-00000", JSONL.encode()),
        ("a.jsonl", JSONL.encode("utf-16-le")),
        ("a.jsonl", JSONL.replace('"text"', '"Body"').encode()),
        ("a.json", json.dumps(RECORDS).encode()),
        ("a.jsonl", json.dumps(RECORDS, indent=2, ensure_ascii=False).encode("utf-16")),
        ("a.txt", json.dumps([[record["text"], {}] for record in RECORDS]).encode("utf-8-sig")),
        ("a.txt", "café, cats\r\ndogs".encode("cp1252")),
        ("a.csv", CSV.encode("cp1252")),
        ("a.CSV.gz", gzip.compress(CSV.replace("\n", "\r").encode("utf-8-sig"), mtime=0)),
        ("a.csv", "sep=;\nMy export\n\nID;Ticket Text ;\n1;café, cats;\n;;\n2;dogs;".encode()),
        ("a.csv", "text\ncafé, cats\n\ndogs\n".encode()),
        ("a.txt", "id\ttext\r\n1\tcafé, cats\r\n2\tdogs\r\n".encode("utf-16")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_gives_the_same_texts_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_texts(tmp_path / name) == ["café, cats", "dogs"]


@pytest.mark.parametrize("text", ["Send an E-mail", "No U-turn\nAn I-beam", "Well, data, or not"])
def test_prose_is_not_taken_for_columns(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read_texts(tmp_path / "a.txt") == text.split("\n")


def test_json_lines_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, line("a") + line("b"))
    os.close(writing)
    assert read_texts(Path(f"/dev/fd/{reading}")) == ["a", "b"]
    os.close(reading)


def test_quotes_in_a_tsv_file_swallow_no_row(tmp_path):
    (path := tmp_path / "a.tsv").write_text('text\tn\n"Hi" she said\t1\n"you\t2\n')
    assert read_texts(path) == ['"Hi" she said', '"you']
    path.write_text('text\tn\n"Hi\t\t\n""you"""\t2\n"a, b"\t3\n')
    assert read_texts(path) == ['Hi\t\t\n"you"', "a, b"]


def test_a_tsv_cell_that_could_be_two_rows_is_one_cell_and_is_named(tmp_path):
    (path := tmp_path / "a.tsv").write_text('text\tn\n"Hi\t1\nyou"\t2\n')
    with pytest.warns(ListenersWarning, match="line 2: .*unquoted-tsv"):
        assert read_texts(path) == ["Hi\t1\nyou"]
    assert read_texts(path, ReadOptions(input_format="unquoted-tsv")) == ['"Hi', 'you"']


@pytest.mark.parametrize(
    "content",
    [
        'id,text,Date of the last contact\n1,"Hello\n\nyour message\nbye",May\n2,dogs,June\n',
        'Survey data\nid,text\n1,"Hello\n\nyour message\nbye"\n2,dogs\n',
        'Survey data,,\n,,\nid,text,\n1,"Hello\n\nyour message\nbye",x\n2,dogs,\n',
        'Survey data, May\nid,Review,n\n1,"Hello\n\nyour message\nbye",1\n2,dogs,2\n',
        'Reviews\nid;Ticket text\n1;"Hello\n\nyour message\nbye"\n2;dogs\n',
        'Survey data\n\ntext\n"Hello\n\nyour message\nbye"\ndogs\n',
        '"Day\nof, contact";Review\nMay;"Hello\n\nyour message\nbye"\nJune;dogs\n',
    ],
)
def test_the_header_is_found_whatever_the_cells_and_titles_hold(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    assert read_texts(tmp_path / "a.csv") == ["Hello\n\nyour message\nbye", "dogs"]


def test_a_table_of_ten_columns_is_no_treebank(tmp_path):
    rows = ["id text a b c d e f g h", "1 cats 0 0 0 0 0 0 0 0", "2 dogs 0 0 0 0 0 0 0 0"]
    (tmp_path / "a.tsv").write_text("\n".join(rows).replace(" ", "\t"))
    assert read_texts(tmp_path / "a.tsv") == ["cats", "dogs"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Yardımınız için çok teşekkürler", "cp1254"),
        ("Привет, как дела", "cp1251"),
        ("Dziękuję za szybką odpowiedź", "cp1250"),
        ("今日は天気がいいですね", "cp932"),
        ("It’s a café", "cp1252"),
        ("teşekkürler", "utf-8"),
    ],
)
@pytest.mark.parametrize("n_plain", [0, 4000])
def test_a_code_page_is_found_however_late_it_shows(tmp_path, text, encoding, n_plain):
    plain = "The parcel came on Monday and all of the cups in it were whole and clean.\n"
    (tmp_path / "a.csv").write_bytes(f"text\n{plain * n_plain}{text}\n".encode(encoding))
    assert read_texts(tmp_path / "a.csv")[-1] == text


def test_a_damaged_byte_does_not_turn_utf_8_into_a_code_page(tmp_path):
    (tmp_path / "a.csv").write_bytes("text\ncafé\nZürich\n".encode() + b"caf\xe9\n")
    with pytest.raises(ListenersError, match="line 4: .*Save the file as UTF-8"):
        read_texts(tmp_path / "a.csv")


def test_the_options_overrule_what_is_recognised(tmp_path):
    (path := tmp_path / "a.dat").write_bytes("text,n\nRød,1\n".encode("cp850"))
    assert read_texts(path, ReadOptions(encoding="cp850")) == ["Rød"]
    options = ReadOptions(encoding="cp850", input_format="lines")
    assert read_texts(path, options) == ["text,n", "Rød,1"]
    with pytest.raises(ListenersError, match="line 2: .*not valid Unicode.*--encoding"):
        read_texts(path, ReadOptions(encoding="utf-8"))
    for name in ("encoding", "input_format"):
        with pytest.raises(ListenersError, match=f"{name}.* is 'hex!'"):
            ReadOptions(**{name: "hex!"})


def test_wrapped_text_is_read_by_paragraphs(tmp_path):
    sentences = ["The ferry left the harbour an hour late.", "Nobody on board seemed to mind it."]
    paragraphs = [" ".join(sentences * n) for n in (3, 1, 4)]
    (path := tmp_path / "a.txt").write_text("\n\n".join(textwrap.fill(x, 72) for x in paragraphs))
    assert read_texts(path) == paragraphs
    assert len(read_texts(path, ReadOptions(input_format="lines"))) > 8
    path.write_text("\n\n".join(["\n".join(sentences * 2)] * 2))
    assert read_texts(path) == sentences * 4


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_as_its_csv_would_be(tmp_path):
    rows = [[], ["Survey data"], [None, "text", "label"], [None, "café", 1], [], [None, 2024, 2]]
    path = write_workbook(tmp_path / "a.xlsx", notes=[["Sent in May"]], answers=rows)
    found = [(at[-5:], doc.text, doc.cats) for at, doc in stream_gold(path, spacy.blank("xx"))]
    assert found == [("row 4", "café", {"1": 1, "2": 0}), ("row 6", "2024", {"1": 0, "2": 1})]
    with pytest.raises(ListenersError, match="sheets 'a' and 'b' both"):
        read_texts(write_workbook(path, a=rows, b=rows))


def test_an_open_document_spreadsheet_is_read(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{cell.format(x)}</table:table-row>" for x in ("text", "é"))
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    assert read_texts(tmp_path / "a.ods") == ["é"]


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 50_000)
    path = write_workbook(tmp_path / "a.xlsx", a=[["text"], ["a" * 30_000], ["b" * 30_000]])
    with pytest.raises(ListenersError, match="unpacks to .* the limit is 50,000"):
        read_texts(path)
    (tmp_path / "a.csv").write_text('text,n\na,1\n"' + ("a" * 10**6 + "\n") * 11 + '",2\n')
    with pytest.raises(ListenersError, match="line 3: A cell has over 10,000,000"):
        read_texts(tmp_path / "a.csv")


def test_a_console_that_lacks_a_character_still_gets_the_output(bert):
    result = CliRunner(charset="cp1252").invoke(app, ["pieces", str(bert), "--text", "猫 cats"])
    assert result.exit_code == 0 and "\\u732b" in result.output and "cats" in result.output


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps(RECORDS[0], indent=2).encode(), "is JSON that is indented"),
        ("a.json", json.dumps(RECORDS).encode()[:-1] + b",]", "after item 2: .*not valid JSON"),
        ("a.txt", "猫\n犬\n".encode("utf-16-le"), "UTF-16 without a BOM"),
        ("a.jsonl", b"id;text\n1;cats\n", "--input-format.* to csv"),
        ("a.xml", b"<text>cats</text>", "--input-format.* to lines"),
        ("a.csv", b"body,message\na,b\n", "line 1: .*'body' or 'message'.*--text-column"),
        ("a.tsv", b"cats\tpets\nwhy\tquestion\n", "line 1: No column.*needs a header row"),
        ("a.csv", b'text,n\na,1\n"b,2\nc,3\n', "line 3: The row's quotes"),
        ("a.jsonl", gzip.compress(line("a"), mtime=0), "end its name in .gz"),
        ("a.jsonl.gz", line("a"), "is not gzip"),
        ("a.jsonl.gz", gzip.compress(line("a"), mtime=0)[:-9], "is cut short"),
        ("a.txt", b"PK\x03\x04\x14\0", "is a zip archive"),
        ("a.jsonl", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.spacy", line("a"), "is not a DocBin"),
        ("a.parquet", line("a"), "is not Parquet"),
        ("a.xlsx", line("a"), "cannot be read as a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_called_what_it_is(blank, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ListenersError, match=f"{name}.*{message}"):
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
