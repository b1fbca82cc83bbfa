"""The texts that the benchmarks share, and measuring memory on Linux."""

import gc
import multiprocessing
import random
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

MIB = 2**20
ROOT = Path(__file__).parent.parent
DEV = ROOT / "assets/en_ewt-ud-dev.conllu"
WEB_SM, WEB_TRF = (ROOT / f".models/en_core_web_{n}/en_core_web_{n}-3.8.0" for n in ("sm", "trf"))


def read_documents():
    """The sentences of each document of EWT dev."""
    documents = DEV.read_text("utf-8").split("# newdoc")[1:]
    return [re.findall(r"^# text = (.*)", each, re.M) for each in documents]


def read_workloads():
    """Shuffled sentences and documents of EWT dev, as texts, and all its sentences in order."""
    documents = read_documents()
    return {
        "sentences": random.Random(0).sample(sum(documents, []), 384),
        "documents": random.Random(0).sample(list(map(" ".join, documents)), 64),
        "all": sum(documents, []),
    }


def in_turns(jobs, n_rounds):
    """The median of what each job gives. They take turns, so that a slow spell hits them all."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(n_rounds)]
    return {name: median(each[name] for each in rounds) for name in jobs}


def memory(field="VmRSS"):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def resident_mib(nlp):
    """Now, and after one sentence, which reuses the heap that loading freed."""
    gc.collect()
    loaded = memory()
    nlp("We left Lisbon on Monday.")
    return loaded / MIB, memory() / MIB


def added_peak(action):
    """How far resident memory rises, in bytes, while the action runs."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = memory()
    action()
    return memory("VmHWM") - before


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()
