"""Chart the accuracy and speed of EWT pipelines, in fp32 and int8, beside the peers in one run.

Each argument is LABEL=FOLDER. The peers are timed on the encoders of the labels "roberta-base" and
"MiniLM", at their best batch size, and are drawn at the accuracy of those pipelines.
"""

import sys
import time
from statistics import median

import spacy
from spacy.training import Corpus

from spacy_listeners import configure

from .chart import scatter
from .measure import read_workloads
from .report import PAGE, table
from .speed import MINILM, PEER_BATCH_SIZES, PEERS, ROBERTA, contenders

PEERS_ON = {"roberta-base": ROBERTA, "MiniLM": MINILM}


def words_per_second(nlp, texts):
    start = time.perf_counter()
    return sum(map(len, nlp.pipe(texts))) / (time.perf_counter() - start)


def measure(folders):
    """For each label and each way to run it: the tag accuracy, the LAS, and words a second."""
    texts, pipelines, results = read_workloads()["documents"], {}, {}
    for label, folder in folders.items():
        for precision in ("fp32", "int8"):
            nlp = pipelines[label, precision] = spacy.load(folder)
            configure(nlp, "transformer", precision=precision)
            scores = nlp.evaluate(Corpus("corpus/en_ewt-ud-dev.spacy")(nlp))
            results[label, precision] = [100 * scores["tag_acc"], 100 * scores["dep_las"]]
    speeds = {key: [] for key in pipelines}
    for label in PEERS_ON.keys() & folders.keys():
        with contenders(PEERS_ON[label], {}) as asks:
            for peer in PEERS:
                best = max(asks[peer]("pipe", "documents", size) for size in PEER_BATCH_SIZES)
                results[label, peer] = [*results[label, "fp32"], best]
                for key, nlp in pipelines.items():
                    speeds[key].append(words_per_second(nlp, texts))
    for key, runs in speeds.items():
        results[key].append(median(runs))
    return results


def report(results):
    base = max(results["roberta-base", peer][2] for peer in PEERS)
    rows = [
        [
            label,
            way,
            *(["", ""] if way in PEERS else [f"{tag:.2f}", f"{las:.2f}"]),
            f"{speed / base:.1f}× ({speed:,.0f})",
        ]
        for (label, way), (tag, las, speed) in results.items()
    ]
    print(table(["Pipeline", "Run by", "Tag", "LAS", "Speed (words/s)"], rows))
    series = {}
    for (label, way), (_, las, speed) in results.items():
        series.setdefault(label, []).append((speed / base, las, "peer" if way in PEERS else way))
    title = "LAS on EWT dev, against speed beside the faster peer on roberta-base"
    PAGE.with_name("distill.svg").write_text(scatter(title, series), "utf-8")


if __name__ == "__main__":
    report(measure(dict(argument.rsplit("=", 1) for argument in sys.argv[1:])))
