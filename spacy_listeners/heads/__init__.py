"""The components that read an encoder. `kinds.py` has what is known of each kind."""
