"""`listeners annotate` into one file of each format, and the same formats in a job's shards."""

import csv
import json
import os
import sys
from html.parser import HTMLParser

import numpy
import pyarrow.parquet
import pytest
import spacy
from spacy.tokens import Doc, Span

from spacy_listeners.commands.annotate import entries
from spacy_listeners.commands.annotate.job import WRITERS
from spacy_listeners.io.gold import read_gold
from spacy_listeners.io.results import find_results
from spacy_listeners.io.writer import Annotated, OutputColumns

from ...support.commands import run
from ...support.jobs import without_ray, write_records  # noqa: F401
from ...support.pipelines import build
from ...support.steps import trained

FORMATS = ["jsonl", "csv", "parquet", "conllu", "html"]
RECORDS = [
    {"id": 1, "text": "dogs visit York", "label": "x", "cats": ["mine"]},
    {"text": "=1+1 <script>York</script>\n\n# a\tb", "id": 2.5, "=A1": "@<img src=x>", "n": -3},
    {"text": "the cats eat fish", "id": None},
]


@pytest.fixture(scope="module")
def pipeline(bert, tmp_path_factory):
    nlp = trained(bert, ["tagger", "morphologizer", "parser", "textcat"])
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "<b>", "pattern": "York"}])
    nlp.to_disk(folder := tmp_path_factory.mktemp("pipeline"))
    return folder


@pytest.fixture(scope="module")
def outputs(pipeline, tmp_path_factory):
    """The records in each format, written without Ray."""
    folder = tmp_path_factory.mktemp("outputs")
    source = write_records(folder / "in.jsonl", RECORDS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ray", None)
        patch.setitem(sys.modules, "ray.data", None)
        for suffix in FORMATS:
            run("annotate", pipeline, source, folder / f"out.{suffix}")
    return folder


def read_jsonl(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


def test_json_lines_have_the_input_and_what_the_pipeline_gives(pipeline, outputs):
    rows = read_jsonl(outputs / "out.jsonl")
    docs = spacy.load(pipeline).pipe(record["text"] for record in RECORDS)
    for row, record, doc in zip(rows, RECORDS, docs, strict=True):
        assert record.items() <= row.items()
        assert row["predicted_cats"] == pytest.approx(doc.cats, abs=1e-5)
        assert row["predicted_cats"][row["predicted_label"]] == row["predicted_score"] >= 0.5
        expected = doc.to_json()
        for found, token in zip(row["tokens"], expected["tokens"], strict=True):
            assert found == {key: token.get(key) for key in found} | {"text": doc[token["id"]].text}
        assert row["sents"] == expected["sents"] and len(found) == 8
    assert rows[0]["ents"] == [
        {"text": "York", "start": 11, "end": 15, "label": "<b>", "score": None}
    ]


def test_csv_has_no_formula(outputs):
    with (outputs / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == ["1", "2.5", ""] and rows[1]["n"] == "-3"
    assert rows[1]["text"] == "'" + RECORDS[1]["text"] and rows[1]["'=A1"] == "'@<img src=x>"
    assert json.loads(rows[0]["ents"]) == read_jsonl(outputs / "out.jsonl")[0]["ents"]


def test_parquet_has_one_type_for_each_column(outputs, pipeline, tmp_path):
    table, rows = (
        pyarrow.parquet.read_table(outputs / "out.parquet"),
        read_jsonl(outputs / "out.jsonl"),
    )
    assert table["id"].to_pylist() == [1, 2.5, None] and table["cats"][0].as_py() == '["mine"]'
    assert list(map(dict, table["predicted_cats"].to_pylist())) == [
        r["predicted_cats"] for r in rows
    ]
    assert table["tokens"][0][2].as_py().items() >= rows[0]["tokens"][2].items()
    run("annotate", pipeline, outputs / "out.parquet", tmp_path / "again.parquet")
    again = pyarrow.parquet.read_table(tmp_path / "again.parquet")
    assert (
        again.select(table.column_names) == table and again["predicted_tokens"] == table["tokens"]
    )


def test_html_has_no_markup_from_the_input(outputs):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((outputs / "out.html").read_text("utf-8"))
    assert {"mark", "meter", "svg"} <= tags and not {"script", "img"} & tags
    assert all(each in "".join(texts) for each in ("<script>", "<b>", "@<img src=x>", "ANIMAL 0."))


def test_conllu_is_valid_and_reads_back(tmp_path):
    from udtools import Validator

    nlp = spacy.blank("en")
    words = [" ", "cafe\u0301", "\n\n", "New  York", "\t", "sleeps", ".", "\n", "a", "b"]
    doc = Doc(
        nlp.vocab,
        words,
        [False, False, False, False, False, False, False, False, True, False],
        pos=["SPACE", "NOUN", "SPACE", "PROPN", "SPACE", "VERB", "PUNCT", "SPACE", "X", "X"],
        morphs=["", "NumType=Card|Number=Sing", *[""] * 8],
        heads=[1, 2, 5, 5, 3, 5, 5, 7, 7, 7],
        deps=["dep", "nmod", "dep", "nsubj", "dep", "ROOT", "punct", "ROOT", "obj", "obj"],
    )
    doc.ents, doc.cats = [Span(doc, 1, 4, "A|B C")], {"x\ny": 0.5}
    with (path := tmp_path / "a.conllu").open("wb") as stream:
        writer = WRITERS["conllu"](stream, OutputColumns({}, {}))
        writer.write([writer.encode(Annotated(doc, f"my a/b:{i}", {"k\n": "\n1"})) for i in (1, 2)])
    assert Validator(lang="ud", level=2, output=sys.stdout).validate_files([str(path)]).passed()
    ((_, docs),) = read_gold(path, nlp)
    assert [[(e.text, e.label_) for e in each.ents] for each in docs] == [
        [("café\n\nNew York", "A_B_C")]
    ] * 2


def test_vectors_are_written_where_the_format_holds_them(bert, tmp_path):
    nlp = build(bert, [])
    nlp.add_pipe("text_embedder")
    nlp.initialize()
    nlp.to_disk(tmp_path / "pipeline")
    (tmp_path / "in.txt").write_text("cats")
    for suffix in ("jsonl", "parquet", "csv"):
        run("annotate", tmp_path / "pipeline", tmp_path / "in.txt", tmp_path / f"out.{suffix}")
    rows = (
        *read_jsonl(tmp_path / "out.jsonl"),
        *pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist(),
    )
    assert all(numpy.allclose(row["vector"], nlp("cats").vector, atol=1e-5) for row in rows)
    assert (tmp_path / "out.csv").read_text("utf-8-sig").split() == ['"text"', '"cats"']


@pytest.mark.parametrize(
    ("factory", "column", "none"),
    [("textcat", "predicted_label", None), ("textcat_multilabel", "predicted_labels", [])],
)
def test_below_its_threshold_a_classifier_gives_no_label(tmp_path, factory, column, none):
    nlp = spacy.blank("xx")
    model = {"@architectures": "spacy.TextCatBOW.v3", "exclusive_classes": factory == "textcat"}
    model |= {"ngram_size": 1, "no_output_layer": False, "length": 16}
    head = nlp.add_pipe(factory, config={"model": model})
    head.add_label("A"), head.add_label("B")
    nlp.initialize()
    doc = nlp("cats")  # Untrained, each label scores 0.5.
    for head.cfg["threshold"] in (0.4, 0.6):
        found = find_results(nlp, False)[column].of(doc)
        assert (found == none) == (head.cfg["threshold"] == 0.6)


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    nlp = spacy.blank("xx")
    nlp.add_pipe("span_ruler").add_patterns([{"label": "GPE", "pattern": "York"}])
    nlp.to_disk(folder := tmp_path_factory.mktemp("rules"))
    return folder


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_jobs_shards_are_like_one_file_and_a_damaged_one_is_redone(rules, tmp_path, suffix):
    source = write_records(tmp_path / "in.jsonl", RECORDS)
    run("annotate", rules, source, whole := tmp_path / f"out.{suffix}")
    job = "annotate", rules, source, tmp_path / "job", "--format", suffix
    run(*job)
    assert (shard := tmp_path / f"job/000000.{suffix}").read_bytes() == whole.read_bytes()
    assert "1 of 1 shards are done" in run(*job)
    os.truncate(shard, shard.stat().st_size - 5)
    assert "shards are done" not in run(*job) and shard.read_bytes() == whole.read_bytes()
    run(*job[:-2], fails="--format")


def test_one_file_keeps_the_order_and_names_its_rejects(rules, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "BATCH_DOCUMENTS", 3)
    monkeypatch.setattr(entries, "KEPT_WORDS", 5)
    rows = [f"York w{i},{i}" for i in range(20)]
    (source := tmp_path / "in.csv").write_text("\n".join(["words,n", "a,b,c", *rows]))
    command = "annotate", rules, source, (out := tmp_path / "out.jsonl"), "--text-column", "words"
    assert "1 of 21 inputs were rejected" in run(*command)
    assert [f"{row['words']},{row['n']}" for row in read_jsonl(out)] == rows
    assert [each["place"] for each in read_jsonl(tmp_path / "out.jsonl.rejects.jsonl")] == [
        "in.csv:2"
    ]

    before = out.read_bytes()
    run(*command, fails="--force")
    run(*command, "--workers", 2, fails="name a folder")
    run("annotate", rules, out, out, "--force", fails="lies within")
    source.write_text('words,n\na,1\n"b')
    run(*command, "--force", fails="line 3: The row's quotes")
    assert out.read_bytes() == before
    source.write_text("words,n\na,1")
    run(*command, "--force")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.jsonl"]
