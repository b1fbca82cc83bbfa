"""Reading labelled files: the CPU time and the memory for ten times the rows, spans or labels."""

import gc
import json
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import mean, median

import spacy

from spacy_listeners.io.gold import read_gold

from .report import machine, table


def rows(n):
    return "a.csv", "text,label\n" + "".join(f'"cats, dog {i % 99}",c{i % 30}\n' for i in range(n))


def tagged_rows(n):
    row = {"tokens": ["New", "York", "is", "big"], "ner_tags": ["B-LOC", "I-LOC", "O", "O"]}
    return "a.jsonl", f"{json.dumps(row)}\n" * n


def spans(n):
    found = [[12 * i + 3, 12 * i + 7, "LOC"] for i in range(n)]
    return "a.jsonl", json.dumps({"text": "in Oslo now " * n, "spans": found})


def labels(n):
    return "a.csv", "text,label\n" + "".join(f"cats {i % 99},c{i % n}\n" for i in range(7000))


CASES = {"Rows": (rows, 1000), "Rows of token tags": (tagged_rows, 1000)}
CASES |= {"Spans in one document": (spans, 2000), "Labels in 7,000 rows": (labels, 300)}


def read(path, nlp):
    """The CPU seconds to read and hold the file's documents."""
    start = time.process_time()
    for _, docs in read_gold(path, nlp):
        list(docs)
    return time.process_time() - start


def peak_megabytes(path, nlp):
    tracemalloc.start()
    read(path, nlp)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure(make, n, folder):
    """The ratio of the CPU times, as the median of three rounds, and both peaks of memory."""
    nlp, paths = spacy.blank("en"), []
    for size in (n, 10 * n):
        name, content = make(size)
        paths.append(folder / f"{size}{name}")
        paths[-1].write_text(content)
    peaks = [peak_megabytes(path, nlp) for path in paths]
    # A full garbage collection walks every imported library, and only a large run triggers one.
    gc.freeze()
    ratios = [read(paths[1], nlp) / mean(read(paths[0], nlp) for _ in range(3)) for _ in range(3)]
    return median(ratios), peaks


def main():
    lines = []
    for title, (make, n) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            ratio, (small, large) = measure(make, n, Path(folder))
        lines.append([title, f"{n:,} to {10 * n:,}", f"{ratio:.1f}", f"{small:.0f} to {large:.0f}"])
    print(table(["Ten times the", "Size", "Times the CPU time", "Peak MB"], lines))
    print(machine())


if __name__ == "__main__":
    main()
