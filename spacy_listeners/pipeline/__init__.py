"""The hooks and extensions of a `Doc`. Pickled documents name the hooks, so they cannot move."""
