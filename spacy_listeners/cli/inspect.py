import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import spacy
import typer
from spacy.language import Language

from ..compat.spacy_cli import import_code
from .common import Code, load, overrides_of, say


def inspect(
    context: typer.Context,
    pipeline: Annotated[str, typer.Argument(help="A saved or installed pipeline, or a config")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts")] = False,
    code: Code = None,
) -> None:
    """Show who listens to which encoder, what copies cost, and any mistake in the wiring."""
    from ..tools.wiring import describe

    import_code(code)
    is_config = Path(pipeline).is_file() or pipeline.endswith(".cfg")
    report = describe(_from_config(pipeline, context) if is_config else load(pipeline, context))
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print(*_draw(report), sep="\n")
        for message in report["warnings"]:
            say("warn", message)
        for message in report["errors"]:
            say("fail", message)
    if report["errors"]:
        raise SystemExit(1)


def _from_config(path: str, context: typer.Context) -> Language:
    """As it will be when training starts, but no checkpoint is read."""
    from ..pipeline.configure import configure_components

    config = spacy.util.load_config(path, overrides_of(context))
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    callback = nlp.config.interpolate()["initialize"]["after_init"] or {}
    if callback.get("@callbacks") == "spacy-listeners.configure.v1":
        configure_components(callback["components"], nlp)
    return nlp


def _draw(report: dict[str, Any]) -> Iterator[str]:
    components = report["components"]
    for component in components:
        name = component["name"]
        heard = {listener["encoder"] for listener in component["listeners"]}
        if None in heard:
            yield f"{_title(component)}: listens to no encoder"
        elif not heard and not component["encoders"]:
            yield f"{_title(component)}: uses no encoder"
        for encoder in component["encoders"]:
            yield f"{_title(component)}: {_summary(encoder)}"
            for line in _cost(encoder):
                yield f"    {line}"
            branches = [
                f"{_title(head)}: listens, {listener['kind'].replace('_', ' ')}"
                for head in components
                for listener in head["listeners"]
                if listener["encoder"] == name
            ]
            for i, branch in enumerate(branches, 1):
                yield f"  {'└─' if i == len(branches) else '├─'} {branch}"
    if report["bytes_in_memory"]:
        memory, disk = _mib(report["bytes_in_memory"]), _mib(report["bytes_on_disk"])
        yield f"\nEncoder weights: {memory} in memory, {disk} on disk"


def _title(component: dict[str, Any]) -> str:
    return component["name"] + "".join(f" ({s})" for s in ("disabled", "frozen") if component[s])


def _summary(encoder: dict[str, Any]) -> str:
    facts = [
        "shared encoder" if encoder["shared"] else "own encoder",
        encoder["checkpoint"] or encoder["family"],
        encoder["precision_in_use"] + (" (auto)" if encoder["precision"] == "auto" else ""),
        encoder["frozen"] and "frozen",
        encoder["frozen_layers"] is not None
        and f"embeddings and {encoder['frozen_layers']} layers frozen",
        encoder["lora_rank"] and f"LoRA rank {encoder['lora_rank']}",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _cost(encoder: dict[str, Any]) -> Iterator[str]:
    if encoder["own_bytes"] is not None:
        yield f"{_mib(encoder['own_bytes'])} of its own, {_mib(encoder['shared_bytes'])} shared"
    if encoder["computes_with"]:
        yield f"encodes once with {', '.join(encoder['computes_with'])}"


def _mib(n_bytes: int) -> str:
    return f"{n_bytes / 2**20:,.1f} MiB"
