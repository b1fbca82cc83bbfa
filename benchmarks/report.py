"""Write the speed tables in docs/benchmarks.md, and the chart, from results.json.

That file has the results of each CPU under its name. The chart shows the first.
"""

import json
from pathlib import Path

from .chart import draw

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"
START, END = "<!-- Written from benchmarks/results.json. -->\n", "<!-- End of the results. -->"
PEERS = ("spacy-transformers", "spacy-curated-transformers")


def table(header, rows):
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def encoder_rows(checkpoint, results):
    """The better peer's figures, and then each of ours as a ratio to them."""
    speeds, peaks = results["speeds"], results["training_peak_mib"]
    best = {key: max(runs[peer]["median"] for peer in PEERS) for key, runs in speeds.items()}
    peak = min(peaks[peer] for peer in PEERS)

    def ratio(workload, name):
        if not (run := speeds[workload].get(name)):
            return ""
        spread = (run["max"] - run["min"]) / 2 / run["median"]
        return f"{run['median'] / best[workload]:.1f}× ±{spread:.0%}"

    figures = [f"{1000 / x:.0f} ms" if key == "latency" else f"{x:,.0f}" for key, x in best.items()]
    yield [f"**{checkpoint.split('/')[-1]}**, peer", *figures, f"{peak:,.0f} MiB"]
    for name in ("fp32", "bf16", "int8"):
        if name in speeds["documents"]:
            memory = f"{peaks[name] / peak:.2f}×" if name in peaks else ""
            yield [name, *(ratio(workload, name) for workload in speeds), memory]


def cpu_section(cpu_name, results):
    encoders = list(results["encoders"].items())
    versions = {}
    for each in encoders[0][1]["versions"].values():
        versions |= each
    header = [cpu_name, *map(str.capitalize, encoders[0][1]["speeds"]), "Training's peak"]
    rows = [row for each in reversed(encoders) for row in encoder_rows(*each)]
    packages = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{table(header, rows)}\n\nWith {packages}."


def chart(cpu_name, results):
    checkpoint, encoder = list(results["encoders"].items())[-1]
    groups = {}
    for workload in ("sentences", "documents", "training"):
        speeds = {name: run["median"] for name, run in encoder["speeds"][workload].items()}
        best = max(speeds[peer] for peer in PEERS)
        labels = {peer: peer for peer in PEERS}
        labels |= {p: f"spacy-listeners, {p}" for p in ("fp32", "bf16", "int8") if p in speeds}
        groups[workload.capitalize()] = [
            (label, speeds[name] / best, f"{speeds[name]:,.0f}", name in PEERS)
            for name, label in labels.items()
        ]
    cpu = f"{results['cpu']['threads']} cores of an {cpu_name}"
    return draw(f"Words a second: {checkpoint.split('/')[-1]} with three heads, {cpu}", groups)


def write_tables(results):
    PAGE.with_name("speed.svg").write_text(chart(*next(iter(results.items()))), "utf-8")
    page = PAGE.read_text("utf-8")
    before, after = page.split(START)[0], page.split(END)[1]
    sections = "\n\n".join(cpu_section(*each) for each in results.items())
    PAGE.write_text(f"{before}{START}\n{sections}\n\n{END}{after}", "utf-8")


if __name__ == "__main__":
    write_tables(json.loads(RESULTS.read_bytes()))
