"""Each head learns a generated language, and is scored on sentences that it has not seen."""

import random

import pytest
from spacy.tokens import Doc
from spacy.training import Example

from ..support.heads import with_heads
from ..support.steps import adam

NOUNS, VERBS = ["cat", "dog", "fish", "bread"], ["eat", "visit", "chase", "fish"]
NAMES = [["York"], ["New", "York"], ["Green", "Fish"]]
FLOOR = 0.9
"""Every score is about 0.99 today. Untrained, morphology gets 0.81 and the others under 0.5."""


def phrase(generator, relation):
    """Rows of a word, its lemma, tag, features, relation and entity tag. The last is the head."""
    if generator.random() < 0.3:
        *first, last = generator.choice(NAMES)
        rows = [(word, word, "PROPN", "", "compound", "B-GPE") for word in first]
        return [*rows, (last, last, "PROPN", "", relation, "I-GPE" if first else "B-GPE")]
    noun, ending = generator.choice(NOUNS), generator.choice(["", "s"])
    adjectives = generator.sample(["big", "green"], generator.randrange(3))
    rows = [("the", "the", "DET", "", "det", "O")]
    rows += [(word, word, "ADJ", "", "amod", "O") for word in adjectives]
    number = "Number=Plur" if ending else "Number=Sing"
    return [*rows, (noun + ending, noun, "NOUN", number, relation, "O")]


def sentence(vocab, generator):
    left, right = phrase(generator, "nsubj"), phrase(generator, "obj")
    verb, root = generator.choice(VERBS), len(left)
    rows = [
        *left,
        (verb, verb, "VERB", "", "ROOT", "O"),
        *right,
        (".", ".", "PUNCT", "", "punct", "O"),
    ]
    heads = [root - 1] * (root - 1) + [root, root] + [len(rows) - 2] * (len(right) - 1) + [root] * 2
    words, lemmas, tags, morphs, deps, ents = map(list, zip(*rows, strict=True))
    gold = {"tags": tags, "pos": tags, "morphs": morphs, "lemmas": lemmas, "ents": ents}
    return Doc(vocab, words, heads=heads, deps=deps, **gold)


def generate(nlp, n, seed):
    generator, examples = random.Random(seed), []
    for _ in range(n):
        gold = Doc.from_docs([sentence(nlp.vocab, generator) for _ in range(2)])
        gold.cats = {"PLACE": float("York" in gold.text), "NONE": float("York" not in gold.text)}
        examples.append(Example(nlp.make_doc(gold.text), gold))
    return examples


@pytest.mark.parametrize(
    ("heads", "keys"),
    [
        (
            "tagger morphologizer lemmatizer senter ner",
            "tag_acc morph_acc lemma_acc sents_f ents_f",
        ),
        ("parser", "dep_las sents_f"),
        ("textcat", "cats_score"),
    ],
)
def test_each_head_learns_a_generated_language(bert, heads, keys):
    nlp = with_heads(bert, heads.split(), lambda nlp: generate(nlp, 20, 0), 32, dropout=0.0)
    optimizer = adam(0.005)
    for step in range(40):
        nlp.update(generate(nlp, 6, step), sgd=optimizer)
    scores = nlp.evaluate(generate(nlp, 40, -100))
    assert not {key: scores[key] for key in keys.split() if scores[key] < FLOOR}
