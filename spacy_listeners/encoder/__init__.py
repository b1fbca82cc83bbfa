"""The torch side. Nothing in here imports spaCy or Thinc."""
