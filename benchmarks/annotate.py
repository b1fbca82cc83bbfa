"""`listeners annotate` into one file: its speed against `nlp.pipe`, and its memory at two sizes."""

import argparse
import json
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import spacy

from spacy_listeners.commands.annotate.columns import find_columns
from spacy_listeners.commands.annotate.entries import EntryAnnotator
from spacy_listeners.commands.annotate.job import WRITERS
from spacy_listeners.commands.annotate.one_file import annotate_to_file
from spacy_listeners.io.corpus import read_texts
from spacy_listeners.io.finding import find_sources
from spacy_listeners.io.results import PLAIN_TEXT, find_results

from .report import machine, publish, table
from .scale import run, write_texts

FORMATS = ["jsonl", "csv", "parquet", "conllu", "html"]


def time_pipe(pipeline, source):
    """Seconds for `nlp.pipe` on texts in memory, after loading."""
    nlp = spacy.load(pipeline)
    texts = [json.loads(line)["text"] for line in source.read_text().splitlines()]
    nlp(PLAIN_TEXT)
    start = time.perf_counter()
    for _ in nlp.pipe(texts):
        pass
    return time.perf_counter() - start


def time_annotate(pipeline, source, suffix):
    """Seconds for all that the command does after loading: reading, annotating and writing."""
    annotator = EntryAnnotator(pipeline)
    results = find_results(annotator.nlp, keep_annotation=False)
    start = time.perf_counter()
    sources, output = find_sources(source), source.with_name(f"out.{suffix}")
    columns = find_columns(sources, results)
    annotate_to_file(annotator, source.parent, sources, output, WRITERS[suffix], columns)
    return time.perf_counter() - start


def compare_speed(pipeline, source, formats, rounds):
    """The two take turns, and each one's best time counts."""
    best = dict.fromkeys(["pipe", *formats], float("inf"))
    for _ in range(rounds):
        best["pipe"] = min(best["pipe"], time_pipe(pipeline, source))
        for suffix in formats:
            best[suffix] = min(best[suffix], time_annotate(pipeline, source, suffix))
    ratios = [f"{best['pipe'] / best[suffix]:.2f}" for suffix in formats]
    return table(["Output", *formats], [["Speed, to `nlp.pipe`", *ratios]])


def compare_memory(pipeline, folder, texts, n_texts, suffix):
    peaks = []
    for n in (n_texts, 10 * n_texts):
        source = write_texts(folder / "many.jsonl", texts, n)
        _, peak = run("annotate", pipeline, source, folder / f"{n}.{suffix}")
        peaks.append(peak)
    return f"Ten times the input takes the peak from {peaks[0]:,.0f} to {peaks[1]:,.0f} MiB."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline")
    parser.add_argument("texts", type=Path, help="Any file that `annotate` reads")
    parser.add_argument("--words", type=int, default=30_000, help="For each timed run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--formats", nargs="+", default=FORMATS, choices=FORMATS)
    arguments = parser.parse_args()
    every = read_texts(arguments.texts)
    n_texts = max(1, arguments.words * len(every) // sum(len(text.split()) for text in every))
    texts = list(islice(cycle(every[:: max(1, len(every) // n_texts)]), n_texts))
    with tempfile.TemporaryDirectory() as name:
        source = write_texts(Path(name, "in.jsonl"), texts, n_texts)
        speeds = compare_speed(arguments.pipeline, source, arguments.formats, arguments.rounds)
        peaks = compare_memory(arguments.pipeline, Path(name), texts, n_texts, arguments.formats[0])
    publish("annotate", f"{speeds}\n\n{peaks} {machine()}")
