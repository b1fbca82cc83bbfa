"""What trained copies cost, beside the same heads on one shared encoder in the same run.

It needs the EWT pipeline that `project.yml` trains. Name some of the parts to run only those.
"""

import gc
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import spacy
from spacy.training import Corpus

from spacy_listeners import load_head, replace_listeners, save_head
from spacy_listeners.commands.compact import write_compact
from spacy_listeners.files import megabytes

from .add_ner import BASE
from .measure import MIB, in_new_process, memory

LISTENER = {"@architectures": "spacy-listeners.LastLayerListener.v1"}


def corpus(nlp, name="en_ewt-ud-dev"):
    return list(Corpus(f"corpus/{name}.spacy")(nlp))


def taggers(checkpoint, n_heads, frozen_layers=None):
    """Taggers on one encoder, or with `frozen_layers` each on a copy that it has trained."""
    nlp = spacy.blank("en")
    model = {"name": checkpoint, "precision": "fp32"}
    nlp.add_pipe("shared_encoder", config={"model": model})
    for i in range(n_heads):
        nlp.add_pipe("tagger", f"head{i}", config={"model": {"tok2vec": LISTENER}})
    examples = corpus(nlp)[:3]
    nlp.initialize(lambda: examples)
    if frozen_layers is not None:
        for name in nlp.pipe_names[1:]:
            replace_listeners(nlp, name, frozen_layers=frozen_layers, frozen_dropout=False)
        for _ in range(2):  # A tagger's first gradient is zero.
            nlp.update(examples[:1])
    return nlp


def top_layers(checkpoint, n_heads, n_layers, n_texts):
    pipelines = taggers(checkpoint, n_heads), taggers(checkpoint, n_heads, n_layers - 1)
    sentences = [s.text for example in corpus(pipelines[0]) for s in example.reference.sents]
    texts = random.Random(0).sample(sentences, n_texts)

    def seconds(nlp, disable=()):
        start = time.perf_counter()
        list(nlp.pipe(texts, disable=disable))
        return time.perf_counter() - start

    shared, copies = pipelines
    rounds = [
        (seconds(shared), seconds(copies), seconds(copies, ["shared_encoder"])) for _ in range(4)
    ]
    beside, alone = (median(each[i] / each[0] for each in rounds[1:]) for i in (1, 2))
    return (
        f"{n_heads} top-layer copies of {checkpoint}: {alone:.2f}× the time, "
        f"and {beside:.2f}× if the shared encoder runs too"
    )


def write_lora_heads(folder, n_heads):
    """Each head takes two more steps than the last, so all their adapters differ."""
    nlp = spacy.load(BASE, exclude=["tagger", "morphologizer", "parser"])
    examples = corpus(nlp, "wnut17-dev")
    ner = nlp.add_pipe("ner", config={"model": {"tok2vec": LISTENER, "use_upper": False}})
    ner.initialize(lambda: examples, nlp=nlp)
    replace_listeners(nlp, "ner", lora_rank=8)
    batch = [example for example in examples if example.reference.ents][:1]
    for i in range(n_heads):
        for _ in range(2):
            nlp.update(batch, exclude=["transformer"])
        save_head(nlp, "ner", folder / f"{i}.head")


def load_lora_heads(folder, n_heads):
    def timed(function, *arguments):
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    nlp = spacy.load(BASE)
    nlp("We left Lisbon on Monday.")
    gc.collect()
    before = memory()
    seconds = [timed(load_head, nlp, folder / f"{i}.head", f"ner{i}") for i in range(n_heads)]
    nlp("We left Lisbon on Monday.")
    added = (memory() - before) / MIB
    # These loads come last, or the heads would fit into the memory that they free.
    whole = median(timed(spacy.load, BASE) for _ in range(3))
    for i in range(5, n_heads):
        nlp.remove_pipe(f"ner{i}")
    nlp.to_disk(folder / "whole")
    write_compact(nlp, folder / "compact")
    return (
        f"An ner with rank-8 adapters: {(folder / '0.head').stat().st_size / 1e6:.1f} MB, "
        f"loaded in {median(seconds[:5]) / whole:.2f} of spacy.load's time "
        f"(the last five of {n_heads}: {median(seconds[-5:]) / whole:.2f})\n"
        f"{n_heads} such heads, each used once: {added:.0f} MiB more\n"
        f"Five and their base: {megabytes(folder / 'compact'):.0f} MB compacted, "
        f"{megabytes(folder / 'whole'):.0f} MB whole"
    )


def head_files(n_heads=100):
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_lora_heads, Path(folder), n_heads)
        return in_new_process(load_lora_heads, Path(folder), n_heads)


PARTS = {
    "minilm": lambda: top_layers("sentence-transformers/all-MiniLM-L6-v2", 3, 6, 384),
    "roberta": lambda: top_layers("FacebookAI/roberta-base", 10, 12, 128),
    "files": head_files,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(PARTS[part](), flush=True)
