"""Noun chunks on EWT: `python -m benchmarks.noun_chunks PIPELINE DEV.conllu EN_CORE_WEB_SM`.

The pipeline parses each document's raw text. Its chunks are compared by character offsets with
those of the same iterator on the gold trees, and their number with that of en_core_web_sm's.
"""

import sys
from pathlib import Path

import spacy

from spacy_listeners.io.gold import stream_gold


def chunks(docs):
    return {(i, c.start_char, c.end_char) for i, doc in enumerate(docs) for c in doc.noun_chunks}


if __name__ == "__main__":
    pipeline, treebank, peer = sys.argv[1:]
    nlp = spacy.load(pipeline)
    golds = [doc for _, doc in stream_gold(Path(treebank), nlp)]
    texts = [gold.text for gold in golds]
    gold, ours, theirs = map(chunks, (golds, nlp.pipe(texts), spacy.load(peer).pipe(texts)))
    print(
        f"F against the gold trees' chunks: {200 * len(ours & gold) / (len(ours) + len(gold)):.1f}"
    )
    print(f"{len(ours):,} chunks, {len(ours) / len(theirs):.0%} of the peer's {len(theirs):,}")
    print(f"The peer has {len(ours & theirs) / len(ours):.0%} of them too")
