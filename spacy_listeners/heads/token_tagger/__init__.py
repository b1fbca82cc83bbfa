"""Tags, morphology, lemmas or sentence starts, from one label for each token."""
