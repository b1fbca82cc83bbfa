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
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def cell(workload, runs, name):
    if name not in runs:
        return ""
    run = runs[name]
    value = f"{1000 / run['median']:.1f} ms" if workload == "latency" else f"{run['median']:,.0f}"
    value += f" ±{(run['max'] - run['min']) / 2 / run['median']:.0%}"
    ratio = run["median"] / max(runs[peer]["median"] for peer in PEERS)
    return value if name in PEERS else f"**{ratio:.2f}×** ({value})"


def encoder_section(checkpoint, results, cpu):
    speeds = results["speeds"]
    rows = [
        [name, *(cell(workload, runs, name) for workload, runs in speeds.items())]
        for name in speeds["documents"]
    ]
    shares = [
        f"{speeds[workload]['fp32']['median'] * flops / cpu['fp32_flops']:.0%}"
        for workload, flops in results["flops_per_word"].items()
    ]
    rows.append(["fp32, share of the CPU's limit", *shares, "", ""])
    memory = [
        [title, *(f"{results[key][name]:,.0f}" for name in ("fp32", *PEERS))]
        + [f"{results[key]['fp32'] / min(results[key][peer] for peer in PEERS):.2f}"]
        for key, title in [
            ("training_peak_mib", "Peak in training"),
            ("long_document_mib", "Added by a document of 50,000 words"),
        ]
        if key in results
    ]
    if long := results.get("long_document_mib"):
        memory.append(["The same, without the parser", f"{long['no parser']:,.0f}", "", "", ""])
    return [
        f"#### {checkpoint.split('/')[-1]}",
        table(["", *map(str.capitalize, speeds)], rows),
        table(["Memory, MiB", "fp32", *PEERS, "Ratio to the smaller"], memory),
    ]


def cpu_section(cpu_name, results):
    cpu = results["cpu"]
    versions = {}
    for each in next(iter(results["encoders"].values()))["versions"].values():
        versions |= each
    features = ", ".join(
        f"{'with' if cpu[key.lower()] else 'no'} {key}" for key in ("bf16", "VNNI")
    )
    parts = [
        f"### {cpu_name}",
        f"{cpu['threads']} cores ({cpu['vectors']}, {features}), "
        f"which multiply fp32 matrices at {cpu['fp32_flops'] / 1e9:.0f} GFLOP/s.\n"
        + ", ".join(f"{name} {version}" for name, version in versions.items())
        + ".",
    ]
    for checkpoint, each in reversed(results["encoders"].items()):
        parts += encoder_section(checkpoint, each, cpu)
    return "\n\n".join(parts)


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
