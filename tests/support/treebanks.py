"""Small treebanks, written for these tests."""

import sys
from io import BytesIO

from spacy_listeners.io.conll import read_conll
from spacy_listeners.io.conllu import ConlluWriter
from spacy_listeners.io.options import ReadOptions
from spacy_listeners.io.writer import Annotated


def sentence(text, rows, *comments):
    """CoNLL-U from rows such as "1-2 du" and "1 de ADP 3 case", with commas between them.

    A "~" in a form is a space, and a last "+" says that no space follows.
    """
    lines = [*comments, f"# text = {text}"]
    for row in rows.split(", "):
        index, form, pos, head, dep = [*row.removesuffix(" +").split(), "_", "_", "_"][:5]
        form, misc = form.replace("~", " "), "SpaceAfter=No" if row.endswith(" +") else "_"
        lemma = "_" if pos == "_" else form.lower().strip("_")
        lines.append("\t".join([index, form, lemma, pos, "_", "_", head, dep, "_", misc]))
    return "\n".join(lines) + "\n\n"


SAMPLES = {
    "fr": sentence(
        "Il dort près du feu.",
        "1 Il PRON 2 nsubj, 2 dort VERB 0 root, 3 près ADV 6 case, 4-5 du, 4 de ADP 3 fixed, "
        "5 le DET 6 det, 6 feu NOUN 2 obl +, 7 . PUNCT 2 punct",
    ),
    "de": sentence(
        "Zum Glück geht's",
        "1-2 Zum, 1 Zu ADP 3 case, 2 dem DET 3 det, 3 Glück NOUN 4 obl, 4-5 geht's, "
        "4 geht VERB 0 root, 5 's PRON 4 nsubj",
    ),
    "es": sentence(
        "Cómpralo del mercado",
        "1-2 Cómpralo, 1 Compra VERB 0 root, 2 lo PRON 1 obj, 3-4 del, 3 de ADP 5 case, "
        "4 el DET 5 det, 5 mercado NOUN 1 obl",
    ),
    "he": sentence(
        "הילד ישן בביתו",
        "1-2 הילד, 1 ה DET 2 det, 2 ילד NOUN 3 nsubj, 3 ישן VERB 0 root, 4-7 בביתו, "
        "4 ב ADP 5 case, 5 בית_ NOUN 3 obl, 6 _של_ ADP 7 case, 7 _הוא PRON 5 nmod",
    ),
    "zh": sentence(
        "猫吃鱼。",
        "1 猫 NOUN 2 nsubj +, 2 吃 VERB 0 root +, 3 鱼 NOUN 2 obj +, 4 。 PUNCT 2 punct +",
    ),
    "vi": sentence("Học sinh ngủ", "1 Học~sinh NOUN 2 nsubj, 2 ngủ VERB 0 root"),
}


def read_docs(path, content, vocab, **options):
    """Write a CoNLL file, and give its gold documents."""
    path.write_text(content, "utf-8")
    return [doc for _, doc in read_conll(path, "utf-8", ReadOptions(**options), vocab)]


def as_conllu(docs):
    writer = ConlluWriter(BytesIO(), None)
    items = (Annotated(doc, f"a:{n}", {}) for n, doc in enumerate(docs, 1))
    return b"".join(map(writer.encode, items)).decode()


def rows_of(conllu, n_columns=8):
    """The first columns of each row of words or ranges."""
    return [line.split("\t")[:n_columns] for line in conllu.splitlines() if line[:1].isdecimal()]


def is_valid(path):
    """Whether UD's validator accepts the file's format and trees."""
    from udtools import Validator

    return Validator(lang="ud", level=2, output=sys.stdout).validate_files([str(path)]).passed()
