"""The hooks that are set on a `Doc`. Pickled documents name them, so they cannot move."""
