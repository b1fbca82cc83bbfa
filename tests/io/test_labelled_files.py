"""Tables, JSON and CoNLL files as gold documents."""

import json

import pytest
import spacy
from spacy.tokens import DocBin

from spacy_listeners import ListenersError, ListenersWarning
from spacy_listeners.io.gold import read_gold
from spacy_listeners.io.options import ReadOptions
from spacy_listeners.io.sentences import DOCUMENT_WORDS

from ..support.commands import run

NLP = spacy.blank("en")
TREEBANK = """\
# text = Il parle du\u00a0chat, n'est-ce
1 Il il PRON _ Person=3 2 nsubj _ _
2 parle parler VERB _ _ 0 root _ _
2.1 parle _ _ _ _ _ _ _ _
3-4 du _ _ _ _ _ _ _ _
3 de de ADP _ _ 5 case _ _
4 le le DET _ Gender=Masc 5 det _ _
5 chat chat NOUN _ _ 2 obl _ SpaceAfter=No
6 , , PUNCT _ _ 2 punct _ _
7-8 n'est-ce _ _ _ _ _ _ _ _
7 n' ne ADV _ _ 8 advmod _ _
8 est-ce être AUX _ _ 2 conj _ _

"""
TREEBANK = "\n".join(s if "#" in s else s.replace(" ", "\t") for s in TREEBANK.split("\n"))


@pytest.fixture
def read(tmp_path):
    """Writes a file, and gives its gold documents. A list becomes JSON lines."""

    def write_and_read(name, content, **options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text, "utf-8")
        ((_, docs),) = read_gold(tmp_path / name, NLP, ReadOptions(**options))
        return list(docs)

    return write_and_read


def entities(doc):
    return [(span.text, span.label_) for span in doc.ents]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "text,category\ncats,A\ndogs,B", {}),
        ("a.csv", "Intent ; id; Utterance\n A ; 1; cats \nB; 2; dogs", {}),
        ("a.tsv", "level\ttext\nA\tcats\nB\tdogs", {}),
        ("a.csv", "text,A,B\ncats,1,0\ndogs,FALSE,1.0", {}),
        ("a.csv", "x,y,z\ncats,A,1\ndogs,B,2", {"text_column": "X", "label_column": "y"}),
        ("a.jsonl", [{"text": "cats", "label": "A"}, {"text": "dogs", "label": "B"}], {}),
        (
            "a.jsonl",
            [{"text": "cats", "cats": {"A": 1}}, {"text": "dogs", "cats": {"B": True}}],
            {},
        ),
        ("a.json", '[{"data": "cats", "label": ["A"]}, {"data": "dogs", "label": ["B"]}]', {}),
        ("a.jsonl", [{"text": "cats", "accept": ["A"]}, {"text": "dogs", "accept": ["B"]}], {}),
    ],
)
def test_one_label_for_each_text(read, name, content, options):
    found = [(doc.text, doc.cats) for doc in read(name, content, **options)]
    assert found == [("cats", {"A": 1, "B": 0}), ("dogs", {"A": 0, "B": 1})]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("text,label\na,A|B\nb,A\nc,", {}),
        ('text,tags\na,"A, B"\nb,A\nc,', {"label_separator": ","}),
        ("text,label\na,\"['A', 'B']\"\nb,['A']\nc,[]", {}),
        ("text,label\na,A+B\nb,A\nc,", {"label_separator": "+"}),
        ("text,A,B,C\na,1,1,x\nb,1,,y\nc,0,0,z", {"label_column": "A,B"}),
    ],
)
def test_several_labels_for_each_text(read, content, options):
    found = [doc.cats for doc in read("a.csv", content, **options)]
    assert found == [{"A": 1, "B": 1}, {"A": 1, "B": 0}, {"A": 0, "B": 0}]


def test_a_comma_within_one_label(read):
    docs = read("a.csv", 'text,label\na,"Food, drink"\nb,2.0')
    assert docs[0].cats == {"Food, drink": 1, "2": 0}


@pytest.mark.parametrize(
    "fields",
    [
        {"spans": [{"start": 8, "end": 16, "label": "GPE", "token_start": 2}], "answer": "accept"},
        {"label": [[8, 16, "GPE"]], "id": 1},
        {"entities": [{"start_offset": 7, "end_offset": 17.0, "label": "GPE"}], "relations": []},
    ],
)
def test_character_spans(read, fields):
    found, empty = read("a.jsonl", [{"text": "cats in New York bark", **fields}, {"text": "dogs"}])
    assert entities(found) == [("New York", "GPE")] and tuple(found.spans["sc"]) == found.ents
    assert empty[0].ent_iob_ == "O" and not found.cats


def test_rows_that_teach_nothing_are_counted(read):
    with pytest.warns(ListenersWarning) as caught:
        docs = read("a.csv", "text,label\ncats,A\n,B\ndogs,\nfish,\n")
    no_text, no_label = (str(each.message) for each in caught)
    assert [doc.cats for doc in docs] == [{"A": 1}, {}, {}]
    assert "no text" in no_text and "line 3" in no_text
    assert "no label and teach nothing: 2," in no_label and "line 4" in no_label


def test_overlapping_spans_are_no_entities(read):
    spans = [[0, 8, "GPE"], [4, 8, "GPE"], [12, 15, "X"]]
    with pytest.warns(ListenersWarning, match="overlapping spans.*line 1"):
        (doc,) = read("a.jsonl", [{"text": "New York is big", "spans": spans}])
    assert [token.ent_iob_ for token in doc] == ["", "", "O", "B"] and len(doc.spans["sc"]) == 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "#\tO\nNew\tB-GPE\nYork\tI-GPE\n\t\nParis\tB-GPE\n"),
        ("a.txt", "# # O O\nNew NNP I-NP I-GPE\nYork NNP I-NP I-GPE\n\nParis NNP B-NP I-GPE"),
        (
            "a.tsv",
            "# id = 1\n1\t#\tO\t-\n2\tNew\tB-GPE\t-\n3\tYork\tL-GPE\t-\n\n1\tParis\tU-GPE\t-",
        ),
        ("a.iob", "#|O New|B-GPE York|I-GPE\nParis|B-GPE\n"),
        ("a.bio", "# O \r\nNew B_GPE \r\nYork E_GPE \r\n \r\nParis S_GPE"),
    ],
)
def test_columns_of_entity_tags(read, name, content):
    docs = read(name, content)
    assert [[token.text for token in doc] for doc in docs] == [["#", "New", "York"], ["Paris"]]
    assert list(map(entities, docs)) == [[("New York", "GPE")], [("Paris", "GPE")]]
    assert docs[0].has_unknown_spaces and docs[0].has_annotation("TAG") == (name == "a.txt")


def test_a_treebanks_words_spell_its_text(read):
    (doc,) = read("a.conllu", TREEBANK * 2)
    assert doc.text == " ".join(["Il parle du\u00a0chat, n'est-ce"] * 2)
    second = list(doc.sents)[1]
    assert [(t.text, t.pos_, t.dep_, t.head.i - second.start) for t in second] == [
        ("Il", "PRON", "nsubj", 1),
        ("parle", "VERB", "ROOT", 1),
        ("du", "ADP", "case", 4),
        ("\u00a0", "", "dep", 2),
        ("chat", "NOUN", "obl", 1),
        (",", "PUNCT", "punct", 1),
        ("n'", "ADV", "advmod", 7),
        ("est-ce", "AUX", "conj", 1),
    ]
    assert [word["text"] for word in second[2]._.words] == ["de", "le"]
    assert second[2]._.words[1]["morph"] == "Gender=Masc" and second[7].lemma_ == "être"
    assert not doc.has_annotation("TAG") and not doc.has_annotation("ENT_IOB")


def test_a_treebanks_documents(read):
    def sizes(content):
        return [len(list(doc.sents)) for doc in read("a.conllu", content)]

    assert sizes(TREEBANK * 23) == [10, 10, 3]
    fitting = DOCUMENT_WORDS // 7
    marked = f"# newdoc\n{TREEBANK * 2}# newdoc id = b\n{TREEBANK * (fitting + 1)}"
    assert sizes(marked) == [2, fitting, 1]


CUT = [{"text": "a"}, {"text": "Yorkshire", "spans": [[0, 4, "GPE"]]}]
BROKEN = "York B-GPE\nor O\nParis I-GPE\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "text,intent,topic\na,b,c",
            "line 1: .*'intent'.* or 'topic'.*--label-col",
        ),
        (
            "a.csv",
            "text,x,y\na,b,c",
            "line 1: .* could be in 'x' .* or 'y'.*--label-column",
        ),
        ("a.csv", "text,label\na,b\nc, d,e", "line 3: It has 3 cells"),
        ("a.csv", "text,label\na,x\nb,x;y;z", "line 3: .*one label or several.*--label-separator"),
        ("a.jsonl", CUT, "line 2: .*'York' cuts through a token.*--repair"),
        ("a.jsonl", [{"text": "a", "spans": [[0, 9, "X"]]}], "line 1: .*doesn't fit the text"),
        ("a.jsonl", [{"text": "a", "spans": [{"start": None}]}], "line 1: .*is not a span"),
        ("a.jsonl", [{"text": "a", "cats": {"A": 2}}], "line 1: 'A' has the value 2"),
        ("a.conll", BROKEN, "line 3: I-GPE continues no GPE entity.*--repair"),
        ("a.conll", "a O\nb B-X\nc\nd O", "line 3: 'c' is not a word in 2 columns"),
        ("a.conll", "word tag\na O\nb B-X", "line 1: 'tag' is not an entity tag"),
        ("a.conll", "a B-X O\nb O B-Y", "line 1: Columns 2 and 3.*--label-column"),
        ("a.conllu", TREEBANK.replace("0\troot", "1\troot"), "line 2: .*don't make a tree"),
        ("a.conllu", TREEBANK.replace("NOUN", "NN"), "line 8: 'NN' is not one of"),
        ("a.conllu", "", "has no sentences"),
        ("a.txt", "cats\ndogs", "is plain text, without labels"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_ambiguous_or_broken_file_is_named_with_its_line(read, name, content, message):
    with pytest.raises(ListenersError, match=f"{name},? {message}"):
        read(name, content)


def test_repair_settles_spans_and_tags(read):
    assert entities(read("a.jsonl", CUT, repair=True)[1]) == [("Yorkshire", "GPE")]
    assert entities(read("a.conll", BROKEN, repair=True)[0]) == [("York", "GPE"), ("Paris", "GPE")]


def test_convert_keeps_what_each_file_is_annotated_for(tmp_path):
    (source := tmp_path / "in").mkdir()
    (source / "a.csv").write_text("text,label\ncats,A\ndogs,B")
    (source / "b.conllu").write_text(TREEBANK, "utf-8")
    (source / "c.jsonl").write_text(json.dumps(CUT[1]))
    run("convert", source, target := tmp_path / "out/a.spacy", fails="c.jsonl, line 1.*--repair")
    assert "Documents: 4." in run("convert", source, target, "--repair")
    run("convert", source, target, fails="--force")

    def describe(path):
        docs = (doc for _, docs in read_gold(path, NLP, ReadOptions(repair=True)) for doc in docs)
        return [(doc.to_json(), doc.user_data, doc.has_annotation("ENT_IOB")) for doc in docs]

    assert describe(target) == describe(source) and len(DocBin().from_disk(target)) == 4
