"""The whole pipeline in int8 without torch, beside release 0.1.0 in fp32, in turns in one run.

It needs the corpus of `project.yml`. It installs both contenders under `training/serving`, and has
the release train the EWT pipeline there. To time another kernel, set SPACY_LISTENERS_KERNEL.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from spacy_listeners.files import megabytes

from .measure import read_workloads

RELEASE = "577672f"
FOLDER = Path("training/serving")
SERVER = """
import json, resource, sys, time, spacy
nlp = spacy.load(sys.argv[1], config=json.loads(sys.argv[2]))
nlp("We left Lisbon on Monday.")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)
for line in sys.stdin:
    workload, texts = json.loads(line)
    start = time.perf_counter()
    n_words = sum(map(len, map(nlp, texts) if workload == "one at a time" else nlp.pipe(texts)))
    print(n_words / (time.perf_counter() - start), flush=True)
"""


def shell(command):
    subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL)


def install(pipeline):
    """The release beside this environment's torch, and today's code in a new one without it."""
    if not (FOLDER / "int8").exists():
        python, pip = sys.executable, f"{FOLDER}/env/bin/pip install -q"
        shell(f"mkdir -p {FOLDER}/source && git archive {RELEASE} | tar -x -C {FOLDER}/source")
        shell(f"{python} -m pip install -q --no-deps --target {FOLDER}/release {FOLDER}/source")
        shell(f"{python} -m venv {FOLDER}/env && {pip} spacy 'tokenizers<1' && {pip} --no-deps .")
        if not Path(pipeline).exists():
            corpus = (f"--paths.{part} corpus/en_ewt-ud-{part}.spacy" for part in ("train", "dev"))
            train = f"spacy train configs/ewt.cfg -o {Path(pipeline).parent}"
            shell(f"PYTHONPATH={FOLDER}/release {python} -P -m {train} {' '.join(corpus)}")
        shell(f"{python} -m spacy listeners compact {pipeline} {FOLDER}/int8 --precision int8")


def start(stack, python, path, pipeline, config):
    """A server, the seconds to its first result, and its peak MiB by then."""
    began = time.perf_counter()
    command = [python, "-c", SERVER, Path(pipeline).absolute(), json.dumps(config)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": path}
    server = stack.enter_context(subprocess.Popen(command, cwd=FOLDER, env=environment, **pipes))
    peak = float(server.stdout.readline())
    return server, time.perf_counter() - began, peak


def words_per_second(servers, workload, texts):
    """Of all these servers together, working at the same time."""
    for server in servers:
        print(json.dumps([workload, texts]), file=server.stdin, flush=True)
    return sum(float(server.stdout.readline()) for server in servers)


def main(pipeline, n_rounds):
    install(pipeline)
    workloads = read_workloads()
    del workloads["all"]
    workloads["one at a time"] = workloads["sentences"][:100]
    ours = (FOLDER / "env/bin/python").absolute(), "", FOLDER / "int8", {}
    fp32 = {"components.transformer.model.precision": "fp32"}
    theirs = sys.executable, "release", pipeline, fp32
    print(f"Pipeline: {megabytes(FOLDER / 'int8'):.1f} MB")
    print(f"Environment: {megabytes(FOLDER / 'env'):.0f} MB")
    with ExitStack() as stack:
        starts = [(start(stack, *ours), start(stack, *theirs)) for _ in range(2)]
        (new, *our_cost), (old, *their_cost) = starts[-1]  # The first start fills the disk cache.
        for unit, a, b in zip(("seconds", "MiB"), our_cost, their_cost, strict=True):
            print(f"First result, {unit}: {a / b:.2f} of the release's ({a:.1f} and {b:.1f})")
        for name, texts in workloads.items():
            groups = [new], [old], [new, starts[0][0][0]]
            rounds = [
                [words_per_second(group, name, texts) for group in groups]
                for _ in range(n_rounds + 1)
            ]
            one, release, two = map(median, zip(*rounds[1:], strict=True))
            print(
                f"{name}: {one / release:.2f}× the release ({one:,.0f} and {release:,.0f} words/s)."
                f" Two processes together: {two / one:.2f}× one"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pipeline", nargs="?", default=FOLDER / "trained/model-best", help="One that 0.1.0 saved"
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    main(arguments.pipeline, arguments.rounds)
