"""Large files and large inputs. It needs about 15 GB of memory and 10 GB of disk."""

import hashlib
import random
import tempfile
import time

import spacy
from spacy.training import Example

import spacy_listeners.listeners.architectures  # noqa: F401  Importing is not part of loading a file.
from spacy_listeners import ListenersError, replace_listeners

from .measure import MIB, added_peak, in_new_process, memory

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA = {"name": "FacebookAI/roberta-base"}
HUGE = {
    "@architectures": "spacy-listeners.Transformer.v1",
    "family": "bert",
    "tokenizer": MINILM,
    "width": 2048,
    "n_layers": 21,
    "n_heads": 16,
}
SENTENCE = "The quick brown fox didn't jump over the lazy dog. "


def build(model):
    nlp = spacy.blank("en")
    nlp.add_pipe("shared_encoder", "transformer", config={"model": model})
    listener = {"@architectures": "spacy-listeners.LastLayerListener.v1"}
    nlp.add_pipe("tagger", config={"model": {"tok2vec": listener}})
    nlp.initialize(lambda: [Example.from_dict(nlp.make_doc("a b"), {"tags": ["A", "B"]})])
    return nlp


def output_digest(nlp):
    (vectors,) = nlp.get_pipe("tagger").model.get_ref("tok2vec").predict([nlp(SENTENCE)])
    return hashlib.sha256(vectors.tobytes()).hexdigest()


def save(model, replaced, folder):
    nlp = build(model)
    weights = nlp.get_pipe("transformer").engine.snapshot.encoder.weights
    size = sum(weight.nbytes for weight in weights.values())
    if replaced:
        replace_listeners(nlp, "tagger")
        nlp.remove_pipe("transformer")
    peak = added_peak(lambda: nlp.to_disk(folder))
    if size > 2**32:
        try:
            nlp.to_bytes()
        except ListenersError as error:
            print(f"  to_bytes: {error}")
    return size, peak, output_digest(nlp)


def load(folder):
    spacy.blank("en")
    loaded = []
    return added_peak(lambda: loaded.append(spacy.load(folder))), output_digest(loaded[0])


def round_trip(name, model, replaced):
    with tempfile.TemporaryDirectory() as folder:
        size, saving, before = in_new_process(save, model, replaced, folder)
        loading, after = in_new_process(load, folder)
    if before != after:
        raise SystemExit(f"{name} gives other output after loading")
    print(
        f"{name}, {'replaced' if replaced else 'shared'}, {size / MIB:,.0f} MiB of weights: saving "
        f"adds {saving / size:.2f}x, loading {loading / size:.2f}x, equal output"
    )


def run(kind, scale):
    nlp = build(ROBERTA if kind == "token" else {"name": MINILM})  # WordPiece gives up on these.
    texts = {
        "document": [SENTENCE * 400 * scale],
        "token": ["qzx" * 500 * scale],
        "batch": [SENTENCE * 4] * 100 * scale,
    }[kind]
    nlp(SENTENCE)
    start = time.perf_counter()
    peak = added_peak(lambda: list(nlp.pipe(texts, batch_size=len(texts))))
    return time.perf_counter() - start, peak


def novel_words():
    nlp = build({**HUGE, "tokenizer": ROBERTA["name"], "width": 16, "n_layers": 1, "n_heads": 1})
    readings = []
    for start in range(0, 1_000_000, 10_000):
        words = [f"w{i:x}q" for i in range(start, start + 10_000)]
        with nlp.memory_zone():
            for _ in nlp.pipe(" ".join(words[i::100]) for i in range(100)):
                pass
        readings.append(memory() / MIB)
    return readings


def varied_batches(precision, train):
    """Resident MiB after each sixth of a long job whose batches all differ in size."""
    model = {**HUGE, "width": 384, "n_layers": 1, "n_heads": 12, "precision": precision}
    nlp, words, draw = build(model), SENTENCE.split(), random.Random(0)
    optimizer, readings = nlp.create_optimizer(), []
    for _ in range(6):
        for _ in range(30 if train else 300):
            lengths = [draw.randint(1, 40) for _ in range(draw.randint(1, 50))]
            docs = [nlp.make_doc(" ".join(draw.choices(words, k=n))) for n in lengths]
            if train:
                batch = [Example.from_dict(doc, {"tags": ["A"] * len(doc)}) for doc in docs]
                nlp.update(batch, sgd=optimizer)
            else:
                list(nlp.pipe(docs))
        readings.append(memory() / MIB)
    return readings


def level_memory():
    for job, precisions in (("pipe", ("fp32", "bf16", "int8")), ("update", ("fp32", "bf16"))):
        for precision in precisions:
            readings = in_new_process(varied_batches, precision, job == "update")
            print(f"MiB through nlp.{job} in {precision}:", *(f"{mib:.0f}" for mib in readings))


if __name__ == "__main__":
    level_memory()
    for name, model in (("roberta-base", ROBERTA), ("random weights", HUGE)):
        for replaced in (False, True):
            round_trip(name, model, replaced)
    for kind in ("document", "token", "batch"):
        (t1, m1), (t10, m10) = (in_new_process(run, kind, scale) for scale in (1, 10))
        print(f"a {kind} ten times the size: {t10 / t1:.1f}x the time, {m10 / m1:.1f}x the memory")
    readings = in_new_process(novel_words)
    print("MiB after each 200,000 novel words:", *(f"{mib:.0f}" for mib in readings[19::20]))
