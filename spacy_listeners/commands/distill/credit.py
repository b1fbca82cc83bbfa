"""The student's own name, and what it owes to others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import srsly

from ...encoder.checkpoint import Checkpoint
from .encoder import LICENCES, Start
from .finding import TeacherFiles

SUFFIX = "_distilled"
VERSION = "1.0.0"
AFTER = "Distilled from the work of "


def own_meta(meta: dict[str, Any], teachers: Sequence[TeacherFiles], start: Start) -> dict:
    """`meta` under a name that no teacher has, so that pip never installs the one over the other.

    The teachers' licences and sources stay. The teachers and the checkpoint join the sources.
    """
    metas: list[Any] = [srsly.read_json(each.folder / "meta.json") for each in teachers]
    name = metas[0]["name"] + SUFFIX
    while name in (each["name"] for each in metas):
        name += SUFFIX
    titles = list(map(_title, teachers, metas))
    sources = [
        {"name": title, **{key: each[key] for key in ("author", "url", "license") if each.get(key)}}
        for title, each in zip(titles, metas, strict=True)
    ]
    origin, licences = "its encoder", meta["license"].split(" AND ")
    if start.checkpoint:
        checkpoint = Checkpoint(start.checkpoint)
        origin = Path(start.checkpoint).name if checkpoint.is_folder else start.checkpoint
        sources.append({"name": origin} if checkpoint.is_folder else checkpoint.credit)
        if licence := LICENCES.get(start.checkpoint):
            sources[-1]["license"] = licence
            licences.append(licence)
    authors = meta["author"].removeprefix(AFTER)
    config = start.parts[0]
    return meta | {
        "name": name,
        "version": VERSION,
        "description": f"Distilled from {' and '.join(titles)}, into {config.n_layers} layers of "
        f"{origin} with width {config.width}. Components: {', '.join(meta['components'])}.",
        "license": " AND ".join(filter(None, dict.fromkeys(licences))),
        # The teachers' makers have the credit, but don't answer for the student.
        "author": authors and AFTER + authors,
        "email": "",
        "url": "",
        "sources": [*sources, *(each for each in meta["sources"] if each not in sources)],
    }


def _title(teacher: TeacherFiles, meta: dict[str, Any]) -> str:
    if not teacher.original:
        return teacher.name
    return f"{meta['lang']}_{meta['name']} {meta['version']}"
