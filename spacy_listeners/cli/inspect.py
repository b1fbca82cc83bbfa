import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import spacy
import typer
from spacy.language import Language

from ..compat.spacy_cli import import_code
from ..errors import ListenersError
from .common import Code, load, overrides_of, say


def inspect(
    context: typer.Context,
    pipeline: Annotated[str, typer.Argument(help="A saved or installed pipeline, or a config")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts")] = False,
    code: Code = None,
) -> None:
    """Show who listens to which encoder, what copies cost, and any mistake in the wiring."""
    from ..commands.inspect import describe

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
    """The config's pipeline as it will be when training starts, but without weights."""
    from ..listeners.configure import configure_components

    try:
        config = spacy.util.load_config(path, overrides_of(context))
    except UnicodeDecodeError as error:
        raise ListenersError(
            f"{path} is not a config in UTF-8. Name a config, or a pipeline's folder. To inspect "
            "a head's file, load it into its pipeline and save that."
        ) from error
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    callback = nlp.config.interpolate()["initialize"]["after_init"] or {}
    if callback.get("@callbacks") == "spacy-listeners.configure.v1":
        configure_components(callback["components"], nlp)
    return nlp


def _draw(report: dict[str, Any]) -> Iterator[str]:
    components = report["components"]
    for component in components:
        heard = {listener["encoder"] for listener in component["listeners"]}
        if None in heard:
            yield f"{_title(component)}: listens to no encoder"
        elif not heard and not component["encoders"]:
            yield f"{_title(component)}: uses no encoder"
        for encoder in component["encoders"]:
            if encoder["branches_from"] in (None, component["name"]):
                yield from _tree(component, encoder, components)
    if report["bytes_in_memory"]:
        memory, disk = _mib(report["bytes_in_memory"]), _mib(report["bytes_on_disk"])
        yield f"\nEncoder passes for each document: {report['passes']:.2f}"
        yield f"Encoder weights: {memory} in memory, {disk} when each is saved whole"


def _tree(owner: dict[str, Any], encoder: dict[str, Any], components: list[dict]) -> list[str]:
    """An encoder's lines, and below them the encoders that branch from it and its listeners."""
    name = owner["name"]
    children = [
        _tree(other, each, components)
        for other in components
        for each in other["encoders"]
        if each["branches_from"] == name != other["name"] and encoder is owner["encoders"][0]
    ] + [
        [f"{_title(head)}: listens, {listener['kind'].replace('_', ' ')}"]
        for head in components
        for listener in head["listeners"]
        if listener["encoder"] == name
    ]
    lines = [f"{_title(owner)}: {_summary(encoder)}"]
    lines += [f"  {'│' if children else ' '}  {line}" for line in _cost(encoder)]
    for i, (first, *rest) in enumerate(children, 1):
        twig, stem = ("└─", " ") if i == len(children) else ("├─", "│")
        lines += [f"  {twig} {first}", *(f"  {stem}  {line}" for line in rest)]
    return lines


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
    from ..native.extension import kernel_name, why_no_kernel

    if encoder["own_bytes"] is None:
        return
    yield (
        f"{encoder['passes']:.2f} passes, with {encoder['shared_layers']} of {encoder['layers']} "
        f"layers run by others. {_mib(encoder['own_bytes'])} of its own, "
        f"{_mib(encoder['shared_bytes'])} shared"
    )
    yield f"Runs in {encoder['precision_in_use']} on {encoder['runtime']}"
    if encoder["runtime"] == "torch" and kernel_name() is None:
        yield why_no_kernel()


def _mib(n_bytes: int) -> str:
    return f"{n_bytes / 2**20:,.1f} MiB"
