"""What three untouched copies of the trained EWT pipeline's encoder cost."""

import gc
import tempfile
import time
from statistics import median

import spacy
from spacy.training import Corpus

from spacy_listeners import replace_listeners

from .add_ner import BASE, HEADS
from .measure import MIB, in_new_process, memory


def measure(folder, replace=False, save_to=None):
    """Resident MiB after loading, and seconds for a part of EWT dev."""
    nlp = spacy.load(folder)
    if replace:
        for head in HEADS:
            replace_listeners(nlp, head)
    gc.collect()
    resident = memory() / MIB
    texts = [example.text for example in Corpus("corpus/en_ewt-ud-dev.spacy", limit=60)(nlp)]
    list(nlp.pipe(texts[:8]))
    start = time.perf_counter()
    list(nlp.pipe(texts))
    seconds = time.perf_counter() - start
    if save_to:
        nlp.to_disk(save_to)
    return resident, seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as saved:
        cases = {"shared": [BASE], "replaced": [BASE, True, saved], "saved and loaded": [saved]}
        rounds = [[in_new_process(measure, *case) for case in cases.values()] for _ in range(3)]
    (mib, seconds), *others = (
        map(median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)
    )
    for name, (other_mib, other_seconds) in zip(list(cases)[1:], others, strict=True):
        print(f"{name}: {other_mib - mib:+.0f} MiB, {other_seconds / seconds:.2f}x the time")
