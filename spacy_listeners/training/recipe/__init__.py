"""The work behind `listeners init`. Start at `config.py`."""
