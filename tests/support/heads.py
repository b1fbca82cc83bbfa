"""Pipelines with this package's own heads."""

import spacy

from .pipelines import add_encoder, initialize

HEADS = {
    "tagger": ("token_tagger", {"attribute": "tag"}),
    "morphologizer": ("token_tagger", {"attribute": "morph"}),
    "lemmatizer": ("token_tagger", {"attribute": "lemma"}),
    "senter": ("token_tagger", {"attribute": "sent_start"}),
    "ner": ("entity_tagger", {"model": {"@architectures": "spacy-listeners.TokenTagger.v1"}}),
    "textcat": ("text_classifier", {}),
    "parser": ("graph_parser", {"learn_tokens": True}),
}
HEADS["ner"][1]["model"]["tok2vec"] = {"@architectures": "spacy-listeners.LastLayerListener.v1"}


def with_heads(checkpoint, names=HEADS, corpus=None, hidden_width=128, **settings):
    """An initialized pipeline. `corpus` gives its examples, for the pipeline."""
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    add_encoder(nlp, checkpoint, **settings)
    for name in names:
        sizes = {"model": {"hidden_width": hidden_width}} if name == "parser" else {}
        nlp.add_pipe(HEADS[name][0], name, config=HEADS[name][1] | sizes)
    if corpus is None:
        return initialize(nlp)
    nlp.initialize(lambda: corpus(nlp))
    return nlp


def output(nlp, texts):
    """All annotation of each text, scores included."""
    return [(doc.to_json(), doc.user_data) for doc in nlp.pipe(texts)]


def labels_and_scores(nlp, texts):
    """All that the heads set but for its scores, and then those."""
    labels, scores = [], []
    for doc in nlp.pipe(texts):
        labels.append(doc.to_json() | {"cats": list(doc.cats)})
        scores += [
            *doc.cats.values(),
            *(e._.score for e in doc.ents),
            *(t._.dep_score for t in doc),
        ]
    return labels, scores
