"""Imported Hub models beside `transformers` and sentence-transformers, on 500 EWT sentences."""

import argparse
import random
import time
from functools import partial
from statistics import median

import spacy
import transformers
from spacy.tokens import Doc

from spacy_listeners import configure
from spacy_listeners.interop.from_hub import import_model
from spacy_listeners.interop.hub_check import compare_with_source

from .measure import read_workloads

NER = "dslim/bert-base-NER"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
PIPELINES = {
    NER: {"task": "ner", "aggregation_strategy": "first"},
    SENTIMENT: {"task": "text-classification", "top_k": None},
}
BATCH_SIZES = (4, 8, 16, 32)


def as_words(vocab, tokenizer, text):
    """A Doc whose tokens are the words of the model's own tokenizer."""
    encoding = tokenizer(text)
    spans = [encoding.word_to_chars(i) for i in sorted(set(encoding.word_ids()) - {None})]
    spaces = [text[end : end + 1].isspace() for _, end in spans]
    return Doc(vocab, [text[start:end] for start, end in spans], spaces)


def decisions(nlp, texts):
    """Each token's entity tag, or each text's best category."""
    if "textcat" in nlp.pipe_names:
        return [max(doc.cats, key=doc.cats.get) for doc in nlp.pipe(texts)]
    return [(token.ent_iob, token.ent_type) for doc in nlp.pipe(texts) for token in doc]


def parity(texts):
    for name in (NER, SENTIMENT, SENTENCES):
        nlp, _ = import_model(name, "en", "fp32")
        print(name, compare_with_source(nlp, name, texts))
        if name == NER:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            docs = [as_words(nlp.vocab, tokenizer, text) for text in texts]
            print("  on its tokenizer's words:", compare_with_source(nlp, name, docs))
        if name in PIPELINES:
            exact = decisions(nlp, texts)
            configure(nlp, "transformer", precision="int8")
            same = sum(a == b for a, b in zip(exact, decisions(nlp, texts), strict=True))
            print(f"  int8 keeps {same:,} of {len(exact):,} labels")


def seconds(function, texts):
    start = time.perf_counter()
    list(function(texts))
    return time.perf_counter() - start


def speed(texts):
    """The peer gets the texts in order of length, so that it pads little."""
    by_length = sorted(texts, key=len)
    for name, options in PIPELINES.items():
        nlp, _ = import_model(name, "en", "int8")
        peer = transformers.pipeline(model=name, device="cpu", **options)
        seconds(nlp.pipe, texts[:8])
        seconds(peer, texts[:8])
        ours, theirs = [], {}
        for size in BATCH_SIZES:
            ours.append(seconds(nlp.pipe, texts))
            theirs[size] = seconds(partial(peer, batch_size=size), by_length)
        print(f"{name}: {min(theirs.values()) / median(ours):.1f}x, in {median(ours):.2f} s")
        print("  the peer:", ", ".join(f"{s:.2f} s in batches of {n}" for n, s in theirs.items()))


def distilled(texts, folder):
    """One student of the first two models in int8, beside both of their pipelines."""
    nlp, ours, theirs = spacy.load(folder), [], 0
    configure(nlp, "transformer", precision="int8")
    seconds(nlp.pipe, texts[:8])
    for name, options in PIPELINES.items():
        peer = transformers.pipeline(model=name, device="cpu", **options)
        seconds(peer, texts[:8])
        theirs += min(
            seconds(partial(peer, batch_size=n), sorted(texts, key=len)) for n in BATCH_SIZES
        )
        ours += [seconds(nlp.pipe, texts) for _ in range(2)]
    print(f"{theirs / median(ours):.1f}x, in {median(ours):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", help="parity, speed, or the folder of a distilled pipeline")
    part = parser.parse_args().part
    measure = {"parity": parity, "speed": speed}.get(part, partial(distilled, folder=part))
    measure(random.Random(0).sample(read_workloads()["all"], 500))
