"""Tables with a tag for each word: as lists in one row, or with a row for each word."""

from collections import Counter
from functools import partial
from typing import Any

from spacy.util import get_words_and_spaces

from ..errors import ListenersError
from .cells import to_label, to_list
from .entity_tags import LETTERS, EntityTags, is_entity_tag
from .options import word_columns
from .records import LabelledTable, Record
from .spans import holds_spans


def find_tag_columns(table: LabelledTable) -> list[str]:
    """The columns with entity tags, or with as many values as the row has words in a list."""
    column = _words_column(table)
    sizes = [len(to_list(cell)) for cell in table.cells(column)] if column else []

    def matches_words(name: str) -> bool:
        pairs = zip(sizes, table.cells(name), strict=False)
        return 2 * sum(1 < size == len(_tags(cell)) for size, cell in pairs) > len(sizes)

    names = (name for name in table.unread if name != column)
    return [name for name in names if matches_words(name) or _holds_entities(table, name)]


def read_token_tags(table: LabelledTable, columns: list[str]) -> None:
    """Set each record's `tokens`, with the entities or the tags of one of the `columns`."""
    stated = (table.source.options.label_column or "").lower()
    chosen = (
        [name for name in columns if name.lower() == stated]
        or [name for name in columns if name == "ner_tags"]
        or [name for name in columns if _holds_entities(table, name)]
        or columns
    )
    column = table.only("tags", chosen)
    words_column = _words_column(table) or table.source.text_column
    if all(len(_tags(cell)) <= 1 for cell in table.cells(column)):
        _join_rows(table, words_column, column)
    rows = list(map(_tags, table.cells(column)))
    values = {tag for tags in rows for tag in tags}
    if all(tag.lstrip("-").isdecimal() for tag in values):
        raise table.error(
            f"{table.show(column)} has numbers for tags, and the file doesn't name them. Write "
            "their names, or export it with `Dataset.to_parquet`, which keeps them."
        )
    are_entities = "O" in values or all(map(is_entity_tag, values))
    scheme = EntityTags(rows, table.source.options.repair)
    for record, cell, tags in zip(table.records, table.cells(words_column), rows, strict=True):
        words, place = list(map(str, to_list(cell))), table.source.place(record.number)
        if (tags and len(tags) != len(words)) or not all(words):
            raise ListenersError(
                f"{place}: The row has {sum(map(bool, words))} words and {len(tags)} tags. Mend it."
            )
        spaces = None if table.source.words_column else _spaces(words, record.text)
        record.tokens = {"words": words, "spaces": spaces}
        if not tags:
            table.note(record, "have no tags")
        elif are_entities:
            record.tokens["ents"] = scheme.to_iob2(tags, partial(_word_place, place))
        else:
            record.tokens["tags"] = tags
    table.take("entity tags" if are_entities else "tags", column)
    table.take("words", *{words_column} - set(table.roles["text"]))
    table.ignore(*columns)


def _word_place(row: str, i: int) -> str:
    return f"{row}, word {i + 1}"


def _words_column(table: LabelledTable) -> str | None:
    """Prodigy's and our own `tokens` are mappings, and don't count."""
    for name in word_columns([*table.roles["text"], *table.unread]):
        if not holds_spans(table, name):
            return name
    return None


def _tags(cell: Any) -> list[str]:
    items = to_list(cell)
    return [] if items and isinstance(items[0], list | tuple | dict) else list(map(to_label, items))


def _holds_entities(table: LabelledTable, column: str) -> bool:
    """Whether most values are entity tags. Classes such as "A", "B" and "O" are not."""
    rows = list(map(_tags, table.cells(column)))
    counts = Counter(tag for tags in rows for tag in tags)
    are_lists = any(len(tags) > 1 for tags in rows)
    found = [tag for tag in counts if is_entity_tag(tag) or (are_lists and tag in LETTERS)]
    return "O" in found and len(found) > 1 and 2 * sum(counts[x] for x in found) > counts.total()


def _join_rows(table: LabelledTable, words_column: str, tags_column: str) -> None:
    """Make sentences of rows that each hold one word.

    A sentence starts after an empty row, or at a new value in a column such as "Sentence #".
    """
    key = next((name for name in table.unread if name.lower().startswith("sent")), "")
    sentences: list[Record] = []
    number, last_id = -1, ""
    for row in table.records:
        own_id = to_label(row.fields.get(key)) or last_id
        if own_id != last_id or (not key and row.number > number + 1) or not sentences:
            sentences.append(Record(row.number, "", {words_column: [], tags_column: []}))
        for name in (words_column, tags_column):
            sentences[-1].fields[name].append(to_label(row.fields.get(name)))
        number, last_id = row.number, own_id
    table.records = sentences
    table.ignore(*table.unread)


def _spaces(words: list[str], text: str) -> list[bool] | None:
    """Whether a space follows each word in the text. `None` if the words don't spell the text."""
    try:
        found, spaces = get_words_and_spaces(words, text)
    except ValueError:
        return None
    return spaces if found == words else None
