"""Reading users' files. `corpus.py` gives their texts, and `gold.py` their annotation."""
