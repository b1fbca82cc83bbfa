"""Annotation jobs in shards, on Ray."""
