"""The shared task's own scores, as the oracle. `udtools` is GPL, so the package never uses it."""

import io

from udtools import udeval


def as_conllu(sentences):
    lines = []
    for sentence in sentences:
        for token in sentence.tokens:
            if token.end - token.start > 1:
                lines.append("\t".join([f"{token.start + 1}-{token.end}", token.text, *"_" * 8]))
            for i in range(token.start, token.end):
                word = sentence.words[i]
                head = "0" if word.head == i else str(word.head + 1)
                cells = (
                    word.text,
                    word.lemma,
                    word.pos,
                    word.tag,
                    word.morph,
                    head,
                    word.dep.lower(),
                )
                misc = "SpaceAfter=No" * (token.gap == "")
                lines.append("\t".join(each or "_" for each in [str(i + 1), *cells, "", misc]))
        lines.append("")
    return "\n".join(lines) + "\n"


def official_scores(gold, predicted):
    """Each metric's F score, for two texts in CoNLL-U."""
    loaded = (udeval.load_conllu(io.StringIO(each), "text", {}) for each in (gold, predicted))
    return {metric: score.f1 for metric, score in udeval.evaluate(*loaded).items()}
