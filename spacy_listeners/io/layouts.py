"""The table of known layouts: how each annotation tool arranges its labels in rows and columns.

Each layout has a test that recognises it, and a reader that fills in the records. The CoNLL family
has no rows of this kind, and is recognised in `kinds.py`.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from ..errors import ListenersError
from .categories import read_categories
from .cells import to_label, unpack
from .options import option
from .parquet import class_names
from .records import LabelledTable, Record
from .results import TOKEN_FIELDS
from .spans import SPAN_NAMES, find_span_column, holds_spans, parse_spans, read_spans
from .text import naming
from .token_tags import find_tag_columns, read_token_tags


def read_layout(table: LabelledTable) -> str:
    """Fill in the records by the stated layout, or else by the one that fits. Give its title."""
    table.leave_out(lambda record: not record.text.strip(), "have no text")
    stated = table.source.options.input_format
    names = [stated] if stated in LAYOUTS else [n for n in LAYOUTS if LAYOUTS[n].fits(table)]
    if len(names) > 1:
        readings = " or ".join(f"{LAYOUTS[name].title} ({name})" for name in names)
        raise table.error(f"The file could be {readings}. Choose with {option('input_format')}.")
    layout = LAYOUTS[names[0] if names else "table"]
    layout.read(table)
    return layout.title


def _read_plain(table: LabelledTable, **hints: Any) -> None:
    """Spans, categories or both, in columns that are found by their names."""
    if column := find_span_column(table):
        read_spans(table, column)
    table.ignore(*SPAN_NAMES[:3])
    read_categories(table, not column, **hints)


def _all_have(table: LabelledTable, *keys: str) -> bool:
    return all(key in record.fields for record in table.records for key in keys)


def _is_doccano(table: LabelledTable) -> bool:
    has_labels = _all_have(table, "label") or _all_have(table, "entities")
    return _all_have(table, "entities", "relations") or (
        has_labels and _all_have(table, "id", "Comments")
    )


def _read_doccano(table: LabelledTable) -> None:
    """The layout is from `backend/data_export/pipeline` in doccano, whose editor counts UTF-16."""
    table.counts_utf16 = True
    table.ignore("Comments", "relations")
    _read_plain(table, joined_by="#")


def _is_label_studio(table: LabelledTable) -> bool:
    firsts = (x[0] for x in table.cells("annotations") if isinstance(x, list) and x)
    is_full = any(isinstance(each, dict) and "result" in each for each in firsts)
    return is_full or {"annotation_id", "annotator"} <= set(table.unread)


def _read_label_studio(table: LabelledTable) -> None:
    """The layouts are from labelstud.io/guide/task_format and label-studio-converter's source."""
    if "annotations" in table.unread:
        table.records = [row for task in table.records for row in _flatten(table, task)]
        table.find_columns()
    table.leave_out(lambda row: not to_label(row.fields.get("annotation_id")), "nobody annotated")
    table.ignore("annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
    choices = {}
    for record in table.records:
        for name, cell in record.fields.items():
            if isinstance(cell := unpack(cell), dict) and "choices" in cell:
                record.fields[name] = choices[name] = cell["choices"]
    read_spans(table, *(spans := [name for name in table.unread if holds_spans(table, name)]))
    read_categories(table, not spans, list(choices))


def _flatten(table: LabelledTable, task: Record) -> list[Record]:
    """A task of the full JSON as rows of JSON-MIN: one for each annotation that wasn't skipped."""
    rows = []
    try:
        done = [each for each in task.fields["annotations"] if not each.get("was_cancelled")]
        for annotation in [each for each in done if each.get("ground_truth")] or done:
            fields: dict[str, Any] = {"annotation_id": True}
            for result in annotation["result"]:
                if "labels" in (value := result.get("value", {})):
                    fields.setdefault(result["from_name"], []).append(value)
                elif "choices" in value:
                    fields[result["from_name"]] = value
                else:
                    table.note(task, f"have results of the type {result.get('type')!r}, unread")
            rows.append(Record(task.number, task.text, fields))
    except (KeyError, TypeError, AttributeError) as error:
        place = table.source.place(task.number)
        raise ListenersError(f"{place}: It is no task of Label Studio. Export it again.") from error
    return rows or [Record(task.number, task.text, {})]


def _is_prodigy(table: LabelledTable) -> bool:
    answers = set(table.labels("answer"))
    return bool(answers) and answers <= {"accept", "reject", "ignore"}


def _read_prodigy(table: LabelledTable) -> None:
    """The layout is from prodi.gy's docs. A binary task asks yes or no about one label or span."""

    def teaches_nothing(record: Record) -> bool:
        answer, fields = record.fields.get("answer"), record.fields
        is_about_label = fields.get("label") and not fields.get("spans")
        return answer == "ignore" or (answer == "reject" and not is_about_label)

    table.leave_out(teaches_nothing, "were ignored or rejected by their annotator")
    table.ignore("answer", "tokens", "options", "config", "score", "priority")
    _read_plain(table)
    for record in table.records:
        record.is_partial = bool(record.fields.get("_is_binary"))
        record.is_partial |= record.fields.get("_view_id") == "ner"
        if record.is_partial and record.spans:
            record.cats = None  # The task's `label` only repeats its span's.
        elif record.cats and record.fields.get("answer") == "reject":
            record.cats, record.spans = dict.fromkeys(record.cats, 0.0), None


def _class_names(table: LabelledTable) -> dict[str, list[str]]:
    return class_names(table.source.file) if table.source.kind == "parquet" else {}


def _is_huggingface(table: LabelledTable) -> bool:
    return bool(_class_names(table) or (not find_span_column(table) and find_tag_columns(table)))


def _read_huggingface(table: LabelledTable) -> None:
    """Read token tags, and `ClassLabel`s as `datasets` stores them in a Parquet file's metadata."""
    for column, names in (named := _class_names(table)).items():
        for record in table.records:
            cell = record.fields.get(column)
            numbers = cell if isinstance(cell, list) else [cell]
            if not all(n is None or n in range(-1, len(names)) for n in numbers):
                place = table.source.place(record.number)
                raise ListenersError(f"{place}: {cell!r:.40} is no class of {column!r}. Mend it.")
            labels = ["_" if n in (None, -1) else names[n] for n in numbers]
            record.fields[column] = None if set(labels) == {"_"} else labels
    if columns := find_tag_columns(table):
        read_token_tags(table, columns)
    classes = [name for name in named if name in table.unread]
    if columns:
        read_categories(table, False, classes)
    else:
        _read_plain(table, known=classes)


def _has_items_with(table: LabelledTable, column: str, *keys: str) -> bool:
    """Whether the column holds lists of mappings that have one of these keys."""
    items = (x[0] for x in table.cells(column) if isinstance(x, list) and x)
    return any(isinstance(item, dict) and any(map(item.get, keys)) for item in items)


def _is_ours(table: LabelledTable) -> bool:
    has = partial(_has_items_with, table)
    has_tokens = has("tokens", *TOKEN_FIELDS) and has("tokens", "end")
    return has_tokens or has("sents", "end") or has("spans", "key")


def _read_ours(table: LabelledTable) -> None:
    """Read the output of `listeners annotate`, as docs/annotate.md describes it."""
    has_groups = _has_items_with(table, "spans", "key")
    taken = [name for name in ("tokens", "sents", *["spans"] * has_groups) if name in table.unread]
    table.take("annotation", *taken)
    for record in table.records:
        cells = {name: unpack(record.fields.get(name)) or [] for name in taken}
        with naming(table.source.place(record.number)):
            try:
                record.tokens = _doc_arguments(record.text, tokens := cells.get("tokens", []))
                record.words = {i: x["words"] for i, x in enumerate(tokens) if x.get("words")}
                record.sentence_starts = {each["start"] for each in cells.get("sents", [])} or None
                record.groups = {} if has_groups else None
                for span in cells.get("spans", []):
                    groups = record.groups = record.groups or {}
                    groups.setdefault(span["key"], []).extend(parse_spans([span]))
            except (KeyError, TypeError, AttributeError) as error:
                raise ListenersError(f"{error!r} in {', '.join(taken)}. Mend the row.") from error
    if column := find_span_column(table):
        read_spans(table, column)
    read_categories(table, False)


def _doc_arguments(text: str, tokens: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The arguments for a `Doc` with these tokens of `results.tokens`."""
    if not tokens:
        return None
    starts = pairwise([*(token["start"] for token in tokens), len(text)])
    arguments = {
        "words": [text[token["start"] : token["end"]] for token in tokens],
        "spaces": [token["end"] < end for token, (_, end) in zip(tokens, starts, strict=True)],
    }
    for key in (*TOKEN_FIELDS, "head"):
        if tokens[0].get(key) is not None:
            arguments[key if key == "pos" else f"{key}s"] = [token[key] for token in tokens]
    return arguments


class ToolLayout(NamedTuple):
    title: str
    fits: Callable[[LabelledTable], bool]
    read: Callable[[LabelledTable], None]


LAYOUTS = {
    "doccano": ToolLayout("an export of doccano", _is_doccano, _read_doccano),
    "label-studio": ToolLayout("an export of Label Studio", _is_label_studio, _read_label_studio),
    "prodigy": ToolLayout("an export of Prodigy", _is_prodigy, _read_prodigy),
    "huggingface": ToolLayout("a Hugging Face data set", _is_huggingface, _read_huggingface),
    "annotate": ToolLayout("the output of `listeners annotate`", _is_ours, _read_ours),
    "table": ToolLayout("a plain table", lambda table: False, _read_plain),
}
"""By their names in `--input-format`. A file that fits no other layout is a plain table."""
