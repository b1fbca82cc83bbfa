"""Imported models beside the `transformers` pipeline, on generated texts."""

import random
import re
import unicodedata

import pytest
import torch
import transformers

from spacy_listeners.interop.from_hub import import_model

from ..support.checkpoints import WORDS, make_model, make_tokenizer, write_tokenizer
from ..support.fine_tuned import CATS, TAGS, edit

NAMES = ["Maria", "Maria Lopez", "Berlin", "New York", "Apple Inc.", "O'Brien", "São Paulo", "中文"]
FORMS = [
    *["{}"] * 8,
    *("@{}", "#{}", "town({})", "{}/a", "a,{}", "{}'s", "({})!!", "x={}", "{}-based", "“{}”"),
    *("<b>{}</b>", "**{}**", "[{}](a.org)", "&amp;{}", "[E1] {} [/E1]", "[E1]{}", "{}zika"),
    *("\u200b{}", "{}\u00ad", "\ufeff{}", "{}\u200d\U0001f600", "{}\x07"),
]
GAPS = [*[" "] * 8, "  ", "\n", "\n\n", "\r\n", "\t", "\u00a0", " \u200b ", ". "]
BILOU = ["O", *(f"{mark}-{label}" for mark in "BILU" for label in ("PER", "GPE"))]


def generate(n_texts, words=WORDS):
    rng = random.Random(0)

    def part():
        word = rng.choice(NAMES if rng.random() < 0.3 else words)
        return rng.choice(FORMS).format(word) + rng.choice(GAPS)

    return ["".join(part() for _ in range(rng.randint(1, 6))) for _ in range(n_texts)]


def write_model(folder, kind, family, labels):
    """A classifier with added pieces. If it tags, it gives most pieces `O`, as real ones do."""
    write_tokenizer(folder, family)
    tokenizer = make_tokenizer(family)
    tokenizer.add_special_tokens(["[E1]", "[/E1]"])
    tokenizer.add_tokens(["zika"])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit(folder / "tokenizer_config.json", additional_special_tokens=["[E1]", "[/E1]"])
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "max_position_embeddings": 200}
    model = make_model(family, auto=auto, id2label=dict(enumerate(labels)), **sizes)
    if kind == "Token":
        logits = model(torch.arange(5, 100)[None]).logits[0]
        lead = logits.max(1).values - logits[:, labels.index("O")]
        model.classifier.bias.data[labels.index("O")] += lead.quantile(0.8).item()
    model.save_pretrained(folder)
    return str(folder)


def shows(char):
    return unicodedata.category(char)[0] not in "CMZ"


def check_entities(name, texts):
    """Each piece that `transformers` marks lies in an entity, and each word there has one."""
    nlp, _ = import_model(name, "en", "fp32")
    peer = transformers.pipeline("ner", name, device="cpu")
    n_later_pieces = 0
    for doc, pieces in zip(nlp.pipe(texts), peer(texts), strict=True):
        labels = {}
        for piece in pieces:
            for i in range(piece["start"], piece["end"]):
                labels.setdefault(i, piece["entity"][2:])
        for token in doc:
            places = range(token.idx, token.idx + len(token))
            marked = [i for i in places if i in labels]
            if any(shows(doc.text[i]) for i in marked):
                assert token.ent_type_, (doc.text, token)
                n_later_pieces += marked[0] > token.idx
            if token.ent_type_ and any(map(shows, token.text)):
                # A piece for the space before a token is that token's.
                own = [p for p in pieces if p["end"] >= token.idx and p["start"] < places.stop]
                assert token.ent_type_ in [p["entity"][2:] for p in own], (doc.text, token)
        for entity in doc.ents:
            assert 0 < entity._.score <= 1 and not re.search(r"\n\s*\n", entity.text)
    assert n_later_pieces


@pytest.mark.parametrize(
    ("family", "labels"),
    [("bert", TAGS), ("bert", BILOU), ("roberta", TAGS), ("xlm-roberta", BILOU)],
)
def test_entities(family, labels, tmp_path):
    check_entities(write_model(tmp_path, "Token", family, labels), generate(80))


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_categories(family, tmp_path):
    name, texts = write_model(tmp_path, "Sequence", family, CATS), [*generate(60), " ", "\u200b"]
    nlp, _ = import_model(name, "en", "fp32")
    peer = transformers.pipeline("text-classification", name, top_k=None, device="cpu")
    for doc, scores in zip(nlp.pipe(texts), peer(texts), strict=True):
        assert doc.cats == pytest.approx({s["label"]: s["score"] for s in scores}, abs=1e-4), doc


def test_plain_words_give_the_very_same_entities(tmp_path):
    name, text = (
        write_model(tmp_path, "Token", "bert", TAGS),
        " ".join(WORDS).replace("cannot", "a"),
    )
    theirs = transformers.pipeline("ner", name, aggregation_strategy="first", device="cpu")(text)
    ents = import_model(name, "en", "fp32")[0](text).ents
    assert ents and [(e.start_char, e.end_char, e.label_) for e in ents] == [
        (e["start"], e["end"], e["entity_group"]) for e in theirs
    ]


@pytest.mark.hub
def test_real_entities():
    check_entities("dslim/bert-base-NER", generate(40, ["met", "in", "and", "we", "left"]))
