"""Taking some documents of a `DocBin`, whose public API can only build all of them in order."""

from spacy.tokens import DocBin

PER_DOCUMENT = ("tokens", "spaces", "cats", "span_groups", "user_data", "flags")
"""The attributes of a `DocBin` that are lists with an item for each document."""


def slice_doc_bin(whole: DocBin, part: slice) -> DocBin:
    """A `DocBin` of the documents in `part`. It shares their memory with `whole`."""
    sliced = DocBin()  # `copy.copy` would pickle it, which compresses every document again.
    vars(sliced).update(vars(whole))
    for name in PER_DOCUMENT:
        setattr(sliced, name, getattr(whole, name)[part])
    return sliced
