"""The registered names, which the entry points in setup.cfg lead to."""
