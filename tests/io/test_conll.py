"""The CoNLL family: what is read from each kind of file, and what is written back."""

import random
import unicodedata

import pytest
import spacy
from spacy.pipeline.dep_parser import parser_score
from spacy.tokens import Doc, DocBin
from spacy.training import Example

from spacy_listeners import ListenersError
from spacy_listeners.io.conll import ConllFile, is_columns, is_conllu
from spacy_listeners.io.conllu import ConlluWriter
from spacy_listeners.words.multiword import TREEBANK

from ..support.paths import FIXTURES
from ..support.treebanks import SAMPLES, as_conllu, is_valid, read_docs, rows_of, sentence

VOCAB = spacy.blank("xx").vocab


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.conll"


@pytest.fixture
def read(path):
    return lambda content, **options: read_docs(path, content, VOCAB, **options)


def entities(docs):
    return [(entity.text, entity.label_) for doc in docs for entity in doc.ents]


@pytest.mark.parametrize(
    ("tags", "label"),
    [
        ("B I I B O", "ENTITY"),
        ("B M E S O", "ENTITY"),
        ("LOC-B LOC-I LOC-I LOC-B O", "LOC"),
        ("B-LOC M-LOC E-LOC S-LOC O", "LOC"),
        ("I-LOC I-LOC I-LOC B-LOC O", "LOC"),
    ],
)
def test_each_scheme_gives_whole_entities(read, tags, label):
    words = ["Rio", "de", "Janeiro", "Lima", "."]
    lines = list(map(" ".join, zip(words, tags.split(), strict=True)))
    assert is_columns(lines)
    assert entities(read("\n".join(lines))) == [("Rio de Janeiro", label), ("Lima", label)]


def test_parts_of_speech_that_look_like_entity_tags_stay_tags(read):
    (doc,) = read("a S\nb E\nc N_S\nd V_B")
    assert [token.tag_ for token in doc] == ["S", "E", "N_S", "V_B"] and not doc.ents


def test_the_last_rows_of_a_file_decide_too(read):
    assert entities(read("a O\n\n" * 1001 + "New B-LOC\nYork I-LOC")) == [("New York", "LOC")]
    with pytest.raises(ListenersError, match="line 1: I-LOC continues no LOC"):
        read("York I-LOC\n\n" + "a O\n\n" * 1001 + "Lima B-LOC")


def test_numbered_words_with_comments_and_nested_entities(read, path):
    content = (
        "#\thttp://example.org/a\t[2010-01-02]\n1\tDer\tO\tO\n2\tFC\tB-ORG\tO\n"
        "3\tKöln\tI-ORG\tB-LOC\n4\t#\tO\tO\n\n#\tquelle [2010]\t\t\n1\tBonn\tB-LOC\tO\n"
    )
    assert is_columns([line.strip() for line in content.splitlines() if line])
    assert entities(read(content)) == [("FC Köln", "ORG"), ("Bonn", "LOC")]
    assert "entities: column 3, not read: column 4" in str(ConllFile(path).columns)
    assert entities(read(content, label_column="4")) == [("Köln", "LOC")]
    with pytest.raises(ListenersError, match="line 9: .* is not a word in 4 columns") as caught:
        read(content + "2\t" + "long " * 1000)
    assert len(str(caught.value)) < len(str(path)) + 200


def test_label_studios_columns(read):
    docs = read("-DOCSTART- -X- O\nA -X- _ O\nBirch -X- _ B-Desk model\n\nLima -X- _ B-LOC\n")
    assert entities(docs) == [("Birch", "Desk model"), ("Lima", "LOC")]
    assert len(docs) == 2 and not docs[0].has_annotation("TAG")


def test_conllu_plus_has_the_columns_that_it_names(read, path):
    (doc,) = read(
        "# global.columns = ID FORM LEMMA UPOS PARSEME:MWE CONLL:NER\n"
        "1\tCats\tcat\tNOUN\t*\t*\n2\tLima\tLima\tPROPN\t*\tB-LOC\n"
    )
    assert [(t.lemma_, t.pos_, t.tag_) for t in doc] == [("cat", "NOUN", ""), ("Lima", "PROPN", "")]
    assert entities([doc]) == [("Lima", "LOC")]
    assert "not read: PARSEME:MWE" in str(ConllFile(path).columns)
    assert entities(read(as_conllu([doc]))) == [("Lima", "LOC")]


def test_a_table_of_ten_columns_is_no_treebank():
    rows = ["\t".join([str(n), *"abcdefghi"]) for n in range(1, 5)]
    assert is_conllu(rows) and not is_conllu(["\t".join(["id", *"abcdefghi"]), *rows])


def test_only_the_arcs_that_are_there_are_gold(read):
    (doc,) = read(sentence("a b", "1 a X 0, 2 b X 1") * 2)
    assert not doc.has_annotation("DEP") and len(list(doc.sents)) == 2
    (doc,) = read(sentence("a b c", "1 a X, 2 b X 3 nsubj, 3 c X 0 root"))
    assert [(t.dep_, t.head.i) for t in doc if t.has_head()] == [("nsubj", 2), ("ROOT", 2)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1-3 ab, 1 a, 2 b", "line 2: The sentence lacks some of its words"),
        ("1-2 ab, 1 a, 2-3 bc, 2 b, 3 c", "line 4: A range needs"),
        ("1 a X 2 dep, 2 b X 1 dep", "line 2: .*don't make a tree"),
        ("1 a X 0 root, 2 b X 7 dep", "line 2: .*don't make a tree"),
    ],
)
def test_a_broken_sentence_is_named(read, rows, message):
    with pytest.raises(ListenersError, match=message):
        read(sentence("ab", rows))


def test_paragraphs_are_kept_and_empty_nodes_are_no_words(read):
    rows = "1 a X 0 root, 1.1 gone VERB, 2 b X 1 dep"
    (doc,) = read(sentence("a b", rows) * 2 + sentence("a b", rows, "# newpar id = 2"))
    assert [each.text for each in doc.sents] == ["a b", "a b\n\n", "a b"]
    scores = parser_score([Example(doc, doc)])
    assert scores["dep_las"] == 1


@pytest.mark.parametrize(
    ("language", "tokens"),
    [
        ("fr", "Il|dort|près|du=de+le|feu|."),
        ("de", "Zum=Zu+dem|Glück|geht|'s"),
        ("es", "Cómpralo=Compra+lo|del=de+el|mercado"),
        ("he", "ה|ילד|ישן|בביתו=ב+בית_+_של_+_הוא"),
        ("zh", "猫|吃|鱼|。"),
        ("vi", "Học sinh|ngủ"),
    ],
)
def test_a_treebank_has_its_real_text_and_is_written_back(read, path, language, tokens):
    (doc,) = read(SAMPLES[language])
    assert f"# text = {doc.text}\n" in SAMPLES[language]
    parts = ("=" + "+".join(w["text"] for w in t._.words) if t._.words else "" for t in doc)
    assert "|".join(t.text + each for t, each in zip(doc, parts, strict=True)) == tokens
    path.write_text(written := as_conllu([doc]), "utf-8")
    assert rows_of(written) == rows_of(SAMPLES[language]) and is_valid(path)
    assert ConlluWriter.count(path) == 1


def test_stored_documents_keep_their_words_and_ranges():
    (doc,) = DocBin().from_disk(FIXTURES / "treebank-1.spacy").get_docs(VOCAB)
    assert [word["text"] for word in doc[0]._.words] == ["Zu", "dem"]
    assert [row[0] for row in rows_of(as_conllu([doc]))] == ["1-2", "1", "2", "3", "4-5", "4", "5"]


def test_a_token_that_starts_with_a_combining_mark_is_valid(read, path):
    words = ["cafe", "\u0301s", "\u0301", "x"]
    doc = Doc(VOCAB, words, [0, 1, 0, 0], pos=["X"] * 4, heads=[0] * 4, deps=["ROOT"] + ["dep"] * 3)
    path.write_text(written := as_conllu([doc]), "utf-8")
    assert is_valid(path)
    (back,) = read(written)
    assert back.text == doc.text and [token.text for token in back] == words


FORMS = ["a", "É", "=1", "@b", "#", "_", "|", '"', "👩‍💻", "ก่", "ו", "x y", "1-2", "\\n"]
GAPS = {"": "SpaceAfter=No", " ": "", "\n": r"SpacesAfter=\n", " \t": r"SpacesAfter=\s\t"}


def random_sentence(generator):
    """A tree with multiword tokens, on whose first word all words outside the token hang."""
    sizes = generator.choices([1, 1, 1, 2, 3], k=generator.randint(1, 7))
    firsts = [1 + sum(sizes[:i]) for i in range(len(sizes))]
    order = generator.sample(range(len(sizes)), len(sizes))
    lines = []
    for i, (first, size) in enumerate(zip(firsts, sizes, strict=True)):
        above = [firsts[n] for n in order[: order.index(i)]]
        head, gap = generator.choice(above or [0]), GAPS[generator.choice(list(GAPS))]
        below = [firsts[n] for n in order[order.index(i) + 1 :]]
        if size > 1:
            lines.append([f"{first}-{first + size - 1}", "multi", *"_" * 7, gap or "_"])
        for n in range(first, first + size):
            own = head if n == first else generator.choice([first, n - 1, head or first, *below])
            # A word may hang on a later token only if that cannot make it the main word.
            own = first if own in below and head != 0 else own
            tag = generator.choice(["O", "B-A"]) if size == 1 else "O"
            form, misc = generator.choice(FORMS), f"NER={tag}|{gap * (size == 1)}".rstrip("|")
            dep = generator.choice(["obj", "nmod:poss"]) if own else "root"
            lines.append([str(n), form, form, "X", "T", "A=B", str(own), dep, "_", misc])
    return "".join("\t".join(line) + "\n" for line in lines) + "\n"


@pytest.mark.parametrize("seed", range(5))
def test_random_treebanks_are_written_back_from_their_docs_alone(read, path, seed):
    generator = random.Random(seed)
    content = "".join(random_sentence(generator) for _ in range(40))
    docs = read(content)
    for doc in docs:
        del doc.user_data[TREEBANK]
    path.write_text(written := as_conllu(docs), "utf-8")
    assert rows_of(written) == rows_of(unicodedata.normalize("NFC", content)) and is_valid(path)

    def describe(doc):
        return doc.to_json(), [token._.words for token in doc]

    assert list(map(describe, read(written))) == list(map(describe, docs))
