"""A tiny model-labelled corpus."""

from spacy.tokens import Doc, Span
from spacy.training import Example

SENTENCES = [
    ("the cats eat fish", "DET NOUN VERB NOUN", [1, 2, 2, 2], None),
    ("dogs visit York", "NOUN VERB PROPN", [1, 1, 1], 2),
    ("York is very big", "PROPN VERB ADV ADJ", [1, 1, 3, 1], 0),
    ("green dogs chase a fish", "ADJ NOUN VERB DET NOUN", [1, 2, 2, 4, 2], None),
]


def examples(nlp, only_tags=False):
    """Four documents of two sentences, annotated for every stock head."""
    result = []
    for i, sentence in enumerate(SENTENCES):
        pair = [sentence, SENTENCES[i - 1]]
        gold = Doc.from_docs([_gold(nlp.vocab, *each) for each in pair])
        gold.cats = {"ANIMAL": float(i in (0, 3)), "PLACE": float(i in (1, 2))}
        if only_tags:
            gold = Doc(nlp.vocab, [t.text for t in gold], tags=[t.tag_ for t in gold])
        result.append(Example(nlp.make_doc(gold.text), gold))
    return result


def _gold(vocab, text, tags, heads, place):
    words, tags = text.split(), tags.split()
    doc = Doc(
        vocab,
        words,
        tags=tags,
        pos=tags,
        heads=heads,
        deps=["ROOT" if head == i else tags[i].lower() for i, head in enumerate(heads)],
        lemmas=[word.removesuffix("s") for word in words],
    )
    doc.ents = (
        [] if place is None else [Span(doc, place, place + 1, "GPE", kb_id=f"Q{1 + place // 2}")]
    )
    doc.spans["sc"] = [*doc.ents, Span(doc, 0, 2, "START")]
    return doc
