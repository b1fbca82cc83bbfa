"""The texts that the benchmarks share, and measuring memory on Linux."""

import gc
import multiprocessing
import random
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MIB = 2**20


def read_workloads():
    """Shuffled sentences and documents of EWT dev, as texts, and all its sentences in order."""
    conllu = (Path(__file__).parent.parent / "assets/en_ewt-ud-dev.conllu").read_text("utf-8")
    documents = [re.findall(r"^# text = (.*)", d, re.M) for d in conllu.split("# newdoc")[1:]]
    return {
        "sentences": random.Random(0).sample(sum(documents, []), 384),
        "documents": random.Random(0).sample(list(map(" ".join, documents)), 64),
        "all": sum(documents, []),
    }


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
