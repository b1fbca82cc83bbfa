"""Every head learns the same gold word of a token."""

import random

from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab

from spacy_listeners.heads.graph_parser.learning import gold_of_all
from spacy_listeners.heads.token_tagger.component import CODECS
from spacy_listeners.words.alignment import UNKNOWN, align


def test_a_token_learns_from_its_word_nearest_the_root():
    """In "andinhouse", both "and" and "house" have their heads outside the token."""
    vocab, words = Vocab(), ["live", "and", "in", "house", "big"]
    deps = ["ROOT", "cc", "case", "obl", "amod"]
    gold = Doc(vocab, words, heads=[0, 4, 3, 0, 3], deps=deps, tags=words, lemmas=words)
    example = Example(Doc(vocab, ["live", "andinhouse", "\n", "b", "IG"]), gold)
    assert CODECS["tag"].encode(example) == ["live", "house", None, "big", "big"]
    parse = gold_of_all([example])
    assert [vocab.strings[each] for each in parse.relations] == ["ROOT", "obl", "", "amod", "dep"]
    assert parse.offsets.tolist() == [0, -1, 0, -2, -1]


def test_each_gold_word_is_learned_by_at_most_one_token_and_its_parts():
    generator, vocab = random.Random(0), Vocab()

    def cut(text):
        return (
            "".join(c + generator.choice(["", "", "|", "| |"]) for c in text).strip("|").split("|")
        )

    for _ in range(200):
        tokens, words = cut("abcdefgh"), cut("abcdefgh")
        heads = [generator.randrange(len(words)) for _ in words]  # These may form cycles.
        gold = Doc(vocab, words, heads=heads, deps=["dep"] * len(words))
        found = align(Example(Doc(vocab, tokens), gold))
        for token, word, is_part in zip(tokens, found.words, found.is_part, strict=True):
            assert (word == UNKNOWN) == token.isspace()
            assert token.isspace() or (words[word][0] in token) != is_part
            assert token.isspace() or set(token) & set(words[word])
