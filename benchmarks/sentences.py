"""Time this plugin beside spacy-transformers on single sentences, in turns, in fp32."""

import argparse
import random
import re
import statistics
import time
from pathlib import Path

import spacy
from spacy.tokens import DocBin
from spacy.training import Example

ROOT = Path(__file__).parent.parent
BATCH_SIZES = (4, 16, 64)


def build(checkpoint, peer):
    config = spacy.util.load_config(ROOT / "configs/ewt.cfg", {"paths.checkpoint": checkpoint})
    components = config["components"]
    components["transformer"]["model"]["precision"] = "fp32"
    if peer:
        components["transformer"] = {"factory": "transformer", "model": {"name": checkpoint}}
        for head in config["nlp"]["pipeline"][1:]:
            components[head]["model"]["tok2vec"] = {
                "@architectures": "spacy-transformers.TransformerListener.v1",
                "pooling": {"@layers": "reduce_mean.v1"},
            }
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    gold = DocBin().from_disk(ROOT / "corpus/en_ewt-ud-dev.spacy").get_docs(nlp.vocab)
    examples = [Example(nlp.make_doc(doc.text), doc) for doc in gold]
    nlp.initialize(lambda: examples)
    return nlp


def words_per_second(nlp, texts, batch_size):
    start = time.perf_counter()
    n_words = sum(len(doc) for doc in nlp.pipe(texts, batch_size=batch_size))
    return n_words / (time.perf_counter() - start)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoint", default="FacebookAI/roberta-base")
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()

conllu = (ROOT / "assets/en_ewt-ud-dev.conllu").read_text("utf-8")
texts = random.Random(0).sample(re.findall(r"^# text = (.*)$", conllu, re.MULTILINE), 384)
ours, peer = build(args.checkpoint, peer=False), build(args.checkpoint, peer=True)
for nlp in (ours, peer):
    words_per_second(nlp, texts[:16], 16)
best = max(BATCH_SIZES, key=lambda size: words_per_second(peer, texts, size))
rounds = [
    (words_per_second(ours, texts, None), words_per_second(peer, texts, best))
    for _ in range(args.rounds)
]
fast, slow = map(statistics.median, zip(*rounds, strict=True))
print(f"spacy-listeners:    {fast:.0f} words/s")
print(f"spacy-transformers: {slow:.0f} words/s at its best batch size, {best}")
print(f"ratio:              {fast / slow:.2f}")
