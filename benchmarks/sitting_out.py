"""The time and peak memory of training with and without a head that sits out.

`python -m benchmarks.sitting_out [CHECKOUT]`. With another built checkout of this project, it
measures that too, in turns. Each case runs in a process of its own.
"""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS_MIB = 86
STEPS, ROUNDS = 8, 2
WORDS = ["the", "cat", "saw", "a", "dog", "in", "York", "on", "Monday", "and", "ran", "home"]


def measure(exclude):
    """The seconds of each step after the first two, and the process's peak memory in MiB."""
    import resource

    import spacy
    from spacy.training import Example

    nlp = spacy.blank("en")
    nlp.add_pipe("shared_encoder", config={"model": {"name": CHECKPOINT, "precision": "fp32"}})
    listener = {"@architectures": "spacy-listeners.LastLayerListener.v1"}
    for name in ("first", "second"):
        nlp.add_pipe("tagger", name, config={"model": {"tok2vec": listener}})
    texts = [random.Random(i).choices(WORDS, k=20) for i in range(25)]
    batch = [Example.from_dict(nlp.make_doc(" ".join(each)), {"tags": each}) for each in texts]
    optimizer, seconds = nlp.initialize(lambda: batch), []
    for _ in range(STEPS):
        start = time.perf_counter()
        nlp.update(batch, sgd=optimizer, exclude=exclude)
        seconds.append(time.perf_counter() - start)
    return seconds[2:], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_checkout(folder, exclude):
    script = (
        f"import runpy, json; print(json.dumps(runpy.run_path({__file__!r})['measure']({exclude})))"
    )
    environment = os.environ | {"PYTHONPATH": str(folder)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=environment)
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    here = Path(__file__).parent.parent
    cases = {"all heads learn": (here, []), "one sits out": (here, ["second"])}
    if len(sys.argv) > 1:
        cases = {"the other checkout": (Path(sys.argv[1]).resolve(), []), **cases}
    rounds = [{name: in_checkout(*case) for name, case in cases.items()} for _ in range(ROUNDS)]
    first = None
    for name in cases:
        seconds = median(second for each in rounds for second in each[name][0])
        peak = min(each[name][1] for each in rounds)
        first = first or (seconds, peak)
        print(
            f"{name}: {seconds:.3f} s a step ({seconds / first[0]:.2f}x), {peak:,.0f} MiB "
            f"({(peak - first[1]) / WEIGHTS_MIB:+.2f} times the encoder's weights)"
        )
