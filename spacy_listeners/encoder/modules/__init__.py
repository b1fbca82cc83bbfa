"""The torch modules that the families are built from."""
