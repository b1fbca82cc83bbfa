"""What `transformers` gives for a checkpoint, to compare with ours."""

import numpy
import spacy
import torch
import transformers
from tokenizers import Tokenizer

from spacy_listeners.encoder.hub import CheckpointFiles
from spacy_listeners.encoder.pieces.loading import read_splitter

from .pipelines import add_head, initialize

# No piece of these crosses a token boundary.
TEXTS = ["the cats eat fish", "Unbelievably green dogs visit New York", "a"]


REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
]


def reference(model, tokenizer, texts=TEXTS, pool=torch.mean):
    """`[layers, words, width]`, pooling the pieces of each word between spaces."""
    words = []
    for text in texts:
        encoding = tokenizer.encode(text)
        with torch.no_grad():
            output = model(torch.tensor([encoding.ids]), output_hidden_states=True)
        layers = torch.cat(output.hidden_states)[:, 1:-1]
        owners = torch.tensor([text[:end].count(" ") for _, end in encoding.offsets[1:-1]])
        words += [pool(layers[:, owners == i], dim=1) for i in range(len(text.split()))]
    return torch.stack(words, dim=1).numpy()


def tiny_reference(folder, **options):
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    return reference(model, Tokenizer.from_file(f"{folder}/tokenizer.json"), **options)


def explicit(family, tokenizer, **settings):
    model = {"family": family, "width": 32, "n_layers": 2, "n_heads": 4, "tokenizer": tokenizer}
    model |= {"@architectures": "spacy-listeners.Transformer.v1", "precision": "fp32", **settings}
    nlp = spacy.blank("en")
    nlp.add_pipe("shared_encoder", "transformer", config={"model": model})
    add_head(nlp, "tagger")
    return initialize(nlp)


HARD_TEXTS = [
    "Bill visits New York",
    "the cats won't eat café ﬁsh!!  ``Meal'' 中文\nÉ ",
    " a covid Covid xcovid Zika zika xZika  [E1] <ent>dogs",
    "a" * 120,
]


def our_ids(folder, settings=None, texts=HARD_TEXTS):
    splitter = read_splitter(CheckpointFiles(str(folder)), settings)
    split = (splitter.split_raw(text, numpy.array([len(text)]))[0] for text in texts)
    return [[splitter.start_id, *ids.tolist(), splitter.end_id] for ids in split]


def their_ids(folder, settings=None, texts=HARD_TEXTS):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **settings or {})
    return [tokenizer(text).input_ids for text in texts]
