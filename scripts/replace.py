"""Give every head of a saved pipeline its own encoder, and save it without the shared one."""

import argparse

import spacy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source")
parser.add_argument("destination")
args = parser.parse_args()

nlp = spacy.load(args.source)
for head in nlp.get_pipe("transformer").listening_components:
    nlp.replace_listeners("transformer", head, ["model.tok2vec"])
nlp.remove_pipe("transformer")
nlp.to_disk(args.destination)
