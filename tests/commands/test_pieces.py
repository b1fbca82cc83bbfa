import json
import re
from collections import Counter

import pytest
import spacy
from spacy.tokens import Doc, DocBin

from spacy_listeners.commands import pieces as census

from ..support.commands import run
from ..support.observing import pieces_of, snapshot_of
from ..support.pipelines import build

TEXTS = ["the cats eat fish", "zebras won't  eat ☃ bread ", "a " * 70 + "mealprice"]


@pytest.mark.parametrize(
    ("family", "n_workers"),
    [
        ("bert", 1),
        ("roberta", 1),
        ("xlm-roberta", 1),
        pytest.param("bert", 2, marks=pytest.mark.slow),
    ],
)
def test_the_counts_are_the_encoders(checkpoint, family, n_workers, monkeypatch):
    monkeypatch.setattr(census, "n_threads", lambda: n_workers)
    monkeypatch.setattr(census, "CHUNK_CHARACTERS", 100)
    nlp = build(checkpoint(family))
    found = census.count_pieces(TEXTS * 5, snapshot_of(nlp).windower.splitter, "en")
    split = [pieces_of(nlp, nlp.make_doc(text)) for text in TEXTS * 5]
    per_token = [(p.tokens == i).sum() for p in split for i in range(p.n_tokens)]
    assert found.per_token == Counter(per_token)
    assert found.per_document == Counter(len(p.ids) for p in split)
    assert list(found.worst.values()) == sorted(found.worst.values(), reverse=True)
    assert max(found.worst.values()) == max(per_token)


def test_the_report(bert, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), "utf-8")
    report = run("pieces", bert, tmp_path / "texts.txt")
    assert "3 documents, 82 tokens" in report
    assert 'Unknown tokens: 1 (1.22%), such as "☃"' in report
    assert 'no piece: 1 (1.22%), such as " "' in report
    assert re.search(r'6 +"zebras"', report)
    assert re.search(r"64 +66.7%", report) and "Choose window = 64" in report


def test_percentiles_and_the_window():
    lengths = Counter({10: 90, 300: 9, 5000: 1})
    assert [census.percentile(lengths, p) for p in (50, 90, 95, 100)] == [10, 10, 300, 5000]
    assert [census.PieceCounts(per_document=lengths).best_window(n) for n in (512, 300)] == [
        384,
        256,
    ]


def test_all_formats_as_people_save_them_give_one_report(bert, tmp_path):
    records = [json.dumps({"text": text}, ensure_ascii=False) for text in TEXTS]
    (tmp_path / "clean.txt").write_text("\n".join(TEXTS) + "\n", "utf-8")
    for name, lines in (("windows.txt", TEXTS), ("windows.jsonl", records)):
        (tmp_path / name).write_bytes(("\r\n" + "\r\n\r\n".join(lines)).encode("utf-8-sig"))
    DocBin(docs=spacy.blank("en").pipe(TEXTS)).to_disk(tmp_path / "docs.spacy")
    assert len({run("pieces", bert, path) for path in tmp_path.iterdir()}) == 1


def test_a_doc_keeps_its_own_tokens(bert, tmp_path):
    DocBin(docs=[Doc(spacy.blank("en").vocab, ["new york", "city"])]).to_disk(tmp_path / "a.spacy")
    assert "2 tokens, 3 pieces" in run("pieces", bert, tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n\n{"text": ', "line 3: It is not JSON"),
        (b'{"text": "a"}\n{"body": "b"}', "line 2: It has no string"),
        (b"\n", "no documents"),
        (b'{"text": ""}', "no pieces"),
    ],
)
def test_a_bad_file(bert, tmp_path, content, message):
    (tmp_path / "bad.jsonl").write_bytes(content)
    run("pieces", bert, tmp_path / "bad.jsonl", fails=message)


def test_one_text(bert):
    output = run("pieces", bert, "--text", "cats " * 25 + "\x1b eats", "--window", 18)
    assert re.search(r'"eats" +eat ##s +2', output)
    assert re.search(r"cats +1 \(2\)", output) and re.search(r"cats +\(1\) 2", output)
    assert re.search(r'"\\x1b" +-', output)
    run("pieces", bert, fails="either")
    run("pieces", bert, "--text", "a", "--window", 65, fails="positions for 64")
