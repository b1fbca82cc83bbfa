"""One page to read: displaCy's entities, spans and parses, with scores and categories.

displaCy escapes the text but not the labels, so those are escaped here.
"""

import zlib
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from spacy.displacy.render import DependencyRenderer, EntityRenderer, SpanRenderer
from spacy.tokens import Doc, Span

from . import results
from .writer import Annotated, Writer

SHOWN_CATEGORIES = 5
"""How many of a text's likeliest categories are shown, besides all that reach the threshold."""


class HtmlWriter(Writer):
    start = b"""<!DOCTYPE html>
<html><head><meta charset="utf-8"><title>Annotated texts</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 16px system-ui, sans-serif; max-width: 60rem; margin: auto; padding: 1rem }
article { border-bottom: 1px solid #ddd; padding: 1rem 0; overflow-wrap: anywhere }
header, summary { color: #555; font-size: 0.85em }
header span, .category { display: inline-block; margin-right: 1.2em }
.category { font-size: 0.85em } .category meter { width: 3em }
mark { -webkit-box-decoration-break: clone; box-decoration-break: clone }
.entities { margin: 0.4rem 0 }
figure { margin: 0; overflow-x: auto }
</style></head><body>
"""
    end = b"</body></html>\n"

    def encode(self, item: Annotated) -> bytes:
        doc = item.doc
        given = "".join(
            f"<span><b>{escape(name)}</b> {escape(value)}</span>"
            for name, value in item.others().items()
        )
        parts = [f"<header><span>{escape(item.place)}</span>{given}</header>", _entities(doc)]
        parts += [*_spans(doc), *_categories(doc)]
        if any(map(doc.has_annotation, ("DEP", "TAG", "POS"))) and len(doc):
            figures = "".join(_parses(doc, f"{zlib.crc32(item.place.encode()):x}"))
            parts.append(f"<details><summary>Words</summary>{figures}</details>")
        return f"<article>{''.join(parts)}</article>\n".encode()

    @classmethod
    def count(cls, file: Path) -> int | None:
        data = file.read_bytes()
        return data.count(b"<article>") if data.endswith(cls.end) else None


def _caption(label: str, score: float | None) -> str:
    return escape(label) + ("" if score is None else f" {score:.2f}")


def _captioned(spans: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The spans with their scores in their labels, and options with a colour for each label."""
    shown, colors = [], {}
    for span in spans:
        caption = _caption(span["label"], span["score"])
        colors[caption] = f"hsl({zlib.crc32(span['label'].encode()) % 360} 80% 82%)"
        shown.append({"start": span["start"], "end": span["end"], "label": caption})
    return shown, {"colors": colors}


def _entities(doc: Doc) -> str:
    shown, options = _captioned(results.entities(doc))
    renderer = EntityRenderer(options)
    renderer.direction = doc.vocab.writing_system.get("direction", "ltr")
    return renderer.render_ents(doc.text, shown, None)


def _spans(doc: Doc) -> Iterator[str]:
    shown, options = _captioned(results.spans(doc))
    every: list[Span] = [span for group in doc.spans.values() for span in group]
    for each, span in zip(shown, every, strict=True):
        each.update(start_token=span.start, end_token=span.end)
    if shown:
        yield SpanRenderer(options).render_spans([token.text for token in doc], shown, None)


def _categories(doc: Doc) -> Iterator[str]:
    ranked = sorted(results.cats(doc).items(), key=lambda pair: -pair[1])
    for rank, (label, score) in enumerate(ranked):
        if rank < SHOWN_CATEGORIES or score >= results.THRESHOLD:
            meter = f'<meter value="{score}"></meter>'
            yield f'<span class="category">{meter} {_caption(label, score)}</span>'


def _parses(doc: Doc, name: str) -> Iterator[str]:
    renderer = DependencyRenderer({"distance": 130, "arrow_spacing": 12, "word_spacing": 30})
    scores = results.dep_scores(doc)
    for sentence in results.sentences(doc):
        words = [{"text": t.text, "tag": escape(t.pos_ or t.tag_)} for t in sentence]
        arcs = [
            {
                "start": min(t.i, t.head.i) - sentence.start,
                "end": max(t.i, t.head.i) - sentence.start,
                "label": _caption(t.dep_, scores[t.i]),
                "dir": "left" if t.i < t.head.i else "right",
            }
            for t in sentence
            if t.head.i != t.i and sentence.start <= t.head.i < sentence.end
        ]
        yield f"<figure>{renderer.render_svg(f'{name}-{sentence.start}', words, arcs)}</figure>"
