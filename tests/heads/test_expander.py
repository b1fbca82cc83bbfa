"""`token_tagger` with `attribute = "words"`, and `token._.words`."""

import pickle

import pytest
import spacy
from spacy.tokens import Doc, DocBin
from spacy.training import Example

from spacy_listeners.heads.token_tagger.multiword import apply_label, label_of_words

from ..support.commands import run
from ..support.pipelines import add_encoder
from ..support.steps import adam
from ..support.treebanks import SAMPLES, as_conllu, is_valid, read_docs, rows_of, sentence

TREEBANK = SAMPLES["fr"] + SAMPLES["es"]


def words(texts, main=0):
    blank = dict.fromkeys(["lemma", "pos", "tag", "morph", "dep"], "")
    return [
        blank | {"text": text, "head": None if i == main else main}
        for i, text in enumerate(texts.split())
    ]


@pytest.mark.parametrize(
    ("seen", "its_words", "main", "unseen", "expected"),
    [
        ("du", "de le", 0, "Du", "De le"),
        ("au", "à le", 0, "AU", "À LE"),
        ("zum", "zu dem", 0, "Zum", "Zu dem"),
        ("cómpralo", "compra lo", 0, "Escríbelo", "Escribe lo"),
        ("diciéndoselo", "diciendo se lo", 0, "enviándoselo", "enviando se lo"),
        ("בביתו", "ב בית_ _של_ _הוא", 1, "בספרו", "ב ספר_ _של_ _הוא"),
        ("בבית", "ב ה_ בית", 2, "במכונית", "ב ה_ מכונית"),
        ("للبيت", "ل البيت", 1, "للمدرسة", "ل المدرسة"),
        ("مدرستها", "مدرسة ها", 0, "سيارتها", "سيارة ها"),
        ("وللبيت", "و ل البيت", 0, "وللطالب", "و ل الطالب"),
        ("evdeydi", "evde idi", 0, "İzmirdeydi", "İzmirde idi"),
    ],
)
def test_one_label_serves_every_stem(seen, its_words, main, unseen, expected):
    label = label_of_words(seen, words(its_words, main))
    assert " ".join(word["text"] for word in apply_label(label, unseen)) == expected
    assert label_of_words(unseen, words(expected, main)) == label


def test_a_label_needs_the_letters_that_it_cuts():
    assert apply_label(label_of_words("cómpralo", words("compra lo")), "mercado") is None


def test_a_stored_label_keeps_its_meaning():
    lemma = r'"[\"lower\", 0, \"\", 1, \"\"]"'
    label = f'[0, [true, "", "", "los", ""], [""], ["los", {lemma}, "PRON", "P", "A=B", "obj", 0]]'
    verb, pronoun = apply_label(label, "Míralos")
    assert verb == {"text": "Mira"}
    assert list(pronoun.values()) == ["los", "lo", "PRON", "P", "A=B", "obj", 0]


@pytest.fixture(scope="module")
def nlp(bert, tmp_path_factory):
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("xx")
    add_encoder(nlp, bert, dropout=0.0)
    nlp.add_pipe("token_tagger", "expander", config={"attribute": "words"})
    nlp.add_pipe("token_tagger", "morphologizer", config={"attribute": "morph"})
    nlp.add_pipe("graph_parser", "parser")
    docs = read_docs(tmp_path_factory.mktemp("gold") / "a.conllu", TREEBANK, nlp.vocab)
    examples = [Example(nlp.make_doc(doc.text), doc) for doc in docs]
    nlp.initialize(lambda: examples)
    optimizer = adam(0.005)
    assert nlp.evaluate(examples)["words_acc"] < 1
    for _ in range(40):
        nlp.update(examples, sgd=optimizer)
    assert nlp.evaluate(examples)["words_acc"] == 1
    return nlp


TEXT = "Il dort près du feu. Cómpralo del mercado"


def test_predicted_words_are_written_as_ranges(nlp, tmp_path):
    doc = nlp(TEXT)
    assert doc.text == TEXT and doc[0]._.words is None
    assert [(w["text"], w["pos"], w["dep"], w["head"]) for w in doc[3]._.words] == [
        ("de", "ADP", "fixed", -1),
        ("le", "DET", "det", None),
    ]
    (path := tmp_path / "a.conllu").write_text(written := as_conllu([doc]), "utf-8")
    without_lemmas = [[row[:2] + row[3:] for row in rows_of(each)] for each in (written, TREEBANK)]
    assert without_lemmas[0] == without_lemmas[1] and is_valid(path)


def test_words_travel_with_their_token(nlp):
    doc = nlp(TEXT)
    expected = [token._.words for token in doc]
    stored = DocBin(docs=[doc], store_user_data=True).to_bytes()
    for copy in (
        *DocBin().from_bytes(stored).get_docs(nlp.vocab),
        pickle.loads(pickle.dumps(doc)),
        Doc.from_docs([nlp.make_doc("a"), doc], exclude=["tensor"])[1:],
        *nlp.pipe([TEXT], n_process=2),
    ):
        assert [token._.words for token in copy] == expected
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[3:5])
    assert doc[3]._.words is None


def test_annotating_conllu_keeps_what_is_given(nlp, tmp_path):
    """The pipeline would end the first sentence earlier, expand "del", and not know "aux"."""
    given = sentence(
        "Il dort près du feu. Cómpralo del",
        "1 Il, 2 dort, 3 près, 4-5 du, 4 de SYM 5 dep, 5 le SYM 2 dep, "
        "6-7 feu., 6 feu, 7 ., 8 Cómpralo, 9 del",
        "# newpar",
        "# sent_id = first",
        "# a remark",
    ) + sentence("aux mercado", "1-2 aux, 1 à, 2 les, 3 mercado", "# sent_id = second")
    (source := tmp_path / "in.conllu").write_text(given, "utf-8")
    nlp.to_disk(tmp_path / "pipeline")
    run("annotate", tmp_path / "pipeline", source, target := tmp_path / "out.conllu")
    written = target.read_text("utf-8")
    kept = [[line.split("\t")[:2] for line in each.splitlines()] for each in (written, given)]
    assert kept[0] == kept[1] and is_valid(target)
    de, le = rows_of(written)[4:6]
    assert (de[3], de[6], de[7], le[3]) == ("ADP", "3", "fixed", "DET")
