"""Time and peak memory of the streaming commands, on a corpus and on ten times as much."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import psutil
import spacy
from spacy.tokens import DocBin

from .add_ner import BASE
from .measure import MIB, in_new_process
from .report import table
from .speed import MINILM

TRAIN = "corpus/en_ewt-ud-train.spacy"


def gold():
    return list(DocBin().from_disk(TRAIN).get_docs(spacy.blank("en").vocab))


def write_texts(path, texts, n):
    """Each gets a new word, so that the vocabulary grows as in a real corpus."""
    with path.open("w") as file:
        for i, text in enumerate(islice(cycle(texts), n)):
            print(json.dumps({"text": f"{text} ref{i}"}), file=file)
    return path


def memory_of_tree(pid):
    """Of a process and its descendants, with shared pages counted once."""
    root, total = psutil.Process(pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def run(*arguments):
    """Seconds, and the peak in MiB over all of the command's processes."""
    command = [sys.executable, "-m", "spacy", "listeners", *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            peak = max(peak, memory_of_tree(process.pid))
            time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / MIB


def pipe_speed(path, n_process):
    """Words a second, without loading or writing."""
    nlp = spacy.load(BASE)
    texts = [json.loads(line)["text"] for line in path.read_text().splitlines()]
    nlp(texts[0])
    start = time.perf_counter()
    return sum(map(len, nlp.pipe(texts, n_process=n_process))) / (time.perf_counter() - start)


def annotate(folder, scale):
    texts = [doc.text for doc in gold()]
    path = write_texts(folder / "in.jsonl", texts, 500 * scale)
    sample = write_texts(folder / "sample.jsonl", texts, 500)
    peer = max(in_new_process(pipe_speed, sample, n) for n in (1, 2))
    seconds, peak = run("annotate", BASE, path, folder / "out", "--workers", 2, "--shard-size", 250)
    shards = (DocBin().from_disk(file) for file in folder.glob("out/*.spacy"))
    n_words = sum(len(tokens) for shard in shards for tokens in shard.tokens)
    n_bytes = sum(file.stat().st_size for file in folder.glob("out/*.spacy"))
    note = f"{n_words / seconds:,.0f} words/s, {n_words / seconds / peer:.2f}× `nlp.pipe`"
    return f"{n_words:,} words", seconds, peak, f"{note}, {n_bytes / n_words:.0f} bytes a word"


def train(folder, scale):
    sentences = [sentence.as_doc() for doc in gold()[::10] for sentence in doc.sents]
    (folder / "shards").mkdir()
    for i, docs in enumerate(spacy.util.minibatch(sentences * scale, 500)):
        DocBin(docs=docs).to_disk(folder / f"shards/{i}.spacy")
    config = spacy.util.load_config("configs/ewt.cfg")
    config["paths"].update(train=str(folder / "shards"), dev=str(folder / "shards/0.spacy"))
    reader = {"@readers": "spacy-listeners.ShardedCorpus.v1", "path": "${paths.train}"}
    config["corpora"] = {"train": reader}
    config["training"].update(max_epochs=1, max_steps=0, eval_frequency=20)
    config.to_disk(folder / "config.cfg")
    n_words = scale * sum(map(len, sentences))
    return f"{n_words:,} words", *run("train", folder / "config.cfg"), "one epoch, streamed"


def pieces(folder, scale):
    texts = [sentence.text for doc in gold() for sentence in doc.sents]
    path = write_texts(folder / "in.jsonl", texts, 35_000 * scale)
    return f"{35_000 * scale:,} sentences", *run("pieces", MINILM, path), ""


def utterances(path, folder, scale):
    """`pieces` on the short texts of a CSV file with a `text` column, such as Banking77's."""
    with path.open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    corpus = write_texts(folder / "in.jsonl", texts, 35_000 * scale)
    return f"{35_000 * scale:,} utterances", *run("pieces", MINILM, corpus), ""


if __name__ == "__main__":
    commands = {command.__name__: command for command in (annotate, train, pieces)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=list(commands))
    parser.add_argument("--utterances", type=Path, help="A CSV file for `pieces`, in place of EWT")
    arguments = parser.parse_args()
    if arguments.utterances:
        commands["pieces"] = partial(utterances, arguments.utterances)
    rows = []
    for name in arguments.commands:
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                size, seconds, peak, note = commands[name](Path(folder), scale)
            rows.append([f"`{name}`", size, f"{seconds:.0f}", f"{peak:,.0f}", note])
    print(table(["Command", "Corpus", "Seconds", "Peak, MiB", ""], rows))
