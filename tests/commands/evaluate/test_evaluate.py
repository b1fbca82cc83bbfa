"""`listeners evaluate`, as a user runs it."""

import csv
import json
import random
from html.parser import HTMLParser
from pathlib import Path

import pytest
import spacy
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from spacy.language import Language
from spacy.tokens import DocBin
from spacy.training import Corpus, Example

from spacy_listeners.commands.evaluate import report as reporting
from spacy_listeners.commands.evaluate import task
from spacy_listeners.training.readers import make_corpus

from ...support.commands import run
from ...support.corpus import examples
from ...support.paths import FIXTURES
from ...support.pipelines import add_encoder, add_head
from ...support.steps import train, trained

LABELS = ["cat", "dog", "fish"]


@Language.factory("dictated", assigns=["doc.cats"], default_config={"cfg": {}, "multi": False})
class Dictated:
    """A classifier that obeys its text: "dog 0.8" gives that label that probability."""

    labels = LABELS

    def __init__(self, nlp, name, cfg, multi):
        self.cfg, self.is_multilabel = cfg, multi

    def __call__(self, doc):
        label, probability = doc[0].text, float(doc[1].text)
        doc.cats = dict.fromkeys(LABELS, (1 - probability) / 2)
        doc.cats[self.cfg.get(label, label)] = probability
        return doc


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name="model", factory="dictated", patterns=(), **config):
    nlp = spacy.blank("xx")
    pipe = nlp.add_pipe(factory, config=config)
    if patterns:
        pipe.add_patterns([{"label": label, "pattern": text} for text, label in patterns])
    nlp.to_disk(name)


def write_rows(rows):
    with open("rows.csv", "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("text", "label"), *rows])
    return "rows.csv"


def evaluate(data, *options):
    """The screen, and the report."""
    screen = run("evaluate", "model", data, "--output", "report.json", "--force", *options)
    return screen, json.loads(Path("report.json").read_bytes())


def flat(scores, prefix=""):
    pairs = (
        flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        for key, value in scores.items()
    )
    return {key: value for each in pairs for key, value in each.items()}


def test_scores_equal_spacys_where_tokens_differ_and_annotation_is_missing(bert, monkeypatch):
    heads = ["tagger", "morphologizer", "trainable_lemmatizer", "parser", "ner", "spancat"]
    nlp = trained(bert, [*heads, "textcat_multilabel"])
    train(nlp, 8)
    nlp.tokenizer.add_special_case("fish", [{"ORTH": "fi"}, {"ORTH": "sh"}])
    nlp.to_disk("model")
    docs = [example.reference for example in examples(nlp)]
    for token in [*docs[2], *docs[3]]:
        token.set_morph("Number=Plur" * token.text.endswith("s"))
    docs[2][1].tag_ = ""
    with docs[0].retokenize() as retokenizer:
        retokenizer.merge(docs[0][1:3])
    docs[1].set_ents([], missing=[docs[1][:3]], default="unmodified")
    DocBin(docs=docs).to_disk("gold.spacy")
    monkeypatch.setattr(reporting, "BATCH_WORDS", 10)

    ours = flat(evaluate("gold.spacy")[1]["scores"])
    theirs = flat(nlp.evaluate(Corpus("gold.spacy")(nlp)))
    assert ours.pop("cats_accuracy") is not None
    assert ours == pytest.approx({key: theirs[key] for key in ours}, abs=1e-6)
    for key in ("tag_acc", "pos_acc", "morph_acc", "lemma_acc", "dep_las", "dep_uas", "sents_f"):
        assert 0 < ours[key] < 1
    assert {"ents_f", "spans_sc_f", "cats_macro_auc"} < ours.keys()


def test_categories_equal_scikit_learns():
    rng = random.Random(0)
    predicted = rng.choices(LABELS, k=200)
    truths = [label if rng.random() < 0.7 else rng.choice(LABELS) for label in predicted]
    texts = [f"{label} {rng.uniform(0.4, 1):.1f}" for label in predicted]
    save()
    scores = evaluate(write_rows(zip(texts, truths, strict=True)))[1]["scores"]
    dog = [doc.cats["dog"] for doc in spacy.load("model").pipe(texts)]
    assert scores["cats_accuracy"] == pytest.approx(accuracy_score(truths, predicted))
    assert scores["cats_macro_f"] == pytest.approx(f1_score(truths, predicted, average="macro"))
    auc = roc_auc_score([label == "dog" for label in truths], dog)
    assert scores["cats_auc_per_type"]["dog"] == pytest.approx(auc, abs=1e-3)


@pytest.mark.parametrize("factory", ["text_classifier", "textcat"])
def test_the_training_log_agrees_when_labels_are_absent(bert, factory):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert)
    if factory == "text_classifier":
        nlp.add_pipe(factory)
    else:  # With the scorer that `listeners init --stock-heads` writes.
        head = add_head(nlp, factory)
        head.scorer = spacy.registry.scorers.get("spacy-listeners.textcat_scorer.v1")()
    rows = [("the cats eat", "cat"), ("dogs visit York", "dog"), ("a green fish", "fish")]
    batch = [
        Example.from_dict(nlp.make_doc(text), {"cats": {k: float(k == label) for k in LABELS}})
        for text, label in rows
    ]
    nlp.initialize(lambda: batch)
    train(nlp, 15, batch=batch)
    nlp.to_disk("model")
    data = write_rows(rows[:2] * 2)
    logged = nlp.evaluate(make_corpus(part="dev", train=None, dev=data)(nlp))
    scores = evaluate(data)[1]["scores"]
    assert scores["cats_score"] == pytest.approx(1)
    assert flat(scores) == pytest.approx({key: flat(logged)[key] for key in flat(scores)})


def test_the_surest_errors_come_first_and_the_rest_are_counted(monkeypatch):
    monkeypatch.setattr(task, "MAX_EXAMPLES", 2)
    save()
    rows = [("cat 0.6", "dog"), ("cat 0.9", "cat"), ("dog 0.99", "fish"), ("cat 0.5", "dog")]
    screen, report = evaluate(write_rows([*rows, ("dog 0.8", "cat")]))
    found = [(e["place"], e["text"], e["gold"], e["predicted"]) for e in report["errors"]]
    assert found == [
        ("rows.csv, line 4", "dog 0.99", "fish", "dog"),
        ("rows.csv, line 6", "dog 0.8", "cat", "dog"),
    ]
    assert report["tasks"][0]["errors_left_out"] == 2
    assert "'dog' as 'cat' (2)" in screen


def test_a_threshold_turns_unknown_labels_away():
    save(cfg={"threshold": 0.55})
    rows = [("cat 0.9", "cat")] * 7 + [("dog 0.6", "cat")] + [("cat 0.5", "bird")] * 2
    screen, report = evaluate(write_rows(rows), "--target-precision", 0.98)
    assert report["scores"]["cats_accuracy"] == 0.7
    assert "count as errors in the categories (2 in all): 'bird' (2)" in screen
    assert "For 98% precision, threshold = 0.601: 100.0% right, 70.0% of texts answered" in screen
    assert "As the pipeline is set, threshold = 0.55: 87.5% right, 80.0% of texts" in screen
    error = report["tasks"][0]["calibration"]["error"]
    assert error == pytest.approx((7 * 0.1 + 0.6 + 2 * 0.5) / 10)


def test_several_labels_are_each_missed_or_spurious():
    save(multi=True)
    rows = [("cat 0.9", "cat;dog"), ("fish 0.7", "dog;bird"), ("fish 0.8", "fish")]
    screen, report = evaluate(write_rows(rows), "--label-separator", ";")
    found = [(e["kind"], e["gold"] or e["predicted"]) for e in report["errors"]]
    assert found == [("missed", "dog"), ("missed", "dog"), ("spurious", "fish")]
    assert report["intervals"]["cats_micro_f"]["value"] == pytest.approx(4 / 7)
    assert report["scores"]["cats_micro_f"] == pytest.approx(4 / 7)
    assert "are left out in the categories (1 in all): 'bird' (1)" in screen


def test_each_classifier_is_scored_on_its_own_labels():
    nlp = spacy.blank("xx")
    nlp.add_pipe("dictated")
    second = nlp.add_pipe("textcat")
    for label in ("good", "bad"):
        second.add_label(label)
    nlp.initialize()
    nlp.to_disk("model")
    report = evaluate(write_rows([("cat 0.9", "cat")] * 3 + [("dog 0.9", "bird")]))[1]
    assert report["intervals"].keys() == {"cats_accuracy of dictated"}
    assert report["intervals"]["cats_accuracy of dictated"]["value"] == 0.75
    assert report["scores"]["cats_accuracy"] == 0.75


RULES = [("Ada", "PER"), ("York", "LOC"), ("Acme", "PER"), ("sun", "LOC")]
COLUMNS = """Ada B-PER
likes O
New B-LOC
York I-LOC

Acme B-ORG
and O
Bob B-PER
like O
sun O
"""


def test_entity_errors_are_sorted_into_four_kinds():
    save(factory="entity_ruler", patterns=RULES)
    Path("gold.conll").write_text(COLUMNS)
    report = evaluate("gold.conll")[1]
    assert {e["kind"]: (e["text"], e["place"]) for e in report["errors"]} == {
        "wrong boundary": ("New York", "gold.conll, line 3"),
        "wrong label": ("Acme", "gold.conll, line 6"),
        "missed": ("Bob", "gold.conll, line 8"),
        "spurious": ("sun", "gold.conll, line 10"),
    }
    assert report["scores"]["ents_f"] == pytest.approx(0.25)
    assert report["tasks"][0]["unknown_labels"] == {"ORG": 1}


def test_a_treebanks_errors_have_their_words_lines(bert):
    nlp = trained(bert, ["parser"])
    nlp.to_disk("model")
    lines = ["# text = dogs du York", "1 dogs _ NOUN _ _ 0 root _ _", "2-3 du" + " _" * 8]
    lines += ["2 de _ ADP _ _ 4 case _ _", "3 le _ DET _ _ 4 det _ _", "4 York _ X _ _ 1 noun _ _"]
    rows = (line if "#" in line else line.replace(" ", "\t") for line in lines)
    Path("gold.conllu").write_text("\n".join(rows) + "\n\n")
    screen, report = evaluate("gold.conllu")
    missed = [(e["text"], e["place"]) for e in report["errors"] if e["kind"] == "missed word"]
    assert missed == [("du", "gold.conllu, line 4"), ("du", "gold.conllu, line 5")]
    assert report["conll"]["Tokens"] == 1 and report["conll"]["Words"] == pytest.approx(4 / 7)
    assert report["conll"]["UPOS"] is None and "\nUPOS" not in screen and "\nLAS" in screen


@pytest.mark.parametrize(
    ("factory", "content", "message"),
    [
        ("dictated", "text,label\ncat 1,bird\ndog 1,cow\n", "knows none of the labels.*'bird'"),
        ("dictated", "text\ncat 1\ndog 1\n", "label"),
        ("sentencizer", "text,label\ncat,cat\ndog 1,dog\n", "no labels for what model predicts"),
    ],
)
def test_nothing_to_score_is_an_error(factory, content, message):
    save(factory=factory)
    Path("rows.csv").write_text(content)
    run("evaluate", "model", "rows.csv", "--output", "report.json", fails=message)
    assert not Path("report.json").exists()


def test_output_is_checked_before_the_work():
    run("evaluate", "model", "rows.csv", "-o", "report.txt", fails="must end in .json or .html")
    Path("rows.json").write_text("[]")
    run("evaluate", "model", "rows.json", "-o", "rows.json", "--force", fails="rows.json")
    assert Path("rows.json").read_text() == "[]"


def test_against_pairs_the_documents():
    save()
    save("other", cfg={"fish": "dog"})
    data = write_rows([("cat 0.9", "cat")] * 9 + [("fish 0.9", "fish")] * 20 + [("fish 1", "dog")])
    screen, report = evaluate(data, "--against", "other")
    against = report["against"]
    assert against["changed"] == {"better": 20, "worse": 1, "equally good": 0}
    assert against["changes"][0]["place"] == "rows.csv, line 11"
    assert against["differences"]["cats_accuracy"]["value"] == pytest.approx(19 / 30)
    assert ") better" in screen

    screen, report = evaluate(data, "--against", "model")
    assert report["against"]["differences"] == {"cats_accuracy": {"value": 0, "low": 0, "high": 0}}
    assert "No document differs" in screen


def test_against_shows_what_a_threshold_turns_away():
    save(cfg={"threshold": 0.55})
    save("other")
    rows = [("cat 0.9", "cat"), ("cat 0.5", "cat"), ("cat 0.5", "dog")] + [("cat 0.5", "bird")] * 2
    _, report = evaluate(write_rows(rows), "--against", "other")
    assert report["against"]["changed"] == {"better": 2, "worse": 1, "equally good": 1}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_one_file_in_which_text_stays_text():
    save()
    save("other", cfg={"cat": "dog"})
    text, label = "cat 0.9 <script>alert(1)</script> {{ 7 * 7 }} שלום", "<video>$x^$"
    evaluate(write_rows([(text, label), ("dog 1", "dog")]), "-o", "a.html", "--against", "other")
    page = Page("a.html")
    assert text in page.text and label in page.text and not page.tags & {"script", "video"}
    assert page.sources and all(source.startswith("data:") for source in page.sources)


def test_the_report_keeps_the_stored_format():
    """The fixture is this report, as the release that began the format wrote it."""
    save()
    save("other", cfg={"cat": "dog"})
    data = write_rows([("cat 0.9", "cat"), ("dog 0.7", "cat"), ("dog 0.8", "dog")])
    report = evaluate(data, "--against", "other")[1]
    stored = json.loads((FIXTURES / f"evaluate-{report['format']}.json").read_bytes())

    def leaves(value, path=()):
        if not isinstance(value, dict | list):
            return {} if path[-1] in ("megabytes", "words_per_second") else {path: value}
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, each in items for k, v in leaves(each, (*path, key)).items()}

    assert {path: leaves(report).get(path) for path in leaves(stored)} == pytest.approx(
        leaves(stored)
    )
