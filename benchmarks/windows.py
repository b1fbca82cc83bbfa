"""An imported NER model on whole documents, for several windows, beside sentence by sentence.

The corpus is a file of Universal NER, such as `en_ewt-ud-dev.iob2`. It has no MISC, so that label
is left out. Entities count as right if their characters and their label are. A document's
sentences are joined by spaces. With `--treebank`, its paragraphs are joined by blank lines.
"""

import argparse
import re
from pathlib import Path

from spacy.training import iob_to_biluo
from spacy.training.iob_utils import tags_to_entities

from spacy_listeners import configure
from spacy_listeners.interop.from_hub import import_model

SENTENCE_ID = r"# sent_id = (\S+)"


def read_sentence(block):
    """The text, and its entities as `(start, end, label)` in characters."""
    text = block.split("# text = ")[1].split("\n")[0]
    rows = [line.split("\t") for line in block.splitlines() if line[:1].isdigit()]
    starts, ends = [], [0]
    for _, word, *_ in rows:
        starts.append(text.index(word, ends[-1]))
        ends.append(starts[-1] + len(word))
    found = tags_to_entities(iob_to_biluo([row[2] for row in rows]))
    return text, [(starts[first], ends[last + 1], label) for label, first, last in found]


def joined(blocks, paragraph_starts):
    text, entities = "", []
    for block in blocks:
        own, found = read_sentence(block)
        if text:
            text += "\n\n" if re.search(SENTENCE_ID, block)[1] in paragraph_starts else " "
        entities += [(len(text) + start, len(text) + end, label) for start, end, label in found]
        text += own
    return text, entities


def f_score(nlp, examples):
    n_right = n_both = 0
    for doc, gold in nlp.pipe(examples, as_tuples=True):
        found = {(e.start_char, e.end_char, e.label_) for e in doc.ents if e.label_ != "MISC"}
        n_right += len(found.intersection(gold))
        n_both += len(found) + len(gold)
    return 200 * n_right / n_both


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("windows", nargs="*", help="Each is WINDOW or WINDOW/OVERLAP")
    parser.add_argument("--treebank", type=Path, help="The .conllu file of the same sentences")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--precision", default="int8")
    options = parser.parse_args()
    corpus = options.corpus.read_text("utf-8")
    documents = [document.strip().split("\n\n") for document in corpus.split("# newdoc")[1:]]
    sentences = [read_sentence(block) for blocks in documents for block in blocks]
    blocks = options.treebank.read_text("utf-8").split("\n\n") if options.treebank else []
    starts = {re.search(SENTENCE_ID, block)[1] for block in blocks if "# newpar" in block}
    nlp, _ = import_model(options.model, "en", options.precision)
    print(f"Sentence by sentence: F {f_score(nlp, sentences):.1f}", flush=True)
    whole = [joined(blocks, starts) for blocks in documents]
    print(f"Documents, as imported: F {f_score(nlp, whole):.1f}", flush=True)
    for setting in options.windows:
        window, _, overlap = setting.partition("/")
        configure(nlp, "transformer", window=int(window), overlap=int(overlap) if overlap else None)
        print(f"Documents, window {setting}: F {f_score(nlp, whole):.1f}", flush=True)
