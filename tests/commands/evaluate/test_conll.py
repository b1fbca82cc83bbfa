"""The CoNLL 2018 metrics equal the shared task's own, on random analyses of random texts."""

import random

import pytest
from spacy.scorer import PRFScore
from spacy.vocab import Vocab

from spacy_listeners.commands.evaluate.conll import ConllScorer
from spacy_listeners.commands.evaluate.task import GoldDoc
from spacy_listeners.io.sentences import Sentence, Surface, Word, make_doc, sentences_of

from ...support.udeval import as_conllu, official_scores

READINGS = {
    "du": [[("du", "de", "le")], [("du",)], [("du", "De", "la")]],
    "don't": [[("don't", "do", "n't")], [("do",), ("n't",)], [("don't",)]],
    "e-mail": [[("e-mail",)], [("e",), ("-",), ("mail",)]],
    "10 000": [[("10 000",)]],
    "le": [[("le",)]],
    "chat": [[("chat",)]],
}
"""The ways to read some characters: as tokens, each with its words if it has several."""


def analyse(chunks, rng):
    sentences = [Sentence()]
    for chunk in chunks:
        if len(sentences[-1].words) > 3 and rng.random() < 0.7:
            sentences.append(Sentence())
        words, tokens = sentences[-1].words, sentences[-1].tokens
        for text, *forms in rng.choice(READINGS[chunk]):
            tokens.append(Surface(text, len(words), len(words) + len(forms or [text]), ""))
            for form in forms or [text]:
                lemma, pos, tag = rng.choice(["", form, "x"]), rng.choice(["X"] * 5 + ["DET"]), "T"
                morph = rng.choice(["Case=Nom", "Case=Nom|Typo=Yes", "Case=Nom", ""])
                dep = rng.choice(["det", "obl", "obl:tmod", "obl", "punct"]) if words else "ROOT"
                head = max(len(words) - rng.choice([1, 1, 1, 2]), 0)
                words.append(Word(form, lemma, pos, tag, morph, dep, head))
        tokens[-1].gap = " "
    return sentences


@pytest.mark.parametrize("seed", range(3))
def test_the_metrics_equal_the_official_ones(seed):
    rng, vocab, task = random.Random(seed), Vocab(), ConllScorer()
    texts = ["", ""]
    for _ in range(40):
        chunks = rng.choices(list(READINGS), k=12)
        truth, doc = analyse(chunks, rng), make_doc(analyse(chunks, rng), vocab)
        task.add(GoldDoc("a.conllu, line 1", make_doc(truth, vocab), truth), doc)
        texts = [texts[0] + as_conllu(truth), texts[1] + as_conllu(sentences_of(doc))]
    ours, official = task.metrics(), official_scores(*texts)
    assert len(ours) == 13 and all(0 < value < 1 for value in ours.values())
    assert ours == pytest.approx({metric: official[metric] for metric in ours})
    assert sum(task.by_label().values(), PRFScore()).fscore == pytest.approx(official["LAS"])


def test_sentences_without_a_tree_leave_las_alone():
    rng, vocab, task = random.Random(0), Vocab(), ConllScorer()
    truth = analyse(["le", "chat"], rng)
    doc = make_doc(truth, vocab)
    task.add(GoldDoc("a.conllu, line 1", doc, truth), doc)
    for word in truth[0].words:
        word.head, word.dep = None, ""
    task.add(GoldDoc("a.conllu, line 4", make_doc(truth, vocab), truth), doc)
    assert task.metrics()["LAS"] == task.metrics()["UAS"] == 1
