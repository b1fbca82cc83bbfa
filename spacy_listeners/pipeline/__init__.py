"""The pipeline component and replacement."""
