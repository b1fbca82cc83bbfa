"""The torch modules of the families that differ from BERT. Only training and torch load them."""
