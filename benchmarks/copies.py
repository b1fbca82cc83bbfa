"""What three untouched copies of the trained EWT pipeline's encoder cost."""

import tempfile
import time
from statistics import median

import spacy
from spacy.training import Corpus

from spacy_listeners import replace_listeners

from .add_ner import BASE, HEADS
from .measure import in_new_process, resident_mib
from .report import table


def measure(folder, replace=False, save_to=None):
    """Resident MiB after loading and in use, and seconds for a part of EWT dev."""
    nlp = spacy.load(folder)
    if replace:
        for head in HEADS:
            replace_listeners(nlp, head)
    resident = resident_mib(nlp)
    texts = [example.text for example in Corpus("corpus/en_ewt-ud-dev.spacy", limit=60)(nlp)]
    list(nlp.pipe(texts[:8]))
    start = time.perf_counter()
    list(nlp.pipe(texts))
    seconds = time.perf_counter() - start
    if save_to:
        nlp.to_disk(save_to)
    return *resident, seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as saved:
        cases = {"shared": [BASE], "replaced": [BASE, True, saved], "saved and loaded": [saved]}
        rounds = [[in_new_process(measure, *case) for case in cases.values()] for _ in range(3)]
    (loaded, in_use, seconds), *others = (
        map(median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)
    )
    rows = [
        [name, f"{a - loaded:+.0f}", f"{b - in_use:+.0f}", f"{c / seconds:.2f}×"]
        for name, (a, b, c) in zip(list(cases)[1:], others, strict=True)
    ]
    print(table(["Three copies", "Loaded, MiB", "In use, MiB", "Time"], rows))
