"""The shared encoder's component, replacement, head files, and the hooks on the pipeline."""
