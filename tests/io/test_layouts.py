"""The exports of annotation tools and plain tables, and what is printed about them."""

import copy
import csv
import io
import json
import sys

import pyarrow.parquet
import pytest
import spacy
from spacy.tokens import Doc, DocBin

from spacy_listeners import ListenersError, ListenersWarning
from spacy_listeners.io.corpus import read_texts
from spacy_listeners.io.gold import read_gold, stream_gold
from spacy_listeners.io.options import ReadOptions

from ..support.commands import run

NLP = spacy.blank("en")


@pytest.fixture
def read(tmp_path):
    """Writes a file, and gives its gold documents. A list of rows is saved as the name says."""

    def write_and_read(name, content, **options):
        if not isinstance(content, str):
            content = {"jsonl": as_lines, "json": json.dumps, "csv": as_csv}[name[2:]](content)
        (tmp_path / name).write_text(content, "utf-8")
        return [doc for _, doc in stream_gold(tmp_path / name, NLP, ReadOptions(**options))]

    return write_and_read


def as_lines(rows):
    return "\n".join(map(json.dumps, rows))


def as_csv(rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text := io.StringIO(), names, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: json.dumps(v) if type(v) in (list, dict) else v for k, v in row.items()}
        )
    return text.getvalue()


def entities(docs):
    return [[(span.text, span.label_) for span in doc.ents] for doc in docs]


def true_labels(docs):
    """`None` for a document that teaches no category."""
    return [[x for x in sorted(doc.cats) if doc.cats[x]] if doc.cats else None for doc in docs]


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        (
            "text,bug,feature_request,off_topic\na,1,0,0\nb,0,1,1",
            ["bug", "feature_request off_topic"],
        ),
        ("text,A,B\na,1E+00,0.00\nb,0E+00,1.00", ["A", "B"]),
        ("text,label_id\na,0\nb,1", ["0", "1"]),
        ("text,label,seen,paid\na,0,1,1\nb,1,0,1", ["0", "1"]),
        ("text,label\na,['joy' 'love']\nb,['joy']", ["joy love", "joy"]),
        ("text,label\na,[3 12]\nb,[3]", ["12 3", "3"]),
        ("text,label\na,billing#refund\nb,billing", ["billing refund", "billing"]),
        ("id,text,label,Comments\n1,a,billing#refund,[]\n2,b,C#,[]", ["billing refund", "C#"]),
        (
            'text,topic\na,"Crime, Drama"\nb,"Drama, War"\nc,War',
            ["Crime Drama", "Drama War", "War"],
        ),
        ("text,tags\na,py|csv\nb,py|re\nc,js|py\nd,dom|js", ["csv py", "py re", "js py", "dom js"]),
        ("text,label\na,O\nb,B\nc,O\nd,A", ["O", "B", "O", "A"]),
    ],
)
def test_categories(read, content, labels):
    assert true_labels(read("a.csv", content)) == [each.split() for each in labels]


@pytest.mark.parametrize("twin", ["BUG", "bug.", "ｂｕｇ"])
def test_a_label_in_another_spelling_is_named(read, twin):
    with pytest.warns(ListenersWarning, match="respell a label, as .* for .*: 1, from .*line 4"):
        assert len(read("a.csv", f"text,label\na,bug\nb,idea\nc,{twin}")[0].cats) == 3


def test_a_name_that_ends_in_s_splits_no_label(read):
    docs = read("a.csv", 'text,diagnosis\na,"Diabetes, type 2"\nb,"Diabetes, type 1"')
    assert true_labels(docs) == [["Diabetes, type 2"], ["Diabetes, type 1"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,A,B\na,1,1\nb,0,0\nc,,"),
        ("a.csv", "text,labels\na,\"['A', 'B']\"\nb,[]\nc,"),
        (
            "a.jsonl",
            [{"text": "a", "label": ["A", "B"]}, {"text": "b", "label": []}, {"text": "c"}],
        ),
    ],
)
def test_an_unlabelled_row_is_not_a_row_without_a_true_label(read, name, content):
    with pytest.warns(ListenersWarning, match="no label and teach nothing: 1"):
        assert true_labels(read(name, content)) == [["A", "B"], [], None]


TAGGED = [
    {"id": "0", "tokens": ["New", "York", "'s", "big"], "ner_tags": ["B-LOC", "I-LOC", "O", "O"]},
    {"id": "1", "tokens": ["Oslo", "?"], "ner_tags": ["B-LOC", "O"]},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", TAGGED),
        ("a.csv", TAGGED),
        ("a.json", [row | {"pos": ["X"] * len(row["tokens"])} for row in TAGGED]),
        ("a.jsonl", [{"text": " ".join(x["tokens"]), "labels": x["ner_tags"]} for x in TAGGED]),
        ("a.csv", "sentence,tags\nNew York 's big,B-LOC I-LOC O O\nOslo ?,B-LOC O"),
        ("a.csv", "tokens,ner\n['New' 'York' \"'s\" 'big'],B-LOC L-LOC O O\n['Oslo' '?'],U-LOC O"),
        ("a.tsv", "word\ttag\nNew\tB-LOC\nYork\tI-LOC\n's\tO\nbig\tO\n\nOslo\tB-LOC\n?\tO"),
        (
            "a.csv",
            "Sentence #,Word,Tag\n1,New,B-LOC\n,York,I-LOC\n,'s,O\n,big,O\n2,Oslo,B-LOC\n,?,O",
        ),
    ],
)
def test_a_tag_for_each_word_gives_entities(read, name, content):
    docs = read(name, content)
    assert [[token.text for token in doc] for doc in docs] == [row["tokens"] for row in TAGGED]
    assert entities(docs) == [[("New York", "LOC")], [("Oslo", "LOC")]]
    assert true_labels(docs) == [None, None]


def test_words_keep_the_spaces_of_their_text_and_serve_as_raw_text(read, tmp_path):
    (doc,) = read("a.jsonl", [TAGGED[0] | {"text": "New York's big", "intent": "ask"}])
    assert doc.text == "New York's big" and not doc.has_unknown_spaces and doc.cats == {"ask": 1}
    assert read("a.csv", TAGGED)[0].has_unknown_spaces
    assert read_texts(tmp_path / "a.csv") == ["New York 's big", "Oslo ?"]


def test_class_labels_get_their_names(tmp_path):
    def read_parquet(columns, **features):
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pyarrow.parquet.write_table(
            pyarrow.table(columns, metadata=metadata), tmp_path / "a.parquet"
        )
        return [doc for _, doc in stream_gold(tmp_path / "a.parquet", NLP)]

    mood = {"names": ["sad", "glad, very"], "_type": "ClassLabel"}
    with pytest.warns(ListenersWarning, match="teach nothing: 1, .* row 3"):
        docs = read_parquet({"text": list("abc"), "mood": [1, 0, -1], "n": [1, 1, 1]}, mood=mood)
    assert true_labels(docs) == [["glad, very"], ["sad"], None]
    tags = {"feature": {"names": ["O", "B-LOC"], "_type": "ClassLabel"}, "_type": "List"}
    docs = read_parquet({"tokens": [["in", "Oslo"]], "ner_tags": [[0, 1]]}, ner_tags=tags)
    assert entities(docs) == [[("Oslo", "LOC")]]


@pytest.mark.parametrize("start", [5, 3], ids=["UTF-16 units", "characters"])
@pytest.mark.parametrize("keys", [{}, {"id": 1, "Comments": []}], ids=["table", "doccano"])
@pytest.mark.parametrize("repair", [False, True])
def test_offsets_after_an_emoji(read, start, keys, repair):
    row = {"text": "🚚🚚 Birch Desk $90", "label": [[start, start + 10, "ITEM"]], **keys}
    assert entities(read("a.jsonl", [row], repair=repair)) == [[("Birch Desk", "ITEM")]]


def test_where_both_kinds_of_offset_fit_the_layout_decides(read):
    row = {"id": 1, "text": "🚚🚚 a b c", "label": [[5, 6, "X"]], "Comments": []}
    assert entities(read("a.jsonl", [row])) == [[("a", "X")]]
    assert entities(read("a.jsonl", [row], input_format="table")) == [[("b", "X")]]


def task(text, *values, **more):
    results = [{"from_name": name, "to_name": "text", "value": value} for name, value in values]
    annotations = [{"id": 1, "result": results, "was_cancelled": False, **more}]
    return {"id": 1, "annotations": annotations, "predictions": [], "data": {"text": text}}


OSLO = {"start": 3, "end": 7, "text": "Oslo", "labels": ["LOC"]}
KEPT = {"annotator": 1, "annotation_id": 1, "created_at": "2024-05-02", "lead_time": 2.5}
TASKS = [
    task("in Oslo", ("ner", OSLO), ("sentiment", {"choices": ["calm", "glad"]})),
    task("no place", ("sentiment", {"choices": ["calm"]})),
    task("in Rome", was_cancelled=True),
]
SHORT_TASKS = [
    {"text": "in Oslo", "id": 1, "ner": [OSLO], "sentiment": {"choices": ["calm", "glad"]}, **KEPT},
    {"text": "no place", "id": 2, "sentiment": "calm", **KEPT},
    {"text": "in Rome", "id": 3},
]


@pytest.mark.parametrize(
    ("name", "rows"), [("a.json", TASKS), ("a.json", SHORT_TASKS), ("a.csv", SHORT_TASKS)]
)
def test_label_studio(read, name, rows):
    with pytest.warns(ListenersWarning, match="nobody annotated and are left out: 1"):
        docs = read(name, rows)
    assert entities(docs) == [[("Oslo", "LOC")], []] and docs[1][0].ent_iob_ == "O"
    assert true_labels(docs) == [["calm", "glad"], ["calm"]]


def test_prodigys_yes_or_no_is_only_about_its_span(read):
    asked = {"text": "Oslo and Rome", "_is_binary": True, "label": "LOC"}
    rows = [
        {**asked, "spans": [{"start": start, "end": end, "label": "LOC"}], "answer": answer}
        for start, end, answer in [(0, 4, "accept"), (5, 8, "reject")]
    ]
    whole = {"text": "in Oslo", "spans": [{"start": 3, "end": 7, "label": "LOC"}]}
    with pytest.warns(ListenersWarning, match="rejected .* 1, from .*line 2"):
        partial, full = read("a.jsonl", [*rows, whole | {"answer": "accept"}])
    assert [token.ent_iob_ for token in (*partial, *full)] == ["B", "", "", "O", "B"]
    assert not partial.spans and not partial.cats and len(full.spans["sc"]) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "text,label_id,split\na,0,train\nb,1,train\nc,2,test",
            r"line 1: .*'label_id' \('0', '1', '2'\) or 'split' \('train', 'test'\).*--label-col",
        ),
        ("a.csv", "text,A,B,C\na,1,0,0\nb,0,?,1\nc,0,1,0", r"line 3: The column 'B' .* has '\?'"),
        ("a.csv", "text,A,B\na,1,0\nb,0,-1\nc,0,1", "line 3: The column 'B' .* has '-1'"),
        ("a.csv", "text,label\na,billing#refund", "line 2: .*one label or several"),
        (
            "a.csv",
            'text,tags\na,"Flu, mild"\nb,Flu',
            "line 2: .*several: 'Flu', 'mild'.*-separator",
        ),
        ("a.csv", 'text,labels\na,"A, B"', "line 2: .*one label or several"),
        ("a.csv", "text,link\na,x\nb,y\nc,z", r"line 1: .*If 'link' \('x', .*--label-column"),
        (
            "a.csv",
            "text,tags\nin Oslo,O B-LOC\nin New York,O B-LOC",
            "line 3: .*3 words and 2 tags",
        ),
        ("a.jsonl", [{"tokens": ["in", "Oslo"], "ner_tags": [0, 5]}], "line 1: .*numbers for tags"),
        ("a.json", [TASKS[0] | {"answer": "accept"}], "item 1: .*Label Studio.* or .*Prodigy"),
        (
            "a.json",
            [TASKS[0], TASKS[1] | {"annotations": [1]}],
            "item 2: .*no task of Label Studio",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_shows_the_place_and_the_readings(read, name, content, message):
    with pytest.raises(ListenersError, match=f"{name}, {message}"):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "content", "reading"),
    [
        (
            "a.csv",
            'id;text;label;spans\n1;in Oslo;trip;[[3, 7, "LOC"]]\n2;hi;chat;\n3;go;trip;',
            """Documents: 3
  Format: CSV, a plain table, cells separated by ';', encoding utf-16
  Columns: text in 'text'; spans in 'spans'; categories in 'label'; not read: 'id'
  Categories: 'trip' (2), 'chat' (1)
  Entities: 'LOC' (1)
  For example, line 2 has the text 'in Oslo'
    Categories: 'trip'
    Entities: 'Oslo' is 'LOC'""",
        ),
        (
            "a.jsonl",
            as_lines([{"text": "hi", "bug": 0, "idea": 0}, {"text": "oh", "bug": 1, "idea": 0}]),
            """Documents: 2
  Format: JSON lines, a plain table, encoding utf-16
  Columns: text in 'text'; one category each, as yes or no, in 'bug', 'idea'
  Categories: '(none)' (1), 'bug' (1)
  For example, line 2 has the text 'oh'
    Categories: 'bug'""",
        ),
        (
            "a.conllu",
            "1 Go go VERB _ _ 0 root _ _".replace(" ", "\t"),
            """Documents: 1
  Format: CoNLL-U, encoding utf-16
  Columns: ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC
  Parts of speech: 'VERB' (1)
  Dependency labels: 'ROOT' (1)
  For example, line 1 has the text 'Go'
    Parts of speech: 'Go' is 'VERB'
    Dependency labels: 'Go' is 'ROOT'""",
        ),
    ],
    ids=["spans", "flags", "treebank"],
)
def test_the_reading_is_printed(tmp_path, name, content, reading):
    (source := tmp_path / name).write_text(content, "utf-16")
    assert f"Read {source}. {reading}\n" in run("convert", source, tmp_path / "a.spacy")


def test_no_command_overwrites_its_input(tmp_path):
    DocBin(docs=[NLP("a")]).to_disk(source := tmp_path / "a.spacy")
    before = source.read_bytes()
    (link := tmp_path / "b.spacy").symlink_to(source)
    for given, target in [(source, source), (source, link), (tmp_path, source)]:
        run("convert", given, target, "--force", fails="would overwrite the input")
    assert source.read_bytes() == before


def test_many_categories_are_stored_once_and_act_as_a_dict(tmp_path):
    rows = [{"text": "a", "label": [f"c{i}"][:i]} for i in range(301)]
    (tmp_path / "a.jsonl").write_text(as_lines(rows))
    ((_, docs),) = read_gold(tmp_path / "a.jsonl", NLP)
    all_false = {f"c{i}": 0.0 for i in range(1, 301)}
    for doc, expected in zip(docs, [all_false, all_false | {"c1": 1.0}], strict=False):
        cats = doc.cats
        assert sys.getsizeof(cats) < sys.getsizeof(expected) / 10
        assert cats == expected and len(cats) == 300 and cats.get("c9") == 0 and "d" not in cats
        copies = dict(cats), cats | {}, {} | cats, copy.deepcopy(cats), json.loads(json.dumps(cats))
        (stored,) = DocBin().from_bytes(DocBin(docs=[doc]).to_bytes()).get_docs(NLP.vocab)
        others = stored.cats, Doc(NLP.vocab).from_bytes(doc.to_bytes()).cats
        assert all(each == expected for each in (*copies, *others))
