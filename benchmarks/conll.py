"""Score a pipeline on a treebank's raw text, with the metric of the CoNLL 2018 shared task.

`python -m benchmarks.conll PIPELINE GOLD.conllu`. Each text is ten sentences with one space between
them, so neither paragraphs nor documents give their boundaries away. `udtools` is GPL, and only
benchmarks and tests use it.
"""

import io
import re
import sys
from pathlib import Path

import spacy
from udtools import udeval

METRICS = ("Words", "Sentences", "UPOS", "XPOS", "UFeats", "Lemmas", "UAS", "LAS")


def raw_texts(conllu):
    sentences = re.findall(r"(?m)^# text = (.*)$", Path(conllu).read_text("utf-8"))
    return [" ".join(sentences[i : i + 10]) for i in range(0, len(sentences), 10)]


def as_conllu(docs):
    lines = []
    for sentence in (sentence for doc in docs for sentence in doc.sents):
        words = [token for token in sentence if not token.is_space]
        numbers = {token.i: n for n, token in enumerate(words, 1)}
        for token in words:
            head = token.head
            while head.is_space and head.head != head:  # spaCy's parser may attach to whitespace.
                head = head.head
            number = 0 if token.head == token else numbers.get(head.i, 0)
            fields = token.text, token.lemma_, token.pos_, token.tag_, token.morph, number
            row = numbers[token.i], *fields, token.dep_.lower(), "_", "_"
            lines.append("\t".join(str(field) or "_" for field in row))
        lines += [""] * bool(words)
    return "\n".join([*lines, ""])


def score(nlp, conllu):
    """The F score of each metric, in percent."""
    system = io.StringIO(as_conllu(nlp.pipe(raw_texts(conllu))))
    gold = udeval.load_conllu_file(str(conllu), {})
    scores = udeval.evaluate(gold, udeval.load_conllu(system, "system", {}))
    return {name: round(100 * scores[name].f1, 2) for name in METRICS}


if __name__ == "__main__":
    print(score(spacy.load(sys.argv[1]), sys.argv[2]))
